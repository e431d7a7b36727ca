//! Interpolation without antialiasing.

use monokern::{Element, Interpolate, Interpolation};

use crate::torch::call::{Call, OPTION, Outcome, SHAPE, require};
use crate::torch::strides::Format;

pub fn forward<T: Element>(call: &Call, mode: Interpolation, rank: usize) -> Outcome {
    let x = call.input::<T>("self")?;
    let (resize, shape) = resolve(call, mode, rank, x.shape())?;
    let mut y = call.output(Format::suggested(x.layout()).layout(&shape)?)?;
    call.compute(|| resize.forward_into(&x, &mut y))?;
    call.finish(y)
}

pub fn backward<T: Element>(call: &Call, mode: Interpolation, rank: usize) -> Outcome {
    let (dy, shape) = (call.input::<T>("grad_output")?, call.get::<Vec<usize>>("input_size")?);
    let (resize, _) = resolve(call, mode, rank, &shape)?;
    let is_in_kind = mode == Interpolation::Linear || (rank == 2 && mode != Interpolation::Cubic);
    let format = if is_in_kind { Format::suggested(dy.layout()) } else { Format::Contiguous };
    let mut dx = call.output(format.layout(&shape)?)?;
    call.compute(|| resize.backward_into(&dy, &mut dx))?;
    call.finish(dx)
}

/// The descriptor and the shape of `y`.
fn resolve(
    call: &Call,
    mode: Interpolation,
    rank: usize,
    x: &[usize],
) -> Outcome<(Interpolate, Vec<usize>)> {
    let size: Vec<usize> = call.get("output_size")?;
    require(size.len() == rank && x.len() == 2 + rank, SHAPE)?;
    let names =
        if rank == 1 { &["scales"] } else { &["scales_d", "scales_h", "scales_w"][3 - rank..] };
    let scales = names.iter().map(|name| call.get(name)).collect::<Outcome<Vec<Option<f64>>>>()?;
    let resize = match scales.iter().copied().collect::<Option<Vec<f64>>>() {
        Some(scales) => {
            // Some stock kernels ignore the factor of an axis that keeps or doubles its length.
            let is_plain = |((&from, &to), &scale): ((&usize, &usize), &f64)| {
                (to != from && to != 2 * from) || scale == (to / from) as f64
            };
            require(
                !x.contains(&0) && x[2..].iter().zip(&size).zip(&scales).all(is_plain),
                OPTION,
            )?;
            Interpolate::scale_factors(&scales)
        }
        None if scales.iter().all(Option::is_none) => Interpolate::size(&size[..]),
        None => return Err(OPTION),
    };
    let resize =
        resize.mode(mode).align_corners(call.get::<Option<bool>>("align_corners")? == Some(true));
    let shape = resize.output_shape(x)?;
    require(shape[2..] == size, OPTION)?;
    Ok((resize, shape))
}
