//! Runs the steps of a container in turn, fusing those that a packed layer can take on.
//!
//! Each level of nesting has a frame of [`forward`] on the stack, so what would enlarge it is out of line.

use std::iter::Peekable;

use super::child::Child;
use super::fusion::{Fusion, Role};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::{Activation, Context, Key};
use crate::op::check_shape;
use crate::tensor::Layout;

pub(super) enum Step<'a, T: Element, D: Backend> {
    Child(&'a Child<T, D>),
    Add {
        other: &'a Activation<T, D>,
        /// The layer that made `other`, if any did.
        from: Option<&'a Child<T, D>>,
        /// The container's own.
        key: &'a Key,
    },
}

impl<'a, T: Element, D: Backend> Step<'a, T, D> {
    fn role(&self) -> Role<'a, T, D> {
        match self {
            Self::Child(child) => child.layer().role(),
            Self::Add { .. } => Role::Opaque,
        }
    }

    #[inline(never)]
    fn run(
        &self,
        x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        match (self, self.role()) {
            (_, Role::Fusing(layer)) => layer.forward_fused(x, fusion, cx),
            (Self::Child(child), _) => cx.pass_of_child(child, x),
            (Self::Add { other, key, .. }, _) => add(x, other, key, cx),
        }
    }

    fn naming(&self, error: Error) -> Error {
        if let Self::Child(child) = self { error.within(&child.name) } else { error }
    }
}

/// Takes `x` through the steps, channels-last on the way. Unless the output `is_inner` to another
/// container, it is row-major if `x` is.
pub(super) fn forward<'a, T: Element, D: Backend>(
    steps: impl Iterator<Item = Step<'a, T, D>>,
    mut x: Activation<T, D>,
    is_inner: bool,
    cx: &mut Context<T, D>,
) -> Result<Activation<T, D>> {
    let ends_row_major = !is_inner && !x.layout().is_channels_last();
    let mut steps = steps.peekable();
    while let Some(step) = steps.next() {
        let (rank, mut fusion) = (x.layout().rank(), Fusion::NONE);
        if let Role::Fusing(layer) = step.role()
            && let Some(channels) = layer.fusible_channels(rank)
        {
            fusion = fuse(&mut steps, rank, channels, cx);
        }
        fusion.is_inner = !ends_row_major || steps.peek().is_some();
        x = match step.run(x, fusion, cx) {
            Ok(y) => y,
            Err(error) => return Err(step.naming(error)),
        };
    }
    if ends_row_major { row_major(x, cx) } else { Ok(x) }
}

#[inline(never)]
fn add<T: Element, D: Backend>(
    x: Activation<T, D>,
    other: &Activation<T, D>,
    key: &Key,
    cx: &mut Context<T, D>,
) -> Result<Activation<T, D>> {
    if cx.is_streaming() {
        return cx
            .streamable(x, |x, cx| cx.histories.add_in_step(key, [x, other.clone()], &cx.memory));
    }
    check_shape("residual", other.shape(), x.shape())?;
    x + other
}

#[inline(never)]
fn row_major<T: Element, D: Backend>(
    x: Activation<T, D>,
    cx: &mut Context<T, D>,
) -> Result<Activation<T, D>> {
    if x.layout().is_row_major() {
        return Ok(x);
    }
    let layout = Layout::row_major(x.shape())?;
    cx.streamable(x, |x, _| x.laid_out(layout))
}

/// Takes from `steps` those that a layer can do itself, if its output has this rank and these
/// channels. One that would refuse that output is left to do so, and so is one that a gradient
/// must reach or cross: a fused step has none.
fn fuse<'a, T: Element, D: Backend>(
    steps: &mut Peekable<impl Iterator<Item = Step<'a, T, D>>>,
    rank: usize,
    channels: usize,
    cx: &Context<T, D>,
) -> Fusion<'a, T, D> {
    let norm = steps.next_if_map(|step| match step.role() {
        Role::Norm(norm, axes) if norm.folds(channels) && rank.max(3) == axes + 2 => Ok(norm),
        _ => Err(step),
    });
    let is_recording = cx.recording().is_some();
    // In a stream the two sides of a sum may be out of step.
    let residual = steps.next_if_map(|step| match step {
        Step::Add { other, from, .. }
            if !(cx.is_streaming() || is_recording && from.is_some_and(Child::learns)) =>
        {
            Ok(other)
        }
        _ => Err(step),
    });
    let activation = steps.next_if_map(|step| match step.role() {
        Role::Activation(activation)
            if activation.fits(channels) && !(is_recording && activation.learns()) =>
        {
            Ok(activation)
        }
        _ => Err(step),
    });
    Fusion { norm, residual, activation, is_inner: false }
}
