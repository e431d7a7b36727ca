//! What becomes of a kernel's sums: an epilogue, or the update of a gradient.

use monokern_formulas::Formula;

use crate::tensor::{Raw, RawMut};

/// An activation whose per-channel slopes, if any, are held as `S`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Activation<S> {
    #[default]
    Identity,
    Clamp(f64, f64),
    PRelu(S),
    /// Any other. It is too long for a register tile, and is applied to finished blocks.
    Function(Nonlinearity),
}

/// Any activation that has no tensors, as a value. Each converts into one.
///
/// ```
/// use monokern::{Elu, Nonlinearity, Silu};
///
/// let choices: [Nonlinearity; 2] = [Silu::new().into(), Elu::new().alpha(0.5).into()];
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nonlinearity {
    pub(crate) formula: Formula,
    /// Those that the formula does not take are zeros.
    pub(crate) parameters: [f64; 2],
}

impl<S> Activation<S> {
    pub fn of(function: Nonlinearity) -> Self {
        match function {
            Nonlinearity { formula: Formula::Relu, .. } => Self::Clamp(0.0, f64::INFINITY),
            Nonlinearity { formula: Formula::Clamp, parameters: [min, max] } => {
                Self::Clamp(min, max)
            }
            _ => Self::Function(function),
        }
    }

    pub fn map<R>(self, convert: impl FnOnce(S) -> R) -> Activation<R> {
        match self {
            Self::Identity => Activation::Identity,
            Self::Clamp(min, max) => Activation::Clamp(min, max),
            Self::PRelu(slopes) => Activation::PRelu(convert(slopes)),
            Self::Function(function) => Activation::Function(function),
        }
    }
}

/// An epilogue on raw views. Once checked, the bias and the slopes have one value for each output channel.
#[derive(Clone, Copy, Default)]
pub(crate) struct RawEpilogue<'a> {
    pub bias: Option<Raw<'a>>,
    pub residual: Option<Raw<'a>>,
    pub activation: Activation<Raw<'a>>,
}

/// How a gradient is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Update {
    pub scale: f64,
    pub accumulate: bool,
}

impl Update {
    pub const STORE: Self = Self { scale: 1.0, accumulate: false };
}

pub(crate) struct RawGrads<'a> {
    pub weight: Option<RawMut<'a>>,
    pub bias: Option<RawMut<'a>>,
    pub update: Update,
}
