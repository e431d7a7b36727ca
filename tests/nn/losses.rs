//! The losses have PyTorch's values and gradients, also at their extremes.

use monokern::nn::*;
use monokern::{Cpu, Element, ErrorKind, Result, Tensor, f16};

use crate::common::assert_refused;
use crate::support::values;

fn tensor<T: Element>(values: &[f64], shape: &[usize]) -> Activation<T> {
    Tensor::from_fn(shape, |i| T::narrow(values[i % values.len()])).unwrap().into()
}

fn classes(values: &[i64]) -> Tensor<i64> {
    Tensor::from_vec(values.to_vec(), &[values.len()]).unwrap()
}

/// Checks a loss of `x`, and then its gradient.
#[track_caller]
fn check<T: Element>(
    x: Activation<T>,
    loss: impl Fn(Activation<T>) -> Result<Activation<T>>,
    expected: &[f64],
    tolerance: f64,
) {
    let got = Context::<T>::new(&Cpu).record(|cx| {
        let x = cx.input(&x)?;
        let loss = loss(x.clone())?;
        Ok::<_, monokern::Error>(
            [vec![loss.item()?], values(&cx.gradients(&loss, &mut (), [&x])?[0])].concat(),
        )
    });
    let got = got.unwrap();
    assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * b.abs()), "{got:?}");
}

#[test]
fn cross_entropy_with_weights_smoothing_and_an_ignored_target() {
    let loss = CrossEntropyLoss::new().weight(vec![1.0, 3.0]).label_smoothing(0.2);
    let logits = tensor::<f64>(&[9.0, 0.0, 0.0, 1.0], &[2, 2]);
    check(
        logits,
        |x| loss.forward(x, &classes(&[-100, 1])),
        &[0.325711, 0.0, 0.0, 0.217679, -0.217679],
        1e-5,
    );
}

#[test]
fn an_ignored_row_may_have_an_infinite_loss() {
    let logits = tensor::<f32>(&[f64::NEG_INFINITY, 0.0, 0.0, 0.0], &[2, 2]);
    let loss = CrossEntropyLoss::new().ignore_index(7);
    check(
        logits.clone(),
        |x| loss.forward(x, &classes(&[7, 0])),
        &[2f64.ln(), 0.0, 0.0, -0.5, 0.5],
        1e-6,
    );
    assert!(loss.forward(logits, &classes(&[7, 7])).unwrap().item().unwrap().is_nan());
}

#[test]
fn a_mean_in_16_bits_does_not_overflow() {
    let targets = classes(&vec![1; 16384]);
    check(
        tensor::<f16>(&[10.0, 0.0], &[16384, 2]),
        |x| CrossEntropyLoss::new().forward(x, &targets),
        &[10.0, 1.0 / 16384.0],
        2e-3,
    );
}

#[test]
fn binary_cross_entropy_neither_overflows_nor_cancels() {
    let loss = |target: f64| {
        move |x| BceWithLogitsLoss::new().pos_weight(3.0).forward(x, &tensor(&[target], &[]))
    };
    check(tensor::<f32>(&[0.0], &[]), loss(0.25), &[1.5 * 2f64.ln(), 0.0], 1e-6);
    check(tensor::<f32>(&[1e4], &[]), loss(0.0), &[1e4, 1.0], 1e-6);
    check(
        tensor::<f32>(&[30.0], &[]),
        loss(1.0),
        &[3.0 * (-30f64).exp(), -3.0 * (-30f64).exp()],
        1e-5,
    );
}

#[test]
fn distances() {
    let (x, target) = (|| tensor::<f64>(&[1.0, 1.5, 3.0, -2.0], &[4]), tensor(&[1.0], &[4]));
    check(x(), |x| MseLoss::new().forward(x, &target), &[3.3125, 0.0, 0.25, 1.0, -1.5], 0.0);
    check(
        x(),
        |x| L1Loss::new().reduction(Reduction::Sum).forward(x, &target),
        &[5.5, 0.0, 1.0, 1.0, -1.0],
        0.0,
    );
    check(
        x(),
        |x| HuberLoss::new().delta(2.0).forward(x, &target),
        &[1.53125, 0.0, 0.125, 0.5, -0.5],
        0.0,
    );
}

#[test]
fn bad_arguments() {
    let (x, loss) = (|| tensor::<f32>(&[0.0], &[2, 3]), CrossEntropyLoss::new);
    for targets in [[0, 3], [-1, 0]] {
        assert_refused(
            loss().forward(x(), &classes(&targets)),
            ErrorKind::InvalidOption,
            "targets",
        );
    }
    assert_refused(loss().forward(x(), &classes(&[0])), ErrorKind::Shape, "targets");
    assert_refused(
        loss().forward(tensor::<f32>(&[0.0], &[]), &classes(&[0])),
        ErrorKind::Shape,
        "logits",
    );
    assert_refused(
        loss().weight(vec![1.0]).forward(x(), &classes(&[0, 0])),
        ErrorKind::InvalidOption,
        "weight",
    );
    assert_refused(
        loss().label_smoothing(2.0).forward(x(), &classes(&[0, 0])),
        ErrorKind::InvalidOption,
        "label_smoothing",
    );
    // PyTorch would broadcast, which is never what was meant.
    assert_refused(MseLoss::new().forward(x(), &tensor(&[0.0], &[3])), ErrorKind::Shape, "target");
    assert_refused(
        HuberLoss::new().delta(0.0).forward(x(), &x()),
        ErrorKind::InvalidOption,
        "delta",
    );
}
