//! Every call works on a stack of 64 KiB, which is half of musl's default.

use std::cell::OnceCell;
use std::thread;

use monokern::nn::{self, Context, Layer, Module, Residual, Sequential};
use monokern::{
    Add, Algorithm, AvgPool, BatchNorm, Conv, Cpu, Element, Layout, Linear, MaxPool, PRelu,
    ParamGrads, Relu, Result, SavedStatistics, Statistics, Tensor, Unfold, bf16,
};

type Dense = fn(&[usize]) -> Result<Layout>;

fn tensor<T: Element>(dense: Dense, shape: &[usize]) -> Result<Tensor<T>> {
    // The outlier sends Winograd's method down its second path too.
    let value = |i: usize| if i == 5 { 6e4 } else { (i * 7919 % 23) as f64 / 8.0 - 1.3 };
    let mut tensor = Tensor::zeros_on(&Cpu, dense(shape)?)?;
    tensor.copy_from(&*Tensor::from_fn(shape, |i| T::narrow(value(i)))?)?;
    Ok(tensor)
}

/// A macro, because `Conv` and `Linear` share their methods' names but no trait.
macro_rules! every_pass {
    ($layer:expr, $dense:expr, $x:expr, $weight:expr) => {{
        let (x, weight) = (tensor::<T>($dense, $x)?, tensor($dense, $weight)?);
        let y = $layer.forward(&x, &weight, None)?;
        assert_eq!($layer.pack(x.layout(), &weight, None)?.forward(&x)?.shape(), y.shape());
        $layer.backward_input(&y, &weight, x.shape())?;
        $layer.backward_params(&x, &y, weight.shape())?;
    }};
}

fn layers<T: Element>(dense: Dense) -> Result<()> {
    let conv = Conv::new().padding(1);
    for (conv, x, weight) in [
        (conv, &[2, 64, 20, 20][..], &[64, 64, 3, 3][..]),
        (conv.algorithm(Algorithm::Direct), &[2, 64, 20, 20], &[64, 64, 3, 3]),
        (conv.stride(2), &[2, 3, 64, 64], &[64, 3, 7, 7]),
        (conv, &[2, 8, 30, 30], &[2, 8, 3, 3]),
        (conv.groups(64), &[2, 64, 20, 20], &[64, 1, 3, 3]),
        (conv.stride(2).transposed(true), &[2, 24, 12, 12], &[24, 64, 4, 4]),
    ] {
        every_pass!(conv, dense, x, weight);
    }
    for x in [[1, 700], [40, 700]] {
        every_pass!(Linear::new(), dense, &x, &[300, 700]);
    }
    Ok(())
}

fn channelwise<T: Element>(dense: Dense) -> Result<()> {
    let x = tensor::<T>(dense, &[2, 24, 20, 20])?;
    let channel = || Tensor::<T::Acc>::zeros(&[24]);
    let (mut mean, mut invstd, mut dweight) = (channel()?, channel()?, channel()?);
    let training = Statistics::batch().save_mean(&mut mean).save_invstd(&mut invstd);
    BatchNorm::new().forward(&x, None, None, training)?;
    let (saved, grads) = (SavedStatistics::batch(&mean, &invstd), ParamGrads::new());
    BatchNorm::new().backward(&x, &x, None, saved, grads.weight(&mut dweight))?;
    let (slopes, mut dslopes) = (tensor(dense, &[24])?, tensor(dense, &[24])?);
    PRelu::new().backward(&x, &x, &slopes, ParamGrads::new().weight(&mut dslopes))?;
    Relu::new().backward(&x, &*Add::new().forward(&x, &*Relu::new().forward(&x)?)?)?;
    Ok(())
}

fn windows<T: Element>(dense: Dense) -> Result<()> {
    let x = tensor::<T>(dense, &[2, 24, 20, 20])?;
    let (max, average, unfold) = (MaxPool::new(3).stride(2), AvgPool::new(3), Unfold::new(2));
    max.backward(&x, &*max.forward(&x)?)?;
    // The deepest: every axis is cut into segments, or transposed.
    let volume = tensor::<T>(dense, &[1, 1, 20, 20, 20])?;
    let sparse = MaxPool::new(2).stride(4);
    sparse.backward(&volume, &*sparse.forward(&volume)?)?;
    average.backward(&*average.forward(&x)?, x.shape())?;
    unfold.col2im(&*unfold.im2col(&x)?, x.shape())?;
    Ok(())
}

fn everything<T: Element>() -> Result<()> {
    [Layout::row_major as Dense, Layout::channels_last].into_iter().try_for_each(|dense| {
        layers::<T>(dense).and_then(|()| channelwise::<T>(dense)).and_then(|()| windows::<T>(dense))
    })
}

fn nested_model() -> Result<()> {
    let inner = Sequential::new().then(nn::Conv2d::<f64>::new(32, 32, 3).padding(1).groups(32));
    let mut model = (0..8).fold(inner, |inner, _| Sequential::new().then(Residual::new(inner)));
    model.initialize(&Cpu, 0)?;
    let x = tensor(Layout::channels_last, &[2, 32, 20, 20])?;
    _ = model.to_packed(&x)?;
    Context::new(&Cpu).record(|cx| {
        let y = model.forward(cx.input(&x)?, cx)?;
        model.backward(y, cx).map(drop)
    })
}

#[test]
fn every_call_fits_64_kib() -> Result<()> {
    for calls in [everything::<f32>, everything::<f64>, everything::<bf16>, nested_model] {
        thread::Builder::new().stack_size(64 << 10).spawn(calls).unwrap().join().unwrap()?;
    }
    Ok(())
}

#[test]
fn a_thread_that_is_exiting_can_still_call() {
    struct CallsWhenDropped;
    impl Drop for CallsWhenDropped {
        fn drop(&mut self) {
            assert!(crate::computes() && channelwise::<f32>(Layout::row_major).is_ok());
        }
    }
    thread_local!(static LAST: OnceCell<CallsWhenDropped> = const { OnceCell::new() });
    let run = || {
        // Destructors run in reverse, so the library's variables are gone before this one.
        LAST.with(|last| _ = last.set(CallsWhenDropped));
        drop(CallsWhenDropped);
    };
    thread::spawn(run).join().unwrap();
}
