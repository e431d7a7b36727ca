//! One backward pass from a loss: what it reaches, what it keeps, and what it refuses.

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Layout, Result, Tensor};

use crate::common::assert_refused;
use crate::support::{assert_mentions, noise, values};

/// `y = x`, with a weight of one and no bias.
pub fn unit() -> Linear<f64> {
    let (mut layer, mut state) = (Linear::new(1, 1).bias(false), State::new());
    state.insert("weight", &*number(1.0)).unwrap();
    layer.load_state(&Cpu, &state).unwrap();
    layer
}

pub fn number(value: f64) -> Tensor<f64> {
    Tensor::full(&[1, 1], value).unwrap()
}

pub fn gradient(layer: &(impl Module<f64> + ?Sized)) -> Option<f64> {
    layer.parameters()[0].1.gradient().map(|it| it.item().unwrap())
}

#[test]
fn a_shared_and_tied_weight_gets_the_sum_of_its_uses() -> Result<()> {
    let (mut layer, mut cx) = (unit(), Context::new(&Cpu));
    cx.record(|cx| {
        let (a, b) = (cx.constant(&number(3.0))?, cx.constant(&number(5.0))?);
        let twice = layer.forward(layer.forward(a, cx)?, cx)?;
        let tied = (b * layer.weight().rounded(cx)?)?;
        cx.backward(&(twice - tied)?, &mut layer)
    })?;
    assert_eq!(gradient(&layer), Some(2.0 * 3.0 - 5.0));
    Ok(())
}

#[test]
fn each_loss_of_a_gan_reaches_only_its_own_model() -> Result<()> {
    let (mut maker, mut critic, mut cx) = (unit(), unit(), Context::new(&Cpu));
    cx.record(|cx| {
        let fake = maker.forward(cx.constant(&number(5.0))?, cx)?;
        let real = critic.forward(cx.constant(&number(3.0))?, cx)?;
        let loss = (real - critic.forward(fake.detach(), cx)?)?;
        cx.backward(&loss, &mut (&mut maker, &mut critic))?;
        assert_eq!((gradient(&maker), gradient(&critic)), (None, Some(-2.0)));
        // The critic changes between its forward pass and the backward pass through it.
        let loss = critic.forward(fake, cx)?;
        Optimizer::new(Sgd::new(1.0)).step(&mut critic)?;
        cx.backward(&loss, &mut maker)?;
        assert_eq!((gradient(&maker), gradient(&critic)), (Some(5.0), None));
        assert_mentions(cx.backward(&loss, &mut maker), &["used up"]);
        Ok(())
    })
}

#[test]
fn inputs_and_inner_values_have_gradients() -> Result<()> {
    Context::<f64>::new(&Cpu).record(|cx| {
        let (x, unused) = (cx.input(&number(3.0))?, cx.input(&noise::<f64>(&[2], 0))?);
        let square = (&x * &x)?;
        let [dx, dsquare, nothing] =
            cx.gradients(&(&square * 2.0)?, &mut (), [&x, &square, &unused])?;
        assert_eq!(
            (dx.item()?, dsquare.item()?, values(&nothing.detach())),
            (12.0, 2.0, vec![0.0; 2])
        );
        assert_mentions(cx.gradients(&(dx * &x)?, &mut (), [&x]), &["a gradient, which has none"]);
        Ok(())
    })
}

#[test]
fn a_loss_is_one_recorded_number() -> Result<()> {
    let (mut layer, mut cx, mut other) = (unit(), Context::new(&Cpu), Context::new(&Cpu));
    let outside = layer.forward(cx.input(&number(1.0))?, &mut cx)?;
    let stale = cx.record(|cx| layer.forward(cx.input(&number(1.0))?, cx))?;
    cx.record(|cx| {
        for loss in [outside, stale.clone(), cx.constant(&number(1.0))?] {
            assert_refused(cx.backward(&loss, &mut layer), ErrorKind::Mode, "loss");
        }
        let pair = layer.forward(cx.input(&noise::<f64>(&[2, 1], 0))?, cx)?;
        assert_refused(cx.backward(&pair, &mut layer), ErrorKind::Shape, "loss");
        assert_refused(
            other.record(|cx| cx.input(&number(1.0))? + &pair),
            ErrorKind::Mode,
            "activation",
        );
        // What an earlier recording made is an input like any other.
        let loss = layer.forward(stale, cx)?;
        assert_refused(cx.backward(&loss, &mut layer.clone()), ErrorKind::Mode, "module");
        cx.backward(&loss, &mut layer)
    })?;
    assert_eq!(gradient(&layer), Some(1.0));
    Ok(())
}

