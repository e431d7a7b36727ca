//! The three passes. One that resizes does so between two guarded steps: the first refuses bad
//! arguments, and the second reads the tensors afresh, since their storage may have moved.

use super::geometry::{Batching, Geometry};
use super::host::{Host, guard};
use super::tensor::{Argument, Operand};
use crate::{Cpu, Element, Error, Layout, ParamGrads, Result};

fn read_input<T: Element>(input: Argument<T>) -> Result<(Operand<T>, Batching)> {
    let x = input.place("input")?;
    let batching = Batching::of(&x)?;
    Ok((batching.to_batch(x)?, batching))
}

pub(super) fn update_output<T: Element>(
    host: &Host<T>,
    geometry: Geometry,
    input: Argument<T>,
    output: Argument<T>,
    weight: Argument<T>,
    bias: Argument<T>,
    finput: Argument<T>,
) {
    let read = || -> Result<_> {
        let (x, batching) = read_input(input)?;
        Ok((x, geometry.filters(weight.place("weight")?)?, bias.optional_place("bias")?, batching))
    };

    let (resizer, output_layout, finput_layout) = guard(|| {
        let (conv, (x, weight, bias, batching)) = (geometry.conv()?, read()?);
        let inputs = [&x, &weight].into_iter().chain(&bias);
        // An empty batch meets every check, that of the bias too, and computes nothing.
        let bias = bias.as_ref().map(Operand::view).transpose()?;
        conv.forward(&*x.view()?.slice(0, 0..0)?, &*weight.view()?, bias.as_deref())?;

        let shape = conv.output_shape(x.layout().shape(), weight.layout().shape())?;
        let output_layout = batching.torch_layout(&shape)?;
        output.check_resize("output", &output_layout, inputs.clone())?;

        let mut finput_layout = None;
        if finput == output {
            return Err(Error::option("finput", "a tensor of its own", "output"));
        } else if finput.is_given() {
            let columns = geometry.unfold()?.output_shape(x.layout().shape())?;
            let layout = finput_layout.insert(batching.torch_layout(&columns)?);
            finput.check_resize("finput", layout, inputs)?;
        }
        Ok((host.resizer()?, output_layout, finput_layout))
    });

    // SAFETY: `check_resize` refuses null, and every place ended with the step that made it.
    unsafe {
        resizer.resize(output, &output_layout);
        // It is never filled, but the stock `updateGradInput` sizes its buffer from it.
        if let Some(layout) = &finput_layout {
            resizer.resize(finput, layout);
        }
    }

    guard(|| {
        let (x, weight, bias, batching) = read()?;
        let mut y = batching.to_batch(output.place("output")?)?;
        let mut y = y.view_mut([&x, &weight].into_iter().chain(&bias))?;
        let bias = bias.as_ref().map(Operand::view).transpose()?;
        geometry.conv()?.forward_into(&*x.view()?, &*weight.view()?, bias.as_deref(), &mut y)
    });
}

pub(super) fn update_grad_input<T: Element>(
    host: &Host<T>,
    geometry: Geometry,
    input: Argument<T>,
    grad_output: Argument<T>,
    grad_input: Argument<T>,
    weight: Argument<T>,
) {
    let read = || -> Result<_> {
        let (x, batching) = read_input(input)?;
        let dy = batching.to_batch(grad_output.place("gradOutput")?)?;
        Ok((x, dy, geometry.filters(weight.place("weight")?)?, batching))
    };

    let (resizer, layout) = guard(|| {
        let (conv, (x, dy, weight, batching)) = (geometry.conv()?, read()?);
        let dx = Layout::row_major(x.layout().shape())?;
        // Planning checks the shapes.
        conv.plan_backward_input::<T, _>(&Cpu, dy.layout(), weight.layout(), &dx)?;
        let layout = batching.torch_layout(dx.shape())?;
        grad_input.check_resize("gradInput", &layout, [&x, &dy, &weight])?;
        Ok((host.resizer()?, layout))
    });

    // SAFETY: `check_resize` refuses null, and every place ended with the step that made it.
    unsafe { resizer.resize(grad_input, &layout) };

    guard(|| {
        let (x, dy, weight, batching) = read()?;
        let mut dx = batching.to_batch(grad_input.place("gradInput")?)?;
        let mut dx = dx.view_mut([&x, &dy, &weight])?;
        geometry.conv()?.backward_input_into(&*dy.view()?, &*weight.view()?, &mut dx)
    });
}

pub(super) fn acc_grad_parameters<T: Element>(
    geometry: Geometry,
    input: Argument<T>,
    grad_output: Argument<T>,
    grad_weight: Argument<T>,
    grad_bias: Argument<T>,
    scale: f64,
) {
    guard(|| {
        let (x, batching) = read_input(input)?;
        let dy = batching.to_batch(grad_output.place("gradOutput")?)?;
        let mut dweight = geometry.filters(grad_weight.place("gradWeight")?)?;
        let mut dbias = grad_bias.optional_place("gradBias")?;

        // This also parts the two gradients, so the bias's need only avoid the inputs.
        let mut dweight = dweight.view_mut([&x, &dy].into_iter().chain(&dbias))?;
        let mut dbias = dbias.as_mut().map(|dbias| dbias.view_mut([&x, &dy])).transpose()?;
        let mut grads = ParamGrads::new().scale(scale).accumulate(true).weight(&mut dweight);
        if let Some(dbias) = &mut dbias {
            grads = grads.bias(dbias);
        }
        geometry.conv()?.backward_params_into(&*x.view()?, &*dy.view()?, grads)
    });
}
