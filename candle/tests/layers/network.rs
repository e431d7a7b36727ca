//! A small network, built once on each crate's layers.

use std::collections::BTreeMap;

use candle_core::{DType, Device, ModuleT, Result, Tensor, Var};
use candle_nn::{
    BatchNormConfig, Conv2dConfig, ConvTranspose2dConfig, Optimizer, SGD, VarBuilder, VarMap,
};

use crate::common::{ROUNDING, assert_close, loss, noise};

macro_rules! network {
    ($nn:ident, $variables:expr) => {{
        let vb = VarBuilder::from_varmap($variables, DType::F64, &Device::Cpu);
        let padded = Conv2dConfig { padding: 1, ..Default::default() };
        let grouped = Conv2dConfig { stride: 2, groups: 2, ..padded };
        let doubling = ConvTranspose2dConfig { stride: 2, ..Default::default() };
        let plain = BatchNormConfig { affine: false, momentum: 0.3, ..Default::default() };

        let stem = $nn::conv2d(3, 4, 3, padded, vb.pp("stem"))?;
        let norm = $nn::batch_norm(4, 1e-3, vb.pp("norm"))?;
        let down = $nn::conv2d_no_bias(4, 6, 3, grouped, vb.pp("down"))?;
        let up = $nn::conv_transpose2d(6, 4, 2, doubling, vb.pp("up"))?;
        let hidden = $nn::linear_no_bias(4 * 6 * 6, 7, vb.pp("hidden"))?;
        let hidden_norm = $nn::batch_norm(7, plain, vb.pp("hidden_norm"))?;
        let head = $nn::linear(7, 2, vb.pp("head"))?;
        candle_nn::func_t(move |x, train| {
            let x = x.apply(&stem)?.apply_t(&norm, train)?.relu()?;
            let x = (x.apply(&down)?.tanh()?.apply(&up)? + x)?;
            x.flatten_from(1)?.apply(&hidden)?.apply_t(&hidden_norm, train)?.tanh()?.apply(&head)
        })
    }};
}

/// The outputs, gradients, weights and running statistics after each of a few steps.
fn history(network: impl ModuleT, variables: &VarMap) -> Result<Vec<Tensor>> {
    let by_name = BTreeMap::from_iter(variables.data().lock().unwrap().clone());
    for (name, variable) in &by_name {
        if !name.contains("running") {
            variable.set(&(noise(variable.shape())? * 0.5)?)?;
        }
    }
    let mut optimizer = SGD::new(variables.all_vars(), 0.05)?;
    let x = Var::from_tensor(&noise((5, 3, 6, 6))?)?;

    let mut history = Vec::new();
    for train in [true, true, false, true] {
        let y = x.apply_t(&network, train)?;
        let gradients = loss(&y)?.backward()?;
        optimizer.step(&gradients)?;
        history.extend([y, gradients.get(&x).unwrap().clone()]);
        for variable in by_name.values() {
            history.extend(gradients.get(variable).cloned());
            history.push(variable.copy()?);
        }
    }
    Ok(history)
}

#[test]
fn trains_and_evaluates_as_on_candles_layers() -> Result<()> {
    let (ours, theirs) = (VarMap::new(), VarMap::new());
    let got = history(network!(monokern_candle, &ours), &ours)?;
    let wanted = history(network!(candle_nn, &theirs), &theirs)?;
    assert_close(&got, &wanted, ROUNDING)
}

#[test]
fn a_convolution_absorbs_its_batch_norm() -> Result<()> {
    use monokern_candle::{BatchNorm, Conv2d};

    let conv = Conv2d::new(noise((4, 3, 3, 3))?, None, Default::default());
    let (mean, var) = (noise(4)?, noise(4)?.exp()?);
    let norm = BatchNorm::new(4, mean, var, noise(4)?.cos()?, noise(4)?.sin()?, 1e-5)?;
    let x = noise((2, 3, 5, 5))?;
    let wanted = x.apply(&conv)?.apply_t(&norm, false)?;
    assert_close(&[x.apply(&conv.absorb_bn(&norm)?)?], &[wanted], ROUNDING)
}

#[test]
fn training_leaves_an_earlier_evaluations_gradient_alone() -> Result<()> {
    let norm = monokern_candle::BatchNorm::new_no_bias(3, noise(3)?, noise(3)?.exp()?, 1e-5)?;
    let x = Var::from_tensor(&noise((4, 3))?)?;
    let loss = loss(&x.apply_t(&norm, false)?)?;
    let gradient = || loss.backward().map(|mut gradients| gradients.remove(&x).unwrap());

    let before = gradient()?;
    norm.forward_train(&x)?;
    assert_close(&[gradient()?], &[before], 0.0)
}
