//! Writing runs: spilling what is in memory, and merging runs a part after each commit.
//!
//! Every state that a crash can leave is a good one. Part of a spill repeats what the state's log
//! still has. A merge writes to a log that is named for all the spills of its inputs, and ends with the
//! commit that deletes those. While they exist nobody reads it, and it goes on after its last key.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use oncelog_log::LogId;

use super::budget::{is_short_of_space, most_slack_bytes};
use super::runs::{Run, Runs, lies_in};
use crate::Result;
use crate::inbox::embedded::store::map::{Change, encode_change};
use crate::inbox::embedded::store::map_log::MapLog;
use crate::inbox::embedded::store::side_log::ENTRY_VERSION;
use crate::inbox::embedded::store::{GroupStore, queues};
use crate::ops::{Ops, RunLog, StoreCommit};

/// A merge reads this many times what a commit has changed, so that it outruns the queues' growth.
const PACE: u64 = 4;
/// Commits wait in memory until they are synced, so a writer waits for that after so many bytes.
const UNSYNCED_BYTES: usize = 1 << 20;

/// The most commits for which a merge of all runs is put off after a failure.
const MOST_PUT_OFF: u64 = 1024;

/// When the queues spill, and in what pieces runs are written.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct SpillLimits {
    /// The memory at which the queues' entries spill.
    pub memory_bytes: u64,
    /// The size at which a leaf takes no further change.
    pub leaf_bytes: usize,
    /// The least that one part of a merge reads.
    pub part_bytes: u64,
}

#[derive(Debug)]
struct Merge {
    spills: RangeInclusive<u64>,
    next_key: Vec<u8>,
    /// For one that is to free what is dead, the size of the queues when it began.
    queued_bytes: Option<u64>,
}

/// A merge of all runs that has failed. Trying after every commit would copy the queues each time.
#[derive(Debug)]
struct Setback {
    /// The size of the queues then. It is tried again when half of that has left.
    queued_bytes: u64,
    /// Or else after so many commits, which double with each failure.
    commits: u64,
    commits_left: u64,
}

/// How much of the disk a run may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Room {
    /// As much as a send, for a merge that can wait.
    Ordinary,
    /// The budget's headroom too. A spill lets the state's log be trimmed, and a merge with the
    /// oldest run frees what is dead.
    Headroom,
    /// Even the reserve, when the queues have shrunk to so little that nearly all will be freed.
    Reserve,
}

#[derive(Debug)]
pub(in super::super) struct Merger {
    pub limits: SpillLimits,
    /// Those under way, oldest first. No two share a run.
    merges: Vec<Merge>,
    /// The memory that a failed spill left, so that the next waits for as much again as the first.
    unspilled_bytes: u64,
    /// The size of the queues after the last commit.
    queued_bytes: u64,
    /// Their largest size since all runs were last merged.
    most_queued_bytes: u64,
    setback: Option<Setback>,
}

impl Default for Merger {
    fn default() -> Self {
        Self {
            limits: SpillLimits {
                memory_bytes: 2 << 20,
                leaf_bytes: 8 << 10,
                part_bytes: 256 << 10,
            },
            merges: Vec::new(),
            unspilled_bytes: 0,
            queued_bytes: 0,
            most_queued_bytes: 0,
            setback: None,
        }
    }
}

