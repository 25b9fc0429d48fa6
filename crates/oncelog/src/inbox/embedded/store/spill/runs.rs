//! Reading runs.
//!
//! A run has no index. Its leaves are in order, so a key is found by bisecting its offsets, and the
//! leaves that most searches probe have their bounds in the cache. A leaf that a repair has lost
//! therefore takes no other with it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use oncelog_log::Cursor;
use parking_lot::Mutex;

use super::cache::Cache;
use super::leaf::Leaf;
use crate::Result;
use crate::inbox::embedded::store::map::Change;
use crate::ops::{Ops, RunLog};

const LEAF_CACHE_BYTES: usize = 16 << 20;
const BOUNDS_CACHE_BYTES: usize = 2 << 20;

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub ops: Arc<Ops>,
    pub stored: RunLog,
}

impl Run {
    /// The first leaf from `offset` on, whose keys must come `after` this one. Unless keys rise from
    /// leaf to leaf, a scan might never end.
    fn read(&self, offset: u64, after: &[u8], cursor: &mut Cursor) -> Result<Option<Arc<Leaf>>> {
        let offsets = offset..self.stored.offsets.end;
        let Some(frames) = self.ops.read_side_entry(self.stored.log, offsets, cursor)? else {
            return Ok(None);
        };
        let frame = frames.iter().next().expect("there is one");
        let entry = frames.bytes.slice_ref(frame.body());
        match Leaf::parse(frame.header.base_offset, entry) {
            Ok(leaf) if leaf.key(0) > after => Ok(Some(Arc::new(leaf))),
            _ => Err(self.ops.bad_side_entry(&frame)),
        }
    }

    pub fn last_key(&self) -> Result<Option<Vec<u8>>> {
        let [last, _] = Caches::default().bisect(self, |_| true)?;
        Ok(last.map(|bounds| bounds.last.to_vec()))
    }

    pub fn lies_in(&self, spills: &RangeInclusive<u64>) -> bool {
        lies_in(&self.stored, spills)
    }
}

pub(super) fn lies_in(run: &RunLog, spills: &RangeInclusive<u64>) -> bool {
    spills.contains(run.spills.start()) && spills.contains(run.spills.end())
}

/// A leaf's offset, and its first and last key.
#[derive(Debug)]
struct Bounds {
    offset: u64,
    first: Box<[u8]>,
    last: Box<[u8]>,
}

#[derive(Debug, Default)]
struct Caches {
    leaves: Cache<Leaf, LEAF_CACHE_BYTES>,
    bounds: Cache<Bounds, BOUNDS_CACHE_BYTES>,
    /// Where the last read ended, which is where a scan of the queued messages goes on.
    cursor: Cursor,
}

impl Caches {
    fn leaf(&mut self, run: &Run, offset: u64, after: &[u8]) -> Result<Option<Arc<Leaf>>> {
        let key = (run.stored.log, offset);
        if let Some(leaf) = self.leaves.get(key).filter(|leaf| leaf.key(0) > after) {
            return Ok(Some(leaf));
        }
        let leaf = run.read(offset, after, &mut self.cursor)?;
        Ok(leaf.inspect(|leaf| self.leaves.insert(key, leaf, leaf.bytes())))
    }

    fn bounds(&mut self, run: &Run, offset: u64) -> Result<Option<Arc<Bounds>>> {
        let key = (run.stored.log, offset);
        if let Some(bounds) = self.bounds.get(key) {
            return Ok(Some(bounds));
        }
        Ok(self.leaf(run, offset, &[])?.map(|leaf| {
            let bounds = Arc::new(Bounds {
                offset: leaf.offset,
                first: leaf.key(0).into(),
                last: leaf.last_key().into(),
            });
            (self.bounds).insert(key, &bounds, bounds.first.len() + bounds.last.len());
            bounds
        }))
    }

