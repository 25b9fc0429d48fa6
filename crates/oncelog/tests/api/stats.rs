//! The broker's totals, and its groups' lag.

use std::sync::mpsc;
use std::time::Duration;

use oncelog::ops::Clock;
use oncelog::{Batch, Broker, DeduplicateBy, Durability, Place, Record, Topic};
use oncelog_log::storage::SimulatedDisk;
use oncelog_log::storage::simulated::{Fault, Operation};

use crate::support::{MODES, values};

#[test]
fn totals_count_what_this_run_has_stored() {
    for durability in MODES {
        let directory = tempfile::tempdir().unwrap();
        // The end of an interval would add a sync.
        let hour = std::time::Duration::from_hours(1);
        let builder = || {
            Broker::builder()
                .durability(durability)
                .checkpoint_interval(hour)
        };
        let broker = builder().open(&directory).unwrap();
        let topic = Topic::new("t").partitions(2);
        broker
            .create_topic(topic.deduplicate(DeduplicateBy::Id))
            .unwrap();
        let producer = broker.producer_builder().name("p").open().unwrap();
        let before = broker.stats();

        let mut batch = Batch::new();
        for id in ["a", "b", "a", "c"] {
            batch.push("t", Record::new([0; 100].as_slice()).key(id).id(id));
        }
        producer.send_batch(batch.sequence(1)).unwrap();
        producer.send_batch(&batch).unwrap();
        producer.send("t", Record::new("").id("b")).unwrap();
        producer.send("missing", Record::new("")).unwrap_err();
        broker.sync().unwrap();
        assert_eq!(values(&broker, "t").len(), 3);

        let stats = broker.stats();
        assert_eq!((stats.stored_records, stats.duplicate_records), (3, 2));
        assert_eq!((stats.stored_batches, stats.resent_batches), (2, 1));
        assert_eq!(stats.commits - before.commits, 2);
        assert!((300..1000).contains(&(stats.stored_bytes - before.stored_bytes)));
        assert!((300..1000).contains(&stats.fetched_bytes));
        let syncs = stats.syncs.since(&before.syncs).count();
        assert_eq!(syncs, 1 + u64::from(durability == Durability::Synced));

        broker.close().unwrap();
        assert!(broker.stats().checkpoints.count() > before.checkpoints.count());
        assert_eq!(
            builder().open(&directory).unwrap().stats().stored_records,
            0
        );
    }
}

#[test]
fn totals_are_read_while_a_write_hangs_under_the_lock() {
    let disk = SimulatedDisk::new(1);
    let builder = Broker::builder().durability(Durability::Buffered);
    let broker = builder.open_storage(disk.mount()).unwrap();
    broker.create_topic(Topic::new("t")).unwrap();
    let producer = broker.producer().unwrap();
    producer.send("t", Record::new("first")).unwrap();

    let ((hanging, hangs), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = std::sync::Mutex::new(released);
    disk.inject(move |call| {
        let is_sender = std::thread::current().name() == Some("sender");
        (is_sender && call.operation == Operation::Write).then(|| {
            _ = hanging.send(());
            _ = released.lock().unwrap().recv();
            Fault::Error
        })
    });
    let sender = std::thread::Builder::new().name("sender".into());
    let sender = sender.spawn(move || producer.send("t", Record::new("second")));
    hangs.recv().unwrap();
    let stats = broker.stats();
    assert_eq!((stats.stored_records, stats.writes_stopped), (1, false));

    drop(release);
    sender.unwrap().join().unwrap().unwrap_err();
    assert!(broker.stats().writes_stopped);
}

#[test]
fn lag_has_the_age_of_the_oldest_unread_record() {
    let (clock, minute) = (Clock::manual(1 << 40), Duration::from_secs(60));
    let mut builder = Broker::builder();
    builder.config().engine.clock = clock.clone();
    let broker = builder.in_memory().unwrap();
    broker.create_topic(Topic::new("t").partitions(2)).unwrap();
    let producer = broker.producer().unwrap();
    for partition in [1, 0, 1, 0] {
        let record = Record::new("").partition(partition).timestamp_ms(5);
        producer.send("t", record).unwrap();
        clock.advance(minute);
    }
    let lag_from = |place| {
        broker.reset_group("g").topic("t").to(place).unwrap();
        let [lag] = broker.lags().unwrap().try_into().unwrap();
        assert_eq!((&*lag.group, &*lag.topic), ("g", "t"));
        (lag.records, lag.age)
    };
    assert_eq!(lag_from(Place::Earliest), (4, Some(minute * 4)));
    assert_eq!(lag_from(Place::Offset(1)), (2, Some(minute * 2)));
    assert_eq!(lag_from(Place::Latest), (0, None));

    // An aborted transaction leaves offsets and no message. An open one holds messages back.
    let mut transaction = producer.transaction().unwrap();
    transaction.send("t", Record::new("").partition(0)).unwrap();
    clock.advance(Duration::from_secs(1));
    assert_eq!(
        lag_from(Place::Offset(2)),
        (1, Some(Duration::from_secs(1)))
    );
    transaction.abort().unwrap();
    assert_eq!(lag_from(Place::Offset(2)), (2, None));
}
