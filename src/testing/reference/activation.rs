//! ReLU and PReLU. The slopes are one value, or one for each index of `axis`.

use crate::testing::array::{Array, sum};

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

/// What the slopes multiply.
pub fn negative_part(x: &Array) -> Array {
    x.map(|x| if x > 0.0 { 0.0 } else { x })
}

pub fn slope_gradient(negative_part: &Array, dy: &Array, slopes: &[usize]) -> Array {
    let terms = negative_part.zip(dy, |x, dy| x * dy);
    match slopes {
        [] | [1] => Array::new(slopes, [sum(terms.values)]),
        _ => terms.sums_along(1),
    }
}

fn derivative(x: &Array, slopes: &Array, axis: usize) -> Array {
    x.zip(&slopes.spread(&x.shape, axis), |x, slope| if x > 0.0 { 1.0 } else { slope })
}
