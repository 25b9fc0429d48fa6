//! The ordered map that holds everything in a store except its deduplication keys.
//!
//! State, parked messages and `once` claims are ranges of one map, so they share one way of being
//! changed, validated, logged and snapshotted. Of the ranges that hold the keys' queues, only the
//! latest changes are in memory, and the rest has [spilled](super::spill).

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use oncelog_log::codec::{Decoder, Encode, Malformed};

use super::shape;
use super::spill::{DeadStretch, Gaps, Names, Runs};
use crate::Result;

/// The first byte of each key in the map. These are stored.
pub(super) mod tag {
    /// The user's key.
    pub const STATE: u8 = b's';
    /// A queued message's id.
    pub const PARKED: u8 = b'p';
    /// A key's queue, then an id in it.
    pub const QUEUED: u8 = b'q';
    /// A queue whose first message waits for nothing.
    pub const DUE: u8 = b'd';
    /// A time, then a queue whose first message is retried at it.
    pub const RETRY: u8 = b'w';
    /// A parked message's id, for its scope and deduplication key.
    pub const PARKED_KEY: u8 = b'K';
    /// A scope and deduplication key, then the id of a parked message that has them.
    pub const COPY: u8 = b'c';
    /// An idempotency key.
    pub const ONCE: u8 = b'o';
    /// A time, then the idempotency key that expires at it.
    pub const EXPIRY: u8 = b'x';
    /// A partition of a remote source: its index, then its topic.
    pub const POSITION: u8 = b'r';
    /// The same for one of the broker's own, while its group's offset does not say everything.
    pub const PROGRESS: u8 = b'f';
    /// A topic, for the kind and scope of its keys.
    pub const SCHEME: u8 = b'k';
    /// The name of one of the store's own numbers.
    pub const NUMBER: u8 = b'n';

    /// Those of the keys' queues, in order.
    pub const OF_QUEUES: [u8; 6] = [PARKED_KEY, COPY, DUE, PARKED, QUEUED, RETRY];
}

/// About what the allocator and the tree add to each entry.
const ENTRY_OVERHEAD_BYTES: u64 = 96;

/// A key and its value, or `None` for its deletion.
pub(super) type Change<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Debug)]
struct Stored {
    /// `None` hides whatever the runs have under a key of the queues.
    value: Option<Box<[u8]>>,
    version: u64,
}

#[derive(Debug, Default)]
pub(super) struct Map {
    entries: BTreeMap<Box<[u8]>, Stored>,
    pub runs: Runs,
    gaps: Gaps,
    /// It is made by a commit, and only while there are runs.
    pub names: Option<Names>,
    /// Rises with every commit that changes the map.
    version: u64,
    /// What was read of the queues before this version can no longer be checked.
    spilled_version: u64,
    memory_bytes: u64,
    /// The part of that which the queues take.
    queued_memory_bytes: u64,
}

/// Whether a key lies in one of the ranges that hold the queues.
#[inline]
pub(super) fn is_of_queues(key: &[u8]) -> bool {
    key.first().is_some_and(|tag| tag::OF_QUEUES.contains(tag))
}

impl Map {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// About the length of a log that holds each entry in memory once.
    pub fn logged_bytes(&self) -> u64 {
        self.memory_bytes - self.entries.len() as u64 * (ENTRY_OVERHEAD_BYTES - 4)
    }

    pub fn clear(&mut self) {
        *self = Self {
            version: self.version + 1,
            spilled_version: self.version + 1,
            ..Self::default()
        };
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn queued_memory_bytes(&self) -> u64 {
        self.queued_memory_bytes
    }

    pub fn memory_of(key: &[u8], value: Option<&[u8]>) -> u64 {
        value.map_or(0, |value| memory_of(key.len(), Some(value)))
    }

    /// The value under a key that is not of the queues.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key)?.value.as_deref()
    }

