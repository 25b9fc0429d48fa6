//! The policy against a scripted source and store, for the failures that only a remote store has.

mod by_key;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::*;
use crate::Partition;
use crate::model::{Origin, TopicId, TopicPartition};
use crate::{HandlerError, Message, OwnedMessage, Record};

/// What the store does in place of a commit.
enum CommitFault {
    Outage,
    /// The commit happened, but the driver cannot know.
    LostAnswer,
    Conflict,
    Refusal,
}

#[derive(Default)]
struct World {
    log: VecDeque<OwnedMessage>,
    paused: BTreeSet<u32>,
    /// The ids that took effect, in order.
    effects: Vec<String>,
    open: Vec<String>,
    /// A failure rolls back the whole transaction.
    lacks_savepoints: bool,
    now_ms: u64,
}

fn id_of(message: &Message<'_>) -> String {
    String::from_utf8_lossy(message.id().unwrap()).into()
}

impl World {
    /// A message's partition is the first letter of its id.
    fn with(ids: &[impl AsRef<str>]) -> Self {
        let message = |(offset, id): (usize, &str)| {
            let partition = TopicPartition {
                topic: TopicId(1),
                partition: id.as_bytes()[0].into(),
            };
            let origin = Origin {
                topic: "t".into(),
                partition,
                run_id: 1,
            };
            origin.owned_message(offset as u64, 0, &Record::new("").id(id))
        };
        Self {
            log: ids
                .iter()
                .map(AsRef::as_ref)
                .enumerate()
                .map(message)
                .collect(),
            ..Self::default()
        }
    }

    fn poll(&mut self, policy: &mut Policy<OwnedMessage>, wait_ms: u64, room: usize) {
        let unpaused =
            |message: &OwnedMessage| !self.paused.contains(&message.as_message().partition());
        for _ in 0..room {
            let Some(index) = self.log.iter().position(unpaused) else {
                break;
            };
            let message = self.log.remove(index).unwrap();
            let partition = Partition {
                topic: "t".into(),
                id: message.as_message().position().topic_partition(),
            };
            policy.push(&partition, message);
        }
        self.now_ms += wait_ms;
        policy.polled(!self.log.iter().any(unpaused));
    }

    /// `None` if the drain ended because of an outage.
    fn drain(
        &mut self,
        options: InboxOptions,
        mut handler: impl FnMut(&str, u64) -> Result<(), HandlerError>,
        mut fault: impl FnMut(&[String]) -> Option<CommitFault>,
    ) -> Option<Result<InboxCounts, Error>> {
        let mut policy = Policy::new(Arc::new(options), Mode::Drain, Arc::default(), None);
        for _ in 0..1_000_000 {
            let now_ms = self.now_ms;
            match policy.next(now_ms) {
                Step::Pause(partition) => assert!(self.paused.insert(partition.index())),
                Step::Resume(partition) => assert!(self.paused.remove(&partition.index())),
                Step::Poll { wait_ms, room } => self.poll(&mut policy, wait_ms, room),
                Step::Purge => policy.purged(false),
                Step::Begin { .. } => self.open.clear(),
                Step::Look(slot) => {
                    let id = id_of(&policy.delivery(slot).message());
                    let has_key = self.effects.contains(&id) || self.open.contains(&id);
                    policy.looked(
                        Found {
                            has_key,
                            ..Found::default()
                        },
                        now_ms,
                    );
                }
                Step::Handle(slot) => {
                    let id = id_of(&policy.delivery(slot).message());
                    let result = handler(&id, now_ms);
                    let failed = result.is_err();
                    self.open.extend((!failed).then_some(id));
                    policy.handled(result, now_ms);
                    if failed && self.lacks_savepoints {
                        policy.undone();
                    }
                }
                Step::Commit if policy.batch_len() == 0 => policy.committed(&policy.advances()),
                Step::Commit => {
                    let fault = fault(&self.open);
                    if matches!(fault, None | Some(CommitFault::LostAnswer)) {
                        self.effects.append(&mut self.open);
                    }
                    match fault {
                        None => policy.committed(&policy.advances()),
                        Some(CommitFault::Conflict) => policy.conflict(now_ms),
                        Some(CommitFault::Refusal) => policy.refused("constraint", now_ms),
                        Some(_) => policy.outage(now_ms).then_some(())?,
                    }
                }
                Step::FindDue { .. } | Step::Rollback => {}
                Step::Done(result) => return Some(result),
                step => panic!("{step:?} with neither parking nor calls"),
            }
        }
        panic!("the drain never ended");
    }
}