    /// The last leaf whose last key `is_before`, and the leaf after it.
    fn bisect(
        &mut self,
        run: &Run,
        is_before: impl Fn(&[u8]) -> bool,
    ) -> Result<[Option<Arc<Bounds>>; 2]> {
        let (mut offsets, mut before, mut after) = (run.stored.offsets.clone(), None, None);
        while !offsets.is_empty() {
            let middle = offsets.start.midpoint(offsets.end);
            match self.bounds(run, middle)? {
                Some(it) if is_before(&it.last) => {
                    (offsets.start, before) = (it.offset + 1, Some(it))
                }
                bounds => (offsets.end, after) = (middle, bounds),
            }
        }
        Ok([before, after])
    }

    /// The leaf with the run's first key from `start` on, unless the whole leaf is from `end` on.
    fn find(&mut self, run: &Run, start: &[u8], end: &[u8]) -> Result<Option<Arc<Leaf>>> {
        let [_, found] = self.bisect(run, |last| last < start)?;
        match found.filter(|bounds| *bounds.first < *end) {
            Some(bounds) => self.leaf(run, bounds.offset, &[]),
            None => Ok(None),
        }
    }
}

/// A store's runs.
#[derive(Debug, Default)]
pub(in super::super) struct Runs {
    /// Oldest first.
    pub(super) list: Vec<Run>,
    caches: Mutex<Caches>,
}

impl Runs {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn bytes(&self) -> u64 {
        self.list.iter().map(|run| run.stored.bytes).sum()
    }

    /// Puts `merged`, if there is one, in the place of the runs that hold these spills.
    pub(super) fn replace(&mut self, spills: &RangeInclusive<u64>, merged: Option<Run>) {
        self.list.retain(|run| !run.lies_in(spills));
        self.list.extend(merged);
        self.list.sort_by_key(|run| *run.stored.spills.start());
        // A cached leaf would keep the space of its deleted file.
        let stays = |log| self.list.iter().any(|run| run.stored.log == log);
        let caches = self.caches.get_mut();
        caches.leaves.retain(stays);
        caches.bounds.retain(stays);
    }

    /// Reads the value under a key, unless it has none or the newest run that has it deletes it.
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let end = [key, &[0]].concat();
        for run in self.list.iter().rev() {
            let found = self.caches.lock().find(run, key, &end)?;
            if let Some(leaf) = found
                && let (next, value) = leaf.change(leaf.seek(key))
                && next == key
            {
                return Ok(value.map(read));
            }
        }
        Ok(None)
    }

    /// The changes of all runs from `start` to before `end`.
    pub fn between<'a>(&'a self, start: &[u8], end: &'a [u8]) -> Result<Merged<'a>> {
        self.merged(&self.list, start, end, Some(&self.caches))
    }

    /// The changes of the runs that hold these spills, from `start` on. They pass the cache by.
    pub(super) fn of_spills(
        &self,
        spills: &RangeInclusive<u64>,
        start: &[u8],
    ) -> Result<Merged<'_>> {
        let runs = self.list.iter().filter(|run| run.lies_in(spills));
        self.merged(runs, start, &[u8::MAX], None)
    }

    fn merged<'a>(
        &'a self,
        runs: impl IntoIterator<Item = &'a Run>,
        start: &[u8],
        end: &'a [u8],
        caches: Option<&'a Mutex<Caches>>,
    ) -> Result<Merged<'a>> {
        let mut heads = Vec::new();
        for run in runs {
            let leaf = self.caches.lock().find(run, start, end)?;
            heads.extend(leaf.map(|leaf| Head {
                run,
                index: leaf.seek(start),
                leaf,
                cursor: Cursor::default(),
            }));
        }
        let mut merged = Merged {
            heads,
            end,
            caches,
            next: None,
            passed_bytes: 0,
        };
        merged.choose();
        Ok(merged)
    }
}

/// A place in one run.
struct Head<'a> {
    run: &'a Run,
    leaf: Arc<Leaf>,
    index: usize,
    cursor: Cursor,
}

impl Head<'_> {
    #[inline]
    fn key(&self) -> &[u8] {
        self.leaf.key(self.index)
    }
}

