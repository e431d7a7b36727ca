//! Trains a small net by name inside a workspace, with one operation overridden.
//!
//! The net learns to tell images with a vertical stripe from those with a horizontal one. Its
//! convolution's weight gradient is replaced by one that clips what the stock pass computes.

use monokern::runtime::{Call, DynBackend, Op, Override, Value, Workspace};
use monokern::{Add, AvgPool, Conv, Cpu, Result, Tensor};

const SIDE: usize = 8;
const BATCH: usize = 2 * SIDE;
const STEPS: usize = 200;
const RATE: f64 = 0.125;
const CLIP: f32 = 0.05;

fn main() -> Result<()> {
    let losses = train()?;
    for (step, loss) in losses.iter().enumerate().step_by(20) {
        println!("step {step:3}  loss {loss:.5}");
    }
    Ok(())
}

fn train() -> Result<Vec<f32>> {
    let clipping = Override::of("conv").pass("backward_params", clipped);
    let _until_the_end = DynBackend::named("THNNFloatBackend")?.install(clipping)?;
    Workspace::new().enter(|| {
        Workspace::with_current(build)?;
        (0..STEPS).map(|_| Workspace::with_current(step)).collect()
    })
}

/// The stock gradient, with each element of the weight's limited to `CLIP`.
fn clipped(call: &mut Call) -> Result<()> {
    call.stock()?;
    let mut dweight = call.write::<f32, Cpu>("dweight")?;
    for value in dweight.as_mut_slice().expect("it is laid out like the weight") {
        *value = value.clamp(-CLIP, CLIP);
    }
    Ok(())
}

fn build(workspace: &Workspace) -> Result<()> {
    // Image `i` has a stripe at `i % SIDE`, which is vertical in the first half of the batch.
    let pixel = |i: usize| {
        let (image, row, column) = (i / SIDE / SIDE, i / SIDE % SIDE, i % SIDE);
        f32::from(image % SIDE == if image < SIDE { column } else { row })
    };
    let scattered = |i: usize| (i as f32 * 2.4).sin() / 2.0;
    workspace.feed("images", Tensor::from_fn(&[BATCH, 1, SIDE, SIDE], pixel)?)?;
    workspace
        .feed("targets", Tensor::from_fn(&[BATCH, 1], |i| if i < SIDE { 1.0f32 } else { -1.0 })?)?;
    workspace.feed("filters", Tensor::from_fn(&[8, 1, 3, 3], scattered)?)?;
    workspace.feed("head", Tensor::from_fn(&[1, 8], scattered)?)?;
    workspace.feed("conv", Value::object(Conv::new().padding(1)))?;
    workspace.feed("pool", Value::object(AvgPool::new(SIDE)))?;

    let op = |pass: &str, blobs: &[(&str, &str)]| {
        blobs.iter().fold(Op::new(pass), |op, &(parameter, blob)| op.blob(parameter, blob))
    };
    let add = |a: f64, b: f64| Value::object(Add::new().scales(a, b));
    let ops = [
        op(
            "conv.forward",
            &[("x", "images"), ("weight", "filters"), ("conv", "conv"), ("y", "maps")],
        ),
        op("relu.forward_in_place", &[("x", "maps")]),
        op("avg_pool.forward", &[("x", "maps"), ("avg_pool", "pool"), ("y", "means")]),
        op("flatten.forward", &[("x", "means"), ("y", "features")]),
        op("linear.forward", &[("x", "features"), ("weight", "head"), ("y", "scores")]),
        // The errors are the gradient of half their squares.
        op("add.forward", &[("a", "scores"), ("b", "targets"), ("y", "errors")])
            .constant("add", add(1.0, -1.0)),
        op(
            "linear.backward_params",
            &[("x", "features"), ("dy", "errors"), ("weight", "head"), ("dweight", "dhead")],
        ),
        op(
            "linear.backward_input",
            &[("x", "features"), ("dy", "errors"), ("weight", "head"), ("dx", "dfeatures")],
        ),
        op("flatten.backward", &[("x", "means"), ("dy", "dfeatures"), ("dx", "dmeans")]),
        op(
            "avg_pool.backward",
            &[("x", "maps"), ("dy", "dmeans"), ("avg_pool", "pool"), ("dx", "dmaps")],
        ),
        op("relu.backward_in_place", &[("x", "maps"), ("dy", "dmaps")]),
        op(
            "conv.backward_params",
            &[
                ("x", "images"),
                ("dy", "dmaps"),
                ("conv", "conv"),
                ("weight", "filters"),
                ("dweight", "dfilters"),
            ],
        ),
        Op::new("add.each_in_place")
            .blobs("a", ["filters", "head"])
            .blobs("b", ["dfilters", "dhead"])
            .constant("add", add(1.0, -RATE)),
    ];
    workspace.create_net("train", ops)
}

/// Takes a step, and returns the mean squared error before it.
fn step(workspace: &Workspace) -> Result<f32> {
    workspace.run_net("train")?;
    let Value::Tensor(errors) = workspace.fetch("errors")? else {
        unreachable!("an output is a tensor")
    };
    Ok(errors.to_host::<f32>()?.to_vec()?.iter().map(|error| error * error).sum::<f32>()
        / BATCH as f32)
}

#[test]
fn it_learns() -> Result<()> {
    let losses = train()?;
    assert!(losses[0] > 0.5 && losses[STEPS - 1] < 0.02, "{losses:?}");
    Ok(())
}
