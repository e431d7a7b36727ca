//! A signal in chunks gives what the whole signal does.

use monokern::nn::*;
use monokern::{Backend, Cpu, ErrorKind, Result, Tensor, TensorRef};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::common::assert_refused;
use crate::support::{assert_close, assert_mentions, noise, run, trained};

/// The answers to `x` in chunks of the given lengths, and to its end, joined up.
pub fn streamed<D: Backend>(
    stream: &mut Stream<f64, D>,
    net: &impl Layer<f64, D>,
    x: &TensorRef<f64>,
    chunks: &[usize],
) -> Result<Tensor<f64>> {
    let (mut answers, mut start) = (Vec::new(), 0);
    for len in chunks {
        answers.push(stream.push(net, &*x.view().slice(2, start..start + len)?)?);
        start += len;
    }
    answers.push(stream.finish(net)?);
    let total = answers.iter().map(|answer| answer.shape()[2]).sum();
    let mut y = Tensor::zeros(&[x.shape()[0], answers[0].shape()[1], total])?;
    let mut rest = y.view_mut();
    for answer in answers {
        let mut part;
        (part, rest) = rest.split_at(2, answer.shape()[2])?;
        part.copy_from(&answer)?;
    }
    Ok(y)
}

/// Either both ways give the same output, or both refuse the signal.
pub fn check(mut net: impl Layer<f64> + Clone, chunks: &[usize]) -> Result<()> {
    let x = noise(&[2, 2, chunks.iter().sum()], 0);
    net.initialize(&Cpu, 0)?;
    let mut stream = Stream::new(&Cpu);
    let Ok(whole) = run(&net, &x) else {
        assert!(streamed(&mut stream, &net, &x, chunks).is_err());
        return Ok(());
    };
    assert_close(&*streamed(&mut stream, &net, &x, chunks)?, &whole, 1e-13, "plain");
    let (packed, x) = (net.to_packed(&x)?, x.to_channels_last()?);
    assert_close(&*streamed(&mut stream, &packed, &x, chunks)?, &whole, 1e-13, "packed");
    Ok(())
}

fn chunks() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![0..=2usize, 0..=9usize], 1..8)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_convolution_streams(
        [kernel, stride, dilation] in [1..=5usize, 1..=4, 1..=3],
        [before, after] in [0..=6usize, 0..=6],
        mode in prop::sample::select(&[PaddingMode::Zeros, PaddingMode::Reflect, PaddingMode::Replicate][..]),
        chunks in chunks(),
    ) {
        // A stream never computes padding that no window reads, and so need not refuse it.
        prop_assume!(mode != PaddingMode::Reflect || before.max(after) < chunks.iter().sum());
        let conv = Conv1d::new(2, 3, kernel).stride(stride).dilation(dilation);
        check(conv.asymmetric_padding(before, after).padding_mode(mode), &chunks)?;
    }

    #[test]
    fn a_transposed_convolution_streams(
        [kernel, stride, dilation, groups] in [1..=5usize, 1..=4, 1..=3, 1..=2],
        [before, after, extra] in [0..=6usize, 0..=6, 0..=3],
        chunks in chunks(),
    ) {
        let conv = ConvTranspose1d::new(2, 4, kernel).stride(stride).dilation(dilation).groups(groups);
        check(conv.asymmetric_padding(before, after).output_padding(extra % stride.max(dilation)), &chunks)?;
    }
}

fn untrained_codec<D: Backend>() -> Sequential<f64, D> {
    let centred = Sequential::new()
        .then(Conv1d::new(4, 4, 3).dilation(2).same_padding())
        .then(BatchNorm1d::new(4));
    let causal =
        Sequential::new().then(Relu::new()).then(Conv1d::new(4, 4, 2).asymmetric_padding(1, 0));
    Sequential::new()
        .then(Conv1d::new(2, 4, 4).stride(2).padding(1).padding_mode(PaddingMode::Reflect))
        .then(BatchNorm1d::new(4))
        .then(PRelu::new(4))
        .then(Residual::new(centred).activation("relu", Relu::new()))
        .then(Residual::new(causal).shortcut("skip", Conv1d::new(4, 4, 5).padding(2)))
        .then(ConvTranspose1d::new(4, 2, 4).stride(2).padding(1))
        .then(BatchNorm1d::new(2))
}

