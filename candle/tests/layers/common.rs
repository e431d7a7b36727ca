//! Test data, and ways to compare layers.

use candle_core::{DType, Device, Result, Shape, Tensor, Var};

/// What two orders of summation in `f64` may differ by.
pub const ROUNDING: f64 = 1e-11;

/// Repeatable `f64` values in `[-1, 1)`, which every float type holds exactly.
pub fn noise(shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let mut state = shape.dims().iter().fold(1, |seed, &len| seed * 31 + len as u64);
    let values = (0..shape.elem_count()).map(|_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as f64 / 128.0 - 1.0
    });
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)
}

pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

/// The tolerance is relative to the largest wanted value, or to 1 if that is larger.
#[track_caller]
pub fn assert_close(got: &[Tensor], wanted: &[Tensor], tolerance: f64) -> Result<()> {
    assert_eq!(got.len(), wanted.len());
    for (index, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert_eq!(got.dims(), wanted.dims(), "tensor {index}");
        let wanted = values(wanted)?;
        let bound = tolerance * wanted.iter().fold(1.0, |largest, value| value.abs().max(largest));
        for (got, wanted) in values(got)?.into_iter().zip(wanted) {
            assert!((got - wanted).abs() <= bound, "tensor {index}: got {got}, wanted {wanted}");
        }
    }
    Ok(())
}

/// A layer as a function of its input, weight and bias.
pub trait Layer: Fn([Tensor; 3]) -> Result<Tensor> {}

impl<F: Fn([Tensor; 3]) -> Result<Tensor>> Layer for F {}

/// A loss that gives each element of `y` a gradient of its own.
pub fn loss(y: &Tensor) -> Result<Tensor> {
    (y.to_dtype(DType::F64)? * noise(y.shape())?)?.sum_all()
}

/// The output, then the gradient of each operand.
pub fn passes(layer: impl Layer, operands: &[Tensor; 3]) -> Result<Vec<Tensor>> {
    let [x, weight, bias] = operands.each_ref().map(|t| Var::from_tensor(t).map(Var::into_inner));
    let variables = [x?, weight?, bias?];
    let y = layer(variables.clone())?;
    let mut gradients = loss(&y)?.backward()?;
    Ok([y].into_iter().chain(variables.iter().filter_map(|v| gradients.remove(v))).collect())
}

/// As [`passes`], with no backward pass. It is exact if the layer is linear in each operand.
pub fn finite_differences(layer: impl Layer, operands: &[Tensor; 3]) -> Result<Vec<Tensor>> {
    let mut results = vec![layer(operands.clone())?];
    let base = loss(&results[0])?;
    for (which, operand) in operands.iter().enumerate() {
        let slopes = (0..operand.elem_count()).map(|index| {
            let mut nudged = values(operand)?;
            nudged[index] += 1.0;
            let mut operands = operands.clone();
            operands[which] = Tensor::from_vec(nudged, operand.shape(), &Device::Cpu)?;
            loss(&layer(operands)?)? - &base
        });
        let slopes = slopes.collect::<Result<Vec<_>>>()?;
        results.push(Tensor::stack(&slopes, 0)?.reshape(operand.shape())?);
    }
    Ok(results)
}
