//! The type and the shape of each operator's result.

use monokern_formulas::Formula;

use super::function::Function;
use super::op::{Kind, MOST_INPUTS, Norm};
use super::trace::Traced;
use crate::backend::Activation;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{MatMul, broadcast, check_shape, resolve_axis};
use crate::tensor::{Layout, MAX_RANK, TensorDesc};

/// The most elements of a value. A view may have any number for free, and a sum over it would not end.
const MOST_ELEMENTS: u64 = 1 << 36;

/// The row-major layout of a value, if it is within the limits.
pub(super) fn checked(shape: &[usize]) -> Result<Layout> {
    let layout = Layout::row_major(shape)?;
    if shape.iter().map(|&len| len.max(1) as u64).product::<u64>() > MOST_ELEMENTS {
        let got = format_args!("shape {shape:?}");
        return Err(Error::new(ErrorKind::TooLarge, "shape", "at most 2^36 elements", got));
    }
    Ok(layout)
}

/// Checks the inputs as far as the result depends on them. The kernel checks the rest.
pub(super) fn result(kind: &Kind, inputs: &[Traced]) -> Result<(DType, Layout)> {
    check_count(kind, inputs.len())?;
    let dtype = result_type(kind, inputs)?;
    let layout = |index: usize| Layout::dense(inputs[index].shape());
    let y = match kind {
        Kind::Constant(_) | Kind::Stored(_) | Kind::Gone => unreachable!("they have no inputs"),
        &Kind::Rank(rank) if inputs[0].rank() != rank => {
            return Err(Error::shape("x", format_args!("{rank} axes"), inputs[0].shape()));
        }
        Kind::Output(..) | Kind::Rank(_) | Kind::Cast(_) | Kind::PRelu | Kind::BatchNorm(_) => {
            layout(0)
        }
        Kind::View(view) => *view.check(TensorDesc::of(dtype, layout(0)))?.layout(),
        Kind::Concat(axis) => concatenated(*axis, inputs)?,
        Kind::Map(_) | Kind::Chain(_) | Kind::Integer(_) => {
            let shapes: [_; MOST_INPUTS] =
                std::array::from_fn(|i| ("operand", inputs[i.min(inputs.len() - 1)].shape()));
            broadcast::common(&shapes[..inputs.len()])?
        }
        Kind::Product(product) => {
            let weight = product.packed.map_or_else(|| layout(1), |(.., weight)| weight);
            product.layer.output(&layout(0), weight.shape())?
        }
        Kind::MatMul => MatMul::new().forward_layout_of_y(&layout(0), &layout(1))?,
        Kind::Norm(norm, _) => {
            let parameters = &inputs[0].shape()[norm.parameter_axes(inputs[0].shape())?];
            inputs[1..].iter().try_for_each(|it| check_shape("weight", it.shape(), parameters))?;
            layout(0)
        }
        Kind::Softmax(it) => resolve_axis(it.axis, inputs[0].shape()).map(|_| layout(0))?,
        Kind::LogSoftmax(it) => resolve_axis(it.axis, inputs[0].shape()).map(|_| layout(0))?,
        Kind::Reduce(reduce) => reduce.forward_layout_of_y(&layout(0))?,
        Kind::ArgMax(argmax) => argmax.forward_layout_of_indices(&layout(0))?,
        Kind::AvgPool(pool) => pool.forward_layout_of_y(&layout(0))?,
        Kind::MaxPool(pool) => pool.forward_layout_of_y(&layout(0))?,
        Kind::Attention(attention, _) => attention.forward_layout_of_y(&layout(0), &layout(2))?,
        Kind::Resample(stages) => {
            let (mut shape, mut seen) = (inputs[0].shape().to_vec(), [false; MAX_RANK]);
            for stage in stages.iter() {
                let (axis, len) = (stage.axis, stage.taps.inputs());
                if shape.get(axis) != Some(&len) || std::mem::replace(&mut seen[axis], true) {
                    return Err(Error::shape(
                        "x",
                        format_args!("{len} on axis {axis}, named once"),
                        &shape,
                    ));
                }
                shape[axis] = stage.taps.outputs();
            }
            checked(&shape)?
        }
        Kind::Take(axis) => {
            let (x, axis) = (inputs[0].shape(), resolve_axis(*axis, inputs[0].shape())?);
            checked(&[&x[..axis], inputs[1].shape(), &x[axis + 1..]].concat())?
        }
        Kind::Custom(custom) => checked(&custom.shape)?,
    };
    Ok((dtype, checked(y.shape())?))
}

