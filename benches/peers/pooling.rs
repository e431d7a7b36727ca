//! monokern's side of `pooling.py`: it answers each case that it reads with the least seconds a call.

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use monokern::{AvgPool, MaxPool, Tensor};

/// A case is `pass layout shape kernel stride padding dilation`, with commas in the shape.
fn main() -> Result<(), Box<dyn Error>> {
    for line in io::stdin().lines() {
        let line = line?;
        let [pass, layout, shape, window @ ..] = &Vec::from_iter(line.split(' '))[..] else {
            continue;
        };
        let shape: Vec<usize> = shape.split(',').map(str::parse).collect::<Result<_, _>>()?;
        let window: Vec<usize> = window.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
        let [kernel, stride, padding, dilation] = window[..] else { continue };
        let average = AvgPool::new(kernel).stride(stride).padding(padding);
        let maximum = MaxPool::new(kernel).stride(stride).padding(padding).dilation(dilation);

        let noise = |i: usize| ((i as u32).wrapping_mul(0x9e37_79b9).wrapping_pow(3) >> 8) as f32;
        let x = Tensor::from_fn(&shape, noise)?;
        let x = if *layout == "last" { x.to_channels_last()? } else { x };
        let (mut y, mut indices) = maximum.forward_with_indices(&x)?;
        let mut dx = x.to_tensor()?;
        let (start, mut least) = (Instant::now(), Duration::MAX);
        while start.elapsed() < Duration::from_millis(10) {
            let call = Instant::now();
            match *pass {
                "avg" => average.forward_into(&x, &mut y),
                "avg-gradient" => average.backward_into(&y, &mut dx),
                "max" => maximum.forward_into(&x, &mut y),
                "max-indices" => maximum.forward_with_indices_into(&x, &mut y, &mut indices),
                "max-gradient" => maximum.backward_with_indices_into(&y, &indices, &mut dx),
                _ => maximum.backward_into(&x, &y, &mut dx),
            }?;
            least = least.min(call.elapsed());
        }
        println!("{}", least.as_secs_f64());
    }
    Ok(())
}
