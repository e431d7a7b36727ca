//! Copies between any strides and element types: the one mechanism behind staging, packing,
//! conversion and the storing of results.

use monokern_macros::unroll;

use super::Family;
use super::nest::{Loop, Nest};
use crate::cpu::simd::{MAX_LANES, Stored, Vector};
use crate::element::Element;
use crate::op::Update;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut, RawSums};

/// Two loops of a copy, whose steps are in elements of the source and of the target. Each address
/// that they imply must be valid.
pub(super) struct Arguments {
    source: *const u8,
    target: *mut u8,
    outer: Loop,
    inner: Loop,
    /// `None` for a plain copy.
    update: Option<Update>,
}

/// The kernels for one pair of element types.
pub(super) struct Kernels {
    /// The inner loop is contiguous on both sides.
    pub rows: unsafe fn(&Arguments),
    /// The outer loop is contiguous in the source, and the inner one in the target.
    pub transpose: unsafe fn(&Arguments),
    pub elements: unsafe fn(&Arguments),
}

impl Kernels {
    /// Kernels that go element by element, through `A`.
    pub const fn scalar<S: Element, T: Element, A: Element>() -> Self {
        let elements = elements::<S, T, A>;
        Self { rows: elements, transpose: elements, elements }
    }
}

impl Family {
    /// Copies `source` to `target`, which has its shape.
    #[inline]
    pub fn copy(&self, source: Raw, target: RawMut) {
        self.update(source, target, Update::STORE);
    }

    /// Stores `scale × source` in `target`, or adds it, with one rounding to the target's type.
    #[inline]
    pub fn update(&self, source: Raw, target: RawMut, update: Update) {
        self.transfer(&source, &target.into_sums(), update);
    }

    /// Adds `scale × source` to `target`, in an order that depends only on their layouts.
    #[inline]
    pub fn add(&self, source: Raw, target: RawSums, scale: f64) {
        self.transfer(&source, &target, Update { scale, accumulate: true });
    }

    fn transfer(&self, source: &Raw, target: &RawSums, update: Update) {
        assert!(source.shape() == target.shape());
        if target.layout().is_empty() {
            return;
        }
        let (mut nest, mut start) = in_target_order(source.layout(), target.layout());
        let kernels = &self.copies[source.dtype() as usize][target.dtype() as usize];
        let (kernel, outer, inner) = if let Some(inner) = nest.take(|each| each.steps == [1, 1]) {
            (kernels.rows, nest.pop(), inner)
        } else if nest.loops().iter().any(|each| each.steps[1] == 1 && each.len > 2)
            && let Some(mut outer) =
                nest.take(|each| each.steps[0].abs() == 1 && each.steps[1] != 1 && each.len > 2)
        {
            if outer.steps[0] < 0 {
                reverse(&mut outer, &mut start);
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
            // SAFETY: the loops visit just the views' elements, and the kernel is for their types.
            unsafe { kernel(&Arguments { source, target, outer, inner, update }) };
        });
    }

    /// Divides sums by `divisor`, which multiplying by its inverse would do less exactly.
    pub fn divide(&self, sums: RawSums, divisor: f64) {
        let (mut nest, [_, start]) = in_target_order(sums.layout(), sums.layout());
        let run = nest.take(|each| each.steps[1] == 1).unwrap_or(Loop::ONCE).len;
        with_real!(sums.dtype(), |A| {
            assert!(sums.dtype() == A::DTYPE && !sums.layout().is_empty());
            nest.for_each(|[_, offset]| {
                // SAFETY: the run consists of the view's elements, which only this thread reaches.
                let run = unsafe {
                    std::slice::from_raw_parts_mut(
                        sums.first().cast::<A>().offset(start + offset),
                        run,
                    )
                };
                run.iter_mut().for_each(|sum| *sum /= A::narrow(divisor));
            });
        });
    }

    /// Sets every element to zero.
    pub fn zero(&self, target: RawMut) {
        if target.layout().is_empty() {
            return;
        }
        let (mut nest, [_, start]) = in_target_order(target.layout(), target.layout());
        let size = target.dtype().size();
        let run = nest.take(|each| each.steps[1] == 1).unwrap_or(Loop::ONCE).len * size;
        nest.for_each(|[_, offset]| {
            // SAFETY: the run consists of the view's elements, and zero bits are zero in each type.
            unsafe {
                let first = target.first().offset((start + offset) * size as isize);
                match run {
                    4 => first.write_bytes(0, 4),
                    _ => first.write_bytes(0, run),
                }
            }
        });
    }
}

/// The loops that walk the target forwards through memory, and where they start in each.
fn in_target_order(source: &Layout, target: &Layout) -> (Nest, [isize; 2]) {
    let (mut loops, mut count, mut start) = ([Loop::ONCE; MAX_RANK], 0, [0; 2]);
    for ((len, from), (_, to)) in source.axes().zip(target.axes()).filter(|((len, _), _)| *len > 1)
    {
        let mut each = Loop { len, steps: [from, to] };
        if to < 0 {
            reverse(&mut each, &mut start);
        }
        let mut place = count;
        while place > 0 && loops[place - 1].steps[1] < each.steps[1] {
            loops[place] = loops[place - 1];
            place -= 1;
        }
        loops[place] = each;
        count += 1;
    }
    (Nest::new(loops[..count].iter().copied()), start)
}

