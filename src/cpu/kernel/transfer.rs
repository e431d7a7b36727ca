//! Copies between any strides and element types: the one mechanism behind staging, packing,
//! conversion and the storing of results.

use super::KernelTable;
use super::copy::{Arguments, MOST_SPACING, SOURCE, TARGET};
use crate::backend::Update;
use crate::element::{DType, Element};
use crate::tensor::{Layout, Raw, RawMut, RawSums, Strided};
use crate::tensor::{Loop, Nest};

/// How far ahead rows are prefetched, in elements.
const LEAD: usize = 512;

impl KernelTable {
    /// Copies `source` to `target`, which has its shape.
    #[inline]
    pub fn copy(&self, source: Raw, target: RawMut) {
        self.update(source, target, Update::STORE);
    }

    /// The same in the source's order of memory, for when only the target is in the cache.
    #[inline]
    pub fn fetch(&self, source: Raw, target: RawMut) {
        self.transfer(&source, &target.into_sums(), Update::STORE, SOURCE);
    }

    /// Stores `scale × source` in `target`, or adds it, with one rounding to the target's type.
    #[inline]
    pub fn update(&self, source: Raw, target: RawMut, update: Update) {
        self.transfer(&source, &target.into_sums(), update, TARGET);
    }

    /// As [`copy`](Self::copy), for a target that is not known to be free of overlap.
    #[inline]
    pub fn overwrite(&self, source: Raw, target: RawSums) {
        self.transfer(&source, &target, Update::STORE, TARGET);
    }

    /// Adds `scale × source` to `target`, in an order that depends only on their layouts.
    #[inline]
    pub fn add(&self, source: Raw, target: RawSums, scale: f64) {
        self.transfer(&source, &target, Update { scale, accumulate: true }, TARGET);
    }

    fn transfer(&self, source: &Raw, target: &RawSums, update: Update, leader: usize) {
        assert!(source.shape() == target.shape());
        if target.layout().is_empty() {
            return;
        }
        let (mut nest, mut start) = in_order([source.layout(), target.layout()], leader);
        let kernels = self.copies(source.dtype(), target.dtype());
        let (mut outermost, mut leads) = (Loop::ONCE, [LEAD as isize; 2]);
        let (kernel, outer, inner) = if let Some(inner) = nest.take(|each| each.steps == [1, 1]) {
            let outer = nest.pop();
            outermost = nest.pop();
            // Short rows end before the processor's own prefetcher has noticed them. So a later row
            // is prefetched, about `LEAD` elements ahead, along the innermost loop that long.
            let (level, below) = if inner.len * outer.len > LEAD || outermost.len == 1 {
                (outer, inner.len)
            } else {
                (outermost, inner.len * outer.len)
            };
            if inner.len <= 2 * LEAD {
                leads = level
                    .steps
                    .map(|step| step.wrapping_mul(LEAD.div_ceil(below).min(16) as isize));
            }
            (kernels.rows, outer, inner)
        } else if let Some(spaced) = self.spaced
            && (source.dtype(), target.dtype(), update) == (DType::F32, DType::F32, Update::STORE)
            && let Some(inner) = nest.take(is_closely_spaced)
        {
            let outer = nest.pop();
            outermost = nest.pop();
            (spaced, outer, inner)
        } else if nest.iter().any(|each| each.steps[1] == 1 && each.len > 2)
            && let Some(mut outer) =
                nest.take(|each| each.steps[0].abs() == 1 && each.steps[1] != 1 && each.len > 2)
        {
            if outer.steps[0] < 0 {
                outer.reverse(&mut start);
            }
            (kernels.transpose, outer, nest.take(|each| each.steps[1] == 1).expect("just seen"))
        } else {
            let inner = nest.take(|each| each.len > 3).unwrap_or_else(|| nest.pop());
            (kernels.elements, nest.pop(), inner)
        };
        let sizes = [source.dtype().size() as isize, target.dtype().size() as isize];
        let update = (update != Update::STORE).then_some(update);
        nest.for_each(|offsets| {
            let source = source.first().wrapping_offset((start[0] + offsets[0]) * sizes[0]);
            let target = target.first().wrapping_offset((start[1] + offsets[1]) * sizes[1]);
            let loops =
                Arguments { source, target, outer, inner, outermost, leads, leader, update };
            // SAFETY: the loops visit just the views' elements, and the kernel is for their types.
            unsafe { kernel(&loops) };
        });
    }

    /// Divides sums by `divisor`, which multiplying by its inverse would do less exactly.
    pub fn divide(&self, sums: RawSums, divisor: f64) {
        with_real!(sums.dtype(), |A| {
            assert!(sums.dtype() == A::DTYPE);
            for_each_run(&sums, |first, len| {
                // SAFETY: the run consists of the view's elements, which only this thread reaches.
                let run = unsafe { std::slice::from_raw_parts_mut(first.cast::<A>(), len) };
                // The inverse of a power of two is exact, and a product is several times as fast.
                if divisor.fract() == 0.0 && (divisor as u64).is_power_of_two() {
                    run.iter_mut().for_each(|sum| *sum *= A::narrow(divisor.recip()));
                } else {
                    run.iter_mut().for_each(|sum| *sum /= A::narrow(divisor));
                }
            });
        });
    }

    /// Sets every element to zero.
    pub fn zero(&self, target: RawMut) {
        // SAFETY: the run consists of the view's elements, and zero bits are zero in each type.
        for_each_run(&target, |first, len| unsafe {
            match len * target.dtype().size() {
                // A constant size saves a call for each lone `f32`.
                4 => first.write_bytes(0, 4),
                bytes => first.write_bytes(0, bytes),
            }
        });
    }
}

fn is_closely_spaced(each: &Loop) -> bool {
    each.len > MOST_SPACING as usize
        && each.steps.iter().all(|step| (1..=MOST_SPACING).contains(step))
}

/// Calls `visit` with the start and the length of each run of adjacent elements.
#[inline]
fn for_each_run<B>(view: &Strided<B>, visit: impl Fn(*mut u8, usize)) {
    if view.layout().is_empty() {
        return;
    }
    let (mut nest, [_, start]) = in_order([view.layout(); 2], TARGET);
    let len = nest.take(|each| each.steps[1] == 1).unwrap_or(Loop::ONCE).len;
    let size = view.dtype().size() as isize;
    nest.for_each(|[_, offset]| visit(view.first().wrapping_offset((start + offset) * size), len));
}

/// The loops in the `leader`'s order of memory, forwards in the target, and where they start.
fn in_order([source, target]: [&Layout; 2], leader: usize) -> (Nest, [isize; 2]) {
    let axes = source.axes().zip(target.axes());
    let mut nest = Nest::new(axes.map(|((len, from), (_, to))| Loop { len, steps: [from, to] }));
    let mut start = [0; 2];
    nest.turn_forwards(TARGET, &mut start);
    nest.sort_by(|each| each.steps[leader]);
    (nest, start)
}
