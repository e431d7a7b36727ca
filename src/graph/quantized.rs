//! A graph's operators on 8-bit integers: their forms, their results and their kernels.

use std::sync::{Arc, Mutex};

use super::array::Array;
use super::host::{integers, only_integer};
use super::infer::Shape;
use super::op::{Kind, Op};
use super::trace::{Trace, Traced};
use crate::backend::{Nonlinearity, Quantization, Requantization, byte_range};
use crate::cpu::int8;
use crate::device::Cpu;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{Conv, ConvOrLinear, Linear, MatMul, Unary};
use crate::quantized::{QuantizedLayer, matmul};
use crate::sync::lock;
use crate::tensor::rearrange::expand;
use crate::tensor::{Layout, Raw, RawMut, TensorDesc, View};

/// Bytes less their zero point, or the sums of a product of those, and what becomes of them.
///
/// Its inputs are `x` and its zero point, the weight and its zero points if it has loose ones, and
/// any scale, bias and residual.
#[derive(Clone)]
pub(super) struct Int8 {
    pub product: Option<IntegerProduct>,
    /// That of the result: `i32` for plain sums, then `f32`, and bytes once it is requantized.
    pub dtype: DType,
    /// The scale is one number, or like the bias one for each of a product's channels.
    pub has_scale: bool,
    pub has_bias: bool,
    pub residual: Option<Quantization>,
    /// Whether the residual is a factor instead.
    pub multiplies: bool,
    pub activation: Option<Nonlinearity>,
    pub output: Quantization,
}

#[derive(Clone)]
pub(super) struct IntegerProduct {
    /// A matrix product has none.
    pub conv: Option<Conv>,
    pub weights: Option<Arc<IntegerWeights>>,
}

/// Constant weights and their zero points, which are packed and freed when they are first run.
pub(super) struct IntegerWeights {
    shape: Layout,
    state: Mutex<Result<QuantizedLayer, Box<[Array; 2]>>>,
}

/// Scales and zero points broadcast to their tensor, and are fastest as one number.
impl Op {
    /// Takes `x`, a scale, and a zero point of `i8` or `u8`, which is the type of the result. The
    /// quotient is taken in the type of the scale, and [rounded](Quantization::quantize).
    pub fn quantize() -> Self {
        Self(Kind::Quantize)
    }

    /// Takes `x` of `i8`, `u8` or `i32`, a scale whose type the result has, and any zero point.
    pub fn dequantize() -> Self {
        Self(Kind::Dequantize)
    }

    /// Takes `x` of `f32`, and gives two `f32`: the scale and the zero point that [fit](Quantization::fit)
    /// it into `u8`. If a value is not finite, the scale is NaN.
    pub fn fit_quantization() -> Self {
        Self(Kind::FitQuantization)
    }

    /// The exact sums of a convolution, in `i32`. It takes `x`, its one zero point, the weight, and
    /// one zero point for that or one for each output channel. It refuses what [packing](Conv::pack_quantized) does.
    pub fn integer_conv(conv: Conv) -> Self {
        Int8::of(Some(IntegerProduct { conv: Some(conv), weights: None })).into()
    }

    /// The same for [`MatMul`]. It takes `a`, its zero points, `b` and its zero points. Those are
    /// the same along the axis that is summed.
    pub fn integer_matmul() -> Self {
        Int8::of(Some(IntegerProduct { conv: None, weights: None })).into()
    }
}

impl From<Int8> for Op {
    fn from(int8: Int8) -> Self {
        Self(Kind::Int8(Box::new(int8)))
    }
}

impl Int8 {
    /// The sums of a product, or with none the real numbers of a tensor.
    fn of(product: Option<IntegerProduct>) -> Self {
        let (dtype, has_scale) =
            if product.is_some() { (DType::I32, false) } else { (DType::F32, true) };
        let output = Quantization::NONE;
        Self {
            product,
            dtype,
            has_scale,
            has_bias: false,
            residual: None,
            multiplies: false,
            activation: None,
            output,
        }
    }

