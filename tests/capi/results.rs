//! Each function computes what it should, on values that every type holds exactly.

use std::ptr::{null, null_mut};

use monokern::{Element, bf16, f16};

use crate::binding::*;

macro_rules! succeeds {
    ($call:expr) => {
        assert_eq!(unsafe { $call }, OK, "{}", last_error())
    };
}

fn conv<E: Element>() {
    let params = &Params { stride: [2; 3], pad_begin: [1; 3], ..PLAIN };
    let x = Array::<E>::new(&[1, 1, 3], &[1.0, 2.0, 3.0]);
    let (w, b) = (Array::<E>::new(&[1, 1, 2], &[4.0, 1.0]), Array::<E>::ones(&[1]));
    let y = Array::<E>::ones(&[1, 1, 2]);
    succeeds!(monokern_conv_forward(params, &x.dl, &w.dl, &b.dl, &y.dl));
    assert_eq!(y.values(), [2.0, 12.0]);

    let (dy, dx) = (Array::<E>::new(&[1, 1, 2], &[1.0, 2.0]), Array::<E>::ones(&[1, 1, 3]));
    succeeds!(monokern_conv_backward_input(params, &dy.dl, &w.dl, &dx.dl));
    assert_eq!(dx.values(), [1.0, 8.0, 2.0]);

    let transposed = &Params { transposed: 1, ..*params };
    succeeds!(monokern_conv_forward(transposed, &dy.dl, &w.dl, &b.dl, &dx.dl));
    assert_eq!(dx.values(), [2.0, 9.0, 3.0]);

    let (dw, db) = (Array::<E>::ones(&[1, 1, 2]), Array::<E>::ones(&[1]));
    succeeds!(monokern_conv_backward_params(params, &x.dl, &dy.dl, &dw.dl, null(), 1.0, 0));
    succeeds!(monokern_conv_backward_params(params, &x.dl, &dy.dl, null(), &db.dl, -2.0, 1));
    assert_eq!((dw.values(), db.values()), (vec![4.0, 7.0], vec![-5.0]));

    let (example, mut layer) = (DLTensor { data: null_mut(), ..x.dl }, null_mut());
    succeeds!(monokern_conv_pack(params, &example, &w.dl, null(), &mut layer));
    drop(w);
    succeeds!(monokern_layer_forward(layer, &x.dl, &y.dl));
    assert_eq!(y.values(), [1.0, 11.0]);
    unsafe { monokern_layer_free(layer) };
}

fn linear<E: Element>() {
    let x = Array::<E>::new(&[2], &[1.0, 2.0]);
    let (w, b) = (Array::<E>::new(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), Array::<E>::ones(&[2]));
    let (out, dw) = (Array::<E>::ones(&[2]), Array::<E>::ones(&[2, 2]));
    succeeds!(monokern_linear_forward(&x.dl, &w.dl, &b.dl, &out.dl));
    assert_eq!(out.values(), [6.0, 12.0]);
    succeeds!(monokern_linear_backward_input(&x.dl, &w.dl, &out.dl));
    assert_eq!(out.values(), [7.0, 10.0]);
    succeeds!(monokern_linear_backward_params(&x.dl, &b.dl, &dw.dl, &out.dl, 2.0, 0));
    assert_eq!((dw.values(), out.values()), (vec![2.0, 4.0, 2.0, 4.0], vec![2.0; 2]));

    let mut layer = null_mut();
    succeeds!(monokern_linear_pack(&x.dl, &w.dl, &b.dl, &mut layer));
    succeeds!(monokern_layer_forward(layer, &x.dl, &out.dl));
    assert_eq!(out.values(), [6.0, 12.0]);
    let narrow = Array::<E>::ones(&[1]);
    assert_eq!(unsafe { monokern_layer_forward(layer, &narrow.dl, &out.dl) }, INVALID);
    unsafe { monokern_layer_free(layer) };
}

