//! A Bloom filter of the partition keys and deduplication keys that queued messages have.
//!
//! Every message is looked up under both, and nearly none is found. The filter's size is fixed, so
//! beyond about half a million queued messages it spares the runs fewer and fewer of those looks.

use std::fmt;

use ahash::RandomState;
use sbbf_rs_safe::Filter;

use crate::Result;
use crate::inbox::embedded::store::map::tag;
use crate::inbox::embedded::store::{GroupStore, queues};

const BITS_PER_NAME: usize = 8;
/// The names that a filter is made for.
const CAPACITY: usize = 1 << 20;
/// The ranges in which each key is a name and then an id.
const TAGS: [u8; 2] = [tag::COPY, tag::QUEUED];

pub(in super::super) struct Names {
    filter: Filter,
    hasher: RandomState,
    /// How many it has taken in, counting those that have since left the queues.
    count: usize,
}

impl Names {
    fn new() -> Self {
        Self {
            filter: Filter::new(BITS_PER_NAME, CAPACITY),
            hasher: RandomState::new(),
            count: 0,
        }
    }

    /// Takes in any key of the queues that is given a value.
    pub fn add(&mut self, key: &[u8]) {
        if let Some((name @ [tag, ..], _)) = key.split_last_chunk::<8>()
            && TAGS.contains(tag)
        {
            let hash = self.hasher.hash_one(name);
            self.count += usize::from(!self.filter.contains_hash(hash));
            self.filter.insert_hash(hash);
        }
    }

    #[inline]
    pub fn may_have(&self, name: &[u8]) -> bool {
        self.filter.contains_hash(self.hasher.hash_one(name))
    }
}

impl GroupStore {
    /// Makes the filter if there is none, or if it is full and mostly of names that are gone. The
    /// caller holds the commit lock.
    pub(super) fn filter_names(&self) -> Result<()> {
        let most_names = 2 * self.peek(queues::count);
        let map = self.map.read();
        let is_wanted = match &map.names {
            None => !map.runs.is_empty() && most_names <= 2 * CAPACITY as u64,
            Some(names) => names.count >= CAPACITY && most_names <= CAPACITY as u64 / 2,
        };
        if !is_wanted {
            return Ok(());
        }
        let mut names = Names::new();
        for tag in TAGS {
            map.scan_queued(&[tag], &[tag + 1], |key, _| {
                names.add(key);
                true
            })?;
        }
        drop(map);
        self.map.write().names = Some(names);
        Ok(())
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Names({})", self.count)
    }
}
