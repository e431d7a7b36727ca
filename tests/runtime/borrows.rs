//! Borrowing values, alone and in batches.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use monokern::runtime::Access::{self, Mutable, Shared};
use monokern::runtime::{DynBackend, DynTensor, MultiBorrow, Value};
use monokern::{Cpu, ErrorKind, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::common::assert_refused;
use crate::{assert_mentions, tensor, values};

fn halves() -> (DynTensor, [Value; 2]) {
    let whole = tensor::<f32>(&[-1.0, 2.0, 0.0, 0.0]);
    let halves = [0..2, 2..4].map(|range| whole.slice(0, range).unwrap().into());
    (whole, halves)
}

#[test]
fn views_of_one_storage_share_one_flag() -> Result<()> {
    let (whole, [low, high]) = halves();
    assert!(
        whole.shares_storage(high.as_tensor().unwrap())
            && !whole.shares_storage(&whole.duplicate()?)
    );
    let reading = MultiBorrow::new([("low", &low, Shared)])?;
    MultiBorrow::new([("high", &high, Shared)])?;
    assert_refused(MultiBorrow::new([("high", &high, Mutable)]), ErrorKind::MutableBorrow, "high");
    assert_mentions(
        MultiBorrow::new([("high", &high, Mutable)]),
        &["a mutable borrow", "a shared one"],
    );
    drop(reading);
    let _writing = MultiBorrow::new([("high", &high, Mutable)])?;
    assert_refused(MultiBorrow::new([("low", &low, Shared)]), ErrorKind::SharedBorrow, "low");
    assert_refused(whole.to_host::<f32>(), ErrorKind::SharedBorrow, "tensor");
    Ok(())
}

#[test]
fn a_mutable_value_has_one_view_at_a_time() -> Result<()> {
    let (_, [low, high]) = halves();
    let borrow = MultiBorrow::new([("low", &low, Shared), ("high", &high, Mutable)])?;
    let view = borrow.write::<f32, Cpu>("high")?;
    assert_refused(borrow.write::<f32, Cpu>("high"), ErrorKind::MutableBorrow, "high");
    assert_refused(borrow.read::<f32, Cpu>("high"), ErrorKind::SharedBorrow, "high");
    assert_refused(borrow.write::<f32, Cpu>("low"), ErrorKind::MutableBorrow, "low");
    drop(view);
    assert_refused(borrow.write::<f64, Cpu>("high"), ErrorKind::Type, "high");
    assert_refused(borrow.object::<f32>("low"), ErrorKind::Type, "low");
    assert_refused(borrow.value("middle"), ErrorKind::NotFound, "name");
    borrow.write::<f32, Cpu>("high").map(drop)
}

#[test]
fn a_list_stays_lent_while_any_of_its_tensors_is() -> Result<()> {
    let list = Value::from(vec![tensor::<f32>(&[1.0]), tensor::<f32>(&[2.0])]);
    let borrow = MultiBorrow::new([("list", &list, Mutable)])?;
    let last = borrow.write_list::<f32, Cpu>("list")?.pop();
    assert_refused(borrow.write_list::<f32, Cpu>("list"), ErrorKind::MutableBorrow, "list");
    drop(last);
    assert_eq!(borrow.write_list::<f32, Cpu>("list")?.len(), 2);
    Ok(())
}

#[test]
fn an_object_is_borrowed_like_a_tensor() -> Result<()> {
    let counter = Value::object(1u8);
    *MultiBorrow::new([("it", &counter, Mutable)])?.object_mut::<u8>("it")? += 1;
    let twice = MultiBorrow::new([("a", &counter, Shared), ("b", &counter, Mutable)])?;
    assert_eq!(twice.object::<u8>("a")?, &2);
    assert_refused(twice.object_mut::<u8>("b"), ErrorKind::Overlap, "b");
    assert_refused(MultiBorrow::new([("c", &counter, Shared)]), ErrorKind::SharedBorrow, "c");
    Ok(())
}

#[test]
fn a_call_takes_disjoint_views_of_one_storage_and_refuses_overlapping_ones() -> Result<()> {
    let (backend, (whole, [low, high])) = (DynBackend::named("cpu.f32")?, halves());
    for y in [low.clone(), whole.slice(0, 1..3)?.into(), whole.step_by(0, -2)?.into()] {
        assert_refused(backend.call("relu.forward", &[low.clone(), y]), ErrorKind::Overlap, "y");
    }
    let busy = MultiBorrow::new([("reader", &low, Shared)])?;
    assert_refused(
        backend.call("relu.forward", &[low.clone(), high.clone()]),
        ErrorKind::MutableBorrow,
        "y",
    );
    drop(busy);
    backend.call("relu.forward", &[low, high])?;
    assert_eq!(values(&whole), [-1.0, 2.0, 0.0, 2.0]);
    Ok(())
}

#[test]
fn threads_never_write_at_once_and_lose_no_update() -> Result<()> {
    let (backend, one) = (DynBackend::named("cpu.f32")?, tensor::<f32>(&[1.0]));
    let (pair, done) = ([tensor::<f32>(&[0.0]), tensor::<f32>(&[0.0])], AtomicUsize::new(0));
    let work = |first: usize| {
        let counters = vec![pair[first].clone(), pair[1 - first].clone()];
        let arguments = [counters.into(), vec![one.clone(); 2].into()];
        for _ in 0..5000 {
            match backend.call("add.each_in_place", &arguments) {
                Ok(()) => _ = done.fetch_add(1, Relaxed),
                refused => assert_refused(refused, ErrorKind::MutableBorrow, "a"),
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|i| drop(scope.spawn(move || work(i % 2)))));
    let done = done.into_inner();
    assert!(done > 0 && pair.iter().all(|counter| values(counter) == [done as f64]));
    Ok(())
}

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const STORAGES: usize = 3;

/// A value as the model sees it: the storages and the elements that it has. One with none is a scalar.
type Parts = Vec<(usize, Range<usize>)>;
type Batch = Vec<(Parts, Access)>;

fn batch() -> impl Strategy<Value = Batch> {
    let part = (0..STORAGES, 0..4usize, 0..3usize)
        .prop_map(|(storage, start, len)| (storage, start..start + len));
    vec((vec(part, 0..3), prop_oneof![2 => Just(Shared), 1 => Just(Mutable)]), 1..=NAMES.len())
}

fn strongest(batch: &Batch, storage: usize) -> Option<Access> {
    let uses = batch.iter().filter(|(parts, _)| parts.iter().any(|part| part.0 == storage));
    uses.map(|&(_, access)| access).max()
}

fn overlaps(batch: &Batch, entry: usize) -> bool {
    let all = Vec::from_iter(
        batch
            .iter()
            .enumerate()
            .flat_map(|(i, (parts, _))| parts.iter().map(move |part| (i, part))),
    );
    let meet = |a: &(usize, Range<usize>), b: &(usize, Range<usize>)| {
        a.0 == b.0 && a.1.clone().any(|i| b.1.contains(&i))
    };
    (0..all.len())
        .any(|i| all[i].0 == entry && (0..all.len()).any(|j| i != j && meet(all[i].1, all[j].1)))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::with_cases(1024) })]

    /// Each step may end one of the borrows that are held, and then asks for another.
    #[test]
    fn batches_follow_the_model(steps in vec((any::<Option<prop::sample::Index>>(), batch()), 1..8)) {
        let storages = [(); STORAGES].map(|()| tensor::<f32>(&[0.0; 6]));
        let value = |(parts, _): &(Parts, Access)| {
            let mut views = Vec::from_iter(parts.iter().map(|(storage, range)| storages[*storage].slice(0, range.clone()).unwrap()));
            match views.len() {
                0 => Value::Float(1.0),
                1 => views.remove(0).into(),
                _ => views.into(),
            }
        };
        let values = Vec::from_iter(steps.iter().map(|(_, batch)| Vec::from_iter(batch.iter().map(value))));
        let mut held: Vec<(&Batch, MultiBorrow)> = Vec::new();
        for ((release, batch), values) in steps.iter().zip(&values) {
            if let Some(index) = release.filter(|_| !held.is_empty()) {
                held.remove(index.index(held.len()));
            }
            let conflicts = |storage: usize| held.iter().any(|(other, _)| {
                strongest(batch, storage).zip(strongest(other, storage)).is_some_and(|(a, b)| a.max(b) == Mutable)
            });
            match MultiBorrow::new((0..batch.len()).map(|i| (NAMES[i], &values[i], batch[i].1))) {
                Err(error) => {
                    let (parts, access) = &batch[NAMES.iter().position(|&name| name == error.argument()).unwrap()];
                    let kind = if *access == Shared { ErrorKind::SharedBorrow } else { ErrorKind::MutableBorrow };
                    prop_assert!(error.kind() == kind && parts.iter().any(|part| conflicts(part.0)), "{error}");
                }
                Ok(borrow) => {
                    prop_assert!(!(0..STORAGES).any(conflicts));
                    for (i, (parts, access)) in batch.iter().enumerate().filter(|(_, (parts, _))| !parts.is_empty()) {
                        let is_lent = match parts.len() {
                            1 => borrow.write::<f32, Cpu>(NAMES[i]).is_ok(),
                            _ => borrow.write_list::<f32, Cpu>(NAMES[i]).is_ok(),
                        };
                        prop_assert_eq!(is_lent, *access == Mutable && !overlaps(batch, i));
                    }
                    held.push((batch, borrow));
                }
            }
        }
        held.clear();
        let everything = Value::from(storages.to_vec());
        prop_assert!(MultiBorrow::new([("all", &everything, Mutable)]).is_ok());
    }
}
