//! Power losses, kills and failed calls at the moments that matter.

use std::time::Duration;

use oncelog::Place;
use oncelog_log as log;
use oncelog_log::storage::SimulatedDisk;

use crate::machine::*;

#[test]
fn a_synced_acknowledgement_survives_power_loss_and_a_buffered_one_needs_a_sync() {
    for machine in Machine::many(1) {
        let broker = machine.start();
        send(&broker, &["before"]);
        broker.sync().unwrap();
        send(&broker, &["after"]);
        assert_eq!(values(&machine.fork(0).after_kill()), ["before", "after"]);
        let kept = if machine.durability == Durability::Synced {
            2
        } else {
            1
        };
        assert_eq!(
            values(&machine.after_power_loss(Survival::Nothing)),
            ["before", "after"][..kept]
        );
    }
}

#[test]
fn half_a_record_before_reserved_zeros_is_cut_off_and_reported() {
    for machine in Machine::many(1) {
        let broker = machine.start();
        send(&broker, &["whole", "first half, second half"]);
        machine.disk.kill();
        for (name, position) in machine.find("second half") {
            machine.overwrite(&name, position, &[0; 20]);
        }
        let (segment, position) = machine.find("first half").remove(0);
        let broker = machine.after_kill();
        let mut discarded = broker.recovery().discarded.iter();
        assert!(discarded.any(|cut| cut.file.ends_with(&segment) && cut.bytes.contains(&position)));
        assert_eq!(try_send(&broker, "next").unwrap().offset, 1);
        assert_eq!(values(&machine.after_kill()), ["whole", "next"]);
    }
}

#[test]
fn stray_bytes_after_a_segments_end_are_reported_exactly() {
    let machine = Machine::synced();
    let broker = machine.start();
    send(&broker, &["whole"]);
    broker.close().unwrap();
    let (segment, bytes) = machine.segments().remove(0);
    let end = bytes.len() as u64;
    machine.overwrite(&segment, end, b"stray");
    let broker = machine.after_kill();
    let [cut] = &broker.recovery().discarded[..] else {
        panic!("{:?}", broker.recovery());
    };
    assert_eq!(cut.bytes, end..end + 5);
}

#[test]
fn a_record_that_outlived_its_predecessor_is_erased_for_good() {
    for machine in Machine::many(1) {
        let broker = machine.start();
        send(&broker, &["kept"]);
        let producer = broker.producer().unwrap();
        let tickets =
            ["lost A", "lost B"].map(|value| producer.submit("t", Record::new(value)).unwrap());
        tickets
            .into_iter()
            .for_each(|ticket| _ = ticket.wait().unwrap());
        machine.disk.kill();
        for (name, position) in machine.find("lost A") {
            machine.overwrite(&name, position, &[0; 6]);
        }
        assert_ne!(machine.find("lost B"), []);

        let broker = machine.after_kill();
        let after_power_loss = machine.fork(0);
        after_power_loss.disk.cut_power(Survival::Nothing);
        assert_eq!(after_power_loss.find("lost B"), []);
        send(&broker, &["sent C"]);
        assert_eq!(values(&machine.after_kill()), ["kept", "sent C"]);
    }
}

#[test]
fn after_a_write_fails_halfway_nothing_is_acknowledged_behind_it() {
    for machine in Machine::many(8) {
        let broker = machine.start();
        send(&broker, &["before"]);
        let producer = broker.producer_builder().name("p").open().unwrap();
        machine
            .disk
            .inject_once(Fault::Error, |call| call.operation == Operation::Write);
        let doubtful = producer.send_batch(&numbered(1, "doubtful"));
        assert!(
            matches!(
                doubtful,
                Err(Error::OutcomeUnknown {
                    sequence: Some(1),
                    ..
                })
            ),
            "{doubtful:?}"
        );
        assert!(matches!(
            try_send(&broker, "refused"),
            Err(Error::WritesStopped { .. })
        ));

        let broker = machine.after_kill();
        let producer = broker.producer_builder().name("p").open().unwrap();
        producer.send_batch(&numbered(1, "doubtful")).unwrap();
        send(&broker, &["after"]);
        assert_eq!(
            values(&machine.after_kill()),
            ["before", "doubtful", "after"]
        );
    }
}

#[test]
fn a_failed_sync_is_never_retried_and_recovery_stores_what_it_serves() {
    let mut served_from_the_cache = 0;
    for machine in Machine::many(24) {
        let mut builder = machine.builder();
        builder.config().engine.log.skip_journal_bytes = 0;
        let broker = oncelog_simulation::open(&machine.disk, builder).unwrap();
        broker.create_topic(Topic::new("t")).unwrap();
        send(&broker, &["durable"]);
        checkpoint(&broker);
        machine.disk.inject_once(Fault::Error, |call| {
            call.operation == Operation::Sync && call.name.ends_with(".segment")
        });
        try_send(&broker, "doubtful")
            .and_then(|_| broker.sync())
            .unwrap_err();
        assert!(matches!(broker.sync(), Err(Error::WritesStopped { .. })));
        broker.close().unwrap_err();

        let broker = machine.try_open().unwrap();
        let served = values(&broker);
        assert_eq!(served[0], "durable");
        served_from_the_cache += served.len() - 1;
        assert_eq!(values(&machine.after_power_loss(Survival::Nothing)), served);
    }
    assert!(served_from_the_cache > 0);
}

