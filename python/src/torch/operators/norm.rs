//! Batch norm, layer norm and group norm. Instance norm arrives as a batch norm.

use monokern::{
    BatchNorm, Element, GroupNorm, LayerNorm, Layout, SavedStatistics, Statistics, Tensor,
};

use super::parameters::{Parameters, Rows, grads, zeros_if};
use crate::torch::call::{Call, LAYOUT, OPTION, Outcome, SHAPE, require};
use crate::torch::strides::Format;

const RUNNING: [&str; 2] = ["running_mean", "running_var"];

pub fn batch<T: Element>(call: &Call) -> Outcome {
    let x = call.input::<T>("input")?;
    let parameters = Parameters::<T>::new(call, &["weight", "bias", RUNNING[0], RUNNING[1]]);
    let (weight, bias) = (parameters.read("weight")?, parameters.read("bias")?);
    let mut running = match (parameters.read(RUNNING[0])?, parameters.read(RUNNING[1])?) {
        (Some(mean), Some(var)) => Some([mean, var]),
        (None, None) => None,
        _ => return Err(OPTION),
    };
    let norm = BatchNorm::new().eps(call.get("eps")?).momentum(call.get("momentum")?);
    let format = Format::of_dense(x.layout()).unwrap_or(Format::suggested(x.layout()));
    let mut y = call.output(format.layout(x.shape())?)?;
    let mut run = |statistics: Statistics<T::Acc>| {
        call.compute(|| {
            norm.forward_into(&x, weight.as_deref(), bias.as_deref(), statistics, &mut y)
        })
    };
    if !call.get::<bool>("training")? {
        let [mean, var] = running.ok_or(OPTION)?;
        run(Statistics::running(&mean, &var))?;
        return call.finish((y, parameters.empty_result()?, parameters.empty_result()?));
    }

    let channels = x.shape().get(1..2).ok_or(SHAPE)?;
    let (mut mean, mut invstd) = (Tensor::zeros(channels)?, Tensor::zeros(channels)?);
    let saving = Statistics::batch().save_mean(&mut mean).save_invstd(&mut invstd);
    run(match &mut running {
        Some([mean, var]) => saving.update_mean(mean).update_var(var),
        None => saving,
    })?;
    let results = (y, parameters.result(&mean, channels)?, parameters.result(&invstd, channels)?);
    if let Some(values) = &running {
        parameters.update(RUNNING, values)?;
    }
    call.finish(results)
}

pub fn batch_backward<T: Element>(call: &Call) -> Outcome {
    let (dy, x) = (call.input::<T>("grad_out")?, call.input::<T>("input")?);
    let is_training = call.get("train")?;
    let names = if is_training { ["save_mean", "save_invstd"] } else { RUNNING };
    let parameters = Parameters::<T>::new(call, &names);
    let (mean, spread) = (parameters.required(names[0])?, parameters.required(names[1])?);
    let saved = match is_training {
        true => SavedStatistics::batch(&mean, &spread),
        false => SavedStatistics::running(&mean, &spread),
    };
    let (norm, weight) = (BatchNorm::new().eps(call.get("eps")?), parameters.read("weight")?);
    require(weight.as_ref().is_none_or(|it| it.shape() == mean.shape()), SHAPE)?;

    let suggested = Format::suggested(x.layout());
    let are_alike =
        Format::of_dense(dy.layout()).is_some() && Format::suggested(dy.layout()) == suggested;
    let format = Format::of_dense(x.layout()).filter(|_| are_alike).unwrap_or(suggested);
    let wanted: [bool; 3] = call.get("output_mask")?;
    let mut dx = call.output_if(wanted[0], format.layout(x.shape())?)?;
    let (mut dweight, mut dbias) =
        (zeros_if(wanted[1], mean.shape())?, zeros_if(wanted[2], mean.shape())?);
    call.compute(|| {
        let grads = grads(dweight.as_deref_mut(), dbias.as_deref_mut());
        match &mut dx {
            Some(dx) => norm.backward_into(&x, &dy, weight.as_deref(), saved, grads, dx),
            None => norm.backward_params_into(&x, &dy, saved, grads),
        }
    })?;
    call.finish((dx, parameters.optional_result(dweight)?, parameters.optional_result(dbias)?))
}

pub fn layer<T: Element>(call: &Call) -> Outcome {
    let x = call.input::<T>("input")?;
    let split @ Rows { rows, row } = Rows::new(call, x.shape())?;
    let parameters = Parameters::<T>::new(call, &["weight", "bias"]);
    let (weight, bias) = (parameters.read("weight")?, parameters.read("bias")?);
    let norm = LayerNorm::new().axes(row.len()).eps(call.get("eps")?);
    let (mut mean, mut invstd) = (Tensor::zeros(rows)?, Tensor::zeros(rows)?);
    let mut y = call.output(Layout::row_major(x.shape())?)?;
    call.compute(|| {
        norm.forward_into(
            &x,
            weight.as_deref(),
            bias.as_deref(),
            Some(&mut mean),
            Some(&mut invstd),
            &mut y,
        )
    })?;
    call.finish((
        y,
        parameters.result(&mean, &split.kept())?,
        parameters.result(&invstd, &split.kept())?,
    ))
}

