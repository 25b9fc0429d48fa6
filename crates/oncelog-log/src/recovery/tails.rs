//! Reading what a run left after its last checkpoint, without changing anything.

mod salvage;
mod tail;

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use self::tail::Tail;
use super::UnfinishedWrite;
use crate::format::frame::Frame;
use crate::format::manifest::{Manifest, Summary};
use crate::format::names::SegmentName;
use crate::log::Logs;
use crate::segment::{Extent, Segment};
use crate::storage::directory::{Directory, NamedFile};
use crate::{Damage, Error, LogId, Result};

/// A random run id, changed if need be so that the last run's frames cannot pass for the next one's.
pub(crate) fn next_run_id(last: u64, random: u64) -> u64 {
    const FAR: u64 = 1 << 62;
    let is_near = random ^ last < FAR;
    if is_near { random ^ FAR } else { random }
}

pub(crate) fn missing(
    directory: &Directory,
    name: impl fmt::Display,
    bytes: Range<u64>,
    offsets: Option<Range<u64>>,
) -> Damage {
    Damage {
        file: directory.path(name),
        bytes,
        offsets,
        problem: "the file is missing".into(),
    }
}

/// Opens a file that the checkpoint promises.
pub(crate) fn open_promised(
    directory: &Directory,
    name: impl fmt::Display,
    len: u64,
    offsets: Option<Range<u64>>,
) -> Result<Arc<NamedFile>> {
    match directory.open(&name) {
        Err(Error::Io(_, _, cause)) if cause.kind() == io::ErrorKind::NotFound => {
            Err(missing(directory, name, 0..len, offsets).into())
        }
        result => result,
    }
}

/// Opens the logs that the checkpoint lists. `listed` is the directory's segments, in order.
pub(crate) fn open_logs(
    directory: &Directory,
    listed: &[SegmentName],
    manifest: &mut Manifest,
) -> Result<Logs> {
    let mut logs = std::mem::take(&mut manifest.logs);
    let open = |extent: &Extent| {
        let (name, offsets) = (extent.name, extent.name.base_offset..extent.end_offset);
        match listed.binary_search(&name) {
            Ok(_) => directory.open_listed(name),
            Err(_) => Err(missing(directory, name, 0..extent.len, Some(offsets)).into()),
        }
    };
    let files = Vec::from_iter(directory.read_each(&manifest.extents, open)?);
    for (extent, file) in manifest.extents.drain(..).zip(files) {
        logs.push_segment(Segment::new(extent, file));
    }
    Ok(logs)
}

/// A good frame of a commit after the checkpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FoundFrame {
    commit: u64,
    tail: usize,
    at: usize,
}

/// The commits that are kept.
#[derive(Debug)]
pub(crate) struct WholeCommits {
    /// One copy of each of their frames, in the order to apply them.
    pub frames: Vec<FoundFrame>,
    pub last_commit: u64,
}

/// Everything written after the checkpoint.
#[derive(Debug)]
pub(crate) struct Tails {
    /// The two journals, then segments in the order of their names.
    pub files: Vec<Tail>,
    /// In the order of commits.
    found: Vec<FoundFrame>,
    checkpoint_commit: u64,
    /// The last commit that some frame says was durable before it.
    known_durable: u64,
}

impl Tails {
    pub fn read(
        journals: [Arc<NamedFile>; 2],
        directory: &Directory,
        listed: &[SegmentName],
        summary: Summary,
        logs: &Logs,
    ) -> Result<Self> {
        let is_later = |name: &SegmentName| match logs.get(name.log) {
            Some(log) => name.base_offset >= log.end_offset,
            None => name.log.0 > logs.last_id,
        };
        let later = listed
            .iter()
            .filter(|it| it.generation == 0 && is_later(it));
        let later = Vec::from_iter(later.map(|&name| Extent::empty(name, false)));
        let mut sources = Vec::from_iter(journals.map(|journal| (journal, None)));
        for segment in logs.sorted().into_iter().flat_map(|(_, log)| &log.segments) {
            sources.push((segment.file.clone(), Some(&segment.extent)));
        }
        for extent in &later {
            sources.push((directory.open(extent.name)?, Some(extent)));
        }
        sources.sort_by_key(|(_, extent)| extent.map(|it| it.name));

        let mut tails = Self {
            files: Vec::new(),
            found: Vec::new(),
            checkpoint_commit: summary.commit,
            known_durable: summary.commit,
        };
        let read = |(file, extent): &(_, _)| Tail::read(file, *extent, summary);
        for (tail, scan) in directory.read_each(&sources, read)?.flatten() {
            let index = tails.files.len();
            let found = scan.frames.into_iter();
            tails.found.extend(found.map(|(commit, at)| FoundFrame {
                commit,
                tail: index,
                at,
            }));
            tails.known_durable = tails.known_durable.max(scan.known_durable);
            tails.files.push(tail);
        }
        tails.found.sort_by_key(|found| found.commit);
        Ok(tails)
    }

    pub fn segment_file(&self, name: SegmentName) -> Option<Arc<NamedFile>> {
        let index = self
            .files
            .binary_search_by_key(&Some(name), |tail| tail.segment)
            .ok()?;
        Some(self.files[index].file.clone())
    }

