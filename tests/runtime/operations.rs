//! Each pass does what the typed API does, and refuses values that do not fit its signature.

use std::collections::BTreeSet;

use monokern::runtime::{DynBackend, DynTensor, Op, Value, Workspace};
use monokern::{
    Add, AvgPool, BatchNorm, Conv, ErrorKind, Gelu, LayerNorm, Linear, MatMul, MaxPool, PRelu,
    ParamGrads, Relu, Result, SavedStatistics, Statistics, Tensor, Unfold, f16,
};

use crate::common::assert_refused;
use crate::{ramp, tensor, values};

/// Runs passes in a workspace, and notes which.
struct Checker(Workspace, BTreeSet<&'static str>);

impl Checker {
    /// `bindings` are `parameter=blob`, or just a name that is both.
    #[track_caller]
    fn check(&mut self, pass: &'static str, bindings: &str, expected: &[(&str, &Tensor<f64>)]) {
        let op = bindings.split(' ').fold(Op::new(pass), |op, binding| {
            let (parameter, blob) = binding.split_once('=').unwrap_or((binding, binding));
            if blob.contains(',') {
                op.blobs(parameter, blob.split(','))
            } else {
                op.blob(parameter, blob)
            }
        });
        self.0.run(op).unwrap();
        for (blob, expected) in expected {
            let got = self.0.remove_blob(blob).unwrap();
            assert_eq!(got.as_tensor().unwrap().shape(), expected.shape(), "{blob} of {pass}");
            assert_eq!(values(got), expected.to_vec().unwrap(), "{blob} of {pass}");
        }
        self.1.insert(pass);
    }

    /// Feeds a copy, and returns the original.
    fn feed(&self, name: &str, tensor: Tensor<f64>) -> Tensor<f64> {
        self.0.feed(name, tensor.to_tensor().unwrap()).unwrap();
        tensor
    }

    fn options<X: Copy + Send + Sync + 'static>(&self, name: &str, options: X) -> X {
        self.0.feed(name, Value::object(options)).unwrap();
        options
    }
}

fn layers(c: &mut Checker, x: &Tensor<f64>) -> Result<()> {
    let (conv, bias) =
        (c.options("conv", Conv::new().stride(2).padding(1)), c.feed("bias", ramp(&[3], 1)));
    let weight = c.feed("weight", ramp(&[3, 2, 3], 2));
    let dy = c.feed("dy", conv.forward(x, &weight, Some(&bias))?);
    c.check("conv.forward", "x weight bias y conv", &[("y", &dy)]);
    c.check(
        "conv.backward_input",
        "dy weight dx conv x",
        &[("dx", &conv.backward_input(&dy, &weight, x.shape())?)],
    );
    let (dweight, dbias) = conv.backward_params(x, &dy, weight.shape())?;
    c.check(
        "conv.backward_params",
        "x dy dweight dbias conv weight",
        &[("dweight", &dweight), ("dbias", &dbias)],
    );
    c.check("conv.backward_params", "x dy dbias conv", &[("dbias", &dbias)]);

    let (linear, weight) = (Linear::new(), c.feed("weight", ramp(&[3, 6], 3)));
    let dy = c.feed("dy", linear.forward(x, &weight, Some(&bias))?);
    c.check("linear.forward", "x weight bias y", &[("y", &dy)]);
    c.check(
        "linear.backward_input",
        "dy weight dx x",
        &[("dx", &linear.backward_input(&dy, &weight, x.shape())?)],
    );
    let (mut stepped, dbias) =
        (weight.to_tensor()?, linear.backward_params(x, &dy, weight.shape())?.1);
    c.check("linear.backward_params", "x dy dbias", &[("dbias", &dbias)]);
    linear.backward_params_into(
        x,
        &dy,
        ParamGrads::new().weight(&mut stepped).scale(-2.0).accumulate(true),
    )?;
    c.0.feed("scale", -2i64).and(c.0.feed("accumulate", true))?;
    c.check(
        "linear.backward_params",
        "x dy dweight=weight scale accumulate",
        &[("weight", &stepped)],
    );
    Ok(())
}

