//! The C interface on `kDLCUDA` tensors.

use std::ptr::{null, null_mut};
use std::thread;

use monokern::Cpu;

use crate::binding::*;
use crate::fixtures::{product, square, values};
use crate::gpu::{alone, gpu, simulated};
use crate::neighbour::{Buffer, Stream};

const DEVICE_ERROR: i32 = 4;

unsafe extern "C" {
    safe fn monokern_allow_tf32(allowed: i32);
}

macro_rules! succeeds {
    ($call:expr) => {
        assert_eq!(unsafe { $call }, OK, "{}", last_error())
    };
}

#[track_caller]
fn assert_fails(got: i32, status: i32, phrase: &str) {
    assert!(got == status && last_error().contains(phrase), "{got}: {}", last_error());
}

/// The tests' square, in the memory of the stream's GPU.
struct Square {
    buffer: Buffer,
    dl: DLTensor,
}

impl Square {
    fn new(stream: &Stream, ordinal: i32) -> Self {
        let buffer = stream.upload(&values(&square(&Cpu)));
        let dl = DLTensor {
            data: buffer.first().cast(),
            device: [2, ordinal],
            shape: const { &[8, 8] }.as_ptr(),
            ..Array::<f32>::ones(&[8, 8]).dl
        };
        Self { buffer, dl }
    }
}

/// A new stream, which this thread's calls then use.
fn set_new_stream(ordinal: i32) -> Stream {
    let stream = Stream::new(ordinal);
    assert_eq!(monokern_set_stream(stream.raw()), OK);
    stream
}

#[test]
fn a_call_is_queued_on_the_stream_of_the_thread() {
    simulated(&[("MONOKERN_SIM_DEVICES", "sm_60,sm_90")], |simulator| {
        let stream = set_new_stream(1);
        let [x, y] = [(); 2].map(|()| Square::new(&stream, 1));
        let waits = simulator.counter("blocking_calls");
        succeeds!(monokern_linear_forward(&x.dl, &x.dl, null(), &y.dl));
        assert_eq!(simulator.counter("blocking_calls"), waits);
        assert_eq!(stream.download(&y.buffer), product());
        [x, y].into_iter().for_each(|square| stream.free(square.buffer));
        assert_eq!(simulator.counter("live_device_bytes"), 0);
    });
}

#[test]
fn the_default_is_the_legacy_stream() {
    let (gpu, stream) = (gpu(), Stream::new(0));
    let [x, y] = [(); 2].map(|()| Square::new(&stream, 0));
    succeeds!(monokern_linear_forward(&x.dl, &x.dl, null(), &y.dl));
    assert_eq!(values(&y.buffer.view(&gpu, &[8, 8])), product());
}

#[test]
fn a_layer_outlives_its_stream_and_may_be_freed_before_its_calls_run() {
    gpu();
    let (stream, mut layer) = (set_new_stream(0), null_mut());
    let weight = Square::new(&stream, 0);
    succeeds!(monokern_linear_pack(&weight.dl, &weight.dl, null(), &mut layer));
    stream.free(weight.buffer);
    drop(stream);

    let (layer, barrier) = (layer as usize, std::sync::Barrier::new(3));
    let work = || {
        let stream = set_new_stream(0);
        let [x, y] = [(); 2].map(|()| Square::new(&stream, 0));
        let status = unsafe { monokern_layer_forward(layer as Layer, &x.dl, &y.dl) };
        if barrier.wait().is_leader() {
            unsafe { monokern_layer_free(layer as Layer) };
        }
        barrier.wait();
        assert_eq!((status, stream.download(&y.buffer)), (OK, product()), "{}", last_error());
    };
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(monokern_set_stream(null_mut()), OK);
}

#[test]
fn a_layer_runs_in_a_captured_graph() {
    alone(&[], || {
        gpu();
        let (stream, mut layer) = (set_new_stream(0), null_mut());
        let [x, y, z] = [(); 3].map(|()| Square::new(&stream, 0));
        succeeds!(monokern_linear_pack(&x.dl, &x.dl, null(), &mut layer));
        let graph = stream.capture(|| {
            assert_fails(
                unsafe { monokern_linear_pack(&x.dl, &x.dl, null(), &mut null_mut()) },
                UNSUPPORTED,
                "to pack",
            );
            succeeds!(monokern_layer_forward(layer, &x.dl, &y.dl));
            assert_eq!(
                call(c"matmul.forward", &[(c"a", &x.dl), (c"b", &x.dl), (c"y", &z.dl)], c""),
                OK
            );
        });
        assert_eq!(stream.download(&y.buffer), values(&square(&Cpu)));
        stream.launch(graph);
        assert_eq!(stream.download(&y.buffer), product());
        unsafe { monokern_layer_free(layer) };
    });
}