impl Merger {
    /// Finds a group's runs, and takes up the merges that were under way.
    pub fn load(&mut self, ops: &Arc<Ops>, group: &str) -> Result<Runs> {
        let mut logs = ops.queue_runs(group)?;
        logs.sort_by_key(|it| (*it.spills.start(), Reverse(*it.spills.end())));
        let (mut runs, mut rest) = (Runs::default(), &logs[..]);
        let run = |stored: &RunLog| Run {
            ops: ops.clone(),
            stored: stored.clone(),
        };
        while let [outer, others @ ..] = rest {
            let inside = others.iter().take_while(|it| lies_in(it, &outer.spills));
            let (inside, after) = others.split_at(inside.count());
            rest = after;
            // A repair that loses a deletion can leave some inputs of a merge that has ended, here
            // or inside one of these.
            let mut inputs = inside.to_vec();
            inputs.dedup_by(|later, earlier| lies_in(later, &earlier.spills));
            let next = inputs.iter().try_fold(*outer.spills.start(), |next, it| {
                (*it.spills.start() == next).then(|| it.spills.end().saturating_add(1))
            });
            if next > Some(*outer.spills.end()) {
                let last_key = run(outer).last_key()?;
                runs.list.extend(inputs.iter().map(run));
                self.merges.push(Merge {
                    spills: outer.spills.clone(),
                    next_key: last_key.map_or(Vec::new(), |key| [&key[..], &[0]].concat()),
                    queued_bytes: None,
                });
            } else {
                runs.list.push(run(outer));
            }
        }
        self.most_queued_bytes = runs.bytes();
        Ok(runs)
    }

    /// Has the merges start again, since a repair may have left holes in what they had written.
    pub fn restart_merges(&mut self) {
        self.merges.iter_mut().for_each(|it| it.next_key.clear());
    }

    pub fn merges_under_way(&self) -> usize {
        self.merges.len()
    }

    /// Starts to merge the newest runs, back to the oldest that is at most half as large as all
    /// after it. So each entry is written a logarithmic number of times, and as few runs are read.
    fn merge_by_size(&mut self, runs: &Runs) {
        let taken = self.merges.last().map_or(0, |it| *it.spills.end());
        let free = runs.list.iter().map(|run| &run.stored).rev();
        let (mut newer_bytes, mut first) = (0, None);
        for run in free.take_while(|run| *run.spills.start() > taken) {
            if newer_bytes > 0 && 2 * run.bytes <= newer_bytes {
                first = Some(*run.spills.start());
            }
            newer_bytes += run.bytes;
        }
        first.into_iter().for_each(|it| self.merge_from(it, runs));
    }

    fn merge_from(&mut self, first: u64, runs: &Runs) {
        self.merges.push(Merge {
            spills: first..=last_spill(runs),
            next_key: Vec::new(),
            queued_bytes: None,
        });
    }

    /// Whether half of what the runs hold has left the queues, and is worth a merge of them all.
    fn is_wasteful(&self, runs: &Runs, spill_bytes: u64) -> bool {
        let is_put_off =
            |it: &Setback| it.commits_left > 0 && self.queued_bytes >= it.queued_bytes.div_ceil(2);
        self.merges.is_empty()
            && !self.setback.as_ref().is_some_and(is_put_off)
            && self.queued_bytes < self.most_queued_bytes / 2
            && !runs.is_empty()
            && (self.queued_bytes == 0 || runs.bytes() > spill_bytes)
    }

    fn put_off(&mut self) {
        let commits = (self.setback.as_ref()).map_or(1, |it| (2 * it.commits).min(MOST_PUT_OFF));
        self.setback = Some(Setback {
            queued_bytes: self.queued_bytes,
            commits,
            commits_left: commits,
        });
    }
}

fn last_spill(runs: &Runs) -> u64 {
    runs.list.last().map_or(0, |run| *run.stored.spills.end())
}

/// Appends changes to a run, a leaf in each commit.
struct RunWriter<'a> {
    ops: &'a Ops,
    log: LogId,
    leaf_bytes: usize,
    room: Room,
    leaf: Vec<u8>,
    unsynced_bytes: usize,
}

impl RunWriter<'_> {
    fn push(&mut self, (key, value): Change<'_>) -> Result<()> {
        // A large message gets a leaf of its own, so that looking for its neighbours does not read it.
        if value.is_some_and(|value| value.len() >= self.leaf_bytes) {
            self.end_leaf()?;
        }
        self.leaf
            .extend(self.leaf.is_empty().then_some(ENTRY_VERSION));
        encode_change(&mut self.leaf, key, value);
        match self.leaf.len() >= self.leaf_bytes {
            true => self.end_leaf(),
            false => Ok(()),
        }
    }

    fn end_leaf(&mut self) -> Result<()> {
        if self.leaf.is_empty() {
            return Ok(());
        }
        _ = self.ops.commit_store(StoreCommit {
            state: Some((self.log, &self.leaf)),
            is_inflow: self.room == Room::Ordinary,
            frees_space: self.room == Room::Reserve,
            ..StoreCommit::default()
        })?;
        self.unsynced_bytes += self.leaf.len();
        self.leaf.clear();
        if self.unsynced_bytes >= UNSYNCED_BYTES {
            self.unsynced_bytes = 0;
            self.ops.await_commits()?;
        }
        Ok(())
    }
}

