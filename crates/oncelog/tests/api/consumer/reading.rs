use oncelog::{IfMissed, Isolation};

use super::*;

#[test]
fn a_poll_returns_exactly_its_limit_however_the_records_were_batched() {
    let broker = broker(1);
    [0..1, 1..9, 9..11, 11..12]
        .into_iter()
        .for_each(|numbers| send(&broker, 0, numbers));
    for limit in 1..14 {
        let mut reader = broker
            .reader()
            .subscribe(["orders"])
            .max_records(limit)
            .open()
            .unwrap();
        for expected in Vec::from_iter(0..12).chunks(limit) {
            let messages = reader.poll(NOW).unwrap();
            assert_eq!(
                (numbers(&messages), messages.len()),
                (expected.to_vec(), expected.len())
            );
            assert!(
                messages
                    .iter()
                    .map(|it| it.offset())
                    .eq(expected.iter().copied())
            );
        }
        assert!(reader.poll(NOW).unwrap().is_empty());
    }
}

#[test]
fn a_busy_partition_starves_no_other() {
    let broker = broker(3);
    send(&broker, 0, 0..100);
    send(&broker, 1, 100..102);
    send(&broker, 2, 200..202);
    let mut consumer = member(&broker).max_records(2).open().unwrap();
    assert_eq!(
        [(); 4].map(|()| poll(&mut consumer)),
        [[0, 1], [100, 101], [200, 201], [2, 3]]
    );
}

#[test]
fn a_record_larger_than_the_poll_is_returned_all_the_same() {
    let broker = broker(1);
    let producer = broker.producer().unwrap();
    for size in [100_000, 7] {
        producer.send("orders", Record::new(vec![1; size])).unwrap();
    }
    let mut consumer = member(&broker).max_bytes(1).open().unwrap();
    for size in [100_000, 7] {
        let messages = consumer.poll(NOW).unwrap();
        assert!(messages.iter().map(|it| it.value().len()).eq([size]));
    }
}

#[test]
fn a_poll_steps_past_aborted_records_and_stops_at_open_ones() {
    let broker = broker(1);
    let producer = broker.producer().unwrap();
    for _ in 0..20 {
        let mut aborted = producer.transaction().unwrap();
        aborted.send_all("orders", &records(0, 90..93)).unwrap();
    }
    send(&broker, 0, 0..1);
    let mut open = producer.transaction().unwrap();
    open.send_all("orders", &records(0, 1..2)).unwrap();
    send(&broker, 0, 2..3);

    let mut consumer = member(&broker).max_records(2).max_bytes(1).open().unwrap();
    assert_eq!([(); 2].map(|()| poll(&mut consumer)), [vec![0], vec![]]);
    open.commit().unwrap();
    assert_eq!(
        [(); 3].map(|()| poll(&mut consumer)),
        [vec![1], vec![2], vec![]]
    );
    assert_eq!(consumer.lag().unwrap(), 0);

    let reader = || broker.reader().subscribe(["orders"]);
    assert_eq!(poll(&mut reader().open().unwrap()), [0, 1, 2]);
    assert_eq!(
        poll(
            &mut reader()
                .isolation(Isolation::ReadUncommitted)
                .open()
                .unwrap()
        )
        .len(),
        63
    );
}

#[test]
fn a_recreated_topic_is_read_from_its_start() {
    for in_group in [true, false] {
        let broker = broker(1);
        send(&broker, 0, 0..10);
        let builder = if in_group {
            broker.consumer("billing")
        } else {
            broker.reader()
        };
        let mut consumer = builder.subscribe(["orders"]).open().unwrap();
        assert_eq!(poll(&mut consumer).len(), 10);
        assert_eq!(consumer.commit().is_ok(), in_group);
        let old = consumer.partitions().unwrap()[0].position;

        broker.delete_topic("orders").unwrap();
        broker.create_topic(Topic::new("orders")).unwrap();
        send(&broker, 0, 20..25);
        assert_eq!(
            [poll(&mut consumer), poll(&mut consumer)].concat(),
            [20, 21, 22, 23, 24]
        );
        assert!(matches!(consumer.seek_to(old), Err(Error::UnknownPosition)));
    }
}

