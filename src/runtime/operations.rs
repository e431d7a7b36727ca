//! The table of operations. Most rows come from the operators' own definitions.
//!
//! Those here have plans, are released under other names than their methods, or are no operator.
//! An optional input after the others, such as the `x` of an input gradient, serves only to give a
//! net the shape of an output.

use std::sync::LazyLock;

use super::declared::{
    AccIn, AccMut, AccOut, BoolIn, BoolOut, Declared, Erased, In, IndexIn, IndexOut, ListIn,
    ListMut, Mut, Out, bodies, signatures,
};
use super::entry::{Entry, Lent};
use super::meta::Meta;
use super::not_found;
use super::plan_cache::PlanCache;
use super::shapes::flattened;
use super::signature::{Parameter, Signature};
use crate::backend::{Activation, Backend, Dispatch, Nonlinearity, RawGrads, Update};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{
    self, Add, BatchNorm, Conv, ConvOrLinear, Epilogue, Linear, ParamGrads, SavedStatistics,
    Statistics, check_shape, operators,
};
use crate::tensor::TensorRef;

/// The stock implementation of one pass, given an entry for each parameter.
pub(super) type Body = fn(&[Entry], &mut PlanCache) -> Result<()>;

macro_rules! layer_rows {
    ($then:ident, $layer:ident: $Layer:ident) => { $then! {
        cache;
        $layer.forward(
            x: In, weight: In, bias: Option<In>,
            y: Out = |a| a.output_of(ConvOrLinear::$Layer(a.options(stringify!($layer))?)),
            $layer: Option<$Layer>,
        ) {
            let layer = ConvOrLinear::$Layer($layer.unwrap_or_default());
            cache.forward(layer, [&x, &weight], (bias.as_deref(), &Epilogue::new()), &mut y)
        }
        $layer.forward_fused(
            x: In, weight: In, bias: Option<In>, residual: Option<In>, slopes: Option<In>,
            y: Out = |a| a.output_of(ConvOrLinear::$Layer(a.options(stringify!($layer))?)),
            $layer: Option<$Layer>, activation: Option<Nonlinearity>,
        ) {
            let (layer, epilogue) = (ConvOrLinear::$Layer($layer.unwrap_or_default()), epilogue(residual.as_deref(), slopes.as_deref(), activation)?);
            cache.forward(layer, [&x, &weight], (bias.as_deref(), &epilogue), &mut y)
        }
        $layer.backward_input(
            dy: In, weight: In, dx: Out = |a| a.like("x"), $layer: Option<$Layer>, x: Option<In>,
        ) {
            let layer = ConvOrLinear::$Layer($layer.unwrap_or_default());
            cache.backward_input(layer, [&dy, &weight], &mut dx)
        }
        $layer.backward_params(
            x: In, dy: In,
            dweight: Option<Out> = |a| a.like("weight"),
            dbias: Option<Out> = |a| a.bias_of(ConvOrLinear::$Layer($Layer::new())),
            $layer: Option<$Layer>, scale: Option<f64>, accumulate: Option<bool>,
            weight: Option<In>,
        ) {
            let grads = gradients(&mut dweight, &mut dbias, scale, accumulate);
            cache.backward_params(ConvOrLinear::$Layer($layer.unwrap_or_default()), [&x, &dy], grads)
        }
    }};
}

macro_rules! batch_norm_rows {
    ($then:ident) => { $then! {
        _cache;
        batch_norm.forward(
            x: In, weight: Option<AccIn>, bias: Option<AccIn>,
            running_mean: Option<AccMut>, running_var: Option<AccMut>,
            y: Out = |a| a.like("x"),
            save_mean: Option<AccOut> = |a| a.per_channel("x"),
            save_invstd: Option<AccOut> = |a| a.per_channel("x"),
            batch_norm: Option<BatchNorm>,
        ) {
            let statistics = Statistics {
                running: [running_mean.as_deref_mut(), running_var.as_deref_mut()],
                saved: [save_mean.as_deref_mut(), save_invstd.as_deref_mut()],
                ..Statistics::batch()
            };
            let norm = batch_norm.unwrap_or_default();
            norm.forward_into(&x, weight.as_deref(), bias.as_deref(), statistics, &mut y)
        }
        batch_norm.evaluate(
            x: In, weight: Option<AccIn>, bias: Option<AccIn>, running_mean: AccIn, running_var: AccIn,
            y: Out = |a| a.like("x"),
            batch_norm: Option<BatchNorm>,
        ) {
            let (norm, statistics) = (batch_norm.unwrap_or_default(), Statistics::running(&running_mean, &running_var));
            norm.forward_into(&x, weight.as_deref(), bias.as_deref(), statistics, &mut y)
        }
        batch_norm.evaluate_in_place(
            x: Mut, weight: Option<AccIn>, bias: Option<AccIn>, running_mean: AccIn, running_var: AccIn,
            batch_norm: Option<BatchNorm>,
        ) {
            let (norm, statistics) = (batch_norm.unwrap_or_default(), Statistics::running(&running_mean, &running_var));
            norm.forward_in_place(&mut x, weight.as_deref(), bias.as_deref(), statistics)
        }
        batch_norm.backward(
            x: In, dy: In, weight: Option<AccIn>, mean: AccIn, invstd: AccIn, training: bool,
            dx: Option<Out> = |a| a.like("x"),
            dweight: Option<AccOut> = |a| a.per_channel("x"),
            dbias: Option<AccOut> = |a| a.per_channel("x"),
            scale: Option<f64>, accumulate: Option<bool>,
        ) {
            let saved = if training { SavedStatistics::batch } else { SavedStatistics::fixed };
            let (saved, grads) = (saved(&mean, &invstd), gradients(&mut dweight, &mut dbias, scale, accumulate));
            match &mut dx {
                Some(dx) => BatchNorm::new().backward_into(&x, &dy, weight.as_deref(), saved, grads, dx),
                None => BatchNorm::new().backward_params_into(&x, &dy, saved, grads),
            }
        }
    }};
}