    pub fn is_conv(&self) -> bool {
        self.product.as_ref().is_some_and(|it| it.conv.is_some())
    }

    pub fn input_count(&self) -> usize {
        let is_loose = self.product.as_ref().is_some_and(|it| it.weights.is_none());
        let others = [is_loose, is_loose, self.has_scale, self.has_bias, self.residual.is_some()];
        2 + others.into_iter().filter(|&it| it).count()
    }

    /// The shape of a product's weight.
    pub fn weight<'a>(&'a self, inputs: &'a [Traced]) -> Option<&'a [usize]> {
        Some(
            self.product
                .as_ref()?
                .weights
                .as_ref()
                .map_or_else(|| inputs[2].shape(), |it| it.shape.shape()),
        )
    }

    pub fn name(&self) -> String {
        let head = match &self.product {
            Some(_) if self.is_conv() => "IntegerConv",
            Some(_) => "IntegerMatMul",
            None => "Dequantize",
        };
        let activation = self.activation.map(|it| format!("+{:?}", it.formula)).unwrap_or_default();
        let [add, quantize] = [
            (self.residual.is_some(), if self.multiplies { "+Mul" } else { "+Add" }),
            (self.dtype.size() == 1, "+Quantize"),
        ]
        .map(|(is_there, name)| if is_there { name } else { "" });
        [head, add, &activation, quantize].concat()
    }

    /// Checks the operands of its product, and returns the shape of the result.
    pub fn shape(&self, inputs: &[Traced]) -> Result<Shape> {
        let (x, Some(weight)) = (inputs[0], self.weight(inputs)) else {
            return Ok(inputs[0].shape);
        };
        let product = self.product.as_ref().expect("it has a weight");
        check_zero_point("x", x, inputs[1], &vec![1; x.rank()])?;
        let y = match product.conv {
            Some(conv) => conv.output_shape(x.shape(), weight)?,
            None => MatMul::new().output_shape(x.shape(), weight)?,
        };
        if product.weights.is_none() {
            check_zero_point("weight", inputs[2], inputs[3], &product.zero_points(weight))?;
        }
        Shape::new(&y)
    }

    pub fn run(&self, inputs: &[Raw], y: RawMut) -> Result<()> {
        let mut inputs = inputs.iter().copied();
        let mut next = || inputs.next().expect("the trace has counted them");
        let x = (next(), only_integer(next()) as i32);
        let loose =
            self.product.as_ref().is_some_and(|it| it.weights.is_none()).then(|| [next(), next()]);
        let (scale, bias) = (self.has_scale.then(&mut next), self.has_bias.then(&mut next));
        let (one, scales) =
            (scale.filter(|it| it.layout().len() == 1), scale.filter(|it| it.layout().len() != 1));
        let Self { multiplies, activation, output, .. } = *self;
        let residual = self.residual.map(|it| (next(), it));
        let given = Requantization {
            scale: one.map_or(1.0, only_float),
            scales,
            bias,
            residual,
            multiplies,
            activation,
            output,
        };
        let Some(product) = &self.product else { return int8::convert(x, &given, y) };
        let layer = match (&product.weights, loose) {
            (Some(weights), _) => weights.packed(product)?,
            (_, Some([b, zeros])) if product.conv.is_none() && b.shape().len() > 2 => {
                let zeros = listed(zeros, &product.zero_points(y.shape()))?;
                return matmul(x, (b, |column| zeros[column % zeros.len()]), &given, y);
            }
            (_, loose) => product.pack(loose.expect("they are not constant"))?,
        };
        layer.plan(x.0.shape())?.run_raw(x, &given, y, None)
    }
}

