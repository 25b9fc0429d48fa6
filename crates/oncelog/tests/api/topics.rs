//! Creating, changing and deleting topics.

use std::time::Duration;

use oncelog::{Broker, DeduplicateBy, Error, Partitioner, Record, Topic};

use crate::support::{broker_with, values};

#[test]
fn creating_the_same_topic_again_succeeds_and_another_is_refused() {
    let broker = broker_with(4);
    broker
        .create_topic(
            Topic::new("t")
                .partitions(4)
                .partitioner(Partitioner::Murmur2),
        )
        .unwrap();
    for (topic, difference) in [
        (Topic::new("t").partitions(1), "4 partitions, not 1"),
        (
            Topic::new("t")
                .partitions(4)
                .partitioner(Partitioner::Crc32),
            "partitioner",
        ),
    ] {
        let error = broker.create_topic(topic).unwrap_err();
        assert!(
            matches!(error, Error::TopicExists { .. }) && error.to_string().contains(difference),
            "{error}"
        );
    }
}

#[test]
fn a_bad_name_or_count_is_refused_with_its_cause() {
    let broker = Broker::in_memory().unwrap();
    for (topic, cause) in [
        (Topic::new(""), "0 bytes long"),
        (Topic::new("x".repeat(250)), "250 bytes long"),
        (Topic::new("a/b"), "contains '/'"),
        (Topic::new(".."), "reserved"),
        (Topic::new("t").partitions(0), "0 is not from 1"),
        (Topic::new("t").partitions(u32::MAX), "is not from 1"),
        (Topic::new("t").segment_bytes(1), "segment.bytes"),
    ] {
        let error = broker.create_topic(topic).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(broker.list_topics().unwrap(), []);
}

#[test]
fn each_topic_routes_by_its_own_partitioner() {
    let broker = broker_with(12);
    broker
        .create_topic(
            Topic::new("crc")
                .partitions(12)
                .partitioner(Partitioner::Crc32),
        )
        .unwrap();
    let producer = broker.producer().unwrap();
    let partition = |topic| {
        producer
            .send(topic, Record::new("").key("order-42"))
            .unwrap()
            .partition
    };
    assert_eq!((partition("t"), partition("crc")), (0, 10));
    assert!(
        broker
            .alter_topic("t", |topic| topic.partitioner(Partitioner::Crc32))
            .is_err()
    );
}

#[test]
fn adding_partitions_says_whether_keys_moved() {
    let broker = broker_with(1);
    assert!(!broker.grow_topic_to("t", 2).unwrap().keys_moved);
    broker
        .producer()
        .unwrap()
        .send("t", Record::new("kept").key("k"))
        .unwrap();
    let added = broker.grow_topic_to("t", 5).unwrap();
    assert_eq!((added.before, added.keys_moved), (2, true));
    assert!(matches!(
        broker.grow_topic_to("t", 4),
        Err(Error::Invalid { .. })
    ));
    assert_eq!(broker.describe_topic("t").unwrap().partitions.len(), 5);
    assert_eq!(values(&broker, "t"), ["kept"]);
}

#[test]
fn altering_one_setting_keeps_the_others() {
    let broker = Broker::in_memory().unwrap();
    broker
        .create_topic(Topic::new("t").segment_bytes(4096))
        .unwrap();
    broker
        .alter_topic("t", |topic| topic.max_record_bytes(10))
        .unwrap();
    let settings = broker.describe_topic("t").unwrap().settings;
    assert_eq!(
        (settings.segment_bytes, settings.max_record_bytes),
        (4096, 10)
    );
}

#[test]
fn deleting_a_topic_removes_its_files_and_the_name_starts_afresh() {
    let directory = tempfile::tempdir().unwrap();
    // Other files come and go with the checkpoints in the background.
    let segments = || {
        let paths = directory
            .path()
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().path());
        paths
            .filter(|it| it.extension() == Some("segment".as_ref()))
            .count()
    };
    let broker = Broker::open(directory.path()).unwrap();
    let producer = broker.producer().unwrap();
    for _ in 0..2 {
        broker.create_topic(Topic::new("t")).unwrap();
        assert_eq!(producer.send("t", Record::new("v")).unwrap().offset, 0);
        assert_eq!(segments(), 1);
        broker.delete_topic("t").unwrap();
        assert_eq!(segments(), 0);
    }
    assert!(matches!(
        broker.delete_topic("t"),
        Err(Error::UnknownTopic { .. })
    ));
}

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[test]
fn creating_again_compares_only_what_is_stated() {
    let broker = Broker::in_memory().unwrap();
    let topic = || Topic::new("t");
    broker.create_topic(topic().compact(true)).unwrap();
    let operator = |it: Topic| it.retention_age(DAY).deduplicate(DeduplicateBy::Id);
    broker.alter_topic("t", operator).unwrap();
    _ = broker.grow_topic_to("t", 3).unwrap();
    let altered = broker.describe_topic("t").unwrap();

    for agrees in [
        topic(),
        topic().compact(true),
        topic().partitions(3).retention_age(DAY),
        topic().retention_bytes(None).max_record_bytes(16 << 20),
    ] {
        broker.create_topic(agrees).unwrap();
    }
    for (differs, difference) in [
        (topic().partitions(1), "3 partitions, not 1"),
        (topic().compact(false), "cleanup.policy compact,delete"),
        (topic().retention_age(None), "retention.ms 86400000"),
        (topic().retention_bytes(9), "retention.bytes at its default"),
        (topic().deduplicate(None), "oncelog.dedup.by id"),
    ] {
        let error = broker.create_topic(differs).unwrap_err().to_string();
        assert!(
            error.contains(difference) && !error.contains("delete it"),
            "{error}"
        );
    }
    assert_eq!(broker.describe_topic("t").unwrap(), altered);
}

