//! ReLU and PReLU. The slopes are one value, or one for each index of `axis`.

use crate::testing::array::{Array, sum};
use crate::testing::tolerance::Sums;

pub fn relu(x: &Array) -> Array {
    x.map(|x| if x < 0.0 { 0.0 } else { x })
}

pub fn relu_gradient(x: &Array, dy: &Array) -> Array {
    x.zip(dy, |x, dy| if x <= 0.0 { 0.0 } else { dy })
}

pub fn prelu(x: &Array, slopes: &Array, axis: usize) -> Array {
    x.zip(&derivative(x, slopes, axis), |x, derivative| x * derivative)
}

pub fn prelu_gradient(x: &Array, dy: &Array, slopes: &Array) -> Array {
    dy.zip(&derivative(x, slopes, 1), |dy, derivative| dy * derivative)
}

pub fn slope_gradient(x: &Array, dy: &Array, slopes: &[usize]) -> Sums {
    let terms = x.zip(dy, |x, dy| if x > 0.0 { 0.0 } else { x * dy });
    match slopes {
        [] | [1] => Sums::through(terms.values.len(), [&terms], |[terms]| {
            Array::new(slopes, [sum(terms.values.iter().copied())])
        }),
        _ => Sums::along(&terms, 1),
    }
}

fn derivative(x: &Array, slopes: &Array, axis: usize) -> Array {
    x.zip(&slopes.spread(&x.shape, axis), |x, slope| if x > 0.0 { 1.0 } else { slope })
}
