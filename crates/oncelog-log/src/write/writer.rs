//! Drafting a commit, making room for it, numbering it and placing its frames.

use std::ops::Range;
use std::sync::Arc;

use crate::format::codec::Malformed;
use crate::format::frame::{Flags, Frame, Header};
use crate::format::manifest::Summary;
use crate::format::names::SegmentName;
use crate::format::rows::RowWriter;
use crate::log::{Cleanup, Log, Logs};
use crate::segment::{Extent, INDEX_INTERVAL_BYTES, Segment};
use crate::storage::directory::{Directory, NamedFile};
use crate::storage::reserve::Urgency;
use crate::write::checkpoint_size::{
    BYTES_PER_INDEX_ENTRY, BYTES_PER_LOG, BYTES_PER_SEGMENT, CheckpointSize,
};
use crate::write::flush::{KEPT_BUFFER_BYTES, Queue, until_descriptor_is_free};
use crate::write::growth::Need;
use crate::write::journal::Journal;
use crate::{Durability, Error, LogId, Meters, Result};

/// The most frames that one commit can have.
pub const MAX_PARTS: usize = u16::MAX as usize;

/// What the layer above derives from frames. It changes only here, so recovery can rebuild it.
pub trait State: Send + 'static {
    /// Takes in a frame of a commit that has been numbered. A commit's changes come last.
    fn apply(&mut self, frame: &Frame<'_>, logs: &mut Logs) -> Result<(), Malformed>;

    /// Writes the rows that have changed since they were last written, for as long as `rows` has
    /// room, or else all of them if it wants that. They must outlive the frames applied so far.
    fn save(&mut self, rows: &mut RowWriter);

    /// Whether the snapshot has gained something that no commit brought, which a close must store.
    fn needs_last_checkpoint(&self) -> bool {
        false
    }
}

/// The bare log, with no layer above it.
impl State for () {
    fn apply(&mut self, _: &Frame<'_>, _: &mut Logs) -> Result<(), Malformed> {
        Ok(())
    }

    fn save(&mut self, _: &mut RowWriter) {}
}

/// Files written since the last round of syncs began. Each remembers the round that it joined, so
/// it is listed once.
#[derive(Debug, Default)]
pub(crate) struct Unsynced {
    rounds_begun: u64,
    files: Vec<Arc<NamedFile>>,
    pub files_created: u64,
    /// How many of those are known to have a durable name.
    files_named: u64,
}

impl Unsynced {
    /// The count of files created, if any of their names may not be durable.
    pub fn unnamed(&self) -> Option<u64> {
        Some(self.files_created).filter(|&count| count > self.files_named)
    }

    /// Notes that the directory has been synced since [`Unsynced::unnamed`] gave `count`.
    pub fn note_named(&mut self, count: Option<u64>) {
        self.files_named = self.files_named.max(count.unwrap_or(0));
    }

    #[inline]
    pub fn add(&mut self, file: &Arc<NamedFile>, round: &mut u64) {
        if *round <= self.rounds_begun {
            *round = self.rounds_begun + 1;
            self.files.push(file.clone());
        }
    }

    /// Lists the files of a round again, because it could not begin on all of them.
    pub fn put_back(&mut self, files: Vec<Arc<NamedFile>>) {
        self.files.extend(files);
        self.files.sort_by(|one, other| one.path.cmp(&other.path));
        self.files.dedup_by(|one, other| Arc::ptr_eq(one, other));
    }

    pub fn take(&mut self) -> Vec<Arc<NamedFile>> {
        self.rounds_begun += 1;
        std::mem::take(&mut self.files)
    }
}

#[derive(Debug, Default)]
pub(super) struct Draft {
    bytes: Vec<u8>,
    pub parts: Vec<(Header, Range<usize>)>,
    changes: Vec<u8>,
    pub urgency: Urgency,
    pub may_free_space: bool,
    /// What it adds to a checkpoint, beyond what its frames show.
    pub checkpoint_bytes: u64,
    pub new_logs: u32,
}

