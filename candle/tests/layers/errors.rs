//! Bad input is an error that names its cause.

use std::fmt::Debug;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use monokern_candle::{
    BatchNorm, BatchNormConfig, Conv1d, Conv2dConfig, batch_norm, conv_transpose2d, conv2d, linear,
};

use crate::common::{noise, values};
use crate::operands::cases;

#[track_caller]
fn assert_refused(result: Result<impl Debug>, cause: &str) {
    let error = result.unwrap_err().to_string();
    // A backtrace may follow, whose names would match.
    let message = error.lines().next().unwrap();
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
}

fn zeros() -> VarBuilder<'static> {
    VarBuilder::zeros(DType::F64, &Device::Cpu)
}

#[test]
fn types() -> Result<()> {
    for (layer, [x, weight, bias]) in cases()? {
        assert_refused(layer([x.to_dtype(DType::U8)?, weight.clone(), bias.clone()]), "got U8");
        assert_refused(
            layer([x, weight, bias.to_dtype(DType::F32)?]),
            "bias: expected F64, got F32",
        );
    }
    Ok(())
}

#[test]
fn shapes() -> Result<()> {
    for (layer, [x, weight, bias]) in cases()? {
        let fewer_channels = x.narrow(1, 0, 2)?.narrow(2, 0, 4)?;
        assert_refused(layer([fewer_channels, weight.clone(), bias.clone()]), "weight");
        assert_refused(layer([x.sum_all()?, weight.clone(), bias.clone()]), "x: ");
        assert_refused(layer([x, weight, bias.narrow(0, 0, 2)?]), "[2]");
    }
    let conv = Conv1d::new(noise((4, 3, 2, 2))?, None, Default::default());
    assert_refused(noise((2, 3, 5, 5))?.apply(&conv), "expected 3 axes");
    Ok(())
}

#[test]
fn convolution_options() -> Result<()> {
    let plain = Conv2dConfig::default();
    let run = |kernel, config| noise((1, 4, 5, 5))?.apply(&conv2d(4, 4, kernel, config, zeros())?);
    assert_refused(run(3, Conv2dConfig { groups: 0, ..plain }), "groups");
    assert_refused(run(3, Conv2dConfig { groups: 3, ..plain }), "groups");
    assert_refused(run(3, Conv2dConfig { stride: 0, ..plain }), "stride");
    assert_refused(run(3, Conv2dConfig { padding: usize::MAX, ..plain }), "padding");
    assert_refused(run(3, Conv2dConfig { padding: 1 << 24, ..plain }), "memory");
    assert_refused(run(6, plain), "kernel");
    Ok(())
}

#[test]
fn layers_without_channels_cannot_be_initialized() {
    let fresh = || VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
    assert!(conv2d(0, 4, 3, Default::default(), fresh()).is_err());
    assert!(conv_transpose2d(4, 0, 3, Default::default(), fresh()).is_err());
    assert!(linear(0, 4, fresh()).is_err());
}

#[test]
fn batch_norm_that_keeps_the_mean() {
    let config = BatchNormConfig { remove_mean: false, ..Default::default() };
    assert_refused(batch_norm(3, config, zeros()), "remove_mean");
}

#[test]
fn a_refused_batch_leaves_the_running_statistics_alone() -> Result<()> {
    let ones = Tensor::ones(3, DType::F64, &Device::Cpu)?;
    let norm = BatchNorm::new_no_bias(3, ones.clone(), ones, 1e-5)?;
    assert_refused(norm.forward_train(&noise((1, 3))?), "more than one value");
    assert_eq!([values(norm.running_mean())?, values(norm.running_var())?], [[1.0; 3]; 2]);
    Ok(())
}

#[test]
fn second_derivatives() -> Result<()> {
    for (layer, [x, weight, bias]) in cases()? {
        let x = candle_core::Var::from_tensor(&x)?;
        let gradients = layer([x.as_tensor().clone(), weight, bias])?.sqr()?.backward()?;
        let penalty = gradients.get(&x).unwrap().sqr()?.sum_all()?;
        assert_refused(penalty.backward(), "no second derivatives");
    }
    Ok(())
}
