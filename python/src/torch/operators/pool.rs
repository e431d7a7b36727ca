//! Pooling in two and three dimensions. One in one dimension arrives as one in two.

use monokern::{AdaptiveAvgPool, AvgPool, Element, Layout, MaxPool, TensorRef, View};

use crate::torch::call::{Call, OPTION, Outcome, SHAPE, SLOWER, TYPE, require};
use crate::torch::strides::Format;

pub fn max<T: Element>(call: &Call, rank: usize) -> Outcome {
    let x = images::<T>(call, rank)?;
    let pool = max_pool(call, &x)?;
    let layout = Format::suggested(x.layout()).layout(&pool.output_shape(x.shape())?)?;
    let (mut y, mut indices) = (call.output(layout)?, call.output(layout)?);
    call.compute(|| pool.forward_with_indices_into(&x, &mut y, &mut indices))?;
    call.finish((y, indices))
}

pub fn max_backward<T: Element>(call: &Call, rank: usize) -> Outcome {
    let (dy, x, indices) =
        (call.input::<T>("grad_output")?, images::<T>(call, rank)?, call.input("indices")?);
    let pool = max_pool(call, &x)?;
    let mut dx = call.output(Format::suggested(x.layout()).layout(x.shape())?)?;
    call.compute(|| pool.backward_with_indices_into(&dy, &indices, &mut dx))?;
    call.finish(dx)
}

pub fn average<T: Element>(call: &Call, rank: usize) -> Outcome {
    let x = images::<T>(call, rank)?;
    let pool = avg_pool(call, &x)?;
    let mut y = call.output(averaged(&x, &pool.output_shape(x.shape())?)?)?;
    call.compute(|| pool.forward_into(&x, &mut y))?;
    call.finish(y)
}

pub fn average_backward<T: Element>(call: &Call, rank: usize) -> Outcome {
    let (dy, x) = (call.input::<T>("grad_output")?, images::<T>(call, rank)?);
    let (pool, mut dx) = (avg_pool(call, &x)?, call.output(averaged(&x, x.shape())?)?);
    call.compute(|| pool.backward_into(&dy, &mut dx))?;
    call.finish(dx)
}

pub fn adaptive<T: Element>(call: &Call, rank: usize) -> Outcome {
    let x = images::<T>(call, rank)?;
    let pool = AdaptiveAvgPool::new(&call.get::<Vec<usize>>("output_size")?[..]);
    let mut y = call.output(averaged(&x, &pool.output_shape(x.shape())?)?)?;
    call.compute(|| pool.forward_into(&x, &mut y))?;
    call.finish(y)
}

pub fn adaptive_backward<T: Element>(call: &Call, rank: usize) -> Outcome {
    let (dy, x) = (call.input::<T>("grad_output")?, images::<T>(call, rank)?);
    let pool = AdaptiveAvgPool::new(dy.shape().get(2..).ok_or(SHAPE)?);
    let mut dx = call.output(averaged(&x, x.shape())?)?;
    call.compute(|| pool.backward_into(&dy, &mut dx))?;
    call.finish(dx)
}

/// The input, which must have a batch axis.
fn images<'a, T: Element>(call: &'a Call, rank: usize) -> Outcome<View<'a, T>> {
    let x = call.input("self")?;
    require(x.shape().len() == 2 + rank, SHAPE)?;
    Ok(x)
}

/// PyTorch's averages in three dimensions are always contiguous.
fn averaged<T: Element>(x: &TensorRef<T>, shape: &[usize]) -> monokern::Result<Layout> {
    if shape.len() == 4 { Format::suggested(x.layout()) } else { Format::Contiguous }.layout(shape)
}

/// The kernel, the stride and the padding.
fn windows(call: &Call, x: &Layout) -> Outcome<[Vec<usize>; 3]> {
    let (rank, has_stride) = (x.rank() - 2, !call.get::<Vec<usize>>("stride")?.is_empty());
    let kernel = call.sizes("kernel_size", rank)?;
    let stride = if has_stride { call.sizes("stride", rank)? } else { kernel.clone() };
    // Across channels PyTorch uses vectors too, so we gain only where windows overlap far.
    let overlap = kernel.iter().zip(&stride).any(|(kernel, stride)| kernel / 5 >= *stride);
    call.unless(Format::suggested(x) == Format::Contiguous || overlap, SLOWER)?;
    Ok([kernel, stride, call.sizes("padding", rank)?])
}

fn max_pool<T: Element>(call: &Call, x: &TensorRef<T>) -> Outcome<MaxPool> {
    let image = &x.shape()[2..];
    let ([kernel, stride, padding], dilation) =
        (windows(call, x.layout())?, call.sizes("dilation", image.len())?);
    // Else a window could hold only padding, for which PyTorch has an index and we have none.
    require(dilation.iter().zip(image).all(|(dilation, len)| dilation <= len), OPTION)?;
    let pool = MaxPool::new(&kernel[..]).stride(&stride[..]).padding(&padding[..]);
    Ok(pool.dilation(&dilation[..]).ceil_mode(call.get("ceil_mode")?))
}

fn avg_pool<T: Element>(call: &Call, x: &TensorRef<T>) -> Outcome<AvgPool> {
    let image = &x.shape()[2..];
    let [kernel, stride, padding] = windows(call, x.layout())?;
    // PyTorch refuses these in three dimensions.
    if image.len() == 3 {
        require(T::DTYPE == T::Acc::DTYPE, TYPE)?;
        require(kernel.iter().zip(image).all(|(kernel, len)| kernel <= len), SHAPE)?;
    }
    let pool = AvgPool::new(&kernel[..]).stride(&stride[..]).padding(&padding[..]);
    let pool =
        pool.ceil_mode(call.get("ceil_mode")?).count_include_pad(call.get("count_include_pad")?);
    Ok(call.get::<Option<usize>>("divisor_override")?.map_or(pool, |it| pool.divisor_override(it)))
}