fn norm(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    let norm = c.options("batch_norm", BatchNorm::new().eps(0.5));
    let [weight, bias] =
        [("weight", 1), ("bias", 2)].map(|(name, seed)| c.feed(name, ramp(&[2], seed)));
    let [mut mean, mut var] =
        ["running_mean", "running_var"].map(|name| c.feed(name, Tensor::full(&[2], 3.0).unwrap()));
    let y = norm.forward(x, Some(&weight), Some(&bias), Statistics::running(&mean, &var))?;
    c.check(
        "batch_norm.evaluate",
        "x weight bias running_mean running_var y batch_norm",
        &[("y", &y)],
    );
    c.feed("y", x.to_tensor()?);
    c.check(
        "batch_norm.evaluate_in_place",
        "x=y weight bias running_mean running_var batch_norm",
        &[("y", &y)],
    );

    let [mut saved_mean, mut invstd, mut dweight, mut dbias] = [(); 4].map(|()| ramp(&[2], 0));
    let statistics = Statistics::batch().update_mean(&mut mean).update_var(&mut var);
    let y = norm.forward(
        x,
        Some(&weight),
        Some(&bias),
        statistics.save_mean(&mut saved_mean).save_invstd(&mut invstd),
    )?;
    let bindings =
        "x weight bias running_mean running_var y save_mean=mean save_invstd=invstd batch_norm";
    c.check(
        "batch_norm.forward",
        bindings,
        &[("y", &y), ("running_mean", &mean), ("running_var", &var)],
    );
    for (training, saved) in [
        (true, SavedStatistics::batch(&saved_mean, &invstd)),
        (false, SavedStatistics::fixed(&saved_mean, &invstd)),
    ] {
        let dx = norm.backward(
            x,
            dy,
            Some(&weight),
            saved,
            ParamGrads::new().weight(&mut dweight).bias(&mut dbias),
        )?;
        c.0.feed("training", training)?;
        c.check(
            "batch_norm.backward",
            "x dy weight mean invstd training dx dweight",
            &[("dx", &dx), ("dweight", &dweight)],
        );
        c.check("batch_norm.backward", "x dy mean invstd training dbias", &[("dbias", &dbias)]);
    }
    Ok(())
}

fn layer_norm(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    let (norm, weight) =
        (c.options("layer_norm", LayerNorm::new().axes(2)), c.feed("weight", ramp(&[2, 6], 1)));
    let ([mut mean, mut invstd], mut y) = ([0, 0].map(|_| ramp(&[4], 0)), x.to_tensor()?);
    norm.forward_in_place(
        &mut y,
        Some(&weight),
        Some(&weight),
        Some(&mut mean),
        Some(&mut invstd),
    )?;
    let expected = [("y", &y), ("mean", &mean), ("invstd", &invstd)];
    c.check("layer_norm.forward", "x weight bias=weight mean invstd y layer_norm", &expected);
    c.feed("y", x.to_tensor()?);
    c.check(
        "layer_norm.forward_in_place",
        "x=y weight bias=weight mean invstd layer_norm",
        &expected,
    );

    let (mean, invstd, mut dbias) =
        (c.feed("mean", mean), c.feed("invstd", invstd), ramp(&[2, 6], 0));
    let dx =
        norm.backward(x, dy, Some(&weight), &mean, &invstd, ParamGrads::new().bias(&mut dbias))?;
    let expected = [("dx", &dx), ("dbias", &dbias)];
    c.check("layer_norm.backward", "x dy weight mean invstd dx dbias layer_norm", &expected);
    // A row is summed in the order of the result's memory, which here is `dy`'s.
    let mut dx = c.feed("dx", dy.to_tensor()?);
    let grads = ParamGrads::new().bias(&mut dbias);
    norm.backward_in_place(x, &mut dx, Some(&weight), &mean, &invstd, grads)?;
    let expected = [("dx", &dx), ("dbias", &dbias)];
    c.check(
        "layer_norm.backward_in_place",
        "x dy=dx weight mean invstd dbias layer_norm",
        &expected,
    );
    Ok(())
}

