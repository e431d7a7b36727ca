//! Packed modules.

use std::thread;

use monokern::nn::*;
use monokern::{Cpu, Element, ErrorKind, Layout, Result, Tensor, TensorRef, bf16};

use crate::common::assert_refused;
use crate::support::{assert_close, assert_mentions, disturb, noise, run, trained};

/// Wide enough for Winograd's method.
pub fn small_resnet<T: Element>() -> Sequential<T> {
    let unit = || {
        Sequential::new()
            .then(Conv2d::new(16, 16, 3).padding(1).bias(false))
            .then(BatchNorm2d::new(16))
    };
    let block = Residual::new(unit()).activation("relu", Relu::new());
    Sequential::new()
        .named("conv", Conv2d::new(3, 16, 3).padding(1).padding_mode(PaddingMode::Replicate))
        .named("bn", BatchNorm2d::new(16))
        .named("act", PRelu::new(16))
        .named("pool", MaxPool2d::new(3).stride(2).padding(1))
        .named(
            "layer1",
            Sequential::from_iter([block.clone(), block.shortcut("downsample", unit())]),
        )
}

const EXAMPLE: &[usize] = &[1, 3, 24, 24];

fn pair() -> Result<(Sequential<f32>, Sequential<f32>)> {
    let net = trained(small_resnet(), &noise(EXAMPLE, 0));
    Ok((net.to_packed(&noise(EXAMPLE, 0))?, net))
}

/// A module with the given values, which is evaluating.
fn holding<T: Element, L: Layer<T>>(mut net: L, values: &[(&str, &[usize], f64)]) -> Result<L> {
    net.initialize(&Cpu, 0)?;
    let mut state = net.state()?;
    for &(name, shape, value) in values {
        state.insert(name, &*Tensor::full(shape, value)?)?;
    }
    net.load_state(&Cpu, &state)?;
    net.eval();
    Ok(net)
}

#[test]
fn any_batch_and_size_is_answered_in_the_same_kind() -> Result<()> {
    let (packed, plain) = pair()?;
    for shape in [EXAMPLE, &[3, 3, 9, 31], &[2, 3, 1, 4], &[0, 3, 8, 8]] {
        for dense in [Layout::row_major, Layout::channels_last] {
            let mut x = Tensor::zeros_on(&Cpu, dense(shape)?)?;
            x.copy_from(&*noise::<f32>(shape, 1))?;
            let expected = run(&plain, &x)?;
            let y = run(&packed, &x)?;
            assert_close(&y, &expected, 1e-5, "y");
            assert!(y.layout().is_empty() || *y.layout() == dense(y.shape())?, "{y:?} for {x:?}");

            // Child by child, nothing is folded.
            let mut x = Activation::from(x);
            for (_, child) in packed.iter() {
                x = run(child, &x)?;
            }
            assert_close(&x, &expected, 1e-5, "y");
            assert!(x.layout().is_empty() || x.layout() == y.layout());
        }
    }
    Ok(())
}

