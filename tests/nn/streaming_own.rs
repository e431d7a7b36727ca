//! A user's own layer streams rightly, or is refused by name.

use std::sync::{Arc, Mutex};

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Result, Tensor};

use crate::common::assert_refused;
use crate::streaming::{check, streamed};
use crate::support::{assert_close, assert_mentions, noise, run, trained};

type Signal = Activation<f64>;
type Forward = fn(&Own, Signal, &mut Context<f64>) -> Result<Signal>;

const CHUNKS: &[usize] = &[5, 0, 1, 12, 2];

/// A layer with any forward pass, and some parts for that to use.
#[derive(Clone, Module)]
struct Own {
    causal: Conv1d<f64>,
    centred: Conv1d<f64>,
    merge: Conv1d<f64>,
    linear: Linear<f64>,
    relus: Sequential<f64>,
    #[module(skip)]
    memory: Arc<Mutex<Option<Signal>>>,
    #[module(skip)]
    forward: Forward,
}

fn own(forward: Forward) -> Own {
    Own {
        causal: Conv1d::new(2, 2, 3).asymmetric_padding(2, 0),
        centred: Conv1d::new(2, 2, 3).padding(1),
        merge: Conv1d::new(4, 2, 1),
        linear: Linear::new(2, 2),
        relus: Sequential::new().then(Relu::new()),
        memory: Arc::default(),
        forward,
    }
}

impl Layer<f64> for Own {
    fn forward(&self, x: Signal, cx: &mut Context<f64>) -> Result<Signal> {
        (self.forward)(self, x, cx)
    }
}

/// A struct that only combines its fields.
#[derive(Clone, Module)]
struct Block<L> {
    conv: Conv1d<f64>,
    inner: Option<Box<L>>,
    relu: Relu,
}

fn block<L>(inner: L) -> Block<L> {
    let conv = Conv1d::new(2, 2, 2).asymmetric_padding(1, 0);
    Block { conv, inner: Some(Box::new(inner)), relu: Relu::new() }
}

impl<L: Layer<f64>> Layer<f64> for Block<L> {
    fn forward(&self, x: Signal, cx: &mut Context<f64>) -> Result<Signal> {
        let y = self.inner.iter().try_fold(self.conv.forward(x, cx)?, |x, it| it.forward(x, cx))?;
        self.relu.forward(y, cx)
    }
}

/// Streams `net`, which must work on a whole signal, and returns the message that refuses it.
fn refusal(mut net: impl Layer<f64>) -> String {
    let x = noise(&[1, 2, 96], 0);
    net.initialize(&Cpu, 0).unwrap();
    run(&net, &x).unwrap();
    let outcome = streamed(&mut Stream::new(&Cpu), &net, &x, &[32; 3]);
    let message = outcome.as_ref().err().map(ToString::to_string);
    assert_refused(outcome, ErrorKind::Mode, "stream");
    message.unwrap()
}

#[track_caller]
fn assert_refused_anywhere(forward: Forward) {
    let row = |layer| Sequential::new().then(Conv1d::new(2, 2, 1)).named("own", layer);
    let boxed: Box<dyn Layer<f64>> = Box::new(own(forward));
    for (message, words) in [
        (refusal(own(forward)), "got nn::streaming_own::Own, which"),
        (refusal(boxed), "got nn::streaming_own::Own, which"),
        (refusal(row(own(forward)).then(Relu::new())), "(in own)"),
        (refusal(block(own(forward))), "or its inner (nn::streaming_own::Own), which"),
        (refusal(block(block(own(forward)))), "or its inner.inner (nn::streaming_own::Own)"),
        (refusal(block(row(own(forward)))), "got nn::streaming_own::Own, which"),
    ] {
        assert!(message.contains(words) && message.contains("`Context::streamable`"), "{message}");
    }
}

