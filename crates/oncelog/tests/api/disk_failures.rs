//! Failures that fall between the steps of a flush, a checkpoint or a backup.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::time::Duration;

use oncelog::{Batch, Broker, Durability, Error, Record, Result, Topic};
use oncelog_log::Signal;
use oncelog_log::names::NEXT_CHECKPOINT;
use oncelog_log::storage::simulated::{Fault, Operation, Survival};
use oncelog_log::storage::{DirectoryLock, File, SimulatedDisk, Storage};

use crate::support::{MODES, values};

/// Opens a broker on which nothing happens unless the test asks for it.
fn try_open(disk: &SimulatedDisk, durability: Durability) -> Result<Broker> {
    let mut builder = Broker::builder().durability(durability);
    builder.config().engine.log.background = false;
    builder.open_storage(disk.mount())
}

fn start(durability: Durability) -> (SimulatedDisk, Broker) {
    let disk = SimulatedDisk::new(0);
    let broker = try_open(&disk, durability).unwrap();
    broker.create_topic(Topic::new("t")).unwrap();
    (disk, broker)
}

fn send(broker: &Broker, value: &str) {
    let producer = broker.producer().unwrap();
    producer.send("t", Record::new(value)).unwrap();
}

fn after_power_loss(disk: &SimulatedDisk) -> Broker {
    disk.mend();
    disk.cut_power(Survival::Nothing);
    try_open(disk, Durability::Synced).unwrap()
}

/// Each file that holds `text`, and where.
fn find(disk: &SimulatedDisk, text: &str) -> Vec<(String, u64)> {
    let storage = disk.mount();
    let search = |name: String| {
        let file = storage.open(&name).unwrap();
        let bytes = file.read(0..file.size().unwrap()).unwrap();
        let at = bytes
            .windows(text.len())
            .position(|it| it == text.as_bytes());
        Some((name, at? as u64))
    };
    storage
        .list()
        .unwrap()
        .into_iter()
        .filter_map(search)
        .collect()
}

#[test]
fn damage_to_the_last_sync_but_one_is_an_error_even_if_writers_overlapped() {
    let (disk, broker) = start(Durability::Synced);
    let (first, second) = (broker.producer().unwrap(), broker.producer().unwrap());
    second.send("t", Record::new("makes room")).unwrap();
    let (sender, tickets) = channel();
    let mut second = Some(second);
    disk.inject(move |call| {
        if let Some(second) = second.take_if(|_| call.operation == Operation::Sync) {
            let ticket = second.submit("t", Record::new("during the sync"));
            sender.send((ticket.unwrap(), second)).unwrap();
        }
        None
    });
    first.send("t", Record::new("acknowledged")).unwrap();
    let (ticket, _second) = tickets.try_recv().unwrap();
    ticket.wait().unwrap();
    disk.kill();
    for (name, at) in find(&disk, "acknowledged") {
        disk.flip_bit(&name, at * 8);
    }
    let reopened = try_open(&disk, Durability::Synced);
    assert!(matches!(reopened, Err(Error::Damaged(_))), "{reopened:?}");
}

#[test]
fn damage_to_what_a_buffered_run_has_synced_is_an_error_even_if_no_commit_followed() {
    let (disk, broker) = start(Durability::Buffered);
    let producer = broker.producer().unwrap();
    producer.send("t", Record::new("synced")).unwrap();
    broker.sync().unwrap();
    disk.kill();
    let intact = try_open(&disk.fork(0), Durability::Buffered).unwrap();
    assert_eq!(values(&intact, "t"), ["synced"]);
    assert_eq!(intact.recovery().discarded, []);
    let (name, at) = find(&disk, "synced").remove(0);
    disk.flip_bit(&name, at * 8);
    let reopened = try_open(&disk, Durability::Buffered);
    assert!(matches!(reopened, Err(Error::Damaged(_))), "{reopened:?}");
}

#[test]
fn a_journal_is_not_used_again_until_a_checkpoint_has_succeeded() {
    let (disk, broker) = start(Durability::Synced);
    disk.inject(|call| (call.name == NEXT_CHECKPOINT).then_some(Fault::Error));
    // A new topic is recorded in the journal alone.
    for name in ["a", "b", "c"] {
        broker.ops().checkpoint().unwrap_err();
        broker.create_topic(Topic::new(name)).unwrap();
    }
    assert_eq!(after_power_loss(&disk).list_topics().unwrap().len(), 4);
}

#[test]
fn a_backup_holds_nothing_that_its_source_could_still_lose() {
    let ((disk, broker), target) = (start(Durability::Synced), SimulatedDisk::new(1));
    let producer = broker.producer().unwrap();
    let _ticket = producer.submit("t", Record::new("queued")).unwrap();
    broker.ops().backup(target.mount()).unwrap();
    assert_eq!(values(&after_power_loss(&target), "t"), ["queued"]);
    assert_eq!(values(&after_power_loss(&disk), "t"), ["queued"]);
}

