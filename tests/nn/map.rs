//! Elementwise operations from closures, on tensors and on activations.

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::thread;

use monokern::nn::Context;
use monokern::{Cpu, Element, ErrorKind, Layout, Result, Tensor, View, ViewMut, bf16};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::common::assert_refused;
use crate::support::noise;

/// Layouts of `shape` with the axes in any order, and with gaps and steps in either direction.
fn layouts(shape: Vec<usize>, steps: &'static [isize]) -> impl Strategy<Value = Layout> {
    let order = Just(Vec::from_iter((0..shape.len()).rev()));
    let order = prop_oneof![order.clone(), order.prop_shuffle()];
    let spacing = (prop::sample::select(steps), prop::bool::weighted(0.2));
    (order, prop::collection::vec(spacing, shape.len())).prop_map(move |(order, spacing)| {
        let (mut strides, mut extent) = (vec![0; shape.len()], 1);
        for (axis, (step, has_gap)) in order.into_iter().zip(spacing) {
            strides[axis] = extent * step;
            extent *= (shape[axis] as isize * step.abs()).max(1) + isize::from(has_gap);
        }
        Layout::strided(&shape, &strides).unwrap()
    })
}

/// The layouts of an output and of two inputs, which may repeat elements.
fn operands() -> impl Strategy<Value = (Layout, Layout, Layout)> {
    let shapes = prop_oneof![
        prop::collection::vec(0..6usize, 0..6),
        (1..3usize, 1..150usize, 1..150usize).prop_map(|(n, c, l)| vec![n, c, l]),
        (1..5usize, 1..9000usize).prop_map(|(c, l)| vec![c, l]),
    ];
    shapes.prop_flat_map(|shape| {
        let input = || layouts(shape.clone(), &[1, 1, 1, 1, 1, 1, -1, 2, 0]);
        (layouts(shape.clone(), &[1, 1, 1, 1, 1, 1, -1, 2]), input(), input())
    })
}

fn memory<T: Element>(layout: &Layout, seed: usize) -> Vec<T> {
    let reaches = layout.shape().iter().zip(layout.strides());
    let span: usize =
        reaches.map(|(len, stride)| len.saturating_sub(1) * stride.unsigned_abs()).sum();
    noise(&[span + 1], seed).to_vec().unwrap()
}

/// Compares each form with the iterators, and in the gaps too.
fn check(target: Layout, a: Layout, b: Layout) -> Result<()> {
    let (a_memory, b_memory) = (memory::<f64>(&a, 1), memory::<bf16>(&b, 2));
    let (a, b) = (View::with_layout(&a_memory, a)?, View::with_layout(&b_memory, b)?);
    let (mut got, mut expected) = (memory::<f32>(&target, 0), memory::<f32>(&target, 0));
    let (halve, subtract) = (|a: f64| a as f32 / 2.0, |a: f64, b: bf16| (a - b.widen()) as f32);
    assert!(a.map(halve)?.iter().eq(a.iter().map(halve)));
    assert!(a.zip(&b, subtract)?.iter().eq(a.iter().zip(b.iter()).map(|(a, b)| subtract(a, b))));

    let calls = AtomicUsize::new(0);
    for form in 0..4 {
        let y = &mut *ViewMut::with_layout(&mut got, target)?;
        match form {
            0 => y.map_in_place(|y| {
                calls.fetch_add(1, Relaxed);
                y + 1.0
            }),
            1 => y.zip_in_place(&b, |y, b| y - b.to_f32()),
            2 => a.map_into(y, halve),
            _ => a.zip_into(&b, y, subtract),
        }?;
        let mut y = ViewMut::with_layout(&mut expected, target)?;
        for ((y, a), b) in y.iter_mut().zip(a.iter()).zip(b.iter()) {
            *y = [*y + 1.0, *y - b.to_f32(), halve(a), subtract(a, b)][form];
        }
        assert!(got == expected, "form {form}");
    }
    assert_eq!(calls.into_inner(), target.len());
    Ok(())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_layouts_give_what_the_iterators_do((target, a, b) in operands()) {
        check(target, a, b)?;
    }
}