fn check_count(kind: &Kind, count: usize) -> Result<()> {
    let (least, most) = match kind {
        Kind::Concat(_) => (1, usize::MAX),
        Kind::Map(function) | Kind::Integer(function) => {
            (function.formula().0.inputs(), function.formula().0.inputs())
        }
        Kind::Chain(_) => (1, MOST_INPUTS),
        Kind::Custom(_) => (0, MOST_INPUTS),
        Kind::Product(product) => {
            let has_slopes = matches!(product.activation, Activation::PRelu(()));
            let others =
                [product.packed.is_none(), product.has_bias, product.has_residual, has_slopes];
            let count = 1 + others.into_iter().filter(|&it| it).count();
            (count, count)
        }
        Kind::PRelu | Kind::MatMul | Kind::Take(_) => (2, 2),
        Kind::BatchNorm(_) => (5, 5),
        Kind::Norm(Norm::Rms(_), _) => (1, 2),
        Kind::Norm(..) => (1, 3),
        Kind::Attention(..) => (3, 4),
        _ => (1, 1),
    };
    if !(least..=most).contains(&count) {
        let expected =
            if count < least { format!("at least {least}") } else { format!("at most {most}") };
        return Err(Error::option("inputs", format_args!("{expected} for {}", kind.name()), count));
    }
    Ok(())
}

fn result_type(kind: &Kind, inputs: &[Traced]) -> Result<DType> {
    let all_are =
        |dtype: DType, inputs: &[Traced]| match inputs.iter().find(|it| it.dtype() != dtype) {
            Some(other) => Err(Error::new(ErrorKind::Type, "inputs", dtype, other.dtype())),
            None => Ok(dtype),
        };
    let alike = |inputs: &[Traced]| all_are(inputs[0].dtype(), inputs);
    let floats =
        |inputs: &[Traced]| inputs[0].dtype().check_float("inputs").and_then(|()| alike(inputs));
    match kind {
        Kind::Cast(dtype) => Ok(*dtype),
        Kind::Custom(custom) => Ok(custom.dtype),
        Kind::Output(..) | Kind::Rank(_) | Kind::View(_) | Kind::Concat(_) => alike(inputs),
        Kind::Take(_) if matches!(inputs[1].dtype(), DType::I32 | DType::I64) => {
            Ok(inputs[0].dtype())
        }
        Kind::Take(_) => {
            Err(Error::new(ErrorKind::Type, "indices", "i32 or i64", inputs[1].dtype()))
        }
        Kind::Map(function) | Kind::Integer(function) => match function {
            Function::Select => {
                all_are(DType::Bool, &inputs[..1]).and_then(|_| alike(&inputs[1..]))
            }
            Function::Compare(_) => alike(inputs).map(|_| DType::Bool),
            Function::Binary(_) | Function::Unary(crate::Unary::Neg | crate::Unary::Abs) => {
                alike(inputs)
            }
            Function::Activation(it) if it.check()?.formula == Formula::Relu => alike(inputs),
            _ => floats(inputs),
        },
        // Its links have been checked, and only a condition is of another type.
        Kind::Chain(_) => {
            Ok(inputs.iter().map(Traced::dtype).find(|it| it.is_float()).expect("it has one"))
        }
        Kind::Product(product) => {
            all_are(product.packed.map_or(floats(inputs)?, |it| it.1), inputs)
        }
        Kind::Norm(..) | Kind::BatchNorm(_) => floats(&inputs[..1]),
        Kind::ArgMax(_) => floats(inputs).map(|_| DType::I64),
        Kind::Attention(..) if inputs.get(3).is_some_and(|it| it.dtype() == DType::Bool) => {
            floats(&inputs[..3])
        }
        _ => floats(inputs),
    }
}

fn concatenated(axis: isize, parts: &[Traced]) -> Result<Layout> {
    let (first, axis) = (parts[0].shape(), resolve_axis(axis, parts[0].shape())?);
    let mut shape = [0; MAX_RANK];
    shape[..first.len()].copy_from_slice(first);
    for part in parts[1..].iter().map(Traced::shape) {
        if part.len() != first.len()
            || (0..first.len()).any(|it| it != axis && part[it] != first[it])
        {
            let expected = format_args!("shape {first:?}, with any length on axis {axis}");
            return Err(Error::shape("inputs", expected, part));
        }
        shape[axis] = shape[axis].saturating_add(part[axis]);
    }
    checked(&shape[..first.len()])
}

impl Norm {
    /// The axes of `x` that its weight and its bias have.
    pub fn parameter_axes(&self, x: &[usize]) -> Result<std::ops::Range<usize>> {
        Ok(match self {
            Self::Layer(norm) => norm.split(x)?.rows.len()..x.len(),
            Self::Rms(norm) => norm.split(x)?.rows.len()..x.len(),
            Self::Group(norm) => norm.statistics(x).map(|_| 1..2)?,
        })
    }
}
