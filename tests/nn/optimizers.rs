//! The optimizers follow their formulas, and a resumed run has the bits of an unbroken one.

use monokern::nn::*;
use monokern::{Backend, Cpu, Element, ErrorKind, Result, Tensor, f16};

use crate::common::assert_refused;
use crate::support::{assert_close, noise, values};

/// A parameter of ones, after a step for each gradient.
fn after<T: Element, D: Backend>(
    device: &D,
    mut optimizer: Optimizer<T, D>,
    gradients: &[Tensor<f64>],
) -> Result<Vec<f64>> {
    let (mut parameter, cx) =
        (Parameter::new(gradients[0].shape(), Init::Constant(1.0)), Context::new(device));
    parameter.initialize(device, 0)?;
    for gradient in gradients {
        parameter.add_gradient(cx.input(gradient)?, &cx)?;
        assert!(optimizer.step(&mut parameter)? && parameter.gradient().is_none());
    }
    Ok(values(parameter.value()?))
}

fn one(optimizer: Optimizer<f32>, gradient: f64) -> f64 {
    after(&Cpu, optimizer, &[Tensor::full(&[], gradient).unwrap()]).unwrap()[0]
}

#[test]
fn known_first_steps() {
    assert!((one(Optimizer::new(Adam::new(0.1)), 1e-8) - 0.95).abs() < 1e-6);
    assert!((one(Optimizer::new(AdamW::new(0.1).weight_decay(0.5)), 1.0) - 0.85).abs() < 1e-6);
    assert!((one(Optimizer::new(Sgd::new(1.0)).clip_norm(0.25), -8.0) - 1.25).abs() < 1e-6);
    assert_eq!(one(Optimizer::new(Sgd::new(1.0)).clip_norm(0.25), 0.125), 0.875);
}

/// Each method beside its formula, which is given a value, a gradient, two moments and the step.
fn follows_the_formulas<D: Backend>(device: &D, len: usize) -> Result<()> {
    fn adam(g: f64, [m, v]: &mut [f64; 2], step: i32) -> f64 {
        (*m, *v) = (0.8 * *m + 0.2 * g, 0.9 * *v + 0.1 * g * g);
        0.1 * *m / (1.0 - 0.8f64.powi(step)) / ((*v / (1.0 - 0.9f64.powi(step))).sqrt() + 0.01)
    }
    fn velocity(g: f64, [v, _]: &mut [f64; 2]) -> f64 {
        *v = 0.9 * *v + g;
        *v
    }
    type Formula = fn(f64, f64, &mut [f64; 2], i32) -> f64;
    let sgd = Sgd::new(0.1).momentum(0.9);
    let cases: [(Method, Formula); 5] = [
        (Sgd::new(0.1).weight_decay(0.5).into(), |p, g, _, _| p - 0.1 * (g + 0.5 * p)),
        (sgd.into(), |p, g, moments, _| p - 0.1 * velocity(g, moments)),
        (sgd.nesterov(true).into(), |p, g, moments, _| p - 0.1 * (g + 0.9 * velocity(g, moments))),
        (
            Adam::new(0.1).betas(0.8, 0.9).eps(0.01).weight_decay(0.5).into(),
            |p, g, moments, step| p - adam(g + 0.5 * p, moments, step),
        ),
        (AdamW::new(0.1).betas(0.8, 0.9).eps(0.01).into(), |p, g, moments, step| {
            0.999 * p - adam(g, moments, step)
        }),
    ];
    let gradients = [0, 1, 2].map(|seed| noise::<f64>(&[3, len], seed));
    let lists = gradients.each_ref().map(|it| values(it));
    let clips =
        lists.each_ref().map(|it| 0.5 / (it.iter().map(|g| g * g).sum::<f64>().sqrt() + 1e-6));
    for (method, formula) in cases {
        let got = after::<f64, D>(device, Optimizer::new(method).clip_norm(0.5), &gradients)?;
        let expected = Tensor::from_fn(&[3 * len], |i| {
            let mut moments = [0.0; 2];
            (0..3).fold(1.0, |p, step| {
                formula(p, lists[step][i] * clips[step], &mut moments, step as i32 + 1)
            })
        })?;
        assert_close(
            &*Tensor::from_vec(got, &[3 * len])?,
            &expected,
            1e-13,
            &format!("{method:?}"),
        );
    }
    Ok(())
}

