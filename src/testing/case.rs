//! Operations as plain data, and the descriptors that they stand for.

use crate::{Algorithm, AvgPool, BatchNorm, Conv, MaxPool, Unfold};

/// One spatial axis of `x`, and the window along it.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    pub output_padding: usize,
}

impl Axis {
    pub fn new(len: usize, kernel: usize) -> Self {
        Self { len, kernel, stride: 1, dilation: 1, padding: [0, 0], output_padding: 0 }
    }

    pub fn padded(self, padding: usize) -> Self {
        Self { padding: [padding; 2], ..self }
    }

    pub fn strided(self, stride: usize) -> Self {
        Self { stride, ..self }
    }
}

/// One figure from each axis.
pub fn each(axes: &[Axis], figure: impl Fn(&Axis) -> usize) -> Vec<usize> {
    axes.iter().map(figure).collect()
}

#[derive(Clone, Debug)]
pub struct ConvCase {
    pub batch: usize,
    /// The channels of `x`, in all groups together.
    pub inputs: usize,
    /// The channels of `y`, in all groups together.
    pub outputs: usize,
    pub groups: usize,
    pub axes: Vec<Axis>,
    /// Whether the descriptor asks for "same" padding, which the axes then spell out.
    pub same_padding: bool,
    pub transposed: bool,
    pub bias: bool,
    pub algorithm: Algorithm,
}

impl ConvCase {
    /// One group, a bias, and [`Algorithm::Auto`].
    pub fn new(batch: usize, inputs: usize, outputs: usize, axes: &[Axis]) -> Self {
        Self {
            batch,
            inputs,
            outputs,
            groups: 1,
            axes: axes.to_vec(),
            same_padding: false,
            transposed: false,
            bias: true,
            algorithm: Algorithm::Auto,
        }
    }

    pub fn descriptor(&self) -> Conv {
        let conv = Conv::new()
            .stride(&*each(&self.axes, |axis| axis.stride))
            .dilation(&*each(&self.axes, |axis| axis.dilation))
            .output_padding(&*each(&self.axes, |axis| axis.output_padding))
            .groups(self.groups)
            .transposed(self.transposed)
            .algorithm(self.algorithm);
        let [begin, end] = [0, 1].map(|side| each(&self.axes, |axis| axis.padding[side]));
        if self.same_padding {
            conv.same_padding()
        } else {
            conv.asymmetric_padding(&*begin, &*end)
        }
    }
}

#[derive(Clone, Debug)]
pub struct LinearCase {
    pub leading: Vec<usize>,
    pub inputs: usize,
    pub outputs: usize,
    pub bias: bool,
}

impl LinearCase {
    /// A layer with a bias.
    pub fn new(leading: &[usize], inputs: usize, outputs: usize) -> Self {
        Self { leading: leading.to_vec(), inputs, outputs, bias: true }
    }
}

/// A layer with weights, in all its passes.
#[derive(Clone, Debug)]
pub enum LayerCase {
    Conv(ConvCase),
    Linear(LinearCase),
}

/// Evaluates `$body` with `$layer` bound to the `Conv` or `Linear` of a [`LayerCase`].
macro_rules! with_descriptor {
    ($case:expr, |$layer:ident| $body:expr) => {
        match $case {
            LayerCase::Conv(conv) => {
                let $layer = conv.descriptor();
                $body
            }
            LayerCase::Linear(_) => {
                let $layer = $crate::Linear::new();
                $body
            }
        }
    };
}
pub(super) use with_descriptor;

#[derive(Clone, Debug)]
pub struct NormCase {
    pub shape: Vec<usize>,
    pub training: bool,
    pub weight: bool,
    pub bias: bool,
    pub eps: f64,
    pub momentum: f64,
    /// `x` is `centre + spread × value`.
    pub centre: f64,
    pub spread: f64,
}

impl NormCase {
    /// Affine, on values around zero.
    pub fn training(shape: &[usize]) -> Self {
        Self {
            shape: shape.to_vec(),
            training: true,
            weight: true,
            bias: true,
            eps: 1e-5,
            momentum: 0.25,
            centre: 0.0,
            spread: 1.0,
        }
    }

    pub fn descriptor(&self) -> BatchNorm {
        BatchNorm::new().eps(self.eps).momentum(self.momentum)
    }
}

#[derive(Clone, Debug)]
pub struct ReluCase {
    pub shape: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct PReluCase {
    pub shape: Vec<usize>,
    /// The weight's shape: `[]`, `[1]` or `[channels]`.
    pub slopes: Vec<usize>,
}

/// The axes have no dilation, and the same padding at both ends.
#[derive(Clone, Debug)]
pub struct PoolCase {
    pub batch: usize,
    pub channels: usize,
    pub axes: Vec<Axis>,
    pub ceil_mode: bool,
    pub count_include_pad: bool,
    pub divisor: Option<usize>,
}

impl PoolCase {
    pub fn new(batch: usize, channels: usize, axes: &[Axis]) -> Self {
        let axes = axes.to_vec();
        Self { batch, channels, axes, ceil_mode: false, count_include_pad: true, divisor: None }
    }

    pub fn descriptor(&self) -> AvgPool {
        let pool = AvgPool::new(&*each(&self.axes, |axis| axis.kernel))
            .stride(&*each(&self.axes, |axis| axis.stride))
            .padding(&*each(&self.axes, |axis| axis.padding[0]))
            .ceil_mode(self.ceil_mode)
            .count_include_pad(self.count_include_pad);
        self.divisor.map_or(pool, |divisor| pool.divisor_override(divisor))
    }
}

/// The axes have the same padding at both ends.
#[derive(Clone, Debug)]
pub struct MaxPoolCase {
    pub batch: usize,
    pub channels: usize,
    pub axes: Vec<Axis>,
    pub ceil_mode: bool,
}

impl MaxPoolCase {
    pub fn new(batch: usize, channels: usize, axes: &[Axis]) -> Self {
        Self { batch, channels, axes: axes.to_vec(), ceil_mode: false }
    }

    pub fn descriptor(&self) -> MaxPool {
        MaxPool::new(&*each(&self.axes, |axis| axis.kernel))
            .stride(&*each(&self.axes, |axis| axis.stride))
            .dilation(&*each(&self.axes, |axis| axis.dilation))
            .padding(&*each(&self.axes, |axis| axis.padding[0]))
            .ceil_mode(self.ceil_mode)
    }
}

#[derive(Clone, Debug)]
pub struct UnfoldCase {
    pub batch: usize,
    pub channels: usize,
    pub axes: Vec<Axis>,
}

impl UnfoldCase {
    pub fn descriptor(&self) -> Unfold {
        let [begin, end] = [0, 1].map(|side| each(&self.axes, |axis| axis.padding[side]));
        Unfold::new(&*each(&self.axes, |axis| axis.kernel))
            .stride(&*each(&self.axes, |axis| axis.stride))
            .dilation(&*each(&self.axes, |axis| axis.dilation))
            .asymmetric_padding(&*begin, &*end)
    }
}

#[derive(Clone, Debug)]
pub struct AddCase {
    pub shape: Vec<usize>,
    pub scales: [f64; 2],
}

/// Copies into each element type.
#[derive(Clone, Debug)]
pub struct CopyCase {
    pub shape: Vec<usize>,
}
