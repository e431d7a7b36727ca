//! The layers around the operators beyond convolution, batch norm and pooling.

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Interpolation, Result, Tensor};

use crate::common::assert_refused;
use crate::support::{assert_close, disturb, noise, run, trained, values};
use crate::{streaming, training};

const IMAGES: &[usize] = &[2, 4, 6, 4];

fn check_gradients(mut net: impl Layer<f64> + Clone) -> Result<()> {
    net.initialize(&Cpu, 0)?;
    disturb(&mut net);
    training::check_gradients(net.clone(), &noise(IMAGES, 0))?;
    training::check_gradients(net, &noise(IMAGES, 0).to_channels_last()?)
}

macro_rules! each_alone {
    ($($layer:expr),* $(,)?) => { [$(Sequential::<f64>::new().then($layer)),*] };
}

/// Those that look at one pixel at a time.
fn pointwise() -> impl IntoIterator<Item = Sequential<f64>> {
    each_alone![
        GeluTanh::new(),
        Silu::new(),
        Sigmoid::new(),
        Tanh::new(),
        Hardswish::new(),
        Hardsigmoid::new(),
        LeakyRelu::new().negative_slope(-0.3),
        Elu::new().alpha(2.0),
        Softplus::new().beta(3.0),
        Mish::new(),
        Clamp::new().min(-0.2).max(0.4),
        Softmax::new(1),
        LogSoftmax::new(1),
        LayerNorm::over_channels(4),
        RmsNorm::over_channels(4),
    ]
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    let others = each_alone![
        Softmax::new(-1),
        LayerNorm::new(&[6, 4]).bias(false),
        RmsNorm::new(&[4]),
        GroupNorm::new(2, 4),
        InstanceNorm2d::new(4),
        InstanceNorm2d::new(4).affine(true),
        Upsample::scale_factor(2.0),
        Upsample::size([4, 7]).mode(Interpolation::Cubic).align_corners(true),
        Pad::new(&[1, 2, 3, 0]).mode(PaddingMode::Reflect),
        Pad::new(&[1, 2]).value(3.0),
        PixelShuffle::new(2),
        PixelUnshuffle::new(2),
        AdaptiveAvgPool2d::new([4, 3]),
        AdaptiveMaxPool2d::new([4, 3]),
        AvgPool2d::new(2).dilation(2).asymmetric_padding(0, 1),
    ];
    pointwise().into_iter().chain(others).try_for_each(check_gradients)
}

#[test]
fn pointwise_layers_stream_and_join_an_epilogue() -> Result<()> {
    for layer in pointwise() {
        let net = Sequential::new().then(Conv1d::new(2, 4, 3)).then(layer);
        streaming::check(net, &[3, 0, 1, 9])?;
    }
    let mut dropout = Sequential::new().then(Dropout::new(0.5));
    dropout.eval();
    streaming::check(dropout, &[3, 2])
}

#[test]
fn a_packed_layer_applies_the_activation_with_its_options() -> Result<()> {
    let x = noise(IMAGES, 0);
    let net = Sequential::<f64>::new().then(Conv2d::new(4, 5, 3)).then(Elu::new().alpha(2.0));
    let net = trained(net, &x);
    assert_close(&*run(&net.to_packed(&x)?, &x)?, &*run(&net, &x)?, 1e-13, "y");
    Ok(())
}

#[test]
fn layers_that_look_along_the_signal_do_not_stream() -> Result<()> {
    for mut net in each_alone![
        Softmax::new(-1),
        LayerNorm::new(&[4]),
        GroupNorm::new(1, 2),
        Upsample::scale_factor(2.0),
        Pad::new(&[1, 1]),
        AdaptiveAvgPool1d::new(2),
        Dropout::new(0.5),
    ] {
        net.initialize(&Cpu, 0)?;
        let x = noise(&[1, 2, 4], 0);
        run(&net, &x)?;
        assert!(Stream::new(&Cpu).push(&net, &x).is_err(), "{net:?}");
    }
    Ok(())
}

#[test]
fn dropout_draws_anew_until_the_random_state_is_restored() -> Result<()> {
    let (mut dropout, mut cx) = (Dropout::new(0.5), Context::<f64>::new(&Cpu));
    let (x, start) = (Tensor::full(&[200], 1.0)?, cx.random_state());
    let draw = |cx: &mut Context<f64>| dropout.forward(cx.input(&x)?, cx).map(|y| values(&y));
    let first = draw(&mut cx)?;
    assert_ne!(draw(&mut cx)?, first);
    cx.set_random_state(start);
    assert_eq!(draw(&mut cx)?, first);
    cx.set_random_state(start);
    let dx = cx.record(|cx| {
        dropout.forward(cx.input(&x)?, cx)?;
        dropout.backward(cx.input(&x)?, cx)
    })?;
    assert_eq!(values(&dx), first);
    assert_refused(run(&Dropout::new(1.5), &x), ErrorKind::InvalidOption, "p");
    Ok(())
}

#[test]
fn an_embeddings_padding_row_starts_at_zero_and_gets_no_gradient() -> Result<()> {
    let mut embedding = Embedding::<f64>::new(3, 2).padding_idx(1);
    embedding.initialize(&Cpu, 0)?;
    let tokens = Tensor::from_vec(vec![2i64, 1, 2], &[3])?;
    Context::new(&Cpu).record(|cx| {
        let rows = embedding.forward(&tokens, cx)?;
        let y = values(&rows);
        assert!(y[..2] == y[4..] && y[0] != 0.0 && y[2..4] == [0.0; 2], "{y:?}");
        let loss = (rows * cx.constant(&*Tensor::from_fn(&[3, 2], |i| i as f64)?)?)?.sum()?;
        cx.backward(&loss, &mut embedding)
    })?;
    let (name, weight) = embedding.parameters().remove(0);
    assert_eq!(name, "weight");
    assert_eq!(values(weight.gradient().unwrap()), [0.0, 0.0, 0.0, 0.0, 4.0, 6.0]);
    Ok(())
}
