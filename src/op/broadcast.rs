//! Broadcasting, as NumPy and PyTorch do it: axes are matched from the last, and one that is missing
//! or of length one is repeated.

use monokern_formulas::{Formula, Terms};

use crate::backend::{Backend, ScalarOrTensor, Temporary, Update};
use crate::error::{Error, Result};
use crate::tensor::rearrange::expand;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut, Strided};

/// The row-major layout of the shape that the named shapes broadcast to.
pub(crate) fn common(shapes: &[(&'static str, &[usize])]) -> Result<Layout> {
    let (mut common, mut start) = ([1; MAX_RANK], MAX_RANK);
    for &(name, shape) in shapes {
        Layout::row_major(shape).map_err(|error| error.renamed("shape", name))?;
        let first = MAX_RANK - shape.len();
        if common[first..]
            .iter()
            .zip(shape)
            .any(|(&known, &len)| known != len && known != 1 && len != 1)
        {
            return Err(Error::shape(
                name,
                format_args!("a shape that broadcasts with {:?}", &common[start..]),
                shape,
            ));
        }
        common[first..]
            .iter_mut()
            .zip(shape)
            .filter(|it| *it.1 != 1)
            .for_each(|(known, &len)| *known = len);
        start = start.min(first);
    }
    Layout::row_major(&common[start..]).map_err(|error| error.renamed("shape", "y"))
}

/// The layout of a new result: that of the first operand that has its shape, or else row-major.
pub(super) fn result<const N: usize>(operands: [(&'static str, &Layout); N]) -> Result<Layout> {
    let common = common(&operands.map(|(name, layout)| (name, layout.shape())))?;
    let whole = operands.iter().find(|(_, layout)| layout.shape() == common.shape());
    whole.map_or(Ok(common), |(_, layout)| layout.result_like(common.shape()))
}

/// An argument repeated to `shape`.
pub(super) fn to<'a>(shape: &[usize], name: &'static str, operand: Raw<'a>) -> Result<Raw<'a>> {
    expand(operand, shape).map_err(|_| {
        Error::shape(name, format_args!("a shape that broadcasts to {shape:?}"), operand.shape())
    })
}

/// `view` with axes of length one before its own, so that it has `rank`.
pub(super) fn with_rank<B>(view: Strided<B>, rank: usize) -> Strided<B> {
    (view.shape().len()..rank).fold(view, |view, _| view.insert(0))
}

/// Stores `scale` times the sums of `terms`, over the axes along which `output` broadcasts to the operands.
pub(super) fn sum_to<const N: usize>(
    device: &impl Backend,
    (terms, scale): (Terms, f64),
    operands: [Raw; N],
    output: RawMut,
) -> Result<()> {
    let (rank, output) = (operands[0].shape().len(), with_rank(output, operands[0].shape().len()));
    if output.layout().is_empty() {
        return Ok(());
    }
    let kept = *output.layout();
    let axes = |is_kept: bool| (0..rank).filter(move |&axis| (kept.shape()[axis] != 1) == is_kept);
    let operands = operands.map(|it| it.permute(axes(true).chain(axes(false))));
    let output = axes(false).rfold(output, |output, axis| output.index(axis, 0));
    device.sum(
        terms,
        &operands,
        0..axes(true).count(),
        [Some(output), None],
        Update { scale, accumulate: false },
    )
}

/// Computes the gradient of an operand that may have been repeated: `formula` of the `inputs`, summed
/// over the repeats. The inputs broadcast to `shape`.
pub(super) fn gradient<D: Backend, const N: usize>(
    device: &D,
    (formula, parameter): (Formula, f64),
    (inputs, shape): ([Raw; N], &[usize]),
    output: RawMut,
) -> Result<()> {
    let parameters = &[ScalarOrTensor::Scalar(parameter)][..formula.parameters()];
    let whole = |input| expand(input, shape).expect("the operator has checked it");
    let layout = Layout::dense(shape);
    if output.layout().len() == layout.len() && !layout.is_empty() {
        return device.map(formula, &inputs.map(whole), parameters, with_rank(output, shape.len()));
    }
    match (formula, &inputs[..]) {
        (Formula::Scale, &[x]) => {
            return sum_to(device, (Terms::Plain, parameter), [whole(x)], output);
        }
        (Formula::Product, &[a, b]) => {
            return sum_to(device, (Terms::Product, parameter), [a, b].map(whole), output);
        }
        _ => {}
    }
    // The terms are kept in the type of sums, so that the result is rounded once.
    let (wide, mut copies) = (output.dtype().accumulator(), [const { None }; N]);
    for (copy, input) in copies.iter_mut().zip(inputs) {
        *copy = Temporary::unless(
            input.dtype() == wide || !input.dtype().is_float(),
            device,
            input,
            wide,
        )?;
    }
    let inputs: [_; N] = std::array::from_fn(|i| {
        expand(copies[i].as_ref().map_or(inputs[i], Temporary::raw), shape)
            .expect("it has the same shape")
    });
    let mut terms = Temporary::new(device, wide, layout)?;
    device.map(formula, &inputs, parameters, terms.raw_mut())?;
    sum_to(device, (Terms::Plain, 1.0), [terms.raw()], output)
}
