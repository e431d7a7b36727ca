//! Small layers declared with `specialize!`, against packed plans on one thread.

use std::hint::black_box;

use criterion::Criterion;
use monokern::{Conv, Cpu, Epilogue, Linear, Result, Tensor, specialize};

fn filled(shape: &[usize]) -> Result<Tensor<f32>> {
    Tensor::from_fn(shape, |i| (i % 13) as f32 / 8.0 - 0.75)
}

macro_rules! compare {
    ($criterion:ident, $name:literal, $op:ident($($shapes:tt)*) $($options:tt)*) => {{
        specialize!(struct Fixed = $op<f32>($($shapes)*) $($options)*);
        let (x, mut y) = (filled(&Fixed::X_SHAPE)?, filled(&Fixed::Y_SHAPE)?);
        let (weight, bias) = (filled(&Fixed::WEIGHT_SHAPE)?, filled(&Fixed::WEIGHT_SHAPE[..1])?);
        let mut group = $criterion.benchmark_group($name);

        let packed = $op::new() $($options)* .pack(x.layout(), &weight, Some(&bias))?;
        let plan = packed.plan(x.layout(), y.layout())?;
        let (epilogue, mut scratch) = (Epilogue::new(), plan.scratch()?);
        group.bench_function("packed", |bencher| {
            bencher.iter(|| plan.run(black_box(&x), &epilogue, &mut y, &mut scratch).unwrap());
        });

        let mut fixed = Fixed::new(&weight, Some(&bias))?;
        let x = x.as_slice().unwrap().try_into().unwrap();
        let y: &mut [f32; _] = y.as_mut_slice().unwrap().try_into().unwrap();
        group.bench_function("specialized", |bencher| {
            bencher.iter(|| fixed.forward(black_box(x), y));
        });
    }};
}

fn main() -> Result<()> {
    Cpu::set_num_threads(1);
    let mut criterion = Criterion::default().configure_from_args();
    compare!(criterion, "lenet conv1", Conv(x: [1, 1, 28, 28], weight: [6, 1, 5, 5]).padding(2));
    compare!(criterion, "lenet conv2", Conv(x: [1, 6, 14, 14], weight: [16, 6, 5, 5]));
    compare!(criterion, "lenet linear1", Linear(x: [1, 400], weight: [120, 400]));
    compare!(criterion, "lenet linear2", Linear(x: [1, 120], weight: [84, 120]));
    compare!(criterion, "lenet linear3", Linear(x: [1, 84], weight: [10, 84]));
    compare!(criterion, "audio block", Conv(x: [1, 16, 64], weight: [16, 16, 3]).padding(1));
    compare!(criterion, "linear 64", Linear(x: [1, 64], weight: [64, 64]));
    Ok(())
}