fn offset_and_attempts(error: Error) -> (u64, u32) {
    match error {
        Error::MessageFailed {
            offset, attempts, ..
        } => (offset, attempts),
        other => panic!("{other}"),
    }
}

fn attempts(attempts: u32) -> InboxOptions {
    InboxOptions {
        attempts,
        ..InboxOptions::default()
    }
}

#[test]
fn backoff_doubles_up_to_its_limit_while_other_partitions_go_on() {
    let mut world = World::with(&["a1", "a2", "b1"]);
    let options = InboxOptions {
        longest_backoff: Duration::from_millis(300),
        ..attempts(5)
    };
    let mut tried_at = Vec::new();
    let handler = |id: &str, now_ms| {
        tried_at.extend((id == "a1").then_some(now_ms));
        if id == "a1" { Err("no".into()) } else { Ok(()) }
    };
    let gave_up = world
        .drain(options, handler, |_| None)
        .unwrap()
        .unwrap_err();
    assert_eq!(tried_at, [0, 100, 300, 600, 900]);
    assert_eq!(offset_and_attempts(gave_up), (0, 5));
    assert_eq!(world.effects, ["b1"]);
}

#[test]
fn an_outage_costs_no_attempts_and_a_drain_does_not_wait_for_ever() {
    let mut world = World::with(&["a1", "a2"]);
    let mut outages = 0..8;
    let counts = world.drain(
        attempts(1),
        |_, _| Ok(()),
        |_| outages.next().map(|_| CommitFault::Outage),
    );
    assert_eq!(
        counts.unwrap().unwrap(),
        InboxCounts {
            handled: 2,
            reruns: 16,
            ..InboxCounts::default()
        }
    );

    let mut world = World::with(&["a1"]);
    assert!(
        world
            .drain(attempts(1), |_, _| Ok(()), |_| Some(CommitFault::Outage))
            .is_none()
    );
    assert!((30_000..40_000).contains(&world.now_ms), "{}", world.now_ms);
}

#[test]
fn a_refused_commit_is_charged_only_to_the_message_at_fault() {
    let mut world = World::with(&["a1", "a2", "a3", "b1", "b2"]);
    let refuse = |open: &[String]| open.contains(&"a2".into()).then_some(CommitFault::Refusal);
    let gave_up = world
        .drain(attempts(2), |_, _| Ok(()), refuse)
        .unwrap()
        .unwrap_err();
    assert_eq!(offset_and_attempts(gave_up), (1, 2));
    world.effects.sort();
    assert_eq!(world.effects, ["a1", "b1", "b2"]);
}

#[test]
fn a_transaction_takes_no_more_messages_than_its_count_or_time_allows() {
    let ids: Vec<_> = (0..10).map(|number| format!("a{number}")).collect();
    let by_count = InboxOptions {
        batch_size: 4,
        ..InboxOptions::default()
    };
    let by_time = InboxOptions {
        batch_time: Duration::ZERO,
        ..InboxOptions::default()
    };
    for (options, expected) in [(by_count, &[4, 4, 2][..]), (by_time, &[1; 10])] {
        let mut sizes = Vec::new();
        let measure = |open: &[String]| {
            sizes.push(open.len());
            None
        };
        World::with(&ids)
            .drain(options, |_, _| Ok(()), measure)
            .unwrap()
            .unwrap();
        assert_eq!(sizes, expected);
    }
}

