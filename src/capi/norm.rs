//! Batch norm's passes.

use super::borrow::{Input, Mapping, Output};
use super::dispatch::{typed_call, with_outputs};
use super::status::Status;
use crate::{BatchNorm, ParamGrads, SavedStatistics, Statistics};

#[unsafe(no_mangle)]
extern "C" fn monokern_batch_norm_forward(
    x: Input,
    weight: Input,
    bias: Input,
    running_mean: Output,
    running_var: Output,
    training: i32,
    momentum: f64,
    eps: f64,
    y: Output,
    save_mean: Output,
    save_invstd: Output,
) -> Status {
    typed_call!(x.signature("x"), |T, loans| {
        let data = loans.mapping::<T>(x, y)?;
        let weight = loans.optional_input("weight", weight)?;
        let bias = loans.optional_input("bias", bias)?;
        let (weight, bias) = (weight.as_deref(), bias.as_deref());
        let norm = BatchNorm::new().momentum(momentum).eps(eps);
        let normalize = |statistics: Statistics<_, _>| match data {
            Mapping::InPlace(mut x) => norm.forward_in_place(&mut x, weight, bias, statistics),
            Mapping::Apart(x, mut y) => norm.forward_into(&x, weight, bias, statistics, &mut y),
        };
        if training == 0 {
            let mean = loans.input("running_mean", running_mean.as_input())?;
            let var = loans.input("running_var", running_var.as_input())?;
            return normalize(Statistics::running(&mean, &var));
        }
        let mut running_mean = loans.optional_output("running_mean", running_mean)?;
        let mut running_var = loans.optional_output("running_var", running_var)?;
        let mut save_mean = loans.optional_output("save_mean", save_mean)?;
        let mut save_invstd = loans.optional_output("save_invstd", save_invstd)?;
        normalize(with_outputs!(
            Statistics::batch(),
            update_mean = running_mean,
            update_var = running_var,
            save_mean = save_mean,
            save_invstd = save_invstd
        ))
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_batch_norm_backward(
    x: Input,
    dy: Input,
    weight: Input,
    mean: Input,
    invstd: Input,
    training: i32,
    dx: Output,
    dweight: Output,
    dbias: Output,
) -> Status {
    typed_call!(x.signature("x"), |T, loans| {
        let (x, dy) = (loans.input::<T>("x", x)?, loans.input("dy", dy)?);
        let weight = loans.optional_input("weight", weight)?;
        let (mean, invstd) = (loans.input("mean", mean)?, loans.input("invstd", invstd)?);
        let dx = loans.optional_output("dx", dx)?;
        let mut dweight = loans.optional_output("dweight", dweight)?;
        let mut dbias = loans.optional_output("dbias", dbias)?;
        let saved = match training {
            0 => SavedStatistics::fixed(&mean, &invstd),
            _ => SavedStatistics::batch(&mean, &invstd),
        };
        let grads = with_outputs!(ParamGrads::new(), weight = dweight, bias = dbias);
        let norm = BatchNorm::new();
        match dx {
            Some(mut dx) => norm.backward_into(&x, &dy, weight.as_deref(), saved, grads, &mut dx),
            None => norm.backward_params_into(&x, &dy, saved, grads),
        }
    })
}
