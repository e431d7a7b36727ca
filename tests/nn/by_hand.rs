//! Backward passes that are written by hand: within the graph, and the slips that it sees in them.

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Result};

use crate::autograd::{gradient, number, unit};
use crate::common::assert_refused;
use crate::support::{assert_mentions, noise};

/// `scale × x²`, from scratch. Its gradient is right if the slope is two.
#[derive(Clone, Module)]
struct Square {
    scale: Parameter<f64>,
    #[module(skip)]
    slope: f64,
    key: Key,
}

fn square(slope: f64) -> Square {
    Square { scale: Parameter::new(&[], Init::Constant(0.5)), slope, key: Key::new() }
}

impl Layer<f64> for Square {
    fn forward(&self, x: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        let (scale, mut y) = (self.scale.value()?.to_vec()?[0], cx.zeros(*x.layout())?);
        y.make_mut()?.zip_in_place(&x, |_, x| scale * x * x)?;
        cx.save(&self.key, &x);
        Ok(y)
    }

    fn backward(&mut self, dy: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        let (x, factor) = (cx.restore(&self.key)?, self.slope * self.scale.value()?.to_vec()?[0]);
        self.scale.add_gradient(((&x * &x)? * &dy)?.sum()?, cx)?;
        dy.zip(&x, |dy, x| dy * factor * x)
    }
}

/// `body(x) + x`, with no backward pass.
#[derive(Clone, Module)]
struct Skip<L: Layer<f64>>(L);

impl<L: Layer<f64>> Layer<f64> for Skip<L> {
    fn forward(&self, x: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        self.0.forward(x.clone(), cx)? + &x
    }
}

/// A linear layer and a tanh, whose backward passes it calls in the given order.
#[derive(Clone, Module)]
struct Pair {
    linear: Linear<f64>,
    tanh: Tanh,
    #[module(skip)]
    order: &'static str,
}

fn pair(order: &'static str) -> Pair {
    Pair { linear: Linear::new(2, 2), tanh: Tanh::new(), order }
}

impl Layer<f64> for Pair {
    fn forward(&self, x: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        self.tanh.forward(self.linear.forward(x, cx)?, cx)
    }

    fn backward(&mut self, dy: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        self.order.split(' ').try_fold(dy, |dy, name| match name {
            "linear" => self.linear.backward(dy, cx),
            _ => self.tanh.backward(dy, cx),
        })
    }
}

fn check(mut layer: impl Layer<f64> + Clone + 'static) -> Result<()> {
    layer.initialize(&Cpu, 0)?;
    check_gradients(&layer, &noise(&[3, 2], 0))
}

#[test]
fn both_kinds_nest_in_any_order() -> Result<()> {
    let inner = Sequential::new().then(square(2.0)).then(pair("tanh linear"));
    check(Sequential::new().then(Linear::new(2, 2)).then(Skip(inner)).then(square(2.0)))
}

#[test]
fn a_layer_that_runs_twice_finds_what_each_pass_saved() -> Result<()> {
    let mut net = Sequential::new().then(square(2.0));
    net.initialize(&Cpu, 0)?;
    Context::new(&Cpu).record(|cx| {
        let [a, b, c] = [3.0, 5.0, 7.0].map(|it| cx.input(&number(it)).unwrap());
        let [first, _, last] = [&a, &b, &c].map(|it| net.forward(it.clone(), cx).unwrap());
        assert_eq!(cx.gradients(&first, &mut net, [&a])?[0].item()?, 3.0);
        assert_eq!(cx.gradients(&last, &mut net, [&c])?[0].item()?, 7.0);
        Ok(())
    })
}

#[test]
fn the_checker_names_a_wrong_gradient() {
    assert_mentions(check(square(2.001)), &["that of x"]);
    assert_mentions(
        check(Sequential::new().named("fc", Linear::new(2, 2)).then(Doubled)),
        &["that of x"],
    );

    #[derive(Clone, Module)]
    struct Doubled;

    impl Layer<f64> for Doubled {
        fn forward(&self, x: Activation<f64>, _: &mut Context<f64>) -> Result<Activation<f64>> {
            x.detach().with_gradient([&x], |dy| Ok([(dy * 2.0)?]))
        }
    }
}

#[test]
fn one_outside_a_container_is_not_passed_over() {
    assert_mentions(check(Skip(square(2.0))), &["by_hand.rs", "Sequential"]);
}

