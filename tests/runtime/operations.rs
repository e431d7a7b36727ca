//! Each pass does what the typed API does, and refuses values that do not fit its signature.

use std::collections::BTreeSet;

use monokern::runtime::{DynBackend, DynTensor, Op, Value, Workspace};
use monokern::*;

use crate::common::assert_refused;
use crate::{ramp, tensor, values};

/// Runs passes in a workspace, and notes which.
struct Checker(Workspace, BTreeSet<String>);

impl Checker {
    /// `bindings` are `parameter=blob`, or just a name that is both.
    #[track_caller]
    fn check(&mut self, pass: &str, bindings: &str, expected: &[(&str, &Tensor<f64>)]) {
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
        self.1.insert(pass.into());
    }

    /// Checks a pass that writes `output`, and its form that replaces the parameter `input`, which
    /// holds `start`. `others` are the bindings that they share.
    #[track_caller]
    fn check_both(
        &mut self,
        pass: &str,
        [input, output, others]: [&str; 3],
        start: &Tensor<f64>,
        expected: &Tensor<f64>,
    ) {
        self.feed("start", start.to_tensor().unwrap());
        self.check(
            pass,
            format!("{input}=start {output}=result {others}").trim(),
            &[("result", expected)],
        );
        self.check(
            &format!("{pass}_in_place"),
            format!("{input}=start {others}").trim(),
            &[("start", expected)],
        );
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
    c.options("activation", Nonlinearity::from(Relu::new()));
    c.check(
        "conv.forward_fused",
        "x weight bias y conv activation",
        &[("y", &Relu::new().forward(&dy)?)],
    );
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
        "linear.forward_fused",
        "x weight bias y activation",
        &[("y", &Relu::new().forward(&dy)?)],
    );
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
    let (prelu, mut dweight) = (PRelu::new(), ramp(&[2], 0));
    let dx = prelu.backward(x, dy, &weight, ParamGrads::new().weight(&mut dweight))?;
    c.check("prelu.backward", "x dy weight dx dweight", &[("dx", &dx), ("dweight", &dweight)]);
    c.check("prelu.backward", "x dy weight dweight", &[("dweight", &dweight)]);
    c.check_both("prelu.forward", ["x", "y", "weight"], x, &prelu.forward(x, &weight)?);
    c.check_both("prelu.backward", ["dy", "dx", "x weight"], dy, &dx);
    let sum = add.forward(x, dy)?;
    c.check_both("add.forward", ["a", "y", "b=dy add"], x, &sum);
    let (_, y) = (c.feed("sum", x.to_tensor()?), c.feed("y", weight.to_tensor()?));
    c.check("add.each_in_place", "a=sum,y b=dy,weight add", &[("sum", &sum), ("y", &y)]);
    c.check("copy.forward", "source=x y", &[("y", x)]);
    let flat = c.feed("flat", Tensor::from_vec(x.to_vec()?, &[4, 12])?);
    c.check("flatten.forward", "x y", &[("y", &flat)]);
    c.check("flatten.backward", "dy=flat dx x", &[("dx", x)]);
    Ok(())
}

fn same_shape(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    macro_rules! check {
        ($saved:literal: $($name:literal $($options:literal)? = $descriptor:expr),*) => {$(
            let (descriptor, options) = (c.options($name, $descriptor), concat!($($options)?));
            c.check_both(concat!($name, ".forward"), ["x", "y", options], x, &descriptor.forward(x)?);
            let others = &format!("{} {options}", $saved);
            c.check_both(concat!($name, ".backward"), ["dy", "dx", others], dy, &descriptor.backward(x, dy)?);
        )*};
    }
    check!("x": "relu" = Relu::new(), "gelu" = Gelu::new(), "gelu_tanh" = GeluTanh::new(), "silu" = Silu::new());
    check!("x": "sigmoid" = Sigmoid::new(), "tanh" = Tanh::new(), "mish" = Mish::new());
    check!("x": "hardswish" = Hardswish::new(), "hardsigmoid" = Hardsigmoid::new(), "unary" "unary" = Unary::Cos);
    check!("x": "leaky_relu" "leaky_relu" = LeakyRelu::new().negative_slope(3.0), "elu" "elu" = Elu::new().alpha(3.0));
    check!("x": "softplus" "softplus" = Softplus::new().beta(3.0), "clamp" "clamp" = Clamp::new().max(0.5));
    check!("y=x": "softmax" "softmax" = Softmax::new(0), "log_softmax" "log_softmax" = LogSoftmax::new(0));
    let dropped = c.options("dropout", Dropout::new(0.5, 1, 2)).forward(x)?;
    c.check_both("dropout.forward", ["x", "y", "dropout"], x, &dropped);
    c.check_both("dropout.backward", ["dy", "dx", "dropout"], x, &dropped);
    Ok(())
}

