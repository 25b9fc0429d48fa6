//! The messages that wait for a retry or an operator, as one queue per topic and partition key.

use ahash::AHashSet;
use oncelog_log::codec::{Decoder, Encode, Malformed};

use super::draft::View;
use super::map::{tag, tagged};
use super::queued_message::{decode, decode_origin, encode};
use super::shape::CHECKED;
use crate::inbox::internal::{
    Enqueued, Found, PAGE_BYTES, QUEUE_ENTRY_BYTES, QueueUsage, WaitsFor,
};
use crate::ops::BrokerTime;
use crate::{Message, ParkedMessage, ParkedState, Position, Result};

const COUNT: &str = "parked";
const LAST_ID: &str = "last parked id";
const BYTES: &str = "queued bytes";
const FAILED: &str = "failed";

/// The most messages that [`visit_slice`] takes.
const SLICE: usize = 256;

/// What a member of a queue waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Failed,
    Waiting {
        is_parked: bool,
    },
    /// It is due at a broker time, which counts downtime whole.
    Retrying {
        is_parked: bool,
        due_ms: u64,
        deaths: u32,
    },
}

impl State {
    pub fn is_parked(self) -> bool {
        match self {
            Self::Failed => true,
            Self::Waiting { is_parked } | Self::Retrying { is_parked, .. } => is_parked,
        }
    }

    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Failed => vec![0],
            Self::Waiting { is_parked } => vec![if is_parked { 1 } else { 2 }],
            Self::Retrying {
                is_parked,
                due_ms,
                deaths,
            } => {
                let mut out = vec![if is_parked { 3 } else { 4 }];
                out.put_u64(due_ms);
                out.put_u64(deaths.into());
                out
            }
        }
    }

    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Decoder::new(bytes);
        Ok(match input.u64()? {
            0 => Self::Failed,
            kind @ (1 | 2) => Self::Waiting {
                is_parked: kind == 1,
            },
            kind => Self::Retrying {
                is_parked: kind == 3,
                due_ms: input.u64()?,
                deaths: input.number()?,
            },
        })
    }

    pub fn decode(bytes: &[u8]) -> Self {
        Self::read(bytes).expect(CHECKED)
    }
}

/// Names a queue. No name is a prefix of another.
pub(super) struct QueueName(pub Vec<u8>);

impl QueueName {
    /// `None` for a message without a partition key, which has no order to keep.
    fn shared_by(message: &Message<'_>) -> Option<Self> {
        let key = message.key()?;
        let mut name = Vec::new();
        name.put_bytes(message.topic().as_bytes());
        name.push(1);
        name.put_bytes(key);
        Some(Self(name))
    }

    pub fn of(message: &Message<'_>, id: u64) -> Self {
        Self::shared_by(message).unwrap_or_else(|| {
            let mut name = Vec::new();
            name.put_bytes(message.topic().as_bytes());
            name.push(0);
            name.extend(id.to_be_bytes());
            Self(name)
        })
    }

    /// What follows the name with which these bytes begin.
    pub fn after(bytes: &[u8]) -> Result<&[u8], Malformed> {
        let mut input = Decoder::new(bytes);
        input.bytes()?;
        match input.bool()? {
            true => input.bytes().map(|_| input.rest()),
            false => input.rest().get(8..).ok_or(Malformed),
        }
    }

    pub fn member_key(&self, id: u64) -> Vec<u8> {
        tagged(tag::QUEUED, &[&self.0, &id.to_be_bytes()])
    }

    pub fn first(&self, view: &mut View<'_>) -> Result<Option<(u64, State)>> {
        let mut first = None;
        view.scan_named(&tagged(tag::QUEUED, &[&self.0]), |id, state| {
            first = Some((id_from(id), State::decode(state)));
            false
        })?;
        Ok(first)
    }

    fn state(&self, view: &mut View<'_>, id: u64) -> Result<Option<State>> {
        view.get_queued(&self.member_key(id), State::decode)
    }