impl IntegerProduct {
    /// The shape to which the zero points of a weight of this shape broadcast.
    fn zero_points(&self, weight: &[usize]) -> Vec<usize> {
        match (self.conv, weight) {
            (None, [batch @ .., _, columns]) => [batch, &[1, *columns]].concat(),
            _ => weight[..weight.len().min(1)].to_vec(),
        }
    }

    fn pack(&self, [weight, zeros]: [Raw; 2]) -> Result<QuantizedLayer> {
        let zeros = listed(zeros, &self.zero_points(weight.shape()))?;
        let (layer, weight) = match self.conv {
            Some(conv) => (ConvOrLinear::Conv(conv), weight),
            None => (ConvOrLinear::Linear(Linear::new()), weight.transposed()),
        };
        QuantizedLayer::unscaled(layer, weight, |channel| zeros[channel % zeros.len()])
    }

    /// Its constant weights, if they make a layer with these zero points.
    pub fn constant(&self, weight: &Array, zeros: &Array) -> Option<IntegerWeights> {
        let fits = (self.conv.is_some() || weight.shape().len() == 2)
            && weight.dtype() == zeros.dtype()
            && byte_range("weight", weight.dtype()).is_ok()
            && expand(zeros.raw(), &self.zero_points(weight.shape())).is_ok();
        let state = Mutex::new(Err(Box::new([weight.clone(), zeros.clone()])));
        fits.then(|| IntegerWeights { shape: Layout::dense(weight.shape()), state })
    }
}

impl IntegerWeights {
    fn packed(&self, product: &IntegerProduct) -> Result<QuantizedLayer> {
        let mut state = lock(&self.state);
        let layer =
            state.clone().or_else(|loose| product.pack([loose[0].raw(), loose[1].raw()]))?;
        *state = Ok(layer.clone());
        Ok(layer)
    }
}

/// The zero points that broadcast to `shape`, or the one if they are all one element.
fn listed(zeros: Raw, shape: &[usize]) -> Result<Vec<i32>> {
    let zeros = if zeros.layout().len() == 1 { zeros } else { expand(zeros, shape)? };
    Ok(integers(zeros).map(|it| it as i32).collect())
}

fn only_float(view: Raw) -> f32 {
    View::<f32>::from_raw(view, Cpu).iter().next().expect("it has one")
}

/// Refuses a tensor that does not hold bytes, or zero points that have another type or do not broadcast to `shape`.
fn check_zero_point(
    name: &'static str,
    tensor: Traced,
    zeros: Traced,
    shape: &[usize],
) -> Result<()> {
    byte_range(name, tensor.dtype())?;
    if zeros.dtype() != tensor.dtype() {
        return Err(Error::new(ErrorKind::Type, "zero point", tensor.dtype(), zeros.dtype()));
    }
    let broadcast = expand(TensorDesc::of(zeros.dtype(), Layout::dense(zeros.shape())), shape);
    broadcast.map(drop).map_err(|_| {
        Error::shape(
            "zero point",
            format_args!("a shape that broadcasts to {shape:?}"),
            zeros.shape(),
        )
    })
}

/// The kernel of [`Kind::Quantize`].
pub(super) fn quantize(inputs: &[Raw], y: RawMut) -> Result<()> {
    let output = Quantization::new(only_float(inputs[1]), only_integer(inputs[2]) as i32);
    int8::convert((inputs[0], 0), &Requantization { output, ..Requantization::NONE }, y)
}

/// The kernel of [`Kind::LookUp`].
pub(super) fn look_up(table: &Array, x: Raw, y: RawMut) -> Result<()> {
    int8::look_up(table.bytes().try_into().expect("it has an entry for each byte"), x, y)
}

/// The kernel of [`Kind::FitQuantization`].
pub(super) fn fit(x: Raw, y: RawMut) -> Result<()> {
    let Quantization { scale, zero_point } = Quantization::spanning(int8::extremes(x)?);
    crate::transfer::copy(&Cpu, Raw::flat(&[scale, zero_point as f32]), &Cpu, y)
}

