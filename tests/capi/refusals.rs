//! A bad call names the argument and the cause, and writes nothing.

use std::ptr::{dangling_mut, null, null_mut};

use monokern::f16;

use crate::binding::*;

#[track_caller]
fn assert_refused(status: i32, expected: i32, argument: &str, word: &str) {
    let message = last_error();
    assert_eq!(status, expected, "{message}");
    assert!(message.starts_with(argument) && message.contains(word), "{message}");
}

macro_rules! invalid {
    ($call:expr, $argument:expr, $word:expr) => {
        assert_refused(unsafe { $call }, INVALID, $argument, $word)
    };
}

fn ones(shape: &[i64]) -> Array<f32> {
    Array::ones(shape)
}

fn list(values: &'static [i64]) -> *const i64 {
    values.as_ptr()
}

/// The arguments of a forward convolution.
struct Call {
    params: Params,
    x: DLTensor,
    weight: DLTensor,
    bias: DLTensor,
    y: DLTensor,
}

/// Spoils a valid convolution, and checks how it is refused.
#[track_caller]
fn refuses(expected: i32, argument: &str, word: &str, spoil: impl FnOnce(&mut Call)) {
    let arrays = [ones(&[2, 4, 8]), ones(&[4, 4, 3]), ones(&[4]), ones(&[2, 4, 8])];
    let [x, weight, bias, y] = arrays.each_ref().map(|array| array.dl);
    let params = Params { pad_begin: [1; 3], pad_end: [1; 3], ..PLAIN };
    let mut call = Call { params, x, weight, bias, y };
    spoil(&mut call);
    let Call { params, x, weight, bias, y } = &call;
    let status = unsafe { monokern_conv_forward(params, x, weight, bias, y) };
    assert_refused(status, expected, argument, word);
    assert!(arrays.iter().flat_map(Array::values).all(|value| value == 1.0));
}

#[test]
fn bad_tensor_fields() {
    refuses(UNSUPPORTED, "x:", "device", |call| call.x.device = [4, 0]);
    #[cfg(not(feature = "cuda"))]
    refuses(UNSUPPORTED, "x:", "device", |call| call.x.device = [2, 0]);
    refuses(UNSUPPORTED, "y:", "device", |call| call.y.device = [0, 0]);
    refuses(UNSUPPORTED, "x:", "type", |call| call.x.code = 0);
    refuses(UNSUPPORTED, "bias:", "type", |call| call.bias.bits = 8);
    refuses(UNSUPPORTED, "weight:", "lane", |call| call.weight.lanes = 4);
    refuses(INVALID, "weight:", "type f32", |call| call.weight.bits = 16);
    refuses(INVALID, "x:", "ndim", |call| call.x.ndim = -1);
    refuses(INVALID, "x:", "ndim", |call| call.x.ndim = 9);
    refuses(INVALID, "y:", "null", |call| call.y.shape = null());
    refuses(INVALID, "x:", "negative", |call| call.x.shape = list(&[2, -4, 8]));
    refuses(INVALID, "x:", "large", |call| call.x.shape = list(&[i64::MAX, 4, 8]));
    refuses(INVALID, "x:", "large", |call| call.x.strides = list(&[i64::MIN, 8, 1]));
    refuses(INVALID, "y:", "null", |call| (call.y.data, call.y.byte_offset) = (null_mut(), 64));
    refuses(INVALID, "bias:", "aligned", |call| call.bias.byte_offset = 1);
    refuses(INVALID, "x:", "byte_offset", |call| call.x.byte_offset = u64::MAX - 3);
}

#[test]
fn bad_options() {
    refuses(INVALID, "params:", "struct_size", |call| call.params.struct_size -= 8);
    refuses(INVALID, "params:", "struct_size", |call| call.params.struct_size = u32::MAX);
    refuses(INVALID, "algorithm:", "2", |call| call.params.algorithm = 2);
    refuses(INVALID, "transposed:", "negative", |call| call.params.transposed = -1);
    for groups in [-1, 0, 3] {
        refuses(INVALID, "groups:", "", |call| call.params.groups = groups);
    }
    for value in [-1, 0] {
        refuses(INVALID, "stride:", "", |call| call.params.stride[0] = value);
        refuses(INVALID, "dilation:", "", |call| call.params.dilation[0] = value);
    }
    for value in [-1, 1] {
        refuses(INVALID, "output_padding:", "", |call| call.params.output_padding[0] = value);
    }
    refuses(INVALID, "pad_begin:", "negative", |call| call.params.pad_begin[0] = -1);
    refuses(INVALID, "pad_end:", "negative", |call| call.params.pad_end[0] = -1);
    refuses(INVALID, "pad_begin or pad_end:", "large", |call| call.params.pad_end[0] = 1 << 62);
}

#[test]
fn bad_shapes() {
    refuses(INVALID, "x:", "spatial", |call| call.x.ndim = 1);
    refuses(INVALID, "weight", "kernel", |call| call.params.dilation[0] = 9);
    refuses(INVALID, "weight:", "channel", |call| call.weight.shape = list(&[4, 3, 3]));
    refuses(INVALID, "y:", "shape", |call| call.y.shape = list(&[2, 4, 7]));
}

#[test]
fn a_bias_of_the_wrong_length() {
    refuses(INVALID, "bias:", "channel", |call| call.bias.shape = list(&[3]));
}

