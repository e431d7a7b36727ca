//! Activations.

use monokern::{self as kernels, Element};

use crate::torch::call::{Call, OPTION, Outcome, SHAPE, TYPE, require};
use crate::torch::strides::{elementwise, like};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Relu,
    Gelu,
    Silu,
    Sigmoid,
    Tanh,
    Hardswish,
    Hardsigmoid,
    Hardtanh,
    LeakyRelu,
    Elu,
    Softplus,
    Mish,
}

/// Computes `$pass` with `$it` as the descriptor of a kind, which takes its options from the call.
macro_rules! compute {
    ($call:ident, $kind:ident, |$it:ident| $pass:expr) => {{
        macro_rules! with {
            ($descriptor:expr) => {{
                let $it = $descriptor;
                $call.compute(|| $pass)
            }};
        }
        match $kind {
            Kind::Relu => with!(kernels::Relu::new()),
            Kind::Gelu => match $call.get::<String>("approximate")?.as_str() {
                "none" => with!(kernels::Gelu::new()),
                "tanh" => with!(kernels::GeluTanh::new()),
                _ => Err(OPTION),
            },
            Kind::Silu => with!(kernels::Silu::new()),
            Kind::Sigmoid => with!(kernels::Sigmoid::new()),
            Kind::Tanh => with!(kernels::Tanh::new()),
            Kind::Hardswish => with!(kernels::Hardswish::new()),
            Kind::Hardsigmoid => with!(kernels::Hardsigmoid::new()),
            Kind::Hardtanh => {
                with!(
                    kernels::Clamp::new()
                        .min($call.scalar::<T>("min_val")?)
                        .max($call.scalar::<T>("max_val")?)
                )
            }
            Kind::LeakyRelu => {
                with!(
                    kernels::LeakyRelu::new().negative_slope($call.scalar::<T>("negative_slope")?)
                )
            }
            Kind::Elu => with!(kernels::Elu::new().alpha($call.scalar::<T>("alpha")?)),
            Kind::Softplus => with!(
                kernels::Softplus::new()
                    .beta($call.scalar::<T>("beta")?)
                    .threshold($call.scalar::<T>("threshold")?)
            ),
            Kind::Mish => with!(kernels::Mish::new()),
        }
    }};
}

pub fn forward<T: Element>(call: &Call, kind: Kind) -> Outcome {
    let x = call.input::<T>("self")?;
    check(call, kind)?;
    let layout = if kind == Kind::Hardtanh { like(x.layout()) } else { elementwise(&[x.layout()]) };
    let mut y = call.output(layout?)?;
    compute!(call, kind, |it| it.forward_into(&x, &mut y))?;
    call.finish(y)
}

pub fn in_place<T: Element>(call: &Call, kind: Kind) -> Outcome {
    let mut x = call.written::<T>("self")?;
    check(call, kind)?;
    compute!(call, kind, |it| it.forward_in_place(&mut x))?;
    call.finish(x)
}

pub fn backward<T: Element>(call: &Call, kind: Kind) -> Outcome {
    let dy = call.input::<T>("grad_output")?;
    let x = call.input(if kind == Kind::Elu { "self_or_result" } else { "self" })?;
    check(call, kind)?;
    require(dy.shape() == x.shape(), SHAPE)?;
    let layouts = if matches!(kind, Kind::Relu | Kind::LeakyRelu) {
        [x.layout(), dy.layout()]
    } else {
        [dy.layout(), x.layout()]
    };
    let mut dx = call.output(elementwise(&layouts)?)?;
    compute!(call, kind, |it| it.backward_into(&x, &dy, &mut dx))?;
    call.finish(dx)
}

/// PyTorch keeps the output of a sigmoid or a tanh, where our kernels take the input.
pub fn backward_from_output<T: Element>(call: &Call, kind: Kind) -> Outcome {
    let (dy, y) = (call.input::<T>("grad_output")?, call.input::<T>("output")?);
    require(dy.shape() == y.shape(), SHAPE)?;
    // A narrow type would round at each step.
    require(T::DTYPE == T::Acc::DTYPE, TYPE)?;
    let mut dx = call.output(elementwise(&[dy.layout(), y.layout()])?)?;
    call.compute(|| match kind {
        Kind::Sigmoid => dy.zip_into(&y, &mut dx, |dy, y| dy * (T::one() - y) * y),
        _ => dy.zip_into(&y, &mut dx, |dy, y| dy * (T::one() - y) * (T::one() + y)),
    })?;
    call.finish(dx)
}

/// Declines the options that the descriptors lack.
fn check(call: &Call, kind: Kind) -> Outcome<()> {
    let is = |name, value| Outcome::Ok(call.get::<Option<f64>>(name)?.is_none_or(|it| it == value));
    let is_plain = match kind {
        Kind::Relu => is("threshold", 0.0)?,
        Kind::Elu => is("scale", 1.0)? && is("input_scale", 1.0)? && is("is_result", 0.0)?,
        // The result has the sign of the input, unless the slope is negative.
        Kind::LeakyRelu => is("self_is_result", 0.0)? || call.get::<f64>("negative_slope")? >= 0.0,
        _ => true,
    };
    require(is_plain, OPTION)
}