impl GroupStore {
    /// Spills and merges as much as is due after a commit that changed so many bytes of the map. That
    /// commit is already made, so a failure here is only logged.
    pub(in super::super) fn tend_queues(&self, log: &mut MapLog, changed_bytes: usize) {
        let map = self.map.read();
        let limit_bytes = (log.merger.limits.memory_bytes).min(most_slack_bytes(&self.ops));
        let is_full = map.queued_memory_bytes() >= limit_bytes + log.merger.unspilled_bytes;
        if !is_full && map.runs.is_empty() {
            return;
        }
        drop(map);
        let (merger, queued_bytes) = (&mut log.merger, self.peek(queues::usage).bytes);
        let freed_bytes = merger.queued_bytes.saturating_sub(queued_bytes);
        merger.queued_bytes = queued_bytes;
        merger.most_queued_bytes = merger.most_queued_bytes.max(queued_bytes);
        if let Some(setback) = &mut merger.setback {
            setback.commits_left = setback.commits_left.saturating_sub(1);
        }
        let part_bytes = match queued_bytes {
            // No later commit need come, and there is nothing to copy.
            0 => u64::MAX,
            _ if is_short_of_space(&self.ops) => u64::MAX,
            _ => (PACE * freed_bytes.max(changed_bytes as u64)).max(merger.limits.part_bytes),
        };
        if is_full {
            self.spill(log, Room::Headroom);
            log.merger.merge_by_size(&self.map.read().runs);
        }
        self.advance_merges(&mut log.merger, part_bytes, Room::Headroom);
        if log.merger.is_wasteful(&self.map.read().runs, limit_bytes) {
            let room = match queued_bytes <= limit_bytes {
                true => Room::Reserve,
                false => Room::Headroom,
            };
            self.merge_all(log, part_bytes, room);
        }
        if let Err(error) = self.filter_names() {
            tracing::warn!(%error, group = self.group, "queued messages cannot be read");
        }
    }

    fn merge_all(&self, log: &mut MapLog, part_bytes: u64, room: Room) {
        self.spill(log, room);
        let (merger, map) = (&mut log.merger, self.map.read());
        match &map.runs.list[..] {
            // Without the latest deletions, a merge would copy what is dead.
            _ if merger.unspilled_bytes > 0 => merger.put_off(),
            [oldest, _, ..] => {
                merger.merge_from(*oldest.stored.spills.start(), &map.runs);
                merger.merges[0].queued_bytes = Some(merger.queued_bytes);
            }
            _ => merger.most_queued_bytes = merger.queued_bytes,
        }
        drop(map);
        self.advance_merges(merger, part_bytes, room);
    }

    fn spill(&self, log: &mut MapLog, room: Room) {
        let (number, memory_bytes) = {
            let map = self.map.read();
            (last_spill(&map.runs) + 1, map.queued_memory_bytes())
        };
        log.merger.unspilled_bytes = 0;
        let spills = number..=number;
        if memory_bytes > 0
            && let Err(error) = self.write_spill(log, &spills, room)
        {
            tracing::warn!(%error, group = self.group, "queued messages stay in memory for now");
            log.merger.unspilled_bytes = memory_bytes;
            // What stays of it will be read after a reopen, so deletions must be kept against it.
            if self.abandon(&spills).is_err()
                && let Ok(Some(run)) = self.written_run(&spills)
            {
                (self.map.write()).change_runs(|runs| runs.replace(&spills, Some(run)));
            }
        }
    }

