//! `backward_params` on models that are partly frozen or packed.

use monokern::nn::*;
use monokern::{Cpu, Result, Tensor};

use crate::support::{assert_close, noise, trained, values};

fn input() -> Tensor<f64> {
    noise(&[2, 3, 6], 0)
}

fn conv() -> Conv1d<f64> {
    trained(Conv1d::new(3, 3, 3).padding(1), &input())
}

fn norm() -> BatchNorm1d<f64> {
    trained(BatchNorm1d::new(3), &input())
}

fn prelu() -> PRelu<f64> {
    trained(PRelu::new(3), &input())
}

fn frozen<L: Layer<f64>>(mut layer: L) -> L {
    layer.parameters_mut().into_iter().for_each(|(_, parameter)| parameter.set_trainable(false));
    layer
}

/// Checks that a model which starts with a frozen, packed convolution gets the gradients that a
/// whole backward pass gives it when nothing is packed.
fn check<L: Layer<f64>>(model: impl Fn(Sequential<f64>) -> L) -> Result<()> {
    let (x, stem) = (input(), frozen(Sequential::new().then(conv())));
    let (mut tuned, mut plain) = (model(stem.to_packed(&x)?), model(stem));
    Context::new(&Cpu).record(|cx| {
        let y = plain.forward(cx.input(&x)?, cx)?;
        plain.backward(noise(y.shape(), 1).into(), cx)?;
        let y = tuned.forward(cx.input(&x)?, cx)?;
        tuned.backward_params(noise(y.shape(), 1).into(), cx)
    })?;
    for ((name, tuned), (_, plain)) in tuned.parameters().into_iter().zip(plain.parameters()) {
        assert_eq!(tuned.gradient().is_some(), tuned.is_trainable(), "{name}");
        if let Some(gradient) = tuned.gradient() {
            assert_close(gradient, plain.gradient().unwrap(), 1e-13, &name);
        }
    }
    Ok(())
}

#[test]
fn a_prelu_learns_after_a_packed_layer() -> Result<()> {
    check(|stem| stem.then(prelu()))?;
    check(|stem| stem.then(frozen(norm())).then(prelu()))
}

#[test]
fn an_evaluating_batch_norm_learns_after_a_packed_layer() -> Result<()> {
    check(|stem| stem.then(norm()).then(Relu::new()))
}

#[test]
fn the_body_of_a_block_learns_after_a_packed_layer() -> Result<()> {
    let block = |stem: Sequential<f64>| {
        Residual::new(stem.then(Relu::new()).then(conv())).activation("act", prelu())
    };
    check(block)?;
    check(|stem| Sequential::new().then(block(stem).shortcut("side", conv())).then(conv()))
}

#[test]
fn the_activation_of_a_packed_body_learns() -> Result<()> {
    check(|stem| Residual::new(stem).activation("act", prelu()))
}

#[test]
fn the_shortcut_of_a_packed_body_learns() -> Result<()> {
    check(|stem| Residual::new(stem).shortcut("side", conv()).activation("act", Relu::new()))
}

#[test]
fn the_body_learns_beside_a_packed_shortcut() -> Result<()> {
    check(|stem| Residual::new(Sequential::new().then(conv())).shortcut("side", stem))
}

#[test]
fn layers_that_a_block_skips_do_not_answer_its_next_backward_pass() -> Result<()> {
    let body = Sequential::new().then(Relu::new()).then(conv());
    let mut block = Residual::new(body).shortcut("side", Relu::new());
    let [first, second, dy] = [0, 1, 2].map(|seed| noise::<f64>(&[2, 3, 6], seed));
    let [alone, interrupted] = Context::new(&Cpu).record(|cx| -> Result<_> {
        block.forward(cx.input(&first)?, cx)?;
        let alone = block.backward(cx.input(&dy)?, cx)?;
        let first = block.forward(cx.input(&first)?, cx)?.zip(&dy, |_, dy| dy)?;
        let second = block.forward(cx.input(&second)?, cx)?.zip(&dy, |_, dy| dy)?;
        block.backward_params(second, cx)?;
        Ok([alone, block.backward(first, cx)?])
    })?;
    assert_eq!(values(&interrupted), values(&alone));
    Ok(())
}
