//! Layers on 8-bit integers, and their reference in `i64`.

use super::case::{Case, ConvCase, LayerCase, LinearCase, validated};
use super::failure::Failure;
use super::random::Random;
use super::{Arrangement, Refusal};
use crate::device::Access;
use crate::graph::Array;
use crate::{Cpu, DType, Result, Storable, Tensor};

/// A case that has a form on 8-bit integers: [`ConvCase`] or [`LinearCase`]. Its `bias` is ignored.
#[expect(private_bounds, reason = "sealed")]
pub trait QuantizedCase: Case + Into<LayerCase> {}

impl QuantizedCase for ConvCase {}
impl QuantizedCase for LinearCase {}

impl From<ConvCase> for LayerCase {
    fn from(case: ConvCase) -> Self {
        Self::Conv(case)
    }
}

impl From<LinearCase> for LayerCase {
    fn from(case: LinearCase) -> Self {
        Self::Linear(case)
    }
}

/// A layer, and how its integers are drawn.
#[derive(Clone, Debug)]
pub struct QuantizedProblem<C> {
    /// The shapes and the options.
    pub case: C,
    /// Whether `x` and the weight hold `i8` rather than `u8`.
    pub is_signed: [bool; 2],
    /// The family of their layouts.
    pub arrangement: Arrangement,
    /// It decides the layouts, the zero points and the values. Often those are all at the ends of their
    /// range, where a kernel would saturate.
    pub seed: u64,
}

/// The operands of a [`QuantizedProblem`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedInputs {
    /// The activations, whose padding stands for zero.
    pub x: Array,
    /// Their zero point.
    pub x_zero_point: i32,
    /// The weight.
    pub weight: Array,
    /// The zero point of each output channel.
    pub weight_zero_points: Vec<i32>,
}

impl<C: QuantizedCase> QuantizedProblem<C> {
    /// Draws the operands.
    pub fn inputs(&self) -> Result<QuantizedInputs> {
        validated(&self.case)?;
        let (shapes, random) = (self.case.clone().into().shapes(), &mut Random::new(self.seed));
        let [x, weight] =
            self.is_signed.map(|is_signed| if is_signed { DType::I8 } else { DType::U8 });
        let (x_zero_point, are_centred) = (byte(x, random), random.coin());
        let centre = if weight == DType::I8 { 0 } else { 128 };
        let zero_points =
            (0..shapes.bias()[0]).map(|_| if are_centred { centre } else { byte(weight, random) });
        Ok(QuantizedInputs {
            weight_zero_points: zero_points.collect(),
            x: bytes(x, &shapes.x, self.arrangement, random)?,
            weight: bytes(weight, &shapes.weight, self.arrangement, random)?,
            x_zero_point,
        })
    }

    /// The sums of `(x − its zero point) × (weight − its zero point)`, in row-major order.
    pub fn sums(&self, inputs: &QuantizedInputs) -> Result<Tensor<i64>> {
        validated(&self.case)?;
        let (layer, x, weight) =
            (self.case.clone().into(), inputs.x.to_vec::<i64>()?, inputs.weight.to_vec::<i64>()?);
        let shapes = layer.shapes();
        crate::op::check_shape("x", inputs.x.shape(), &shapes.x)?;
        crate::op::check_shape("weight", inputs.weight.shape(), &shapes.weight)?;
        crate::op::check_shape(
            "weight_zero_points",
            &[inputs.weight_zero_points.len()],
            &shapes.bias(),
        )?;
        let (mut sums, inner) = (
            vec![0; shapes.y.iter().product()],
            shapes.y[shapes.channel_axis + 1..].iter().product::<usize>(),
        );
        layer.for_each_term(|i, j, k| {
            let zero_point = inputs.weight_zero_points[k / inner % shapes.bias()[0]];
            sums[k] +=
                (x[i] - i64::from(inputs.x_zero_point)) * (weight[j] - i64::from(zero_point));
        });
        Tensor::from_vec(sums, &shapes.y)
    }

    /// Holds the sums that `kernel` returns to those of the reference, exactly.
    pub fn check(
        &self,
        kernel: impl FnOnce(&QuantizedInputs) -> Result<Tensor<i32>, Refusal>,
    ) -> Result<(), Failure> {
        let inputs = self.inputs().map_err(Failure::new)?;
        let (expected, got) = match kernel(&inputs) {
            Ok(got) => (self.sums(&inputs).map_err(Failure::new)?, got),
            Err(Refusal::Unsupported) => {
                return Err(Failure::unsupported(format_args!("{self:?}")));
            }
            Err(Refusal::Invalid(reason)) => {
                return Err(Failure::new(format_args!("refused: {reason}\n\non {self:?}")));
            }
        };
        let wrong =
            expected.iter().zip(got.iter().map(i64::from)).enumerate().find(|(_, (a, b))| a != b);
        let fault = match wrong {
            _ if got.shape() != expected.shape() => {
                format!("shape {:?}, expected {:?}", got.shape(), expected.shape())
            }
            Some((index, (expected, got))) => format!("sum {index} is {got}, expected {expected}"),
            None => return Ok(()),
        };
        Err(Failure::new(format_args!("{fault}\n\non {self:?}")))
    }
}

/// Any value of `i8` or of `u8`.
pub(crate) fn byte(dtype: DType, random: &mut Random) -> i32 {
    random.below(256) as i32 - if dtype == DType::I8 { 128 } else { 0 }
}

/// A tensor of `i8` or of `u8`: any values, those at the ends of the range, or those in its middle half.
pub(crate) fn bytes(
    dtype: DType,
    shape: &[usize],
    arrangement: Arrangement,
    random: &mut Random,
) -> Result<Array> {
    let (least, style) = (if dtype == DType::I8 { -128 } else { 0 }, random.below(4));
    let values = Tensor::from_fn(shape, |_| match style {
        0 => least + random.pick(&[0, 255]),
        1 => least + 64 + random.pick(&[0, 128, 128, 77]),
        _ => byte(dtype, random),
    })?;
    if dtype == DType::I8 {
        arranged::<i8>(&values, arrangement, random).map(Array::from)
    } else {
        arranged::<u8>(&values, arrangement, random).map(Array::from)
    }
}

/// A copy of `values` in another type, and in a layout of this family.
pub(crate) fn arranged<T: Storable>(
    values: &Tensor<impl Storable>,
    arrangement: Arrangement,
    random: &mut Random,
) -> Result<Tensor<T>> {
    let mut tensor =
        Tensor::zeros_on(&Cpu, arrangement.layout(values.shape(), Access::Write, random))?;
    tensor.copy_from(values).map(|()| tensor)
}