    fn write_spill(
        &self,
        log: &mut MapLog,
        spills: &RangeInclusive<u64>,
        room: Room,
    ) -> Result<()> {
        let mut writer = self.run_writer(spills, log.merger.limits, room)?;
        (self.map.read().queued_in_memory()).try_for_each(|change| writer.push(change))?;
        writer.end_leaf()?;
        let run = self.written_run(spills)?;
        log.write_spilled(&self.ops, room == Room::Reserve)?;
        let map = &mut *self.map.write();
        map.change_runs(|runs| runs.replace(spills, run));
        map.forget_queued();
        Ok(())
    }

    /// `room` is for a merge that has the oldest run.
    fn advance_merges(&self, merger: &mut Merger, part_bytes: u64, room: Room) {
        let limits = SpillLimits {
            part_bytes,
            ..merger.limits
        };
        for mut merge in std::mem::take(&mut merger.merges) {
            match self.merge_part(&mut merge, limits, room) {
                Ok(true) => merger.merges.push(merge),
                Ok(false) => {
                    if let Some(queued_bytes) = merge.queued_bytes {
                        merger.most_queued_bytes = queued_bytes.max(merger.queued_bytes);
                        merger.setback = None;
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, group = self.group, "a merge of queued messages is put off");
                    if merge.queued_bytes.is_some() {
                        merger.put_off();
                    }
                    // Its space may be what the disk lacks.
                    merge.next_key.clear();
                    if self.abandon(&merge.spills).is_err() {
                        merger.merges.push(merge);
                    }
                }
            }
        }
    }

    /// Says whether the merge has more parts.
    fn merge_part(&self, merge: &mut Merge, limits: SpillLimits, room: Room) -> Result<bool> {
        if merge.next_key.is_empty() {
            self.abandon(&merge.spills)?;
        }
        let map = self.map.read();
        let has_oldest = map.runs.list[0].lies_in(&merge.spills);
        let room = if has_oldest { room } else { Room::Ordinary };
        let mut writer = self.run_writer(&merge.spills, limits, room)?;
        let mut changes = map.runs.of_spills(&merge.spills, &merge.next_key)?;
        while (changes.passed_bytes as u64) < limits.part_bytes
            && let Some(change) = changes.peek()
        {
            if change.1.is_some() || !has_oldest {
                writer.push(change)?;
            }
            changes.advance()?;
        }
        writer.end_leaf()?;
        if let Some((key, _)) = changes.peek() {
            merge.next_key = key.to_vec();
            return Ok(true);
        }
        drop(changes);
        drop(map);

        let merged = self.written_run(&merge.spills)?;
        let merged = merged.filter(|run| !has_oldest || run.stored.bytes > 0);
        let kept = merged.as_ref().map(|run| run.stored.log);
        // No reader may be in the inputs when they go.
        let map = &mut *self.map.write();
        let goes = |run: &RunLog| lies_in(run, &merge.spills) && Some(run.log) != kept;
        self.ops.delete_queue_runs(&self.group, goes)?;
        map.change_runs(|runs| runs.replace(&merge.spills, merged));
        Ok(false)
    }

    fn run_writer(
        &self,
        spills: &RangeInclusive<u64>,
        limits: SpillLimits,
        room: Room,
    ) -> Result<RunWriter<'_>> {
        Ok(RunWriter {
            ops: &self.ops,
            log: self.ops.open_queue_run(&self.group, spills)?,
            leaf_bytes: limits.leaf_bytes,
            room,
            leaf: Vec::new(),
            unsynced_bytes: 0,
        })
    }

    /// Waits until what has been written to a run can be read.
    fn written_run(&self, spills: &RangeInclusive<u64>) -> Result<Option<Run>> {
        let mut logs = self.ops.queue_runs(&self.group)?.into_iter();
        Ok(logs.find(|it| it.spills == *spills).map(|stored| Run {
            ops: self.ops.clone(),
            stored,
        }))
    }

    /// Deletes whatever has been written of a run.
    fn abandon(&self, spills: &RangeInclusive<u64>) -> Result<()> {
        (self.ops).delete_queue_runs(&self.group, |run| run.spills == *spills)
    }
}
