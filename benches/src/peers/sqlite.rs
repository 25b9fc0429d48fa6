//! SQLite in WAL mode, with prepared statements, an exclusive lock and a cache that holds it all.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::Connection;

use crate::{Ids, Work};

fn open(directory: &Path, work: Work, schema: &str) -> Result<Connection> {
    let database = Connection::open(directory.join("data.db"))?;
    let synchronous = if work.synced { "FULL" } else { "OFF" };
    database.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous};
         PRAGMA cache_size = -524288; PRAGMA wal_autocheckpoint = 16384; {schema}"
    ))?;
    Ok(database)
}

/// Runs `work` in one transaction.
fn commit(database: &Connection, work: impl FnOnce() -> rusqlite::Result<()>) -> Result<()> {
    database.prepare_cached("BEGIN")?.execute([])?;
    work()?;
    database.prepare_cached("COMMIT")?.execute([])?;
    Ok(())
}

/// Inserts rows under rising ids.
pub fn send(directory: &Path, work: Work) -> Result<Duration> {
    let database = open(
        directory,
        work,
        "CREATE TABLE log (id INTEGER PRIMARY KEY, value BLOB)",
    )?;
    let mut insert = database.prepare("INSERT INTO log (value) VALUES (?)")?;
    let start = Instant::now();
    for mut call in work.calls() {
        commit(&database, || {
            call.try_for_each(|number| insert.execute([Work::value(number)]).map(drop))
        })?;
    }
    let elapsed = start.elapsed();
    let mut select = database.prepare("SELECT value FROM log")?;
    let mut digests = select.query_map([], |row| Ok(Work::digest(row.get_ref(0)?.as_blob()?)))?;
    work.check(
        digests.try_fold(0u64, |sum, digest| {
            digest.map(|digest| sum.wrapping_add(digest))
        })?,
        Work::digest,
    )?;
    Ok(elapsed)
}

/// Claims each id with one insert. It is handed the ids, so it does not pay for reading a log.
pub fn inbox(directory: &Path, work: Work) -> Result<Duration> {
    let database = open(
        directory,
        work,
        "CREATE TABLE inbox (id TEXT PRIMARY KEY, at INTEGER) WITHOUT ROWID",
    )?;
    let mut claim = database.prepare("INSERT OR IGNORE INTO inbox VALUES (?, unixepoch())")?;
    let ids = Ids::new(work);
    commit(&database, || {
        ids.stored
            .iter()
            .try_for_each(|id| claim.execute([id]).map(drop))
    })?;
    database.execute_batch("PRAGMA wal_checkpoint(RESTART)")?;

    let mut handled = 0;
    let start = Instant::now();
    for batch in ids.arriving.chunks(work.per_call) {
        commit(&database, || {
            batch
                .iter()
                .try_for_each(|id| claim.execute([id]).map(|new| handled += new))
        })?;
    }
    let elapsed = start.elapsed();
    let kept: i64 = database.query_row("SELECT count(*) FROM inbox", [], |row| row.get(0))?;
    ids.check(handled, kept as u64)?;
    Ok(elapsed)
}
