//! Convolution and linear.

use super::axis::{self, Axis, each};
use super::{Case, Operation, Shapes, changes};
use crate::testing::array::Array;
use crate::testing::fault::Fault;
use crate::testing::inputs::{Arrays, Inputs, Pass};
use crate::testing::tolerance::{Sums, Tolerance};
use crate::testing::{Setup, Values, uneven};
use crate::{Algorithm, Backend, Conv, Element, Error, Linear, ParamGrads, Result, TensorRef};

/// A [`Conv`]. Its inputs are `"x"`, `"weight"` and perhaps `"bias"`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConvCase {
    /// The number of images.
    pub batch: usize,
    /// The channels of `x`, in all groups together.
    pub inputs: usize,
    /// The channels of `y`, in all groups together.
    pub outputs: usize,
    /// The number of groups.
    pub groups: usize,
    /// One to three spatial axes.
    pub axes: Vec<Axis>,
    /// Whether the descriptor asks for "same" padding. The axes spell it out either way.
    pub same_padding: bool,
    /// Whether it is a transposed convolution.
    pub transposed: bool,
    /// Whether there is a bias.
    pub bias: bool,
    /// [`Algorithm::Auto`] allows the larger error of a transform method.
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

    /// The descriptor with these options.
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

/// A [`Linear`]. Its inputs are `"x"`, `"weight"` and perhaps `"bias"`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LinearCase {
    /// The axes before the features.
    pub leading: Vec<usize>,
    /// The features of `x`.
    pub inputs: usize,
    /// The features of `y`.
    pub outputs: usize,
    /// Whether there is a bias.
    pub bias: bool,
}

impl LinearCase {
    /// A layer with a bias.
    pub fn new(leading: &[usize], inputs: usize, outputs: usize) -> Self {
        Self { leading: leading.to_vec(), inputs, outputs, bias: true }
    }
}

/// Either layer, for what they share.
#[derive(Clone, Debug)]
pub(crate) enum LayerCase {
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
#[cfg(test)]
pub(crate) use with_descriptor;

/// The methods of [`Operation`] that are the same for both layers.
macro_rules! layer_operation {
    ($variant:ident) => {
        fn tensors(&self) -> Shapes {
            let shapes = self.shapes();
            let tensors = Shapes::new(&shapes.x, &shapes.y).with("weight", &shapes.weight, true);
            tensors.with("bias", &shapes.bias(), self.bias)
        }

        fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
            let (layer, x, weight) =
                (LayerCase::$variant(self.clone()), &inputs["x"], &inputs["weight"]);
            match pass {
                Pass::Forward => layer.forward(x, weight, inputs.get("bias")),
                Pass::InputGradient => layer.input_gradient(&inputs["dy"], weight),
                Pass::WeightGradient => layer.weight_gradient(x, &inputs["dy"]),
                Pass::BiasGradient => layer.bias_gradient(&inputs["dy"]),
            }
        }

        fn compute<T: Element, D: Backend>(
            &self,
            pass: Pass,
            inputs: &Inputs<T, D>,
            output: &mut TensorRef<T, D>,
        ) -> Result<()> {
            let (x, weight, grads) = (&inputs["x"], &inputs["weight"], ParamGrads::new());
            with_descriptor!(LayerCase::$variant(self.clone()), |layer| match pass {
                Pass::Forward => layer.forward_into(x, weight, inputs.get("bias"), output),
                Pass::InputGradient => layer.backward_input_into(&inputs["dy"], weight, output),
                Pass::WeightGradient =>
                    layer.backward_params_into(x, &inputs["dy"], grads.weight(output)),
                Pass::BiasGradient =>
                    layer.backward_params_into(x, &inputs["dy"], grads.bias(output)),
            })
        }
    };
}

impl Case for ConvCase {}

impl Operation for ConvCase {
    layer_operation!(Conv);

    fn validate(&self) -> Result<()> {
        if self.groups == 0 || self.inputs % self.groups + self.outputs % self.groups > 0 {
            return Err(Error::option("groups", "a divisor of both channel counts", self.groups));
        }
        self.descriptor().output_shape(&self.x_shape(), &self.weight_shape())?;
        axis::check_axes(
            &self.axes,
            |axis| if self.same_padding { axis.same_padded() } else { axis },
        )
    }

    fn code(&self) -> (String, Vec<String>) {
        let Self { batch, inputs, outputs, ref axes, .. } = *self;
        let default = Self::new(batch, inputs, outputs, axes);
        (
            format!("ConvCase::new({batch}, {inputs}, {outputs}, {})", axis::code(axes)),
            changes!(self, default, groups, same_padding, transposed, bias, algorithm "monokern::Algorithm::"),
        )
    }

    fn tolerance(&self, are_integers: bool) -> Tolerance {
        match self.algorithm {
            Algorithm::Auto => Tolerance::Transform,
            Algorithm::Direct if are_integers => Tolerance::Exact,
            Algorithm::Direct => Tolerance::Direct,
        }
    }

    fn values(&self, name: &str, values: Array, setup: Setup) -> Array {
        uneven::reshape(name, values, setup)
    }

    /// The other operand of a weight's gradient meets the padding, as a weight does going forward.
    fn takes_special(&self, pass: Pass) -> Option<&'static str> {
        let slides_over_x =
            pass == Pass::Forward || (pass == Pass::WeightGradient && !self.transposed);
        Some(if slides_over_x { "x" } else { "dy" })
    }

    fn spoil_option(&mut self, fault: Fault) -> Option<()> {
        match (fault, self.axes.last_mut()?) {
            (Fault::Groups, _) if self.inputs > 0 => self.groups = self.inputs + 1,
            // The weight gives the kernel, so only a dilation can widen the window.
            (Fault::WindowTooLarge, axis) if axis.kernel > 1 && !self.transposed => {
                (axis.dilation, self.same_padding) = (axis.len + axis.total_padding(), false);
            }
            (Fault::WindowTooLarge, _) => return None,
            _ => axis::spoil(&mut self.axes, fault)?,
        }
        Some(())
    }
}

impl Case for LinearCase {}

impl Operation for LinearCase {
    layer_operation!(Linear);

    fn validate(&self) -> Result<()> {
        let shapes = self.shapes();
        crate::Layout::row_major(&shapes.weight)?;
        Linear::new().output_shape(&shapes.x, &shapes.weight).map(drop)
    }

    fn code(&self) -> (String, Vec<String>) {
        let Self { ref leading, inputs, outputs, .. } = *self;
        let constructor = format!("LinearCase::new(&{leading:?}, {inputs}, {outputs})");
        (constructor, changes!(self, Self::new(leading, inputs, outputs), bias))
    }

    fn channel_axis(&self) -> usize {
        self.leading.len()
    }

    /// Errors that do not cancel, as those of truncation, show only on terms of one sign.
    fn values(&self, _name: &str, values: Array, setup: Setup) -> Array {
        if setup.values == Values::OneSign { values.magnitudes() } else { values }
    }
}
