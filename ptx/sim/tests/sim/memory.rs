//! Allocation, bounds and alignment.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

#[test]
fn accesses_must_be_in_bounds() {
    for access in [
        "ld.global.u32 %r0, [%in+?];",
        "st.global.u32 [%out+?], %t;",
        "ld.shared.u32 %r0, [%s+?];",
        "st.shared.u32 [shared+?], %t;",
        "cp.async.ca.shared.global [%s], [%in+?], 4;",
        "cp.async.ca.shared.global [%s+?], [%in], 4, 0;",
    ] {
        for twins in [["4096", "4092"], ["-4", "0"]] {
            assert_twins(shape(1, 1), access, twins, ILLEGAL_ADDRESS, "out of bounds");
        }
    }
    let straddle = run_on(shape(1, 1), &[0; 3], "ld.global.u64 %rd0, [%in+8];");
    assert_fails(straddle, ILLEGAL_ADDRESS, "at offset 8 of an allocation of 12 bytes");
}

#[test]
fn accesses_must_be_aligned_to_their_whole_size() {
    for (access, twins) in [
        ("ld.global.u16 %h0, [%in+?];", ["1", "2"]),
        ("ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%in+?];", ["8", "16"]),
        ("st.shared.v2.u32 [%s+?], {%b, %b};", ["4", "8"]),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s+?];", ["8", "16"]),
        ("mad.lo.u32 %r0, %t, 16, %s; cp.async.cg.shared.global [%r0], [%in+?], 16;", ["8", "16"]),
    ] {
        assert_twins(WARP, access, twins, MISALIGNED_ADDRESS, "misaligned");
    }
}

#[test]
fn a_huge_allocation_takes_offsets_past_32_bits() {
    let _gpu = Gpu::new();
    let huge = allocate(70 << 30);
    let body = "mad.wide.u32 %rd0, %t, 0x80000000, %out; st.global.u32 [%rd0], %t;";
    launch(compile(body).unwrap(), WARP, 0, &[0, huge]).unwrap();
    assert_eq!(download(huge + (62 << 30) - 1, 3).unwrap(), [0xff, 31, 0]);
    assert_eq!(cuMemAlloc_v2(&mut 0, 11 << 30), OUT_OF_MEMORY);
    assert_eq!(get(|free| cuMemGetInfo_v2(free, &mut 0)), 10 << 30);
    assert_eq!((counter("live_device_allocations"), counter("live_device_bytes")), (1, 70 << 30));
}

#[test]
fn addresses_are_high_aligned_and_never_reused() {
    let _gpu = Gpu::new();
    let first = allocate(3);
    ok(cuMemFree_v2(first));
    let second = allocate(3);
    assert!(first >> 48 != 0 && second > first && (first | second).is_multiple_of(256));
    assert_eq!(cuMemFree_v2(first), INVALID_VALUE);
    assert_eq!(cuMemFree_v2(second + 1), INVALID_VALUE);
    launch(compile("ld.global.u16 %h0, [%in];").unwrap(), WARP, 0, &[first, 0]).unwrap();
    assert_fails(check(cuCtxSynchronize()), ILLEGAL_ADDRESS, "freed");
}

#[test]
fn copies_are_checked_at_the_call() {
    let _gpu = Gpu::new();
    let bytes: Vec<_> = (0..10_000_u32).map(|index| (index % 251) as u8).collect();
    let buffer = upload(&bytes);
    assert_fails(download(buffer + 1, 10_000), INVALID_VALUE, "out of bounds");
    assert_fails(check(cuMemcpyDtoDAsync_v2(buffer + 1, buffer, 2, 0)), INVALID_VALUE, "overlap");
    // SAFETY: a device address in place of the host's is refused before it is followed.
    let swapped = unsafe { cuMemcpyHtoD_v2(buffer, allocate(4) as *const u8, 4) };
    assert_fails(check(swapped), INVALID_VALUE, "not host memory");
    ok(cuMemcpyDtoDAsync_v2(buffer + 5000, buffer + 1, 4999, 0));
    assert_eq!(download(buffer + 5000, 4999).unwrap(), bytes[1..5000]);
}

#[test]
fn memory_of_another_device_is_out_of_reach() {
    let gpu = Gpu::new();
    let (kernel, own) = (compile("ld.global.u32 %r0, [%in];").unwrap(), allocate(4));
    ok(cuCtxSetCurrent(gpu.contexts[1]));
    let foreign = allocate(4);
    ok(cuCtxSetCurrent(gpu.contexts[0]));
    assert_fails(download(foreign, 4), INVALID_VALUE, "another device");
    assert_fails(check(cuMemFree_v2(foreign)), INVALID_VALUE, "another device");
    launch(kernel, WARP, 0, &[own, 0]).unwrap();
    ok(cuCtxSynchronize());
    launch(kernel, WARP, 0, &[foreign, 0]).unwrap();
    assert_fails(check(cuCtxSynchronize()), ILLEGAL_ADDRESS, "another device");
}

#[test]
fn pointers_tell_what_they_point_to() {
    let gpu = Gpu::new();
    ok(cuCtxSetCurrent(gpu.contexts[1]));
    let (buffer, pinned) = (allocate(100), get(|start| cuMemHostAlloc(start, 8, 1)));
    let ask = |address, attribute| get(|value| cuPointerGetAttribute(value, attribute, address));
    let answers = [1, 2, 9, 11, 12].map(|attribute| ask(buffer + 99, attribute));
    assert_eq!(answers, [gpu.contexts[1] as u64, 2, 1, buffer, 100]);
    assert_eq!(ask(pinned as u64, 2), 1);
    assert_eq!(cuPointerGetAttribute(&mut 0, 2, buffer + 100), INVALID_VALUE);
}

#[test]
fn pools_exist_only_on_newer_devices_and_their_memory_outlives_them() {
    let _gpu = Gpu::new();
    let on = |device| std::array::from_fn(|i| *[1, 0, 1, device].get(i).unwrap_or(&0));
    assert_eq!(cuMemPoolCreate(&mut 0, &on(1)), NOT_SUPPORTED);
    let pool = get(|pool| cuMemPoolCreate(pool, &on(0)));
    ok(cuMemPoolSetAttribute(pool, 4, &u64::MAX));
    let buffer = get(|address| cuMemAllocFromPoolAsync(address, 4, pool, 0));
    ok(cuMemPoolTrimTo(pool, 0));
    ok(cuMemPoolDestroy(pool));
    assert_eq!(cuMemPoolTrimTo(pool, 0), INVALID_VALUE);
    ok(cuMemsetD8Async(buffer, 9, 4, 0));
    assert_eq!(download(buffer, 4).unwrap(), [9; 4]);
    ok(cuMemFreeAsync(buffer, 0));
    assert_eq!(counter("live_device_allocations"), 0);
}

#[test]
fn parameters_can_be_indexed_within_their_bounds() {
    let access = "mov.u64 %rd0, arguments; ld.param.u64 %rd1, [%rd0+?]; st.global.u32 [%rd1], %t;";
    assert_twins(shape(1, 1), access, ["16", "8"], ILLEGAL_ADDRESS, "out of bounds");
    assert_twins(shape(1, 1), access, ["4", "8"], MISALIGNED_ADDRESS, "misaligned");
}
