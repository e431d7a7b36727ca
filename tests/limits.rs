//! When memory runs out, a call returns an error. Each test runs in a process of its own, under a
//! real limit on its address space.
#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
#![expect(unsafe_code, reason = "sets the limit, and calls the C interface")]

#[cfg(feature = "capi")]
#[expect(dead_code, clippy::undocumented_unsafe_blocks, reason = "the C interface's tests own it")]
#[path = "capi/binding.rs"]
mod binding;
#[path = "common/child.rs"]
mod child;

use std::{fs, thread};

use monokern::nn::{self, Context, Layer, Module, Sequential, Stream};
use monokern::runtime::{DynTensor, Op, Value, Workspace};
use monokern::{
    AvgPool, BatchNorm, Conv, Cpu, Epilogue, ErrorKind, Layout, Linear, MaxPool, Relu, Result,
    Scratch, Statistics, Tensor, Unfold, specialize,
};

const RLIMIT_AS: i32 = 9;
/// Allocations up to this size always succeed in these tests. A larger one must be fallible.
const SMALL: usize = 16 << 10;
/// Of 288 KiB in `f32`.
const IMAGE: [usize; 4] = [2, 4, 96, 96];

unsafe extern "C" {
    safe fn getrlimit(resource: i32, limits: &mut [u64; 2]) -> i32;
    safe fn setrlimit(resource: i32, limits: &[u64; 2]) -> i32;
}

/// Calls `body` in a process of its own.
fn isolated(body: fn() -> Result<()>) {
    // The allocator must keep no address space in reserve.
    let environment = [
        ("MALLOC_ARENA_MAX", "1"),
        ("MALLOC_TOP_PAD_", "0"),
        ("MALLOC_TRIM_THRESHOLD_", "0"),
        ("MALLOC_MMAP_THRESHOLD_", &(2 * SMALL).to_string()),
    ];
    child::in_child(&environment, || {
        // Holes in the heap, which serve small allocations whatever the limit.
        let mut pins = Vec::from_iter((0..64).map(|_| Some(vec![1u8; SMALL])));
        pins.iter_mut().step_by(2).for_each(|hole| *hole = None);
        Cpu::set_num_threads(1);
        // The main thread's stack would need address space to grow.
        thread::Builder::new().stack_size(16 << 20).spawn(body).unwrap().join().unwrap().unwrap();
        std::hint::black_box(pins);
    });
}

/// A number in the process's status.
fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Calls `work` with only `room` bytes of address space left.
fn with_room<R>(room: usize, work: impl FnOnce() -> R) -> R {
    let mut old = [0; 2];
    assert_eq!(getrlimit(RLIMIT_AS, &mut old), 0);
    assert_eq!(setrlimit(RLIMIT_AS, &[(status("VmSize:") * 1024 + room) as u64, old[1]]), 0);
    let result = work();
    assert_eq!(setrlimit(RLIMIT_AS, &old), 0);
    result
}

