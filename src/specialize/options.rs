//! The descriptors' options as `const fn`s, which their `impl Into<PerAxis>` arguments cannot be.

use super::declaration::{Declaration, Valid};
use super::norm::NormOptions;
use crate::const_error::{ConstError, ConstResult, attempt};
use crate::op::{self, ConvOrLinear, PerAxis, check_weight_size};
use crate::tensor::Layout;

/// `Into<PerAxis>` at compile time.
#[derive(Debug)]
pub struct Axes<T>(pub T);

impl Axes<usize> {
    pub const fn get(self) -> PerAxis {
        PerAxis::all(self.0)
    }
}

impl<const N: usize> Axes<[usize; N]> {
    pub const fn get(self) -> PerAxis {
        PerAxis::each(&self.0)
    }
}

#[derive(Debug)]
pub struct Conv(op::Conv);

impl Conv {
    pub const DEFAULT: Self = Self(op::Conv::new());

    pub const fn stride(mut self, stride: PerAxis) -> Self {
        self.0.placement.stride = stride;
        self
    }

    pub const fn dilation(mut self, dilation: PerAxis) -> Self {
        self.0.placement.dilation = dilation;
        self
    }

    pub const fn padding(self, padding: PerAxis) -> Self {
        self.asymmetric_padding(padding, padding)
    }

    pub const fn asymmetric_padding(self, begin: PerAxis, end: PerAxis) -> Self {
        Self(self.0.padded(begin, end))
    }

    pub const fn same_padding(self) -> Self {
        Self(self.0.same_padding())
    }

    pub const fn groups(self, groups: usize) -> Self {
        Self(self.0.groups(groups))
    }

    pub const fn transposed(self, transposed: bool) -> Self {
        Self(self.0.transposed(transposed))
    }

    pub const fn output_padding(mut self, output_padding: PerAxis) -> Self {
        self.0.output_padding = output_padding;
        self
    }

    pub const fn declare(mut self, x: &[usize], weight: &[usize]) -> Declaration<LayerOptions> {
        // The time that a transform and its guard take depends on the values.
        self.0.algorithm = crate::Algorithm::Direct;
        Declaration(resolve(ConvOrLinear::Conv(self.0), x, weight))
    }
}

#[derive(Debug)]
pub struct Linear(op::Linear);

impl Linear {
    pub const DEFAULT: Self = Self(op::Linear::new());

    pub const fn declare(self, x: &[usize], weight: &[usize]) -> Declaration<LayerOptions> {
        Declaration(resolve(ConvOrLinear::Linear(self.0), x, weight))
    }
}

/// How a convolution or a linear layer was declared.
#[derive(Clone, Copy, Debug)]
pub struct LayerOptions(pub(super) ConvOrLinear);

const fn resolve(
    layer: ConvOrLinear,
    x: &[usize],
    weight: &[usize],
) -> ConstResult<Valid<LayerOptions>> {
    let (x, weight) = (attempt!(occupied("x", x)), attempt!(occupied("weight", weight)));
    let (_, y) = attempt!(layer.resolve(x.shape(), weight.shape()));
    attempt!(check_weight_size(&weight));
    Ok(Valid { op: LayerOptions(layer), x, weight, y })
}

#[derive(Debug)]
pub struct BatchNorm(NormOptions);

impl BatchNorm {
    pub const DEFAULT: Self = Self(NormOptions { norm: op::BatchNorm::new(), training: false });

    pub const fn eps(self, eps: f64) -> Self {
        Self(NormOptions { norm: self.0.norm.eps(eps), ..self.0 })
    }

    pub const fn momentum(self, momentum: f64) -> Self {
        Self(NormOptions { norm: self.0.norm.momentum(momentum), ..self.0 })
    }

    pub const fn training(self, training: bool) -> Self {
        Self(NormOptions { training, ..self.0 })
    }

    pub const fn declare(self, x: &[usize]) -> Declaration<NormOptions> {
        Declaration(self.resolve(x))
    }

    const fn resolve(self, x: &[usize]) -> ConstResult<Valid<NormOptions>> {
        let x = attempt!(occupied("x", x));
        let channels = attempt!(self.0.norm.check(x.shape()));
        // Its sums are kept in one level, where longer ones would drift.
        if x.len() / channels > 1 << 22 {
            let message = "expected at most 2^22 values in each channel, got shape []";
            return Err(ConstError::too_large("x", message, x.shape()));
        }
        if self.0.training {
            attempt!(op::BatchNorm::check_training(x.shape()));
        }
        Ok(Valid { op: self.0, x, weight: Layout::dense(&[channels]), y: x })
    }
}

/// The layout of a declared tensor, which must have elements.
const fn occupied(argument: &'static str, shape: &[usize]) -> ConstResult<Layout> {
    match Layout::checked(shape) {
        Ok(layout) if !layout.is_empty() => Ok(layout),
        Ok(_) => Err(ConstError::shape(argument, "expected no empty axis, got shape []", shape)),
        Err(mut error) => {
            error.argument = argument;
            Err(error)
        }
    }
}