pub fn layer_backward<T: Element>(call: &Call) -> Outcome {
    let (dy, x) = (call.input::<T>("grad_out")?, call.input::<T>("input")?);
    let Rows { rows, row } = Rows::new(call, x.shape())?;
    let parameters = Parameters::<T>::new(call, &["weight"]);
    let (mean, invstd) = (parameters.required("mean")?, parameters.required("rstd")?);
    let (mean, invstd) = (mean.view().reshape(rows)?, invstd.view().reshape(rows)?);
    let (weight, bias) = (parameters.read("weight")?, parameters.read("bias")?);
    let wanted: [bool; 3] = call.get("output_mask")?;
    require((weight.is_some() || !wanted[1]) && (bias.is_some() || !wanted[2]), OPTION)?;
    let mut dx = call.output_if(wanted[0], Layout::row_major(x.shape())?)?;
    let (mut dweight, mut dbias) = (zeros_if(wanted[1], row)?, zeros_if(wanted[2], row)?);
    call.compute(|| {
        let (norm, grads) =
            (LayerNorm::new().axes(row.len()), grads(dweight.as_deref_mut(), dbias.as_deref_mut()));
        match &mut dx {
            Some(dx) => norm.backward_into(&x, &dy, weight.as_deref(), &mean, &invstd, grads, dx),
            None => norm.backward_params_into(&x, &dy, &mean, &invstd, grads),
        }
    })?;
    call.finish((dx, parameters.optional_result(dweight)?, parameters.optional_result(dbias)?))
}

pub fn group<T: Element>(call: &Call) -> Outcome {
    let x = call.input::<T>("input")?;
    let (layout, statistics) = grouped(call, x.layout())?;
    let parameters = Parameters::<T>::new(call, &["weight", "bias"]);
    let (weight, bias) = (parameters.read("weight")?, parameters.read("bias")?);
    let norm = GroupNorm::new(statistics[1]).eps(call.get("eps")?);
    let (mut mean, mut invstd) = (Tensor::zeros(&statistics)?, Tensor::zeros(&statistics)?);
    let mut y = call.output(layout)?;
    call.compute(|| {
        norm.forward_into(
            &x,
            weight.as_deref(),
            bias.as_deref(),
            Some(&mut mean),
            Some(&mut invstd),
            &mut y,
        )
    })?;
    call.finish((
        y,
        parameters.result(&mean, &statistics)?,
        parameters.result(&invstd, &statistics)?,
    ))
}

pub fn group_backward<T: Element>(call: &Call) -> Outcome {
    let (dy, x) = (call.input::<T>("grad_out")?, call.input::<T>("input")?);
    let (_, [_, groups]) = grouped(call, x.layout())?;
    let parameters = Parameters::<T>::new(call, &["weight"]);
    let (mean, invstd) = (parameters.required("mean")?, parameters.required("rstd")?);
    let (weight, channels) = (parameters.read("weight")?, &x.shape()[1..2]);
    let wanted: [bool; 3] = call.get("output_mask")?;
    let mut dx = call.output_if(wanted[0], *x.layout())?;
    let (mut dweight, mut dbias) = (zeros_if(wanted[1], channels)?, zeros_if(wanted[2], channels)?);
    call.compute(|| {
        let (norm, grads) =
            (GroupNorm::new(groups), grads(dweight.as_deref_mut(), dbias.as_deref_mut()));
        match &mut dx {
            Some(dx) => norm.backward_into(&x, &dy, weight.as_deref(), &mean, &invstd, grads, dx),
            None => norm.backward_params_into(&x, &dy, &mean, &invstd, grads),
        }
    })?;
    call.finish((dx, parameters.optional_result(dweight)?, parameters.optional_result(dbias)?))
}

/// The layout of a group norm's result, and the shape of its statistics.
fn grouped(call: &Call, x: &Layout) -> Outcome<(Layout, [usize; 2])> {
    let ([batch, channels], pixels) = x.shape().split_first_chunk().ok_or(SHAPE)?;
    let given: [usize; 4] = [call.get("N")?, call.get("C")?, call.get("HxW")?, call.get("group")?];
    require(
        given[..3] == [*batch, *channels, pixels.iter().product()] && given[3] <= *channels,
        SHAPE,
    )?;
    let format = Format::suggested(x);
    require(format.holds(x), LAYOUT)?;
    Ok((format.layout(x.shape())?, [*batch, given[3]]))
}
