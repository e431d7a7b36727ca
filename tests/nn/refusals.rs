//! Bad options and bad input get an error that says where they were met.

use monokern::ErrorKind::{InvalidOption, Overlap, Shape, State, TooLarge};
use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Layout, Result};

use crate::common::assert_refused;
use crate::support::{assert_mentions, noise, run, trained};
use crate::zoo::image;

/// Whichever step meets the fault first refuses, packed or not.
#[track_caller]
fn check(layer: impl Layer<f32> + Clone, x: &[usize], kind: ErrorKind, argument: &str) {
    for packs in [false, true] {
        let mut layer = layer.clone();
        layer.eval();
        let outcome =
            layer.initialize(&Cpu, 0).and_then(|()| if packs { layer.pack() } else { Ok(()) });
        assert_refused(outcome.and_then(|()| run(&layer, &noise(x, 0))), kind, argument);
    }
}

#[test]
fn bad_options() {
    let (conv, x) = (|| Conv1d::new(4, 6, 3), &[1, 4, 5]);
    check(conv().groups(0), x, InvalidOption, "groups");
    check(conv().groups(4), x, InvalidOption, "groups");
    check(conv().stride(0), x, InvalidOption, "stride");
    check(conv().stride(2).same_padding(), x, InvalidOption, "padding");
    check(conv().padding(5).padding_mode(PaddingMode::Reflect), x, InvalidOption, "padding");
    check(conv().padding(6).padding_mode(PaddingMode::Circular), x, InvalidOption, "padding");
    check(conv().padding(usize::MAX).padding_mode(PaddingMode::Replicate), x, TooLarge, "padding");
    check(Conv1d::new(4, 6, 0), x, InvalidOption, "kernel");
    check(Conv1d::new(4, 6, [3, 3]), x, InvalidOption, "kernel");
    check(Linear::new(usize::MAX, 2), x, TooLarge, "shape");
    check(MaxPool1d::new(3).padding(2), x, InvalidOption, "padding");
    check(BatchNorm1d::new(4).eps(-1.0), x, InvalidOption, "eps");
    assert_refused(
        Context::<f32>::new(&Cpu).zeros(Layout::strided(&[2], &[0]).unwrap()),
        Overlap,
        "layout",
    );
}

#[test]
fn bad_input() {
    check(Conv2d::new(3, 4, 1), &[3, 8, 8], Shape, "x");
    check(Conv2d::new(3, 4, 1), &[1, 8, 8, 3], Shape, "x");
    check(Conv2d::new(3, 4, 5), &[1, 3, 4, 4], Shape, "kernel");
    check(Conv1d::new(1, 1, 1).padding_mode(PaddingMode::Reflect), &[1, 1, 0], Shape, "x");
    check(MaxPool2d::new(2), &[3, 8, 8], Shape, "x");
    check(GlobalAvgPool::new(), &[3], Shape, "x");
    check(Flatten::new(), &[], Shape, "x");
    check(Linear::new(3, 4), &[], Shape, "x");
    check(BatchNorm1d::new(3), &[3], Shape, "x");

    // What would be folded or fused is checked all the same.
    let (conv, x) = (|| Sequential::new().then(Conv1d::new(2, 3, 1)), &[1, 2, 4]);
    check(conv().then(BatchNorm1d::new(4)), x, Shape, "x");
    check(conv().then(BatchNorm2d::new(3)), x, Shape, "x");
    check(conv().then(PRelu::new(2)), x, Shape, "weight");
    check(Residual::new(conv()), x, Shape, "residual");
}

#[test]
fn a_module_without_values_says_how_to_get_them() {
    let (net, x) = (image::<f32, Cpu>(), noise(&[4, 2, 7, 6], 0));
    assert_refused(run(&net, &x), State, "parameter");
    assert_mentions(run(&net, &x), &["(in reflect)", "initialize", "load"]);
    assert_mentions(net.state(), &["reflect.weight"]);
}

#[test]
fn an_error_names_the_layer() {
    let block = Residual::new(Sequential::new().named("conv2", Conv1d::new(2, 2, 3)));
    let mut net = Sequential::<f32>::new().named("layer1", Sequential::new().then(block));
    net.initialize(&Cpu, 0).unwrap();
    assert_mentions(
        run(&net, &noise(&[1, 3, 8], 0)),
        &["x (in layer1.0.conv2): expected 2 channels"],
    );
}

#[test]
fn a_refused_batch_is_not_counted() -> Result<()> {
    let x = noise::<f32>(&[4, 2], 0);
    let [mut norm, mut twin] = [(); 2].map(|()| trained(BatchNorm1d::new(2).momentum(None), &x));
    norm.train();
    twin.train();
    assert_refused(run(&norm, &noise(&[1, 2], 1)), Shape, "x");
    let mean = |norm: &BatchNorm1d<f32>| {
        run(norm, &noise(&[4, 2], 2))?;
        norm.state()?.get::<f32>("running_mean")?.to_vec()
    };
    assert_eq!(mean(&norm)?, mean(&twin)?);
    Ok(())
}
