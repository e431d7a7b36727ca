//! What may and may not be done while a stream captures a graph.

use crate::cuda::*;
use crate::gpu::*;
use crate::streams::{order, record, two_streams};

const UNSUPPORTED: i32 = 900;
const INVALIDATED: i32 = 901;
const UNJOINED: i32 = 904;
const ISOLATION: i32 = 905;
const IMPLICIT: i32 = 906;
const CAPTURED_EVENT: i32 = 907;

fn launch_captured(stream: Handle) -> Outcome {
    let graph = get(|graph| cuStreamEndCapture(stream, graph));
    check(cuGraphLaunch(get(|it| cuGraphInstantiateWithFlags(it, graph, 0)), stream))?;
    check(cuStreamSynchronize(stream))
}

#[test]
fn captured_work_runs_only_when_its_graph_does() {
    let _gpu = Gpu::new();
    let ([origin, fork], buffer) = (two_streams(), upload(&[1, 2]));
    ok(cuStreamBeginCapture_v2(origin, 0));
    let temporary = get(|address| cuMemAllocAsync(address, 1, origin));
    order(origin, fork);
    ok(cuMemsetD8Async(temporary, 7, 1, fork));
    order(fork, origin);
    ok(cuMemcpyDtoDAsync_v2(buffer, temporary, 1, origin));
    ok(cuMemFreeAsync(temporary, origin));
    assert_eq!((get(|it| cuStreamIsCapturing(fork, it)), counter("queued_operations")), (1, 0));
    launch_captured(origin).unwrap();
    assert_eq!(download(buffer, 2).unwrap(), [7, 2]);
    assert_eq!(get(|it| cuStreamIsCapturing(fork, it)), 0);
}

#[test]
fn a_forbidden_call_fails_the_capture_too() {
    let _gpu = Gpu::new();
    let (stream, other) = (get(|stream| cuStreamCreate(stream, 0)), two_streams()[0]);
    let (earlier, pooled) = (record(other), get(|address| cuMemAllocAsync(address, 1, stream)));
    let cases: [(&dyn Fn() -> i32, i32, &str); 7] = [
        (&|| cuStreamWaitEvent(stream, earlier, 0), ISOLATION, "outside its capture"),
        (&|| cuStreamSynchronize(stream), UNSUPPORTED, "a capturing stream"),
        (&|| cuEventQuery(record(stream)), CAPTURED_EVENT, "a captured event"),
        (&|| cuStreamSynchronize(other), UNSUPPORTED, "relaxed"),
        (&|| cuMemAlloc_v2(&mut 0, 1), UNSUPPORTED, "relaxed"),
        (&|| cuMemsetD8Async(pooled, 0, 1, 0), IMPLICIT, "legacy stream"),
        (&|| cuMemFreeAsync(pooled, stream), INVALID_VALUE, "did not allocate"),
    ];
    for (call, status, cause) in cases {
        ok(cuStreamBeginCapture_v2(stream, 0));
        assert_fails(check(call()), status, cause);
        assert_eq!(cuStreamEndCapture(stream, &mut 0), INVALIDATED, "{cause}");
    }
    ok(cuMemFreeAsync(pooled, stream));
}

#[test]
fn a_relaxed_thread_may_wait_for_other_streams() {
    let (_gpu, mut mode) = (Gpu::new(), 2);
    let [stream, other] = two_streams();
    ok(cuStreamBeginCapture_v2(stream, 0));
    ok(cuThreadExchangeStreamCaptureMode(&mut mode));
    ok(cuStreamSynchronize(other));
    ok(cuThreadExchangeStreamCaptureMode(&mut mode));
    assert_eq!(mode, 2);
    launch_captured(stream).unwrap();
}

#[test]
fn a_fork_must_be_joined() {
    let _gpu = Gpu::new();
    let ([origin, fork], buffer) = (two_streams(), allocate(1));
    ok(cuStreamBeginCapture_v2(origin, 0));
    order(origin, fork);
    ok(cuMemsetD8Async(buffer, 0, 1, fork));
    assert_fails(check(cuStreamEndCapture(origin, &mut 0)), UNJOINED, "not joined");
}

#[test]
fn a_graph_may_not_outlive_its_memory() {
    let _gpu = Gpu::new();
    let ([stream, _], buffer) = (two_streams(), allocate(1));
    ok(cuStreamBeginCapture_v2(stream, 2));
    ok(cuMemsetD8Async(buffer, 0, 1, stream));
    ok(cuMemFree_v2(buffer));
    assert_fails(launch_captured(stream), INVALID_VALUE, "has been freed");
}
