//! Checking every stored byte, and rebuilding a directory from what is left of it.
//!
//! Both are one procedure, which writes only when it is repairing. A repair changes no file that it
//! found. It copies the damaged ones aside, writes their good frames to new segments, and then
//! replaces the checkpoint; until that moment the directory is as it was.

mod checkpoint;
mod output;
mod segments;
mod tails;

use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::format::codec::Malformed;
use crate::format::manifest::{Head, Manifest, Summary};
use crate::format::names;
use crate::format::rows::{RowWriter, Saved};
use crate::read::sequential::SegmentFrames;
use crate::segment::Extent;
use crate::storage::Storage;
use crate::storage::directory::Directory;
use crate::{Damage, Error, Frame, Header, LogId, Logs, Result, UnfinishedWrite, recovery};
use output::Output;

/// The state of the layer above, rebuilt from frames of which some may be missing.
pub trait Salvage: Sized {
    /// Something that the damage has cost, in the user's terms.
    type Loss: Display;

    /// Reads what was saved, or starts from nothing. `seed` is random.
    fn restore(saved: Option<Saved<'_>>, logs: &Logs, seed: u64) -> Result<Self, Malformed>;

    /// Takes in as much of a frame as makes sense, and fails if that was not all of it.
    fn salvage(&mut self, frame: &Frame<'_>, logs: &mut Logs) -> Result<(), Malformed>;

    /// Called before anything is mended, to `read` what is sound of any logs that it will need.
    fn recall(&mut self, _read: impl Fn(LogId, &mut dyn FnMut(&Frame<'_>))) {}

    /// The frames that readers cannot do without among these lost offsets, made anew, in order.
    fn stand_ins(&self, log: LogId, offsets: Range<u64>) -> Vec<(Header, Vec<u8>)>;

    /// Makes the state fit what is left, and writes all its rows.
    fn reconcile(
        self,
        logs: &mut Logs,
        findings: &Findings,
        rows: &mut RowWriter,
    ) -> Vec<Self::Loss>;
}

/// What an inspection found.
#[derive(Debug, Default)]
pub struct Findings {
    /// Everything durable that is not as it was written.
    pub damage: Vec<Damage>,
    /// The offsets whose frames are gone.
    pub lost_offsets: Vec<(LogId, Range<u64>)>,
    /// Durable commits after the checkpoint that lack a frame.
    pub lost_commits: u64,
    /// Whether a journal is missing.
    pub lost_journal: bool,
    /// Whether nothing of the checkpoint could be used.
    pub lost_checkpoint: bool,
    /// What a crash left unfinished, which is no damage.
    pub unfinished: Vec<UnfinishedWrite>,
    /// The copies that a repair made of damaged files, and its report.
    pub set_aside: Vec<PathBuf>,
    /// The bytes of the good frames.
    pub bytes: u64,
}

/// Checks a directory that nobody has open, and changes nothing.
pub fn verify<S: Salvage>(storage: Arc<dyn Storage>) -> Result<(Findings, Vec<S::Loss>)> {
    let directory = Directory::new(storage);
    let _lock = recovery::lock(&directory, false)?;
    inspect::<S>(&directory, false, 0)
}

/// Makes a damaged directory whole again, under a random `run_id`. Leaves a sound one as it is.
pub fn repair<S: Salvage>(
    storage: Arc<dyn Storage>,
    run_id: u64,
) -> Result<(Findings, Vec<S::Loss>)> {
    let directory = Directory::new(storage);
    let _lock = recovery::lock(&directory, false)?;
    match inspect::<S>(&directory, false, run_id)? {
        (findings, losses) if findings.damage.is_empty() => Ok((findings, losses)),
        _ => inspect::<S>(&directory, true, run_id),
    }
}

struct Inspection<'a> {
    directory: &'a Directory,
    /// In the order of their names.
    entries: &'a [String],
    output: Output<'a>,
    logs: Logs,
    summary: Summary,
    findings: Findings,
}

fn inspect<S: Salvage>(
    directory: &Directory,
    is_repair: bool,
    run_id: u64,
) -> Result<(Findings, Vec<S::Loss>)> {
    let entries = directory.list()?;
    let mut inspection = Inspection {
        directory,
        entries: &entries,
        output: Output::new(directory, &entries, is_repair),
        logs: Logs::default(),
        summary: Summary::default(),
        findings: Findings::default(),
    };
    if !inspection.output.has(names::CHECKPOINT) && !inspection.holds_frames()? {
        return Err(Error::NoData(directory.storage.path().into()));
    }
    let state = match inspection.read_checkpoint::<S>(run_id)? {
        Some((manifest, state)) => inspection.check_against(manifest, state)?,
        None => inspection.rebuild(run_id)?,
    };
    inspection.conclude(state, run_id)
}

impl Inspection<'_> {
    fn holds_frames(&self) -> Result<bool> {
        let mut journals = names::JOURNALS
            .into_iter()
            .filter(|name| self.output.has(name));
        let has_later = (self.entries.iter()).any(|it| names::follows_first_checkpoint(it));
        journals.try_fold(has_later, |holds, name| {
            Ok(holds || self.directory.open(name)?.size()? > 0)
        })
    }

    fn note_missing(&mut self, name: impl Display, len: u64, offsets: Option<Range<u64>>) {
        let damage = recovery::tails::missing(self.directory, name, 0..len, offsets);
        self.findings.damage.push(damage);
    }

    fn check_against<S: Salvage>(&mut self, manifest: Manifest, mut state: S) -> Result<S> {
        self.summary = manifest.head.summary;
        if self.output.is_repair {
            state.recall(|log, visit| self.read_sound(&manifest.extents, log, visit));
        }
        // Recovery reads on from where the checkpoint's files end, not from where new ones do.
        let mut as_found = manifest.logs;
        for extent in &manifest.extents {
            if let Some(found) = self.check_segment(extent, &state)? {
                as_found.push_segment(found);
            }
        }
        self.check_tails(&as_found, &mut state)?;
        Ok(state)
    }

    /// Visits a log's frames, up to the first that is bad in each file. The check reports those.
    fn read_sound(&self, extents: &[Extent], log: LogId, visit: &mut dyn FnMut(&Frame<'_>)) {
        for extent in extents.iter().filter(|it| it.name.log == log) {
            if let Ok(file) = self.directory.open(extent.name) {
                let mut frames = SegmentFrames::new(&file, extent);
                while let Ok(Some(frame)) = frames.next_frame() {
                    visit(&frame);
                }
            }
        }
    }

    fn conclude<S: Salvage>(mut self, state: S, run_id: u64) -> Result<(Findings, Vec<S::Loss>)> {
        let mut rows = RowWriter::for_all();
        let losses = state.reconcile(&mut self.logs, &self.findings, &mut rows);
        if self.output.is_repair {
            let damage = self.findings.damage.iter().map(|it| format!("{it}\n"));
            let report: String = damage
                .chain(losses.iter().map(|it| format!("{it}\n")))
                .collect();
            self.summary.run_id = recovery::tails::next_run_id(self.summary.run_id, run_id);
            let content = Head::encode_alone(self.summary, &mut self.logs, &rows.into_run());
            self.findings.set_aside = self.output.commit(&report, &content)?;
        }
        Ok((self.findings, losses))
    }
}
