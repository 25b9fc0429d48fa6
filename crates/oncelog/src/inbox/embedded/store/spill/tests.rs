//! Random changes, reads, faults and power losses, against a plain map.

use std::collections::BTreeMap;

use oncelog_log::storage::SimulatedDisk;
use oncelog_log::storage::simulated::{Fault, Survival};

use crate::inbox::embedded::store::changes::Changes;
use crate::inbox::embedded::store::draft::{Draft, View};
use crate::inbox::embedded::store::internal::{set_snapshot_limits, set_spill_limits, spilled};
use crate::inbox::embedded::store::map::tag;
use crate::{Broker, Result, Store};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn open(disk: &SimulatedDisk) -> Store {
    let mut builder = Broker::builder();
    builder.config().engine.log.background = false;
    let store = builder.open_storage(disk.mount()).unwrap().store("g");
    let store = store.unwrap();
    set_snapshot_limits(&store, 2000, 200);
    set_spill_limits(&store, 3000, 50);
    store
}

/// The length of a key's tag and name.
const NAMED: usize = 5;

/// The name has the shape that both tags ask for.
fn key_of(tag: u8, queue: u8, id: u8) -> Vec<u8> {
    [&[tag, 1, queue, 1, 0][..], &u64::from(id).to_be_bytes()].concat()
}

fn random_key(random: &mut fastrand::Rng) -> Vec<u8> {
    let tag = [tag::COPY, tag::QUEUED][random.usize(..2)];
    key_of(tag, random.u8(..2), random.u8(..100))
}

/// Up to `most` entries of the key's queue, from it on.
fn scan(view: &mut View<'_>, key: &[u8], most: usize) -> Result<Model> {
    let mut found = Model::new();
    let scanned = view.scan_queued(&key[..NAMED], &key[NAMED..], |rest, value| {
        found.insert([&key[..NAMED], rest].concat(), value.to_vec());
        found.len() < most
    });
    scanned.map(|()| found)
}

fn everything(store: &Store) -> Model {
    let starts = [tag::COPY, tag::QUEUED].map(|tag| [key_of(tag, 0, 0), key_of(tag, 1, 0)]);
    let of_queue = |start: &Vec<u8>| {
        store
            .shared
            .peek(|view| scan(view, start, usize::MAX))
            .unwrap()
    };
    starts.iter().flatten().flat_map(of_queue).collect()
}

/// Commits a stretch of values or of deletions, and reads through the draft before it does.
fn change(store: &Store, model: &mut Model, random: &mut fastrand::Rng) -> Result<()> {
    let edit = |view: &mut View<'_>| {
        let (start, deletes) = (random_key(random), random.bool());
        let first = *start.last().unwrap();
        for id in first..first + [1, 3, 40][random.usize(..3)] {
            let key = key_of(start[0], start[2], id);
            // It begins with a zero, as the state of a member may.
            let filler = random.u64(..1 << 56).to_be_bytes();
            let value = (!deletes).then(|| filler.repeat(random.usize(1..7)));
            view.write(key.clone(), value.as_deref());
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
        view.set_number("queued bytes", 40 * model.len() as u64);
        for _ in 0..4 {
            let (key, most) = (random_key(random), random.usize(1..4));
            let rest = model.range(key.clone()..).take(most);
            let expected = rest.take_while(|it| it.0[..NAMED] == key[..NAMED]);
            assert!(scan(view, &key, most)?.iter().eq(expected));
            let value = view.get_queued(&key, <[u8]>::to_vec)?;
            assert_eq!(value.as_ref(), model.get(&key));
        }
        Ok(())
    };
    store
        .shared
        .try_change(&mut Changes::housekeeping(), edit)?;
    store.shared.await_commits()
}

#[test]
fn the_queues_read_like_one_map_through_spills_merges_and_power_losses() {
    let (mut resumed_merges, mut most_runs) = (0, 0);
    for seed in 0..8 {
        println!("seed {seed}");
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), SimulatedDisk::new(seed));
        let (mut store, mut model) = (open(&disk), Model::new());
        for _ in 0..12 {
            let (mut calls, mut before) = (random.u32(..1500), model.clone());
            disk.inject(move |_| {
                calls = calls.wrapping_sub(1);
                (calls == 0).then_some(Fault::PowerLoss)
            });
            for _ in 0..40 {
                before.clone_from(&model);
                if change(&store, &mut model, &mut random).is_err() {
                    break;
                }
                most_runs = most_runs.max(spilled(&store).runs);
            }
            disk.inject(|_| None);
            disk.cut_power(Survival::Nothing);
            _ = store.broker.close();
            store = open(&disk);
            resumed_merges += spilled(&store).merges;
            let found = everything(&store);
            assert!(found == model || found == before);
            model = found;
        }
    }
    assert!(resumed_merges > 10, "{resumed_merges} merges resumed");
    assert!((4..20).contains(&most_runs), "{most_runs} runs");
}

#[test]
fn sizes_that_have_wrapped_below_zero_stop_neither_an_open_nor_a_commit() {
    let (mut random, mut model) = (fastrand::Rng::with_seed(0), Model::new());
    let disk = SimulatedDisk::new(0);
    let store = open(&disk);
    while store.shared.map.read().runs.is_empty() {
        change(&store, &mut model, &mut random).unwrap();
    }
    let wrap = |view: &mut View<'_>| {
        view.set_number("parked", u64::MAX);
        view.set_number("queued bytes", u64::MAX);
    };
    store
        .shared
        .change(&mut Changes::housekeeping(), wrap)
        .unwrap();
    change(&store, &mut model, &mut random).unwrap();
    drop(store);
    disk.cut_power(Survival::Random);
    assert_eq!(everything(&open(&disk)), model);
}

#[test]
fn a_draft_conflicts_whenever_what_it_read_of_the_queues_has_changed() {
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), Model::new());
    let (store, mut undisturbed) = (open(&SimulatedDisk::new(1)), 0);
    let map = &store.shared.map;
    for step in 0..1000 {
        let (key, mut reader) = (random_key(&mut random), Draft::default());
        let before = scan(&mut reader.view(map).unwrap(), &key, 2).unwrap();
        change(&store, &mut model, &mut random).unwrap();
        if reader.view(map).is_ok() {
            let after = store.shared.peek(|view| scan(view, &key, 2)).unwrap();
            assert_eq!(before, after, "step {step}");
            undisturbed += 1;
        }
    }
    assert!(undisturbed > 300, "{undisturbed}");
}