#[test]
fn threads_share_a_packed_module() -> Result<()> {
    let (packed, _) = pair()?;
    // More shapes than a layer keeps plans for.
    let inputs = Vec::from_iter((5..17).map(|len| noise::<f32>(&[1, 3, len, 7], len)));
    let alone = Vec::from_iter(inputs.iter().map(|x| run(&packed, x)?.to_vec()));
    thread::scope(|scope| {
        for first in 0..4 {
            let (packed, inputs, alone) = (&packed, &inputs, &alone);
            scope.spawn(move || {
                let mut cx = Context::new(&Cpu);
                for index in (0..24).map(|turn| (3 * first + turn) % inputs.len()) {
                    let y = packed.forward(cx.input(&inputs[index]).unwrap(), &mut cx).unwrap();
                    assert_eq!(y.to_vec(), alone[index]);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn folding_rounds_once() -> Result<()> {
    // In bf16 the weight alone rounds to 1, and 1.003 then rounds to 1 too.
    let net =
        Sequential::new().then(Conv1d::new(1, 1, 1).bias(false)).then(BatchNorm1d::new(1).eps(0.0));
    let net = holding(net, &[("0.weight", &[1, 1, 1], 1.003), ("1.weight", &[1], 1.003)])?;
    let x = Tensor::full(&[1, 1, 1], bf16::ONE)?;
    assert_eq!(run(&net, &x)?.to_vec()?, [bf16::ONE]);
    assert_eq!(run(&net.to_packed(&x)?, &x)?.to_vec()?, [bf16::narrow(1.003 * 1.003)]);
    Ok(())
}

#[test]
fn the_sum_and_the_activation_are_fused() -> Result<()> {
    // The convolution gives 513, which bf16 would round to 512 before the sum.
    let block = Residual::new(Sequential::new().then(Conv1d::new(1, 1, 1)))
        .activation("act", PRelu::new(1));
    let block = holding(block, &[("0.weight", &[1, 1, 1], -1.0), ("0.bias", &[1], 1.0)])?;
    let x = Tensor::full(&[1, 1, 1], bf16::narrow(-512.0))?;
    assert_eq!(run(&block, &x)?.to_vec()?, [bf16::ZERO]);
    assert_eq!(run(&block.to_packed(&x)?, &x)?.to_vec()?, [bf16::ONE]);
    Ok(())
}

#[test]
fn a_packed_module_follows_its_parameters_and_no_others() -> Result<()> {
    let ((mut packed, mut plain), x) = (pair()?, noise(EXAMPLE, 1));
    let (untouched, before) = (packed.clone(), run(&packed, &x)?.to_vec()?);
    for name in ["conv", "bn", "act", "layer1"] {
        disturb(packed.get_mut(name).unwrap());
        disturb(plain.get_mut(name).unwrap());
        assert_close(&*run(&packed, &x)?, &*run(&plain, &x)?, 1e-5, name);
    }
    assert_ne!(run(&packed, &x)?.to_vec()?, before);
    assert_eq!(run(&untouched, &x)?.to_vec()?, before);
    Ok(())
}

#[test]
fn its_state_is_unfolded_and_gives_the_same_bits_again() -> Result<()> {
    let ((packed, plain), x) = (pair()?, noise(&[2, 3, 7, 7], 1));
    let (state, original) = (packed.state()?, plain.state()?);
    assert!(state.names().eq(original.names()));
    for name in state.names().filter(|name| !name.ends_with("tracked")) {
        assert_eq!(state.get::<f32>(name)?.to_vec()?, original.get::<f32>(name)?.to_vec()?);
    }

    let mut other = trained(small_resnet(), &noise(EXAMPLE, 2)).to_packed(&noise(EXAMPLE, 2))?;
    other.load_state(&Cpu, &state)?;
    assert_eq!(run(&other, &x)?.to_vec()?, run(&packed, &x)?.to_vec()?);
    Ok(())
}

#[test]
fn batch_norm_must_be_evaluating_with_running_statistics() -> Result<()> {
    let x: &TensorRef<f32> = &noise(EXAMPLE, 0);
    let (mut packed, mut net) = pair()?;
    net.get_mut("layer1").unwrap().train();
    assert_refused(net.to_packed(x), ErrorKind::Mode, "packing");
    assert_mentions(net.pack(), &["layer1.0.1", "training mode", "eval"]);
    // The refusal has packed nothing, so it still trains.
    Context::new(&Cpu).record(|cx| net.backward(net.forward(cx.input(x)?, cx)?, cx))?;

    packed.train();
    assert_mentions(run(&packed, x), &["(in bn)", "training mode"]);
    packed.eval();
    let backward =
        Context::new(&Cpu).record(|cx| packed.backward(packed.forward(cx.input(x)?, cx)?, cx));
    assert_mentions(backward, &["backward", "packed"]);

    let untracked = Sequential::new().named("bn", BatchNorm2d::new(3).track_running_stats(false));
    assert_mentions(trained(untracked, x).to_packed(x), &["(in bn)", "running statistics"]);
    Ok(())
}
