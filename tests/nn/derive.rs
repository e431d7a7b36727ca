//! A user's own structs: how they are named, trained and packed.

use monokern::nn::*;
use monokern::{Add, Backend, Cpu, Element, Error, ErrorKind, Result};

use crate::common::assert_refused;
use crate::support::{assert_close, assert_mentions, noise, run, trained};
use crate::training::check_gradients;

/// Its fields are in the order of a block that could be folded, but it runs them in another.
#[derive(Clone, Module)]
struct PreActivation<T: Element, D: Backend = Cpu> {
    conv: Conv2d<T, D>,
    bn: BatchNorm2d<T, D>,
    relu: Relu,
}

impl<T: Element, D: Backend> Layer<T, D> for PreActivation<T, D> {
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        let hidden = self.relu.forward(self.bn.forward(x.clone(), cx)?, cx)?;
        self.conv.forward(hidden, cx)? + &x
    }

    fn backward(
        &mut self,
        dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let hidden = self.relu.backward(self.conv.backward(dy.clone(), cx)?, cx)?;
        self.bn.backward(hidden, cx)? + &dy
    }
}

/// The convolution's output is used twice, and so is the convolution.
#[derive(Clone, Module)]
struct Twice(Conv2d<f64>, BatchNorm2d<f64>, Relu);

impl Layer<f64> for Twice {
    fn forward(&self, x: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        let Self(conv, bn, relu) = self;
        let hidden = conv.forward(x, cx)?;
        let sum = (relu.forward(hidden.clone(), cx)? + &bn.forward(hidden, cx)?)?;
        conv.forward(sum, cx)
    }

    fn backward(&mut self, dy: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        let Self(conv, bn, relu) = self;
        let sum = conv.backward(dy, cx)?;
        // Branches can be taken in any order.
        let hidden = (relu.backward(sum.clone(), cx)? + &bn.backward(sum, cx)?)?;
        conv.backward(hidden, cx)
    }
}

/// A layer from scratch: `(x + offset)²`, which negates its output in evaluation.
#[derive(Clone, Module)]
struct Square {
    offset: Parameter<f64>,
    mode: Mode,
    key: Key,
}

impl Square {
    fn new(shape: &[usize]) -> Self {
        Self {
            offset: Parameter::new(shape, Init::Uniform(1.0)),
            mode: Mode::new(),
            key: Key::new(),
        }
    }

    fn product(
        &self,
        factors: [&Activation<f64>; 2],
        cx: &mut Context<f64>,
    ) -> Result<Activation<f64>> {
        let (sign, [a, b]) = (if self.mode.is_training() { 1.0 } else { -1.0 }, factors);
        let mut product = cx.zeros(monokern::Layout::row_major(a.shape())?)?;
        let slots = product.make_mut()?.as_mut_slice().ok_or(Error::other("y", "has gaps"))?;
        for (slot, (a, b)) in slots.iter_mut().zip(a.to_vec()?.iter().zip(b.to_vec()?)) {
            *slot += sign * a * b;
        }
        Ok(product)
    }
}

impl Layer<f64> for Square {
    fn forward(&self, x: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        let sum = (x + &self.offset.rounded(cx)?)?;
        cx.save(&self.key, &sum);
        self.product([&sum, &sum], cx)
    }

    fn backward(&mut self, dy: Activation<f64>, cx: &mut Context<f64>) -> Result<Activation<f64>> {
        let sum = cx.restore(&self.key)?;
        let dx = self.product([&Add::new().forward(&sum, &sum)?.into(), &dy], cx)?;
        self.offset.add_gradient(dx.clone(), cx)?;
        Ok(dx)
    }
}

const SHAPE: &[usize] = &[2, 3, 5, 4];

fn check<L: Layer<f64> + Clone>(net: L) -> Result<()> {
    let x = noise(SHAPE, 0);
    let mut net = trained(net, &x);
    assert_close(&*run(&net.to_packed(&x)?, &x)?, &*run(&net, &x)?, 1e-13, "packed");
    check_gradients(net.clone(), &x)?;
    net.train();
    check_gradients(net, &x)
}

