//! The uneven values that convolutions meet in real data.

use super::array::{Array, unravel, volume};
use super::random::Random;
use super::setup::{Setup, Values};
use crate::DType;

/// Reshapes the random `values` of a convolution's input of this name, as `setup` asks.
pub(crate) fn reshape(name: &str, values: Array, setup: Setup) -> Array {
    let shape = &values.shape;
    if name == "bias" || values.values.is_empty() {
        return values;
    }
    // Each input gets the same choices, so that a hole in `dy` lies over an outlier in `x`.
    let mut random = Random::new(setup.seed);
    let outlier = match setup.dtype {
        DType::F16 => random.pick(&[30.0, -9999.0]),
        _ => random.pick(&[12.0, 30.0, -9999.0, 1e8]),
    };
    let quiet = random.pick(&[0.0, 0.0, 1e-5, 0.02, 0.1]);
    let (is_whole_pixel, is_in_every_sample) = (random.coin(), random.coin());
    let centre = Vec::from_iter(shape.iter().map(|&len| random.below(1024) * len / 1024));
    let (radius, has_masked_taps) = (1 + random.below(4), random.coin());

    let (pixels, flat_centre) = (volume(&shape[2..]), ravel(&shape[2..], &centre[2..]));
    Array::from_fn(shape, |flat| {
        let (index, value) = (unravel(shape, flat), values.values[flat]);
        let distance = (2..shape.len()).map(|axis| index[axis].abs_diff(centre[axis])).max();
        let is_chosen = is_in_every_sample || index[0] == centre[0];
        let is_in_hole = is_chosen && distance <= Some(radius);
        let is_outlier =
            is_chosen && distance == Some(0) && (is_whole_pixel || index[1] == centre[1]);
        match (setup.values, name) {
            (Values::Outliers, "x" | "dy") | (Values::Masks, "x") if is_outlier => outlier,
            (Values::Silence, "x" | "dy") if is_chosen && flat % pixels < flat_centre => {
                value * quiet
            }
            (Values::Holes, "x" | "dy") | (Values::Masks, "dy") if is_in_hole => 0.0,
            (Values::Masks, "weight") if has_masked_taps && flat % pixels >= pixels.div_ceil(2) => {
                0.0
            }
            // Sparse activations and weights of many scales make some sums tiny or zero.
            (Values::OneSign, "weight") => value.powi(8),
            (Values::OneSign, _) => (value - 0.5).max(0.0),
            _ => value,
        }
    })
}

fn ravel(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |flat, (len, index)| flat * len + index)
}
