//! Sizes at which a GPU's grid, its 32-bit arithmetic or a long sum would give out, and TF32.

use cust::sys::{cuMemAlloc_v2, cuMemFree_v2};
use monokern::{
    AvgPool, Backend, BatchNorm, Conv, Cpu, Cuda, ErrorKind, Layout, Linear, MaxPool, ParamGrads,
    Relu, Result, Statistics, Tensor, TensorRef, ViewMut, f16,
};

use crate::common::assert_refused;
use crate::fixtures::{ramp, values};
use crate::gpu::gpu;
use crate::neighbour::{check, set_device};

/// More than a grid's second and third axes can count.
const MANY: usize = 66_000;

/// A convolution's three passes, and the operations that follow it, on exact values.
fn every_pass<D: Backend>(
    device: &D,
    conv: Conv,
    x: &[usize],
    weight: &[usize],
) -> Result<Vec<Vec<f32>>> {
    let small = |shape| Tensor::from_fn(shape, |i| (i % 5) as f32 - 2.0)?.to_device(device);
    let (x, weight) = (small(x)?, small(weight)?);
    let y = conv.forward(&x, &weight, None)?;
    let (dweight, dbias) = conv.backward_params(&x, &y, weight.shape())?;
    let dx = conv.backward_input(&y, &weight, x.shape())?;
    let (pooled, rectified) = (MaxPool::new(2).forward(&x)?, Relu::new().forward(&y)?);
    Ok([y, dweight, dbias, dx, pooled, rectified].iter().map(|it| values(it)).collect())
}

#[test]
fn more_than_65535_images_channels_or_groups() -> Result<()> {
    for (conv, x, weight) in [
        (Conv::new(), [MANY, 2, 2], [3, 2, 2]),
        (Conv::new(), [1, MANY, 2], [2, MANY, 1]),
        (Conv::new(), [1, 2, 2], [MANY, 2, 1]),
        (Conv::new().groups(MANY), [1, MANY, 3], [MANY, 1, 2]),
    ] {
        let conv = conv.algorithm(monokern::Algorithm::Direct);
        let on_gpu = every_pass(&gpu(), conv, &x, &weight)?;
        assert!(on_gpu == every_pass(&Cpu, conv, &x, &weight)?, "{x:?} by {weight:?}");
    }
    Ok(())
}

#[test]
fn batch_norm_of_more_than_65535_channels() -> Result<()> {
    let x = Tensor::from_fn(&[2, MANY], |i| (i % MANY + i / MANY * 4) as f32)?.to_device(&gpu())?;
    let y = BatchNorm::new().eps(0.0).forward(&x, None, None, Statistics::batch())?;
    assert!(values(&y) == [[-1.0; MANY], [1.0; MANY]].concat());
    Ok(())
}

/// Each kind of kernel, with `x` and `y` in whatever memory they were given.
fn through<D: Backend>(
    x: &mut TensorRef<f16, D>,
    y: &mut TensorRef<f16, D>,
) -> Result<Vec<Vec<f16>>> {
    let device = x.device().clone();
    let small = |shape: &[usize]| {
        Tensor::from_fn(shape, |i| (i % 5) as f32 - 2.0)?.cast::<f16>()?.to_device(&device)
    };
    x.copy_from(&small(x.shape())?)?;
    let mut results = Vec::new();
    for (groups, weight) in [(1, [8, 8, 3]), (8, [8, 1, 3])] {
        let conv = Conv::new().padding(1).groups(groups).algorithm(monokern::Algorithm::Direct);
        conv.forward_into(x, &small(&weight)?, None, y)?;
        let (dweight, dbias) = conv.backward_params(x, y, &weight)?;
        results.extend([y.to_vec()?, dweight.to_vec()?, dbias.to_vec()?]);
    }
    Relu::new().forward_into(x, y)?;
    results.push(y.to_vec()?);
    AvgPool::new(2).backward_into(&AvgPool::new(2).forward(x)?, y)?;
    results.push(y.to_vec()?);
    Ok(results)
}

#[test]
fn offsets_of_more_than_32_bits() -> Result<()> {
    const SHAPE: [usize; 3] = [2, 8, 16];
    const FAR: usize = (1 << 31) + 1024;
    let expected = through(&mut Tensor::zeros(&SHAPE)?, &mut Tensor::zeros(&SHAPE)?)?;
    let (gpu, mut address) = (gpu(), 0);
    set_device(0);
    check(unsafe { cuMemAlloc_v2(&mut address, 2 * (FAR + 1024)) });
    for (first, stride) in [(0, FAR as isize), (FAR, -(FAR as isize))] {
        let layout = Layout::strided(&SHAPE, &[stride, 1, 8])?;
        let [x, y] = [0, 512].map(|offset| {
            let first = std::ptr::without_provenance_mut(address as usize + 2 * (first + offset));
            unsafe { ViewMut::<f16, Cuda>::from_raw_parts_on(&gpu, first, layout) }
        });
        assert_eq!(through(&mut *x?, &mut *y?)?, expected);
    }
    gpu.synchronize()?;
    check(unsafe { cuMemFree_v2(address) });
    Ok(())
}