fn elementwise(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    let (weight, add) =
        (c.feed("weight", ramp(&[2], 1)), c.options("add", Add::new().scales(2.0, -1.0)));
    let (relu, prelu, mut dweight) = (Relu::new(), PRelu::new(), ramp(&[2], 0));
    let dx = prelu.backward(x, dy, &weight, ParamGrads::new().weight(&mut dweight))?;
    c.check("prelu.backward", "x dy weight dx dweight", &[("dx", &dx), ("dweight", &dweight)]);
    c.check("prelu.backward", "x dy weight dweight", &[("dweight", &dweight)]);
    let sum = add.forward(x, dy)?;
    for (apart, in_place, start, expected) in [
        (("relu.forward", "x y"), ("relu.forward_in_place", "x=y"), x, &relu.forward(x)?),
        (
            ("relu.backward", "x dy dx=y"),
            ("relu.backward_in_place", "x dy=y"),
            dy,
            &relu.backward(x, dy)?,
        ),
        (
            ("prelu.forward", "x weight y"),
            ("prelu.forward_in_place", "x=y weight"),
            x,
            &prelu.forward(x, &weight)?,
        ),
        (
            ("prelu.backward", "x dy weight dx=y"),
            ("prelu.backward_in_place", "x dy=y weight"),
            dy,
            &dx,
        ),
        (("gelu.forward", "x y"), ("gelu.forward_in_place", "x=y"), x, &Gelu::new().forward(x)?),
        (
            ("gelu.backward", "x dy dx=y"),
            ("gelu.backward_in_place", "x dy=y"),
            dy,
            &Gelu::new().backward(x, dy)?,
        ),
        (("add.forward", "a=x b=dy y add"), ("add.forward_in_place", "a=y b=dy add"), x, &sum),
    ] {
        c.check(apart.0, apart.1, &[("y", expected)]);
        c.feed("y", start.to_tensor()?);
        c.check(in_place.0, in_place.1, &[("y", expected)]);
    }
    let (_, y) = (c.feed("sum", x.to_tensor()?), c.feed("y", weight.to_tensor()?));
    c.check("add.each_in_place", "a=sum,y b=dy,weight add", &[("sum", &sum), ("y", &y)]);
    c.check("copy.forward", "source=x y", &[("y", x)]);
    let flat = c.feed("flat", Tensor::from_vec(x.to_vec()?, &[4, 12])?);
    c.check("flatten.forward", "x y", &[("y", &flat)]);
    c.check("flatten.backward", "dy=flat dx x", &[("dx", x)]);
    Ok(())
}

fn windows(c: &mut Checker, x: &Tensor<f64>) -> Result<()> {
    let (average, maximum) =
        (c.options("avg_pool", AvgPool::new(2)), c.options("max_pool", MaxPool::new(2)));
    let dy = c.feed("dy", average.forward(x)?);
    c.check("avg_pool.forward", "x y avg_pool", &[("y", &dy)]);
    c.check("avg_pool.backward", "dy dx avg_pool x", &[("dx", &average.backward(&dy, x.shape())?)]);
    c.check("max_pool.forward", "x y max_pool", &[("y", &maximum.forward(x)?)]);
    c.check("max_pool.backward", "x dy dx max_pool", &[("dx", &maximum.backward(x, &dy)?)]);
    let (y, indices) = maximum.forward_with_indices(x)?;
    let both = [("y", &y), ("indices", &indices.cast()?)];
    c.check("max_pool.forward_with_indices", "x y indices max_pool", &both);
    c.0.feed("indices", indices)?;
    let dx = maximum.backward(x, &dy)?;
    c.check("max_pool.backward_with_indices", "dy indices dx max_pool x", &[("dx", &dx)]);
    let b = c.feed("b", ramp(&[6, 3], 2));
    c.check("matmul.forward", "a=x b y", &[("y", &MatMul::new().forward(x, &b)?)]);
    let unfold = c.options("unfold", Unfold::new(3));
    let columns = c.feed("given", unfold.im2col(x)?);
    c.check("unfold.im2col", "image=x columns unfold", &[("columns", &columns)]);
    c.check(
        "unfold.col2im",
        "columns=given image unfold like=x",
        &[("image", &unfold.col2im(&columns, x.shape())?)],
    );
    Ok(())
}