fn broadcasts(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    let (b, product) = (c.feed("b", ramp(&[2, 1], 1)), c.options("binary", Binary::Mul));
    c.check_both("binary.forward", ["a", "y", "b binary"], x, &product.forward(x, &b)?);
    c.check("binary.backward_a", "a=x b dy da binary", &[("da", &product.backward_a(x, &b, dy)?)]);
    c.check("binary.backward_b", "a=x b dy db binary", &[("db", &product.backward_b(x, &b, dy)?)]);
    let (condition, select) = (c.options("compare", Compare::Lt).forward(x, &b)?, Select::new());
    c.check("compare.forward", "a=x b y=flags compare", &[("flags", &condition.cast()?)]);
    c.0.feed("condition", condition.to_tensor()?)?;
    c.check("select.forward", "condition a=x b y", &[("y", &select.forward(&condition, x, &b)?)]);
    c.check(
        "select.backward_a",
        "condition dy da a=x",
        &[("da", &select.backward_a(&condition, dy, x.shape())?)],
    );
    c.check(
        "select.backward_b",
        "condition dy db b",
        &[("db", &select.backward_b(&condition, dy, b.shape())?)],
    );

    let (b, matmul) = (c.feed("b", ramp(&[6, 6], 2)), MatMul::new());
    c.check("matmul.forward", "a=x b y", &[("y", &matmul.forward(x, &b)?)]);
    c.check("matmul.backward_a", "b dy da a=x", &[("da", &matmul.backward_a(&b, dy, x.shape())?)]);
    c.check("matmul.backward_b", "a=x dy db b", &[("db", &matmul.backward_b(x, dy, b.shape())?)]);
    Ok(())
}

/// The norms that can take on a residual and an activation.
fn fused_norms(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    // A row is summed in the order of the result's memory.
    let (x, dy) = (&c.feed("rows", x.to_row_major()?), &dy.to_row_major()?);
    let (silu, residual) =
        (Some(c.options("activation", Nonlinearity::from(Silu::new()))), Some(&**dy));
    let y = LayerNorm::new().forward_fused(x, residual, None, None, silu)?;
    c.check_both("layer_norm.forward_fused", ["x", "y", "residual=dy activation"], x, &y);

    let (norm, invstd) = (RmsNorm::new(), c.feed("invstd", ramp(&[4, 2], 1)));
    c.check_both("rms_norm.forward", ["x", "y", ""], x, &norm.forward(x, None)?);
    c.check_both(
        "rms_norm.forward_fused",
        ["x", "y", "residual=dy activation"],
        x,
        &norm.forward_fused(x, residual, None, silu)?,
    );
    c.check_both(
        "rms_norm.backward",
        ["dy", "dx", "x=rows invstd"],
        dy,
        &norm.backward(x, dy, None, &invstd, ParamGrads::new())?,
    );

    let norm = c.options("group_norm", GroupNorm::instance());
    c.check_both("group_norm.forward", ["x", "y", "group_norm"], x, &norm.forward(x, None, None)?);
    let y = norm.forward_fused(x, residual, None, None, silu)?;
    c.check_both(
        "group_norm.forward_fused",
        ["x", "y", "residual=dy activation group_norm"],
        x,
        &y,
    );
    let dx = norm.backward(x, dy, None, &invstd, &invstd, ParamGrads::new())?;
    c.check_both(
        "group_norm.backward",
        ["dy", "dx", "x=rows mean=invstd invstd group_norm"],
        dy,
        &dx,
    );
    Ok(())
}

