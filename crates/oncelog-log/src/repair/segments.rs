//! Checking segments against the checkpoint or, when that is lost, making logs of them.

use std::ops::Range;
use std::sync::Arc;

use super::output::NewSegment;
use super::{Inspection, Salvage};
use crate::error::BAD_CHECKSUM;
use crate::format::manifest::MAX_OFFSET;
use crate::format::names::SegmentName;
use crate::log::MAX_RUNS;
use crate::read::search;
use crate::read::sequential::{SequentialReader, Step};
use crate::segment::{Extent, Segment};
use crate::storage::directory::NamedFile;
use crate::{Flags, Frame, Header, Log, LogId, Result};

/// The part of a masked commit number that comes from its run's id alone.
pub(super) fn run_prefix(masked_commit: u64) -> u64 {
    masked_commit >> 48 << 48
}

/// Bytes that hold no good frame, and the offsets that they may have held.
#[derive(Clone, Debug)]
struct Gap {
    bytes: Range<u64>,
    offsets: Range<u64>,
}

/// A file, and what its frames must look like.
struct Source {
    file: Arc<NamedFile>,
    len: u64,
    log: LogId,
    offsets: Range<u64>,
    /// The prefixes of the runs that wrote to the log, if they are all known. A record's value may hold
    /// a frame from another directory, which the search after damage would otherwise accept.
    run_prefixes: Option<Vec<u64>>,
}

impl Source {
    /// Visits each good frame with the gap before it, if any, and returns every gap.
    fn visit_frames(
        &self,
        mut visit: impl FnMut(Option<&Gap>, &Frame<'_>) -> Result<()>,
    ) -> Result<Vec<Gap>> {
        let mut reader = SequentialReader::new(&self.file, self.len);
        let (mut gaps, mut is_in_gap, mut from) = (Vec::<Gap>::new(), false, self.offsets.start);
        loop {
            let offsets = from..self.offsets.end;
            let fits = |header: &Header| {
                let prefix = run_prefix(header.masked_commit);
                header.lies_in(self.log, offsets.clone())
                    && self
                        .run_prefixes
                        .as_ref()
                        .is_none_or(|prefixes| prefixes.binary_search(&prefix).is_ok())
            };
            match reader.next(fits)? {
                None => return Ok(gaps),
                Some(Step::Unreadable(bytes)) => {
                    gaps.push(Gap { bytes, offsets });
                    is_in_gap = true;
                }
                Some(Step::Frame(frame)) => {
                    let mut gap = gaps.last_mut().filter(|_| std::mem::take(&mut is_in_gap));
                    if let Some(gap) = &mut gap {
                        gap.offsets.end = frame.header.base_offset;
                    }
                    visit(gap.as_deref(), &frame)?;
                    from = frame.header.end_offset();
                }
            }
        }
    }
}

fn run_prefixes(log: &Log) -> Option<Vec<u64>> {
    let mut prefixes: Vec<_> = log.runs.iter().map(|it| run_prefix(it.run_id)).collect();
    prefixes.sort_unstable();
    (prefixes.len() < MAX_RUNS).then_some(prefixes)
}

impl Inspection<'_> {
    fn log(&mut self, id: LogId) -> &mut Log {
        self.logs.get_mut(id).expect("its segment is being checked")
    }

    /// Adds the segment, or what is good of it, to its log. Returns it if its file has its length.
    pub(super) fn check_segment(
        &mut self,
        extent: &Extent,
        state: &impl Salvage,
    ) -> Result<Option<Segment>> {
        let (log, offsets) = (extent.name.log, extent.name.base_offset..extent.end_offset);
        let is_there = self.output.has(&extent.name.to_string());
        let file = match is_there {
            true => self.directory.open(extent.name)?,
            false => super::output::blank("")?,
        };
        let len = file.size()?.min(extent.len);
        let run_prefixes = run_prefixes(self.log(log));
        let source = Source {
            file: file.clone(),
            len,
            log,
            offsets: offsets.clone(),
            run_prefixes,
        };
        let mut good_end = (0, offsets.start);
        let mut gaps = source.visit_frames(|gap, frame| {
            let start = gap.map_or(good_end.0, |gap| gap.bytes.end);
            good_end = (start + frame.bytes.len() as u64, frame.header.end_offset());
            self.findings.bytes += frame.bytes.len() as u64;
            Ok(())
        })?;
        if len < extent.len {
            gaps.pop_if(|last| last.bytes.end == len);
            gaps.push(Gap {
                bytes: good_end.0..extent.len,
                offsets: good_end.1..offsets.end,
            });
        }
        let as_found = || Segment::new(extent.clone(), file.clone());
        if gaps.is_empty() {
            self.logs.push_segment(as_found());
            return Ok(Some(as_found()));
        }
        for Gap { bytes, offsets } in gaps.iter().cloned() {
            self.findings.lost_offsets.push((log, offsets.clone()));
            let problem = if bytes.end > len {
                "the file has been cut short"
            } else {
                BAD_CHECKSUM
            };
            match is_there {
                true => self
                    .findings
                    .damage
                    .push(file.damage(bytes, Some(offsets), problem)),
                false => self.note_missing(extent.name, extent.len, Some(offsets)),
            }
        }
        let last_gap = gaps.last().filter(|gap| gap.bytes.end == extent.len);
        self.copy_good_frames(&source, offsets.start, last_gap, state)?;
        Ok((len == extent.len).then(as_found))
    }