#[test]
fn a_window_is_refused_without_deduplication_and_goes_with_it() {
    let broker = broker_with(1);
    let alone = |it: Topic| it.deduplication_window(DAY);
    for refused in [
        broker.create_topic(alone(Topic::new("u"))),
        broker.create_topic(Topic::new("u").max_deduplication_keys(5)),
        broker.alter_topic("t", alone),
    ] {
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains("also set deduplicate")
        );
    }
    let window = || {
        broker
            .describe_topic("t")
            .unwrap()
            .settings
            .deduplication_window
    };
    let (default, on) = (window(), |it: Topic| it.deduplicate(DeduplicateBy::Id));
    broker.alter_topic("t", |it| on(alone(it))).unwrap();
    broker
        .alter_topic("t", |it| it.deduplicate(DeduplicateBy::IdOrContent))
        .unwrap();
    assert_eq!(window(), DAY);
    broker.alter_topic("t", |it| it.deduplicate(None)).unwrap();
    broker.alter_topic("t", on).unwrap();
    assert_eq!(window(), default);
}

#[test]
fn a_compacted_topic_with_records_grows_only_by_force() {
    let broker = Broker::in_memory().unwrap();
    broker.create_topic(Topic::new("t").compact(true)).unwrap();
    assert!(!broker.grow_topic_to("t", 2).unwrap().keys_moved);
    let producer = broker.producer().unwrap();
    producer.send("t", Record::new("v").key("k")).unwrap();

    let error = broker.grow_topic_to("t", 3).unwrap_err().to_string();
    assert!(error.contains("keeps its old value for good"), "{error}");
    assert_eq!(broker.grow_topic_to("t", 2).unwrap().before, 2);
    assert!(broker.force_grow_topic_to("t", 3).unwrap().keys_moved);
}

#[test]
fn names_that_differ_in_dots_and_underscores_are_found_for_as_long_as_they_exist() {
    let broker = Broker::in_memory().unwrap();
    let names = ["a_b_c", "a.b_c", "a_b.c"];
    for name in names.into_iter().chain(["a.b.d"]) {
        broker.create_topic(Topic::new(name)).unwrap();
    }
    let find = |name| broker.ops().lookalike_topic(name).unwrap();
    for name in names {
        assert_eq!(find("a_b.c").as_deref(), Some("a_b.c"));
        assert_eq!(find("a.b.c").as_deref(), Some(name));
        broker.delete_topic(name).unwrap();
    }
    assert_eq!(find("a.b.c"), None);
}
