//! The operators on 8-bit integers.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::{null, null_mut};

use crate::binding::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
struct Quantization(f32, i32);

#[derive(Clone, Copy)]
#[repr(C)]
struct Quantized(*const DLTensor, Quantization);

#[repr(C)]
struct Epilogue(*const DLTensor, Quantized, *const c_char);

type T = *const DLTensor;
type Q = Quantized;

#[rustfmt::skip]
unsafe extern "C" {
    fn monokern_conv_pack_quantized(params: *const Params, weight: T, each: *const Quantization, count: i64, layer: *mut Layer) -> i32;
    fn monokern_linear_pack_quantized(weight: T, each: *const Quantization, count: i64, layer: *mut Layer) -> i32;
    fn monokern_quantized_layer_forward(layer: Layer, x: Q, epilogue: *const Epilogue, y: Q) -> i32;
    fn monokern_quantized_layer_free(layer: Layer);
    fn monokern_quantized_matmul(a: Q, b: Q, epilogue: *const Epilogue, y: Q) -> i32;
    fn monokern_fit_quantization(x: T, is_signed: i32, quantization: *mut Quantization) -> i32;
    fn monokern_quantize(x: T, y: Q) -> i32;
    fn monokern_dequantize(x: Q, y: T) -> i32;
    fn monokern_quantized_add(a: Q, b: Q, y: Q) -> i32;
    fn monokern_quantized_max_pool(options: *const c_char, x: T, y: T) -> i32;
    fn monokern_quantized_avg_pool(options: *const c_char, x: Q, y: Q) -> i32;
}

/// A row-major tensor of integers, which are unsigned if they are bytes.
struct Integers<E>(
    Vec<Cell<E>>,
    #[expect(dead_code, reason = "it holds the shape")] Array<f32>,
    DLTensor,
);

impl<E: Copy> Integers<E> {
    fn new(shape: &[i64], values: &[E]) -> Self {
        let (data, like) =
            (Vec::from_iter(values.iter().copied().map(Cell::new)), Array::<f32>::ones(shape));
        let (code, bits) = (u8::from(size_of::<E>() == 1), 8 * size_of::<E>() as u8);
        let dl = DLTensor { data: data.as_ptr().cast_mut().cast(), code, bits, ..like.dl };
        Self(data, like, dl)
    }

    fn with(&self, scale: f32, zero_point: i32) -> Quantized {
        Quantized(&self.2, Quantization(scale, zero_point))
    }

    fn values(&self) -> Vec<E> {
        self.0.iter().map(Cell::get).collect()
    }
}

#[test]
fn layers_give_sums_or_bytes() {
    let (x, mut layer) = (Integers::new(&[1, 1, 3], &[255u8, 255, 10]), null_mut());
    let (weight, each) = (Integers::new(&[1, 1, 2], &[255u8; 2]), Quantization(0.5, 128));
    let (sums, y, bias) = (
        Integers::new(&[1, 1, 2], &[0; 2]),
        Integers::new(&[1, 1, 2], &[0u8; 2]),
        Array::<f32>::new(&[1], &[-100.0]),
    );
    let epilogue = Epilogue(&bias.dl, weight.with(2.0, 250), c"activation=clamp max=500".as_ptr());
    unsafe {
        assert_eq!(monokern_conv_pack_quantized(&PLAIN, &weight.2, &each, 1, &mut layer), OK);
        assert_eq!(
            monokern_quantized_layer_forward(layer, x.with(1.0, 0), null(), sums.with(0.0, 0)),
            OK
        );
        assert_eq!(
            monokern_quantized_layer_forward(
                layer,
                x.with(1.0 / 127.0, 0),
                &epilogue,
                y.with(1.0, 3)
            ),
            OK
        );
        assert_eq!(
            monokern_quantized_layer_forward(layer, x.with(1.0, 256), null(), sums.with(0.0, 0)),
            INVALID
        );
        assert!(last_error().contains("a zero point in 0..=255"), "{}", last_error());
        assert_eq!(
            monokern_quantized_layer_forward(layer, y.with(1.0, 0), null(), y.with(1.0, 0)),
            INVALID
        );
        monokern_quantized_layer_free(layer);
        assert_eq!(monokern_linear_pack_quantized(&weight.2, &each, 1, &mut layer), INVALID);
        assert_eq!(monokern_linear_pack_quantized(&weight.2, null(), 1, &mut layer), INVALID);
    }
    assert_eq!(sums.values(), [64770, 33655]);
    assert!(
        [[168, 45], [168, 46]].contains(&y.values()[..].try_into().unwrap()),
        "{:?}",
        y.values()
    );
}

#[test]
fn the_other_operators_follow_one_another() {
    let (x, mut fitted) =
        (Array::<f32>::new(&[1, 2, 2], &[-10.0, 0.0, 4.0, 500.0]), Quantization::default());
    let [bytes, sum] = [(); 2].map(|()| Integers::new(&[1, 2, 2], &[0u8; 4]));
    let ([most, mean], product) = (
        [(); 2].map(|()| Integers::new(&[1, 2, 1], &[0u8; 2])),
        Integers::new(&[1, 2, 1], &[0; 2]),
    );
    let statuses = unsafe {
        [
            monokern_fit_quantization(&x.dl, 0, &mut fitted),
            monokern_quantize(&x.dl, bytes.with(2.0, 5)),
            monokern_quantized_add(bytes.with(2.0, 5), bytes.with(1.0, 5), sum.with(3.0, 10)),
            monokern_quantized_max_pool(c"kernel=2".as_ptr(), &bytes.2, &most.2),
            monokern_quantized_avg_pool(
                c"kernel=2".as_ptr(),
                bytes.with(2.0, 5),
                mean.with(1.0, 5),
            ),
            monokern_quantized_matmul(
                bytes.with(1.0, 5),
                most.with(1.0, 0),
                null(),
                product.with(0.0, 0),
            ),
            monokern_dequantize(bytes.with(1.0, 0), &x.dl),
        ]
    };
    assert_eq!((statuses, fitted), ([OK; 7], Quantization(2.0, 5)));
    assert_eq!(
        [sum.values(), most.values(), mean.values()],
        [vec![5, 10, 12, 255], vec![5, 255], vec![0, 255]]
    );
    assert_eq!((product.values(), x.values()), (vec![-25, 63760], vec![0.0, 5.0, 7.0, 255.0]));

    let on_gpu = DLTensor { device: [2, 0], ..x.dl };
    assert_eq!(unsafe { monokern_quantize(&on_gpu, bytes.with(2.0, 5)) }, UNSUPPORTED);
}
