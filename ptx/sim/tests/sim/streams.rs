//! Queued work: when it runs, and what needs an order.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

const IN_USE: &str = "freed while queued work still uses it";
const RACE: &str = "race between streams";
const COPY_WORDS: &str = "ld.global.u32 %r0, [%in_t]; st.global.u32 [%out_t], %r0;";

pub fn two_streams() -> [Handle; 2] {
    [(); 2].map(|()| get(|stream| cuStreamCreate(stream, 1)))
}

pub fn record(stream: Handle) -> Handle {
    let event = get(|event| cuEventCreate(event, 2));
    ok(cuEventRecord(event, stream));
    event
}

pub fn order(first: Handle, then: Handle) {
    let event = record(first);
    ok(cuStreamWaitEvent(then, event, 0));
    ok(cuEventDestroy_v2(event));
}

#[test]
fn a_wait_runs_only_what_it_needs_and_a_query_nothing() {
    let _gpu = Gpu::new();
    let ([first, second], buffer) = (two_streams(), allocate(3));
    let waits = counter("blocking_calls");
    ok(cuMemsetD8Async(buffer, 1, 1, first));
    let event = record(first);
    ok(cuMemsetD8Async(buffer + 1, 2, 1, first));
    ok(cuMemsetD8Async(buffer + 2, 3, 1, second));
    assert_eq!([cuEventQuery(event), cuStreamQuery(first)], [NOT_READY; 2]);
    assert_eq!([counter("queued_operations"), counter("blocking_calls")], [3, waits]);
    ok(cuEventSynchronize(event));
    assert_eq!([cuEventQuery(event), cuStreamQuery(first)], [0, NOT_READY]);
    ok(cuStreamSynchronize(second));
    assert_eq!([counter("queued_operations"), counter("blocking_calls")], [1, waits + 2]);
    ok(cuStreamDestroy_v2(first));
    ok(cuCtxSynchronize());
    assert_eq!(download(buffer, 3).unwrap(), [1, 2, 3]);
}

#[test]
fn a_copy_touches_host_memory_only_when_it_runs() {
    let _gpu = Gpu::new();
    let (buffer, host) = (allocate(1), get(|start| cuMemAllocHost_v2(start, 2)));
    // SAFETY: `host` has two bytes, and lives until the context is destroyed.
    unsafe {
        host.write_bytes(0, 2);
        ok(cuMemcpyHtoDAsync_v2(buffer, host, 1, 0));
        ok(cuMemcpyDtoHAsync_v2(host.add(1), buffer, 1, 0));
        host.write(7);
        assert_eq!(host.add(1).read(), 0);
        ok(cuStreamSynchronize(0));
        assert_eq!(host.add(1).read(), 7);
    }
}

#[test]
fn freeing_memory_that_queued_work_uses_is_a_fault() {
    let _gpu = Gpu::new();
    let (input, output) = (upload(&[0; 128]), allocate(128));
    let host = get(|start| cuMemAllocHost_v2(start, 128));
    launch(compile(COPY_WORDS).unwrap(), WARP, 0, &[input, output]).unwrap();
    // SAFETY: `host` has this length, and is not freed before the copy has run.
    ok(unsafe { cuMemcpyDtoHAsync_v2(host, output, 128, 0) });
    assert_fails(check(cuMemFree_v2(input)), INVALID_VALUE, "still uses it: kernel test");
    assert_fails(check(cuMemFreeHost(host)), INVALID_VALUE, IN_USE);
    assert_eq!(counter("live_pinned_bytes"), 128);
    ok(cuCtxSynchronize());
    assert_eq!([cuMemFree_v2(input), cuMemFreeHost(host)], [0; 2]);
    assert_eq!(counter("live_pinned_bytes"), 0);
}

