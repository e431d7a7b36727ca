//! Calls of the C interface that are nearly right, with any field of any argument spoiled.
#![no_main]

#[expect(dead_code, clippy::undocumented_unsafe_blocks, reason = "it is the tests' file")]
#[path = "../../../tests/capi/binding.rs"]
mod binding;
mod caller;
mod claim;
mod params;

use std::ptr::null_mut;

use arbitrary::{Result, Unstructured};
use binding::*;
use caller::Caller;
use libfuzzer_sys::{Corpus, fuzz_target};
use monokern::Linear;
use monokern_fuzz::{LooseConv, mostly, rarely, several};
use params::ParamsBytes;

fuzz_target!(|bytes: &[u8]| -> Corpus {
    call(&mut Unstructured::new(bytes)).map_or(Corpus::Reject, |()| Corpus::Keep)
});

fn call(u: &mut Unstructured) -> Result<()> {
    match u.int_in_range(0..=4)? {
        0 | 1 => {
            let layer = LooseConv::draw(u)?;
            let y = layer.conv().output_shape(&layer.x, &layer.weight).unwrap_or(layer.x.clone());
            let params = ParamsBytes::draw(u, &layer)?;
            product(u, Some(&params), [&layer.x, &layer.weight, &y, &y[1..2]])
        }
        2 => {
            let x = activation(u, 1)?;
            let weight = [mostly(u, 1, 40)?, x[x.len() - 1]];
            let y = Linear::new().output_shape(&x, &weight).unwrap_or(x.clone());
            product(u, None, [&x, &weight, &y, &weight[..1]])
        }
        3 => batch_norm(u),
        _ => prelu(u),
    }
}

fn activation(u: &mut Unstructured, least_rank: usize) -> Result<Vec<usize>> {
    let rank = u.int_in_range(least_rank..=6)?;
    several(u, rank, |u| mostly(u, 1, 5))
}

/// A pass of a convolution, or with no `params` of a linear layer.
fn product(
    u: &mut Unstructured,
    params: Option<&ParamsBytes>,
    [x, weight, y, bias]: [&[usize]; 4],
) -> Result<()> {
    let (pass, scale, accumulate) = (u.int_in_range(0..=3)?, u.arbitrary()?, u.arbitrary()?);
    let (params, mut c) = (params.map(ParamsBytes::as_ptr), Caller::new(u)?);
    match pass {
        0 => {
            let (x, weight, bias, y) =
                (c.input(x)?, c.input(weight)?, c.input(bias)?, c.output(y)?);
            // SAFETY: a `Caller` and a `ParamsBytes` keep the header's contract.
            c.check(|| unsafe {
                match params {
                    Some(params) => monokern_conv_forward(params, x, weight, bias, y),
                    None => monokern_linear_forward(x, weight, bias, y),
                }
            });
        }
        1 => {
            let (dy, weight, dx) = (c.input(y)?, c.input(weight)?, c.output(x)?);
            // SAFETY: as above.
            c.check(|| unsafe {
                match params {
                    Some(params) => monokern_conv_backward_input(params, dy, weight, dx),
                    None => monokern_linear_backward_input(dy, weight, dx),
                }
            });
        }
        2 => {
            let (x, dy, dw, db) = (c.input(x)?, c.input(y)?, c.output(weight)?, c.output(bias)?);
            // SAFETY: as above.
            c.check(|| unsafe {
                match params {
                    Some(p) => monokern_conv_backward_params(p, x, dy, dw, db, scale, accumulate),
                    None => monokern_linear_backward_params(x, dy, dw, db, scale, accumulate),
                }
            });
        }
        _ => {
            let (example, weight, bias) = (c.example(x)?, c.input(weight)?, c.input(bias)?);
            let mut layer = null_mut();
            // SAFETY: as above.
            let is_packed = c.check(|| unsafe {
                match params {
                    Some(params) => monokern_conv_pack(params, example, weight, bias, &mut layer),
                    None => monokern_linear_pack(example, weight, bias, &mut layer),
                }
            });
            assert_eq!(is_packed, !layer.is_null());
            // The layer has its own weights.
            c.free_all();
            let ran = c.input(x).and_then(|x| Ok((x, c.output(y)?))).map(|(x, y)| {
                // SAFETY: as above, and the layer is alive or null.
                c.check(|| unsafe { monokern_layer_forward(layer, x, y) });
            });
            // SAFETY: the layer is alive or null, and is not used again.
            unsafe { monokern_layer_free(layer) };
            ran?;
        }
    }
    Ok(())
}

fn batch_norm(u: &mut Unstructured) -> Result<()> {
    let (shape, is_forward, training) = (activation(u, 2)?, u.arbitrary()?, u.arbitrary::<i8>()?);
    let (momentum, eps) = if rarely(u, 4)? { u.arbitrary()? } else { (0.1, 1e-5) };
    let (channels, training, mut c) = (shape[1], i32::from(training), Caller::new(u)?);
    let (x, weight) = (c.input(&shape)?, c.per_channel(channels, false)?);
    if is_forward {
        let (y, bias) = (c.output(&shape)?, c.per_channel(channels, false)?);
        let mut statistic = || c.per_channel(channels, training != 0);
        let (mean, var) = (statistic()?, statistic()?);
        // Evaluation ignores these, so it need not refuse them.
        let (save_mean, save_invstd) =
            if training == 0 { Default::default() } else { (statistic()?, statistic()?) };
        // SAFETY: a `Caller` keeps the header's contract.
        c.check(|| unsafe {
            monokern_batch_norm_forward(
                x,
                weight,
                bias,
                mean,
                var,
                training,
                momentum,
                eps,
                y,
                save_mean,
                save_invstd,
            )
        });
    } else {
        let (dy, dx) = (c.input(&shape)?, c.output(&shape)?);
        let (mean, invstd) = (c.per_channel(channels, false)?, c.per_channel(channels, false)?);
        let (dweight, dbias) = (c.per_channel(channels, true)?, c.per_channel(channels, true)?);
        // SAFETY: as above.
        c.check(|| unsafe {
            monokern_batch_norm_backward(x, dy, weight, mean, invstd, training, dx, dweight, dbias)
        });
    }
    Ok(())
}

fn prelu(u: &mut Unstructured) -> Result<()> {
    let (shape, is_forward) = (activation(u, 0)?, u.arbitrary()?);
    let slopes = [*u.choose(&[1, shape.get(1).copied().unwrap_or(1)])?];
    let mut c = Caller::new(u)?;
    let (x, result, weight) = (c.input(&shape)?, c.output(&shape)?, c.input(&slopes)?);
    if is_forward {
        // SAFETY: a `Caller` keeps the header's contract.
        c.check(|| unsafe { monokern_prelu_forward(x, weight, result) });
    } else {
        let (dy, dweight) = (c.input(&shape)?, c.output(&slopes)?);
        // SAFETY: as above.
        c.check(|| unsafe { monokern_prelu_backward(x, dy, weight, result, dweight) });
    }
    Ok(())
}