#[test]
fn on_the_cpu_in_many_blocks() -> Result<()> {
    follows_the_formulas(&Cpu, 30_001)
}

#[test]
#[cfg(feature = "cuda")]
fn on_a_gpu() -> Result<()> {
    follows_the_formulas(&crate::gpu::gpu(), 37)
}

fn net<T: Element>(seed: u64) -> Sequential<T> {
    let mut net =
        Sequential::new().then(Linear::new(4, 8)).then(Dropout::new(0.5)).then(Linear::new(8, 1));
    net.initialize(&Cpu, seed).unwrap();
    net
}

fn train<T: Element>(
    net: &mut Sequential<T>,
    optimizer: &mut Optimizer<T>,
    factor: f64,
    cx: &mut Context<T>,
) -> Result<bool> {
    cx.record(|cx| {
        let y = net.forward(cx.constant(&noise::<f64>(&[16, 4], 0))?, cx)?;
        cx.backward(&optimizer.scaled(&(y.mean()? * factor)?)?, net)
    })?;
    optimizer.step(net)
}

fn weights<T: Element>(net: &Sequential<T>) -> Vec<Vec<f64>> {
    net.parameters().into_iter().map(|(_, it)| values(it.value().unwrap())).collect()
}

#[test]
fn groups_and_rates() -> Result<()> {
    let (mut net, mut cx) = (net::<f32>(0), Context::new(&Cpu));
    let mut optimizer =
        Optimizer::new(Sgd::new(0.0)).group(|name| name.ends_with("bias"), Adam::new(0.1));
    for expected in [[false, true, false, true], [true, false, true, false]] {
        let before = weights(&net);
        train(&mut net, &mut optimizer, 1.0, &mut cx)?;
        assert_eq!(
            Vec::from_iter(before.iter().zip(weights(&net)).map(|(a, b)| *a != b)),
            expected
        );
        optimizer.set_rate(0.1);
        optimizer.set_group_rate(0, 0.0)?;
    }
    assert_refused(optimizer.set_group_rate(1, 0.1), ErrorKind::InvalidOption, "group");
    Ok(())
}

#[test]
fn a_scaled_loss_keeps_small_gradients_and_skips_overflows() -> Result<()> {
    let (mut net, mut cx) = (net::<f16>(0), Context::new(&Cpu));
    let (mut optimizer, bias) = (Optimizer::new(Sgd::new(1e7)), weights(&net)[3][0]);
    assert!(train(&mut net, &mut optimizer, 1e-7, &mut cx)?);
    assert!((bias - weights(&net)[3][0] - 1.0).abs() < 1e-2);

    optimizer.set_rate(1e-6);
    let before = weights(&net);
    assert!(!train(&mut net, &mut optimizer, 100.0, &mut cx)? && weights(&net) == before);
    let skipped =
        (0..20).take_while(|_| !train(&mut net, &mut optimizer, 100.0, &mut cx).unwrap()).count();
    assert!(
        (4..12).contains(&skipped) && weights(&net).concat().iter().all(|it| it.is_finite()),
        "{skipped}"
    );
    Ok(())
}

#[test]
fn a_scaled_loss_gives_true_gradients_to_any_optimizer() -> Result<()> {
    let (mut net, first) = (net::<f16>(0), Optimizer::new(Sgd::new(1.0)));
    let bias = weights(&net)[3][0];
    Context::new(&Cpu).record(|cx| {
        let y = net.forward(cx.constant(&noise::<f64>(&[16, 4], 0))?, cx)?;
        cx.backward(&first.scaled(&(y.mean()? * 0.25)?)?, &mut net)
    })?;
    assert!(Optimizer::new(Sgd::new(1.0)).step(&mut net)?);
    assert!((bias - weights(&net)[3][0] - 0.25).abs() < 1e-3);
    Ok(())
}

