//! Damages a directory that the simulation has left, as a fuzzer's bytes say, then uses and repairs it.

use std::sync::LazyLock;
use std::time::Duration;

use oncelog::ops::{Clock, Ops};
use oncelog::{Broker, BrokerBuilder, Durability, Error, Record, Result, Topic};
use oncelog_log::storage::SimulatedDisk;
use oncelog_log::{Frame, names};

use crate::action::{INBOX, ORDERS, PRODUCERS, TOPICS};
use crate::check::time::START_MS;
use crate::choices::Choices;
use crate::client::open_inbox;
use crate::run::leave_directory;
use crate::setup::{builder, contents, open};

/// Every record's topic, partition, offset and value, then the inbox's state.
type Digest = (Vec<(String, u32, u64, Vec<u8>)>, Vec<(Vec<u8>, Vec<u8>)>);

struct Specimen {
    files: Vec<(String, Vec<u8>)>,
    /// What it holds, if it was closed: only then is every byte known to be durable.
    digest: Option<Digest>,
}

static SPECIMENS: LazyLock<Vec<Specimen>> = LazyLock::new(|| {
    let specimen = |seed| {
        let disk = leave_directory(seed);
        let digest = (seed % 2 == 0).then(|| {
            let broker = reopen(&disk, 0).expect("it is intact");
            digest(&broker).expect("it is intact")
        });
        Specimen {
            files: contents(&disk),
            digest,
        }
    };
    (0..8).map(specimen).collect()
});

/// Nothing may panic or hang. Unless checksums are forged, nothing wrong may be served, and a repair
/// must make the directory usable.
pub fn run_damage_script(script: &[u8]) {
    let choices = &mut Choices::scripted(script);
    let specimen = &SPECIMENS[choices.below(SPECIMENS.len())];
    let forges = choices.one_in(2);
    let mut files = specimen.files.clone();
    files.retain(|(name, _)| name != names::RESERVE);
    for _ in 0..8 {
        damage_a_file(&mut files, forges, choices);
        if choices.script_has_ended() || files.is_empty() {
            break;
        }
    }
    let disk = SimulatedDisk::new(0);
    for (name, bytes) in &files {
        let written = disk
            .mount()
            .create(name)
            .and_then(|file| file.write(0, bytes));
        written.expect("no fault is armed");
    }
    let used = reopen(&disk, 1).and_then(|broker| {
        let digest = digest(&broker)?;
        if let Some(expected) = specimen
            .digest
            .as_ref()
            .filter(|_| !forges && files.len() > 2)
        {
            assert!(digest == *expected, "check `damage is reported`");
        }
        work(&broker)
    });
    if let Err(error) = used {
        assert!(
            forges || matches!(error, Error::Damaged(_)),
            "check `damage is named`: {error}"
        );
        if let Err(error) = repair_and_work(&disk) {
            assert!(forges, "check `a repair leaves a sound directory`: {error}");
        }
    }
}

fn repair_and_work(disk: &SimulatedDisk) -> Result<()> {
    _ = Ops::repair(disk.mount(), settings(2).config().clone())?;
    let broker = reopen(disk, 3)?;
    // The topics' names go with a lost checkpoint.
    if broker.describe_topic(TOPICS[ORDERS]).is_err() {
        broker.create_topic(Topic::new(TOPICS[ORDERS]))?;
    }
    digest(&broker)?;
    work(&broker)
}

fn damage_a_file(files: &mut Vec<(String, Vec<u8>)>, forges: bool, choices: &mut Choices<'_>) {
    // Most of the structure is in the checkpoint, so it is chosen most.
    let checkpoint = files.iter().position(|file| file.0 == names::CHECKPOINT);
    let index = checkpoint
        .filter(|_| choices.one_in(3))
        .unwrap_or_else(|| choices.below(files.len()));
    let (name, bytes) = &mut files[index];
    let written = bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    let mut place = || (choices.below(256) << 8 | choices.below(256)) % (written + 1);
    let (at, other) = (place(), place());
    let range = at..bytes.len().min(at + 1 + choices.below(16));
    let frames = frame_starts(bytes);
    match choices.below(16) {
        0 => return drop(files.remove(index)),
        1 => bytes.truncate(at),
        2 => bytes[at..].fill(0),
        3 => bytes.extend_from_within(at.min(other)..at.max(other)),
        4 => bytes[range].fill(0xff),
        5 | 6 => {
            // A number as large as any, in the encoding of stored state.
            let largest = [0xff; 9].into_iter().chain([choices.below(2) as u8]);
            if forges && name == names::CHECKPOINT && at < bytes.len() / 2 {
                bytes.splice(at..=at, largest.clone());
            }
            bytes.extend(largest.take(9));
        }
        _ => bytes[range]
            .iter_mut()
            .take(1)
            .for_each(|byte| *byte = choices.below(256) as u8),
    }
    if forges && name == names::CHECKPOINT {
        bytes.truncate((bytes.len() / 2).saturating_sub(4));
        bytes.extend(crc32fast::hash(bytes).to_le_bytes());
        bytes.extend_from_within(..);
    } else if forges && names::IndexName::parse(name).is_some() {
        let head = bytes
            .first_chunk()
            .map(|len| 4 + u32::from_le_bytes(*len) as usize);
        if let Some(head) = head.filter(|head| head + 4 <= bytes.len()) {
            let checksum = crc32fast::hash(&bytes[..head]);
            bytes[head..head + 4].copy_from_slice(&checksum.to_le_bytes());
        }
    } else if forges {
        for start in frames {
            if let Ok(frame) = Frame::decode_verified(bytes.get(start..).unwrap_or_default()) {
                let checksum = crc32fast::hash(&frame.bytes[4..]);
                bytes[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
            }
        }
    }
}

fn frame_starts(bytes: &[u8]) -> Vec<usize> {
    let next = |&start: &usize| Some(start + Frame::decode(&bytes[start..]).ok()?.bytes.len());
    std::iter::successors(Some(0), next).collect()
}

fn settings(seed: u64) -> BrokerBuilder {
    builder(Durability::Synced, &Clock::manual(START_MS + 60_000), seed)
}

fn reopen(disk: &SimulatedDisk, seed: u64) -> Result<Broker> {
    open(disk, settings(seed))
}

fn digest(broker: &Broker) -> Result<Digest> {
    let mut records = Vec::new();
    for topic in broker.list_topics()? {
        let mut reader = broker.reader().subscribe([&topic.name]).open()?;
        while let Some(messages) = Some(reader.poll(Duration::ZERO)?).filter(|it| !it.is_empty()) {
            let copy = |it: oncelog::Message<'_>| {
                (
                    topic.name.clone(),
                    it.partition(),
                    it.offset(),
                    it.value().to_vec(),
                )
            };
            records.extend(messages.iter().map(copy));
        }
    }
    records.sort_unstable();
    Ok((records, broker.store(INBOX)?.scan("")?))
}

fn work(broker: &Broker) -> Result<()> {
    let producer = broker
        .producer_builder()
        .name(PRODUCERS[0])
        .accept_losses()
        .open()?;
    let mut transaction = producer.transaction()?;
    for topic in broker.list_topics()? {
        transaction.send(&topic.name, Record::new("").key("key").id("id"))?;
    }
    transaction.commit()?;
    let store = broker.store(INBOX)?;
    for parked in store.parked()? {
        store.replay(parked.id)?;
    }
    _ = store.once("key", "").run(|_| Ok::<_, Error>(""))?;
    open_inbox(broker)
        .open()?
        .drain(|_, tx| Ok(tx.put("key", "")?))?;
    broker.ops().maintain()?;
    broker.close()
}
