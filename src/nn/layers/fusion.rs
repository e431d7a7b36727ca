//! What a container knows of its children, and what it asks of them.

use super::norm::Norm;
use crate::backend::{Backend, Nonlinearity};
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Parameter};

/// The part that a layer can play in a container.
pub(in crate::nn) enum Role<'a, T: Element, D: Backend> {
    Opaque,
    Fusing(&'a dyn Fusing<T, D>),
    /// Batch norm, with the number of spatial axes that it is for.
    Norm(&'a Norm<T, D>, usize),
    Activation(Fusible<'a, T, D>),
}

/// An activation that an epilogue can apply.
pub(in crate::nn) enum Fusible<'a, T: Element, D: Backend> {
    Function(Nonlinearity),
    PRelu(&'a Parameter<T, D>),
}

impl<T: Element, D: Backend> Fusible<'_, T, D> {
    pub fn learns(&self) -> bool {
        matches!(self, Self::PRelu(slopes) if slopes.is_trainable())
    }

    pub fn fits(&self, channels: usize) -> bool {
        match self {
            Self::Function(function) => function.check().is_ok(),
            Self::PRelu(slopes) => {
                slopes.value().is_ok_and(|slopes| [1, channels].contains(&slopes.layout().len()))
            }
        }
    }
}

/// A layer that can choose its output's layout, and may do the work of the layers after it.
pub(in crate::nn) trait Fusing<T: Element, D: Backend> {
    /// Its output's channels, if it can take on further work for an `x` of `rank` axes.
    fn fusible_channels(&self, _rank: usize) -> Option<usize> {
        None
    }

    fn forward_fused(
        &self,
        x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>>;
}

/// `activation(norm(layer(x)) + residual)`.
pub(in crate::nn) struct Fusion<'a, T: Element, D: Backend> {
    pub norm: Option<&'a Norm<T, D>>,
    pub residual: Option<&'a Activation<T, D>>,
    pub activation: Option<Fusible<'a, T, D>>,
    /// Whether the output stays within a container, where channels-last is wanted whatever `x` is.
    pub is_inner: bool,
}

impl<T: Element, D: Backend> Fusion<'_, T, D> {
    pub const NONE: Self = Self { norm: None, residual: None, activation: None, is_inner: false };
}