    /// What is in memory from `start` on, in order.
    pub fn iter_from<'a>(&'a self, start: &[u8]) -> impl Iterator<Item = Change<'a>> + use<'a> {
        let range = self.entries.range::<[u8], _>((Included(start), Unbounded));
        range.map(|(key, stored)| (&**key, stored.value.as_deref()))
    }

    /// The entries from `start` to before `end`, in order, in a range that is not of the queues.
    pub fn between<'a>(
        &'a self,
        start: &[u8],
        end: &[u8],
    ) -> impl DoubleEndedIterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let range = self
            .entries
            .range::<[u8], _>((Included(start), Excluded(end)));
        range.filter_map(|(key, stored)| Some((&**key, stored.value.as_deref()?)))
    }

    /// Reads the value under a key of the queues.
    pub fn get_queued<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        match self.entries.get(key) {
            Some(stored) => Ok(stored.value.as_deref().map(read)),
            None if self.runs.is_empty() => Ok(None),
            None => self.runs.get(key, read),
        }
    }

    /// Visits the entries of the queues from `start` to before `end`, until `visit` returns false.
    pub fn scan_queued(
        &self,
        start: &[u8],
        end: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let (mut stretch, mut after_gap) = (DeadStretch::default(), None::<Vec<u8>>);
        'seek: while let start = after_gap.as_deref().unwrap_or(start)
            && start < end
        {
            let newer = self.iter_from(start).take_while(|(key, _)| *key < end);
            let (mut newer, mut older) = (newer.peekable(), self.runs.between(start, end)?);
            loop {
                let old = older.peek();
                let new = newer.next_if(|(key, _)| old.is_none_or(|(old, _)| *key <= old));
                let Some((key, value)) = new.or(old) else {
                    break 'seek;
                };
                if let Some(value) = value {
                    self.gaps.close(&mut stretch, key);
                    if !visit(key, value) {
                        return Ok(());
                    }
                } else if let Some(gap_end) = self.gaps.pass(&mut stretch, key) {
                    after_gap = Some(gap_end);
                    continue 'seek;
                }
                if old.is_some_and(|(old, _)| old == key) {
                    older.advance()?;
                }
            }
        }
        self.gaps.close(&mut stretch, end);
        Ok(())
    }

    /// What a spill writes.
    pub fn queued_in_memory(&self) -> impl Iterator<Item = Change<'_>> {
        let with = |tag| self.iter_from(&[tag]).take_while(move |it| it.0[0] == tag);
        tag::OF_QUEUES.into_iter().flat_map(with)
    }

    /// Drops the queues' entries from memory, since a run has them.
    pub fn forget_queued(&mut self) {
        self.forget_queued_if(|_| true);
    }

    /// Lets `change` add or merge runs, which must leave every key's value as it is.
    pub fn change_runs(&mut self, change: impl FnOnce(&mut Runs)) {
        let had_runs = !self.runs.is_empty();
        change(&mut self.runs);
        if had_runs == self.runs.is_empty() {
            self.forget_queued_if(|stored| had_runs && stored.value.is_none());
            (self.gaps, self.names) = (Gaps::default(), None);
        }
    }

    fn forget_queued_if(&mut self, goes: impl Fn(&Stored) -> bool) {
        for tag in tag::OF_QUEUES {
            let range = Box::from([tag])..Box::from([tag + 1]);
            for (key, stored) in self.entries.extract_if(range, |_, stored| goes(stored)) {
                let bytes = memory_of(key.len(), stored.value.as_deref());
                self.memory_bytes -= bytes;
                self.queued_memory_bytes -= bytes;
            }
        }
        self.version += 1;
        self.spilled_version = self.version;
    }

    /// Whether a range that held `count` entries at `version` is still as it was.
    pub fn is_unchanged(&self, start: &[u8], end: &[u8], count: usize, version: u64) -> bool {
        let range = self
            .entries
            .range::<[u8], _>((Included(start), Excluded(end)));
        let mut old = range.map(|(_, stored)| stored.version <= version);
        match is_of_queues(start) {
            true if version < self.spilled_version => false,
            // Each change since the last spill has left an entry, even a deletion.
            true if !self.runs.is_empty() => old.all(|is_old| is_old),
            _ => old.try_fold(0, |found, is_old| is_old.then_some(found + 1)) == Some(count),
        }
    }

    /// Applies one commit's changes. A value of `None` deletes.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = (Box<[u8]>, Option<Box<[u8]>>)>) {
        self.version += 1;
        for (key, value) in changes {
            let (key_len, is_queued, version) = (key.len(), is_of_queues(&key), self.version);
            if is_queued && value.is_some() {
                self.gaps.fill(&key);
                self.names.iter_mut().for_each(|names| names.add(&key));
            }
            let (added, old) = match value.is_some() || is_queued && !self.runs.is_empty() {
                true => (
                    memory_of(key_len, value.as_deref()),
                    self.entries.insert(key, Stored { value, version }),
                ),
                false => (0, self.entries.remove(&key)),
            };
            let removed = old.map_or(0, |old| memory_of(key_len, old.value.as_deref()));
            self.memory_bytes = self.memory_bytes + added - removed;
            if is_queued {
                self.queued_memory_bytes = self.queued_memory_bytes + added - removed;
            }
        }
    }

    /// Applies changes that [`encode_change`] wrote.
    pub fn replay(&mut self, mut input: Decoder<'_>) -> Result<(), Malformed> {
        while !input.is_empty() {
            let (key, value) = shape::load_change(&mut input)?;
            self.apply([(key.into(), value.map(Into::into))]);
        }
        Ok(())
    }
}

fn memory_of(key_len: usize, value: Option<&[u8]>) -> u64 {
    (key_len + value.map_or(0, <[u8]>::len)) as u64 + ENTRY_OVERHEAD_BYTES
}

#[inline]
pub(super) fn decode_change<'a>(input: &mut Decoder<'a>) -> Result<Change<'a>, Malformed> {
    let key = input.bytes()?;
    Ok((key, input.bool()?.then(|| input.bytes()).transpose()?))
}

/// Appends the key, then 0 for a deletion, or 1 and the value.
pub(super) fn encode_change(out: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) {
    out.put_bytes(key);
    out.put_u64(value.is_some().into());
    if let Some(value) = value {
        out.put_bytes(value);
    }
}

/// A key in the range of `tag`.
pub(super) fn tagged(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(tag);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}