#[test]
fn a_backup_has_no_byte_of_a_trimmed_record() {
    let texts = ["zeroth", "first", "second", "third", "fourth"];
    for start_offset in 0..=texts.len() {
        let ((_, broker), target) = (start(Durability::Buffered), SimulatedDisk::new(1));
        for together in [&texts[..1], &texts[1..4], &texts[4..]] {
            let mut batch = Batch::new();
            together
                .iter()
                .for_each(|&it| _ = batch.push("t", Record::new(it)));
            broker.producer().unwrap().send_batch(&batch).unwrap();
        }
        broker.trim_topic("t", 0, start_offset as u64).unwrap();
        broker.ops().backup(target.mount()).unwrap();
        for (offset, text) in texts.iter().enumerate() {
            let is_there = !find(&target, text).is_empty();
            assert_eq!(is_there, offset >= start_offset, "{text}");
        }
        send(&after_power_loss(&target), "later");
        let expected = [&texts[start_offset..], &["later"]].concat();
        assert_eq!(values(&after_power_loss(&target), "t"), expected);
    }
}

#[test]
fn a_passing_lack_of_descriptors_at_any_call_stops_nothing_and_loses_nothing() {
    for mode in MODES {
        let strikes = |&skipped: &u64| {
            let (disk, broker) = start(mode);
            let producer = broker.producer().unwrap();
            let (mut calls, (sender, struck)) = (0.., channel());
            disk.refuse_descriptors(move |call| {
                let opens = !matches!(call.operation, Operation::Rename | Operation::Remove);
                opens && calls.next() == Some(skipped) && sender.send(()).is_ok()
            });
            let again = |call: &dyn Fn() -> Result<()>| match call() {
                Err(Error::Io { .. }) => call().unwrap(),
                result => result.unwrap(),
            };
            for value in ["a", "b"] {
                again(&|| producer.send("t", Record::new(value)).map(drop));
                again(&|| broker.ops().checkpoint());
            }
            assert_eq!(values(&after_power_loss(&disk), "t"), ["a", "b"]);
            struck.try_recv().is_ok()
        };
        assert!((0..).take_while(strikes).count() > 10);
    }
}

#[test]
fn the_layer_above_hears_when_writes_stop() {
    use oncelog_log::{LogManager, Options};

    for durability in MODES {
        let (disk, options) = (SimulatedDisk::new(0), Options::default());
        let options = Options {
            durability,
            background: false,
            ..options
        };
        let (log, _) = LogManager::open(disk.mount(), options, !0, |_, _| Ok(())).unwrap();
        let write = || {
            let change = |core: &mut oncelog_log::Core<_>| {
                core.writer.changes().push(0);
                Ok::<_, oncelog_log::Error>(())
            };
            log.write(0, change)
                .and_then(|((), commit)| log.wait(commit))
        };
        let (early, late) = (Signal::new(), Signal::new());
        log.watch_failure(&early);
        write().unwrap();
        assert!(!early.wait(Duration::ZERO) && log.check_healthy().is_ok());
        disk.inject_once(Fault::Error, |call| call.operation == Operation::Write);
        write().unwrap_err();
        log.watch_failure(&late);
        assert!(early.wait(Duration::ZERO) && late.wait(Duration::ZERO));
        log.check_healthy().unwrap_err();
    }
}

/// A disk on which another program can hold the checkpoint, so that it cannot be replaced.
#[derive(Debug)]
struct Busy(Arc<dyn Storage>, AtomicBool);

impl Storage for Busy {
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        match self.1.load(Relaxed) {
            true => Err(io::ErrorKind::ResourceBusy.into()),
            false => self.0.rename(from, to),
        }
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn lock(&self) -> io::Result<DirectoryLock> {
        self.0.lock()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.create(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.open(name)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn available_bytes(&self) -> u64 {
        self.0.available_bytes()
    }
}

#[test]
fn a_checkpoint_whose_rename_is_refused_stops_nothing() {
    let disk = SimulatedDisk::new(0);
    let busy = Arc::new(Busy(disk.mount(), false.into()));
    let broker = Broker::builder().open_storage(busy.clone()).unwrap();
    broker.create_topic(Topic::new("t")).unwrap();
    busy.1.store(true, Relaxed);
    broker.ops().checkpoint().unwrap_err();
    send(&broker, "kept");
    busy.1.store(false, Relaxed);
    broker.close().unwrap();
    assert_eq!(values(&after_power_loss(&disk), "t"), ["kept"]);
}
