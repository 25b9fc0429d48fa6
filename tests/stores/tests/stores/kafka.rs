//! What is particular to Apache Kafka as the source and the sink.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use oncelog::{Broker, Record, Topic};
use oncelog_kafka::Kafka;
use oncelog_server::Server;

use crate::examples::{Process, balances, seeded};
use crate::rig::{
    KafkaCluster, Log, LogKind, Options, Rig, Setup, StoreKind, event, in_time, succeeds, until,
};

run_on!([postgres_kafka]:
    three_processes_killed_at_random_end_exact_and_in_order, three_processes_killed_with_calls_in_flight_charge_once_and_in_order,
    every_rebalance_protocol_hands_partitions_over_in_order,
    moving_to_kafka_keeps_the_keys_and_the_routing,
);

#[test]
fn settings_are_checked_when_given_and_never_printed() {
    let kafka = Kafka::new("127.0.0.1:1")
        .set("sasl.password", "hunter2")
        .unwrap();
    assert!(!format!("{kafka:?}").contains("hunter2"));
    for name in ["sasl.pasword", "sasl.jaas.config", "group.id"] {
        let error = kafka.clone().set(name, "hunter2").unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}

async fn three_processes_killed_at_random_end_exact_and_in_order(setup: Setup) {
    kill_three_processes(setup, "plain").await;
}

async fn three_processes_killed_with_calls_in_flight_charge_once_and_in_order(setup: Setup) {
    let rig = kill_three_processes(setup, "staged").await;
    let events = rig.number("SELECT count(*) FROM effects").await;
    assert_eq!(rig.number("SELECT count(*) FROM charges").await, events);
    assert_eq!(
        rig.number("SELECT count(DISTINCT event) FROM charges")
            .await,
        events
    );
}

async fn kill_three_processes(setup: Setup, style: &str) -> Rig {
    const APPLIED: &str = "SELECT count(*) FROM effects";
    let (rig, mut random, cluster) = (setup.rig().await, seeded(), KafkaCluster::real());
    let topic = format!("{}-events", rig.group);
    cluster.create(&topic, 6).await;
    rig.execute("CREATE TABLE balances (account TEXT PRIMARY KEY, cents BIGINT)")
        .await;
    rig.execute("CREATE TABLE charges (key TEXT PRIMARY KEY, event BYTEA)")
        .await;
    let start = || {
        let arguments = [&cluster.servers, &rig.url, &topic, &rig.output, style];
        Process(
            Command::new(env!("CARGO_BIN_EXE_kafka-worker"))
                .args(arguments)
                .spawn()
                .unwrap(),
        )
    };
    let mut workers = [start(), start(), start()];

    // An account's events carry rising amounts, so their order can be read from the effects.
    let (mut sent, mut events) = (
        Vec::<Record<'_>>::new(),
        BTreeMap::<String, Vec<i64>>::new(),
    );
    let mut count = 0;
    for _ in 0..8 {
        let (first, applied) = (sent.len(), count);
        for _ in 0..600 {
            if !sent.is_empty() && random.f64() < 0.3 {
                sent.push(sent[random.usize(..sent.len())].clone());
                continue;
            }
            let account = format!("account-{}", random.u8(..30));
            count += 1;
            events.entry(account.clone()).or_default().push(count);
            sent.push(
                Record::new(count.to_string())
                    .id(count.to_string())
                    .key(account),
            );
        }
        cluster.send(&topic, sent[first..].iter().cloned()).await;
        let target = applied + random.i64(1..100);
        until(async || rig.number(APPLIED).await >= target).await;
        let victim = &mut workers[random.usize(..3)];
        assert!(
            victim.0.try_wait().unwrap().is_none(),
            "a worker ended by itself"
        );
        victim.0.kill().unwrap();
        *victim = start();
    }
    all_is_done(&rig, &topic).await;
    drop(workers);

    assert_exact_and_in_order(&rig, &events).await;
    rig
}

async fn all_is_done(rig: &Rig, topic: &str) {
    with_sql!(rig, |store| {
        let inbox = rig
            .log
            .inbox(store, topic)
            .subscribe([topic])
            .open()
            .await
            .unwrap();
        while inbox.handle().lag().await.unwrap() > 0
            || rig.number("SELECT count(*) FROM oncelog_parked").await > 0
            || store.backlog().await.unwrap().records > 0
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
}

async fn assert_exact_and_in_order(rig: &Rig, events: &BTreeMap<String, Vec<i64>>) {
    let sums = events
        .iter()
        .map(|(account, amounts)| (account.clone(), amounts.iter().sum()));
    assert_eq!(balances(rig).await, sums.collect());
    let mut ids = BTreeSet::new();
    let mut receipts = rig.log.read(&rig.output).await;
    receipts.retain(|receipt| ids.insert(receipt.id.clone()));
    for (account, amounts) in events {
        let amounts: Vec<String> = amounts.iter().map(i64::to_string).collect();
        assert_eq!(rig.effects_of("", account).await, amounts.join(" "));
        assert!(
            receipts
                .iter()
                .filter(|receipt| receipt.key == *account)
                .map(|receipt| &receipt.value)
                .eq(&amounts)
        );
    }
}

async fn every_rebalance_protocol_hands_partitions_over_in_order(setup: Setup) {
    let rig = setup.rig().await;
    let names: Vec<String> = (0..400)
        .map(|number| format!("{}{number}", number % 2))
        .collect();
    let records = names.iter().zip([0, 1].into_iter().cycle());
    rig.log
        .send(
            &rig.input,
            records.map(|(name, partition)| event(name).partition(partition)),
        )
        .await;
    let strategy = "partition.assignment.strategy";
    for (name, value) in [
        (strategy, "range"),
        (strategy, "cooperative-sticky"),
        ("group.protocol", "consumer"),
    ] {
        let group = format!("{}-{value}", rig.group);
        let mut kafka = Kafka::new(KafkaCluster::real().servers)
            .set(name, value)
            .unwrap();
        if name == strategy {
            kafka = kafka.set("heartbeat.interval.ms", "200").unwrap();
        }
        hand_over(&rig, &kafka, &group).await;
        for key in ["0", "1"] {
            let expected: Vec<&str> = names
                .iter()
                .map(String::as_str)
                .filter(|name| name.starts_with(key))
                .collect();
            assert_eq!(
                rig.effects_of(&group, key).await,
                expected.join(" "),
                "{value}"
            );
        }
    }
}

/// One member starts alone, shares with a second, and leaves it the rest of 400 messages.
async fn hand_over(rig: &Rig, kafka: &Kafka, group: &str) {
    with_sql!(rig, |store| {
        let open = || {
            store
                .inbox(kafka, group)
                .subscribe([&rig.input])
                .workers(1)
                .batch_size(5)
                .open()
        };
        let (mut first, mut second) = (open().await.unwrap(), open().await.unwrap());
        let (first_handle, second_handle) = (first.handle(), second.handle());
        let handler = async |message: oncelog::Message<'_>, tx: &mut oncelog_sql::StoreTx<_>| {
            let insert = sqlx::query("INSERT INTO effects (owner, key, value) VALUES ($1, $2, $3)");
            let insert = insert.bind(group).bind(message.partition().to_string());
            insert
                .bind(str::from_utf8(message.value())?)
                .execute(&mut **tx)
                .await?;
            // The first member is slow until the second has been given a partition.
            if second_handle.counts().handled == 0 {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        let joins_later = async {
            until(async || first_handle.counts().handled > 0).await;
            second.run(handler).await
        };
        let stops = async {
            until(async || second_handle.counts().handled > 0).await;
            first_handle.stop();
            until(async || first_handle.counts().handled + second_handle.counts().handled >= 400)
                .await;
            second_handle.stop();
            Ok(())
        };
        tokio::try_join!(first.run(handler), joins_later, stops).unwrap();
    });
}

async fn moving_to_kafka_keeps_the_keys_and_the_routing(setup: Setup) {
    let mut rig = setup.rig().await;
    let broker = Broker::in_memory().unwrap();
    let routed = format!("{}-routed", rig.group);
    broker
        .create_topic(Topic::new(&rig.input).partitions(2))
        .unwrap();
    let mut other = Log::Broker(broker);
    let mut routes = Vec::new();
    for names in ["a1 a2", "a2 a3 a4"] {
        std::mem::swap(&mut rig.log, &mut other);
        rig.send(0, names).await;
        rig.drain(Options::default(), succeeds()).await.unwrap();

        rig.log.create(&routed, 7).await;
        rig.execute("DELETE FROM oncelog_outbox").await;
        with_sql!(rig, |store| {
            let mut transaction = store.pool().begin().await.unwrap();
            for key in 0..30 {
                store
                    .send(
                        &mut transaction,
                        &routed,
                        Record::new("").key(key.to_string()),
                    )
                    .await
                    .unwrap();
            }
            transaction.commit().await.unwrap();
            rig.log.relay(store).drain().await.unwrap();
        });
        let seen = rig.log.read(&routed).await.into_iter();
        routes.push(
            seen.map(|seen| (seen.key, seen.partition))
                .collect::<BTreeMap<_, _>>(),
        );
    }
    assert_eq!(rig.effects("a").await, "a1 a2 a3 a4");
    assert_eq!((routes[0].len(), &routes[0]), (30, &routes[1]));
}

#[tokio::test]
#[ignore = "waits for the Kafka client's timeouts"]
async fn a_drain_gives_up_on_a_cluster_that_stays_down() {
    let rig = Setup {
        store: StoreKind::Sqlite,
        log: LogKind::Broker,
    }
    .rig_with_manual_clock()
    .await;
    let Log::Broker(broker) = &rig.log else {
        unreachable!()
    };
    let server = Server::start(broker).unwrap();
    let kafka = Kafka::new(server.local_addr().to_string());
    let error = with_sql!(rig, |store| {
        let mut inbox = store
            .inbox(&kafka, &rig.group)
            .subscribe([&rig.input])
            .open()
            .await
            .unwrap();
        server.stop();
        let time_flies = until(async || {
            rig.clock.advance(Duration::from_secs(1));
            false
        });
        tokio::select! {
            outcome = inbox.drain(async |_, _| Ok(())) => outcome.unwrap_err(),
            () = in_time(time_flies) => unreachable!(),
        }
    });
    assert!(
        matches!(
            error,
            oncelog_sql::Error::Broker(oncelog::Error::Kafka {
                is_transient: true,
                ..
            })
        ),
        "{error}"
    );
}
