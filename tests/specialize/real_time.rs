//! Passes allocate nothing, and fit a small stack.
#![expect(unsafe_code, reason = "a global allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;

use monokern::{ParamGrads, Result, Tensor, f16, specialize};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Unoptimized kernels have far larger frames.
const STACK_BYTES: usize = if cfg!(debug_assertions) { 256 << 10 } else { 32 << 10 };

/// Counts the allocations of `calls` on a new thread. Starting another thread would allocate.
fn allocations(calls: impl FnOnce() -> Result<()> + Send) -> usize {
    let count = || {
        let before = ALLOCATIONS.get();
        calls().unwrap();
        ALLOCATIONS.get() - before
    };
    let builder = thread::Builder::new().stack_size(STACK_BYTES);
    thread::scope(|scope| builder.spawn_scoped(scope, count).unwrap().join().unwrap())
}

specialize! {
    struct Block = Conv<f16>(x: [2, 16, 24, 24], weight: [32, 16, 3, 3]).padding(1);
    struct Norm = BatchNorm<f32>(x: Block::Y_SHAPE).training(true);
}

#[test]
fn a_convolution_allocates_nothing() -> Result<()> {
    let (mut weight, mut bias) = (Tensor::zeros(&Block::WEIGHT_SHAPE)?, Tensor::zeros(&[32])?);
    let mut layer = Block::new(&weight, None)?;
    let (mut x, mut y) = ([f16::ONE; Block::X_LEN], [f16::ONE; Block::Y_LEN]);
    let count = allocations(|| {
        layer.forward(&x, &mut y);
        layer.backward_input(&y, &mut x);
        layer.backward_params(&x, &y, ParamGrads::new().weight(&mut weight).bias(&mut bias))?;
        layer.set_weights(&weight, Some(&bias))
    });
    assert_eq!(count, 0);
    Ok(())
}

#[test]
fn a_batch_norm_allocates_nothing() -> Result<()> {
    let (mut weight, mut bias) = (Tensor::zeros(&[32])?, Tensor::zeros(&[32])?);
    let (mut layer, mut twin) = (Norm::new(None, None)?, Norm::new(None, None)?);
    let [x, mut y, mut dx] = [(); 3].map(|()| Box::new([1.0; Norm::X_LEN]));
    let count = allocations(|| {
        layer.forward(&x, &mut y);
        layer.backward(&x, &y, ParamGrads::new().weight(&mut weight).bias(&mut bias), &mut dx)?;
        layer.set_weights(Some(&weight), Some(&bias))?;
        twin.set_running(&layer.running_mean(), &layer.running_var())
    });
    assert_eq!(count, 0);
    Ok(())
}
