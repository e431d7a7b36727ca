//! Running a plan, or an operation that needs none, allocates no buffers, and packing few.
//!
//! The counts and the thread limit belong to the whole process, so this file has one test.
#![expect(unsafe_code, reason = "a global allocator")]

use std::alloc::{self, GlobalAlloc, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use monokern::{
    Add, AvgPool, BatchNorm, Conv, Cpu, Element, Epilogue, Layout, Linear, MaxPool, PRelu,
    ParamGrads, Quantization, QuantizedEpilogue, Relu, Result, SavedStatistics, Statistics, Tensor,
    bf16,
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: alloc::Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// What a call may allocate on average, and how that is measured.
#[derive(Clone, Copy)]
struct Budget {
    threads: usize,
    warm_ups: usize,
    runs: usize,
    allocations: usize,
    bytes: usize,
}

const NOTHING: Budget = Budget { threads: 1, warm_ups: 0, runs: 1, allocations: 0, bytes: 0 };
/// Rayon's queues also grow by a block now and then, which the average absorbs.
const JOB_RECORDS: Budget =
    Budget { threads: 2, warm_ups: 2, runs: 8, allocations: 8, bytes: 2048 };

struct Meter {
    budget: Budget,
    dense: fn(&[usize]) -> Result<Layout>,
}

impl Meter {
    fn tensor<T: Element>(&self, shape: &[usize]) -> Result<Tensor<T>> {
        Tensor::zeros_on(&Cpu, (self.dense)(shape)?)
    }

    #[track_caller]
    fn measure(&self, subject: &dyn std::fmt::Debug, mut call: impl FnMut() -> Result<()>) {
        let Budget { threads, warm_ups, runs, allocations, bytes } = self.budget;
        let mut repeat = |count| (0..count).try_for_each(|_| call()).unwrap();
        repeat(warm_ups);
        let mut used = (0, 0);
        // On a busy machine each helper may first arrive, and allocate its arena, after the warm-up.
        let is_within = (0..2 * threads - 1).any(|_| {
            ALLOCATIONS.store(0, Relaxed);
            BYTES.store(0, Relaxed);
            repeat(runs);
            used = (ALLOCATIONS.load(Relaxed), BYTES.load(Relaxed));
            used.0 <= runs * allocations && used.1 <= runs * bytes
        });
        assert!(
            is_within,
            "{runs} runs on {threads} threads took {used:?} (allocations, bytes): {subject:?}"
        );
    }
}

/// A macro, because `Conv` and `Linear` share their methods' names but no trait.
macro_rules! measure_plans {
    ($meter:expr, $layer:expr, $x:expr, $weight:expr, $outputs:expr) => {{
        let (mut x, mut weight) = ($meter.tensor::<T>($x)?, $meter.tensor($weight)?);
        let y_shape = $layer.output_shape(x.shape(), weight.shape())?;
        let (mut y, residual) = ($meter.tensor(&y_shape)?, $meter.tensor(&y_shape)?);
        let (mut bias, slopes) = ($meter.tensor(&[$outputs])?, $meter.tensor(&[$outputs])?);
        let fused = Epilogue::new().residual(&residual).prelu(&slopes);

        let plan = $layer.plan_forward(&Cpu, x.layout(), weight.layout(), y.layout())?;
        let scratch = &mut plan.scratch()?;
        $meter.measure(&plan, || plan.run(&x, &weight, Some(&bias), &fused, &mut y, scratch));

        let plan = $layer.pack(x.layout(), &weight, Some(&bias))?.plan(x.layout(), y.layout())?;
        let scratch = &mut plan.scratch()?;
        $meter.measure(&plan, || plan.run(&x, &fused, &mut y, scratch));

        let plan = $layer.plan_backward_input(&Cpu, y.layout(), weight.layout(), x.layout())?;
        let scratch = &mut plan.scratch()?;
        $meter.measure(&plan, || plan.run(&y, &weight, &mut x, scratch));

        let plan = $layer.plan_backward_params(&Cpu, x.layout(), y.layout(), weight.layout())?;
        let scratch = &mut plan.scratch()?;
        $meter.measure(&plan, || {
            plan.run(&x, &y, ParamGrads::new().weight(&mut weight).bias(&mut bias), scratch)
        });
        $meter.measure(&plan, || plan.run(&x, &y, ParamGrads::new().bias(&mut bias), scratch));
    }};
}

fn layers<T: Element>(meter: &Meter) -> Result<()> {
    let conv = Conv::new().padding(1);
    for (conv, x, weight) in [
        (conv, &[2, 64, 20, 20][..], &[64, 64, 3, 3][..]),
        (conv.stride(2), &[2, 3, 64, 64], &[64, 3, 7, 7]),
        (conv.padding(0), &[2, 96, 20, 20], &[64, 96, 1, 1]),
        (conv.groups(64), &[2, 64, 40, 40], &[64, 1, 3, 3]),
        (conv.groups(16), &[2, 64, 20, 20], &[64, 4, 3, 3]),
        (conv.stride(2).transposed(true), &[2, 24, 12, 12], &[24, 64, 4, 4]),
        (conv.dilation(2), &[2, 16, 500], &[64, 16, 5]),
        (conv, &[1, 8, 9, 9, 9], &[64, 8, 3, 3, 3]),
    ] {
        measure_plans!(meter, conv, x, weight, 64);
        let (bytes, none) = (Tensor::<u8>::zeros(weight)?, Quantization::NONE);
        // There is none if it is transposed.
        if let Ok(layer) = conv.pack_quantized(&bytes, &[none]) {
            let (plan, x) = (layer.plan(x)?, Tensor::<i8>::zeros_on(&Cpu, (meter.dense)(x)?)?);
            let epilogue = QuantizedEpilogue::new().relu().requantize(none);
            let (mut y, scratch) =
                (layer.forward::<_, u8>(&x, none, &epilogue)?, &mut plan.scratch()?);
            meter.measure(&plan, || plan.run(&x, none, &epilogue, &mut y, scratch));
        }
    }
    for x in [&[1, 700][..], &[3, 40, 700]] {
        measure_plans!(meter, Linear::new(), x, &[300, 700], 300);
    }
    Ok(())
}

fn batch_norm<T: Element>(meter: &Meter, shape: &[usize]) -> Result<()> {
    let (norm, x, mut y) = (BatchNorm::new(), meter.tensor::<T>(shape)?, meter.tensor(shape)?);
    let channel = || meter.tensor::<T::Acc>(&shape[1..2]);
    let (weight, mut mean, mut var, mut invstd) = (channel()?, channel()?, channel()?, channel()?);
    let (mut dweight, mut dbias) = (channel()?, channel()?);
    meter.measure(&x, || {
        let training = Statistics::batch().update_var(&mut var).save_mean(&mut mean);
        norm.forward_into(&x, Some(&weight), None, training.save_invstd(&mut invstd), &mut y)
    });
    meter.measure(&x, || {
        norm.forward_into(&x, None, Some(&weight), Statistics::running(&mean, &var), &mut y)
    });
    for saved in [SavedStatistics::batch(&mean, &invstd), SavedStatistics::running(&mean, &var)] {
        meter.measure(&x, || {
            let grads = ParamGrads::new().weight(&mut dweight).bias(&mut dbias);
            norm.backward_into(&x, &x, Some(&weight), saved.clone(), grads, &mut y)
        });
    }
    Ok(())
}

fn activations<T: Element>(meter: &Meter, shape: &[usize]) -> Result<()> {
    let (x, mut y) = (meter.tensor::<T>(shape)?, meter.tensor(shape)?);
    meter.measure(&x, || Relu::new().forward_into(&x, &mut y));
    meter.measure(&x, || Relu::new().backward_into(&x, &x, &mut y));
    meter.measure(&x, || Add::new().forward_in_place(&mut y, &x));
    for len in [1, shape[1]] {
        let (slopes, mut dslopes) = (meter.tensor(&[len])?, meter.tensor(&[len])?);
        meter.measure(&x, || PRelu::new().forward_into(&x, &slopes, &mut y));
        meter.measure(&x, || {
            let grads = ParamGrads::new().weight(&mut dslopes);
            PRelu::new().backward_into(&x, &x, &slopes, grads, &mut y)
        });
    }
    Ok(())
}

fn pooling<T: Element>(meter: &Meter, shape: &[usize]) -> Result<()> {
    for pool in [AvgPool::new(2), AvgPool::new(3).stride(2).padding(1), AvgPool::new(&shape[2..])] {
        let (mut x, mut y) = (meter.tensor::<T>(shape)?, meter.tensor(&pool.output_shape(shape)?)?);
        meter.measure(&x, || pool.forward_into(&x, &mut y));
        meter.measure(&y, || pool.backward_into(&y, &mut x));
    }
    let (pool, x) = (MaxPool::new(3).stride(2).padding(1), meter.tensor::<T>(shape)?);
    let (mut y, mut dx) = (meter.tensor(&pool.output_shape(shape)?)?, meter.tensor(shape)?);
    meter.measure(&x, || pool.forward_into(&x, &mut y));
    meter.measure(&y, || pool.backward_into(&x, &y, &mut dx));
    let mut indices = pool.forward_with_indices(&x)?.1;
    meter.measure(&x, || pool.forward_with_indices_into(&x, &mut y, &mut indices));
    meter.measure(&y, || pool.backward_with_indices_into(&y, &indices, &mut dx));
    Ok(())
}

fn everything<T: Element>(meter: &Meter) -> Result<()> {
    layers::<T>(meter)?;
    for shape in [[4, 24, 48, 48], [2, 5000, 3, 3]] {
        batch_norm::<T>(meter, &shape)?;
        activations::<T>(meter, &shape)?;
        pooling::<T>(meter, &shape)?;
    }
    Ok(())
}

/// Packing takes about the room of the weights, with its scratch, though the layer is transformed.
fn packing<T: Element>() -> Result<()> {
    let (conv, weight) = (Conv::new().padding(1), [256, 256, 3, 3]);
    let weight = Tensor::<T>::from_fn(&weight, |i| {
        num_traits::cast([1.0, -2.0, 3.0, -4.0, 5.0][i % 5]).unwrap()
    })?;
    let large = Layout::channels_last(&[4, 256, 56, 56])?;
    for side in [1, 56] {
        let example = Layout::channels_last(&[1, 256, side, side])?;
        BYTES.store(0, Relaxed);
        let layer = conv.pack(&example, &weight, None)?;
        let share = BYTES.load(Relaxed) as f64 / (weight.layout().len() * size_of::<T>()) as f64;
        assert!(share < 1.25, "{share} for {example:?}");
        assert_eq!(layer.plan(&large, &large)?.path(), "winograd", "{example:?}");
    }
    Ok(())
}

#[test]
fn runs_allocate_nothing_but_the_thread_pools_job_records() -> Result<()> {
    Cpu::set_num_threads(1);
    packing::<f32>()?;
    packing::<monokern::f16>()?;
    for budget in [NOTHING, JOB_RECORDS] {
        Cpu::set_num_threads(budget.threads);
        for dense in [Layout::row_major, Layout::channels_last] {
            everything::<f32>(&Meter { budget, dense })?;
            everything::<bf16>(&Meter { budget, dense })?;
        }
    }
    Ok(())
}
