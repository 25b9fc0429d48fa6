//! Keeping room for the next checkpoint, whatever makes it grow.
//!
//! Encoding the changed rows to learn their size is too slow for every commit. So each commit adds a
//! generous estimate of its growth to the last size that was measured, and goes ahead only if the
//! reserve covers the sum. The size is measured at each checkpoint, and sooner when the estimates
//! have run far ahead or the disk is too full to take them on trust.

use ahash::AHashSet;

use crate::storage::reserve::{Room, Urgency};
use crate::write::writer::{State, Writer};
use crate::{Flags, Header, LogId, Result};

// The most that each of these adds to one copy of a checkpoint.
const BYTES_PER_HEAD: u64 = 64;
pub(super) const BYTES_PER_LOG: u64 = 48;
pub(super) const BYTES_PER_SEGMENT: u64 = 96;
pub(super) const BYTES_PER_INDEX_ENTRY: u64 = 30;
/// What the state keeps of one producer's recent batches in one log, however many it sends.
const BYTES_PER_PRODUCER_AND_LOG: u64 = 256;
const BYTES_PER_MARKER: u64 = 64;
/// Changes add no more than this and twice their own length.
const BYTES_PER_CHANGES: u64 = 128;

/// Sizes of one of the two copies of a checkpoint that has all its rows in its head.
#[derive(Debug, Default)]
pub(crate) struct CheckpointSize {
    /// [`crate::Options::reserve_bytes`].
    pub spare_bytes: u64,
    pub on_disk_bytes: u64,
    measured_bytes: u64,
    /// An estimate, on the high side, of the growth since.
    growth_bytes: u64,
    /// The producers that the estimate already allows for in each log.
    counted: AHashSet<(LogId, i64)>,
    /// The latest of them, which spares a run of sends the hashing.
    last_counted: Option<(LogId, i64)>,
}

impl CheckpointSize {
    pub fn note_measured(&mut self, rows_bytes: u64) {
        self.measured_bytes = BYTES_PER_HEAD + rows_bytes;
        self.growth_bytes = 0;
        self.counted.clear();
        // A burst of producers must not keep its memory.
        self.counted.shrink_to(64);
        self.last_counted = None;
    }

    #[inline]
    fn add_frame(&mut self, header: &Header, len: usize) {
        let sender = (header.log, header.producer_id);
        self.growth_bytes += if header.log == LogId::NONE {
            BYTES_PER_CHANGES + 2 * len as u64
        } else if header.flags.has(Flags::CONTROL) {
            BYTES_PER_MARKER
        } else if header.producer_id >= 0
            && self.last_counted.replace(sender) != Some(sender)
            && self.counted.insert(sender)
        {
            BYTES_PER_PRODUCER_AND_LOG
        } else {
            0
        };
    }

    /// The reserve for a checkpoint that is `extra_bytes` longer than expected. Writing it frees
    /// the one on the disk, and what is left then must be enough for another of the new size.
    #[inline]
    fn room(&self, extra_bytes: u64) -> Room {
        let file_bytes = 2 * (self.measured_bytes + self.growth_bytes + extra_bytes);
        let both_bytes = file_bytes + file_bytes.saturating_sub(2 * self.on_disk_bytes);
        Room {
            // A commit that frees space may touch every log, so its share grows with them too.
            total_bytes: both_bytes + self.spare_bytes + self.measured_bytes,
            // File systems round sizes up to whole blocks.
            checkpoint_bytes: both_bytes + self.spare_bytes / 4,
        }
    }

    /// The reserve with some headroom, so that it need not grow for every commit.
    pub fn ample_room(&self) -> Room {
        self.room(self.spare_bytes / 64 + (self.measured_bytes + self.growth_bytes) / 8)
    }
}

impl Writer {
    /// Fails if a checkpoint that holds the draft could not be written on a full disk. A commit
    /// that frees space always passes, unless it also adds partitions: any change to a topic may
    /// add one side log.
    #[inline]
    pub(super) fn reserve_for_checkpoint(&mut self, state: &mut impl State) -> Result<()> {
        self.add_draft_to_estimate();
        match self.directory.reserve_covers(self.checkpoint_size.room(0)) {
            true => Ok(()),
            false => self.grow_reserve(state),
        }
    }

    #[inline]
    fn add_draft_to_estimate(&mut self) {
        self.checkpoint_size.growth_bytes += self.draft.checkpoint_bytes;
        for (header, range) in &self.draft.parts {
            let body_len = range.len() - header.encoded_len();
            self.checkpoint_size.add_frame(header, body_len);
        }
    }

    #[cold]
    fn grow_reserve(&mut self, state: &mut impl State) -> Result<()> {
        let size = &self.checkpoint_size;
        let is_plausible = size.growth_bytes <= 16 * size.measured_bytes + size.spare_bytes / 4;
        let available_bytes = self.directory.available_bytes(Urgency::Bookkeeping);
        let is_cheap = 64 * size.growth_bytes < available_bytes;
        if is_plausible && is_cheap && self.directory.grow_reserve(size.ample_room()).is_ok() {
            return Ok(());
        }
        self.save_changes(state, u64::MAX);
        // On a disk that is nearly full, every commit may come here.
        self.rows.drop_replaced();
        self.checkpoint_size.note_measured(self.rows.live_bytes);
        self.add_draft_to_estimate();
        let (size, directory) = (&self.checkpoint_size, &self.directory);
        let grown = directory.grow_reserve(size.ample_room());
        match grown {
            Err(_) if directory.reserve_covers(size.room(0)) => Ok(()),
            Err(_) if self.draft.urgency == Urgency::FreesSpace && self.draft.new_logs <= 1 => {
                Ok(())
            }
            grown => grown,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::storage::Memory;
    use crate::{Core, Error, LogManager, Options};

    #[test]
    fn the_estimate_grows_with_a_segments_first_frame_and_not_with_its_second() {
        let (storage, options) = (Arc::new(Memory::default()), Options::default());
        let (manager, _) = LogManager::open(storage, options, !0, |_, _| Ok(())).unwrap();
        let log = manager.lock().writer.logs.create(1 << 20).unwrap();
        for _ in 0..2 {
            let append = |core: &mut Core<_>| {
                Ok::<_, Error>(core.writer.stage(Header::new(log, 1), |out| out.push(0)))
            };
            manager.write(0, append).unwrap();
            let growth_bytes = manager.lock().writer.checkpoint_size.growth_bytes;
            assert_eq!(growth_bytes, BYTES_PER_SEGMENT);
        }
        manager.close().unwrap();
    }
}
