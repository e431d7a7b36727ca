//! Runs one operator that has no plan.

use std::array::from_fn;

use monokern_formulas::Formula;

use super::array::Array;
use super::op::{Kind, MOST_INPUTS, Norm, Undefined};
use super::placement::parts;
use super::{host, quantized};
use crate::backend::ScalarOrTensor::Scalar;
use crate::backend::{Assignment, Backend, Temporary, VARIABLES};
use crate::device::Cpu;
use crate::element::{DType, with_element};
use crate::error::Result;
use crate::op::{self, Attention, Compare};
use crate::quantized::check_device;
use crate::tensor::rearrange::expand;
use crate::tensor::{Layout, Raw, RawMut};

/// Computes `y`, which has elements. `spare` is the room that [`spare`] asks for.
pub(super) fn run(
    device: &impl Backend,
    kind: &Kind,
    inputs: &[Raw],
    spare: Option<RawMut>,
    y: RawMut,
) -> Result<()> {
    let (x, optional) = (|| inputs[0], |index: usize| inputs.get(index).copied());
    match kind {
        Kind::Output(..) | Kind::View(_) | Kind::Cast(_) | Kind::Concat(_) => device.copy(x(), y),
        Kind::Map(function) => {
            let (formula, parameters) = function.formula();
            let parameters = &parameters.map(Scalar)[..formula.parameters()];
            device.map(formula, &repeated::<3>(inputs, y.shape())[..inputs.len()], parameters, y)
        }
        Kind::Chain(links) => {
            let inputs = repeated::<MOST_INPUTS>(inputs, y.shape());
            device.assign(links, [Some(y), None, None, None], &inputs)
        }
        Kind::PRelu => op::PRelu::new().forward_pass(device, x(), inputs[1], y),
        Kind::MatMul => op::MatMul::new().forward_pass(device, x(), inputs[1], y),
        &Kind::Norm(norm, activation) => {
            let (weight, bias) = (optional(1), optional(2));
            match norm {
                Norm::Layer(it) => it.forward_fused_pass(
                    device,
                    x(),
                    None,
                    weight,
                    bias,
                    activation,
                    None,
                    None,
                    None,
                    y,
                ),
                Norm::Group(it) => it.forward_fused_pass(
                    device,
                    x(),
                    None,
                    weight,
                    bias,
                    activation,
                    None,
                    None,
                    None,
                    y,
                ),
                Norm::Rms(it) => {
                    it.forward_fused_pass(device, x(), None, weight, activation, None, None, y)
                }
            }
        }
        Kind::Softmax(it) => it.forward_pass(device, x(), y),
        Kind::LogSoftmax(it) => it.forward_pass(device, x(), y),
        Kind::Reduce(it) => it.forward_pass(device, x(), y),
        Kind::ArgMax(it) => it.forward_pass(device, x(), y),
        Kind::AvgPool(it) => it.forward_pass(device, x(), y),
        Kind::MaxPool(it) if y.dtype().is_float() => it.forward_pass(device, x(), y),
        Kind::MaxPool(it) => check_device(device).and_then(|()| it.forward_quantized_raw(x(), y)),
        Kind::Quantize => check_device(device).and_then(|()| quantized::quantize(inputs, y)),
        Kind::FitQuantization => check_device(device).and_then(|()| quantized::fit(x(), y)),
        Kind::LookUp(table) => {
            check_device(device).and_then(|()| quantized::look_up(table, x(), y))
        }
        Kind::Int8(int8) => check_device(device).and_then(|()| int8.run(inputs, y)),
        &Kind::Attention(attention, undefined) => {
            attend(device, (attention, undefined), inputs, spare, y)
        }
        Kind::Resample(_) if x().layout().is_empty() => {
            device.map(Formula::Fill, &[], &[Scalar(0.0)], y)
        }
        Kind::Resample(stages) => device.gather(stages, x(), y),
        Kind::Integer(function) => host::map(*function, inputs, y),
        Kind::Take(axis) => host::take(*axis, [x(), inputs[1]], y),
        Kind::Custom(custom) => (custom.kernel)(inputs, y),
        Kind::Constant(_)
        | Kind::Stored(_)
        | Kind::Gone
        | Kind::Rank(_)
        | Kind::Dequantize
        | Kind::BatchNorm(_)
        | Kind::Product(_) => {
            unreachable!("it is no step, or it has a plan")
        }
    }
}

