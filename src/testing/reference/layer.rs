//! Convolution and linear. Each is a list of terms `y[k] += x[i] × weight[j]`, from which all three
//! passes follow.

use super::window::{batch_shape, touches};
use crate::testing::array::{Array, volume};
use crate::testing::case::{Axis, ConvCase, LayerCase, LinearCase};

/// The shapes of a layer's tensors.
pub struct Shapes {
    pub x: Vec<usize>,
    pub weight: Vec<usize>,
    pub y: Vec<usize>,
    pub channel_axis: usize,
}

impl Shapes {
    pub fn bias(&self) -> [usize; 1] {
        [self.y[self.channel_axis]]
    }
}

impl ConvCase {
    pub fn shapes(&self) -> Shapes {
        let Self { batch, inputs, outputs, groups, ref axes, transposed, .. } = *self;
        let (rows, columns) = if transposed { (inputs, outputs) } else { (outputs, inputs) };
        let output_len = |axis: &Axis| {
            if transposed { axis.uncropped() - axis.total_padding() } else { axis.positions() }
        };
        Shapes {
            x: batch_shape(batch, inputs, axes, |axis| axis.len),
            weight: batch_shape(rows, columns / groups, axes, |axis| axis.kernel),
            y: batch_shape(batch, outputs, axes, output_len),
            channel_axis: 1,
        }
    }

    fn for_each_term(&self, mut term: impl FnMut(usize, usize, usize)) {
        let Shapes { x, weight, y, .. } = self.shapes();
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
    pub fn shapes(&self) -> Shapes {
        Shapes {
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
    pub fn shapes(&self) -> Shapes {
        match self {
            Self::Conv(conv) => conv.shapes(),
            Self::Linear(linear) => linear.shapes(),
        }
    }

    fn for_each_term(&self, term: impl FnMut(usize, usize, usize)) {
        match self {
            Self::Conv(conv) => conv.for_each_term(term),
            Self::Linear(linear) => linear.for_each_term(term),
        }
    }

    /// The output, without the bias.
    pub fn forward(&self, x: &Array, weight: &Array) -> Array {
        let mut y = Array::zeros(&self.shapes().y);
        self.for_each_term(|i, j, k| y.values[k] += x.values[i] * weight.values[j]);
        y
    }

    pub fn input_gradient(&self, dy: &Array, weight: &Array) -> Array {
        let mut dx = Array::zeros(&self.shapes().x);
        self.for_each_term(|i, j, k| dx.values[i] += dy.values[k] * weight.values[j]);
        dx
    }

    pub fn weight_gradient(&self, x: &Array, dy: &Array) -> Array {
        let mut dweight = Array::zeros(&self.shapes().weight);
        self.for_each_term(|i, j, k| dweight.values[j] += x.values[i] * dy.values[k]);
        dweight
    }

    pub fn bias_gradient(&self, dy: &Array) -> Array {
        dy.sums_along(self.shapes().channel_axis)
    }
}
