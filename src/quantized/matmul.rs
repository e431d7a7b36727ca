//! The batched product of 8-bit matrices.

use super::epilogue::{QuantizedEpilogue, RawQuantizedEpilogue, check_merged};
use super::{QuantizedLayer, RawQuantized, check_device, checked};
use crate::backend::{Backend, Quantization, Requantization};
use crate::cpu::int8;
use crate::element::{DType, Storable};
use crate::error::{Error, Result};
use crate::op::{ConvOrLinear, Linear, MatMul, check_shape, over_batch};
use crate::tensor::{Raw, RawMut, TensorRef};

impl MatMul {
    /// The product of two tensors of `i8` or `u8`, each with what it stands for. The epilogue has no bias.
    ///
    /// It packs `b` on each call, and refuses what [packing](Linear::pack_quantized) does.
    pub fn forward_quantized_into<A: Storable, B: Storable, Y: Storable, D: Backend>(
        &self,
        a: (&TensorRef<A, D>, Quantization),
        b: (&TensorRef<B, D>, Quantization),
        epilogue: &QuantizedEpilogue,
        y: &mut TensorRef<Y, D>,
    ) -> Result<()> {
        check_device(a.0.device())?;
        self.forward_quantized_raw([(a.0.raw(), a.1), (b.0.raw(), b.1)], epilogue.0, y.raw_mut())
    }

    pub(crate) fn forward_quantized_raw(
        &self,
        [a, b]: [RawQuantized; 2],
        epilogue: RawQuantizedEpilogue,
        y: RawMut,
    ) -> Result<()> {
        let ((a, first), (b, second)) = (checked("a", a)?, checked("b", b)?);
        check_shape("y", y.shape(), &self.output_shape(a.shape(), b.shape())?)?;
        if epilogue.bias.is_some() {
            return Err(Error::option("bias", "none, since a product has no channels", "one"));
        }
        let given = Requantization {
            scale: first.scale * second.scale,
            ..epilogue.check((y.dtype(), y.shape()), 0)?
        };
        if y.dtype() != DType::I32 {
            check_merged(&given, 1.0)?;
        }
        matmul((a, first.zero_point), (b, |_| second.zero_point), &given, y)
            .map_err(|it| it.renamed("weight", "b"))
    }
}

/// The arguments fit each other. `b` comes with the zero point of each column, given its index in
/// `(batch..., N)`. Only the columns of a single matrix are channels.
pub(crate) fn matmul(
    (a, a_zero): (Raw, i32),
    (b, b_zero): (Raw, impl Fn(usize) -> i32),
    given: &Requantization,
    y: RawMut,
) -> Result<()> {
    if y.layout().is_empty() {
        return Ok(());
    }
    if b.shape().len() == 2 {
        let layer =
            QuantizedLayer::unscaled(ConvOrLinear::Linear(Linear::new()), b.transposed(), b_zero)?;
        return layer.plan(a.shape())?.run_raw((a, a_zero), given, y, None);
    }
    int8::matmul(
        (over_batch("a", a, y.shape())?, a_zero),
        (over_batch("b", b, y.shape())?, b_zero),
        given,
        y,
    )
}