fn assert_streams_anywhere(forward: Forward) -> Result<()> {
    let whole = run(&trained(own(forward), &noise(&[2, 2, 20], 0)), &noise(&[2, 2, 20], 0))?;
    assert_eq!(whole.shape(), [2, 2, 20]);
    check(own(forward), CHUNKS)?;
    check(block(block(own(forward))), CHUNKS)?;
    check(Residual::new(Sequential::new().then(own(forward)).then(block(own(forward)))), CHUNKS)
}

fn chomp(_: &Own, x: Signal, cx: &mut Context<f64>) -> Result<Signal> {
    cx.input(&*x.view().slice(2, ..x.shape()[2] - 2)?)
}

/// Each sample's position, which starts again in each chunk.
fn positions(x: &Signal) -> Result<Signal> {
    Ok(Tensor::from_fn(x.shape(), |i| (i % x.shape()[2]) as f64)?.into())
}

#[test]
fn a_layer_that_cuts_its_input_is_refused() {
    assert_refused_anywhere(chomp);
    assert_refused_anywhere(|own, x, cx| chomp(own, own.centred.forward(x, cx)?, cx));
    assert_refused_anywhere(|own, x, cx| own.relus.forward(chomp(own, x, cx)?, cx));
    assert!(refusal(block(own(chomp))).contains(&format!("samples itself at {}:", file!())));
}

#[test]
fn a_layer_that_calls_an_operation_is_refused() {
    assert_refused_anywhere(|_, x, _| {
        Ok(monokern::Conv::new().padding(1).forward(&x, &noise(&[2, 2, 3], 0), None)?.into())
    });
    assert_refused_anywhere(|own, x, _| own.centred.forward(x, &mut Context::new(&Cpu)));
}

#[test]
fn a_layer_that_changes_samples_is_refused() {
    assert_refused_anywhere(|_, mut x, _| {
        x.make_mut()?.iter_mut().fold(0.0, |last, x| std::mem::replace(x, last));
        Ok(x)
    });
    assert_refused_anywhere(|_, x, _| {
        let len = x.shape()[2] as f64;
        x.map(|x| x / len)
    });
    assert_refused_anywhere(|_, x, _| {
        let positions = positions(&x)?;
        x.zip(&positions, f64::max)
    });
}

#[test]
fn a_layer_that_decides_by_samples_is_refused() {
    fn gate(own: &Own, x: Signal, is_loud: bool, cx: &mut Context<f64>) -> Result<Signal> {
        if is_loud { own.relus.forward(x, cx) } else { Ok(x) }
    }
    assert_refused_anywhere(|own, x, cx| gate(own, x.clone(), x.iter().any(|x| x > 0.9), cx));
    assert_refused_anywhere(|own, x, cx| gate(own, cx.input(&x)?, x.iter().any(|x| x > 0.9), cx));
    assert_refused_anywhere(|own, x, cx| {
        let first = std::thread::scope(|scope| scope.spawn(|| x.get(&[0, 0, 0])).join().unwrap());
        gate(own, x, first > Some(0.0), cx)
    });
}

#[test]
fn a_layer_that_makes_samples_is_refused() {
    assert_refused_anywhere(|_, x, _| positions(&x));
    assert_refused_anywhere(|_, x, _| positions(&x)? + &x);
    assert_refused_anywhere(|_, x, _| x.clone() + &positions(&x)?);
    assert_refused_anywhere(|own, x, cx| own.causal.forward(positions(&x)?, cx));
    assert_refused_anywhere(|own, x, cx| own.relus.forward(positions(&x)?, cx));
    assert_refused_anywhere(|_, x, cx| cx.input(&*positions(&x)?));
    assert_refused_anywhere(|_, x, cx| cx.zeros(*x.layout()));
    assert_refused_anywhere(|_, x, cx| cx.concat(&[&x, &x], 2));
    assert_refused_anywhere(|own, x, cx| {
        own.merge.forward(cx.concat(&[&x, &*positions(&x)?], 1)?, cx)
    });
}

