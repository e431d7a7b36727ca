//! What the errors of a convolution by transform are relative to. Where these give nothing, it must be
//! as accurate as the direct method: relative to each element's own terms.

use crate::testing::array::{Array, volume};
use crate::testing::case::ConvCase;
use crate::testing::inputs::Pass;

impl ConvCase {
    /// For each element of `y` or of `dx`: the largest magnitude of `source` in its window, times
    /// the sum of the magnitudes of its filter.
    pub(super) fn window_scales(
        &self,
        pass: Pass,
        source: &Array,
        weight: &Array,
    ) -> Option<Array> {
        let taps = volume(&weight.shape[2..]);
        let is_dead = |tap| weight.values.iter().skip(tap).step_by(taps).all(|&it| it == 0.0);
        if has_one_sign(weight) || (0..taps).any(is_dead) {
            return None;
        }
        let (shapes, is_forward) = (self.shapes(), pass == Pass::Forward);
        let mut windows = Array::zeros(if is_forward { &shapes.y } else { &shapes.x });
        let source = source.magnitudes();
        self.for_each_term(|i, _, k| {
            let (from, to) = if is_forward { (i, k) } else { (k, i) };
            windows.values[to] = windows.values[to].max(source.values[from]);
        });
        let mut filters = Array::zeros(&windows.shape[1..2]);
        let (rows, columns) = (weight.shape[0] / self.groups, weight.shape[1]);
        for (flat, magnitude) in weight.magnitudes().values.into_iter().enumerate() {
            let (row, column) = (flat / taps / columns, flat / taps % columns);
            let channel =
                if is_forward != self.transposed { row } else { row / rows * columns + column };
            filters.values[channel] += magnitude;
        }
        Some(windows.times(&filters.spread(&windows.shape, 1)))
    }

    /// For each element of the weight's gradient: the sum of its terms, with each factor replaced by
    /// the largest magnitude among its pixel's channels in the group.
    pub(super) fn tap_scales(&self, x: &Array, dy: &Array) -> Option<Array> {
        if has_one_sign(x) && has_one_sign(dy) {
            return None;
        }
        let ([x, dy], mut scales) =
            ([x, dy].map(|it| self.pixel_magnitudes(it)), Array::zeros(&self.weight_shape()));
        self.for_each_term(|i, j, k| scales.values[j] += x.values[i] * dy.values[k]);
        Some(scales)
    }

    fn pixel_magnitudes(&self, activations: &Array) -> Array {
        let (magnitudes, shape) = (activations.magnitudes(), &activations.shape);
        let (channels, pixels) = (shape[1] / self.groups, volume(&shape[2..]));
        let pixel = |flat: usize| flat / (channels * pixels) * pixels + flat % pixels;
        let mut largest = vec![0.0f64; shape[0] * self.groups * pixels];
        for (flat, &magnitude) in magnitudes.values.iter().enumerate() {
            largest[pixel(flat)] = largest[pixel(flat)].max(magnitude);
        }
        Array::from_fn(shape, |flat| largest[pixel(flat)])
    }
}

fn has_one_sign(array: &Array) -> bool {
    [1.0, -1.0].into_iter().any(|sign| !array.values.iter().any(|value| value * sign > 0.0))
}
