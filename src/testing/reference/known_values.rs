//! Pins the reference to results small enough to work out on paper.

use super::activation;
use super::norm::{Moments, Normalization};
use crate::testing::array::Array;
use crate::testing::case::{AvgPoolCase, Axis, ConvCase, LayerCase, LinearCase, UnfoldCase};

/// 1, 2, 3 and so on.
fn counting(shape: &[usize]) -> Array {
    Array::from_fn(shape, |i| i as f64 + 1.0)
}

fn output(case: &LayerCase) -> Vec<f64> {
    case.forward(&counting(&case.shapes().x), &counting(&case.shapes().weight), None).values.values
}

#[test]
fn convolution() {
    let conv = |case| output(&LayerCase::Conv(case));
    assert_eq!(conv(ConvCase::new(1, 1, 1, &[Axis::new(3, 2); 2])), [37.0, 47.0, 67.0, 77.0]);

    let sparse = Axis { dilation: 2, padding: [1, 0], ..Axis::new(5, 2).strided(2) };
    assert_eq!(conv(ConvCase::new(1, 1, 1, &[sparse])), [4.0, 10.0]);

    let grouped = ConvCase { groups: 2, ..ConvCase::new(1, 4, 2, &[Axis::new(1, 1)]) };
    assert_eq!(conv(grouped), [5.0, 25.0]);

    let cropped = Axis { padding: [1, 0], output_padding: 1, ..Axis::new(2, 3).strided(2) };
    let transposed = ConvCase { transposed: true, ..ConvCase::new(1, 1, 1, &[cropped]) };
    assert_eq!(conv(transposed), [2.0, 5.0, 4.0, 6.0, 0.0]);
}

#[test]
fn linear() {
    let case = LayerCase::Linear(LinearCase::new(&[2], 3, 2));
    let (x, weight, dy) = (counting(&[2, 3]), counting(&[2, 3]), counting(&[2, 2]));
    assert_eq!(output(&case), [14.0, 32.0, 32.0, 77.0]);
    assert_eq!(
        case.input_gradient(&dy, &weight).values.values,
        [9.0, 12.0, 15.0, 19.0, 26.0, 33.0]
    );
    assert_eq!(case.weight_gradient(&x, &dy).values.values, [13.0, 17.0, 21.0, 18.0, 24.0, 30.0]);
    assert_eq!(case.bias_gradient(&dy).values.values, [4.0, 6.0]);
}

#[test]
fn pooling() {
    let axes = [Axis::new(4, 3).strided(2).padded(1)];
    let pool = |case: AvgPoolCase| case.forward(&counting(&[1, 1, 4])).values.values;
    let ceil = || AvgPoolCase { ceil_mode: true, ..AvgPoolCase::new(1, 1, &axes) };
    assert_eq!(pool(AvgPoolCase::new(1, 1, &axes)), [1.0, 3.0]);
    assert_eq!(pool(ceil()), [1.0, 3.0, 2.0]);
    assert_eq!(pool(AvgPoolCase { count_include_pad: false, ..ceil() }), [1.5, 3.0, 4.0]);
    assert_eq!(pool(AvgPoolCase { divisor: Some(2), ..ceil() }), [1.5, 4.5, 2.0]);
    assert_eq!(
        ceil().backward(&Array::new(&[1, 1, 3], [3.0, 6.0, 8.0])).values.values,
        [1., 3., 2., 6.]
    );
}

#[test]
fn unfolding() {
    let axes = vec![Axis { padding: [1, 0], ..Axis::new(2, 2) }];
    let case = UnfoldCase { batch: 1, channels: 2, axes };
    let columns = case.im2col(&counting(&[1, 2, 2])).values;
    assert_eq!(columns.values, [0.0, 1.0, 1.0, 2.0, 0.0, 3.0, 3.0, 4.0]);
    assert_eq!(case.col2im(&columns).values.values, [2.0, 2.0, 6.0, 4.0]);
}

#[test]
fn batch_norm() {
    let (x, dy) = (Array::new(&[2, 1], [1.0, 3.0]), Array::new(&[2, 1], [4.0, 0.0]));
    let (weight, bias) = (Array::new(&[1], [2.0]), Array::new(&[1], [10.0]));
    let training = Normalization::new(x.clone(), Some(&weight), None, 3.0);
    assert_eq!(training.forward(Some(&bias)).values.values, [9.0, 11.0]);
    assert_eq!(training.input_gradient(&dy).values.values, [1.5, -1.5]);
    assert_eq!(training.weight_gradient(&dy).values.values, [-2.0]);
    let running = Moments::running(&Array::new(&[1], [2.0]), &Array::new(&[1], [1.0]), 3.0);
    let evaluation = Normalization::new(x, Some(&weight), Some(running), 3.0);
    assert_eq!(evaluation.input_gradient(&dy).values.values, [4.0, 0.0]);
}

#[test]
fn prelu() {
    let x = Array::new(&[1, 2, 2], [-2.0, 0.0, 3.0, -1.0]);
    let (slopes, dy) = (Array::new(&[2], [0.5, -2.0]), counting(&[1, 2, 2]));
    assert_eq!(activation::prelu(&x, &slopes, 1).values, [-1.0, 0.0, 3.0, 2.0]);
    assert_eq!(activation::prelu_gradient(&x, &dy, &slopes).values, [0.5, 1.0, 3.0, -8.0]);
    assert_eq!(activation::slope_gradient(&x, &dy, &[2]).values.values, [-2.0, -4.0]);
    assert_eq!(activation::slope_gradient(&x, &dy, &[1]).values.values, [-6.0]);
}