/// The one writer. Whoever holds it decides the order of commits.
#[derive(Debug)]
pub struct Writer {
    /// Every log.
    pub logs: Logs,
    pub(crate) directory: Arc<Directory>,
    pub(crate) durability: Durability,
    pub(crate) run_id: u64,
    pub(crate) journal: Journal,
    pub(crate) queue: Queue,
    pub(crate) unsynced: Unsynced,
    pub(crate) last_commit: u64,
    /// The last commit that will be durable by the time that new frames are written.
    pub(crate) durable_before_write: u64,
    pub(crate) append_ms: i64,
    pub(crate) written_bytes: u64,
    pub(crate) failure: Option<String>,
    pub(crate) checkpoint_size: CheckpointSize,
    /// The changed rows that have been encoded since the last cut.
    pub(crate) rows: RowWriter,
    /// A count, on the high side, of the rows that commits have changed.
    pub(crate) changed_rows: u64,
    pub(crate) meters: Arc<Meters>,
    pub(super) draft: Draft,
}

impl Writer {
    pub(crate) fn new(
        directory: Arc<Directory>,
        durability: Durability,
        journal: Journal,
        logs: Logs,
    ) -> Self {
        Self {
            logs,
            directory,
            durability,
            run_id: 0,
            journal,
            queue: Queue::default(),
            unsynced: Unsynced::default(),
            last_commit: 0,
            durable_before_write: 0,
            append_ms: 0,
            written_bytes: 0,
            failure: None,
            checkpoint_size: CheckpointSize::default(),
            rows: RowWriter::default(),
            changed_rows: 0,
            meters: Arc::default(),
            draft: Draft::default(),
        }
    }

    /// The number of the last commit, acknowledged or not.
    pub fn last_commit(&self) -> u64 {
        self.last_commit
    }

    /// What a checkpoint taken now would say of the directory as a whole.
    pub(crate) fn summary(&self) -> Summary {
        Summary {
            run_id: self.run_id,
            commit: self.last_commit,
            append_ms: self.append_ms,
            last_log_id: self.logs.last_id,
        }
    }

    /// The append time of the commit being drafted, or else of the last one.
    #[inline]
    pub fn append_ms(&self) -> i64 {
        self.append_ms
    }

    /// How many frames and bytes the draft holds.
    #[inline]
    pub fn staged(&self) -> (usize, usize) {
        let draft = &self.draft;
        (draft.parts.len(), draft.bytes.len() + draft.changes.len())
    }

    /// The offset that the next frame staged for `log` will start at.
    pub fn next_offset(&self, log: LogId) -> Option<u64> {
        self.logs
            .get(log)
            .map(|log| log.end_offset + log.staged_offsets)
    }

    /// Adds a frame to the draft and returns its base offset. `body` appends the frame's body.
    #[inline]
    pub fn stage(&mut self, mut header: Header, body: impl FnOnce(&mut Vec<u8>)) -> u64 {
        let Draft { bytes, parts, .. } = &mut self.draft;
        assert!(header.span > 0 && parts.len() < MAX_PARTS - 1);
        let log = self
            .logs
            .get_mut(header.log)
            .expect("frames are staged for logs that exist");
        let start = bytes.len();
        bytes.resize(start + header.encoded_len(), 0);
        body(bytes);
        header.base_offset = log.end_offset + log.staged_offsets;
        log.staged_offsets += u64::from(header.span);
        log.staged_bytes += (bytes.len() - start) as u64;
        parts.push((header, start..bytes.len()));
        header.base_offset
    }

    /// The draft's changes of state, to append to. They become one frame that belongs to no log.
    #[inline]
    pub fn changes(&mut self) -> &mut Vec<u8> {
        &mut self.draft.changes
    }

    /// Notes that the commit creates `count` logs, for which the next checkpoint needs room.
    pub fn expect_logs(&mut self, count: u32) {
        self.draft.new_logs += count;
        self.expect_state_growth(BYTES_PER_LOG * u64::from(count));
    }

    /// Notes that the commit adds `bytes` to the snapshot that are not in its own changes.
    pub fn expect_state_growth(&mut self, bytes: u64) {
        self.draft.checkpoint_bytes += bytes;
    }

