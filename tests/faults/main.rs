//! The kinds of fault that other libraries of kernels have had, each with its right value.

/// Makes each function that is generic over the backend a test on the CPU, and one on a GPU.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $test() -> monokern::Result<()> {
                super::$test(&monokern::Cpu)
            })*
        }

        #[cfg(feature = "cuda")]
        mod cuda {
            $(#[test]
            fn $test() -> monokern::Result<()> {
                super::$test(&crate::gpu::gpu())
            })*
        }
    };
}

mod activations;
#[cfg(feature = "cuda")]
#[path = "../common/gpu.rs"]
mod gpu;
mod growth;
#[cfg(target_pointer_width = "64")]
mod huge;
mod layers;
mod long_sums;
mod pooling;
mod range;
mod transformers;
mod windows;

#[cfg(feature = "cuda")]
use monokern::Cuda;
use monokern::{Backend, Element, Result, Tensor, TensorRef};

fn tensor<T: Element, D: Backend>(
    device: &D,
    shape: &[usize],
    values: &[f64],
) -> Result<Tensor<T, D>> {
    assert_eq!(values.len(), shape.iter().product::<usize>());
    Tensor::from_fn(shape, |i| T::narrow(values[i]))?.to_device(device)
}

fn full<T: Element, D: Backend>(device: &D, shape: &[usize], value: f64) -> Result<Tensor<T, D>> {
    Tensor::full(shape, T::narrow(value))?.to_device(device)
}

/// A NaN is expected to be a NaN.
#[track_caller]
fn assert_holds<T: Element>(got: &TensorRef<T, impl Backend>, expected: &[f64]) {
    let got = Vec::from_iter(got.to_vec().unwrap().into_iter().map(T::widen));
    let same = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan());
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(same),
        "{}: {got:?}, not {expected:?}",
        T::DTYPE
    );
}

/// Calls a function that is generic over the element type with each.
macro_rules! in_each_type {
    ($test:ident($($argument:expr),*)) => {
        $test::<f32, _>($($argument),*)
            .and_then(|()| $test::<f64, _>($($argument),*))
            .and_then(|()| $test::<monokern::f16, _>($($argument),*))
            .and_then(|()| $test::<monokern::bf16, _>($($argument),*))
    };
}
use in_each_type;
