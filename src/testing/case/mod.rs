//! Operations as plain data: their shapes and options, and what the harness must know of each.

mod activation;
mod axis;
mod layer;
mod layer_norm;
mod norm;
mod sliding;

use std::fmt::Debug;

pub use activation::*;
pub use axis::Axis;
pub(crate) use axis::each;
pub(crate) use layer::LayerCase;
#[cfg(test)]
pub(crate) use layer::with_descriptor;
pub use layer::{ConvCase, LinearCase};
pub use layer_norm::LayerNormCase;
pub use norm::BatchNormCase;
pub use sliding::{AvgPoolCase, MaxPoolCase, UnfoldCase};

use super::array::Array;
use super::fault::Fault;
use super::inputs::{Arrays, Inputs, Pass, find};
use super::setup::Setup;
use super::tolerance::{Sums, Tolerance};
use crate::{Backend, Element, Error, ErrorKind, Result, TensorRef};

/// An operation with its shapes and options. The trait is sealed.
///
/// Each case names its inputs. It has a forward pass, and a gradient for each of `"x"`, `"weight"`
/// and `"bias"` that is among them. All the tensors of a call have one element type.
#[expect(private_bounds, reason = "sealed")]
pub trait Case: Operation + Clone + Debug + 'static {}

pub(crate) trait Operation: Clone {
    /// Whether the derivative jumps where an element of `x` is zero, or equals another.
    const HAS_KINKS: bool = false;

    /// Refuses a case that the reference cannot compute. The methods that give shapes or results
    /// rely on this.
    fn validate(&self) -> Result<()>;

    fn tensors(&self) -> Shapes;

    /// The reference's result.
    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums;

    /// A backend's result.
    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()>;

    /// The call of a constructor, and the assignments to fields, that make this case.
    fn code(&self) -> (String, Vec<String>);

    /// `are_integers` says whether all inputs are small integers.
    fn tolerance(&self, are_integers: bool) -> Tolerance {
        if are_integers { Tolerance::Exact } else { Tolerance::Direct }
    }

    /// Turns values around zero into some that suit the input of this name.
    fn values(&self, _name: &str, values: Array, _setup: Setup) -> Array {
        values
    }

    /// The input in which a non-finite value has a specified effect on `pass`.
    fn takes_special(&self, pass: Pass) -> Option<&'static str> {
        Some(if pass == Pass::Forward { "x" } else { "dy" })
    }

    fn channel_axis(&self) -> usize {
        1
    }

    /// Gives an option the fault, if there is such an option.
    fn spoil_option(&mut self, _fault: Fault) -> Option<()> {
        None
    }

    /// The same case, with curves gentle enough for finite differences.
    fn smoothed(&self) -> Self {
        self.clone()
    }
}

/// The shapes of a case, if it is valid and small enough for the reference.
pub(crate) fn validated(case: &impl Case) -> Result<Shapes> {
    case.validate()?;
    let shapes = case.tensors();
    // An empty tensor may have other axes that are too long to walk.
    let size =
        |shape: &[usize]| shape.iter().fold(1usize, |size, &len| size.saturating_mul(len.max(1)));
    let too_large = shapes.inputs_of(Pass::InputGradient).find(|(_, shape)| size(shape) > 1 << 24);
    if let Some((name, shape)) = too_large {
        let (expected, got) =
            ("at most 2^24 elements, for the reference", format!("shape {shape:?}"));
        return Err(Error::new(
            ErrorKind::TooLarge,
            if name == "dy" { "y" } else { name },
            expected,
            got,
        ));
    }
    Ok(shapes)
}

/// The shapes of a forward pass's tensors.
pub(crate) struct Shapes {
    inputs: Vec<(&'static str, Vec<usize>)>,
    pub y: Vec<usize>,
}

impl Shapes {
    fn new(x: &[usize], y: &[usize]) -> Self {
        Self { inputs: vec![("x", x.to_vec())], y: y.to_vec() }
    }

    fn with(mut self, name: &'static str, shape: &[usize], is_present: bool) -> Self {
        self.inputs.extend(is_present.then(|| (name, shape.to_vec())));
        self
    }

    pub fn input_mut(&mut self, name: &str) -> Option<&mut Vec<usize>> {
        self.inputs.iter_mut().find(|(known, _)| *known == name).map(|(_, shape)| shape)
    }

    pub fn inputs_of(&self, pass: Pass) -> impl Iterator<Item = (&'static str, &[usize])> {
        let dy = (pass != Pass::Forward).then_some(("dy", &self.y[..]));
        self.inputs.iter().map(|(name, shape)| (*name, &shape[..])).chain(dy)
    }

    /// The shape that `pass` computes, if the case has that pass.
    pub fn result(&self, pass: Pass) -> Option<&[usize]> {
        pass.variable().map_or(Some(&self.y), |name| find(&self.inputs, name)).map(Vec::as_slice)
    }
}

/// An assignment for each of the listed fields in which `$case` differs from `$default`. A string
/// after a field is the path that its value needs.
macro_rules! changes {
    ($case:expr, $default:expr, $($field:ident $($path:literal)?),*) => {{
        let (case, default) = ($case, $default);
        let changes = [$((case.$field != default.$field).then(|| {
            format!(concat!(stringify!($field), " = ", $($path,)? "{:?}"), case.$field)
        })),*];
        changes.into_iter().flatten().collect()
    }};
}
use changes;