    /// Where the queue is listed while its first message waits for no operator.
    pub fn listing(&self, first: Option<(u64, State)>) -> Option<Vec<u8>> {
        match first?.1 {
            State::Failed => None,
            State::Waiting { .. } => Some(tagged(tag::DUE, &[&self.0])),
            State::Retrying { due_ms, .. } => {
                Some(tagged(tag::RETRY, &[&due_ms.to_be_bytes(), &self.0]))
            }
        }
    }

    /// Sets or removes a member, and keeps the lists of queues and the count of failures true.
    fn set(&self, view: &mut View<'_>, id: u64, state: Option<State>) -> Result<()> {
        let first = self.first(view)?;
        let is_behind = first.is_some_and(|(first, _)| first < id);
        let old = match is_behind {
            true => self.state(view, id)?,
            false => first.filter(|it| it.0 == id).map(|it| it.1),
        };
        let (had_failed, has_failed) = (old == Some(State::Failed), state == Some(State::Failed));
        if had_failed != has_failed {
            add(view, FAILED, if has_failed { 1 } else { -1 });
        }
        view.write(self.member_key(id), state.map(State::encode).as_deref());
        let next = match state {
            _ if is_behind => first,
            Some(state) => Some((id, state)),
            None => self.first(view)?,
        };
        let (before, after) = (self.listing(first), self.listing(next));
        if before != after {
            before.into_iter().for_each(|key| view.write(key, None));
            after.into_iter().for_each(|key| view.write(key, Some(&[])));
        }
        Ok(())
    }
}

/// Format 1 kept only the count, so the others may be short until they are [`recount`]ed.
fn add(view: &mut View<'_>, name: &str, change: i64) {
    let number = view.number(name).saturating_add_signed(change);
    view.set_number(name, number);
}

/// A repair can leave a size untrue, and in format 1 the count could then wrap below zero. The bound
/// keeps sums and small multiples of sizes from overflowing.
fn size(view: &mut View<'_>, name: &str) -> u64 {
    view.number(name).min(1 << 56)
}

pub(super) fn id_from(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(*bytes.first_chunk().expect("the key ends in an id"))
}

fn message_key(id: u64) -> Vec<u8> {
    tagged(tag::PARKED, &[&id.to_be_bytes()])
}

fn size_of(message: &Message<'_>) -> i64 {
    message.size_bytes() as i64 + QUEUE_ENTRY_BYTES.cast_signed()
}

pub(super) fn count(view: &mut View<'_>) -> u64 {
    size(view, COUNT)
}

pub(super) fn usage(view: &mut View<'_>) -> QueueUsage {
    QueueUsage {
        bytes: size(view, BYTES),
        failed: size(view, FAILED),
    }
}

pub(super) fn last_id(view: &mut View<'_>) -> u64 {
    view.number(LAST_ID)
}

/// Sets the numbers, which format 1 did not all keep, and which a repair may have made untrue.
pub(super) fn recount(view: &mut View<'_>) -> Result<()> {
    let (mut count, mut bytes, mut failed, mut last_id) = (0, 0, 0, last_id(view));
    view.scan_queued(&[tag::PARKED], &[], |id, value| {
        let parked = decode(id_from(id), value);
        (count, last_id) = (count + 1, last_id.max(parked.id));
        bytes += size_of(&parked.message.as_message()).cast_unsigned();
        true
    })?;
    view.scan_queued(&[tag::QUEUED], &[], |_, state| {
        failed += u64::from(State::decode(state) == State::Failed);
        true
    })?;
    view.set_number(COUNT, count);
    view.set_number(LAST_ID, last_id);
    view.set_number(BYTES, bytes);
    view.set_number(FAILED, failed);
    Ok(())
}