#[test]
fn calls_that_are_swapped_or_left_out_are_refused() -> Result<()> {
    for order in ["linear tanh", "linear", "tanh"] {
        assert_refused(check(pair(order)), ErrorKind::Mode, "backward");
    }
    for (order, is_right) in [("tanh linear", true), ("linear tanh", false), ("linear", false)] {
        let (mut net, x) = (pair(order), noise::<f64>(&[3, 2], 0));
        net.initialize(&Cpu, 0)?;
        let outcome = Context::new(&Cpu).record(|cx| {
            net.forward(cx.input(&x)?, cx)?;
            net.backward(cx.input(&x)?, cx)
        });
        assert_eq!(
            (outcome.is_ok(), net.parameters()[0].1.gradient().is_some()),
            (is_right, is_right)
        );
    }
    Ok(())
}

#[test]
fn a_first_layer_that_is_left_out_is_refused_beside_a_skip_too() -> Result<()> {
    #[derive(Clone, Module)]
    struct Forgetful(Pair);

    impl Layer<f64> for Forgetful {
        fn forward(&self, x: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
            self.0.forward(x.clone(), cx)? + &x
        }

        fn backward(
            &mut self,
            dy: Activation<f64>,
            cx: &mut Context<f64>,
        ) -> Result<Activation<f64>> {
            self.0.backward(dy.clone(), cx)? + &dy
        }
    }

    let mut net = Sequential::new().then(Forgetful(pair("tanh")));
    net.initialize(&Cpu, 0)?;
    Context::new(&Cpu).record(|cx| {
        let loss = net.forward(cx.input(&noise::<f64>(&[3, 2], 0))?, cx)?.sum()?;
        assert_mentions(cx.backward(&loss, &mut net), &["leaves some out"]);
        Ok(())
    })
}

#[test]
fn a_reversed_gradient_is_not_passed_over() -> Result<()> {
    #[derive(Clone, Module)]
    struct Reverse;

    impl Layer<f64> for Reverse {
        fn forward(&self, x: Activation<f64>, _: &mut Context<f64>) -> Result<Activation<f64>> {
            Ok(x)
        }

        fn backward(
            &mut self,
            dy: Activation<f64>,
            _: &mut Context<f64>,
        ) -> Result<Activation<f64>> {
            -dy
        }
    }

    let (mut maker, mut critic) = (unit(), Sequential::new().then(Reverse));
    Context::new(&Cpu).record(|cx| {
        let [first, second] =
            [(); 2].map(|()| critic.forward(maker.forward(cx.constant(&number(3.0))?, cx)?, cx));
        assert_mentions(cx.backward(&first?, &mut maker), &["returns its input"]);
        cx.backward(&second?, &mut (&mut maker, &mut critic))
    })?;
    assert_eq!(gradient(&maker), Some(-3.0));
    Ok(())
}

#[test]
fn gradients_that_may_be_of_another_pass_are_refused() -> Result<()> {
    let (mut layer, mut cx) = (unit(), Context::new(&Cpu));
    let both = |layer: &Linear<f64>, cx: &mut Context<f64>| {
        [3.0, 5.0].map(|it| layer.forward(cx.input(&number(it)).unwrap(), cx).unwrap())
    };
    cx.record(|cx| {
        both(&layer, cx);
        layer.backward(cx.input(&number(1.0))?, cx)?;
        assert_mentions(layer.backward(cx.input(&number(-1.0))?, cx), &["another forward pass"]);
        Ok::<_, monokern::Error>(())
    })?;
    layer.zero_grad();
    cx.record(|cx| {
        let [first, second] = both(&layer, cx);
        let (first, second) = (first.map(|_| 1.0)?, second.map(|_| -1.0)?);
        assert_mentions(layer.backward(first.clone(), cx), &["another forward pass"]);
        layer.backward(second, cx)?;
        layer.backward(first, cx)
    })?;
    assert_eq!(gradient(&layer), Some(-2.0));
    Ok(())
}

#[test]
fn passes_that_join_are_answered_last_first() -> Result<()> {
    let mut layer = unit();
    Context::new(&Cpu).record(|cx| {
        let (a, b) = (cx.input(&number(3.0))?, cx.input(&number(5.0))?);
        (layer.forward(a, cx)? - layer.forward(b, cx)?)?;
        layer.backward(cx.input(&number(-1.0))?, cx)?;
        layer.backward(cx.input(&number(1.0))?, cx)
    })?;
    assert_eq!(gradient(&layer), Some(-2.0));
    Ok(())
}