/// The room that a step needs beside its result `y`.
pub(super) fn spare(kind: &Kind, dtype: DType, y: &[usize]) -> Option<(DType, Layout)> {
    let Kind::Attention(_, Undefined::Zeros | Undefined::Nan) = kind else { return None };
    Some((dtype.accumulator(), Layout::dense(&[&y[..y.len() - 1], &[2]].concat())))
}

/// Computes an operator on constants.
pub(super) fn fold(kind: &Kind, inputs: &[Raw], result: (DType, Layout)) -> Result<Array> {
    Array::computed(&Cpu, result, |y| match kind {
        _ if y.layout().is_empty() => Ok(()),
        Kind::View(_) => run(&Cpu, kind, inputs, None, y.reshape(Layout::dense(inputs[0].shape()))),
        Kind::Concat(axis) => {
            let mut parts = parts(y, *axis, inputs.iter().map(Raw::shape)).zip(inputs);
            parts.try_for_each(|(part, &input)| run(&Cpu, kind, &[input], None, part))
        }
        _ => run(&Cpu, kind, inputs, None, y),
    })
}

/// The inputs broadcast to `shape`, and then the last one again.
fn repeated<'a, const N: usize>(inputs: &[Raw<'a>], shape: &[usize]) -> [Raw<'a>; N] {
    from_fn(|index| match inputs.get(index) {
        Some(&input) if input.shape() != shape => {
            expand(input, shape).expect("the trace has checked it")
        }
        input => *input.unwrap_or(&inputs[0]),
    })
}

/// Attention, with what the graph that it replaces would give where softmax is not defined.
fn attend<D: Backend>(
    device: &D,
    (attention, undefined): (Attention, Undefined),
    inputs: &[Raw],
    mut statistics: Option<RawMut>,
    mut y: RawMut,
) -> Result<()> {
    let extra =
        |is_mask: bool| inputs.get(3).copied().filter(|it| (it.dtype() == DType::Bool) == is_mask);
    let saved = statistics.as_mut().map(RawMut::reborrow);
    attention.forward_pass(
        device,
        inputs[0],
        inputs[1],
        inputs[2],
        extra(true),
        extra(false),
        saved,
        y.reborrow(),
    )?;
    let Some(statistics) = statistics.as_ref().map(RawMut::as_raw) else { return Ok(()) };

    // The inverse of a query's sum is zero if it sees no key, and NaN if a score is.
    let are_all_defined = D::IS_HOST
        && with_element!(statistics.dtype(), |A| {
            statistics
                .dense_slice::<A>()
                .is_some_and(|all| all.chunks(2).all(|it| it[1] > A::default()))
        });
    if are_all_defined {
        return Ok(());
    }
    let inverses = statistics.narrow(y.shape().len() - 1, 1..2);
    let mut flags = Temporary::new(device, DType::Bool, Layout::dense(inverses.shape()))?;
    if undefined == Undefined::Zeros {
        Compare::Eq.forward_pass(device, inverses, inverses, flags.raw_mut())?;
    } else {
        device.copy(inverses, flags.raw_mut())?;
    }
    let flags = expand(flags.raw(), y.shape())?;
    let mend = match undefined {
        Undefined::Zeros => Assignment::new(0, Formula::Mask, &[VARIABLES, 0], &[1.0]),
        // The kernel has left zeros, and zero over zero is NaN.
        _ => Assignment::new(0, Formula::Quotient, &[0, VARIABLES], &[]),
    };
    device.assign(&[mend], [Some(y), None, None, None], &[flags])
}