#[test]
fn a_panic_leaves_no_scale_behind() -> Result<()> {
    #[derive(Clone, Module)]
    struct Panics;

    impl Layer<f16> for Panics {
        fn forward(&self, x: Activation<f16>, _: &mut Context<f16>) -> Result<Activation<f16>> {
            x * 2.0
        }

        fn backward(
            &mut self,
            _: Activation<f16>,
            _: &mut Context<f16>,
        ) -> Result<Activation<f16>> {
            panic!("in the middle of a scaled pass")
        }
    }

    let (mut first, mut cx) = (net::<f16>(0).then(Panics), Context::new(&Cpu));
    let mut optimizer = Optimizer::new(Sgd::new(1.0));
    let step = std::panic::AssertUnwindSafe(|| train(&mut first, &mut optimizer, 1.0, &mut cx));
    assert!(std::panic::catch_unwind(step).is_err());

    let mut second = net::<f16>(0);
    let bias = weights(&second)[3][0];
    cx.record(|cx| {
        let y = second.forward(cx.constant(&noise::<f64>(&[16, 4], 0))?, cx)?;
        cx.backward(&y.mean()?, &mut second)
    })?;
    assert!(Optimizer::new(Sgd::new(1.0)).step(&mut second)?);
    assert!((bias - weights(&second)[3][0] - 1.0).abs() < 1e-2);
    Ok(())
}

#[test]
fn moments_serve_only_their_own_parameter() -> Result<()> {
    let (mut first, mut second, mut cx) = (net::<f32>(0), net(1), Context::new(&Cpu));
    let mut optimizer = Optimizer::new(Adam::new(0.1));
    train(&mut first, &mut optimizer, 1.0, &mut cx)?;
    assert_refused(train(&mut second, &mut optimizer, 1.0, &mut cx), ErrorKind::State, "parameter");
    Ok(())
}

#[test]
fn a_refused_step_changes_nothing() {
    let refusals = [
        (Optimizer::new(Sgd::new(-1.0)), 1.0, ErrorKind::InvalidOption, "rate"),
        (Optimizer::new(Adam::new(1.0).betas(0.9, 1.0)), 1.0, ErrorKind::InvalidOption, "betas"),
        (Optimizer::new(Sgd::new(1.0)).clip_norm(0.0), 1.0, ErrorKind::InvalidOption, "max_norm"),
        (Optimizer::new(Sgd::new(1.0)).clip_norm(1.0), f64::NAN, ErrorKind::State, "gradient"),
    ];
    for (mut optimizer, factor, kind, argument) in refusals {
        let mut trained = net::<f32>(0);
        assert_refused(
            train(&mut trained, &mut optimizer, factor, &mut Context::new(&Cpu)),
            kind,
            argument,
        );
        assert_eq!(weights(&trained), weights(&net::<f32>(0)));
    }
}

#[test]
#[cfg(feature = "safetensors")]
fn a_resumed_run_has_the_same_bits() -> Result<()> {
    let optimizer = || {
        Optimizer::<f16>::new(AdamW::new(0.01))
            .group(|name| name.starts_with('2'), Sgd::new(0.01).momentum(0.9))
    };
    let (mut unbroken, mut first, mut cx) = (net(0), optimizer(), Context::new(&Cpu));
    (0..8).try_for_each(|_| train(&mut unbroken, &mut first, 8.0, &mut cx).map(drop))?;
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("optimizer.safetensors");
    first.state(&cx)?.write(&path)?;
    let (state, mut resumed, mut second, mut new_cx) =
        (State::read(&path)?, net(1), optimizer(), Context::new(&Cpu));
    resumed.load_state(&Cpu, &unbroken.state()?)?;
    second.load_state(&resumed, &state, &mut new_cx)?;
    for _ in 0..4 {
        assert!(
            train(&mut unbroken, &mut first, 8.0, &mut cx)?
                && train(&mut resumed, &mut second, 8.0, &mut new_cx)?
        );
    }
    assert_eq!(weights(&resumed), weights(&unbroken));

    assert_refused(
        Optimizer::new(AdamW::new(0.01)).load_state(&resumed, &state, &mut cx),
        ErrorKind::State,
        "name",
    );
    assert_refused(
        Optimizer::new(Sgd::new(0.01)).load_state(&resumed, &state, &mut cx),
        ErrorKind::State,
        "state",
    );
    Ok(())
}
