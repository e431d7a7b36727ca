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
    /// Any unary formula. It is too long for a register tile, and is applied to finished blocks.
    Formula(Formula),
}

impl<S> Activation<S> {
    pub fn of(formula: Formula) -> Self {
        if formula == Formula::Relu {
            Self::Clamp(0.0, f64::INFINITY)
        } else {
            Self::Formula(formula)
        }
    }

    pub fn map<R>(self, convert: impl FnOnce(S) -> R) -> Activation<R> {
        match self {
            Self::Identity => Activation::Identity,
            Self::Clamp(min, max) => Activation::Clamp(min, max),
            Self::PRelu(slopes) => Activation::PRelu(convert(slopes)),
            Self::Formula(formula) => Activation::Formula(formula),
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