#[test]
fn a_full_disk_is_an_error_before_any_byte_is_stored_and_can_be_freed() {
    for machine in Machine::many(4) {
        let broker = machine.start();
        let producer = broker.producer().unwrap();
        broker.create_topic(Topic::new("bulk")).unwrap();
        machine.disk.set_capacity(200_000);
        let fill = |_| producer.send("bulk", Record::new([1; 1000])).err();
        let error = (0..200).find_map(fill).unwrap();
        assert!(matches!(error, Error::DiskFull { .. }), "{error}");
        assert!(error.to_string().contains("No space left on device"));
        let large = "x".repeat(10_000);
        try_send(&broker, &large).unwrap_err();

        let broker = machine.after_kill();
        broker.delete_topic("bulk").unwrap();
        send(&broker, &[&large]);
        assert_eq!(values(&machine.after_kill()), [large]);
    }
}

#[test]
fn rolled_segments_and_their_names_are_durable_before_the_journal_lets_go() {
    for skip_journal_bytes in [0, usize::MAX] {
        let machine = Machine::synced();
        let mut builder = machine.builder();
        builder.config().engine.log.skip_journal_bytes = skip_journal_bytes;
        let broker = oncelog_simulation::open(&machine.disk, builder).unwrap();
        broker
            .create_topic(Topic::new("t").segment_bytes(128))
            .unwrap();
        let sent = ["a", "b", "c", "d", "e", "f", "g", "h"];
        for (count, value) in (1..).zip(sent) {
            send(&broker, &[value]);
            if count % 2 == 0 {
                checkpoint(&broker);
            }
            assert_eq!(machine.segments().len(), count);
            for (seed, survival) in
                (0..).zip([Survival::Nothing, Survival::Random, Survival::Random])
            {
                assert_eq!(
                    values(&machine.fork(seed).after_power_loss(survival)),
                    sent[..count]
                );
            }
        }
    }
}

#[test]
fn what_recovery_serves_survives_power_loss_and_recovery_can_be_cut_anywhere() {
    let killed = Machine::new(Durability::Buffered, 0);
    let broker = killed.start_with(Topic::new("t").segment_bytes(200));
    let sent = ["synced", "b", "c", "d"];
    send(&broker, &sent[..1]);
    broker.sync().unwrap();
    send(&broker, &sent[1..]);
    for fault in [Fault::Kill, Fault::PowerLoss] {
        let is_cut = |&call: &u64| {
            let machine = killed.fork(call);
            machine.strike_after(call, fault);
            let interrupted = machine.try_open().is_err();
            machine.disk.mend();
            let served = values(&machine.after_kill());
            assert_eq!(
                served,
                sent[..if fault == Fault::Kill {
                    4
                } else {
                    served.len().max(1)
                }]
            );
            assert_eq!(values(&machine.after_power_loss(Survival::Nothing)), served);
            interrupted
        };
        assert!((0..).take_while(is_cut).count() > 20);
    }
}

#[test]
fn seeking_by_offset_or_time_follows_the_log_that_survived() {
    let mut machine = Machine::new(Durability::Buffered, 0);
    machine.disk = SimulatedDisk::new(0);
    let broker = machine.start();
    let fill = |broker: &Broker, offsets: std::ops::Range<i64>, bytes: usize| {
        let producer = broker.producer().unwrap();
        for offset in offsets {
            producer
                .send("t", Record::new(vec![1; bytes]).timestamp_ms(offset * 10))
                .unwrap();
        }
    };
    // An index entry is made every mebibyte: here in the checkpoint, in the replay and in the loss.
    fill(&broker, 0..4, 400_000);
    checkpoint(&broker);
    fill(&broker, 4..8, 400_000);
    broker.sync().unwrap();
    fill(&broker, 8..12, 400_000);
    let broker = machine.after_power_loss(Survival::Nothing);
    fill(&broker, 8..14, 250_000);

    let mut reader = broker
        .reader()
        .assign("t", [0])
        .max_records(1)
        .open()
        .unwrap();
    for offset in 0..14 {
        for place in [
            Place::Offset(offset),
            Place::TimestampMs(offset as i64 * 10 - 5),
        ] {
            reader.seek("t", 0, place).unwrap();
            let messages = reader.poll(Duration::ZERO).unwrap();
            let found = messages
                .iter()
                .map(|it| (it.offset(), it.value().len()))
                .next();
            assert_eq!(
                found,
                Some((offset, if offset < 8 { 400_000 } else { 250_000 }))
            );
        }
    }
}

#[test]
fn a_run_that_draws_nearly_the_last_ones_epoch_does_not_claim_its_frames() {
    let disk = SimulatedDisk::new(0);
    let options = log::Options {
        background: false,
        ..log::Options::default()
    };
    let open =
        |epoch: u64| log::LogManager::open(disk.mount(), options.clone(), !epoch, |_, _| Ok(()));
    let (store, _) = open(0).unwrap();
    let change = |core: &mut log::Core<_>| {
        core.writer.changes().push(1);
        Ok::<_, log::Error>(())
    };
    store.write(0, change).and_then(|_| store.sync()).unwrap();
    disk.kill();
    // The new epoch is recorded, and the old frames are not yet erased.
    disk.inject_once(Fault::Kill, |call| call.operation == Operation::Truncate);
    open(1 << 30).unwrap_err();
    disk.cut_power(Survival::Nothing);
    let journal = disk.mount().open(log::names::JOURNALS[1]).unwrap();
    assert_ne!(journal.size().unwrap(), 0);
    assert_eq!(open(1 << 50).unwrap().1.discarded, []);
}
