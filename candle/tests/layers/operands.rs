//! Every layer on strided, 16-bit, frozen and empty operands.

use candle_core::{DType, Result, Tensor, Var};
use monokern_candle::{BatchNorm, Conv1d, Conv2d, Linear};

use crate::common::{Layer, ROUNDING, assert_close, loss, noise, passes, values};

pub type Case = (fn([Tensor; 3]) -> Result<Tensor>, [Tensor; 3]);

fn conv1d([x, weight, bias]: [Tensor; 3]) -> Result<Tensor> {
    x.apply(&Conv1d::new(weight, Some(bias), Default::default()))
}

fn conv2d([x, weight, bias]: [Tensor; 3]) -> Result<Tensor> {
    x.apply(&Conv2d::new(weight, Some(bias), Default::default()))
}

fn linear([x, weight, bias]: [Tensor; 3]) -> Result<Tensor> {
    x.apply(&Linear::new(weight, Some(bias)))
}

fn batch_norm<const TRAIN: bool>([x, weight, bias]: [Tensor; 3]) -> Result<Tensor> {
    let mean = Tensor::full(0.5, weight.shape(), x.device())?.to_dtype(weight.dtype())?;
    let var = (&mean * 4.0)?;
    x.apply_t(&BatchNorm::new(weight.dim(0)?, mean, var, weight, bias, 1e-5)?, TRAIN)
}

/// Each layer, with operands that suit it.
pub fn cases() -> Result<[Case; 5]> {
    let per_channel = [noise((2, 3, 4, 5))?, noise(3)?, noise(3)?.neg()?];
    Ok([
        (conv1d, [noise((2, 3, 9))?, noise((4, 3, 2))?, noise(4)?]),
        (conv2d, [noise((2, 3, 6, 7))?, noise((4, 3, 3, 3))?, noise(4)?]),
        (linear, [noise((2, 3, 5))?, noise((4, 5))?, noise(4)?]),
        (batch_norm::<true>, per_channel.clone()),
        (batch_norm::<false>, per_channel),
    ])
}

/// `layer`, with `change` applied to each of its operands first.
fn after(change: impl Fn(&Tensor) -> Result<Tensor>, layer: impl Layer) -> impl Layer {
    move |[x, weight, bias]: [Tensor; 3]| layer([change(&x)?, change(&weight)?, change(&bias)?])
}

#[test]
fn strides_and_offsets_change_nothing() -> Result<()> {
    let offset = |t: &Tensor| t.pad_with_zeros(0, 2, 1)?.narrow(0, 2, t.dim(0)?);
    let reversed_axes = |t: &Tensor| {
        let order: Vec<_> = (0..t.rank()).rev().collect();
        t.permute(&*order)?.contiguous()?.permute(&*order)
    };
    let interleaved = |t: &Tensor| {
        let pairs = Tensor::stack(&[&t.ones_like()?, t], t.rank())?.contiguous()?;
        pairs.narrow(t.rank(), 1, 1)?.squeeze(t.rank())
    };
    let broadcast = |t: &Tensor| t.narrow(0, 1, 1)?.broadcast_as(t.shape());

    for (layer, operands) in cases()? {
        for scatter in [offset, reversed_axes, interleaved, broadcast] {
            let x = scatter(&operands[0])?;
            assert!(!x.is_contiguous() || x.layout().start_offset() > 0);
            let got = passes(after(scatter, layer), &operands)?;
            let wanted = passes(after(|t| scatter(t)?.force_contiguous(), layer), &operands)?;
            assert_close(&got, &wanted, ROUNDING)?;
        }
    }
    Ok(())
}

#[test]
fn narrow_types_agree_with_f64() -> Result<()> {
    for (layer, operands) in cases()? {
        let wanted = passes(layer, &operands)?;
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-3), (DType::BF16, 8e-3)] {
            let got = passes(layer, &operands.each_ref().map(|t| t.to_dtype(dtype).unwrap()))?;
            assert!(got.iter().all(|tensor| tensor.dtype() == dtype));
            assert_close(&got, &wanted, tolerance)?;
        }
    }
    Ok(())
}

#[test]
fn a_16_bit_batch_updates_statistics_of_its_own_type_or_f32() -> Result<()> {
    let trained = |batch, statistics| -> Result<_> {
        let (mean, var) = (noise(3)?.to_dtype(statistics)?, noise(3)?.abs()?.to_dtype(statistics)?);
        let norm = BatchNorm::new_no_bias(3, mean, var, 1e-5)?;
        norm.forward_train(&(noise((4, 3, 5))? * 8.0)?.to_dtype(batch)?)?;
        Ok([norm.running_mean().clone(), norm.running_var().clone()])
    };
    let wanted = trained(DType::F64, DType::F64)?;
    assert_close(&trained(DType::F16, DType::F16)?, &wanted, 1e-3)?;
    assert_close(&trained(DType::BF16, DType::F32)?, &wanted, 1e-6)
}

#[test]
fn only_variables_get_gradients() -> Result<()> {
    for (layer, operands) in cases()? {
        let all = passes(layer, &operands)?;
        for which in 0..3 {
            let mut operands = operands.clone();
            operands[which] = Var::from_tensor(&operands[which])?.into_inner();
            let mut gradients = loss(&layer(operands.clone())?)?.backward()?;
            let got: Vec<_> = operands.iter().filter_map(|t| gradients.remove(t)).collect();
            assert_close(&got, &all[1 + which..][..1], ROUNDING)?;
        }
    }
    Ok(())
}

#[test]
fn an_empty_batch_has_zero_gradients() -> Result<()> {
    for (layer, [x, weight, bias]) in cases()? {
        let weight = Var::from_tensor(&weight)?.into_inner();
        let y = layer([x.narrow(0, 2, 0)?, weight.clone(), bias])?;
        assert_eq!(y.dim(0)?, 0);
        assert_eq!(values(y.backward()?.get(&weight).unwrap())?, vec![0.0; weight.elem_count()]);
    }
    Ok(())
}