/// Gives `call` more and more room, so that its allocations fail in turn, until it succeeds.
#[track_caller]
fn squeezed<R>(mut call: impl FnMut() -> Result<R>) -> R {
    let mut room = 0;
    loop {
        match with_room(room, &mut call) {
            Ok(result) => {
                assert!(room > 0, "it never ran out of memory");
                return result;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
        }
        room += (room / 8).max(2 * SMALL);
        assert!(room < 1 << 30, "it never succeeded");
    }
}

/// The same, for a call that must then give what it gives with no limit.
#[track_caller]
fn recovers<R: PartialEq>(mut call: impl FnMut() -> Result<R>) {
    assert!(squeezed(&mut call) == call().unwrap());
}

fn ramp(shape: &[usize]) -> Result<Tensor<f32>> {
    Tensor::from_fn(shape, |i| (i % 7) as f32 - 3.0)
}

fn small_net() -> Sequential<f32> {
    Sequential::new()
        .then(nn::Conv2d::new(4, 4, 1))
        .then(nn::BatchNorm2d::new(4))
        .then(nn::Relu::new())
}

#[test]
fn tensors_and_copies() {
    isolated(|| {
        let x = ramp(&IMAGE)?;
        recovers(|| Tensor::<f32>::zeros(&IMAGE));
        recovers(|| ramp(&IMAGE));
        recovers(|| x.to_vec());
        recovers(|| x.to_channels_last());
        recovers(|| x.cast::<f64>());
        let largest = Tensor::<f64>::zeros(&[isize::MAX as usize / 8]);
        assert_eq!(largest.unwrap_err().kind(), ErrorKind::OutOfMemory);
        Ok(())
    });
}

#[test]
fn one_call_functions() {
    isolated(|| {
        let (x, weight, conv) = (ramp(&IMAGE)?, ramp(&[4, 4, 3, 3])?, Conv::new().padding(1));
        recovers(|| conv.forward(&x, &weight, None));
        recovers(|| conv.backward_input(&x, &weight, &IMAGE));
        let (rows, dy) = (ramp(&[2, 256])?, ramp(&[2, 256])?);
        recovers(|| Linear::new().backward_params(&rows, &dy, &[256, 256]));
        recovers(|| BatchNorm::new().forward(&x, None, None, Statistics::batch()));
        recovers(|| Relu::new().forward(&x));
        recovers(|| AvgPool::new(2).stride(1).forward(&x));
        recovers(|| MaxPool::new(2).stride(1).forward(&x));
        recovers(|| Unfold::new(2).im2col(&x));
        Ok(())
    });
}

#[test]
fn a_call_that_fails_has_written_nothing() {
    isolated(|| {
        let (x, weight) = (ramp(&[1, 64, 8, 8])?, ramp(&[64, 64, 3, 3])?);
        let mut y = Tensor::full(&[1, 64, 6, 6], 0.5)?;
        squeezed(|| {
            assert!(y.iter().all(|value| value == 0.5));
            Conv::new().forward_into(&x, &weight, None, &mut y)
        });
        assert!(y == Conv::new().forward(&x, &weight, None)?);
        Ok(())
    });
}

#[test]
fn the_tables_of_plans() {
    isolated(|| {
        // The first has many taps, and the second a phase of its input gradient for each.
        for (conv, kernel) in [(Conv::new().dilation(2), 128), (Conv::new().stride(32), 32)] {
            let (x, weight) = (Layout::row_major(&[1, 16, 300, 300])?, [16, 16, kernel, kernel]);
            let y = Layout::row_major(&conv.output_shape(x.shape(), &weight)?)?;
            let weight = Layout::row_major(&weight)?;
            recovers(|| {
                let forward = conv.plan_forward::<f32, _>(&Cpu, &x, &weight, &y)?;
                let input = conv.plan_backward_input::<f32, _>(&Cpu, &y, &weight, &x)?;
                let params = conv.plan_backward_params::<f32, _>(&Cpu, &x, &y, &weight)?;
                Ok([forward.scratch_size(1), input.scratch_size(1), params.scratch_size(1)])
            });
        }
        Ok(())
    });
}

#[test]
fn scratch_is_all_that_a_run_needs() {
    isolated(|| {
        let (x, weight, conv) = (ramp(&[1, 64, 8, 8])?, ramp(&[64, 64, 3, 3])?, Conv::new());
        let expected = conv.forward(&x, &weight, None)?;
        let mut y = Tensor::zeros(expected.shape())?;
        let plan = conv.plan_forward(&Cpu, x.layout(), weight.layout(), y.layout())?;
        let mut scratch = squeezed(|| plan.scratch());
        with_room(0, || plan.run(&x, &weight, None, &Epilogue::new(), &mut y, &mut scratch))?;
        assert!(y == expected);
        assert_eq!(Scratch::new(usize::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
        Ok(())
    });
}

#[test]
fn packed_and_specialized_layers() {
    specialize! {
        struct Fixed = Conv<f32>(x: [2, 4, 96, 96], weight: [4, 4, 3, 3]).padding(1);
    }
    isolated(|| {
        let (x, weight) = (ramp(&[1, 64, 8, 8])?, ramp(&[64, 64, 3, 3])?);
        recovers(|| Conv::new().pack(x.layout(), &weight, None)?.forward(&x));
        let weight = ramp(&Fixed::WEIGHT_SHAPE)?;
        squeezed(|| Fixed::new(&weight, None));
        Ok(())
    });
}

#[test]
fn modules() {
    isolated(|| {
        let mut wide = nn::Linear::<f32>::new(256, 256);
        squeezed(|| {
            assert!(wide.parameters().iter().all(|(_, parameter)| parameter.value().is_err()));
            wide.initialize(&Cpu, 0)
        });
        let (state, rows) = (squeezed(|| wide.state()), ramp(&[32, 256])?);
        squeezed(|| wide.load_state(&Cpu, &state));
        _ = squeezed(|| wide.to_packed(&rows));
        assert!(wide.state()?.get::<f32>("weight")? == squeezed(|| state.get("weight")));

        let (mut net, x) = (small_net(), ramp(&IMAGE)?);
        net.initialize(&Cpu, 0)?;
        recovers(|| {
            Context::new(&Cpu).record(|cx| {
                let y = net.forward(cx.input(&x)?, cx)?;
                net.backward(y, cx)?.to_tensor()
            })
        });
        Ok(())
    });
}

#[test]
fn streams() {
    isolated(|| {
        let (mut filter, chunk) = (nn::Conv1d::<f32>::new(2, 2, 3), ramp(&[1, 2, 20_000])?);
        filter.initialize(&Cpu, 0)?;
        recovers(|| Stream::new(&Cpu).push(&filter, &chunk)?.to_tensor());
        Ok(())
    });
}

#[test]
fn workspaces() {
    isolated(|| {
        let (workspace, x) = (Workspace::new(), DynTensor::from(ramp(&IMAGE)?));
        squeezed(|| workspace.feed("x", &x));
        workspace.feed("weight", ramp(&[4, 4, 1, 1])?)?;
        let conv = Op::new("conv.forward").blob("x", "x").blob("weight", "weight").blob("y", "h");
        let net = [conv, Op::new("relu.forward").blob("x", "h").blob("y", "y")];
        with_room(0, || workspace.create_net("net", net))?;
        squeezed(|| workspace.run_net("net"));
        let Value::Tensor(y) = squeezed(|| workspace.fetch("y")) else { panic!("not a tensor") };
        let h = Conv::new().forward(&*ramp(&IMAGE)?, &*ramp(&[4, 4, 1, 1])?, None)?;
        assert!(squeezed(|| y.to_host()) == Relu::new().forward(&h)?);
        Ok(())
    });
}

#[test]
fn without_room_for_threads_the_caller_works_alone() {
    isolated(|| {
        let (x, mut y, alone) = (ramp(&[1 << 18])?, Tensor::zeros(&[1 << 18])?, status("Threads:"));
        let expected = Relu::new().forward(&x)?;
        Cpu::set_num_threads(2);
        // Around the size of a stack, a thread could start and then find nothing left.
        for room in (2032 << 10..2112 << 10).step_by(4 << 10) {
            with_room(room, || Relu::new().forward_into(&x, &mut y))?;
            assert!(y == expected && status("Threads:") == alone);
        }
        Relu::new().forward_into(&x, &mut y)?;
        assert_eq!(status("Threads:"), alone + 1);
        Ok(())
    });
}

#[cfg(feature = "safetensors")]
mod checkpoints {
    use super::*;
    use monokern::nn::State;

    #[test]
    fn large_tensors_are_never_held_twice() {
        isolated(|| {
            let (folder, mut state) = (tempfile::tempdir().unwrap(), State::new());
            let (path, weight) = (folder.path().join("model"), ramp(&[1 << 18])?);
            squeezed(|| state.insert("weight", &weight));
            with_room(0, || state.write(&path))?;
            let bytes = squeezed(|| state.to_bytes());
            assert!(squeezed(|| State::from_bytes(&bytes)).get("weight")? == weight);
            squeezed(|| State::read(&path));
            assert!(
                with_room(bytes.len() * 5 / 4, || State::read(&path))?.get("weight")? == weight
            );
            Ok(())
        });
    }

    #[test]
    fn many_small_tensors() {
        isolated(|| {
            let (folder, mut state) = (tempfile::tempdir().unwrap(), State::new());
            let (path, one) = (folder.path().join("model"), ramp(&[1])?);
            (0..5000).try_for_each(|i| state.insert(format!("layer.{i}"), &one))?;
            squeezed(|| {
                assert!(!path.exists());
                state.write(&path)
            });
            assert!(squeezed(|| State::read(&path)).names().eq(state.names()));
            Ok(())
        });
    }

    #[test]
    fn headers_that_swell_when_they_are_parsed() {
        isolated(|| {
            for filler in ["0", "[[[[0]]]]", r#"{"":{"":0}}"#] {
                let unknown = vec![filler; 20_000].join(",");
                let json = format!(
                    r#"{{"w":{{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":[{unknown}]}}}}"#
                );
                let file = [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat();
                assert!(squeezed(|| State::from_bytes(&file)).names().eq(["w"]));
            }
            Ok(())
        });
    }

    #[test]
    fn a_file_with_no_end_is_refused_by_its_start() {
        isolated(|| {
            let error = with_room(0, || State::read("/dev/zero")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Format);
            Ok(())
        });
    }
}

#[cfg(feature = "capi")]
#[test]
fn the_c_interface() {
    use binding::*;
    use std::ptr::{null, null_mut};

    isolated(|| {
        let [x, weight, y] =
            [[1, 128, 130], [128, 128, 3], [1, 128, 128]].map(|it| Array::<f32>::ones(&it));
        let mut layer = null_mut();
        // SAFETY: the arguments are alive.
        let mut pack =
            || unsafe { monokern_conv_pack(&PLAIN, &x.dl, &weight.dl, null(), &mut layer) };
        assert_eq!(with_room(0, &mut pack), OUT_OF_MEMORY);
        assert!(last_error().contains("out of memory"));
        assert_eq!(pack(), OK);
        // SAFETY: as above.
        let forward = || unsafe { monokern_conv_forward(&PLAIN, &x.dl, &weight.dl, null(), &y.dl) };
        assert_eq!(with_room(0, forward), OUT_OF_MEMORY);
        assert!(y.values().iter().all(|&value| value == 1.0));
        assert_eq!(forward(), OK);
        assert!(y.values().iter().all(|&value| value == 384.0));
        // SAFETY: the layer is alive, and is not used again.
        unsafe { monokern_layer_free(layer) };
        Ok(())
    });
}