/// Everything about a message but its key.
pub(super) fn look(
    view: &mut View<'_>,
    message: &Message<'_>,
    queued_id: Option<u64>,
) -> Result<Found> {
    let first = match QueueName::shared_by(message) {
        Some(queue) => queue.first(view)?,
        None => None,
    };
    let state = match (queued_id, first) {
        (Some(id), Some((first, state))) if id == first => Some(state),
        (Some(id), _) => QueueName::of(message, id).state(view, id)?,
        (None, _) => None,
    };
    Ok(Found {
        has_key: false,
        first_queued: first.map(|(id, _)| id),
        is_queue_parked: first.is_some_and(|(_, state)| state.is_parked()),
        is_waiting: state.is_some_and(|it| it != State::Failed),
    })
}

/// Puts a message at the end of its queue, or where it already is, and gives its id.
pub(super) fn enqueue(
    view: &mut View<'_>,
    message: &Message<'_>,
    queued_id: Option<u64>,
    how: &Enqueued,
    time: &BrokerTime,
) -> Result<u64> {
    let id = queued_id.unwrap_or_else(|| {
        add(view, COUNT, 1);
        add(view, BYTES, size_of(message));
        add(view, LAST_ID, 1);
        view.number(LAST_ID)
    });
    let unsigned = |ms: i64| ms.max(0).cast_unsigned();
    let value = encode(message, how, unsigned(time.wall_ms(time.now_ms())));
    view.write(message_key(id), Some(&value));
    let (is_parked, deaths) = (how.is_parked, how.deaths);
    let state = match how.waits_for {
        WaitsFor::Turn => State::Waiting { is_parked },
        WaitsFor::Retry { ms } => {
            let due_ms = unsigned(time.now_ms()).saturating_add(ms);
            State::Retrying {
                is_parked,
                due_ms,
                deaths,
            }
        }
        WaitsFor::Operator => State::Failed,
    };
    QueueName::of(message, id).set(view, id, Some(state))?;
    Ok(id)
}

fn key_name((scope, key): (&str, &[u8])) -> Vec<u8> {
    let mut name = Vec::new();
    name.put_bytes(scope.as_bytes());
    name.put_bytes(key);
    name
}

/// What follows the scope and deduplication key with which these bytes begin.
pub(super) fn after_key_name(bytes: &[u8]) -> Result<&[u8], Malformed> {
    let mut input = Decoder::new(bytes);
    input.bytes()?;
    input.bytes().map(|_| input.rest())
}

fn key_entry(id: u64) -> Vec<u8> {
    tagged(tag::PARKED_KEY, &[&id.to_be_bytes()])
}

/// Sets or removes the scope and deduplication key by which a queued message's repeats are found.
pub(super) fn set_key(view: &mut View<'_>, id: u64, key: Option<(&str, &[u8])>) -> Result<()> {
    let old = view.get_queued(&key_entry(id), <[u8]>::to_vec)?;
    let new = key.map(key_name);
    if old != new {
        let copy = |name: &Vec<u8>| tagged(tag::COPY, &[name, &id.to_be_bytes()]);
        old.iter().for_each(|it| view.write(copy(it), None));
        new.iter().for_each(|it| view.write(copy(it), Some(&[])));
        view.write(key_entry(id), new.as_deref());
    }
    Ok(())
}

/// Removes a message and the others with its deduplication key, and says whether the id was queued.
pub(super) fn discard_with_copies(view: &mut View<'_>, id: u64) -> Result<bool> {
    match view.get_queued(&key_entry(id), <[u8]>::to_vec)? {
        Some(name) => Ok(discard_named(view, &name)? > 0),
        None => discard(view, id),
    }
}

/// Removes the messages with a deduplication key that is being recorded, and says how many they were.
pub(super) fn drop_copies(view: &mut View<'_>, key: (&str, &[u8])) -> Result<u64> {
    discard_named(view, &key_name(key))
}

fn discard_named(view: &mut View<'_>, key_name: &[u8]) -> Result<u64> {
    let mut ids = Vec::new();
    view.scan_named(&tagged(tag::COPY, &[key_name]), |id, _| {
        ids.push(id_from(id));
        true
    })?;
    let discarded = ids.into_iter().map(|id| discard(view, id).map(u64::from));
    discarded.sum()
}

