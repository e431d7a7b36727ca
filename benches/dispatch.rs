//! What a call by name adds to the same call of the typed API, on tensors too small to take time.

use criterion::Criterion;
use monokern::runtime::{DynBackend, Override, Value};
use monokern::{BatchNorm, Conv, Relu, Result, Statistics, Tensor};

fn zeros<const N: usize>(shapes: [&[usize]; N]) -> [Tensor<f32>; N] {
    shapes.map(|shape| Tensor::zeros(shape).unwrap())
}

fn main() -> Result<()> {
    let (criterion, backend) =
        (&mut Criterion::default().configure_from_args(), DynBackend::named("cpu.f32")?);
    let mut time = |name: &str, call: &mut dyn FnMut() -> Result<()>| {
        criterion.bench_function(name, |bencher| bencher.iter(|| call().unwrap()));
    };
    let (image, channels): (&[usize], &[usize]) = (&[2, 1, 1], &[1]);

    let [x, mut y] = zeros([image; 2]);
    time("relu/typed", &mut || Relu::new().forward_into(&x, &mut y));
    let arguments = [x, y].map(Value::from);
    time("relu/by name", &mut || backend.call("relu.forward", &arguments));

    let [x, weight, bias, mut y] = zeros([image, &[1, 1, 1], channels, image]);
    time("conv/typed", &mut || Conv::new().forward_into(&x, &weight, Some(&bias), &mut y));
    let mut arguments = Vec::from([x, weight, bias, y].map(Value::from));
    arguments.push(Value::object(Conv::new()));
    time("conv/by name", &mut || backend.call("conv.forward", &arguments));

    // It has the most arguments.
    let mut tensors =
        zeros([image, channels, channels, channels, channels, image, channels, channels]);
    let [x, weight, bias, mean, var, y, save_mean, save_invstd] = &mut tensors;
    time("batch_norm/typed", &mut || {
        let statistics = Statistics::batch().update_mean(mean).update_var(var);
        let statistics = statistics.save_mean(save_mean).save_invstd(save_invstd);
        BatchNorm::new().forward_into(x, Some(weight), Some(bias), statistics, y)
    });
    let arguments = tensors.map(Value::from);
    time("batch_norm/by name", &mut || backend.call("batch_norm.forward", &arguments));
    let _guard = backend.install(Override::of("batch_norm").all(|call| call.stock()))?;
    time("batch_norm/overridden", &mut || backend.call("batch_norm.forward", &arguments));
    Ok(())
}
