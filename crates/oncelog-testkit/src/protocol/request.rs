//! The requests that a test broker adds to those of the control protocol.

use std::collections::BTreeMap;

use oncelog::control::{Failure, RecordData, wire};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::checker::StepResult;

// Variants without fields have braces, since serde lets a unit variant take any field.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[rustfmt::skip]
pub(super) enum Request {
    Start(Start),
    ClientConfig { dialect: Option<Dialect>, role: Option<Role>, user: Option<String> },
    Send { topic: String, records: Vec<RecordData> },
    Records { topic: String },
    Report {},

    WaitForRecords { topic: String, count: usize, timeout_ms: Option<u64> },
    WaitForGroup { group: String, topic: String, timeout_ms: Option<u64> },
    WaitForAssignment { group: String, members: Option<usize>, timeout_ms: Option<u64> },
    WaitForFault { fault: u64, count: Option<u64>, timeout_ms: Option<u64> },
    Cancel { wait: u64 },

    Advance { ms: u64 },
    Now {},
    Restart {},
    LosePower {},
    Rebalance { group: String },
    CrashClient { client: String },
    StopBroker { broker: u32 },
    StartBroker { broker: u32 },
    MoveLeader { topic: String, partition: u32, broker: u32 },
    Leader { topic: String, partition: u32 },
    Reset { delete_topics: Option<bool> },

    AddFault { fault: String },
    DescribeFault { fault: u64 },
    RemoveFault { fault: u64, must_strike: Option<bool> },
    ClearFaults {},

    Check(Check),
    Step(StepResult),
}

// It holds passwords, so it has no `Debug`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    pub brokers: Option<u32>,
    pub port: Option<u16>,
    pub default_partitions: Option<u32>,
    pub durability: Option<Durability>,
    pub manual_clock: Option<bool>,
    pub seed: Option<u64>,
    pub timeout_ms: Option<u64>,
    pub sasl: Option<bool>,
    pub users: Option<BTreeMap<String, String>>,
    pub tls: Option<bool>,
    pub settings: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Durability {
    Synced,
    Buffered,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Dialect {
    #[default]
    Librdkafka,
    Java,
    Kafkajs,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Producer,
    Consumer,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Check {
    pub messages: Vec<CheckMessage>,
    pub topics: Option<Vec<CheckTopic>>,
    pub seed: Option<u64>,
    pub random_schedules: Option<usize>,
    pub duplicates: Option<bool>,
    pub timeout_ms: Option<u64>,
    pub invariant: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckMessage {
    pub topic: String,
    pub record: RecordData,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckTopic {
    pub name: String,
    pub partitions: Option<u32>,
}

/// Parses a line. Its tag is found even if the rest is wrong, so that the refusal reaches whoever
/// asked.
pub(super) fn parse<T: DeserializeOwned>(line: &[u8]) -> (Option<u64>, Result<T, Failure>) {
    #[derive(Deserialize)]
    struct Tagged<T> {
        tag: Option<u64>,
        #[serde(flatten)]
        request: T,
    }
    #[derive(Deserialize)]
    struct Tag {
        tag: u64,
    }
    match wire::parse::<Tagged<T>>(line) {
        Ok(Tagged { tag, request }) => (tag, Ok(request)),
        Err(failure) => {
            let found = serde_json::from_slice::<Tag>(line);
            (found.ok().map(|it| it.tag), Err(failure))
        }
    }
}
