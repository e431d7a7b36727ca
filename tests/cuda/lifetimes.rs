//! Calls do not wait, yet their arguments may be dropped or reused at once.

use std::ptr::null_mut;
use std::sync::Barrier;
use std::thread;

use cust::sys::{cuMemAllocHost_v2, cuMemFreeHost};
use monokern::{BatchNorm, Conv, Cuda, Epilogue, Linear, Relu, Result, Statistics, Tensor, View};

use crate::fixtures::{clear, linear, product, ramp, square, values};
use crate::gpu::{gpu, gpus, simulated};
use crate::neighbour::{check, set_device};

#[test]
fn a_host_slice_may_change_after_an_upload() -> Result<()> {
    let mut host = vec![1.0f32; 100];
    let device = View::new(&host, &[100])?.to_device(&gpu())?;
    host.fill(2.0);
    assert_eq!(values(&device), [1.0; 100]);
    Ok(())
}

#[test]
fn even_if_it_is_pinned() -> Result<()> {
    let (gpu, mut pinned) = (gpu(), null_mut());
    set_device(0);
    check(unsafe { cuMemAllocHost_v2(&mut pinned, 400) });
    let host = unsafe { std::slice::from_raw_parts_mut(pinned.cast::<f32>(), 100) };
    host.fill(1.0);
    let device = View::new(host, &[100])?.to_device(&gpu)?;
    host.fill(2.0);
    check(unsafe { cuMemFreeHost(pinned) });
    assert_eq!(values(&device), [1.0; 100]);
    Ok(())
}

#[test]
fn arguments_may_be_dropped_or_overwritten() {
    for gpu in gpus() {
        let (x, mut weight) = (square(gpu), square(gpu));
        let y = linear(&x, &weight);
        drop(x);
        clear(&mut weight);
        assert_eq!(values(&y), product());
    }
}

#[test]
fn so_may_scratch_plans_and_packed_layers() -> Result<()> {
    for gpu in gpus() {
        let x = square(gpu);
        let (mut first, mut second) = (square(gpu), square(gpu));
        let layer = Linear::new().pack(x.layout(), &square(gpu), None)?;
        let plan = layer.plan(x.layout(), first.layout())?;
        let mut scratch = plan.scratch()?;
        plan.run(&x, &Epilogue::new(), &mut first, &mut scratch)?;
        plan.run(&x, &Epilogue::new(), &mut second, &mut scratch)?;
        drop((layer, plan, scratch));
        assert_eq!([values(&first), values(&second)], [product(), product()]);
    }
    Ok(())
}

#[test]
fn a_tensor_may_be_dropped_on_a_thread_that_never_saw_the_gpu() -> Result<()> {
    for gpu in gpus() {
        let (x, weight) = (square(gpu), square(&gpu.new_stream()?));
        let y = linear(&x, &weight);
        thread::spawn(|| drop((x, weight))).join().unwrap();
        assert_eq!(values(&y), product());
    }
    Ok(())
}

/// Queues the passes of a small network, whose weights are on another stream.
fn step(gpu: &Cuda) -> Result<Tensor<f32, Cuda>> {
    let (conv, x) = (Conv::new().padding(1), ramp(&[2, 4, 5, 5]).to_device(gpu)?);
    let weight = ramp(&[4, 4, 3, 3]).to_device(&gpu.new_stream()?)?;
    let y = conv.pack(x.layout(), &weight, None)?.forward(&x)?;
    let y = BatchNorm::new().forward(&y, None, None, Statistics::batch())?;
    let dx = conv.backward_input(&Relu::new().forward(&y)?, &weight, x.shape())?;
    Ok(conv.backward_params(&x, &dx, weight.shape())?.0)
}

#[test]
fn calls_do_not_wait_and_nothing_leaks() {
    simulated(&[], |simulator| {
        let gpu = Cuda::new(0).unwrap();
        let result = step(&gpu).unwrap();
        assert_eq!(simulator.counter("blocking_calls"), 0);
        assert_eq!(simulator.counter("live_device_allocations"), 1);
        drop(result);
        gpu.synchronize().unwrap();
        assert_eq!(simulator.counter("live_device_bytes"), 0);
        assert_eq!(simulator.last_fault(), "");
    });
}

#[test]
fn nothing_leaks_without_a_pool() {
    simulated(&[("MONOKERN_SIM_DEVICES", "sm_60")], |simulator| {
        drop(step(&Cuda::new(0).unwrap()).unwrap());
        assert_eq!(simulator.counter("live_device_bytes"), 0);
        assert_eq!(simulator.last_fault(), "");
    });
}

#[test]
fn a_module_loads_once_for_each_gpu() {
    simulated(&[("MONOKERN_SIM_DEVICES", "sm_90,sm_90")], |simulator| {
        let start = Barrier::new(8);
        let race = |ordinal| {
            start.wait();
            let mut x = square(&Cuda::new(ordinal).unwrap().new_stream().unwrap());
            Relu::new().forward_in_place(&mut x).unwrap();
        };
        thread::scope(|scope| (0..8).for_each(|i| _ = scope.spawn(move || race(i % 2))));
        assert_eq!(simulator.counter("launches"), 8);
        assert_eq!(simulator.counter("module_loads"), 2);
    });
}

#[test]
fn a_process_may_exit_with_tensors_alive_and_work_queued() {
    thread_local!(static KEPT: Tensor<f32, Cuda> = step(&Cuda::new(0).unwrap()).unwrap());
    simulated(&[], |_| KEPT.with(|kept| std::mem::forget(kept.to_tensor().unwrap())));
}
