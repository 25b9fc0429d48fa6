//! The machine's limits: loops that only checksum and store.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{RECORD_BYTES, Work};

const CHECKSUM_BYTES: usize = 4;

fn encode(call: std::ops::Range<usize>, out: &mut Vec<u8>) {
    let start = out.len();
    call.for_each(|number| out.extend_from_slice(Work::value(number)));
    let checksum = crc32fast::hash(&out[start..]);
    out.extend_from_slice(&checksum.to_le_bytes());
}

fn check(stored: &[u8], work: Work) -> Result<()> {
    let calls = stored.chunks(work.per_call * RECORD_BYTES + CHECKSUM_BYTES);
    let values = calls.flat_map(|call| call.chunks_exact(RECORD_BYTES));
    work.check(
        values.map(Work::digest).fold(0, u64::wrapping_add),
        Work::digest,
    )
}

/// Appends to memory that has been touched before: no file, and no page faults.
pub fn memory(_directory: &Path, work: Work) -> Result<Duration> {
    let mut stored = vec![1; work.records * (RECORD_BYTES + CHECKSUM_BYTES)];
    stored.clear();
    let start = Instant::now();
    work.calls().for_each(|call| encode(call, &mut stored));
    let elapsed = start.elapsed();
    check(&stored, work)?;
    Ok(elapsed)
}

/// One write for each call, and one `fdatasync` if it is synced, on a file that grows.
pub fn append(directory: &Path, work: Work) -> Result<Duration> {
    write(directory, work, 0)
}

/// The same on a file that was filled with zeros beforehand, so that no sync touches metadata.
pub fn overwrite(directory: &Path, work: Work) -> Result<Duration> {
    write(directory, work, stored_bytes(work))
}

fn stored_bytes(work: Work) -> usize {
    work.records * RECORD_BYTES + work.calls().count() * CHECKSUM_BYTES
}

fn write(directory: &Path, work: Work, zeroed_bytes: usize) -> Result<Duration> {
    let path = directory.join("data");
    let mut file = File::create(&path)?;
    // Pieces the size of a call keep the page cache's folios, and so each sync, small.
    let piece = vec![0; (work.per_call * RECORD_BYTES).next_power_of_two().max(4096)];
    (0..zeroed_bytes.div_ceil(piece.len())).try_for_each(|_| file.write_all(&piece))?;
    file.sync_all()?;
    file.rewind()?;
    let mut bytes = Vec::new();
    let start = Instant::now();
    for call in work.calls() {
        bytes.clear();
        encode(call, &mut bytes);
        file.write_all(&bytes)?;
        if work.synced {
            file.sync_data()?;
        }
    }
    let elapsed = start.elapsed();
    // The last piece of zeros may reach past the records.
    file.set_len(stored_bytes(work) as u64)?;
    check(&std::fs::read(path)?, work)?;
    Ok(elapsed)
}
