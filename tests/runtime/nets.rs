//! Checking and running nets.

use monokern::runtime::{Op, Value, Workspace};
use monokern::{Backend, Conv, Cpu, ErrorKind, Relu, Result, Tensor};

use crate::common::assert_refused;
use crate::{assert_mentions, ramp, values};

const CONV: Conv = Conv::new();

/// Counts its runs, and convolves `x` twice.
pub fn steps() -> Vec<Op> {
    let conv = |x, y| Op::new("conv.forward").blob("x", x).blob("weight", "weight").blob("y", y);
    vec![
        Op::new("add.forward_in_place").blob("a", "runs").blob("b", "one"),
        conv("x", "hidden").constant("conv", Value::object(CONV)),
        Op::new("relu.forward_in_place").blob("x", "hidden"),
        conv("hidden", "y"),
    ]
}

pub fn fed(device: &impl Backend, x: &[usize]) -> Result<Workspace> {
    let workspace = Workspace::new();
    workspace.feed("runs", Tensor::full(&[], 0.0f32)?)?;
    workspace.feed("one", Tensor::full(&[], 1.0f32)?)?;
    workspace.feed("weight", ramp::<f32>(&[16, 16, 1], 1).to_device(device)?)?;
    workspace.feed("x", ramp::<f32>(x, 0).to_device(device)?)?;
    Ok(workspace)
}

pub fn expected(x: &[usize]) -> Result<Vec<f64>> {
    let weight = ramp::<f64>(&[16, 16, 1], 1);
    let hidden = Relu::new().forward(&CONV.forward(&ramp(x, 0), &weight, None)?)?;
    CONV.forward(&hidden, &weight, None)?.to_vec()
}

#[test]
fn a_net_follows_a_change_of_shape_or_type() -> Result<()> {
    let workspace = fed(&Cpu, &[1, 16, 5])?;
    workspace.create_net("net", steps())?;
    assert_eq!(workspace.blobs(), ["one", "runs", "weight", "x"]);
    for shape in [[1, 16, 5], [3, 16, 40], [0, 16, 5], [1, 16, 5]] {
        workspace.feed("x", ramp::<f32>(&shape, 0).to_channels_last()?)?;
        workspace.run_net("net")?;
        assert_eq!(values(workspace.fetch("y")?), expected(&shape)?);
    }
    workspace.feed("x", ramp::<f64>(&[1, 16, 5], 0))?;
    workspace.feed("weight", ramp::<f64>(&[16, 16, 1], 1))?;
    workspace.run_net("net")?;
    assert_eq!(values(workspace.fetch("y")?), expected(&[1, 16, 5])?);
    assert_eq!(values(workspace.fetch("runs")?), [5.0]);
    Ok(())
}

#[test]
fn a_net_is_checked_when_it_is_created() -> Result<()> {
    let workspace = fed(&Cpu, &[1, 16, 5])?;
    let last = || steps().pop().unwrap();
    let gradient =
        Op::new("conv.backward_input").blob("dy", "y").blob("weight", "weight").blob("dx", "dx");
    for (op, kind, argument) in [
        (Op::new("conv.sideways"), ErrorKind::NotFound, "operation"),
        (last().blob("kernel", "weight"), ErrorKind::NotFound, "parameter"),
        (last().blob("x", "later"), ErrorKind::NotFound, "blob"),
        (gradient, ErrorKind::NotFound, "dx"),
        (Op::new("relu.forward").blob("x", "y"), ErrorKind::Type, "y"),
        (Op::new("relu.forward"), ErrorKind::Type, "x"),
        (last().constant("conv", 2i64), ErrorKind::Type, "conv"),
        (last().blob("y", "hidden"), ErrorKind::Overlap, "y"),
        (Op::new("add.forward_in_place").blob("a", "y").blob("b", "y"), ErrorKind::Overlap, "a"),
        (last().blob("bias", "x"), ErrorKind::Shape, "bias"),
        (
            last().constant("conv", Value::object(CONV.groups(3))),
            ErrorKind::InvalidOption,
            "groups",
        ),
    ] {
        let outcome = workspace.create_net("net", steps().into_iter().chain([op]));
        assert_mentions(outcome.clone(), &["net.4"]);
        assert_refused(outcome, kind, argument);
    }
    assert!(workspace.nets().is_empty() && !workspace.has_blob("hidden"));
    Ok(())
}

#[test]
fn a_net_that_its_blobs_no_longer_fit_changes_nothing() -> Result<()> {
    let workspace = fed(&Cpu, &[1, 16, 5])?;
    workspace.create_net("net", steps())?;
    workspace.feed("x", ramp::<f32>(&[1, 15, 5], 0))?;
    assert_mentions(workspace.run_net("net"), &["net.1.conv.forward", "15 channels"]);
    workspace.feed("x", ramp::<f64>(&[1, 16, 5], 0))?;
    assert_refused(workspace.run_net("net"), ErrorKind::Type, "weight");
    assert_eq!(values(workspace.fetch("runs")?), [0.0]);
    Ok(())
}
