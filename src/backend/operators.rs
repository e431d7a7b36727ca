//! The kernels that need no plan. A backend may lack any of them.

use std::ops::Range;

use monokern_formulas::{Formula, ROW_OPERANDS, RowFormula, Terms};

use super::{
    Assignment, AttentionBackward, GroupBackward, GroupForward, Nonlinearity, NormBackward,
    NormForward, Pooling, RawAttention, RawGrads, Stage, Update, Variables, Windows,
};
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Raw, RawMut};

/// What a formula takes besides its inputs.
#[derive(Clone, Copy)]
pub(crate) enum ScalarOrTensor<'a> {
    Scalar(f64),
    Tensor(Raw<'a>),
}

impl<'a> ScalarOrTensor<'a> {
    pub fn tensor(self) -> Option<Raw<'a>> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The same, with a tensor rearranged.
    pub fn map(self, rearrange: impl FnOnce(Raw<'a>) -> Raw<'a>) -> Self {
        self.tensor().map_or(self, |it| Self::Tensor(rearrange(it)))
    }
}

/// A [`RowFormula`] with its operands. A row is all the axes from `axis` on, and is not empty.
pub(crate) struct RowJob<'a> {
    pub formula: RowFormula,
    pub axis: usize,
    /// Those that are tensors have one shape, which is that of any output.
    pub operands: [ScalarOrTensor<'a>; ROW_OPERANDS],
    /// These have the axes before a row's, and the accumulator type unless they are indices.
    pub given: [ScalarOrTensor<'a>; 2],
    pub saved: [Option<RawMut<'a>>; 2],
}

impl<'a> RowJob<'a> {
    /// A job that is given nothing and saves nothing, and whose other operands change nothing.
    pub fn new(formula: RowFormula, axis: usize, inputs: &[Raw<'a>]) -> Self {
        let operand = |i: usize| {
            inputs.get(i).map_or(ScalarOrTensor::Scalar(1.0), |&it| ScalarOrTensor::Tensor(it))
        };
        Self {
            formula,
            axis,
            operands: std::array::from_fn(operand),
            given: [ScalarOrTensor::Scalar(0.0); 2],
            saved: [None, None],
        }
    }

    /// Its first input.
    pub fn x(&self) -> Raw<'a> {
        self.operands[0].tensor().expect("a formula has an input")
    }
}

/// The gradient of a norm over rows, and those of its weight and its bias.
pub(crate) struct RowGradients<'a> {
    /// It gives the gradient of `x`, and saves nothing.
    pub job: RowJob<'a>,
    /// Their sums over the rows are the other two.
    pub terms: Terms,
    pub operands: &'a [Raw<'a>],
    pub grads: RawGrads<'a>,
}

impl RowGradients<'_> {
    /// Computes them in two trips through memory.
    pub fn apart(self, device: &impl Operators, dx: Option<RawMut>) -> Result<()> {
        let Self { job, terms, operands, grads: RawGrads { weight, bias, update } } = self;
        // These go first, because `dx` may replace `dy`.
        if weight.is_some() || bias.is_some() {
            device.sum(terms, operands, job.axis..job.x().shape().len(), [weight, bias], update)?;
        }
        let dx = dx.filter(|dx| !dx.layout().is_empty());
        dx.map_or(Ok(()), |dx| device.rows(job, Fusion::default(), Some(dx)))
    }
}

/// What a norm takes on: `activation(norm(x + residual))`. Each step is rounded to the element type.
#[derive(Default)]
pub(crate) struct Fusion<'a> {
    pub residual: Option<Raw<'a>>,
    /// Where to keep `x + residual`. There is none without a residual.
    pub sum: Option<RawMut<'a>>,
    pub activation: Option<Nonlinearity>,
}

/// Flag `i` is set if the upper 31 bits of word `i % 4` of Philox's draw `i / 4` reach the threshold.
#[derive(Clone, Copy)]
pub(crate) struct Bernoulli {
    pub key: [u32; 2],
    /// The upper half of Philox's counter. The lower one is the number of the draw.
    pub counter: [u32; 2],
    pub threshold: u32,
}

/// The element type of a [map](Operators::map).
pub(crate) fn element_type(inputs: &[Raw], output: &RawMut) -> DType {
    if output.dtype().is_float() { output.dtype() } else { inputs[0].dtype() }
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
    /// Applies a formula to inputs of the output's shape. They and it have one element type, or are
    /// flags. A parameter that is a tensor has that type too, and a value for each index of axis 1.
    fn map(formula: Formula, inputs: &[Raw], parameters: &[ScalarOrTensor], output: RawMut);
    /// Makes the assignments in turn. The first variable is given, and has elements. The inputs have its shape.
    fn assign(assignments: &[Assignment], variables: Variables, inputs: &[Raw]);
    /// Sums the terms of operands of one shape over every axis but the `kept` ones, which are the
    /// axes of the outputs.
    fn sum(terms: Terms, operands: &[Raw], kept: Range<usize>, outputs: [Option<RawMut>; 2], update: Update);
    /// There is an output if the formula writes one. Only then is anything fused.
    fn rows(rows: RowJob, fusion: Fusion, output: Option<RawMut>);
    /// Applies some stages in turn, and rounds once. `y` has elements.
    fn gather(stages: &[Stage], x: Raw, y: RawMut);
    /// Fills a row of flags that has no gaps.
    fn bernoulli(bernoulli: Bernoulli, flags: RawMut);

    fn row_norm_backward(norm: RowGradients, dx: Option<RawMut>);
    fn group_norm_forward(norm: GroupForward, fusion: Fusion, y: RawMut);
    fn group_norm_backward(norm: GroupBackward, dx: Option<RawMut>);
    /// `statistics` has two numbers for each query, and there are queries.
    fn attention_forward(attention: &RawAttention, statistics: Option<RawMut>, y: RawMut);
    /// The gradients are those of the queries, the keys and the values. There are queries.
    fn attention_backward(attention: &AttentionBackward, gradients: [RawMut; 3]);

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