#[test]
fn a_layer_that_keeps_an_earlier_chunk_is_refused() {
    assert_refused_anywhere(|own, x, _| {
        let earlier = own.memory.lock().unwrap().replace(x.clone());
        match earlier.filter(|earlier| earlier.shape() == x.shape()) {
            Some(earlier) => x + &earlier,
            None => Ok(x),
        }
    });
}

#[test]
fn a_struct_that_only_combines_layers_streams() -> Result<()> {
    assert_streams_anywhere(|_, x, _| Ok(x))?;
    assert_streams_anywhere(|own, x, cx| {
        assert!(x.shape()[1] == 2 && x.layout().strides() == x.strides() && x.device() == &Cpu);
        own.relus.forward(own.centred.forward(x, cx)?, cx)
    })?;
    assert_streams_anywhere(|own, x, cx| own.causal.forward(cx.input(&x)?, cx)? + &x)?;
    assert_streams_anywhere(|own, x, cx| {
        let y = own.causal.forward(x.clone(), cx)?;
        own.merge.forward(cx.concat(&[&x, &y], 1)?, cx)
    })
}

#[test]
fn a_layer_that_says_that_it_can_stream_does() -> Result<()> {
    assert_streams_anywhere(|_, x, cx| cx.streamable(x, |x, _| x.map(f64::tanh)))?;
    assert_streams_anywhere(|own, x, cx| {
        let gate = own.causal.forward(x.clone(), cx)?;
        cx.streamable(x, |x, _| x.zip(&gate, |x, gate| x * gate))? + &gate
    })?;
    assert_streams_anywhere(|own, x, cx| {
        cx.streamable(x, |x, cx| {
            let x = own.centred.forward(x, cx)?;
            let y = own.linear.forward(cx.input(&*x.view().permute(&[0, 2, 1])?)?, cx)?;
            Ok(own.relus.forward(y, cx)?.view().permute(&[0, 2, 1])?.to_tensor()?.into())
        })
    })
}

#[test]
fn saying_so_covers_nothing_outside() {
    assert_refused_anywhere(|own, x, cx| chomp(own, cx.streamable(x, |x, _| Ok(x))?, cx));
    assert_refused_anywhere(|_, x, cx| cx.streamable(positions(&x)?, |x, _| x.map(f64::tanh)));
}

#[test]
fn saying_so_does_not_cover_the_layers_of_a_container() {
    let mut net = own(|own, x, cx| cx.streamable(x, |x, cx| own.relus.forward(x, cx)));
    net.relus = Sequential::new().named("tail", Sequential::new().named("cut", own(chomp)));
    let message = refusal(net);
    assert!(message.starts_with("stream (in tail.cut)"), "{message}");
}

#[test]
fn a_stream_goes_on_after_a_refusal_or_a_panic() -> Result<()> {
    let (x, mut stream) = (noise(&[1, 2, 20], 0), Stream::new(&Cpu));
    let net = trained(own(|own, x, cx| own.centred.forward(x, cx)), &x);
    let panics = own(|_, x, _| panic!("{:?}", x.get(&[0, 0, 0])));
    let push = std::panic::AssertUnwindSafe(|| stream.push(&panics, &x));
    assert!(std::panic::catch_unwind(push).is_err());
    assert_refused(stream.push(&own(chomp), &x), ErrorKind::Mode, "stream");
    assert_close(&*streamed(&mut stream, &net, &x, CHUNKS)?, &*run(&net, &x)?, 1e-13, "y");
    Ok(())
}

#[test]
fn a_sum_of_signals_that_are_out_of_step_points_to_residual() {
    let x = noise(&[1, 2, 8], 0);
    let net = trained(own(|own, x, cx| own.centred.forward(x.clone(), cx)? + &x), &x);
    assert_refused(Stream::new(&Cpu).push(&net, &x), ErrorKind::Shape, "other");
    assert_mentions(Stream::new(&Cpu).push(&net, &x), &["expected 7 samples", "`Residual`"]);
}
