//! Each failure is an error that says what happened, and the CPU goes on working.

use std::fmt::Debug;

use cust::sys::{CUresult, cuInit, cuProfilerStart};
use monokern::{Cuda, ErrorKind, Layout, Linear, Relu, Result, Scratch, Tensor, View};

use crate::fixtures::{linear, product, square, values};
use crate::gpu::{Simulator, alone, simulated, without_driver};

#[track_caller]
fn assert_fails(outcome: Result<impl Debug>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.expect_err("the call must fail");
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "\"{error}\" does not say {phrase}");
    }
    let ones = Tensor::full(&[1, 3], 1.0).unwrap();
    assert_eq!(values(&linear(&ones, &ones)), [3.0]);
}

#[test]
fn no_driver_until_one_appears() {
    alone(&[("LD_LIBRARY_PATH", &without_driver())], || {
        assert_fails(Cuda::count(), ErrorKind::NoDriver, &["libcuda.so.1"]);
        assert_fails(Cuda::new(0), ErrorKind::NoDriver, &["libcuda.so.1"]);
        assert_eq!(unsafe { cuInit(0) }, CUresult::CUDA_ERROR_STUB_LIBRARY);
        Simulator::load();
        assert_eq!(values(&square(&Cuda::new(0).unwrap())), values(&square(&monokern::Cpu)));
    });
}

#[test]
fn a_function_that_the_driver_lacks() {
    simulated(&[], |_| {
        assert_eq!(unsafe { cuProfilerStart() }, CUresult::CUDA_ERROR_NOT_SUPPORTED)
    });
}

#[test]
fn no_device() {
    simulated(&[("MONOKERN_SIM_DEVICES", "")], |_| {
        assert_eq!(Cuda::count(), Ok(0));
        assert_fails(Cuda::new(0), ErrorKind::NoDevice, &["no GPU 0"]);
    });
}

#[test]
fn a_gpu_that_is_too_old() {
    simulated(&[("MONOKERN_SIM_DEVICES", "sm_50,sm_60")], |_| {
        assert_fails(Cuda::new(0), ErrorKind::NoDevice, &["is sm_50", "sm_52"]);
        assert!(Cuda::new(1).is_ok());
    });
}

#[test]
fn a_driver_that_does_not_match_its_kernel_module() {
    simulated(&[("MONOKERN_SIM_FAIL", "init:803")], |_| {
        let phrases = ["cuInit", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "803"];
        assert_fails(Cuda::new(0), ErrorKind::Driver, &phrases);
    });
}

#[test]
fn a_status_that_nothing_has_a_name_for() {
    simulated(&[("MONOKERN_SIM_FAIL", "init:987")], |_| {
        assert_fails(Cuda::count(), ErrorKind::Driver, &["unknown error (987)"]);
    });
}

#[test]
fn no_memory_with_a_pool_or_without() {
    simulated(&[("MONOKERN_SIM_MEMORY", "1000000")], |_| {
        for gpu in [0, 1].map(|ordinal| Cuda::new(ordinal).unwrap()) {
            let most = Scratch::new_on(&gpu, 600_000).unwrap();
            assert_fails(Scratch::new_on(&gpu, 600_000), ErrorKind::OutOfMemory, &["600000 bytes"]);
            assert_fails(Scratch::new_on(&gpu, usize::MAX), ErrorKind::OutOfMemory, &["GPU"]);
            drop(most);
            Scratch::new_on(&gpu, 600_000).unwrap();
            assert_eq!(values(&linear(&square(&gpu), &square(&gpu))), product());
        }
    });
}

#[test]
fn a_failed_jit_has_its_log_each_time() {
    simulated(&[("MONOKERN_SIM_FAIL", "jit")], |_| {
        let x = square(&Cuda::new(0).unwrap());
        let phrases = ["CUDA_ERROR_INVALID_PTX", "in kernel", "the JIT fails"];
        for _ in 0..2 {
            assert_fails(Linear::new().forward(&x, &x, None), ErrorKind::Jit, &phrases);
        }
        assert_eq!(values(&x), values(&square(&monokern::Cpu)));
    });
}

#[test]
fn a_kernel_that_fails_is_reported_by_the_next_wait() {
    simulated(&[], |_| {
        let x = square(&Cuda::new(0).unwrap());
        let too_long = Layout::row_major(&[1000]).unwrap();
        // SAFETY: the view overruns `x` on purpose. Only the simulator follows it, and stops there.
        let view = unsafe { View::from_raw_parts_on(x.device(), x.as_ptr(), too_long) }.unwrap();
        let y = Relu::new().forward(&view).unwrap();
        assert_fails(y.to_vec(), ErrorKind::Driver, &["CUDA_ERROR_ILLEGAL_ADDRESS"]);
    });
}