fn attention(c: &mut Checker, x: &Tensor<f64>, dy: &Tensor<f64>) -> Result<()> {
    let attention = c.options("attention", Attention::new().causal(true));
    let (mut statistics, mut y) = (ramp(&[4, 2, 2], 0), ramp(x.shape(), 0));
    attention.forward_into(x, dy, x, None, None, Some(&mut statistics), &mut y)?;
    let inputs = "query=x key=dy value=x statistics y attention";
    c.check("attention.forward", inputs, &[("y", &y), ("statistics", &statistics)]);
    let (statistics, y) = (c.feed("statistics", statistics), c.feed("y", y));
    let (dquery, dkey, dvalue) = attention.backward(x, dy, x, None, None, &statistics, &y, dy)?;
    let expected = [("dquery", &dquery), ("dkey", &dkey), ("dvalue", &dvalue)];
    c.check("attention.backward", &format!("{inputs} dy dquery dkey dvalue"), &expected);
    Ok(())
}

/// The operators whose result has another shape than their input.
fn reshaping(c: &mut Checker, x: &Tensor<f64>) -> Result<()> {
    macro_rules! check {
        ($($name:literal $others:literal = $descriptor:expr, |$dy:ident| ($($argument:expr),*);)*) => {$(
            let descriptor = c.options($name, $descriptor);
            let $dy = &c.feed("dy", descriptor.forward(x)?);
            c.check(concat!($name, ".forward"), concat!("x y ", $name), &[("y", $dy)]);
            let dx = descriptor.backward($($argument),*)?;
            c.check(concat!($name, ".backward"), concat!("dy dx ", $name, $others), &[("dx", &dx)]);
        )*};
    }
    check! {
        "reduce" " x" = Reduce::max().axes(&[1]), |dy| (x, dy);
        "interpolate" " x" = Interpolate::size(9), |dy| (dy, x.shape());
        "adaptive_avg_pool" " x" = AdaptiveAvgPool::new(4), |dy| (dy, x.shape());
        "adaptive_max_pool" " x" = AdaptiveMaxPool::new(4), |dy| (x, dy);
        "pad" "" = Pad::new(&[1, 2]), |dy| (dy);
        "pixel_shuffle" "" = PixelShuffle::new(2), |dy| (dy);
        "pixel_unshuffle" "" = PixelUnshuffle::new(2), |dy| (dy);
    }
    let indices = c.options("argmax", ArgMax::new(2).keepdim(true)).forward(x)?;
    c.check("argmax.forward", "x indices=picks argmax", &[("picks", &indices.cast()?)]);
    c.0.feed("picks", indices.to_tensor()?)?;
    let gather = c.options("gather", Gather::new(2));
    let dy = c.feed("dy", gather.forward(x, &indices)?);
    c.check("gather.forward", "x indices=picks y gather", &[("y", &dy)]);
    c.check(
        "gather.backward",
        "dy indices=picks dx gather x",
        &[("dx", &gather.backward(&dy, &indices, x.shape())?)],
    );
    let (embedding, weight) = (Embedding::new(), c.feed("weight", ramp(&[6, 3], 0)));
    let dy = c.feed("dy", embedding.forward(&weight, &indices)?);
    c.check("embedding.forward", "weight indices=picks y", &[("y", &dy)]);
    let dweight = embedding.backward(&dy, &indices, weight.shape())?;
    c.check("embedding.backward", "dy indices=picks dweight weight", &[("dweight", &dweight)]);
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
        same_shape(c, &x, &dy)?;
        broadcasts(c, &x, &dy)?;
        fused_norms(c, &x, &dy)?;
        attention(c, &x, &dy)?;
        reshaping(c, &x)?;
        layers(c, &x)?;
        windows(c, &x)?;
        assert_eq!(
            c.1,
            DynBackend::named("cpu.f64")?.operations().iter().map(|it| it.name().into()).collect()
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