fn conv() -> Conv2d<f64> {
    Conv2d::new(3, 3, 3).padding(1)
}

#[test]
fn a_pre_activation_block_trains_and_packs() -> Result<()> {
    let block = PreActivation { conv: conv(), bn: BatchNorm2d::new(3), relu: Relu::new() };
    check(block.clone())?;
    check(
        Sequential::new().then(conv()).then(block.clone()).then(block).then(BatchNorm2d::new(3)),
    )?;
    let body = Sequential::new().then(Relu::new()).then(BatchNorm2d::new(3)).then(conv());
    check(Residual::new(body))
}

#[test]
fn an_output_and_a_layer_can_be_used_twice() -> Result<()> {
    check(Twice(conv(), BatchNorm2d::new(3), Relu::new()))
}

#[test]
fn a_layer_from_scratch_is_left_as_it_is() -> Result<()> {
    check(Sequential::new().then(conv()).then(Square::new(SHAPE)).then(BatchNorm2d::new(3)))?;
    let x = noise(SHAPE, 0);
    let square = trained(Square::new(SHAPE), &x).to_packed(&x)?;
    assert!(square.mode.is_packed() && run(&square, &x)?.to_vec()?.iter().all(|&y| y <= 0.0));
    Ok(())
}

#[test]
fn a_boxed_layer_is_a_layer() -> Result<()> {
    check(Sequential::new().then(Box::new(conv())).then(Box::new(BatchNorm2d::new(3))))?;
    let x = noise(SHAPE, 0);
    let boxed: Box<dyn Layer<f64>> = Box::new(conv());
    assert_eq!(run(&trained(boxed, &x), &x)?, run(&trained(conv(), &x), &x)?);
    Ok(())
}

#[test]
fn a_layer_need_not_have_a_backward_pass() {
    #[derive(Module)]
    struct Identity;

    impl Layer<f32> for Identity {
        fn forward(&self, x: Activation<f32>, _: &mut Context<f32>) -> Result<Activation<f32>> {
            Ok(x)
        }
    }
    let outcome = Identity.backward(noise(&[1], 0).into(), &mut Context::new(&Cpu));
    assert_refused(outcome.clone(), ErrorKind::Mode, "backward");
    assert_mentions(outcome, &["Identity"]);
}

#[test]
fn a_container_prints_its_layers_though_they_are_not_debug() {
    let inner = Sequential::new().named("square", Square::new(&[2]));
    let net = Sequential::new().named("conv", conv()).then(Relu::new()).then(inner);
    let layers = [
        r#""conv": Conv { weight: [3, 3, 3, 3], bias: [3] }"#,
        r#""1": Relu"#,
        r#""2": Sequential { square.offset: [2] }"#,
    ];
    assert_eq!(format!("{net:?}"), format!("Sequential {{{}}}", layers.join(", ")));
}

#[test]
fn fields_are_named_as_in_pytorch() -> Result<()> {
    #[derive(Module)]
    struct Tree<L> {
        r#type: L,
        #[module(name = "fc")]
        head: Option<Box<dyn Layer<f32>>>,
        #[module(flatten)]
        inner: Inner,
        #[module(skip)]
        _note: String,
        branches: Vec<Tree<L>>,
    }

    #[derive(Module)]
    struct Inner([PRelu<f32>; 1], #[module(name = "mean")] Parameter<f32>);

    let tree = |head, branches| Tree {
        r#type: PRelu::new(1),
        head,
        inner: Inner([PRelu::new(1)], Parameter::buffer(&[3], Init::Constant(0.5))),
        _note: String::new(),
        branches,
    };
    let mut tree = tree(Some(Box::new(Linear::new(1, 1).bias(false))), vec![tree(None, vec![])]);
    let names: Vec<_> = tree.parameters().into_iter().map(|(name, _)| name).collect();
    let nested = ["branches.0.type.weight", "branches.0.0.0.weight"];
    assert_eq!(names, [&["type.weight", "fc.weight", "0.0.weight"][..], &nested].concat());
    tree.initialize(&Cpu, 0)?;
    assert_eq!(tree.state()?.get::<f32>("branches.0.mean")?.to_vec()?, [0.5; 3]);
    Ok(())
}