#[rustfmt::skip]
fn batch_norm<E: Element>() {
    let channel = |value| Array::<E::Acc>::new(&[1], &[value]);
    let [w, b, mean, var, saved, invstd] = [3.0, 1.0, 1.0, 0.0, 9.0, 9.0].map(channel);
    let (x, y) = (Array::<E>::new(&[2, 1], &[1.0, 5.0]), Array::<E>::ones(&[2, 1]));
    let forward = |training, y: &Array<E>| succeeds!(monokern_batch_norm_forward(
        &x.dl, &w.dl, &b.dl, &mean.dl, &var.dl, training, 0.5, 0.0, &y.dl, &saved.dl, &invstd.dl));
    let statistics = || [&mean, &var, &saved, &invstd].map(|array| array.values()[0]);
    forward(1, &y);
    assert_eq!((y.values(), statistics()), (vec![-2.0, 4.0], [2.0, 4.0, 3.0, 0.5]));

    let (dy, [dw, db]) = (Array::<E>::new(&[2, 1], &[1.0, 3.0]), [9.0; 2].map(channel));
    let backward = |training, dx, dw, db| succeeds!(monokern_batch_norm_backward(
        &x.dl, &dy.dl, &w.dl, &saved.dl, &invstd.dl, training, dx, dw, db));
    backward(1, null(), &dw.dl, &db.dl);
    assert_eq!((dw.values(), db.values()), (vec![2.0], vec![4.0]));
    backward(1, &y.dl, null(), null());
    assert_eq!(y.values(), [0.0; 2]);
    backward(0, &y.dl, null(), null());
    assert_eq!(y.values(), [1.5, 4.5]);

    // Evaluation, in place, leaves all four statistics alone.
    forward(0, &x);
    assert_eq!((x.values(), statistics()), (vec![-0.5, 5.5], [2.0, 4.0, 3.0, 0.5]));
}

fn prelu<E: Element>() {
    let (x, w) = (Array::<E>::new(&[1, 2], &[-4.0, 3.0]), Array::<E>::new(&[1], &[0.25]));
    let [dy, out] = [(); 2].map(|()| Array::<E>::ones(&[1, 2]));
    let dw = Array::<E>::ones(&[1]);
    succeeds!(monokern_prelu_backward(&x.dl, &dy.dl, &w.dl, &out.dl, &dw.dl));
    assert_eq!((out.values(), dw.values()), (vec![0.25, 1.0], vec![-4.0]));
    succeeds!(monokern_prelu_forward(&x.dl, &w.dl, &out.dl));
    assert_eq!(out.values(), [-1.0, 3.0]);
    // The stride of an axis of length one does not matter to being exactly `x`.
    let strides = [77, 1];
    succeeds!(monokern_prelu_forward(
        &x.dl,
        &w.dl,
        &DLTensor { strides: strides.as_ptr(), ..x.dl }
    ));
    assert_eq!(x.values(), [-1.0, 3.0]);
}

macro_rules! in_every_type {
    ($($check:ident),*) => {
        mod in_every_type {
            use super::*;

            $(#[test]
            fn $check() {
                super::$check::<f16>();
                super::$check::<bf16>();
                super::$check::<f32>();
                super::$check::<f64>();
            })*
        }
    };
}

in_every_type!(conv, linear, batch_norm, prelu);

#[test]
fn a_reversed_input_and_its_output_can_interleave() {
    let both = Array::<f32>::new(&[4], &[-2.0, 9.0, 3.0, 9.0]);
    let (shape, backwards, forwards) = ([2], [-2], [2]);
    let half = DLTensor { shape: shape.as_ptr(), ..both.dl };
    let x = DLTensor { strides: backwards.as_ptr(), byte_offset: 8, ..half };
    let y = DLTensor { strides: forwards.as_ptr(), byte_offset: 4, ..half };
    let slope = Array::<f32>::new(&[], &[0.5]);
    succeeds!(monokern_prelu_forward(&x, &DLTensor { shape: null(), ..slope.dl }, &y));
    assert_eq!(both.values(), [-2.0, 3.0, 3.0, -1.0]);
}

#[test]
fn an_empty_tensor_needs_no_data() {
    let (empty, w) = (Array::<f32>::ones(&[0, 2]), Array::<f32>::ones(&[2, 2]));
    let rows = DLTensor { data: null_mut(), ..empty.dl };
    succeeds!(monokern_linear_backward_params(&rows, &rows, &w.dl, null(), 1.0, 0));
    assert_eq!(w.values(), [0.0; 4]);
}

#[test]
fn a_newer_struct_is_accepted_until_it_sets_a_newer_option() {
    #[repr(C)]
    struct Newer(Params, i64);
    let [x, y] = [(); 2].map(|()| Array::<f32>::ones(&[1, 1, 1]));
    for (option, status) in [(1, UNSUPPORTED), (0, OK)] {
        let newer = Newer(Params { struct_size: size_of::<Newer>() as u32, ..PLAIN }, option);
        let params = (&raw const newer).cast();
        assert_eq!(unsafe { monokern_conv_forward(params, &x.dl, &x.dl, null(), &y.dl) }, status);
    }
}

#[test]
fn the_defaults_can_be_restored() {
    assert_eq!([3, 0].map(|count| monokern_set_num_threads(count)), [OK; 2]);
    assert_eq!(monokern_set_stream(null_mut()), OK);
    unsafe { monokern_layer_free(null_mut()) };
}