#[test]
fn a_store_that_has_lost_a_confirmed_commit_is_noticed_when_a_batch_begins() {
    let options = InboxOptions {
        batch_size: 1,
        ..InboxOptions::default()
    };
    let mut policy = Policy::new(Arc::new(options), Mode::Drain, Arc::default(), None);
    let (mut world, mut stored) = (World::with(&["a1", "a2"]), StoredPositions::default());
    let mut accepts_empty_store = Vec::new();
    loop {
        match policy.next(0) {
            Step::Poll { wait_ms, room } => world.poll(&mut policy, wait_ms, room),
            Step::Purge => policy.purged(false),
            Step::Begin { .. } => {
                accepts_empty_store.push(policy.read_positions(&StoredPositions::default()));
                assert!(policy.read_positions(&stored));
            }
            Step::Look(_) => policy.looked(Found::default(), 0),
            Step::Handle(_) => policy.handled(Ok(()), 0),
            Step::Commit => {
                let advances = policy.advances();
                for it in &advances {
                    stored.insert("t", it.partition.index(), it.progress.clone());
                }
                policy.committed(&advances);
            }
            Step::FindDue { .. } => {}
            Step::Done(_) => break,
            step => panic!("{step:?}"),
        }
    }
    // The first batch only stores that a message is on trial.
    assert_eq!(accepts_empty_store, [true, true, false]);
}

#[test]
fn any_mix_of_failures_leaves_each_id_once_and_each_partition_in_order() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ids: Vec<_> = (0..40)
            .map(|_| format!("{}{}", random.char('a'..='c'), random.u8(..15)))
            .collect();
        let mut world = World {
            lacks_savepoints: random.bool(),
            ..World::with(&ids)
        };
        let options = InboxOptions {
            batch_size: random.usize(1..20),
            first_backoff: Duration::from_millis(random.u64(..2)),
            outage_limit_ms: u64::MAX,
            ..attempts(u32::MAX)
        };
        let mut handler_luck = random.fork();
        let handler = |_: &str, _| {
            if handler_luck.u8(..5) == 0 {
                Err("no".into())
            } else {
                Ok(())
            }
        };
        let fault = |open: &[String]| match random.u8(..12) {
            0 => Some(CommitFault::Outage),
            1 => Some(CommitFault::LostAnswer),
            2 => Some(CommitFault::Conflict),
            3 if !open.is_empty() => Some(CommitFault::Refusal),
            _ => None,
        };
        let counts = world.drain(options, handler, fault).unwrap().unwrap();
        assert_eq!(counts.handled + counts.duplicates, 40, "seed {seed}");

        let mut seen = BTreeSet::new();
        let mut expected: Vec<_> = ids
            .into_iter()
            .filter(|id| seen.insert(id.clone()))
            .collect();
        expected.sort_by_key(|id| id.as_bytes()[0]);
        world.effects.sort_by_key(|id| id.as_bytes()[0]);
        assert_eq!(world.effects, expected, "seed {seed}");
    }
}

#[test]
fn a_drain_waits_only_for_what_was_held_back_when_it_arrived_and_not_for_ever() {
    let mut policy = Policy::<OwnedMessage>::new(Arc::default(), Mode::Drain, Arc::default(), None);
    let partition = Partition {
        topic: "t".into(),
        id: World::with(&["a1"]).log[0]
            .as_message()
            .position()
            .topic_partition(),
    };
    let mut waits = |offsets, now_ms| {
        let held = HeldBack {
            partition: partition.clone(),
            offsets,
            will_time_out: true,
        };
        assert!(policy.is_at_end(vec![held], &[], false));
        (
            policy.must_await_transaction(now_ms),
            policy.gave_up.is_some(),
        )
    };
    assert_eq!(waits(0..5, 0), (true, false));
    assert_eq!(waits(5..9, 1), (false, false));
    assert_eq!(waits(4..9, 2), (true, false));
    assert_eq!(waits(4..9, 60 * 60 * 1000), (false, true));
}