#[test]
fn more_than_a_kernel_can_count_is_refused_when_it_is_planned() -> Result<()> {
    let plan = |conv: Conv, x: &[usize], y: &[usize]| {
        let [x, weight, y] = [x, &[1, 1, 2], y].map(|shape| Layout::row_major(shape).unwrap());
        conv.plan_forward::<f32, _>(&gpu(), &x, &weight, &y).map(drop)
    };
    let far = Conv::new().padding(1 << 40).stride(1 << 40);
    plan(Conv::new(), &[1 << 15, 1, 1 << 15], &[1 << 15, 1, (1 << 15) - 1])?;
    assert_refused(plan(far, &[1, 1, 2], &[1, 1, 3]), ErrorKind::TooLarge, "shape");
    let wide = plan(Conv::new(), &[1 << 20, 1, 1 << 20], &[1 << 20, 1, (1 << 20) - 1]);
    assert_refused(wide, ErrorKind::TooLarge, "shape");
    Ok(())
}

#[test]
fn the_channels_of_an_empty_tensor_are_not_visited() -> Result<()> {
    let x = Tensor::<f32, _>::zeros_on(&gpu(), Layout::row_major(&[0, 1 << 50, 2])?)?;
    assert_eq!(Relu::new().forward(&x)?.shape(), x.shape());
    assert_eq!(MaxPool::new(1).forward(&x)?.shape(), x.shape());
    // These keep something for each channel, so they may refuse instead.
    let (slope, mut dslope) = (ramp(&[1]).to_device(&gpu())?, ramp(&[1]).to_device(&gpu())?);
    for outcome in [
        BatchNorm::new().forward(&x, None, None, Statistics::batch()),
        monokern::PRelu::new().backward(&x, &x, &slope, ParamGrads::new().weight(&mut dslope)),
    ] {
        let kind = outcome.err().map(|error| error.kind());
        assert!(
            matches!(kind, None | Some(ErrorKind::TooLarge | ErrorKind::OutOfMemory)),
            "{kind:?}"
        );
    }
    gpu().synchronize()
}

#[test]
fn a_sum_of_many_terms_does_not_stall() -> Result<()> {
    // In `f32`, adding one to this leaves it as it is.
    const LARGE: f32 = (1 << 24) as f32;
    const ONES: usize = 1 << 19;
    let terms =
        Tensor::from_fn(&[ONES + 1, 1], |i| if i == 0 { LARGE } else { 1.0 })?.to_device(&gpu())?;
    let ones = Tensor::full(&[ONES + 1, 1], 1.0)?.to_device(&gpu())?;
    let [mut dweight, mut dbias] =
        [&[1, 1][..], &[1]].map(|shape| ramp(shape).to_device(&gpu()).unwrap());
    let grads = ParamGrads::new().weight(&mut dweight).bias(&mut dbias);
    Linear::new().backward_params_into(&ones, &terms, grads)?;
    for sum in [values(&dweight)[0], values(&dbias)[0]] {
        assert!((sum - LARGE) / ONES as f32 > 0.95, "{sum}");
    }
    Ok(())
}

#[test]
fn tf32_is_used_only_when_it_is_allowed_and_rounds_to_nearest() -> Result<()> {
    // TF32 has 10 bits of fraction, so this is three quarters of the way to its next number.
    let (value, rounded) = (1.0 + 3.0 / 4096.0, 1.0 + 1.0 / 1024.0);
    let gpu = gpu();
    let x = Tensor::full(&[64, 64, 1], value)?.to_device(&gpu)?;
    let weight = Tensor::from_fn(&[64, 64, 1], |i| f32::from(i % 65 == 0))?.to_device(&gpu)?;
    let [rows, matrix] = [&x, &weight].map(|it| it.view().reshape(&[64, 64]).unwrap());
    for allowed in [false, true] {
        let expected =
            [if allowed && gpu.compute_capability() >= (8, 0) { rounded } else { value }; 4096];
        assert!(values(&Conv::new().allow_tf32(allowed).forward(&x, &weight, None)?) == expected);
        assert!(
            values(&Linear::new().allow_tf32(allowed).forward(&rows, &matrix, None)?) == expected
        );
    }
    Ok(())
}
