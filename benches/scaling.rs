//! How the time of a pass grows with ten times the work, and what subnormal weights cost.

use std::time::Instant;

use monokern::{AvgPool, BatchNorm, Conv, MaxPool, Result, Statistics, Tensor};

type Pass<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

/// The least of several runs, in seconds.
fn time(mut pass: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..7).try_fold(f64::INFINITY, |least, _| {
        let start = Instant::now();
        pass().map(|()| least.min(start.elapsed().as_secs_f64()))
    })
}

fn noise(shape: &[usize], scale: f32) -> Result<Tensor<f32>> {
    Tensor::from_fn(shape, |i| scale * (i % 1009 * 389 % 1009) as f32 / 1009.0)?.to_channels_last()
}

/// The time of each pass on an `x` of this shape.
fn times(shape: [usize; 4]) -> Result<Vec<(&'static str, f64)>> {
    let (x, conv, channels) = (&noise(&shape, 1.0)?, Conv::new().padding(1), shape[1]);
    let (weight, pooled) =
        (noise(&[channels, channels, 3, 3], 1.0)?, noise(&[shape[0], channels, 1, 1], 1.0)?);
    let (mut y, mut times) = (x.to_tensor()?, Vec::new());
    let mut note = |name, pass: Pass| time(pass).map(|seconds| times.push((name, seconds)));
    note("conv forward", Box::new(|| conv.forward_into(x, &weight, None, &mut y)))?;
    note("conv input gradient", Box::new(|| conv.backward_input_into(x, &weight, &mut y)))?;
    note(
        "conv weight gradient",
        Box::new(|| conv.backward_params(x, x, weight.shape()).map(drop)),
    )?;
    note(
        "batch norm",
        Box::new(|| BatchNorm::new().forward_into(x, None, None, Statistics::batch(), &mut y)),
    )?;
    note(
        "average gradient",
        Box::new(|| AvgPool::new(3).stride(1).padding(1).backward_into(x, &mut y)),
    )?;
    let global = MaxPool::new([shape[2], shape[3]]);
    note("global maximum gradient", Box::new(|| global.backward_into(x, &pooled, &mut y)))?;
    Ok(times)
}

fn main() -> Result<()> {
    let usual = times([4, 32, 160, 160])?;
    let (batch, image) = (times([40, 32, 160, 160])?, times([4, 32, 506, 506])?);
    println!("{:24} {:>8} {:>10} {:>10}", "", "ms", "10 × batch", "10 × image");
    for (((name, usual), (_, batch)), (_, image)) in usual.into_iter().zip(batch).zip(image) {
        println!("{name:24} {:8.2} {:9.1}× {:9.1}×", usual * 1e3, batch / usual, image / usual);
    }

    let x = noise(&[8, 128, 28, 28], 1.0)?;
    for kernel in [1, 3] {
        let packed_time = |conv: Conv, scale: f32| {
            let weight = noise(&[128, 128, kernel, kernel], scale)?;
            let (layer, mut y) =
                (conv.same_padding().pack(x.layout(), &weight, None)?, x.to_tensor()?);
            time(|| layer.forward_into(&x, &mut y))
        };
        let (normal, tiny) = (packed_time(Conv::new(), 1.0)?, f32::MIN_POSITIVE / 1024.0);
        let [kept, zeroed] = [false, true]
            .map(|zeroes| packed_time(Conv::new().pack_without_subnormals(zeroes), tiny));
        println!(
            "subnormal {kernel}×{kernel} weights: {:.2}×, or {:.2}× when zeroed",
            kept? / normal,
            zeroed? / normal
        );
    }
    Ok(())
}