#[test]
fn memory_is_gone_through_in_order() -> Result<()> {
    let (mut memory, next) = ([0.0f32; 120], AtomicUsize::new(0));
    let mut x =
        ViewMut::with_layout(&mut memory, Layout::channels_last(&[2, 3, 4, 5])?)?.step_by(2, -1)?;
    x.map_in_place(|_| next.fetch_add(1, Relaxed) as f32)?;
    assert_eq!(memory, std::array::from_fn(|i| i as f32));
    Ok(())
}

#[test]
fn the_threads_share_the_work() -> Result<()> {
    let (mut x, seen, arrival) =
        (Tensor::<f32>::zeros(&[1 << 17])?, Mutex::new(HashSet::new()), Condvar::new());
    // The first thread waits for a second. The limit only turns a hang into a failure.
    let meet = |x| {
        let mut seen = seen.lock().unwrap();
        if seen.insert(thread::current().id()) {
            arrival.notify_all();
            let limit = std::time::Duration::from_secs(300);
            drop(arrival.wait_timeout_while(seen, limit, |seen| seen.len() < 2));
        }
        x
    };
    rayon::ThreadPoolBuilder::new()
        .num_threads(2)
        .build()
        .unwrap()
        .install(|| x.map_in_place(meet))?;
    assert_eq!(seen.into_inner().unwrap().len(), 2);
    Ok(())
}

#[test]
fn a_closure_may_panic_or_call_the_library() -> Result<()> {
    let x = Tensor::from_fn(&[1 << 18], |i| i as f32)?;
    let fail = |x: f32| if x == 200_000.0 { panic!("mine") } else { x };
    let payload = panic::catch_unwind(AssertUnwindSafe(|| x.map(fail).map(drop))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"mine"));

    let nested = |at: f32| match at as usize % 50_000 {
        0 => x.map(|x| -x).unwrap().get(&[at as usize]).unwrap(),
        _ => -at,
    };
    assert!(x.map(nested)?.iter().eq(x.iter().map(|x| -x)));
    Ok(())
}

#[test]
fn a_small_stack_is_enough() -> Result<()> {
    let shape = [2, 70, 90];
    let (a, b) = (Layout::row_major(&shape)?, Layout::channels_last(&shape)?);
    let target = Layout::strided(&shape, &[2, 4, 280])?;
    thread::Builder::new()
        .stack_size(64 << 10)
        .spawn(move || check(target, a, b))
        .unwrap()
        .join()
        .unwrap()
}

#[test]
fn unequal_shapes_are_refused_with_nothing_written() -> Result<()> {
    let (a, other, mut y) =
        (noise::<f32>(&[2, 3], 0), noise::<f32>(&[3, 2], 1), Tensor::zeros(&[2, 3])?);
    let sum = |a: f32, b: f32| a + b;
    assert_refused(a.zip(&other, sum), ErrorKind::Shape, "other");
    assert_refused(a.zip_into(&other, &mut y, sum), ErrorKind::Shape, "other");
    assert_refused(y.zip_in_place(&other, sum), ErrorKind::Shape, "other");
    assert_refused(other.zip_into(&other, &mut y, sum), ErrorKind::Shape, "y");
    assert_refused(other.map_into(&mut y, f32::exp), ErrorKind::Shape, "y");
    assert!(y.iter().all(|y| y == 0.0));
    assert_refused(
        Context::<f32>::new(&Cpu).input(&a)?.zip(&other, sum),
        ErrorKind::Shape,
        "other",
    );
    Ok(())
}

#[test]
fn an_activation_is_changed_in_place_unless_it_has_a_clone() -> Result<()> {
    let source = Tensor::from_fn(&[1, 2, 2], |i| i as f32)?.to_channels_last()?;
    let x = Context::<f32>::new(&Cpu).input(&source)?;
    let doubled = x.clone().map(|x| 2.0 * x)?;
    let squared = x.clone().zip(&x, |a, b| a * b)?;
    assert!(*x == *source && doubled.layout() == x.layout() && squared.layout() == x.layout());

    let address = squared.as_ptr();
    let y = squared.zip(&doubled, |a, b| a - b)?.map(|y| y + 1.0)?;
    assert_eq!((y.as_ptr(), y.to_vec()?), (address, vec![1.0, 0.0, 1.0, 4.0]));
    Ok(())
}
