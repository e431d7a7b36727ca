//! Backward passes, and what they are given by the forward ones.

use monokern::nn::*;
use monokern::{Cpu, Element, ErrorKind, Result, Tensor, TensorRef, bf16};

use crate::common::assert_refused;
use crate::support::{assert_close, assert_mentions, disturb, noise, run, trained, values};
use crate::zoo::zoo;

/// Runs both passes, with `noise` for `dy`, and returns `dx`.
fn both_passes<T: Element>(net: &mut impl Layer<T>, x: &TensorRef<T>) -> Result<Activation<T>> {
    Context::new(&Cpu).record(|cx| {
        let y = net.forward(cx.input(x)?, cx)?;
        net.backward(noise(y.shape(), 1).into(), cx)
    })
}

fn dot(a: &TensorRef<f64>, b: &TensorRef<f64>) -> f64 {
    values(a).iter().zip(values(b)).map(|(a, b)| a * b).sum()
}

/// Compares each gradient, along a direction of its own, with a central difference.
pub fn check_gradients<L: Layer<f64> + Clone>(mut net: L, x: &TensorRef<f64>) -> Result<()> {
    const STEP: f64 = 1e-6;
    let loss = |net: &L, x: &TensorRef<f64>| run(net, x).map(|y| dot(&y, &noise(y.shape(), 1)));
    let nudge = |tensor: &mut TensorRef<f64>, step| {
        let direction = noise(tensor.shape(), 2);
        monokern::Add::new().scales(1.0, step).forward_in_place(tensor, &direction)
    };
    let check = |name: &str, gradient: &TensorRef<f64>, loss_at: &dyn Fn(f64) -> Result<f64>| {
        let slope = (loss_at(STEP)? - loss_at(-STEP)?) / (2.0 * STEP);
        let got = dot(gradient, &noise(gradient.shape(), 2));
        assert!((got - slope).abs() < 1e-6 * slope.abs().max(1.0), "{name}: {got}, not {slope}");
        Ok(())
    };
    check("x", &both_passes(&mut net, x)?, &|step| {
        let mut x = x.to_tensor()?;
        nudge(&mut x, step)?;
        loss(&net, &x)
    })?;
    for (index, (name, parameter)) in net.parameters().into_iter().enumerate() {
        check(&name, parameter.gradient().expect(&name), &|step| {
            let mut net = net.clone();
            nudge(net.parameters_mut()[index].1.value_mut()?, step)?;
            loss(&net, x)
        })?;
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences_in_both_layouts() -> Result<()> {
    for (_, mut net, shape) in zoo() {
        net.initialize(&Cpu, 0)?;
        disturb(&mut net);
        check_gradients(net.clone(), &noise(shape, 0))?;
        check_gradients(net, &noise(shape, 0).to_channels_last()?)?;
    }
    Ok(())
}

#[test]
fn padding_modes_up_to_the_whole_axis() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0, 2.0, 3.0], &[1, 1, 3])?;
    for (mode, [before, after], expected) in [
        (PaddingMode::Zeros, [1, 2], &[0, 1, 2, 3, 0, 0][..]),
        (PaddingMode::Reflect, [2, 2], &[3, 2, 1, 2, 3, 2, 1]),
        (PaddingMode::Replicate, [0, 4], &[1, 2, 3, 3, 3, 3, 3]),
        (PaddingMode::Circular, [3, 1], &[1, 2, 3, 1, 2, 3, 1]),
    ] {
        let mut copy =
            Conv1d::new(1, 1, 1).bias(false).asymmetric_padding(before, after).padding_mode(mode);
        let mut state = State::new();
        state.insert("weight", &*Tensor::full(&[1, 1, 1], 1.0)?)?;
        copy.load_state(&Cpu, &state)?;
        assert_eq!(
            values(&*run(&copy, &x)?),
            Vec::from_iter(expected.iter().map(|&n| f64::from(n)))
        );
        check_gradients(copy, &x)?;
    }
    Ok(())
}

#[test]
fn gradients_add_up_until_they_are_dropped() -> Result<()> {
    let x = noise::<f64>(&[3, 4], 0);
    let mut net = trained(Sequential::new().then(Linear::new(4, 2)).then(BatchNorm1d::new(2)), &x);
    let gradients = |net: &Sequential<f64>| -> Vec<f64> {
        net.parameters().iter().filter_map(|(_, p)| p.gradient()).flat_map(|g| values(g)).collect()
    };
    both_passes(&mut net, &x)?;
    let once = gradients(&net);
    both_passes(&mut net, &x)?;
    assert_eq!(gradients(&net), Vec::from_iter(once.iter().map(|value| 2.0 * value)));
    net.zero_grad();
    assert_eq!((once.len(), gradients(&net).len()), (14, 0));
    Ok(())
}

