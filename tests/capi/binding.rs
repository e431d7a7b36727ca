//! The header's declarations, and tensors to pass to them.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use monokern::{DType, Element};

pub const OK: i32 = 0;
pub const INVALID: i32 = 1;
pub const UNSUPPORTED: i32 = 2;
pub const OUT_OF_MEMORY: i32 = 3;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device: [i32; 2],
    pub ndim: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Params {
    pub struct_size: u32,
    pub algorithm: i32,
    pub transposed: i64,
    pub groups: i64,
    pub stride: [i64; 3],
    pub dilation: [i64; 3],
    pub pad_begin: [i64; 3],
    pub pad_end: [i64; 3],
    pub output_padding: [i64; 3],
}

/// A plain convolution in one dimension. The entries of the other two must be ignored.
pub const PLAIN: Params = Params {
    struct_size: size_of::<Params>() as u32,
    algorithm: 1,
    transposed: 0,
    groups: 1,
    stride: [1, -1, -1],
    dilation: [1, -1, -1],
    pad_begin: [0, -1, -1],
    pad_end: [0, -1, -1],
    output_padding: [0, -1, -1],
};

#[repr(C)]
pub struct Argument(*const c_char, T);

type P = *const Params;
type T = *const DLTensor;
pub type Layer = *mut c_void;

#[rustfmt::skip]
unsafe extern "C" {
    safe fn monokern_last_error() -> *const c_char;
    pub safe fn monokern_set_num_threads(count: i32) -> i32;
    pub safe fn monokern_set_stream(stream: *mut c_void) -> i32;
    pub fn monokern_conv_forward(params: P, x: T, weight: T, bias: T, y: T) -> i32;
    pub fn monokern_conv_backward_input(params: P, dy: T, weight: T, dx: T) -> i32;
    pub fn monokern_conv_backward_params(
        params: P, x: T, dy: T, dweight: T, dbias: T, scale: f64, accumulate: i32) -> i32;
    pub fn monokern_linear_forward(x: T, weight: T, bias: T, y: T) -> i32;
    pub fn monokern_linear_backward_input(dy: T, weight: T, dx: T) -> i32;
    pub fn monokern_linear_backward_params(
        x: T, dy: T, dweight: T, dbias: T, scale: f64, accumulate: i32) -> i32;
    pub fn monokern_batch_norm_forward(
        x: T, weight: T, bias: T, running_mean: T, running_var: T, training: i32, momentum: f64,
        eps: f64, y: T, save_mean: T, save_invstd: T) -> i32;
    pub fn monokern_batch_norm_backward(
        x: T, dy: T, weight: T, mean: T, invstd: T, training: i32, dx: T, dweight: T, dbias: T) -> i32;
    pub fn monokern_prelu_forward(x: T, weight: T, y: T) -> i32;
    pub fn monokern_prelu_backward(x: T, dy: T, weight: T, dx: T, dweight: T) -> i32;
    pub fn monokern_call(pass: *const c_char, arguments: *const Argument, count: i32, options: *const c_char) -> i32;
    pub fn monokern_conv_pack(params: P, example: T, weight: T, bias: T, layer: *mut Layer) -> i32;
    pub fn monokern_linear_pack(example: T, weight: T, bias: T, layer: *mut Layer) -> i32;
    pub fn monokern_layer_forward(layer: Layer, x: T, y: T) -> i32;
    pub fn monokern_layer_free(layer: Layer);
}

pub fn call(pass: &CStr, tensors: &[(&CStr, &DLTensor)], options: &CStr) -> i32 {
    let arguments = Vec::from_iter(tensors.iter().map(|&(name, it)| Argument(name.as_ptr(), it)));
    unsafe {
        monokern_call(pass.as_ptr(), arguments.as_ptr(), tensors.len() as i32, options.as_ptr())
    }
}

pub fn last_error() -> String {
    unsafe { CStr::from_ptr(monokern_last_error()) }.to_str().unwrap().into()
}

/// A row-major tensor that C may write through a shared reference.
pub struct Array<E> {
    data: Vec<Cell<E>>,
    _shape: Vec<i64>,
    pub dl: DLTensor,
}

impl<E: Element> Array<E> {
    pub fn new(shape: &[i64], values: &[f64]) -> Self {
        assert_eq!(shape.iter().product::<i64>(), values.len() as i64);
        let data: Vec<_> = values.iter().map(|&value| Cell::new(E::narrow(value))).collect();
        let shape = shape.to_vec();
        let dl = DLTensor {
            data: data.as_ptr().cast_mut().cast(),
            device: [1, 0],
            ndim: shape.len() as i32,
            code: if E::DTYPE == DType::Bf16 { 4 } else { 2 },
            bits: 8 * size_of::<E>() as u8,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: null(),
            byte_offset: 0,
        };
        Self { data, _shape: shape, dl }
    }

    pub fn ones(shape: &[i64]) -> Self {
        Self::new(shape, &vec![1.0; shape.iter().product::<i64>() as usize])
    }

    pub fn values(&self) -> Vec<f64> {
        self.data.iter().map(|value| value.get().widen()).collect()
    }
}
