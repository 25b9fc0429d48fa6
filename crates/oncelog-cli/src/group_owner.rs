//! Whose a group is. Moving an inbox's offsets or deleting its keys would lose or repeat effects.

use anyhow::Result;
use oncelog::Broker;

const DEDUP_JOB_PREFIX: &str = "oncelog dedup/";

/// Where `dedup` notes, in its group's store, what it does with the topic `source`.
pub fn dedup_job_key(source: &str) -> String {
    format!("{DEDUP_JOB_PREFIX}{source}")
}

/// Whether the group's store holds anything, and `dedup` did not put it there.
pub fn belongs_to_a_program(broker: &Broker, group: &str) -> Result<bool> {
    let store = broker.store(group)?;
    let usage = store.usage();
    Ok((usage.keys > 0 || usage.state_bytes > 0) && store.scan(DEDUP_JOB_PREFIX)?.is_empty())
}