#[test]
fn managed_memory_is_the_gpus_and_pinned_memory_the_hosts() {
    let (gpu, stream) = (gpu(), Stream::new(0));
    let [x, y] = [(); 2].map(|()| Square::new(&stream, 0));
    succeeds!(monokern_linear_forward(&DLTensor { device: [13, 0], ..x.dl }, &x.dl, null(), &y.dl));
    assert_eq!(values(&y.buffer.view(&gpu, &[8, 8])), product());

    let [x, y] = [(); 2].map(|()| Array::<f32>::ones(&[2, 2]));
    succeeds!(monokern_linear_forward(&DLTensor { device: [3, 0], ..x.dl }, &x.dl, null(), &y.dl));
    assert_eq!(y.values(), [2.0; 4]);
}

#[test]
fn tf32_is_the_threads_choice_and_a_layer_keeps_it() {
    // TF32 has 10 bits of fraction.
    let (gpu, stream, value) = (gpu(), Stream::new(0), 1.0 + 1.0 / 4096.0);
    let [x, y] = [(); 2].map(|()| Square::new(&stream, 0));
    let (weight, mut layer) = (stream.upload(&[value; 64]), null_mut());
    let weight = DLTensor { data: weight.first().cast(), ..x.dl };
    let is_rounded = || values(&y.buffer.view(&gpu, &[8, 8])).iter().all(|it| it.fract() == 0.0);
    let has_tf32 = gpu.compute_capability() >= (8, 0);
    monokern_allow_tf32(1);
    succeeds!(monokern_linear_pack(&x.dl, &weight, null(), &mut layer));
    succeeds!(monokern_linear_forward(&x.dl, &weight, null(), &y.dl));
    assert_eq!(is_rounded(), has_tf32);
    monokern_allow_tf32(0);
    succeeds!(monokern_linear_forward(&x.dl, &weight, null(), &y.dl));
    assert!(!is_rounded());
    succeeds!(monokern_layer_forward(layer, &x.dl, &y.dl));
    assert_eq!(is_rounded(), has_tf32);
    unsafe { monokern_layer_free(layer) };
}

#[test]
fn devices_may_not_be_mixed() {
    simulated(&[], |simulator| {
        let forward = |x: &DLTensor, weight: &DLTensor, y: &DLTensor| unsafe {
            monokern_linear_forward(x, weight, null(), y)
        };
        let (host, other) = (Array::<f32>::ones(&[8, 8]), Square::new(&Stream::new(1), 1));
        let [x, y] = [(); 2].map(|()| Square::new(&Stream::new(0), 0).dl);
        assert_fails(forward(&x, &host.dl, &y), INVALID, "weight: expected the device of");
        assert_fails(forward(&x, &x, &other.dl), INVALID, "kDLCUDA 0, got kDLCUDA 1");
        assert_fails(forward(&host.dl, &x, &y), INVALID, "kDLCPU, got kDLCUDA 0");
        assert_fails(forward(&x, &x, &x), INVALID, "overlap");
        assert_fails(forward(&DLTensor { device: [2, -1], ..x }, &x, &y), INVALID, "device_id");
        assert_fails(forward(&DLTensor { device: [2, 7], ..x }, &x, &y), DEVICE_ERROR, "no GPU 7");
        assert_eq!(simulator.counter("launches"), 0);

        let mut layer = null_mut();
        succeeds!(monokern_linear_pack(&x, &x, null(), &mut layer));
        assert_fails(unsafe { monokern_layer_forward(layer, &host.dl, &y) }, INVALID, "x: ");

        let _stream = set_new_stream(1);
        assert_fails(forward(&x, &x, &y), INVALID, "stream: ");
    });
}

#[test]
fn a_failed_jit_is_a_device_error() {
    simulated(&[("MONOKERN_SIM_FAIL", "jit")], |_| {
        let [x, y] = [(); 2].map(|()| Square::new(&Stream::new(0), 0).dl);
        let status = unsafe { monokern_linear_forward(&x, &x, null(), &y) };
        assert_fails(status, DEVICE_ERROR, "the JIT fails");
    });
}