/// Several runs read as one, in which each key has its newest change.
pub(in super::super) struct Merged<'a> {
    /// Oldest run first.
    heads: Vec<Head<'a>>,
    end: &'a [u8],
    caches: Option<&'a Mutex<Caches>>,
    /// The head that has the next change.
    next: Option<usize>,
    /// The size of the leaves that it has gone through.
    pub(super) passed_bytes: usize,
}

impl Merged<'_> {
    #[inline]
    pub fn peek(&self) -> Option<Change<'_>> {
        let head = &self.heads[self.next?];
        Some(head.leaf.change(head.index))
    }

    /// Moves past the key of the next change.
    pub fn advance(&mut self) -> Result<()> {
        let Some(next) = self.next else {
            return Ok(());
        };
        let (leaf, index) = (self.heads[next].leaf.clone(), self.heads[next].index);
        for at in (0..=next).rev() {
            let head = &mut self.heads[at];
            head.index += usize::from(head.key() == leaf.key(index));
            if head.index < head.leaf.len() {
                continue;
            }
            self.passed_bytes += head.leaf.bytes();
            let (offset, after) = (head.leaf.offset + 1, head.leaf.last_key());
            let following = match self.caches {
                Some(caches) => caches.lock().leaf(head.run, offset, after)?,
                None => head.run.read(offset, after, &mut head.cursor)?,
            };
            match following {
                Some(leaf) => (head.leaf, head.index) = (leaf, 0),
                None => _ = self.heads.remove(at),
            }
        }
        self.choose();
        Ok(())
    }

    fn choose(&mut self) {
        let newest_first = self.heads.iter().map(Head::key).enumerate().rev();
        let least = newest_first.min_by_key(|&(_, key)| key);
        self.next = least.filter(|&(_, key)| key < self.end).map(|(at, _)| at);
    }
}

#[cfg(test)]
mod tests {
    use oncelog_log::storage::SimulatedDisk;

    use super::*;
    use crate::inbox::embedded::store::map::{encode_change, tag};
    use crate::inbox::embedded::store::side_log::ENTRY_VERSION;
    use crate::ops::StoreCommit;
    use crate::{Broker, Error};

    /// A run with one leaf for each of these keys' last bytes.
    fn run_of(keys: &[u8]) -> (Broker, Run) {
        let broker = Broker::builder()
            .open_storage(SimulatedDisk::new(0).mount())
            .unwrap();
        let ops = broker.store("g").unwrap().shared.ops.clone();
        let log = ops.open_queue_run("g", &(1..=1)).unwrap();
        for &key in keys {
            let mut leaf = vec![ENTRY_VERSION];
            encode_change(&mut leaf, &[tag::DUE, key], None);
            let commit = StoreCommit {
                state: Some((log, &leaf)),
                ..StoreCommit::default()
            };
            _ = ops.commit_store(commit).unwrap();
        }
        let stored = ops.queue_runs("g").unwrap().remove(0);
        (broker, Run { ops, stored })
    }

    #[test]
    fn a_runs_last_key_is_that_of_its_last_leaf() {
        for len in 0..6 {
            let (_broker, run) = run_of(&[1, 2, 3, 4, 5][..len]);
            let expected = (len > 0).then(|| vec![tag::DUE, len as u8]);
            assert_eq!(run.last_key().unwrap(), expected);
        }
    }

    #[test]
    fn a_scan_refuses_a_leaf_whose_keys_do_not_follow_the_last_ones() {
        let (_broker, run) = run_of(&[1, 2, 2]);
        let mut runs = Runs::default();
        runs.replace(&(1..=1), Some(run));
        let scans = [runs.between(&[], &[u8::MAX]), runs.of_spills(&(1..=1), &[])];
        for mut scan in scans.map(Result::unwrap) {
            scan.advance().unwrap();
            assert!(matches!(scan.advance(), Err(Error::Damaged(_))));
        }
    }
}
