//! Matrix products: `beta × self + alpha × a · b`, for one pair of matrices or a batch.

use monokern::{Add, Element, Epilogue, Layout, Linear, MatMul, ParamGrads, Result, TensorRef};

use super::gains::check_product;
use crate::torch::call::{Call, OPTION, Outcome, SHAPE, SMALL, require};

/// The multiplications that repay planning. In 16 bits PyTorch is often slow at any size.
const LEAST_WORK: usize = 1 << 24;

/// `factors` names the two parameters that are multiplied. Any other `self` is the addend.
pub fn product<T: Element>(call: &Call, rank: usize, factors: [&str; 2]) -> Outcome {
    check_product(call, T::DTYPE)?;
    let (a, b) = (call.input::<T>(factors[0])?, call.input::<T>(factors[1])?);
    let is_of_rank = a.shape().len() == rank && b.shape().len() == rank;
    require(is_of_rank && a.shape()[..rank - 2] == b.shape()[..rank - 2], SHAPE)?;
    let shape = MatMul::new().output_shape(a.shape(), b.shape())?;
    // With few rows or columns, the time goes on reading the other operand.
    let products = a.layout().len().saturating_mul(shape[rank - 1]);
    let work = products.max(a.layout().len().max(b.layout().len()).saturating_mul(16));
    call.unless(work >= LEAST_WORK || T::DTYPE != T::Acc::DTYPE, SMALL)?;

    let (mut addend, mut scales) = (None, [1.0; 2]);
    if factors[0] != "self" {
        scales = [call.scalar::<T>("alpha")?, call.scalar::<T>("beta")?];
        // As in BLAS, a term whose factor is zero is not read.
        require(scales[0] != 0.0, OPTION)?;
        addend = Some(call.input::<T>("self")?.expand(&shape)?).filter(|_| scales[1] != 0.0);
    }
    let is_fused = scales[0] == 1.0 && (addend.is_none() || (scales[1] == 1.0 && rank == 2));
    // A second pass would round twice.
    require(is_fused || T::DTYPE == T::Acc::DTYPE, OPTION)?;

    let mut y = match call.has("out")? {
        true => call.written("out")?,
        false => call.output(Layout::row_major(&shape)?)?,
    };
    require(y.shape() == shape, SHAPE)?;
    call.compute(|| {
        match rank {
            2 => multiply(&a, &b, addend.as_deref().filter(|_| is_fused), &mut y)?,
            _ => MatMul::new().forward_into(&a, &b, &mut y)?,
        }
        match addend {
            _ if is_fused => Ok(()),
            Some(addend) => {
                Add::new().scales(scales[0], scales[1]).forward_in_place(&mut y, &addend)
            }
            None => y.map_in_place(|y| y * T::narrow(scales[0])),
        }
    })?;
    call.finish(y)
}

/// The three passes of a linear layer are one product with different transposes. The strides tell
/// which pass is made for these operands.
fn multiply<T: Element>(
    a: &TensorRef<T>,
    b: &TensorRef<T>,
    addend: Option<&TensorRef<T>>,
    y: &mut TensorRef<T>,
) -> Result<()> {
    let (linear, weight) = (Linear::new(), b.view().permute(&[1, 0])?);
    let is_transposed = |it: &TensorRef<T>| it.strides()[0] < it.strides()[1];
    // Only the weight's gradient divides a long sum among the threads.
    let is_long = 16 * a.shape()[1] > y.layout().len();
    match addend {
        Some(addend) if addend.strides() == [0, 1] => {
            let bias = addend.view().slice(0, ..1)?.reshape(&addend.shape()[1..])?;
            linear.forward_into(a, &weight, Some(&bias), y)
        }
        Some(addend) => {
            linear.forward_fused(a, &weight, None, &Epilogue::new().residual(addend), y)
        }
        None if is_transposed(a) && !is_long => MatMul::new().forward_into(a, b, y),
        None if is_transposed(a) => {
            linear.backward_params_into(b, &a.view().permute(&[1, 0])?, ParamGrads::new().weight(y))
        }
        None if is_transposed(b) => linear.forward_into(a, &weight, None, y),
        None => linear.backward_input_into(a, b, y),
    }
}
