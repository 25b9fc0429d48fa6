//! Replaying what follows the checkpoint, into new segments and past lost commits.

use std::collections::BTreeMap;

use super::output::{NewSegment, blank};
use super::segments::run_prefix;
use super::{Inspection, Salvage};
use crate::format::manifest::MAX_OFFSET;
use crate::format::names::{self, SegmentName};
use crate::read::search;
use crate::recovery::tails::Tails;
use crate::{Flags, Frame, Header, Log, LogId, Logs, Result};

/// What each log gains.
type NewSegments = BTreeMap<LogId, NewSegment>;

impl Inspection<'_> {
    pub(super) fn check_tails(&mut self, as_found: &Logs, state: &mut impl Salvage) -> Result<()> {
        let [first, second] = names::JOURNALS.map(|name| {
            if self.output.has(name) {
                return self.directory.open(name);
            }
            self.note_missing(name, 0, None);
            self.findings.lost_journal = true;
            blank(name)
        });
        let (journals, summary) = ([first?, second?], self.summary);
        let listed = SegmentName::among(self.entries);
        let tails = Tails::read(journals, self.directory, &listed, summary, as_found)?;
        let mut salvaged = tails.salvage();
        self.summary.commit = salvaged.last_commit;
        self.findings.lost_commits = salvaged.lost_commits;
        self.findings.damage.append(&mut salvaged.damage);
        self.findings.unfinished = tails.discarded(salvaged.last_commit, |_| None);

        let mut segments = NewSegments::new();
        let mut is_sound = true;
        for (index, found) in salvaged.frames.iter().enumerate() {
            let frame = tails.frame(found);
            let follows_loss = index >= salvaged.sound_frames;
            if is_sound && (follows_loss || !self.follows(&frame.header)) {
                // Logs are numbered as they are created. After a lost creation, the count would give
                // a later topic the records of the lost one.
                let ids = salvaged
                    .frames
                    .iter()
                    .map(|found| tails.frame(found).header.log.0);
                self.logs.last_id = ids.fold(self.logs.last_id, u32::max);
                is_sound = false;
            }
            let applied = self.replay(&frame, summary.run_id, &mut segments, state)?;
            if !(follows_loss || (is_sound && applied)) {
                self.findings
                    .damage
                    .push(tails.damage(found, "a commit does not follow from the ones before it"));
                salvaged.sound_frames = index;
            }
        }
        self.finish(segments)?;
        for (id, offsets) in tails.claimed_offsets() {
            if self.logs.get(id).map(Log::end_offset) == Some(offsets.start) {
                self.logs.skip_to(id, offsets.end);
                self.findings.lost_offsets.push((id, offsets));
            }
        }
        let lost_any = salvaged.lost_commits > 0 || salvaged.sound_frames < salvaged.frames.len();
        for tail in &tails.files {
            let mut unfinished = self.findings.unfinished.iter();
            let is_unfinished = unfinished.any(|it| it.file == tail.file.path);
            if is_unfinished || (lost_any && tail.size > 0) {
                self.output.set_aside(&tail.file.path);
            }
        }
        Ok(())
    }

    /// Without the run's id nothing says which of their frames are current, but one that a log lacks is
    /// worth having all the same.
    pub(super) fn adopt_journals(&mut self, state: &mut impl Salvage) -> Result<()> {
        let mut contents = Vec::new();
        for name in names::JOURNALS {
            if self.output.has(name) {
                let file = self.directory.open(name)?;
                contents.push(file.read_all()?);
                self.output.set_aside(&file.path);
            }
        }
        let mut frames = Vec::new();
        for bytes in &contents {
            let mut from = 0;
            while let Some((at, frame)) = search::next_frame(bytes, from, |header| header.parts > 0)
            {
                from = at + frame.bytes.len();
                frames.extend(Some(frame).filter(|frame| frame.header.log != LogId::NONE));
            }
        }
        frames.sort_by_key(|frame| (frame.header.log, frame.header.base_offset));
        let mut segments = NewSegments::new();
        for frame in &frames {
            let run_id = run_prefix(frame.header.masked_commit);
            self.replay(frame, run_id, &mut segments, state)?;
        }
        self.finish(segments)
    }

    fn follows(&self, header: &Header) -> bool {
        let end_offset = self.logs.get(header.log).map(Log::end_offset);
        header.log == LogId::NONE || end_offset == Some(header.base_offset)
    }

    /// Says whether all of the frame made sense.
    fn replay(
        &mut self,
        frame: &Frame<'_>,
        run_id: u64,
        segments: &mut NewSegments,
        state: &mut impl Salvage,
    ) -> Result<bool> {
        let header = &frame.header;
        if header.log != LogId::NONE {
            let end_before = self
                .logs
                .get(header.log)
                .map_or(header.base_offset, Log::end_offset);
            if !self.take_in(header, run_id) {
                return Ok(false);
            }
            if end_before < header.base_offset {
                self.findings
                    .lost_offsets
                    .push((header.log, end_before..header.base_offset));
            }
            let segment = segments.entry(header.log).or_default();
            self.output.push(segment, header, frame.body())?;
        }
        self.findings.bytes += frame.bytes.len() as u64;
        self.summary.append_ms = self.summary.append_ms.max(header.append_ms);
        Ok(state.salvage(frame, &mut self.logs).is_ok())
    }

    /// Moves the frame's log past it, unless the log is past it already. A log that is not known is
    /// made, unless it is a side log, whose entries mean nothing without its name.
    pub(super) fn take_in(&mut self, header: &Header, run_id: u64) -> bool {
        let known = self.logs.get(header.log);
        if header.log == LogId::NONE
            || (known.is_none() && header.flags.has(Flags::OPAQUE))
            || !header.lies_in(header.log, known.map_or(0, Log::end_offset)..MAX_OFFSET)
        {
            return false;
        }
        self.summary.append_ms = self.summary.append_ms.max(header.append_ms);
        self.logs.last_id = self.logs.last_id.max(header.log.0);
        let log = self.logs.by_id.entry(header.log).or_insert_with(|| Log {
            start_offset: header.base_offset,
            ..Log::default()
        });
        log.enter_run(run_id);
        self.logs.skip_to(header.log, header.end_offset());
        true
    }

    fn finish(&mut self, segments: NewSegments) -> Result<()> {
        for (id, segment) in segments {
            if let Some(log) = self.logs.get_mut(id) {
                log.segments.extend(segment.finish()?);
                self.logs.trim(id, 0);
            }
        }
        Ok(())
    }
}
