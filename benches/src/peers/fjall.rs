//! The `fjall` key-value store as a log: each record under its number.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use fjall::{Database, KeyspaceCreateOptions, PersistMode};

use crate::Work;

/// Commits one batch for each call.
pub fn send(directory: &Path, work: Work) -> Result<Duration> {
    let database = Database::builder(directory).open()?;
    let log = database.keyspace("log", KeyspaceCreateOptions::default)?;
    let mode = if work.synced {
        PersistMode::SyncData
    } else {
        PersistMode::Buffer
    };
    let start = Instant::now();
    for call in work.calls() {
        let mut batch = database.batch().durability(Some(mode));
        call.for_each(|number| batch.insert(&log, number.to_be_bytes(), Work::value(number)));
        batch.commit()?;
    }
    let elapsed = start.elapsed();
    let digest = log.iter().try_fold(0u64, |sum, entry| {
        entry
            .value()
            .map(|value| sum.wrapping_add(Work::digest(&value)))
    });
    work.check(digest?, Work::digest)?;
    Ok(elapsed)
}