    /// Lets this commit have the space that its urgency allows, unless it may have more already.
    #[inline]
    pub fn set_urgency(&mut self, urgency: Urgency) {
        self.draft.urgency = self.draft.urgency.max(urgency);
    }

    /// Starts an empty draft, dropping whatever an abandoned one left.
    #[inline]
    pub(crate) fn begin(&mut self, now_ms: i64) {
        self.append_ms = self.append_ms.max(now_ms);
        for (header, _) in self.draft.parts.drain(..) {
            if let Some(log) = self.logs.get_mut(header.log) {
                (log.staged_offsets, log.staged_bytes) = (0, 0);
            }
        }
        for buffer in [&mut self.draft.bytes, &mut self.draft.changes] {
            buffer.clear();
            buffer.shrink_to(KEPT_BUFFER_BYTES);
        }
        (self.draft.urgency, self.draft.may_free_space) = (Urgency::Ordinary, false);
        (self.draft.checkpoint_bytes, self.draft.new_logs) = (0, 0);
    }

    /// Commits the draft, if it holds anything. An error other than `OutcomeUnknown` changes
    /// nothing that matters: at most some space has been set aside.
    #[inline]
    pub(crate) fn commit(&mut self, state: &mut impl State) -> Result<()> {
        let changes_bytes = self.stage_changes();
        if self.draft.parts.is_empty() {
            return Ok(());
        }
        if self.has_only_changes() {
            self.set_urgency(Urgency::Bookkeeping);
        }
        if let Err(error) = self.make_room(changes_bytes) {
            self.lacks_room(error, changes_bytes)?;
        }
        self.reserve_for_checkpoint(state)?;
        self.last_commit += 1;
        self.written_bytes += self.draft.bytes.len() as u64;
        self.changed_rows += (4 * self.draft.parts.len() + changes_bytes / 8) as u64;
        if let Err(error) = self.place_frames() {
            return Err(Error::OutcomeUnknown(
                self.failure.insert(error.to_string()).clone(),
            ));
        }
        let headers = self.draft.parts.iter().map(|(header, _)| header);
        self.meters.note_commit(headers, self.draft.bytes.len());
        for (header, range) in self.draft.parts.drain(..) {
            let frame = Frame {
                header,
                bytes: &self.draft.bytes[range],
            };
            state
                .apply(&frame, &mut self.logs)
                .expect("a commit is validated before it is numbered");
        }
        Ok(())
    }

    #[inline]
    fn stage_changes(&mut self) -> usize {
        let (draft, header) = (&mut self.draft, Header::new(LogId::NONE, 0));
        let start = draft.bytes.len();
        if !draft.changes.is_empty() {
            draft.bytes.resize(start + header.encoded_len(), 0);
            draft.bytes.append(&mut draft.changes);
            draft.parts.push((header, start..draft.bytes.len()));
        }
        draft.bytes.len() - start
    }

    #[inline]
    pub(super) fn make_room(&mut self, changes_bytes: usize) -> Result<()> {
        let Logs {
            by_id,
            cleanup,
            unsaved,
            ..
        } = &mut self.logs;
        let urgency = self.draft.urgency;
        let most_bytes = self.directory.budget.segment_bytes(by_id.len());
        for (header, _) in &self.draft.parts {
            let Some(log) = by_id.get_mut(&header.log) else {
                continue;
            };
            let (staged, limit) = (log.staged_bytes, log.segment_bytes.min(most_bytes));
            if log
                .active()
                .is_none_or(|it| it.extent.len > 0 && it.extent.len + staged > limit)
            {
                roll(&self.directory, urgency, header.log, log, cleanup)?;
                self.unsynced.files_created += 1;
                unsaved.note_change(header.log, log);
            }
            let segment = log.segments.back_mut().expect("it has just rolled");
            let len = segment.extent.len + staged;
            if segment.extent.len == 0 {
                self.draft.checkpoint_bytes += BYTES_PER_SEGMENT;
            } else if segment.extent.len >= segment.extent.last_indexed() + INDEX_INTERVAL_BYTES {
                self.draft.checkpoint_bytes += BYTES_PER_INDEX_ENTRY;
            }
            if len > segment.reserved_len {
                let need = Need {
                    len,
                    limit,
                    most_ahead_bytes: most_bytes / 2,
                    now_ms: self.append_ms,
                    urgency,
                };
                log.growth.reserve(&self.directory, segment, need)?;
            }
            segment.file.prepare_write()?;
        }
        let synced = self.durability == Durability::Synced;
        let bytes = if synced {
            self.draft.bytes.len()
        } else {
            changes_bytes
        };
        let queued = self.queue.open.bytes.len();
        self.journal.reserve(
            &self.directory,
            urgency,
            queued as u64,
            bytes as u64,
            synced,
        )
    }