#[test]
fn overlapping_outputs() {
    refuses(INVALID, "y:", "overlap x", |call| call.y = call.x);
    refuses(INVALID, "y:", "overlap bias", |call| call.bias.data = call.y.data);
    refuses(INVALID, "y:", "overlap", |call| call.y.strides = list(&[0, 8, 1]));

    let (x, dy, dweight, dbias) = (ones(&[2, 2]), ones(&[2, 2]), ones(&[2, 2]), ones(&[2]));
    let dbias = DLTensor { data: dweight.dl.data, byte_offset: 8, ..dbias.dl };
    invalid!(
        monokern_linear_backward_params(&x.dl, &dy.dl, &dweight.dl, &dbias, 1.0, 0),
        "dbias:",
        "overlap dweight"
    );
}

#[test]
fn only_an_exact_x_can_be_y() {
    let (x, dy, weight) = (ones(&[2, 2]), ones(&[2, 2]), ones(&[2]));
    let transposed = DLTensor { strides: list(&[1, 2]), ..x.dl };
    invalid!(monokern_prelu_forward(&x.dl, &weight.dl, &transposed), "y:", "overlap x");
    let inside = DLTensor { data: x.dl.data, ..weight.dl };
    invalid!(monokern_prelu_forward(&x.dl, &inside, &x.dl), "y:", "overlap weight");
    invalid!(monokern_prelu_backward(&x.dl, &dy.dl, &weight.dl, &dy.dl, null()), "dx:", "overlap");
}

#[test]
#[rustfmt::skip]
fn bad_batch_norms() {
    let forward = |x: &DLTensor, mean, var, training, eps| unsafe {
        monokern_batch_norm_forward(
            x, null(), null(), mean, var, training, 0.1, eps, x, null(), null())
    };
    let (x, single, mean) = (Array::<f16>::ones(&[2, 2]), Array::<f16>::ones(&[1, 2]), ones(&[2]));
    let (narrow, inside) = (Array::<f16>::ones(&[2]), DLTensor { data: x.dl.data, ..mean.dl });
    assert_refused(forward(&x.dl, null(), null(), 0, 0.1), INVALID, "running_mean:", "null");
    assert_refused(forward(&x.dl, &mean.dl, null(), 0, 0.1), INVALID, "running_var:", "null");
    assert_refused(forward(&x.dl, &narrow.dl, null(), 1, 0.1), INVALID, "running_mean:", "f32");
    assert_refused(forward(&x.dl, &mean.dl, &mean.dl, 1, 0.1), INVALID, "running_var:", "overlap");
    assert_refused(forward(&x.dl, &inside, null(), 1, 0.1), INVALID, "running_mean:", "overlap y");
    assert_refused(forward(&x.dl, &mean.dl, null(), 1, -1.0), INVALID, "eps:", "negative");
    assert_refused(forward(&single.dl, &mean.dl, null(), 1, 0.1), INVALID, "x:", "channel");
    assert_eq!((x.values(), mean.values()), (vec![1.0; 4], vec![1.0; 2]));
}

#[test]
fn messages_use_the_headers_names() {
    let (row, weight, flat) = (ones(&[1, 2]), ones(&[2, 2]), ones(&[3]));
    let mut layer = dangling_mut();
    invalid!(monokern_linear_backward_input(&row.dl, &weight.dl, &flat.dl), "dx:", "features");
    invalid!(
        monokern_linear_backward_params(&row.dl, &row.dl, &flat.dl, null(), 1.0, 0),
        "dweight:",
        "axes"
    );
    invalid!(
        monokern_linear_pack(&flat.dl, &weight.dl, null(), &mut layer),
        "example:",
        "features"
    );
    assert_eq!(layer, dangling_mut());
}

#[test]
fn null_arguments() {
    let (x, y) = (ones(&[1, 1, 1]), ones(&[1, 1, 1]));
    invalid!(monokern_conv_forward(null(), &x.dl, &x.dl, null(), &y.dl), "params:", "null");
    invalid!(monokern_conv_forward(&PLAIN, null(), &x.dl, null(), &y.dl), "x:", "null");
    invalid!(monokern_conv_forward(&PLAIN, &x.dl, null(), null(), &y.dl), "weight:", "null");
    invalid!(monokern_conv_forward(&PLAIN, &x.dl, &x.dl, null(), null()), "y:", "null");
    invalid!(monokern_conv_pack(&PLAIN, &x.dl, &x.dl, null(), null_mut()), "layer:", "null");
    invalid!(monokern_layer_forward(null_mut(), &x.dl, &y.dl), "layer:", "null");
}

#[test]
fn bad_settings() {
    assert_refused(monokern_set_num_threads(-1), INVALID, "count:", "threads");
    assert_refused(monokern_set_num_threads(i32::MAX), INVALID, "count:", "threads");
    #[cfg(not(feature = "cuda"))]
    assert_refused(monokern_set_stream(dangling_mut()), UNSUPPORTED, "stream:", "CUDA");
}

#[test]
fn a_message_belongs_to_one_call_on_one_thread() {
    assert_eq!(monokern_set_num_threads(-1), INVALID);
    assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
    assert_ne!(last_error(), "");
    assert_eq!((monokern_set_stream(null_mut()), last_error().as_str()), (OK, ""));
}
