//! Numbers beside their boundaries, and names that a file system would mistake.

use oncelog::BatchOutcome;
use oncelog::ops::{Identity, KafkaAppend, KafkaBatch};
use oncelog_log::{Flags, Header, LogManager, Logs, Options};

use crate::machine::*;

#[test]
fn a_roll_that_cannot_create_its_file_can_be_retried() {
    for machine in Machine::many(4) {
        let broker = machine.start_with(Topic::new("t").segment_bytes(128));
        send(&broker, &["first"]);
        machine.disk.inject_once(Fault::Error, |call| {
            call.operation == Operation::Create && call.name.ends_with(".segment")
        });
        assert!(matches!(
            try_send(&broker, "refused"),
            Err(Error::Io { .. })
        ));
        send(&broker, &["second"]);
        broker.sync().unwrap();
        assert_eq!(
            values(&machine.after_power_loss(Survival::Random)),
            ["first", "second"]
        );
    }
}

#[test]
fn native_sequences_cross_32_bits_and_stop_at_64() {
    let machine = Machine::synced();
    let mut broker = machine.start();
    for last in [
        i32::MAX as u64,
        u32::MAX.into(),
        i64::MAX as u64,
        u64::MAX - 1,
    ] {
        let producer = broker.producer_builder().name("p").open().unwrap();
        producer.send_batch(&numbered(last, "")).unwrap();
        producer.send_batch(&numbered(last + 1, "")).unwrap();
        broker = machine.after_kill();
        let producer = broker.producer_builder().name("p").open().unwrap();
        assert_eq!(
            producer
                .send_batch(&numbered(last + 1, ""))
                .unwrap()
                .outcome,
            BatchOutcome::Resent
        );
    }
    let producer = broker.producer_builder().name("p").open().unwrap();
    producer.send("t", Record::new("")).unwrap();
    assert_eq!(producer.progress().unwrap().sequence, Some(u64::MAX));
}

#[test]
fn a_kafka_sequence_wraps_at_31_bits() {
    let machine = Machine::synced();
    let append = |broker: &Broker, sequence| {
        let mut body = Vec::new();
        (0..2).for_each(|delta| Record::new("").encode(&mut body, delta, 0));
        let batch = KafkaBatch::new(&body, 2, 0).unwrap();
        let batch = batch
            .from_producer(Identity { id: 1, epoch: 0 }, sequence, false)
            .unwrap();
        let (topic, partition) = (broker.ops().topic("t").unwrap(), 0);
        let answers = broker.ops().append_kafka(
            None,
            true,
            [KafkaAppend {
                topic,
                partition,
                batch,
            }],
        );
        let answer = answers.unwrap().wait().unwrap().remove(0);
        answer.ok().map(|appended| appended.base_offset)
    };
    assert_eq!(append(&machine.start(), i32::MAX), Some(0));
    let broker = machine.after_kill();
    let answers = [0, 1, i32::MAX].map(|sequence| append(&broker, sequence));
    assert_eq!(answers, [None, Some(2), Some(0)]);
}

#[test]
fn a_name_outlives_its_epochs() {
    let broker = Broker::in_memory().unwrap();
    broker.create_topic(Topic::new("t")).unwrap();
    let open = || broker.producer_builder().name("p").open().unwrap();
    let first = open();
    first.send_batch(&numbered(9, "once")).unwrap();
    // The very last epoch is kept for fencing.
    assert!((1..i16::MAX).all(|_| open().id() == first.id()));
    let last = open();
    assert_ne!(last.id(), first.id());
    assert_eq!(
        last.send_batch(&numbered(9, "once")).unwrap().outcome,
        BatchOutcome::Resent
    );
    assert!(matches!(
        first.send("t", Record::new("")),
        Err(Error::ProducerFenced)
    ));
}

#[test]
fn offsets_cross_32_bits() {
    let machine = Machine::synced();
    let broker = machine.start();
    let log = broker.ops().topic("t").unwrap().logs[0];
    // An empty frame that covers many offsets, as compaction leaves, saves sending them.
    let flags = Flags::SPARSE;
    let gap = Header {
        span: u32::MAX,
        flags,
        ..Header::new(log, 0)
    };
    broker.close().unwrap();
    let keep = |_: Option<oncelog_log::Saved<'_>>, _: &Logs| Ok(());
    let (logs, _) = LogManager::open(machine.disk.mount(), Options::default(), !0, keep).unwrap();
    logs.write(0, |core| Ok::<_, Error>(core.writer.stage(gap, |_| {})))
        .unwrap();
    logs.close().unwrap();
    let broker = machine.try_open().unwrap();
    send(&broker, &["below", "above"]);
    let broker = machine.after_kill();
    assert_eq!(try_send(&broker, "next").unwrap().offset, (1 << 32) + 1);
    assert_eq!(values(&broker), ["below", "above", "next"]);
}

#[test]
fn no_topics_name_reaches_the_disk() {
    let machine = Machine::synced();
    let broker = machine.start();
    for name in ["Orders", "orders"] {
        broker.create_topic(Topic::new(name)).unwrap();
        let receipt = broker
            .producer()
            .unwrap()
            .send(name, Record::new(""))
            .unwrap();
        assert_eq!(receipt.offset, 0);
    }
    for name in ["..", ".", "../orders", "a/b", ""] {
        assert!(
            matches!(
                broker.create_topic(Topic::new(name)),
                Err(Error::Invalid { .. })
            ),
            "{name}"
        );
    }
    assert_eq!(machine.segments().len(), 2);
    for (name, _) in machine.files() {
        assert!(
            name == name.to_lowercase() && !name.contains("orders"),
            "{name}"
        );
    }
}
