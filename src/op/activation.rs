//! The activations that have no parameters, made from their rows in the table.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::check_shape;
use super::epilogue::Epilogue;
use super::kinds::{In, Out};
use crate::backend::{Activation, Backend};
use crate::device::Device;
use crate::element::Element;
use crate::error::Result;

macro_rules! activations {
    ($($name:ident: $Type:ident $({ $(#[$doc:meta])* gradient: $gradient:ident, needs_input: $_needs:literal, case: $_case:ident })?,)*) => {$($(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[must_use]
        pub struct $Type {}

        #[operator($name)]
        impl $Type {
            /// The activation.
            pub const fn new() -> Self {
                Self {}
            }

            /// Returns the activation of each element of `x`.
            #[pass(y = x.result_like(x.shape()), in_place = x)]
            fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
                check_shape("y", y.shape(), x.shape())?;
                device.map(Formula::$Type, &[x], &[], y)
            }

            /// Returns the gradient of `x`, given the output's.
            #[pass(dx = x.result_like(x.shape()), in_place = dy)]
            fn backward(&self, device: &impl Backend, x: In, dy: In, dx: Out) -> Result<()> {
                check_shape("dy", dy.shape(), x.shape())?;
                check_shape("dx", dx.shape(), x.shape())?;
                device.map(Formula::$gradient, &[dy, x], &[], dx)
            }
        }

        impl<T: Element, D: Device> Epilogue<'_, T, D> {
            #[doc = concat!("Applies [`", stringify!($Type), "`].")]
            pub fn $name(self) -> Self {
                Self { activation: Activation::of(Formula::$Type), ..self }
            }
        }
    )?)*};
}

operators!(activations);
