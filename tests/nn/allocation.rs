//! A steady run allocates no buffers, and nothing that is kept grows without bound.
#![expect(unsafe_code, reason = "a global allocator")]

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;

use monokern::nn::*;
use monokern::{Cpu, Element, Result, bf16};

use crate::packing::small_resnet;
use crate::support::{noise, trained};
use crate::zoo::zoo;

/// What one thread has allocated. Other tests run beside these.
#[derive(Clone, Copy)]
struct Usage {
    largest: usize,
    held: isize,
}

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(Usage { largest: 0, held: 0 }) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        let (Usage { largest, held }, size) = (USAGE.get(), layout.size());
        USAGE.set(Usage { largest: largest.max(size), held: held + size as isize });
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: alloc::Layout) {
        USAGE.set(Usage { held: USAGE.get().held - layout.size() as isize, ..USAGE.get() });
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// What `runs` calls allocate after `warm_ups` others, in a pool that has only the calling thread.
fn steady_usage(
    warm_ups: usize,
    runs: usize,
    mut call: impl FnMut(usize) -> Result<()> + Send,
) -> Usage {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        (0..warm_ups).try_for_each(&mut call).unwrap();
        USAGE.set(Usage { largest: 0, held: 0 });
        (warm_ups..warm_ups + runs).try_for_each(call).unwrap();
        USAGE.get()
    })
}

fn check_inference<T: Element>() -> Result<()> {
    for (name, net, shape) in
        zoo::<T, Cpu>().into_iter().chain([("resnet", small_resnet(), &[2, 3, 20, 20][..])])
    {
        let (x, mut cx) = (noise(shape, 0), Context::new(&Cpu));
        let plain = trained(net, &x);
        for net in [plain.to_packed(&x)?, plain] {
            let usage = steady_usage(3, 2, |_| net.forward(cx.input(&x)?, &mut cx).map(drop));
            assert_eq!(usage.largest, 0, "{name}");
        }
    }
    Ok(())
}

#[test]
fn inference_allocates_nothing() -> Result<()> {
    check_inference::<f32>()?;
    check_inference::<bf16>()
}

#[test]
fn packing_keeps_one_more_copy_of_the_weights() {
    let conv = |inputs, kernel| Conv2d::new(inputs, 256, kernel).padding(kernel / 2).bias(false);
    let net =
        [(3, 7), (256, 3), (256, 1), (256, 3)].into_iter().fold(Sequential::new(), |net, it| {
            net.then(conv(it.0, it.1)).then(BatchNorm2d::new(256)).then(Relu::new())
        });
    let (x, weights) = (noise::<f32>(&[1, 3, 14, 14], 0), 4 * 256 * (3 * 49 + 256 * 19));
    let (net, mut packed) = (trained(net, &x), None);
    let usage = steady_usage(1, 1, |turn| {
        // The first turn leaves the thread with its own buffers.
        packed = Some(net.to_packed(&x)?).filter(|_| turn == 1);
        Ok(())
    });
    assert!(usage.held > weights && usage.held < weights + weights / 10, "{}", usage.held);
}

#[test]
fn a_stream_allocates_nothing() -> Result<()> {
    let (chunk, mut stream) = (noise::<f32>(&[1, 2, 12], 0), Stream::new(&Cpu));
    let net = Sequential::new()
        .then(Conv1d::new(2, 4, 5).stride(2).padding(2))
        .then(Residual::new(Sequential::new().then(Conv1d::new(4, 4, 3).padding(1))))
        .then(ConvTranspose1d::new(4, 1, 4).stride(2).padding(1));
    let net = trained(net, &chunk).to_packed(&chunk)?;
    assert_eq!(steady_usage(8, 20, |_| stream.push(&net, &chunk).map(drop)).largest, 0);
    Ok(())
}

#[test]
fn a_training_step_allocates_only_the_names_of_the_parameters() {
    let (x, mut cx) = (noise::<f32>(&[2, 3, 20, 20], 0), Context::new(&Cpu));
    let mut net = trained(small_resnet(), &x);
    net.train();
    let usage = steady_usage(4, 3, |_| {
        cx.record(|cx| net.backward(net.forward(cx.input(&x)?, cx)?, cx))?;
        // A forward pass that gets no backward pass leaves nothing behind.
        cx.record(|cx| net.forward(cx.input(&x)?, cx))?;
        net.zero_grad();
        Ok(())
    });
    // The least of the activations has 12,800 bytes, and a weight's gradient 9,216.
    assert!(usage.largest < 4096 && usage.held == 0, "{} and {}", usage.largest, usage.held);
}

#[test]
fn ever_new_shapes_do_not_pile_up() -> Result<()> {
    let (x, mut cx) = (noise::<f32>(&[1, 2, 2000], 0), Context::new(&Cpu));
    let plain = trained(Conv1d::new(2, 2, 3), &x);
    for net in [plain.to_packed(&x)?, plain] {
        // Each length is new, and they come in no order.
        let usage = steady_usage(50, 300, |turn| {
            let x = x.view().slice(2, 0..1000 + turn * 37 % 1000)?;
            net.forward(cx.input(&x)?, &mut cx).map(drop)
        });
        assert!(usage.held < 32_000, "{} more bytes are held", usage.held);
    }
    Ok(())
}

#[test]
fn a_small_result_that_is_kept_pins_no_large_buffer() {
    let (x, mut cx) = (noise::<f32>(&[1, 4, 5000], 0), Context::<f32>::new(&Cpu));
    let net = Sequential::new().then(MaxPool1d::new(1)).then(GlobalAvgPool::new());
    let mut kept = Vec::with_capacity(30);
    let usage = steady_usage(3, 20, |_| net.forward(cx.input(&x)?, &mut cx).map(|y| kept.push(y)));
    assert!(usage.held < 20_000, "{} more bytes are held", usage.held);
}

/// The bytes that a new context has allocated by the end of a step, in activations of the input's size.
fn activations_in_a_step(
    step: impl Fn(Activation<f32>, &mut Context<f32>) -> Result<()> + Sync,
) -> isize {
    let (x, mut kept) = (noise::<f32>(&[4096, 16], 0), Vec::new());
    let usage = steady_usage(1, 1, |_| {
        let mut cx = Context::new(&Cpu);
        cx.record(|cx| step(cx.constant(&x)?, cx)).map(|()| kept.push(cx))
    });
    usage.held / (4 * 4096 * 16)
}

#[test]
fn only_what_a_gradient_needs_is_saved_and_only_until_then() {
    let deep = |learns: fn(usize) -> bool| {
        let mut net = Sequential::from_iter(
            (0..20).map(|_| Sequential::new().then(Linear::new(16, 16)).then(Relu::new())),
        );
        net.initialize(&Cpu, 0).unwrap();
        net.parameters_mut()
            .into_iter()
            .enumerate()
            .for_each(|(i, (_, it))| it.set_trainable(learns(i)));
        activations_in_a_step(|x, cx| {
            let mut net = net.clone();
            // The second pass finds the first one's buffers free.
            (0..2).try_for_each(|_| {
                let loss = net.forward(x.clone(), cx)?.sum()?;
                cx.backward(&loss, &mut net)
            })
        })
    };
    let (all, head) = (deep(|_| true), deep(|i| i >= 38));
    assert!((20..=24).contains(&all) && head <= 5, "{all} and {head}");
}
