//! Tensors to run on, and ways to compare the results.

use monokern::nn::{Activation, Context, Layer, Module};
use monokern::{Add, Backend, Cpu, Element, Result, Tensor, TensorRef};

/// Values from -1 to 1 with no pattern, which differ with the `seed`.
pub fn noise<T: Element>(shape: &[usize], seed: usize) -> Tensor<T> {
    let value = |i: usize| (((i + 1000 * seed + 1) as f64 * 12.9898).sin() * 43758.5453).fract();
    Tensor::from_fn(shape, |i| T::narrow(value(i))).unwrap()
}

pub fn values(tensor: &TensorRef<impl Element, impl Backend>) -> Vec<f64> {
    tensor.to_vec().unwrap().into_iter().map(Element::widen).collect()
}

/// Runs `net` in a context of its own.
pub fn run<T: Element>(net: &(impl Layer<T> + ?Sized), x: &TensorRef<T>) -> Result<Activation<T>> {
    let mut cx = Context::new(&Cpu);
    net.forward(cx.input(x)?, &mut cx)
}

/// `net` with values that are all its own, as after training on an input like `x`, and evaluating.
pub fn trained<T: Element, L: Layer<T>>(mut net: L, x: &TensorRef<T>) -> L {
    net.initialize(&Cpu, 0).unwrap();
    disturb(&mut net);
    run(&net, x).unwrap();
    net.eval();
    net
}

pub fn disturb<T: Element>(net: &mut (impl Module<T> + ?Sized)) {
    for (seed, (_, parameter)) in net.parameters_mut().into_iter().enumerate() {
        let value = parameter.value_mut().unwrap();
        let change = noise(value.shape(), seed);
        Add::new().scales(1.0, 0.25).forward_in_place(value, &change).unwrap();
    }
}

/// Asserts that no element is further off than `tolerance` times the largest, or than `tolerance`.
#[track_caller]
pub fn assert_close(
    got: &TensorRef<impl Element, impl Backend>,
    expected: &TensorRef<impl Element, impl Backend>,
    tolerance: f64,
    subject: &str,
) {
    assert_eq!(got.shape(), expected.shape(), "{subject}");
    let (got, expected) = (values(got), values(expected));
    let bound = tolerance * expected.iter().fold(1.0, |most, value| value.abs().max(most));
    for (i, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= bound, "{subject}: element {i} is {got}, not {expected}");
    }
}

#[track_caller]
pub fn assert_mentions<R>(outcome: Result<R>, words: &[&str]) {
    let message = outcome.map(drop).expect_err("the call must be refused").to_string();
    for word in words {
        assert!(message.contains(word), "\"{message}\" does not mention {word}");
    }
}