#[test]
fn a_16_bit_model_has_f32_parameters_and_gradients() -> Result<()> {
    fn net<T: Element>() -> Sequential<T> {
        let conv = Conv1d::new(2, 3, 3).padding(2).padding_mode(PaddingMode::Reflect);
        Sequential::new().then(conv).then(PRelu::new(3))
    }
    let x = noise::<bf16>(&[2, 2, 9], 0);
    let (mut narrow, mut wide) = (trained(net(), &x), net::<f32>());
    wide.load_state(&Cpu, &narrow.state()?)?;
    assert_close(
        &*both_passes(&mut narrow, &x)?,
        &*both_passes(&mut wide, &*x.cast()?)?,
        0.02,
        "dx",
    );
    for ((name, narrow), (_, wide)) in narrow.parameters().into_iter().zip(wide.parameters()) {
        assert_eq!(narrow.value()?.to_vec()?, wide.value()?.to_vec()?);
        assert_close(narrow.gradient().unwrap(), wide.gradient().unwrap(), 0.02, &name);
    }
    Ok(())
}

#[test]
fn a_head_learns_on_a_frozen_packed_backbone() -> Result<()> {
    let x = noise::<f64>(&[2, 3, 6], 0);
    let mut whole =
        trained(Sequential::new().then(Conv1d::new(3, 4, 3)).then(Linear::new(4, 2)), &x);
    let mut tuned = whole.clone();
    both_passes(&mut whole, &x)?;

    tuned.get_mut("0").unwrap().pack()?;
    for (name, parameter) in tuned.parameters_mut() {
        parameter.set_trainable(name == "1.bias");
    }
    Context::new(&Cpu).record(|cx| {
        let y = tuned.forward(cx.input(&x)?, cx)?;
        tuned.backward_params(noise(y.shape(), 1).into(), cx)
    })?;
    for ((name, tuned), (_, whole)) in tuned.parameters().into_iter().zip(whole.parameters()) {
        assert_eq!(tuned.gradient().is_some(), name == "1.bias");
        if let Some(gradient) = tuned.gradient() {
            assert_close(gradient, whole.gradient().unwrap(), 1e-14, &name);
        }
    }
    Ok(())
}

#[test]
fn without_running_statistics_evaluation_uses_the_batch() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0f32, 5.0], &[2, 1])?;
    let norm = trained(BatchNorm1d::new(1).eps(0.0).affine(false).track_running_stats(false), &x);
    assert_eq!(run(&norm, &x)?.to_vec()?, [-1.0, 1.0]);
    assert_eq!(norm.state()?.names().count(), 0);
    Ok(())
}

#[test]
fn a_backward_pass_needs_its_own_forward_pass() -> Result<()> {
    let (x, dy) = (noise::<f32>(&[3, 4], 0), noise::<f32>(&[3, 2], 1));
    let (mut net, mut cx) = (trained(Linear::new(4, 2), &x), Context::new(&Cpu));
    let mut twin = net.clone();

    net.forward(cx.input(&x)?, &mut cx)?;
    assert_refused(net.backward(cx.input(&dy)?, &mut cx), ErrorKind::Mode, "backward");
    cx.record(|cx| net.forward(cx.input(&x)?, cx))?;
    cx.record(|cx| {
        assert_mentions(net.backward(cx.input(&dy)?, cx), &["Context::record"]);
        net.forward(cx.input(&x)?, cx)?;
        assert_refused(twin.backward(cx.input(&dy)?, cx), ErrorKind::Mode, "backward");
        // A refusal leaves what was saved.
        assert_refused(net.backward(cx.input(&x)?, cx), ErrorKind::Shape, "dy");
        let dx = net.backward(cx.input(&dy)?, cx)?;
        assert_refused(net.backward(cx.input(&dy)?, cx), ErrorKind::Mode, "backward");

        // The gradient is that of the weight which the forward pass read.
        net.forward(cx.input(&x)?, cx)?;
        disturb(&mut net);
        assert_eq!(net.backward(cx.input(&dy)?, cx)?, dx);
        Ok(())
    })
}

#[test]
fn layers_that_a_backward_pass_skips_do_not_answer_the_next_one() -> Result<()> {
    let frozen = Sequential::new().then(Relu::new());
    let mut net = Sequential::<f64>::new().then(frozen).then(Relu::new()).then(Linear::new(2, 1));
    net.initialize(&Cpu, 0)?;
    let [first, second] =
        [[1.0, -1.0], [-1.0, 1.0]].map(|x| Tensor::from_vec(x.to_vec(), &[1, 2]).unwrap());
    let dx = Context::new(&Cpu).record(|cx| {
        let first = net.forward(cx.input(&first)?, cx)?;
        let second = net.forward(cx.input(&second)?, cx)?;
        net.backward_params(second.map(|_| 1.0)?, cx)?;
        net.backward(first.map(|_| 1.0)?, cx)
    })?;
    assert_eq!(values(&dx), [values(net.parameters()[0].1.value()?)[0], 0.0]);
    Ok(())
}