#[test]
fn work_by_hand_on_the_way_to_the_loss_is_an_error_that_names_the_line() -> Result<()> {
    type Deed = fn(Activation<f64>, &mut Context<f64>) -> Result<Activation<f64>>;
    let deeds: [(u32, Deed); 7] = [
        (line!(), |y, _| y.map(f64::tanh)),
        (line!(), |y, cx| cx.constant(&number(1.0))?.zip(&y, f64::max)),
        (line!(), |mut y, _| y.make_mut().map(drop).map(|()| y)),
        (line!(), |y, _| Ok(y.to_tensor()?.into())),
        (line!(), |y, cx| cx.input(&number(y.to_vec()?[0]))),
        (line!(), |y, cx| cx.concat(&[&*y.view().reshape(&[1])?], 0)),
        (line!() + 2, |y, cx| {
            let mut z = cx.zeros(Layout::row_major(&[1, 1])?)?;
            z.make_mut()?.copy_from(&y)?;
            Ok(z)
        }),
    ];
    for (line, deed) in deeds {
        let mut layer = unit();
        Context::new(&Cpu).record(|cx| {
            let y = layer.forward(cx.constant(&number(1.0))?, cx)?;
            // The other way to the loss would hide the cut.
            let loss = (deed(y.clone(), cx)? + y)?;
            assert_mentions(cx.backward(&loss, &mut layer), &[&format!("autograd.rs:{line}:")]);
            Ok::<_, monokern::Error>(())
        })?;
        assert_eq!(gradient(&layer), None);
    }
    Ok(())
}

#[test]
fn work_by_hand_that_no_gradient_crosses_is_no_error() -> Result<()> {
    let mut layer = unit();
    Context::new(&Cpu).record(|cx| {
        let y = layer.forward(cx.input(&number(1.0))?.map(|x| 3.0 * x)?, cx)?;
        assert_eq!((y.detach().to_vec()?, y.item()?), (vec![3.0], 3.0));
        let before = cx.input(&number(2.0))?;
        let copy = cx.input(&y)?;
        let logged = number(y.to_vec()?[0]);
        let loss = ((copy * before)? * cx.constant(&logged)?)?;
        cx.backward(&loss, &mut layer)
    })?;
    assert_eq!(gradient(&layer), Some(18.0));
    Ok(())
}

#[test]
fn copies_pass_gradients_to_the_very_activations_that_were_lent() -> Result<()> {
    type Deed = fn(&Activation<f64>, &mut Context<f64>) -> Result<Activation<f64>>;
    let deeds: [(f64, Deed); 6] = [
        (8.0, |x, cx| cx.concat(&[&**x; 8], 0)),
        (2.0, |x, cx| [&**x; 2].map(|it| cx.input(it)).into_iter().reduce(|a, b| a? + b?).unwrap()),
        (3.0, |x, cx| cx.concat(&[x, &(x * 2.0)?], 0)),
        (1.0, |x, cx| {
            let weights = cx.constant(&Tensor::from_vec(vec![1.0, 10.0], &[2, 1])?)?;
            cx.concat(&[x, &x.detach()], 0)? * weights
        }),
        (1.0, |x, cx| x.to_vec().and_then(|_| cx.input(&x.detach())? + x)),
        (1.0, |x, cx| cx.concat(&[x, &cx.constant(&number(x.to_vec()?[0]))?], 0)),
    ];
    for (expected, deed) in deeds {
        Context::new(&Cpu).record(|cx| {
            let x = cx.input(&number(3.0))?;
            let loss = deed(&x, cx)?.sum()?;
            cx.gradients(&loss, &mut (), [&x])?[0].item().map(|dx| assert_eq!(dx, expected))
        })?;
    }
    Ok(())
}