fn reverse(each: &mut Loop, start: &mut [isize; 2]) {
    for (step, start) in each.steps.iter_mut().zip(start) {
        *start += (each.len - 1) as isize * *step;
        *step = -*step;
    }
}

#[inline(always)]
unsafe fn put<V: Vector, T: Stored<V>>(
    mut vector: V,
    target: *mut T,
    count: usize,
    update: Option<Update>,
) {
    // SAFETY: the caller vouches for `count` elements.
    unsafe {
        if let Some(Update { scale, accumulate }) = update {
            vector = vector.mul(vector.constant(scale));
            if accumulate {
                vector = vector.add(T::load(target, count));
            }
        }
        T::store(vector, target, count);
    }
}

#[inline(always)]
pub(super) unsafe fn rows<V: Vector, S: Stored<V>, T: Stored<V>>(args: &Arguments) {
    let &Arguments { outer, inner: Loop { len, .. }, update, .. } = args;
    let whole = len - len % V::LANES;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for row in 0..outer.len as isize {
            let source = args.source.cast::<S>().offset(row * outer.steps[0]);
            let target = args.target.cast::<T>().offset(row * outer.steps[1]);
            let mut i = 0;
            while i < whole {
                put(S::load(source.add(i), V::LANES), target.add(i), V::LANES, update);
                i += V::LANES;
            }
            if whole < len {
                put(
                    S::load(source.add(whole), len - whole),
                    target.add(whole),
                    len - whole,
                    update,
                );
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn transpose<V: Vector, S: Stored<V>, T: Stored<V>>(args: &Arguments) {
    let &Arguments { outer, inner, update, .. } = args;
    // Running along the longer side makes the longest streams through memory.
    let along_source = outer.len >= inner.len;
    let (short, long) = if along_source { (inner.len, outer.len) } else { (outer.len, inner.len) };
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for across in (0..short).step_by(V::LANES) {
            for along in (0..long).step_by(V::LANES) {
                let (o, i) = if along_source { (along, across) } else { (across, along) };
                let source = args.source.cast::<S>().add(o).offset(i as isize * inner.steps[0]);
                let target = args.target.cast::<T>().add(i).offset(o as isize * outer.steps[1]);
                let (width, height) = (V::LANES.min(outer.len - o), V::LANES.min(inner.len - i));
                let steps = [inner.steps[0], outer.steps[1]];
                if width == V::LANES && height == V::LANES && update.is_none() {
                    transpose_square::<V, S, T>(source, target, steps);
                } else {
                    transpose_edge::<V, S, T>(source, target, steps, [width, height], update);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose_square<V: Vector, S: Stored<V>, T: Stored<V>>(
    source: *const S,
    target: *mut T,
    steps: [isize; 2],
) {
    // SAFETY: the caller vouches for the square on both sides.
    unsafe {
        let mut square = [V::zero(); MAX_LANES];
        unroll!(row < MAX_LANES <= 16 {
            if row < V::LANES {
                square[row] = S::load(source.offset(row as isize * steps[0]), V::LANES);
            }
        });
        V::transpose(&mut square);
        unroll!(row < MAX_LANES <= 16 {
            if row < V::LANES {
                T::store(square[row], target.offset(row as isize * steps[1]), V::LANES);
            }
        });
    }
}

#[inline(always)]
unsafe fn transpose_edge<V: Vector, S: Stored<V>, T: Stored<V>>(
    source: *const S,
    target: *mut T,
    steps: [isize; 2],
    [width, height]: [usize; 2],
    update: Option<Update>,
) {
    // SAFETY: the caller vouches for `height` rows of `width` in the source, and their transpose.
    unsafe {
        let mut square = [V::zero(); MAX_LANES];
        for (row, vector) in square[..height].iter_mut().enumerate() {
            *vector = S::load(source.offset(row as isize * steps[0]), width);
        }
        V::transpose(&mut square);
        for (row, &vector) in square[..width].iter().enumerate() {
            put(vector, target.offset(row as isize * steps[1]), height, update);
        }
    }
}

unsafe fn elements<S: Element, T: Element, A: Element>(args: &Arguments) {
    let &Arguments { outer, inner, update, .. } = args;
    for row in 0..outer.len as isize {
        for i in 0..inner.len as isize {
            // SAFETY: only the addresses that the arguments imply are accessed.
            unsafe {
                let source =
                    args.source.cast::<S>().offset(row * outer.steps[0] + i * inner.steps[0]);
                let target =
                    args.target.cast::<T>().offset(row * outer.steps[1] + i * inner.steps[1]);
                let mut value: A = convert(*source);
                if let Some(Update { scale, accumulate }) = update {
                    value = value * A::narrow(scale);
                    if accumulate {
                        value = value + convert(*target);
                    }
                }
                *target = convert(value);
            }
        }
    }
}

#[inline(always)]
fn convert<S: Element, T: Element>(value: S) -> T {
    match (&value as &dyn std::any::Any).downcast_ref() {
        Some(&same) => same,
        None => T::narrow(value.widen()),
    }
}