/// Says whether the id was queued.
pub(super) fn discard(view: &mut View<'_>, id: u64) -> Result<bool> {
    match get(view, id)? {
        Some((parked, _)) => remove(view, &parked.message.as_message(), id).map(|()| true),
        None => Ok(false),
    }
}

pub(super) fn remove(view: &mut View<'_>, message: &Message<'_>, id: u64) -> Result<()> {
    add(view, COUNT, -1);
    add(view, BYTES, -size_of(message));
    view.write(message_key(id), None);
    set_key(view, id, None)?;
    QueueName::of(message, id).set(view, id, None)
}

/// Makes a message due as soon as it is the first of its queue. Says whether the id is queued.
pub(super) fn replay(view: &mut View<'_>, id: u64) -> Result<bool> {
    let Some((parked, state)) = get(view, id)? else {
        return Ok(false);
    };
    let next = match state {
        State::Failed => State::Waiting { is_parked: true },
        State::Waiting { .. } => state,
        State::Retrying {
            is_parked, deaths, ..
        } => State::Retrying {
            is_parked,
            due_ms: 0,
            deaths,
        },
    };
    QueueName::of(&parked.message.as_message(), id).set(view, id, Some(next))?;
    Ok(true)
}

/// A message's own entry, which does not say what it waits for.
pub(super) fn message(view: &mut View<'_>, id: u64) -> Result<Option<ParkedMessage>> {
    view.get_queued(&message_key(id), |value| decode(id, value))
}

pub(super) fn get(view: &mut View<'_>, id: u64) -> Result<Option<(ParkedMessage, State)>> {
    let Some(mut parked) = message(view, id)? else {
        return Ok(None);
    };
    let state = QueueName::of(&parked.message.as_message(), id).state(view, id)?;
    if state != Some(State::Failed) {
        parked.state = ParkedState::Waiting;
    }
    Ok(state.map(|state| (parked, state)))
}

/// A message that is parked, or waits behind one that is.
pub(super) fn get_parked(view: &mut View<'_>, id: u64) -> Result<Option<ParkedMessage>> {
    let Some((parked, state)) = get(view, id)? else {
        return Ok(None);
    };
    let is_parked =
        state.is_parked() || look(view, &parked.message.as_message(), None)?.is_queue_parked;
    Ok(is_parked.then_some(parked))
}

/// Reads the topic and position of a message, without copying it.
pub(super) fn origin<T>(
    view: &mut View<'_>,
    id: u64,
    read: impl FnOnce(&str, Position) -> T,
) -> Result<Option<T>> {
    view.get_queued(&message_key(id), |value| {
        let origin = decode_origin(&mut Decoder::new(value));
        let (topic, position) = origin.expect(CHECKED);
        read(topic, position)
    })
}

/// Gives `visit` the next few ids above `after`, which follows them, until it returns false. Says
/// whether to go on.
pub(super) fn visit_slice(
    view: &mut View<'_>,
    after: &mut u64,
    mut visit: impl FnMut(&mut View<'_>, u64) -> Result<bool>,
) -> Result<bool> {
    let (mut ids, mut bytes) = (Vec::new(), 0);
    let from = [&after.to_be_bytes()[..], &[0]].concat();
    view.scan_queued(&[tag::PARKED], &from, |id, value| {
        ids.push(id_from(id));
        bytes += value.len();
        ids.len() < SLICE && bytes < PAGE_BYTES
    })?;
    for &id in &ids {
        *after = id;
        if !visit(view, id)? {
            return Ok(false);
        }
    }
    Ok(!ids.is_empty())
}

/// Where the queued messages came from.
pub(super) fn positions(view: &mut View<'_>) -> Result<AHashSet<Position>> {
    let mut positions = AHashSet::new();
    view.scan_queued(&[tag::PARKED], &[], |_, value| {
        let origin = decode_origin(&mut Decoder::new(value));
        positions.insert(origin.expect(CHECKED).1);
        true
    })?;
    Ok(positions)
}