#[test]
fn every_pass_agrees_with_the_typed_api() -> Result<()> {
    for x in [ramp(&[4, 2, 6], 0), ramp(&[4, 2, 6], 0).to_channels_last()?] {
        let c = &mut Checker(Workspace::new(), BTreeSet::new());
        let (x, dy) = (c.feed("x", x), c.feed("dy", ramp(&[4, 2, 6], 5)));
        norm(c, &x, &dy)?;
        layer_norm(c, &x, &dy)?;
        elementwise(c, &x, &dy)?;
        layers(c, &x)?;
        windows(c, &x)?;
        assert_eq!(
            c.1,
            DynBackend::named("cpu.f64")?.operations().iter().map(|it| it.name()).collect()
        );
    }
    Ok(())
}

#[test]
fn values_that_do_not_fit_the_signature_are_refused_by_name() -> Result<()> {
    let backend = DynBackend::named("cpu.f32")?;
    let image = || Value::from(ramp::<f32>(&[1, 1, 2], 0));
    let y = DynTensor::from(Tensor::full(&[1, 1, 1], 9.0f32)?);
    let good = || vec![image(), image(), Value::None, (&y).into(), Value::object(Conv::new())];
    for (place, value, kind, argument) in [
        (0, Value::None, ErrorKind::Type, "x"),
        (0, vec![y.clone()].into(), ErrorKind::Type, "x"),
        (1, ramp::<f64>(&[1, 1, 2], 0).into(), ErrorKind::Type, "weight"),
        (2, 1.5.into(), ErrorKind::Type, "bias"),
        (4, Value::object(Linear::new()), ErrorKind::Type, "conv"),
        // The typed API finds these.
        (2, tensor::<f32>(&[1.0, 2.0]).into(), ErrorKind::Shape, "bias"),
        (4, Value::object(Conv::new().stride(0)), ErrorKind::InvalidOption, "stride"),
    ] {
        let mut arguments = good();
        arguments[place] = value;
        assert_refused(backend.call("conv.forward", &arguments), kind, argument);
    }
    assert_refused(backend.call("conv.forward", &good()[..3]), ErrorKind::Type, "y");
    assert_refused(
        backend.call("conv.forward", &[good(), good()].concat()),
        ErrorKind::Type,
        "arguments",
    );
    assert_eq!(values(&y), [9.0]);
    backend.call("conv.forward", &good()[..4])?;
    assert_eq!(values(&y), [29.0]);
    Ok(())
}

#[test]
fn batch_norm_of_a_16_bit_type_takes_f32_statistics() -> Result<()> {
    let (backend, x) =
        (DynBackend::named("cpu.f16")?, tensor::<f16>(&[3.0, 5.0]).reshape(&[2, 1])?);
    let evaluate = |statistic: DynTensor| {
        let arguments =
            [(&x).into(), Value::None, Value::None, (&statistic).into(), statistic.into()];
        backend.call("batch_norm.evaluate_in_place", &arguments)
    };
    assert_refused(evaluate(tensor::<f16>(&[1.0])), ErrorKind::Type, "running_mean");
    evaluate(tensor::<f32>(&[1.0]))?;
    assert_eq!(values(&x), [2.0, 4.0]);
    Ok(())
}

#[test]
fn a_list_is_summed_wholly_or_not_at_all() -> Result<()> {
    let (backend, a) =
        (DynBackend::named("cpu.f32")?, vec![tensor::<f32>(&[1.0]), tensor::<f32>(&[2.0])]);
    for b in [vec![tensor::<f32>(&[1.0])], vec![tensor::<f32>(&[1.0]), tensor::<f32>(&[1.0, 2.0])]]
    {
        assert_refused(
            backend.call("add.each_in_place", &[a.clone().into(), b.into()]),
            ErrorKind::Shape,
            "b",
        );
    }
    assert_eq!(values(&a[0]), [1.0]);
    Ok(())
}
