//! The type and the shape of each operator's result.

use monokern_formulas::Formula;

use super::function::Function;
use super::op::{Kind, MOST_INPUTS, Norm};
use super::trace::Traced;
use crate::backend::Activation;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{LogSoftmax, MatMul, Softmax, broadcast, check_shape, resolve_axis};
use crate::tensor::{Layout, MAX_LEN, MAX_RANK};

/// The most elements of a value. A view may have any number for free, and a sum over it would not end.
const MOST_ELEMENTS: u64 = 1 << 36;

/// The shape of a value. It is half the size of a layout, and traces are mostly made of these.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    rank: u8,
    lens: [usize; MAX_RANK],
}

impl Shape {
    /// Refuses one that is past the limits.
    pub fn new(lens: &[usize]) -> Result<Self> {
        let elements =
            lens.iter().fold(1u64, |count, &len| count.saturating_mul(len.max(1) as u64));
        if lens.len() > MAX_RANK || elements > MOST_ELEMENTS.min(MAX_LEN as u64) {
            let expected = "at most 8 axes and 2^36 elements";
            return Err(Error::new(
                ErrorKind::TooLarge,
                "shape",
                expected,
                format_args!("shape {lens:?}"),
            ));
        }
        Ok(Self {
            rank: lens.len() as u8,
            lens: std::array::from_fn(|axis| lens.get(axis).map_or(0, |&len| len)),
        })
    }

    #[inline]
    pub fn lens(&self) -> &[usize] {
        &self.lens[..self.rank.into()]
    }
}

/// Checks the inputs as far as the result depends on them. The kernel checks the rest.
pub(super) fn result(kind: &Kind, inputs: &[Traced]) -> Result<(DType, Shape)> {
    check_count(kind, inputs.len())?;
    let dtype = result_type(kind, inputs)?;
    let (x, layout) = (|| inputs[0].shape(), |index: usize| Layout::dense(inputs[index].shape()));
    let shape_of = |layout: Layout| Shape::new(layout.shape());
    let shape = match kind {
        Kind::Constant(_) | Kind::Stored(_) | Kind::Gone => unreachable!("they have no inputs"),
        &Kind::Rank(rank) if x().len() != rank => {
            Err(Error::shape("x", format_args!("{rank} axes"), x()))
        }
        Kind::Output(..) | Kind::Rank(_) | Kind::Cast(_) | Kind::PRelu | Kind::BatchNorm(_) => {
            Shape::new(x())
        }
        Kind::Quantize | Kind::Dequantize | Kind::LookUp(_) => Shape::new(x()),
        Kind::FitQuantization => Shape::new(&[2]),
        Kind::Int8(int8) => int8.shape(inputs),
        Kind::View(view) => view.shape(x()),
        Kind::Concat(axis) => concatenated(*axis, inputs),
        Kind::Map(_) | Kind::Chain(_) | Kind::Integer(_)
            if inputs.iter().all(|it| it.shape() == x() || it.rank() == 0) =>
        {
            Shape::new(x())
        }
        Kind::Map(_) | Kind::Chain(_) | Kind::Integer(_) => {
            broadcast::common(&Vec::from_iter(inputs.iter().map(|it| ("operand", it.shape()))))
                .and_then(shape_of)
        }
        Kind::Product(product) => {
            let weight = product
                .packed
                .as_ref()
                .map_or_else(|| inputs[1].shape(), |(.., weight)| weight.shape());
            product.layer.output(&layout(0), weight).and_then(shape_of)
        }
        Kind::MatMul => {
            MatMul::new().forward_layout_of_y(&layout(0), &layout(1)).and_then(shape_of)
        }
        Kind::Norm(norm, _) => {
            let parameters = &x()[norm.parameter_axes(x())?];
            inputs[1..].iter().try_for_each(|it| check_shape("weight", it.shape(), parameters))?;
            Shape::new(x())
        }
        Kind::Softmax(Softmax { axis }) | Kind::LogSoftmax(LogSoftmax { axis }) => {
            resolve_axis(*axis, x()).and(Shape::new(x()))
        }
        Kind::Reduce(reduce) => reduce.forward_layout_of_y(&layout(0)).and_then(shape_of),
        Kind::ArgMax(argmax) => argmax.forward_layout_of_indices(&layout(0)).and_then(shape_of),
        Kind::AvgPool(pool) => pool.forward_layout_of_y(&layout(0)).and_then(shape_of),
        Kind::MaxPool(pool) => pool.forward_layout_of_y(&layout(0)).and_then(shape_of),
        Kind::Attention(attention, _) => {
            attention.forward_layout_of_y(&layout(0), &layout(2)).and_then(shape_of)
        }
        Kind::Resample(stages) => {
            let (mut shape, mut seen) = (x().to_vec(), [false; MAX_RANK]);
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
            Shape::new(&shape)
        }
        Kind::Take(axis) => resolve_axis(*axis, x()).and_then(|axis| {
            Shape::new(&[&x()[..axis], inputs[1].shape(), &x()[axis + 1..]].concat())
        }),
        Kind::Custom(custom) => Shape::new(&custom.shape),
    };
    Ok((dtype, shape?))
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
        Kind::Quantize => (3, 3),
        Kind::Dequantize => (2, 3),
        Kind::Int8(int8) => (int8.input_count(), int8.input_count()),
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
        Kind::Quantize => Ok(inputs[2].dtype()),
        Kind::FitQuantization => all_are(DType::F32, inputs),
        Kind::Int8(int8) => Ok(int8.dtype),
        Kind::LookUp(table) => Ok(table.dtype()),
        Kind::MaxPool(_) if matches!(inputs[0].dtype(), DType::I8 | DType::U8) => alike(inputs),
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

fn concatenated(axis: isize, parts: &[Traced]) -> Result<Shape> {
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
    Shape::new(&shape[..first.len()])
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