    /// Tells recovery how far a `Buffered` run has synced, so that damage up to there is not taken
    /// for a torn write even if no commit follows. The note is a frame of no commit.
    pub(super) fn write_sync_note(&mut self) -> Result<()> {
        let (mut header, mut frame) = (Header::new(LogId::NONE, 0), Vec::new());
        (header.masked_commit, header.durable_lag) = (self.durable_before_write ^ self.run_id, 0);
        header.encode(&[], &mut frame);
        let (journal, len) = (&mut self.journal, frame.len() as u64);
        journal.reserve(&self.directory, Urgency::Bookkeeping, 0, len, false)?;
        journal.file().write(journal.position, &frame)?;
        journal.position += len;
        Ok(())
    }

    /// Finishes each frame, then queues them for a flush or, when buffered, writes and shows them.
    #[inline]
    fn place_frames(&mut self) -> Result<()> {
        let Draft { bytes, parts, .. } = &mut self.draft;
        let count = parts.len() as u16;
        let synced = self.durability == Durability::Synced;
        let queued = self.queue.open.bytes.len();
        if synced && queued == 0 {
            // The commit opens a flush, which is written only once all earlier ones are durable.
            self.durable_before_write = self.last_commit - 1;
        }
        let lag = self.last_commit - self.durable_before_write;
        let durable_lag = u16::try_from(lag).unwrap_or(u16::MAX);
        for (header, range) in parts.iter_mut() {
            let frame = &mut bytes[range.clone()];
            header.masked_commit = self.last_commit ^ self.run_id;
            (header.parts, header.durable_lag, header.append_ms) =
                (count, durable_lag, self.append_ms);
            if !header.flags.has(Flags::TIMESTAMPS) {
                (header.base_timestamp_ms, header.max_timestamp_ms) =
                    (self.append_ms, self.append_ms);
            }
            let Some(log) = self.logs.change(header.log) else {
                header.write_into(frame);
                if !synced {
                    let journal = &mut self.journal;
                    until_descriptor_is_free(|| journal.file().write(journal.position, frame))?;
                    journal.position += frame.len() as u64;
                    self.unsynced
                        .add(&journal.file().clone(), &mut journal.unsynced_round);
                }
                continue;
            };
            (log.staged_offsets, log.staged_bytes) = (0, 0);
            let (segment, position) = log.append(header, frame.len(), self.run_id);
            if position == 0 {
                header.flags = header.flags | Flags::STARTS_SEGMENT;
            }
            header.write_into(frame);
            self.unsynced
                .add(&segment.file, &mut segment.unsynced_round);
            if synced {
                self.queue
                    .open
                    .place(segment, position, queued + range.start..queued + range.end);
            } else {
                until_descriptor_is_free(|| segment.file.write(position, frame))?;
            }
        }
        if synced {
            self.queue.open.bytes.extend_from_slice(bytes);
            self.queue.open.last_commit = self.last_commit;
        } else {
            parts
                .iter()
                .for_each(|(header, _)| self.logs.publish_all(header.log));
        }
        Ok(())
    }
}

#[cold]
fn roll(
    directory: &Directory,
    urgency: Urgency,
    id: LogId,
    log: &mut Log,
    cleanup: &mut Cleanup,
) -> Result<()> {
    let name = SegmentName::new(id, log.end_offset, 0);
    let file = directory.grow(urgency, || directory.create(name))?;
    if let Some(full) = log.active() {
        cleanup.seal(full);
    }
    log.segments
        .push_back(Segment::new(Extent::empty(name, false), file));
    Ok(())
}
