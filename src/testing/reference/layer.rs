//! Convolution and linear. Each is a list of terms `y[k] += x[i] × weight[j]`, from which all three
//! passes follow.

use super::window::{batch_shape, touches};
use crate::Algorithm;
use crate::testing::array::{Array, volume};
use crate::testing::case::{Axis, ConvCase, LayerCase, LinearCase};
use crate::testing::inputs::Pass;
use crate::testing::tolerance::Sums;

/// The shapes of a layer's tensors.
pub struct LayerShapes {
    pub x: Vec<usize>,
    pub weight: Vec<usize>,
    pub y: Vec<usize>,
    pub channel_axis: usize,
}

impl LayerShapes {
    pub(crate) fn bias(&self) -> [usize; 1] {
        [self.y[self.channel_axis]]
    }
}

impl ConvCase {
    pub(crate) fn x_shape(&self) -> Vec<usize> {
        batch_shape(self.batch, self.inputs, &self.axes, |axis| axis.len)
    }

    pub(crate) fn weight_shape(&self) -> Vec<usize> {
        let Self { inputs, outputs, .. } = *self;
        let (rows, columns) = if self.transposed { (inputs, outputs) } else { (outputs, inputs) };
        batch_shape(rows, columns / self.groups, &self.axes, |axis| axis.kernel)
    }

    pub(crate) fn shapes(&self) -> LayerShapes {
        let output_len = |axis: &Axis| {
            if self.transposed { axis.uncropped() - axis.total_padding() } else { axis.positions() }
        };
        let y = batch_shape(self.batch, self.outputs, &self.axes, output_len);
        LayerShapes { x: self.x_shape(), weight: self.weight_shape(), y, channel_axis: 1 }
    }

    pub(super) fn for_each_term(&self, mut term: impl FnMut(usize, usize, usize)) {
        let LayerShapes { x, weight, y, .. } = self.shapes();
        // A transposed convolution has the terms of a plain one from `y` to `x`.
        let (image, result) = if self.transposed { (y, x) } else { (x, y) };
        let touches = touches(&self.axes, &image[2..], &result[2..]);
        let [pixels, taps, positions] = [&image, &weight, &result].map(|shape| volume(&shape[2..]));
        for sample in 0..self.batch {
            for filter in 0..weight[0] {
                let group = filter / (weight[0] / self.groups);
                for member in 0..weight[1] {
                    let channel = group * weight[1] + member;
                    for touch in &touches {
                        let i = (sample * image[1] + channel) * pixels + touch.pixel;
                        let j = (filter * weight[1] + member) * taps + touch.tap;
                        let k = (sample * result[1] + filter) * positions + touch.position;
                        if self.transposed { term(k, j, i) } else { term(i, j, k) }
                    }
                }
            }
        }
    }
}

impl LinearCase {
    pub(crate) fn shapes(&self) -> LayerShapes {
        LayerShapes {
            x: [&self.leading[..], &[self.inputs]].concat(),
            weight: vec![self.outputs, self.inputs],
            y: [&self.leading[..], &[self.outputs]].concat(),
            channel_axis: self.leading.len(),
        }
    }

    fn for_each_term(&self, mut term: impl FnMut(usize, usize, usize)) {
        let Self { inputs, outputs, .. } = *self;
        for row in 0..volume(&self.leading) {
            for output in 0..outputs {
                for input in 0..inputs {
                    term(row * inputs + input, output * inputs + input, row * outputs + output);
                }
            }
        }
    }
}

impl LayerCase {
    pub(crate) fn shapes(&self) -> LayerShapes {
        match self {
            Self::Conv(conv) => conv.shapes(),
            Self::Linear(linear) => linear.shapes(),
        }
    }

    pub(crate) fn for_each_term(&self, term: impl FnMut(usize, usize, usize)) {
        match self {
            Self::Conv(conv) => conv.for_each_term(term),
            Self::Linear(linear) => linear.for_each_term(term),
        }
    }

    /// The sums of one tensor's elements. `term` orders the indices of `x`, the weight and `y` as
    /// that tensor's, then those of the two `factors`.
    fn sums(
        &self,
        shape: &[usize],
        factors: [&Array; 2],
        term: impl Fn(usize, usize, usize) -> [usize; 3],
    ) -> Sums {
        let [(a, a_size), (b, b_size)] = factors.map(|factor| (factor, factor.magnitudes()));
        let (mut values, mut magnitudes) = (Array::zeros(shape), Array::zeros(shape));
        let mut counts = vec![0; volume(shape)];
        self.for_each_term(|i, j, k| {
            let [sum, i, j] = term(i, j, k);
            values.values[sum] += a.values[i] * b.values[j];
            magnitudes.values[sum] += a_size.values[i] * b_size.values[j];
            counts[sum] += 1;
        });
        Sums::new(values, magnitudes, counts.into_iter().max().unwrap_or(0))
    }

    /// `sums` with the scales of a transform, if the layer may use one and `scales` gives them.
    fn scaled(&self, sums: Sums, scales: impl Fn(&ConvCase) -> Option<Array>) -> Sums {
        match self {
            Self::Conv(conv) if conv.algorithm == Algorithm::Auto => {
                Sums { scales: scales(conv).unwrap_or(sums.scales), ..sums }
            }
            _ => sums,
        }
    }

    pub(crate) fn forward(&self, x: &Array, weight: &Array, bias: Option<&Array>) -> Sums {
        let LayerShapes { y, channel_axis, .. } = self.shapes();
        let sums = self.sums(&y, [x, weight], |i, j, k| [k, i, j]);
        let sums = self.scaled(sums, |conv| conv.window_scales(Pass::Forward, x, weight));
        match bias {
            Some(bias) => sums.plus(&bias.spread(&y, channel_axis)),
            None => sums,
        }
    }

    pub(crate) fn input_gradient(&self, dy: &Array, weight: &Array) -> Sums {
        let sums = self.sums(&self.shapes().x, [dy, weight], |i, j, k| [i, k, j]);
        self.scaled(sums, |conv| conv.window_scales(Pass::InputGradient, dy, weight))
    }

    pub(crate) fn weight_gradient(&self, x: &Array, dy: &Array) -> Sums {
        let sums = self.sums(&self.shapes().weight, [x, dy], |i, j, k| [j, i, k]);
        self.scaled(sums, |conv| conv.tap_scales(x, dy))
    }

    pub(crate) fn bias_gradient(&self, dy: &Array) -> Sums {
        Sums::along(dy, self.shapes().channel_axis)
    }
}
