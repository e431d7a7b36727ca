//! The kernels that need no plan. A backend may lack any of them.

use std::ops::Range;

use monokern_formulas::{Formula, ROW_OPERANDS, RowFormula, Terms};

use super::{NormBackward, NormForward, Pooling, Update, Windows};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Raw, RawMut};

/// What a formula takes besides its inputs.
#[derive(Clone, Copy)]
pub(crate) enum ScalarOrTensor<'a> {
    Scalar(f64),
    Tensor(Raw<'a>),
}

/// A [`RowFormula`] with its operands. A row is all the axes from `axis` on, and is not empty.
pub(crate) struct RowJob<'a> {
    pub formula: RowFormula,
    pub axis: usize,
    /// Those that are tensors have the output's shape.
    pub operands: [ScalarOrTensor<'a>; ROW_OPERANDS],
    /// These have the axes before a row's, and the accumulator type.
    pub given: [ScalarOrTensor<'a>; 2],
    pub saved: [Option<RawMut<'a>>; 2],
}

/// Defines [`Operators`], in which each method that a backend leaves out is [`Operators::lacks`].
macro_rules! kernels {
    ($($(#[$doc:meta])* fn $kernel:ident($($name:ident: $type:ty),* $(,)?);)*) => {
        /// Every argument has been validated and lives on the device. An input that has the shape of
        /// the output may be that very tensor.
        pub(crate) trait Operators: Device {
            /// The answer to a call of a kernel that the backend does not have.
            fn lacks(&self, kernel: &str) -> Result<()> {
                let expected = format_args!("one that has the kernel `{kernel}`");
                Err(Error::new(ErrorKind::Unsupported, "device", expected, format_args!("{self:?}")))
            }

            $($(#[$doc])* fn $kernel(&self $(, $name: $type)*) -> Result<()> {
                _ = ($($name),*);
                self.lacks(stringify!($kernel))
            })*
        }
    };
}

kernels! {
    /// Applies a formula to inputs of the output's shape and type. A parameter that is a tensor has
    /// that type too, and a value for each index of axis 1.
    fn map(formula: Formula, inputs: &[Raw], parameters: &[ScalarOrTensor], output: RawMut);
    /// Sums the terms of operands of one shape over every axis but the `kept` ones, which are the
    /// axes of the outputs.
    fn sum(terms: Terms, operands: &[Raw], kept: Range<usize>, outputs: [Option<RawMut>; 2], update: Update);
    fn rows(rows: RowJob, output: RawMut);

    /// Fills `partial` with the partial statistics of `x`.
    fn norm_moments(x: Raw, partial: RawMut);
    fn norm_forward(norm: NormForward, x: Raw, y: RawMut);
    fn norm_backward(norm: NormBackward, dy: Raw, dx: Option<RawMut>);

    fn pool_forward(pooling: &Pooling, x: Raw, y: RawMut);
    fn pool_backward(pooling: &Pooling, dy: Raw, dx: RawMut);
    /// A window picks its last NaN, or else its first maximum. One whose taps are all padding
    /// gives negative infinity, and the index −1.
    fn max_pool_forward(windows: &Windows, x: Raw, y: RawMut, indices: Option<RawMut>);
    /// Each pixel of `dx` is the sum of `dy` over the windows that pick it, rounded once.
    fn max_pool_backward(windows: &Windows, x: Raw, dy: Raw, dx: RawMut);
    /// The same, given the picks. The indices have not been validated.
    fn max_pool_scatter(windows: &Windows, dy: Raw, indices: Raw, dx: RawMut);
    fn im2col(windows: &Windows, image: Raw, columns: RawMut);
    fn col2im(windows: &Windows, columns: Raw, image: RawMut);

    /// The matrices are the last two axes, and all three tensors have the same others. `y` has
    /// elements.
    fn matmul(a: Raw, b: Raw, y: RawMut);
}

#[test]
fn a_kernel_that_a_backend_lacks_is_a_typed_error() {
    let error = crate::Cpu.lacks("map").unwrap_err();
    assert_eq!((error.kind(), error.argument()), (ErrorKind::Unsupported, "device"));
    assert!(error.to_string().contains("`map`, got Cpu"), "{error}");
}
