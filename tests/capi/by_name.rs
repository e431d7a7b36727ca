//! Passes that are called by name.

use std::ptr::null;

use monokern::runtime::DynBackend;

use crate::binding::*;

#[test]
fn a_layer_with_an_epilogue_and_a_pooling() {
    let x = Array::<f32>::new(&[1, 1, 4], &[1.0, -8.0, 3.0, 4.0]);
    let (weight, y, pooled) = (
        Array::<f32>::new(&[1, 1, 1], &[2.0]),
        Array::<f32>::ones(&[1, 1, 4]),
        Array::<f32>::ones(&[1, 1, 2]),
    );
    let layer = [(c"y", &y.dl), (c"x", &x.dl), (c"weight", &weight.dl), (c"residual", &x.dl)];
    assert_eq!(
        call(c"conv.forward_fused", &layer, c"activation=leaky_relu negative_slope=0.5"),
        OK,
        "{}",
        last_error()
    );
    assert_eq!(y.values(), [3.0, -12.0, 9.0, 12.0]);
    assert_eq!(
        call(
            c"max_pool.forward",
            &[(c"x", &y.dl), (c"y", &pooled.dl)],
            c"kernel=3 stride=2 pad_begin=0 pad_end=1"
        ),
        OK
    );
    assert_eq!(pooled.values(), [9.0, 12.0]);
    assert_eq!(
        call(c"binary.forward_in_place", &[(c"a", &y.dl), (c"b", &x.dl)], c"function=div"),
        OK
    );
    assert_eq!(y.values(), [3.0, 1.5, 3.0, 3.0]);
}

#[test]
fn a_bad_call_names_its_cause_and_writes_nothing() {
    let (x, y, wide) =
        (Array::<f32>::ones(&[2]), Array::<f32>::ones(&[2]), Array::<f64>::ones(&[2]));
    let good = &[(c"x", &x.dl), (c"y", &y.dl)][..];
    for (pass, tensors, options, word) in [
        (c"softmax.forwards", good, c"axis=0", "softmax.forwards"),
        (c"softmax.forward", good, c"", "axis"),
        (c"softmax.forward", good, c"axis", "name=value"),
        (c"softmax.forward", good, c"axis=last", "integer"),
        (c"softmax.forward", good, c"axis=0 axis=0", "twice"),
        (c"softmax.forward", good, c"axis=0 dim=0", "dim"),
        (c"softmax.forward", good, c"axis=\xff", "UTF-8"),
        (c"unary.forward", good, c"function=tan", "tan"),
        (c"silu.forward", &good[..1], c"", "y"),
        (c"silu.forward", &[], c"", "arguments"),
        (c"silu.forward", &[(c"x", &x.dl), (c"out", &y.dl)], c"", "out"),
        (c"silu.forward", &[(c"x", &x.dl), (c"x", &x.dl), (c"y", &y.dl)], c"", "two"),
        (c"silu.forward", &[(c"x", &y.dl), (c"y", &y.dl)], c"", "overlap"),
        (c"silu.forward", &[(c"x", &wide.dl), (c"y", &y.dl)], c"", "f64"),
    ] {
        assert_ne!(call(pass, tensors, options), OK, "{word}");
        assert!(last_error().contains(word), "{}: no {word}", last_error());
        assert_eq!(y.values(), [1.0; 2]);
    }
    assert_eq!(unsafe { monokern_call(null(), null(), 1, null()) }, INVALID);
}

#[test]
fn every_descriptor_can_be_made_from_options() {
    let x = Array::<f32>::ones(&[2]);
    for signature in DynBackend::named("cpu.f32").unwrap().operations() {
        let [pass, first] = [signature.name(), signature.parameters()[0].name()]
            .map(|it| std::ffi::CString::new(it).unwrap());
        // An operator that has no parser would be taken for an unknown activation.
        let status = call(&pass, &[(&first, &x.dl)], c"");
        assert!(
            status == OK || !last_error().starts_with("activation"),
            "{signature}: {}",
            last_error()
        );
    }
}