#[test]
fn what_a_gradient_reads_does_not_hinder_the_next_pass() -> Result<()> {
    let mut layer = unit();
    Context::new(&Cpu).record(|cx| {
        (0..2).try_for_each(|_| {
            let x = layer.forward(cx.input(&number(3.0))?, cx)?;
            let (y, kept) = (x.detach().map(|x| x * x)?, x.clone());
            let y = y.with_gradient([&x], move |dy| Ok([dy.zip(&kept, |dy, x| dy * 2.0 * x)?]))?;
            cx.backward(&y, &mut layer)
        })
    })?;
    assert_eq!(gradient(&layer), Some(36.0));
    Ok(())
}

#[test]
fn a_function_can_be_given_its_gradient() -> Result<()> {
    Context::<f64>::new(&Cpu).record(|cx| {
        let (a, b) = (cx.input(&number(3.0))?, cx.input(&number(4.0))?);
        let [x, y] = [&a, &b].map(Activation::detach);
        let length = x.clone().zip(&y, f64::hypot)?;
        let length = length
            .with_gradient([&a, &b], move |dy| Ok([(&dy * (x / 5.0)?)?, (dy * (y / 5.0)?)?]))?;
        let [da, db] = cx.gradients(&(length * 10.0)?, &mut (), [&a, &b])?;
        assert!((da.item()? - 6.0).abs() + (db.item()? - 8.0).abs() < 1e-14);

        let wrong = a.detach().with_gradient([&a], |dy| Ok([dy.reshape(&[1])?]))?;
        assert_refused(cx.gradients(&wrong, &mut (), [&a]), ErrorKind::Shape, "gradient");
        Ok(())
    })
}

#[test]
fn a_packed_layer_passes_no_gradient() -> Result<()> {
    let mut net = Sequential::new().then(unit()).then(unit());
    net.get_mut("1").unwrap().pack()?;
    net.get_mut("1").unwrap().parameters_mut()[0].1.set_trainable(false);
    Context::new(&Cpu).record(|cx| {
        let loss = net.forward(cx.constant(&number(1.0))?, cx)?;
        assert_mentions(cx.backward(&loss, &mut net), &["packed"]);
        Ok(())
    })
}

#[test]
fn views_share_their_elements_until_one_is_written() -> Result<()> {
    let x = Activation::from(Tensor::from_fn(&[2, 3, 4], |i| i as f32)?);
    let [_, right] = x.chunks(2)?;
    let view = right.permute(&[2, 0, 1])?.reshape(&[2, 6])?.slice(1, 1..)?;
    assert_eq!((view.as_ptr(), view.strides()), (x.as_ptr().wrapping_add(6), &[1, 4][..]));
    assert_eq!(x.transpose(0, 1)?.flatten(0)?.to_vec()?[..6], [0.0, 1.0, 2.0, 3.0, 12.0, 13.0]);
    assert_eq!(((view * 0.0)?.sum()?.item()?, x.clone().sum()?.item()?), (0.0, 276.0));

    assert_refused(x.reshape(&[5]), ErrorKind::Shape, "shape");
    assert_refused(x.split(1, &[2, 2]), ErrorKind::InvalidOption, "lens");
    assert_refused(x.chunks::<2>(1), ErrorKind::Shape, "x");
    assert_refused(x.transpose(0, 3), ErrorKind::InvalidOption, "axis");
    assert_refused(x.flatten(4), ErrorKind::Shape, "x");
    Ok(())
}

#[test]
fn a_dotted_name_finds_a_nested_layer() {
    let block = Residual::new(Sequential::new().named("fc", unit()));
    let mut net = Sequential::new().named("layer4", Sequential::new().then(unit()).then(block));
    assert_eq!(net.get_mut("layer4.1").unwrap().parameters()[0].0, "fc.weight");
    assert_eq!(net.get_mut("layer4.1.fc").unwrap().parameters()[0].0, "weight");
    assert!(net.get_mut("layer4.2").is_none() && net.get_mut("1").is_none());
}