macro_rules! other_rows {
    ($then:ident) => { $then! {
        _cache;
        add.each_in_place(a: ListMut, b: ListIn, add: Option<Add>) {
            if a.len() != b.len() {
                return Err(Error::new(ErrorKind::Shape, "b", format_args!("{} tensors", a.len()), b.len()));
            }
            // No sum is made unless all can be.
            a.iter().zip(&b).try_for_each(|(a, b)| check_shape("b", b.shape(), a.shape()))?;
            a.iter_mut().zip(&b).try_for_each(|(a, b)| add.unwrap_or_default().forward_in_place(a, b))
        }

        copy.forward(source: In, y: Out = |a| a.like("source")) { y.copy_from(&source) }

        flatten.forward(x: In, y: Out = |a| a.rows("x", |x| flattened("x", x))) {
            check_shape("y", y.shape(), &flattened("x", x.shape())?)?;
            copy_reshaped(&x, &mut y)
        }
        flatten.backward(dy: In, dx: Out = |a| a.like("x"), x: Option<In>) {
            check_shape("dy", dy.shape(), &flattened("dx", dx.shape())?)?;
            copy_reshaped(&dy, &mut dx)
        }
    }};
}

macro_rules! rows_by_hand {
    ($then:ident) => {
        [layer_rows!($then, conv: Conv), layer_rows!($then, linear: Linear), batch_norm_rows!($then), other_rows!($then)].into_iter().flatten()
    };
}

macro_rules! derived {
    ($($name:ident: $_type:ident $({ $($_row:tt)* })?,)*) => {
        fn derived_signatures() -> impl Iterator<Item = Signature> {
            [$(op::$name!(signatures)),*].into_iter().flatten()
        }

        #[allow(unused_mut, unused_variables, reason = "bodies differ in what they need")]
        fn derived_bodies<D: Backend>() -> impl Iterator<Item = Body> {
            /// No derived row looks at it.
            type T = f32;
            [$(op::$name!(bodies)),*].into_iter().flatten()
        }
    };
}

operators!(derived);

pub(super) static SIGNATURES: LazyLock<Vec<Signature>> =
    LazyLock::new(|| rows_by_hand!(signatures).chain(derived_signatures()).collect());

/// The passes on a device where they check their arguments and do no more.
pub(super) static DRY_RUN: LazyLock<Vec<Body>> = LazyLock::new(stock::<f32, Meta>);

/// The passes for one element type and one kind of device, in the order of their signatures.
#[allow(unused_mut, unused_variables, reason = "bodies differ in what they need")]
pub(super) fn stock<T: Element, D: Backend>() -> Vec<Body> {
    rows_by_hand!(bodies).chain(derived_bodies::<D>()).collect()
}

/// The place in the table of the pass of that name.
pub(super) fn position(name: &str) -> Result<usize> {
    let names = SIGNATURES.iter().map(Signature::name);
    names.clone().position(|known| known == name).ok_or_else(|| not_found("operation", name, names))
}

fn update(scale: Option<f64>, accumulate: Option<bool>) -> Update {
    Update { scale: scale.unwrap_or(1.0), accumulate: accumulate.unwrap_or(false) }
}

fn epilogue<'a, T: Element, D: Backend>(
    residual: Option<&'a TensorRef<T, D>>,
    slopes: Option<&'a TensorRef<T, D>>,
    activation: Option<Nonlinearity>,
) -> Result<Epilogue<'a, T, D>> {
    let activation = match (slopes, activation) {
        (Some(_), Some(_)) => {
            return Err(Error::option("activation", "none beside PReLU's slopes", "one"));
        }
        (Some(slopes), None) => Activation::PRelu(slopes),
        (None, activation) => activation.map(Activation::of).unwrap_or_default(),
    };
    Ok(Epilogue { residual, activation })
}

fn gradients<'a, T: Element, D: Backend>(
    weight: &'a mut Option<Lent<T, D>>,
    bias: &'a mut Option<Lent<T, D>>,
    scale: Option<f64>,
    accumulate: Option<bool>,
) -> ParamGrads<'a, T, D> {
    let update = update(scale, accumulate);
    ParamGrads { weight: weight.as_deref_mut(), bias: bias.as_deref_mut(), update }
}

/// Copies in row-major order between two shapes with as many elements.
fn copy_reshaped<T: Element, D: Backend>(
    source: &TensorRef<T, D>,
    target: &mut TensorRef<T, D>,
) -> Result<()> {
    if target.layout().is_row_major() {
        target.view_mut().reshape(source.shape())?.copy_from(source)
    } else if source.layout().is_row_major() {
        target.copy_from(&source.view().reshape(target.shape())?)
    } else {
        copy_reshaped(&*source.to_row_major()?, target)
    }
}