fn codec() -> Sequential<f64> {
    trained(untrained_codec(), &noise(&[2, 2, 40], 0))
}

#[test]
fn a_whole_model_streams() -> Result<()> {
    let (plain, x, mut stream) = (codec(), noise(&[2, 2, 40], 1), Stream::new(&Cpu));
    let whole = run(&plain, &x)?;
    for net in [plain.to_packed(&x)?, plain] {
        for chunks in [&[40][..], &[1; 40], &[0, 7, 0, 2, 30, 1]] {
            assert_close(&*streamed(&mut stream, &net, &x, chunks)?, &whole, 1e-13, "y");
        }
    }
    Ok(())
}

#[test]
#[cfg(feature = "cuda")]
fn it_streams_on_a_gpu() -> Result<()> {
    let (gpu, x, mut net) = (crate::gpu::gpu(), noise(&[2, 2, 40], 1), untrained_codec());
    net.load_state(&gpu, &codec().state()?)?;
    net.eval();
    net.pack()?;
    let y = streamed(&mut Stream::new(&gpu), &net, &x, &[0, 7, 0, 2, 30, 1])?;
    assert_close(&y, &run(&codec(), &x)?, 1e-13, "y");
    Ok(())
}

#[test]
fn a_causal_convolution_answers_at_once() -> Result<()> {
    let (chunk, mut stream) = (noise::<f64>(&[1, 1, 3], 0), Stream::new(&Cpu));
    let conv = trained(Conv1d::new(1, 1, 3).dilation(4).asymmetric_padding(8, 0), &chunk);
    for _ in 0..5 {
        assert_eq!(stream.push(&conv, &chunk)?.shape(), [1, 1, 3]);
    }
    assert_eq!(stream.finish(&conv)?.shape(), [1, 1, 0]);
    Ok(())
}

#[test]
fn a_reset_forgets_and_a_refusal_does_not() -> Result<()> {
    let (net, x) = (codec(), noise(&[2, 2, 20], 1));
    let (mut stream, mut steady) = (Stream::new(&Cpu), Stream::new(&Cpu));
    stream.push(&net, &noise(&[1, 2, 9], 2))?;
    stream.reset();
    assert_refused(stream.finish(&net), ErrorKind::Mode, "stream");
    for _ in 0..3 {
        assert_eq!(stream.push(&net, &x)?.to_vec()?, steady.push(&net, &x)?.to_vec()?);
        assert_refused(stream.push(&net, &noise(&[1, 2, 9], 2)), ErrorKind::Shape, "chunk");
        assert_refused(stream.push(&net, &noise(&[2, 9], 2)), ErrorKind::Shape, "chunk");
        assert_mentions(stream.push(&codec(), &x), &["the model that took the earlier chunks"]);
    }
    Ok(())
}

#[test]
fn layers_that_need_the_whole_signal_are_refused() -> Result<()> {
    let start = || Sequential::<f64>::new().then(Conv1d::new(2, 2, 1));
    for (mut net, word) in [
        (start().then(MaxPool1d::new(2)), "pooling"),
        (start().then(GlobalAvgPool::new()), "pooling"),
        (start().then(Flatten::new()), "Flatten"),
        (start().then(Linear::new(8, 8)), "Linear"),
        (start().then(BatchNorm1d::new(2)), "batch's statistics"),
        (
            start().then(Conv1d::new(2, 2, 3).padding(1).padding_mode(PaddingMode::Circular)),
            "circular",
        ),
    ] {
        net.initialize(&Cpu, 0)?;
        assert_mentions(
            Stream::new(&Cpu).push(&net, &noise(&[1, 2, 8], 0)),
            &["stream (in 1)", word],
        );
    }
    Ok(())
}

#[test]
fn an_output_too_long_to_count_is_refused() -> Result<()> {
    let mut net = ConvTranspose1d::<f64>::new(1, 1, 1).stride(1 << 59);
    net.initialize(&Cpu, 0)?;
    let outcome = Stream::new(&Cpu).push(&net, &noise(&[1, 1, 33], 0));
    assert_refused(outcome, ErrorKind::TooLarge, "stride");
    Ok(())
}