    pub fn frame(&self, found: &FoundFrame) -> Frame<'_> {
        Frame::decode_verified(&self.files[found.tail].bytes[found.at..]).expect("it was scanned")
    }

    fn range(&self, found: &FoundFrame) -> Range<usize> {
        found.at..found.at + self.frame(found).bytes.len()
    }

    pub fn damage(&self, found: &FoundFrame, problem: &str) -> Damage {
        let tail = &self.files[found.tail];
        tail.file
            .damage(tail.positions(self.range(found)), None, problem)
    }

    /// The unbroken series of commits that have all their frames, in the journal or in their segments.
    pub fn whole_commits(&self) -> Result<WholeCommits> {
        let mut whole = WholeCommits {
            frames: Vec::new(),
            last_commit: self.checkpoint_commit,
        };
        let mut parts = Vec::new();
        for copies in self.found.chunk_by(|one, next| one.commit == next.commit) {
            if copies[0].commit != whole.last_commit + 1 || !self.distinct_parts(copies, &mut parts)
            {
                break;
            }
            whole.frames.extend(parts.iter().map(|part| part.1));
            whole.last_commit += 1;
        }
        if self.known_durable > whole.last_commit {
            return Err(self.lost_commit(whole.last_commit + 1).into());
        }
        Ok(whole)
    }

    /// Puts one copy of each of a commit's frames in `parts`, in order. Says if that is all of them.
    fn distinct_parts(
        &self,
        copies: &[FoundFrame],
        parts: &mut Vec<((bool, LogId, u64), FoundFrame)>,
    ) -> bool {
        parts.clear();
        parts.extend(copies.iter().map(|found| {
            let it = self.frame(found).header;
            ((it.log == LogId::NONE, it.log, it.base_offset), *found)
        }));
        parts.sort_by_key(|part| part.0);
        parts.dedup_by_key(|part| part.0);
        parts.len() == usize::from(self.frame(&copies[0]).header.parts)
    }

    /// Says where a commit that was durable should have been: at its torn frame if one is left,
    /// or else at the gap before the first later frame that has one.
    fn lost_commit(&self, commit: u64) -> Damage {
        let problem =
            format!("commit {commit} is unreadable, though a later one shows that it was durable");
        let torn = self.files.iter().enumerate().find_map(|(index, tail)| {
            tail.torn
                .iter()
                .find(|torn| torn.0 == commit)
                .map(|torn| (index, torn.1.clone()))
        });
        let mut ends = vec![0; self.files.len()];
        let gap = self.found.iter().find_map(|found| {
            let end = std::mem::replace(&mut ends[found.tail], self.range(found).end);
            (found.commit >= commit && end < found.at).then_some((found.tail, end..found.at))
        });
        let (index, range) = torn.or(gap).unwrap_or((0, 0..self.files[0].bytes.len()));
        let tail = &self.files[index];
        let offsets = tail.segment.map(|_| self.offsets_in(index, &range));
        tail.file.damage(tail.positions(range), offsets, &problem)
    }

    /// The offsets between the good frames on either side of a segment's damaged bytes.
    fn offsets_in(&self, index: usize, damaged: &Range<usize>) -> Range<u64> {
        let here = || self.found.iter().filter(|found| found.tail == index);
        let before = here().rfind(|found| found.at < damaged.start);
        let start = before.map_or(self.files[index].start_offset, |found| {
            self.frame(found).header.end_offset()
        });
        let after = here().find(|found| found.at >= damaged.end);
        start..after.map_or(start + 1, |found| self.frame(found).header.base_offset)
    }

    /// What is cut off: in a live segment every byte past its end, elsewhere this run's frames.
    pub fn discarded(
        &self,
        last_commit: u64,
        live_len: impl Fn(SegmentName) -> Option<u64>,
    ) -> Vec<UnfinishedWrite> {
        let mut spans: Vec<Option<Range<usize>>> = vec![None; self.files.len()];
        let mut cover = |index: usize, range: Range<usize>| {
            let span = spans[index].get_or_insert(range.clone());
            *span = span.start.min(range.start)..span.end.max(range.end);
        };
        for found in self.found.iter().filter(|found| found.commit > last_commit) {
            cover(found.tail, self.range(found));
        }
        for (index, tail) in self.files.iter().enumerate() {
            for (_, range) in tail.torn.iter().filter(|torn| torn.0 > last_commit) {
                cover(index, range.clone());
            }
            let kept = tail
                .segment
                .and_then(&live_len)
                .map(|len| (len - tail.start) as usize);
            let last_written = kept.and_then(|_| tail.bytes.iter().rposition(|&byte| byte != 0));
            if let Some((kept, last)) = kept.zip(last_written).filter(|(kept, last)| kept <= last) {
                cover(index, kept..last + 1);
            }
        }
        let describe = |(tail, span): (&Tail, Option<_>)| {
            Some(UnfinishedWrite {
                file: tail.file.path.clone(),
                bytes: tail.positions(span?),
            })
        };
        self.files.iter().zip(spans).filter_map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_id_is_as_random_as_it_was_given_and_far_from_the_last() {
        assert_eq!(next_run_id(5, u64::MAX), u64::MAX);
        for (last, random) in [(0, 0), (7, 8), (u64::MAX, u64::MAX - 1)] {
            assert!(next_run_id(last, random) ^ last >= 1 << 62);
        }
    }
}
