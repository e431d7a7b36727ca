//! The networks of the zoo do what PyTorch's do. `pytorch.py` is the other side.

use std::process::Command;

use monokern::nn::*;
use monokern::{Backend, Cpu, Element, Result, TensorRef, bf16, f16};

use crate::support::{assert_close, assert_mentions, noise, run, trained};
use crate::zoo::zoo;

/// One part of what PyTorch has computed for one network.
fn expected(network: &str, part: &str) -> Result<State> {
    let prefix = format!("{network}.{part}.");
    State::from_bytes(include_bytes!("data/expected.safetensors"))?
        .renamed(|name| name.strip_prefix(&prefix).map(str::to_owned))
}

#[track_caller]
fn assert_same_state(got: &State, expected: &State, tolerance: f64) -> Result<()> {
    assert!(got.names().eq(expected.names()), "{got:?} is not named as {expected:?}");
    for name in got.names().filter(|name| !name.ends_with("num_batches_tracked")) {
        assert_close(&*got.get::<f64>(name)?, &*expected.get::<f64>(name)?, tolerance, name);
    }
    let counts = |state: &State| {
        state
            .renamed(|name| name.ends_with("num_batches_tracked").then(|| name.to_owned()))?
            .to_bytes()
    };
    assert!(counts(got)? == counts(expected)?, "the batches are not counted alike");
    Ok(())
}

/// Runs both passes on the tensors in `expected`, and compares every result.
fn check_passes<T: Element, D: Backend>(
    net: &mut Sequential<T, D>,
    device: &D,
    expected: &State,
    tolerance: f64,
) -> Result<()> {
    let check = |name: &str, got: &TensorRef<T, D>| {
        expected.get::<f64>(name).map(|expected| assert_close(got, &expected, tolerance, name))
    };
    let (x, dy) = (expected.get::<T>("x")?, expected.get::<T>("dy")?);
    Context::new(device).record(|cx| {
        check("y", &net.forward(cx.input(&x)?, cx)?)?;
        check("dx", &net.backward(cx.input(&dy)?, cx)?)
    })?;
    for (name, parameter) in net.parameters_mut() {
        let gradient = parameter.take_gradient().expect(&name);
        assert_close(&gradient, &*expected.get::<f64>(&name)?, tolerance, &name);
    }
    Ok(())
}

fn check_training<T: Element, D: Backend>(device: &D, tolerance: f64) -> Result<()> {
    for (name, mut net, _) in zoo::<T, D>() {
        net.load_state(device, &expected(name, "start")?)?;
        check_passes(&mut net, device, &expected(name, "train")?, tolerance)?;
        net.eval();
        check_passes(&mut net, device, &expected(name, "eval")?, tolerance)?;
        assert_same_state(&net.state()?, &expected(name, "trained")?, tolerance)?;
    }
    Ok(())
}

fn check_inference<T: Element, D: Backend>(device: &D, tolerance: f64) -> Result<()> {
    let mut cx = Context::new(device);
    for (name, mut net, _) in zoo::<T, D>() {
        net.load_state(device, &expected(name, "trained")?)?;
        net.eval();
        let passes = expected(name, "eval")?;
        let (x, y) = (passes.get::<T>("x")?, passes.get::<f64>("y")?);
        for x in [cx.input(&x)?, cx.input(&*x.to_channels_last()?)?] {
            assert_close(&net.to_packed(&x)?.forward(x.clone(), &mut cx)?, &y, tolerance, name);
            assert_close(&net.forward(x, &mut cx)?, &y, tolerance, name);
        }
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_same_initial_state() -> Result<()> {
    for (name, mut net, _) in zoo::<f32, Cpu>() {
        net.initialize(&Cpu, 7)?;
        assert_same_state(&net.state()?, &expected(name, "initial")?, 0.0)?;
    }
    Ok(())
}

#[test]
fn outputs_gradients_and_running_statistics_agree() -> Result<()> {
    check_training::<f64, _>(&Cpu, 1e-11)?;
    check_training::<f32, _>(&Cpu, 1e-4)
}

#[test]
fn inference_agrees_in_every_type_packed_or_not() -> Result<()> {
    check_inference::<f64, _>(&Cpu, 1e-12)?;
    check_inference::<f32, _>(&Cpu, 1e-5)?;
    check_inference::<f16, _>(&Cpu, 5e-3)?;
    check_inference::<bf16, _>(&Cpu, 4e-2)
}

#[test]
fn a_compiled_submodule_and_weight_norm_along_any_axis_load() -> Result<()> {
    let all = State::from_bytes(include_bytes!("data/wrapped.safetensors"))?;
    let inner = Sequential::new().then(Conv1d::new(4, 6, 3).groups(2)).then(BatchNorm1d::new(6));
    let mut net = Sequential::<f64>::new()
        .then(inner)
        .then(ConvTranspose1d::new(6, 2, 2))
        .then(Linear::new(5, 3));
    net.eval();
    for form in ["hook", "parametrized"] {
        for case in ["0", "1", "2", "-2", "None"].map(|dim| format!("{form} {dim}")) {
            let state =
                all.renamed(|name| name.strip_prefix(&format!("{case}/")).map(str::to_owned))?;
            assert!(state.names().any(|name| name.starts_with("module.0._orig_mod.0.")));
            net.load_state(&Cpu, &state)?;
            let y = all.get::<f64>(&format!("{case}.y"))?;
            assert_close(&*run(&net, &*all.get("x")?)?, &y, 1e-13, &case);
        }
    }
    Ok(())
}

#[test]
#[cfg(feature = "cuda")]
fn every_gpu_agrees_too() -> Result<()> {
    for gpu in crate::gpu::gpus() {
        check_training::<f64, _>(gpu, 1e-11)?;
        check_training::<f32, _>(gpu, 1e-4)?;
        check_inference::<f32, _>(gpu, 1e-5)?;
        check_inference::<f16, _>(gpu, 5e-3)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs PyTorch, which takes minutes to install: .ci/models runs it"]
fn each_side_opens_what_the_other_saves() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(format!("{name}.safetensors"));
    for (name, net, shape) in zoo::<f64, Cpu>() {
        let (x, mut passes) = (noise(shape, 0), State::new());
        let net = trained(net, &x).to_packed(&x)?;
        net.save(file(name))?;
        passes.insert("x", &x)?;
        passes.insert("y", &*run(&net, &x)?)?;
        passes.write(file(&format!("{name}.passes")))?;
    }

    let mut pytorch = Command::new("benches/peers/run");
    pytorch.args(["tests/nn/pytorch.py", "exchange"]).arg(folder.path());
    assert!(pytorch.status().unwrap().success());

    for (name, mut net, _) in zoo::<f64, Cpu>() {
        for (dtype, tolerance) in
            [("float64", 0.0), ("float32", 6e-8), ("float16", 5e-4), ("bfloat16", 4e-3)]
        {
            net.load(&Cpu, file(&format!("{name}.{dtype}")))?;
            assert_same_state(&net.state()?, &State::read(file(name))?, tolerance)?;
        }
    }
    for pickle in ["zip.pth", "old.pth"] {
        assert_mentions(State::read(folder.path().join(pickle)), &["pickle", pickle]);
    }
    Ok(())
}
