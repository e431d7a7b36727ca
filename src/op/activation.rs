//! The activations that have no tensors of their own, made from their rows in the table.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::check_shape;
use super::epilogue::Epilogue;
use super::kinds::{In, Out};
use crate::backend::{Backend, Nonlinearity, ScalarOrTensor};
use crate::device::Device;
use crate::element::Element;
use crate::error::{Error, Result};

/// Defines a descriptor. One with no options has an epilogue of its name.
macro_rules! descriptor {
    ($(#[$doc:meta])* $name:ident: $Type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[must_use]
        pub struct $Type {}

        impl<T: Element, D: Device> Epilogue<'_, T, D> {
            #[doc = concat!("Applies [`", stringify!($Type), "`].")]
            pub fn $name(self) -> Self {
                self.activation($Type::new())
            }
        }
    };
    ($(#[$doc:meta])* $name:ident: $Type:ident $($option:ident)+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[must_use]
        pub struct $Type {
            $(pub(crate) $option: f64,)+
        }
    };
}

macro_rules! activations {
    ($($name:ident: $Type:ident $({
        $(#[$doc:meta])* gradient: $gradient:ident, needs_input: $_needs:literal, case: $_case:ident
        $(, $optional:ident: [$($(#[$option_doc:meta])* $option:ident = $default:expr,)+])?
    })?,)*) => {$($(
        descriptor!($(#[$doc])* $name: $Type $($($option)+)?);

        impl From<$Type> for Nonlinearity {
            fn from($Type { $($($option),+)? }: $Type) -> Self {
                let [first, second, ..] = [$($($option,)+)? 0.0, 0.0];
                Self { formula: Formula::$Type, parameters: [first, second] }
            }
        }

        #[operator($name $(, $optional)?)]
        impl $Type {
            /// The activation, with PyTorch's defaults.
            pub const fn new() -> Self {
                Self { $($($option: $default),+)? }
            }

            $($($(#[$option_doc])*
            pub const fn $option(mut self, $option: f64) -> Self {
                self.$option = $option;
                self
            })+)?

            /// Returns the activation of each element of `x`.
            #[pass(y = x.result_like(x.shape()), in_place = x)]
            fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
                check_shape("y", y.shape(), x.shape())?;
                Nonlinearity::from(*self).apply(device, Formula::$Type, &[x], y)
            }

            /// Returns the gradient of `x`, given the output's.
            #[pass(dx = x.result_like(x.shape()), in_place = dy)]
            fn backward(&self, device: &impl Backend, x: In, dy: In, dx: Out) -> Result<()> {
                check_shape("dy", dy.shape(), x.shape())?;
                check_shape("dx", dx.shape(), x.shape())?;
                Nonlinearity::from(*self).apply(device, Formula::$gradient, &[dy, x], dx)
            }
        }
    )?)*};
}

operators!(activations);

impl Nonlinearity {
    /// Refuses options under which it would give no number.
    pub(crate) fn check(self) -> Result<Self> {
        let [first, second] = self.parameters;
        let (option, expected) = match self.formula {
            Formula::Clamp if first.is_nan() || second.is_nan() || first > second => {
                return Err(Error::option(
                    "clamp",
                    "min <= max",
                    format_args!("{first} and {second}"),
                ));
            }
            Formula::Softplus if second.is_nan() => {
                return Err(Error::option("threshold", "a number", second));
            }
            Formula::Softplus if first == 0.0 || !first.is_finite() => {
                ("beta", "a finite number other than zero")
            }
            Formula::LeakyRelu if !first.is_finite() => ("negative_slope", "a finite number"),
            Formula::Elu if !first.is_finite() => ("alpha", "a finite number"),
            _ => return Ok(self),
        };
        Err(Error::option(option, expected, first))
    }

    /// Applies its own formula or that of its gradient.
    fn apply(
        self,
        device: &impl Backend,
        formula: Formula,
        inputs: &[In],
        output: Out,
    ) -> Result<()> {
        let parameters = self.check()?.parameters.map(ScalarOrTensor::Scalar);
        device.map(formula, inputs, &parameters[..formula.parameters()], output)
    }
}