    /// Replaces a file with one of its good frames from the offset `from` on.
    fn copy_good_frames(
        &mut self,
        source: &Source,
        from: u64,
        last_gap: Option<&Gap>,
        state: &impl Salvage,
    ) -> Result<()> {
        self.output.set_aside(&source.file.path);
        let masked_commit = self.log(source.log).runs.last().map_or(0, |it| it.run_id);
        let append_ms = self.summary.append_ms;
        let (output, mut segment) = (&self.output, NewSegment::default());
        let fill = |segment: &mut NewSegment, gap: Option<&Gap>| {
            let frames = gap.map_or(Vec::new(), |gap| {
                state.stand_ins(source.log, gap.offsets.start.max(from)..gap.offsets.end)
            });
            frames.into_iter().try_for_each(|(mut header, body)| {
                (header.masked_commit, header.append_ms) = (masked_commit, append_ms);
                output.push(segment, &header, &body)
            })
        };
        source.visit_frames(|gap, frame| match frame.header.base_offset < from {
            true => Ok(()),
            false => fill(&mut segment, gap)
                .and_then(|()| output.push(&mut segment, &frame.header, frame.body())),
        })?;
        fill(&mut segment, last_gap)?;
        let segment = segment.finish()?;
        self.log(source.log).segments.extend(segment);
        Ok(())
    }

    /// Starts over without a checkpoint, from the frames in the segments and the journals.
    pub(super) fn rebuild<S: Salvage>(&mut self, seed: u64) -> Result<S> {
        self.findings.lost_checkpoint = true;
        let mut state = S::restore(None, &self.logs, seed).expect("there is no snapshot to fail");
        for name in SegmentName::among(self.entries) {
            self.logs.last_id = self.logs.last_id.max(name.log.0);
            self.adopt_segment(name, &mut state)?;
        }
        self.adopt_journals(&mut state)?;
        Ok(state)
    }

    /// An interrupted compaction leaves files that overlap. Each offset is taken from the first.
    fn adopt_segment(&mut self, name: SegmentName, state: &mut impl Salvage) -> Result<()> {
        let file = self.directory.open(name)?;
        let offsets = name.base_offset..MAX_OFFSET;
        let source = Source {
            len: file.size()?,
            file: file.clone(),
            log: name.log,
            offsets,
            run_prefixes: None,
        };
        let from = self.logs.get(name.log).map_or(0, Log::end_offset);
        let mut extent = Extent::empty(name, true);
        let mut is_usable = name.base_offset >= from;
        let gaps = source.visit_frames(|gap, frame| {
            is_usable &= gap.is_none() && !frame.header.flags.has(Flags::OPAQUE);
            extent.append(&frame.header, frame.bytes.len());
            if self.take_in(&frame.header, run_prefix(frame.header.masked_commit)) {
                self.findings.bytes += frame.bytes.len() as u64;
                _ = state.salvage(frame, &mut self.logs);
            }
            Ok(())
        })?;
        for Gap { bytes, offsets } in gaps {
            let offsets = Some(offsets).filter(|offsets| offsets.end < MAX_OFFSET);
            // Space that was reserved at the end of a file is zeros.
            if offsets.is_some() || !is_blank(&file, bytes.clone())? {
                self.findings
                    .lost_offsets
                    .extend(offsets.clone().map(|it| (name.log, it)));
                let damage = file.damage(bytes, offsets, BAD_CHECKSUM);
                self.findings.damage.push(damage);
                self.output.set_aside(&file.path);
            }
        }
        match self.logs.get_mut(name.log) {
            Some(_) if extent.len == 0 => {}
            Some(log) if is_usable => {
                // A process that was killed may have left its frames in the page cache alone.
                if self.output.is_repair {
                    file.sync()?;
                }
                log.segments.push_back(Segment::new(extent, file));
            }
            Some(_) => self.copy_good_frames(&source, from, None, state)?,
            None => self.output.set_aside(&file.path),
        }
        Ok(())
    }
}

fn is_blank(file: &NamedFile, bytes: Range<u64>) -> Result<bool> {
    const STEP: u64 = 1 << 20;
    for start in bytes.clone().step_by(STEP as usize) {
        if search::first_nonzero(&file.read(start..bytes.end.min(start + STEP))?).is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}
