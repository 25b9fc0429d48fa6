//! Sending and reading allocate for each call at most, never for each record. These tests have a
//! binary of their own because they replace the allocator.

use std::time::Duration;

use oncelog::{Broker, Durability, Record, Topic};

fn allocations(work: impl FnOnce()) -> u64 {
    allocation_counter::measure(work).count_total
}

#[test]
fn buffered_sends_and_reads_do_not_allocate_for_each_record() -> oncelog::Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let broker = Broker::builder()
        .durability(Durability::Buffered)
        .open(directory.path())?;
    broker.create_topic(Topic::new("t").partitions(2))?;
    let producer = broker.producer()?;
    let keys: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    let record = |key| Record::new("a value").key(key).id(key);
    let batch: Vec<_> = keys.iter().map(record).collect();
    producer.send_all("t", &batch)?;

    let singly = allocations(|| {
        keys.iter()
            .for_each(|key| _ = producer.send("t", record(key)).unwrap())
    });
    // A few are made once, and timing decides how many.
    assert!(singly < 50, "{singly} allocations for 1,000 sends");
    let batched = allocations(|| drop(producer.send_all("t", &batch).unwrap()));
    assert!(batched < 50, "{batched} allocations for a batch of 1,000");

    let mut consumer = broker
        .consumer("g")
        .subscribe(["t"])
        .max_records(1000)
        .open()?;
    let mut read = consumer.poll(Duration::ZERO)?.len();
    let reading = allocations(|| {
        while read < 3000 {
            read += consumer
                .poll(Duration::ZERO)
                .unwrap()
                .iter()
                .filter(|it| it.id() == it.key())
                .count();
        }
    });
    assert!(reading < 60, "{reading} allocations to read 2,000");
    assert_eq!(
        allocations(|| drop(std::hint::black_box(keys.clone()))),
        1001
    );
    Ok(())
}