impl Trace<'_> {
    /// Spells out the forms that have no kernel. It returns `None` for those that have one.
    pub(super) fn lower_quantized(
        &mut self,
        kind: &Kind,
        inputs: &[Traced],
    ) -> Result<Option<Traced>> {
        let is_simple = |scale: Traced, zero: Traced| {
            scale.dtype() == DType::F32 && scale.len() * zero.len() == 1
        };
        Ok(Some(match (kind, inputs) {
            (Kind::Quantize, &[x, scale, zero]) => {
                self.check_broadcast(x, scale, zero)?;
                byte_range("zero point", zero.dtype())?;
                if is_simple(scale, zero) && x.dtype() == DType::F32 {
                    return Ok(None);
                }
                let steps = self.cast(x, scale.dtype()).and_then(|x| self.div(x, scale))?;
                let wide = steps.dtype().accumulator();
                let whole =
                    self.cast(steps, wide).and_then(|it| self.apply(Unary::Round, &[it]))?;
                let shifted = self.cast(zero, wide).and_then(|zero| self.add(whole, zero))?;
                self.cast(shifted, zero.dtype())?
            }
            (Kind::Dequantize, &[x, scale]) => {
                let zero = self.scalar(x.dtype(), 0.0)?;
                self.lower(Kind::Dequantize, &[x, scale, zero])?
            }
            (Kind::Dequantize, &[x, scale, zero]) => {
                self.check_broadcast(x, scale, zero)?;
                if !matches!(x.dtype(), DType::I8 | DType::U8 | DType::I32)
                    || zero.dtype() != x.dtype()
                {
                    let got = format_args!("{} and {}", x.dtype(), zero.dtype());
                    return Err(Error::new(
                        ErrorKind::Type,
                        "x",
                        "i8, u8 or i32, and so its zero point",
                        got,
                    ));
                }
                if is_simple(scale, zero) && x.dtype() != DType::I32 {
                    return self.apply(Int8::of(None), &[x, zero, scale]).map(Some);
                }
                let wide = scale.dtype().accumulator();
                let [x, zero, factor] = [x, zero, scale].map(|it| self.cast(it, wide));
                let steps = self.sub(x?, zero?)?;
                self.mul(steps, factor?).and_then(|y| self.cast(y, scale.dtype()))?
            }
            (Kind::Int8(int8), &[a, zeros, ref rest @ ..])
                if !int8.is_conv() && rest.len() + 2 == int8.input_count() =>
            {
                let Some(b_rank) = int8.weight(inputs).map(<[usize]>::len) else { return Ok(None) };
                if a.rank() == 1 || b_rank == 1 {
                    return self.product_of_vectors(kind, inputs, b_rank == 1, 2).map(Some);
                }
                if zeros.len() == 1 || a.rank() == 0 {
                    return Ok(None);
                }
                // Each row's own zero point takes that many of the sums of a row of ones.
                check_zero_point("a", a, zeros, &[&a.shape()[..a.rank() - 1], &[1]].concat())?;
                let (zero, one) = (self.scalar(a.dtype(), 0.0)?, self.scalar(a.dtype(), 1.0)?);
                let ones = self.expand(one, &[1, a.shape()[a.rank() - 1]])?;
                let [sums, totals] =
                    [a, ones].map(|a| self.lower(kind.clone(), &[&[a, zero], rest].concat()));
                let excess =
                    self.cast(zeros, DType::I32).and_then(|zeros| self.mul(zeros, totals?))?;
                self.sub(sums?, excess)?
            }
            _ => return Ok(None),
        }))
    }

    fn check_broadcast(&mut self, x: Traced, scale: Traced, zero: Traced) -> Result<()> {
        scale.dtype().check_float("scale")?;
        [scale, zero].into_iter().try_for_each(|it| self.expand(it, x.shape()).map(drop))
    }
}
