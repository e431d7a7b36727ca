//! The activations. All but PReLU are made from their rows in the table of operators.

use super::{Case, Operation, Shapes};
use crate::op::{self, operators};
use crate::testing::inputs::{Arrays, Inputs, Pass};
use crate::testing::reference::activation::{self, Reference};
use crate::testing::tolerance::{Sums, Tolerance};
use crate::{Backend, Element, Error, Layout, Nonlinearity, PRelu, ParamGrads, Result, TensorRef};

macro_rules! cases {
    ($($_name:ident: $Type:ident $({ $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $_needs:literal, case: $Case:ident $(, optional: [$($(#[$_option_doc:meta])* $option:ident = $default:expr,)+])? })?,)*) => {$($(
        #[doc = concat!("A [`", stringify!($Type), "`](op::", stringify!($Type), r#"). Its input is `"x"`."#)]
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $Case {
            /// The shape of `x`.
            pub shape: Vec<usize>,
            $($(/// The option of this name.
            pub $option: f64,)+)?
        }

        impl $Case {
            /// On an `x` of this shape, with the default options.
            pub fn new(shape: &[usize]) -> Self {
                Self::of(shape, op::$Type::new())
            }

            pub(crate) fn of(shape: &[usize], op::$Type { $($($option),+)? }: op::$Type) -> Self {
                Self { shape: shape.to_vec() $($(, $option)+)? }
            }

            /// The descriptor with these options.
            pub fn descriptor(&self) -> op::$Type {
                op::$Type { $($($option: self.$option),+)? }
            }
        }

        impl Case for $Case {}

        impl Operation for $Case {
            const HAS_KINKS: bool = op::$Type::HAS_KINKS;

            fn validate(&self) -> Result<()> {
                Nonlinearity::from(self.descriptor()).check()?;
                Layout::row_major(&self.shape).map(drop)
            }

            fn tensors(&self) -> Shapes {
                Shapes::new(&self.shape, &self.shape)
            }

            fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
                match pass {
                    Pass::Forward => self.descriptor().forward_of(&inputs["x"]),
                    _ => self.descriptor().backward_of(&inputs["x"], &inputs["dy"]),
                }
            }

            fn compute<T: Element, D: Backend>(
                &self,
                pass: Pass,
                inputs: &Inputs<T, D>,
                output: &mut TensorRef<T, D>,
            ) -> Result<()> {
                match pass {
                    Pass::Forward => self.descriptor().forward_into(&inputs["x"], output),
                    _ => self.descriptor().backward_into(&inputs["x"], &inputs["dy"], output),
                }
            }

            fn code(&self) -> (String, Vec<String>) {
                let changes = [Vec::new() $(, super::changes!(self, Self::new(&[]) $(, $option)+))?].concat();
                (format!("{}::new(&{:?})", stringify!($Case), self.shape), changes)
            }

            fn tolerance(&self, _: bool) -> Tolerance {
                Tolerance::Direct
            }
        }
    )?)*};
}

operators!(cases);

/// A [`PRelu`]. Its inputs are `"x"` and `"weight"`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PReluCase {
    /// The shape of `x`.
    pub shape: Vec<usize>,
    /// The shape of the weight: `[]`, `[1]` or `[channels]`.
    pub slopes: Vec<usize>,
}

impl PReluCase {
    /// On an `x` and a weight of these shapes.
    pub fn new(shape: &[usize], slopes: &[usize]) -> Self {
        Self { shape: shape.to_vec(), slopes: slopes.to_vec() }
    }
}

impl Case for PReluCase {}

impl Operation for PReluCase {
    const HAS_KINKS: bool = true;

    fn validate(&self) -> Result<()> {
        Layout::row_major(&self.shape)?;
        match self.slopes[..] {
            [] | [1] => Ok(()),
            [len] if self.shape.get(1) == Some(&len) => Ok(()),
            _ => Err(Error::shape("weight", "one slope, or one for each channel", &self.slopes)),
        }
    }

    fn tensors(&self) -> Shapes {
        Shapes::new(&self.shape, &self.shape).with("weight", &self.slopes, true)
    }

    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
        let (x, slopes) = (&inputs["x"], &inputs["weight"]);
        match pass {
            Pass::Forward => Sums::of(activation::prelu(x, slopes, 1)),
            Pass::InputGradient => Sums::of(activation::prelu_gradient(x, &inputs["dy"], slopes)),
            _ => activation::slope_gradient(x, &inputs["dy"], &self.slopes),
        }
    }

    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (prelu, x, slopes, grads) =
            (PRelu::new(), &inputs["x"], &inputs["weight"], ParamGrads::new());
        match pass {
            Pass::Forward => prelu.forward_into(x, slopes, output),
            Pass::InputGradient => prelu.backward_into(x, &inputs["dy"], slopes, grads, output),
            _ => prelu.backward_params_into(x, &inputs["dy"], slopes, grads.weight(output)),
        }
    }

    fn code(&self) -> (String, Vec<String>) {
        (format!("PReluCase::new(&{:?}, &{:?})", self.shape, self.slopes), Vec::new())
    }

    /// In `dy`, one would meet the zero that stands for a positive `x` in the weight's gradient.
    fn takes_special(&self, _: Pass) -> Option<&'static str> {
        Some("x")
    }
}