#[test]
fn pooled_memory_is_used_between_its_allocation_and_its_free() {
    let _gpu = Gpu::new();
    let [owner, user] = two_streams();
    let buffer = get(|address| cuMemAllocAsync(address, 4, owner));
    let fill = || check(cuMemsetD8Async(buffer, 0, 4, user));
    assert_fails(fill(), INVALID_VALUE, "no order after its allocation");
    order(owner, user);
    fill().unwrap();
    assert_fails(check(cuMemFreeAsync(buffer, owner)), INVALID_VALUE, IN_USE);
    order(user, owner);
    ok(cuMemFreeAsync(buffer, owner));
    assert_fails(fill(), INVALID_VALUE, "freed");
    ok(cuStreamSynchronize(owner));
    assert_eq!(counter("queued_operations"), 0);
}

/// Copies words out of one buffer on one stream and overwrites them on another.
fn read_and_overwrite(between: fn([Handle; 2]), wait_first: usize) -> Outcome {
    let _gpu = Gpu::new();
    let (streams, input, output) = (two_streams(), upload(&[0; 128]), allocate(128));
    launch(compile(COPY_WORDS)?, WARP, streams[0], &[input, output])?;
    between(streams);
    ok(cuMemsetD8Async(input + 127, 1, 1, streams[1]));
    check(cuStreamSynchronize(streams[wait_first]))?;
    check(cuStreamSynchronize(streams[1 - wait_first]))
}

#[test]
fn streams_that_share_bytes_need_an_order_whichever_runs_first() {
    for wait_first in 0..2 {
        assert_fails(read_and_overwrite(|_| (), wait_first), LAUNCH_FAILED, RACE);
        let backwards = read_and_overwrite(|[first, second]| order(second, first), wait_first);
        assert_fails(backwards, LAUNCH_FAILED, RACE);
        read_and_overwrite(|[first, second]| order(first, second), wait_first).unwrap();
        read_and_overwrite(|[first, _]| ok(cuStreamSynchronize(first)), wait_first).unwrap();
        let through_a_third = |[first, second]: [Handle; 2]| {
            order(first, 0);
            order(0, second);
        };
        read_and_overwrite(through_a_third, wait_first).unwrap();
    }
}

#[test]
fn streams_may_read_together_and_write_interleaved_views() {
    let write_at = |offsets: [u64; 2]| {
        let _gpu = Gpu::new();
        let (input, output) = (upload(&[0; 128]), allocate(256));
        let body = "ld.global.u32 %r0, [%in_t]; mad.wide.u32 %rd0, %t, 8, %out;
            st.global.u32 [%rd0], %r0;";
        for (stream, offset) in two_streams().into_iter().zip(offsets) {
            launch(compile(body)?, WARP, stream, &[input, output + offset])?;
        }
        check(cuCtxSynchronize())
    };
    assert_fails(write_at([4, 4]), LAUNCH_FAILED, RACE);
    write_at([0, 4]).unwrap();
}

#[test]
fn the_legacy_stream_is_ordered_against_blocking_streams_only() {
    let fill_twice = |flags, legacy_first: bool| {
        let _gpu = Gpu::new();
        let (stream, buffer) = (get(|stream| cuStreamCreate(stream, flags)), allocate(1));
        let streams = if legacy_first { [1, stream] } else { [stream, 0] };
        ok(cuMemsetD8Async(buffer, 1, 1, streams[0]));
        ok(cuMemsetD8Async(buffer, 2, 1, streams[1]));
        check(cuStreamSynchronize(streams[1]))?;
        check(cuCtxSynchronize())?;
        download(buffer, 1)
    };
    for legacy_first in [false, true] {
        assert_eq!(fill_twice(0, legacy_first).unwrap(), [2]);
        assert_fails(fill_twice(1, legacy_first), LAUNCH_FAILED, RACE);
    }
}

#[test]
fn many_host_threads_share_one_context() {
    let gpu = Gpu::new();
    let (kernel, context) = (compile(COPY_WORDS).unwrap(), gpu.contexts[0]);
    std::thread::scope(|scope| {
        for value in 0..8 {
            scope.spawn(move || {
                ok(cuCtxSetCurrent(context));
                for _ in 0..50 {
                    let ([stream, _], output) = (two_streams(), allocate(128));
                    launch(kernel, WARP, stream, &[upload(&[value; 128]), output]).unwrap();
                    ok(cuStreamSynchronize(stream));
                    assert_eq!(download(output, 128).unwrap(), [value; 128]);
                }
            });
        }
    });
}
