//! The trait that a kernel under test implements.
#![expect(unsafe_code, reason = "views a tensor as the type that it has")]

use super::case::Case;
use super::guarded::Guarded;
use super::inputs::{Inputs, Pass};
use crate::device::Access;
use crate::{Backend, Element, View, ViewMut};

/// An implementation of the operation that `C` describes.
///
/// Each [`Backend`] is one, for every operation.
pub trait Kernel<C: Case> {
    /// Writes every element of `call.output`, or refuses and writes none.
    fn run<T: Element>(&self, call: Call<'_, C, T>) -> Result<(), Refusal>;
}

/// One pass to compute. The tensors are on the host, and may have any strides.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'a, C, T: Element> {
    /// The operation's options.
    pub case: &'a C,
    /// What `output` is to hold.
    pub pass: Pass,
    /// The tensors to read.
    pub inputs: Inputs<'a, T>,
    /// The tensor to write. It starts as NaN.
    pub output: ViewMut<'a, T>,
}

impl<'a, C, T: Element> Call<'a, C, T> {
    /// For a kernel of one element type: the same call if `T` is `U`, and otherwise
    /// [`Refusal::Unsupported`].
    pub fn of_type<U: Element>(mut self) -> Result<Call<'a, C, U>, Refusal> {
        if T::DTYPE != U::DTYPE {
            return Err(Refusal::Unsupported);
        }
        let mut inputs = Vec::new();
        for (name, view) in self.inputs.0 {
            // SAFETY: the types are the same, and the borrow passes to the new view.
            inputs.push((name, unsafe {
                View::from_raw_parts(view.as_ptr().cast(), *view.layout())?
            }));
        }
        let (first, layout) = (self.output.as_mut_ptr().cast(), *self.output.layout());
        // SAFETY: as above.
        let output = unsafe { ViewMut::from_raw_parts(first, layout)? };
        Ok(Call { case: self.case, pass: self.pass, inputs: Inputs(inputs), output })
    }
}

/// Why a [`Kernel`] did not compute a [`Call`]. `?` turns any error into [`Invalid`](Self::Invalid).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The kernel does not serve this pass, type, layout or option. The call counts for nothing.
    Unsupported,
    /// The kernel holds the call to be wrong, for this reason. That fails a valid problem.
    Invalid(String),
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl<C: Case, D: Backend> Kernel<C> for D {
    fn run<T: Element>(&self, mut call: Call<'_, C, T>) -> Result<(), Refusal> {
        // A plain transfer would close the gaps that the backend is to be tested on.
        let copies = call
            .inputs
            .0
            .iter()
            .map(|(name, view)| (*name, Guarded::copy_of(self, view, Access::Read)));
        let (copies, mut output) =
            (Vec::from_iter(copies), Guarded::copy_of(self, &call.output, Access::Write));
        let inputs = Inputs(copies.iter().map(|(name, copy)| (*name, copy.view())).collect());
        let outcome = call.case.compute(call.pass, &inputs, &mut output.view_mut());
        let written = output.read();
        call.output.iter_mut().zip(written.values).for_each(|(to, from)| *to = T::narrow(from));
        Ok(outcome?)
    }
}