#[test]
fn a_group_that_fell_behind_retention_is_told_and_moves_only_by_its_policy() {
    let broker = broker(2);
    send(&broker, 0, 0..10);
    broker
        .reset_group("billing")
        .partition("orders", 0)
        .to(Place::Offset(2))
        .unwrap();
    trim(&broker, 8);

    let mut consumer = member(&broker).open().unwrap();
    for _ in 0..2 {
        let error = consumer.poll(NOW).unwrap_err();
        assert!(matches!(
            error,
            Error::RecordsMissed {
                partition: 0,
                offsets: Range { start: 2, end: 8 },
                ..
            }
        ));
    }
    send(&broker, 1, 50..51);
    let served = [consumer.poll(NOW), consumer.poll(NOW)]
        .into_iter()
        .flatten();
    assert_eq!(served.flat_map(|it| numbers(&it)).collect::<Vec<_>>(), [50]);
    consumer.seek("orders", 0, Place::Earliest).unwrap();
    assert_eq!(poll(&mut consumer), [8, 9]);
    drop(consumer);

    for (policy, missed, read) in [
        (IfMissed::Earliest, "missed 2..8", vec![50, 8, 9]),
        (IfMissed::Latest, "missed 2..10", vec![50]),
    ] {
        let messages = member(&broker)
            .if_missed(policy)
            .open()
            .unwrap()
            .poll(NOW)
            .unwrap();
        assert_eq!(
            (&*notices(&messages)[2], numbers(&messages)),
            (missed, read)
        );
    }
}

#[test]
fn a_consumer_seeks_by_offset_time_or_position() {
    let broker = broker(2);
    send(&broker, 0, 100..110);
    let mut reader = broker
        .reader()
        .assign("orders", [0])
        .max_records(2)
        .open()
        .unwrap();
    let stored = reader
        .poll(NOW)
        .unwrap()
        .iter()
        .next()
        .unwrap()
        .next_position()
        .to_string();
    for (place, expected) in [
        (Place::Offset(7), &[107, 108][..]),
        (Place::TimestampMs(104), &[104, 105]),
        (Place::TimestampMs(i64::MAX), &[]),
        (Place::Earliest, &[100, 101]),
        (Place::Latest, &[]),
    ] {
        reader.seek("orders", 0, place).unwrap();
        assert_eq!(poll(&mut reader), expected);
    }
    reader.seek_to(stored.parse().unwrap()).unwrap();
    assert_eq!(poll(&mut reader), [101, 102]);

    let too_far = reader.seek("orders", 0, Place::Offset(u64::MAX));
    assert!(matches!(
        too_far,
        Err(Error::OffsetOutOfRange { end: 10, .. })
    ));
    assert!(matches!(
        reader.seek("orders", 1, Place::Earliest),
        Err(Error::NotAssigned { .. })
    ));
}

#[test]
fn starting_at_the_end_misses_nothing_sent_after_opening() {
    let broker = broker(1);
    send(&broker, 0, 0..5);
    let mut consumer = member(&broker).start_at(Place::Latest).open().unwrap();
    send(&broker, 0, 5..6);
    assert!(broker.grow_topic_to("orders", 2).is_ok());
    send(&broker, 1, 6..7);
    assert_eq!(poll(&mut consumer), [5, 6]);
}

#[test]
fn a_paused_partition_keeps_its_place_and_its_lag() {
    let broker = broker(2);
    send(&broker, 0, 0..3);
    let mut consumer = member(&broker).max_records(1).open().unwrap();
    assert_eq!(poll(&mut consumer), [0]);
    consumer.pause("orders", 0).unwrap();
    send(&broker, 1, 10..11);
    assert_eq!([poll(&mut consumer), poll(&mut consumer)].concat(), [10]);
    assert_eq!(consumer.lag().unwrap(), 2);
    consumer.resume("orders", 0).unwrap();
    assert_eq!(poll(&mut consumer), [1]);
}

#[test]
fn a_consumer_that_could_not_work_is_refused() {
    let broker = broker(1);
    for (builder, cause) in [
        (broker.consumer("billing"), "nothing to read"),
        (
            broker.consumer("billing").subscribe(["order"]),
            "unknown topic \"order\"",
        ),
        (broker.consumer("").subscribe(["orders"]), "group name"),
        (
            broker.consumer("billing").assign("orders", [0]),
            "subscribe instead",
        ),
        (broker.reader().assign("orders", 0..), "no partition 1"),
        (member(&broker).max_records(0), "above zero"),
    ] {
        let error = builder.open().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(broker.list_groups().unwrap().is_empty());
}

#[test]
fn the_largest_settings_are_harmless() {
    let broker = broker(1);
    send(&broker, 0, 0..2);
    let builder = member(&broker)
        .max_records(usize::MAX)
        .max_bytes(usize::MAX);
    let mut consumer = builder.stall_timeout(Duration::MAX).open().unwrap();
    assert_eq!(numbers(&consumer.poll(Duration::MAX).unwrap()), [0, 1]);
}
