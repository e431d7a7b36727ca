//! Convolution, transposed or not.

use monokern::{Conv, Element, Layout, TensorRef};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::gains::check_product;
use super::parameters::grads;
use crate::torch::call::{Call, LAYOUT, OPTION, Outcome, SHAPE, require};
use crate::torch::strides::Format;

pub fn forward<T: Element>(call: &Call) -> Outcome {
    let (x, weight, bias) =
        (call.input::<T>("input")?, call.input("weight")?, call.optional("bias")?);
    let (conv, format, y_shape) = resolve(call, &x, &weight)?;
    let mut y = call.output(format.layout(&y_shape)?)?;
    call.compute(|| conv.forward_into(&x, &weight, bias.as_deref(), &mut y))?;
    call.finish(y)
}

pub fn backward<T: Element>(call: &Call) -> Outcome {
    let (dy, x, weight) =
        (call.input::<T>("grad_output")?, call.input("input")?, call.input("weight")?);
    let (conv, format, y_shape) = resolve(call, &x, &weight)?;
    require(dy.shape() == y_shape, SHAPE)?;
    let wanted: [bool; 3] = call.get("output_mask")?;
    let mut dx = call.output_if(wanted[0], format.layout(x.shape())?)?;
    let mut dweight = call.output_if(wanted[1], format.layout(weight.shape())?)?;
    let mut dbias = call.output_if(wanted[2], Layout::row_major(&y_shape[1..2])?)?;
    call.compute(|| {
        let grads = grads(dweight.as_deref_mut(), dbias.as_deref_mut());
        conv.backward_params_into(&x, &dy, grads)?;
        dx.as_mut().map_or(Ok(()), |dx| conv.backward_input_into(&dy, &weight, dx))
    })?;
    call.finish((dx, dweight, dbias))
}

/// The descriptor, the format of every result, and the shape of `y`.
fn resolve<T: Element>(
    call: &Call,
    x: &TensorRef<T>,
    weight: &TensorRef<T>,
) -> Outcome<(Conv, Format, Vec<usize>)> {
    check_product(call, T::DTYPE)?;
    let rank = x.shape().len().saturating_sub(2);
    let (stride, extra) = (call.sizes("stride", rank)?, call.sizes("output_padding", rank)?);
    // Some of PyTorch's backends refuse more.
    require(extra.iter().zip(&stride).all(|(extra, stride)| extra < stride), OPTION)?;
    let conv = Conv::new()
        .stride(&stride[..])
        .padding(&call.sizes("padding", rank)?[..])
        .dilation(&call.sizes("dilation", rank)?[..])
        .transposed(call.get("transposed")?)
        .output_padding(&extra[..])
        .groups(call.get("groups")?);
    let y_shape = conv.output_shape(x.shape(), weight.shape())?;
    let suggested = |layout: &Layout| match (layout.shape(), layout.strides()) {
        // PyTorch makes a line an image of one row.
        (&[n, c, len], &[first, second, step]) => {
            Layout::strided(&[n, c, 1, len], &[first, second, step * len as isize, step])
                .map(|it| Format::suggested(&it))
        }
        _ => Ok(Format::suggested(layout)),
    };
    // It also makes a line contiguous first.
    let is_copied = rank == 1 && !x.layout().is_row_major();
    let formats = [
        if is_copied { Format::Contiguous } else { suggested(x.layout())? },
        suggested(weight.layout())?,
    ];
    let format = match formats {
        [Format::Contiguous, Format::Contiguous] => Format::Contiguous,
        _ if rank == 1 => return Err(LAYOUT),
        _ => format_of_backend(call)?,
    };
    Ok((conv, format, y_shape))
}

/// Only some of PyTorch's backends answer channels-last in kind, so this asks which would run.
fn format_of_backend(call: &Call) -> Outcome<Format> {
    let py = call.py();
    let names = [
        "input",
        "weight",
        "bias",
        "stride",
        "padding",
        "dilation",
        "transposed",
        "output_padding",
        "groups",
    ];
    let args = names.into_iter().map(|name| call.object(name)).collect::<Outcome<Vec<_>>>()?;
    let torch = call.host.torch.bind(py);
    let native = torch.getattr(intern!(py, "_C"))?;
    let backend =
        native.call_method1(intern!(py, "_select_conv_backend"), PyTuple::new(py, &args)?);
    let args = (&args[0], &args[1], backend.map_err(|_| OPTION)?);
    let format = native.call_method1(intern!(py, "_conv_determine_backend_memory_format"), args)?;
    Ok(match format.eq(torch.getattr(intern!(py, "contiguous_format"))?)? {
        true => Format::Contiguous,
        false => Format::ChannelsLast,
    })
}
