//! Devices, contexts, handles and sticky errors.

use std::ffi::CStr;

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

#[test]
fn the_default_devices_are_a_new_one_and_an_old_one() {
    let _gpu = Gpu::new();
    assert_eq!(get(|count| cuDeviceGetCount(count)), 2);
    assert_eq!(cuDeviceGet(&mut 0, 2), INVALID_DEVICE);
    // The capability, the multiprocessors, the shared memory on request, and pools.
    let describe =
        |device| [75, 76, 16, 97, 115].map(|it| get(|v| cuDeviceGetAttribute(v, it, device)));
    assert_eq!(describe(0), [9, 0, 132, 227 << 10, 1]);
    assert_eq!(describe(1), [6, 0, 56, 48 << 10, 0]);
    let mut name = [0; 64];
    // SAFETY: the buffer has this size.
    ok(unsafe { cuDeviceGetName(name.as_mut_ptr(), 64, 0) });
    assert!(String::from_utf8_lossy(&name).contains("simulator"));
}

#[test]
fn errors_have_names_and_descriptions() {
    let texts = [cuGetErrorName, cuGetErrorString].map(|ask| {
        assert_eq!(ask(12_345, &mut std::ptr::null()), INVALID_VALUE);
        // SAFETY: the text is a static C string.
        unsafe { CStr::from_ptr(get(|text| ask(OUT_OF_MEMORY, text))) }
    });
    assert_eq!(texts, [c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"]);
}

#[test]
fn each_thread_has_its_own_stack_of_contexts() {
    let gpu = Gpu::new();
    let elsewhere = std::thread::spawn(|| cuMemAlloc_v2(&mut 0, 1));
    assert_eq!(elsewhere.join().unwrap(), INVALID_CONTEXT);
    ok(cuCtxPushCurrent_v2(gpu.contexts[1]));
    assert_eq!(get(|device| cuCtxGetDevice(device)), 1);
    assert_eq!(get(|context| cuCtxPopCurrent_v2(context)), gpu.contexts[1]);
    assert_eq!(get(|context| cuCtxGetCurrent(context)), gpu.contexts[0]);
    assert_eq!(cuCtxSetCurrent(8), INVALID_CONTEXT);
    ok(cuCtxSetCurrent(0));
    assert_eq!(cuCtxSynchronize(), INVALID_CONTEXT);
}

#[test]
fn handles_work_only_under_their_own_context() {
    let gpu = Gpu::new();
    let (stream, event) = (get(|it| cuStreamCreate(it, 0)), get(|it| cuEventCreate(it, 0)));
    let kernel = compile("").unwrap();
    assert_fails(check(cuStreamQuery(event)), INVALID_HANDLE, "there is no stream");
    ok(cuCtxSetCurrent(gpu.contexts[1]));
    let foreign = "belongs to the context of device 0";
    assert_fails(check(cuStreamSynchronize(stream)), INVALID_HANDLE, foreign);
    assert_fails(check(cuEventRecord(event, 0)), INVALID_HANDLE, foreign);
    assert_fails(launch(kernel, WARP, 0, &[0, 0]), INVALID_HANDLE, foreign);
    assert_eq!(get(|context| cuStreamGetCtx(stream, context)), gpu.contexts[0]);
    ok(cuStreamWaitEvent(0, event, 0));
    ok(cuCtxSetCurrent(gpu.contexts[0]));
    ok(cuStreamDestroy_v2(stream));
    assert_eq!(cuStreamDestroy_v2(stream), INVALID_HANDLE);
}

#[test]
fn a_failed_launch_spoils_its_context_until_that_is_reset() {
    let gpu = Gpu::new();
    launch(compile("st.global.u32 [%out], %t;").unwrap(), WARP, 0, &[0, 0]).unwrap();
    assert_eq!([cuStreamSynchronize(0), cuCtxSynchronize()], [ILLEGAL_ADDRESS; 2]);
    assert_eq!(cuMemAlloc_v2(&mut 0, 1), ILLEGAL_ADDRESS);
    ok(cuCtxSetCurrent(gpu.contexts[1]));
    ok(cuCtxSynchronize());
    ok(cuCtxSetCurrent(gpu.contexts[0]));
    ok(cuDevicePrimaryCtxReset_v2(0));
    assert_eq!(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
    assert_eq!(get(|context| cuDevicePrimaryCtxRetain(context, 0)), gpu.contexts[0]);
    ok(cuDevicePrimaryCtxRelease_v2(0));
    ok(cuCtxSynchronize());
}
