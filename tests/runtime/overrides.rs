//! Replacing passes, and restoring them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use monokern::runtime::{Call, DynBackend, DynTensor, Op, Override, Value, Workspace};
use monokern::{Cpu, Error, ErrorKind, Relu, Result, Tensor, f16};

use crate::common::assert_refused;
use crate::{assert_mentions, tensor, values};

fn backend() -> &'static DynBackend {
    DynBackend::named("cpu.f16").unwrap()
}

fn cube(value: f64) -> DynTensor {
    tensor::<f16>(&[value]).reshape(&[1, 1, 1]).unwrap()
}

/// Sets an output to `value`.
fn fill(output: &'static str, value: f32) -> impl Fn(&mut Call) -> Result<()> {
    move |call| {
        let mut output = call.write::<f16, Cpu>(output)?;
        let values = Tensor::full(output.shape(), value)?;
        output.copy_from(&values)
    }
}

/// The one output of a call whose inputs are all 2, at `place` among `count` arguments.
fn result(pass: &str, place: usize, count: usize) -> f64 {
    let is_bias = |i: usize| pass.ends_with("forward") && i == 2 && i != place;
    let arguments =
        Vec::from_iter((0..count).map(|i| if is_bias(i) { Value::None } else { cube(2.0).into() }));
    backend().call(pass, &arguments).unwrap();
    values(arguments[place].clone())[0]
}

#[test]
fn some_passes_can_be_replaced_and_the_others_stay() -> Result<()> {
    let passes = || {
        [
            result("conv.forward", 3, 4),
            result("conv.backward_input", 2, 3),
            result("conv.backward_params", 2, 3),
        ]
    };
    let partial = Override::of("conv")
        .pass("forward", fill("y", 7.0))
        .pass("backward_params", fill("dweight", 8.0));
    let guard = backend().install(partial.clone())?;
    assert_eq!(passes(), [7.0, 4.0, 8.0]);
    drop(guard);
    assert_eq!(passes(), [4.0; 3]);

    backend().install(partial)?.keep();
    let workspace = Workspace::new();
    workspace.feed("x", cube(2.0))?;
    workspace.run(Op::new("conv.forward").blob("x", "x").blob("weight", "x").blob("y", "y"))?;
    assert_eq!((passes(), values(workspace.fetch("y")?)), ([7.0, 4.0, 8.0], vec![7.0]));
    backend().restore("conv")?;
    assert_eq!(passes(), [4.0; 3]);
    Ok(())
}

#[test]
fn all_passes_can_be_replaced_and_call_the_stock_ones() -> Result<()> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let _guard = backend().install(Override::of("relu").all(move |call| {
        log.lock().unwrap().push(call.signature().pass());
        if call.signature().pass() == "forward_in_place" {
            // There is one view of the elements, and it is mutable.
            assert_refused(call.read::<f16, Cpu>("x"), ErrorKind::SharedBorrow, "x");
            return Relu::new().forward_in_place(&mut *call.write::<f16, Cpu>("x")?);
        }
        call.stock()
    }))?;
    let (x, y) = (cube(-3.0), cube(1.0));
    backend().call("relu.forward", &[(&x).into(), (&y).into()])?;
    assert_refused(
        backend().call("relu.forward", &[(&x).into(), (&x).into()]),
        ErrorKind::Overlap,
        "y",
    );
    backend().call("relu.forward_in_place", &[(&x).into()])?;
    DynBackend::named("cpu.f32")?.call("relu.forward_in_place", &[tensor::<f32>(&[1.0]).into()])?;
    assert_eq!([values(&x), values(&y)], [[0.0]; 2]);
    assert_eq!(*seen.lock().unwrap(), ["forward", "forward_in_place"]);
    Ok(())
}

#[test]
fn scopes_nest_end_in_any_order_and_unwind() -> Result<()> {
    let install = |value| backend().install(Override::of("copy").all(fill("y", value)));
    let copied = || result("copy.forward", 1, 2);
    let (outer, middle, inner) = (install(5.0)?, install(6.0)?, install(7.0)?);
    drop(middle);
    assert_eq!(copied(), 7.0);
    drop(inner);
    assert_eq!(copied(), 5.0);

    let arguments = [cube(1.0).into(), cube(1.0).into()];
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let _guard = backend().install(Override::of("copy").all(|_| panic!("in an override")));
        backend().call("copy.forward", &arguments)
    }));
    assert!(panicked.is_err() && backend().call("copy.forward", &arguments).is_ok());
    drop(outer);
    assert_eq!(copied(), 2.0);
    Ok(())
}

#[test]
fn a_wrong_name_installs_nothing_and_an_error_is_passed_on() -> Result<()> {
    let refuse = |_: &mut Call| Err(Error::other("x", "no"));
    assert_mentions(
        backend().install(Override::of("no_such_op").all(refuse)),
        &["no_such_op", "prelu"],
    );
    assert_mentions(backend().restore("no_such_op"), &["no_such_op", "prelu"]);
    let half_wrong = Override::of("flatten").pass("forward", refuse).pass("sideways", refuse);
    assert_refused(backend().install(half_wrong), ErrorKind::NotFound, "operation");
    let arguments = [cube(1.0).into(), cube(1.0).reshape(&[1, 1])?.into()];
    backend().call("flatten.forward", &arguments)?;
    let _guard = backend().install(Override::of("flatten").all(refuse))?;
    assert_refused(backend().call("flatten.forward", &arguments), ErrorKind::Other, "x");
    Ok(())
}

#[test]
fn a_running_override_outlives_its_removal_and_may_change_the_table() -> Result<()> {
    let meeting = Arc::new(Barrier::new(2));
    let inside = Arc::clone(&meeting);
    let guard = backend().install(Override::of("linear").all(move |call| {
        inside.wait();
        inside.wait();
        backend().restore("linear")?;
        fill("dx", 9.0)(call)
    }))?;
    let running = thread::spawn(|| result("linear.backward_input", 2, 3));
    meeting.wait();
    drop(guard);
    meeting.wait();
    assert_eq!(running.join().unwrap(), 9.0);
    Ok(())
}

#[test]
fn threads_see_the_stock_pass_or_the_override_and_nothing_between() {
    let (done, counts) = (AtomicBool::new(false), [(); 2].map(|()| AtomicUsize::new(0)));
    let caller = || {
        while !done.load(Relaxed) {
            let sum = result("add.forward", 2, 3);
            counts[[4.0, 7.0].iter().position(|&known| known == sum).unwrap()]
                .fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        let callers = [(); 3].map(|()| scope.spawn(caller));
        let is_unfinished = || counts.iter().any(|count| count.load(Relaxed) < 500);
        while is_unfinished() && !callers.iter().any(|caller| caller.is_finished()) {
            let guard = backend().install(Override::of("add").pass("forward", fill("y", 7.0)));
            thread::yield_now();
            drop(guard);
            thread::yield_now();
        }
        done.store(true, Relaxed);
    });
}
