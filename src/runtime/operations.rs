//! The table of operations. Each is declared once, and its body calls the typed API.
//!
//! An optional input after the others, such as the `x` of an input gradient, serves only to give a
//! net the shape of an output.

use std::marker::PhantomData;

use super::declared::{AccIn, AccMut, AccOut, Declared, In, ListIn, ListMut, Mut, Out, operations};
use super::entry::{Entry, Lent};
use super::not_found;
use super::plan_cache::PlanCache;
use super::shapes::flattened;
use super::signature::{Parameter, Signature};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{
    Add, AvgPool, BatchNorm, Conv, Layer, Linear, MaxPool, PRelu, ParamGrads, Relu,
    SavedStatistics, Statistics, Unfold, Update, check_shape,
};
use crate::tensor::TensorRef;

/// The stock implementation of one pass, given an entry for each parameter.
pub(super) type Pass = fn(&[Entry], &mut PlanCache) -> Result<()>;

/// The passes for one element type and one kind of device.
pub(super) struct Stock<T, D>(PhantomData<(T, D)>);

/// The place in the table of the pass of that name.
pub(super) fn position(name: &str) -> Result<usize> {
    let names = SIGNATURES.iter().map(Signature::name);
    names.clone().position(|known| known == name).ok_or_else(|| not_found("operation", name, names))
}

/// The table: the three passes of each layer with weights, and then the other operations.
macro_rules! table {
    ($($layer:ident: $Layer:ident),*; $($others:tt)*) => { operations! {
        cache;
        $(
            $layer.forward(
                x: In, weight: In, bias: Option<In>,
                y: Out = |a| a.output_of(Layer::$Layer(a.options(stringify!($layer))?)),
                $layer: Option<$Layer>,
            ) {
                let layer = Layer::$Layer($layer.unwrap_or_default());
                cache.forward(layer, [&x, &weight], bias.as_deref(), &mut y)
            }
            $layer.backward_input(
                dy: In, weight: In, dx: Out = |a| a.like("x"), $layer: Option<$Layer>, x: Option<In>,
            ) {
                let layer = Layer::$Layer($layer.unwrap_or_default());
                cache.backward_input(layer, [&dy, &weight], &mut dx)
            }
            $layer.backward_params(
                x: In, dy: In,
                dweight: Option<Out> = |a| a.like("weight"),
                dbias: Option<Out> = |a| a.bias_of(Layer::$Layer($Layer::new())),
                $layer: Option<$Layer>, scale: Option<f64>, accumulate: Option<bool>,
                weight: Option<In>,
            ) {
                let grads = grads(&mut dweight, &mut dbias, scale, accumulate);
                cache.backward_params(Layer::$Layer($layer.unwrap_or_default()), [&x, &dy], grads)
            }
        )*
        $($others)*
    }};
}

table! {
    conv: Conv, linear: Linear;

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
        let (saved, grads) = (saved(&mean, &invstd), grads(&mut dweight, &mut dbias, scale, accumulate));
        match &mut dx {
            Some(dx) => BatchNorm::new().backward_into(&x, &dy, weight.as_deref(), saved, grads, dx),
            None => BatchNorm::new().backward_params_into(&x, &dy, saved, grads),
        }
    }

    relu.forward(x: In, y: Out = |a| a.like("x")) { Relu::new().forward_into(&x, &mut y) }
    relu.forward_in_place(x: Mut) { Relu::new().forward_in_place(&mut x) }
    relu.backward(x: In, dy: In, dx: Out = |a| a.like("x")) {
        Relu::new().backward_into(&x, &dy, &mut dx)
    }
    relu.backward_in_place(x: In, dy: Mut) { Relu::new().backward_in_place(&x, &mut dy) }

    prelu.forward(x: In, weight: In, y: Out = |a| a.like("x")) {
        PRelu::new().forward_into(&x, &weight, &mut y)
    }
    prelu.forward_in_place(x: Mut, weight: In) { PRelu::new().forward_in_place(&mut x, &weight) }
    prelu.backward(
        x: In, dy: In, weight: In,
        dx: Option<Out> = |a| a.like("x"), dweight: Option<Out> = |a| a.like("weight"),
        scale: Option<f64>, accumulate: Option<bool>,
    ) {
        let mut no_bias = None;
        let grads = grads(&mut dweight, &mut no_bias, scale, accumulate);
        match &mut dx {
            Some(dx) => PRelu::new().backward_into(&x, &dy, &weight, grads, dx),
            None => PRelu::new().backward_params_into(&x, &dy, &weight, grads),
        }
    }

    avg_pool.forward(
        x: In,
        y: Out = |a| a.reshaped("x", |x| a.object::<AvgPool>("avg_pool")?.output_shape(x)),
        avg_pool: AvgPool,
    ) {
        avg_pool.forward_into(&x, &mut y)
    }
    avg_pool.backward(dy: In, dx: Out = |a| a.like("x"), avg_pool: AvgPool, x: Option<In>) {
        avg_pool.backward_into(&dy, &mut dx)
    }

    max_pool.forward(
        x: In,
        y: Out = |a| a.reshaped("x", |x| a.object::<MaxPool>("max_pool")?.output_shape(x)),
        max_pool: MaxPool,
    ) {
        max_pool.forward_into(&x, &mut y)
    }
    max_pool.backward(x: In, dy: In, dx: Out = |a| a.like("x"), max_pool: MaxPool) {
        max_pool.backward_into(&x, &dy, &mut dx)
    }

    unfold.im2col(
        image: In,
        columns: Out = |a| a.rows("image", |image| a.object::<Unfold>("unfold")?.output_shape(image)),
        unfold: Unfold,
    ) {
        unfold.im2col_into(&image, &mut columns)
    }
    unfold.col2im(columns: In, image: Out = |a| a.like("like"), unfold: Unfold, like: Option<In>) {
        unfold.col2im_into(&columns, &mut image)
    }

    add.forward(a: In, b: In, y: Out = |a| a.like("a"), add: Option<Add>) {
        add.unwrap_or_default().forward_into(&a, &b, &mut y)
    }
    add.forward_in_place(a: Mut, b: In, add: Option<Add>) {
        add.unwrap_or_default().forward_in_place(&mut a, &b)
    }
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
}

fn grads<'a, T: Element, D: Backend>(
    weight: &'a mut Option<Lent<T, D>>,
    bias: &'a mut Option<Lent<T, D>>,
    scale: Option<f64>,
    accumulate: Option<bool>,
) -> ParamGrads<'a, T, D> {
    let update = Update { scale: scale.unwrap_or(1.0), accumulate: accumulate.unwrap_or(false) };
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
