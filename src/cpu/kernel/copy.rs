//! The inner loops of copies: along rows, across them, or element by element.

use monokern_macros::unroll;

use super::prefetch::{LINE_BYTES, prefetch};
use crate::backend::Update;
use crate::cpu::simd::{MAX_LANES, Stored, Vector};
use crate::element::Element;
use crate::tensor::Loop;

/// The sides of a copy, as indices of a loop's steps.
pub(super) const SOURCE: usize = 0;
pub(super) const TARGET: usize = 1;

/// The inner loops of a copy, whose steps are in elements of the source and of the target. Each address
/// that they imply must be valid.
pub(super) struct Arguments {
    pub source: *const u8,
    pub target: *mut u8,
    pub outer: Loop,
    pub inner: Loop,
    /// A loop around the other two. A transposition has none.
    pub outermost: Loop,
    /// How many elements ahead rows are prefetched, on each side.
    pub leads: [isize; 2],
    /// The side whose memory a transposition goes through in order.
    pub leader: usize,
    /// `None` for a plain copy.
    pub update: Option<Update>,
}

/// The kernels for one pair of element types.
#[derive(Clone, Copy)]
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
    // SAFETY: the caller's contract is the same.
    unsafe {
        // A panel's rows are so short that a loop along them would cost more than their copying.
        // So are the pixels of a colour image.
        match (args.update, args.inner.len / V::LANES, args.inner.len % V::LANES) {
            (None, 1, 0) => short_rows::<V, S, T, 1>(args, V::LANES),
            (None, 2, 0) => short_rows::<V, S, T, 2>(args, V::LANES),
            (None, 4, 0) => short_rows::<V, S, T, 4>(args, V::LANES),
            (None, 0, 3) => short_rows::<V, S, T, 1>(args, 3),
            (None, 0, count) => short_rows::<V, S, T, 1>(args, count),
            (Some(Update { scale, accumulate: true }), _, 0)
                if const { size_of::<T>() == size_of::<V::Scalar>() }
                    && args.outer.steps[TARGET] == 0 =>
            {
                sum_rows::<V, S, T>(args, scale);
            }
            _ => any_rows::<V, S, T>(args),
        }
    }
}

/// Rows of `VECTORS` vectors, each of `count` lanes.
#[inline(always)]
unsafe fn short_rows<V: Vector, S: Stored<V>, T: Stored<V>, const VECTORS: usize>(
    args: &Arguments,
    count: usize,
) {
    let &Arguments { outermost, outer, leads, .. } = args;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for plane in 0..outermost.len as isize {
            let mut source = args.source.cast::<S>().offset(plane * outermost.steps[0]);
            let mut target = args.target.cast::<T>().offset(plane * outermost.steps[1]);
            for _ in 0..outer.len {
                unroll!(vector < VECTORS <= 4 {
                    let (source, target) = (source.add(vector * V::LANES), target.add(vector * V::LANES));
                    if (vector * size_of::<V>()).is_multiple_of(LINE_BYTES) {
                        prefetch(source.wrapping_offset(leads[0]));
                        prefetch(target.wrapping_offset(leads[1]));
                    }
                    T::store(S::load(source, count), target, count);
                });
                source = source.wrapping_offset(outer.steps[0]);
                target = target.wrapping_offset(outer.steps[1]);
            }
        }
    }
}

/// Adds rows of whole vectors to one row of the target, in order, with the sums in registers meanwhile.
#[inline(always)]
unsafe fn sum_rows<V: Vector, S: Stored<V>, T: Stored<V>>(args: &Arguments, scale: f64) {
    let &Arguments { outer, inner: Loop { len, .. }, .. } = args;
    each_row(
        &Arguments { outer: Loop::ONCE, ..*args },
        #[inline(always)]
        // SAFETY: only the addresses that the arguments imply are accessed.
        |source: *const S, target: *mut T| unsafe {
            let mut i = 0;
            while i + 4 * V::LANES <= len {
                sum_columns::<V, S, T, 4>(source.add(i), target.add(i), outer, scale);
                i += 4 * V::LANES;
            }
            while i < len {
                sum_columns::<V, S, T, 1>(source.add(i), target.add(i), outer, scale);
                i += V::LANES;
            }
        },
    );
}

#[inline(always)]
unsafe fn sum_columns<V: Vector, S: Stored<V>, T: Stored<V>, const VECTORS: usize>(
    mut source: *const S,
    target: *mut T,
    rows: Loop,
    scale: f64,
) {
    // SAFETY: the caller vouches for the vectors, in the target and in each row.
    unsafe {
        let (mut sums, scale) = ([V::zero(); VECTORS], V::zero().constant(scale));
        unroll!(i < VECTORS <= 4 {
            sums[i] = T::load(target.add(i * V::LANES), V::LANES);
        });
        for _ in 0..rows.len {
            unroll!(i < VECTORS <= 4 {
                sums[i] = S::load(source.add(i * V::LANES), V::LANES).mul(scale).add(sums[i]);
            });
            source = source.wrapping_offset(rows.steps[SOURCE]);
        }
        unroll!(i < VECTORS <= 4 {
            T::store(sums[i], target.add(i * V::LANES), V::LANES);
        });
    }
}

#[inline(always)]
unsafe fn any_rows<V: Vector, S: Stored<V>, T: Stored<V>>(args: &Arguments) {
    let &Arguments { inner: Loop { len, .. }, leads, update, .. } = args;
    each_row(
        args,
        #[inline(always)]
        // SAFETY: only the addresses that the arguments imply are accessed.
        |source: *const S, target: *mut T| unsafe {
            let mut i = 0;
            loop {
                prefetch(source.add(i).wrapping_offset(leads[0]));
                prefetch(target.add(i).wrapping_offset(leads[1]));
                if i + 2 * V::LANES > len {
                    break;
                }
                let pair =
                    [S::load(source.add(i), V::LANES), S::load(source.add(i + V::LANES), V::LANES)];
                put(pair[0], target.add(i), V::LANES, update);
                put(pair[1], target.add(i + V::LANES), V::LANES, update);
                i += 2 * V::LANES;
                if i == len {
                    break;
                }
            }
            if i + V::LANES <= len {
                put(S::load(source.add(i), V::LANES), target.add(i), V::LANES, update);
                i += V::LANES;
            }
            if i < len {
                put(S::load(source.add(i), len - i), target.add(i), len - i, update);
            }
        },
    );
}

#[inline(always)]
pub(super) unsafe fn transpose<V: Vector, S: Stored<V>, T: Stored<V>>(args: &Arguments) {
    let &Arguments { outer, inner, update, .. } = args;
    let along_source = args.leader == SOURCE;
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
                if along.is_multiple_of(16) {
                    // Prefetch the next band of rows, which are too many for the processor to follow.
                    let (side, stride) = if along_source {
                        (source.cast::<u8>(), steps[0] * size_of::<S>() as isize)
                    } else {
                        (target.cast_const().cast(), steps[1] * size_of::<T>() as isize)
                    };
                    for row in V::LANES..2 * V::LANES {
                        prefetch(side.wrapping_offset(row as isize * stride));
                    }
                }
                if width == V::LANES && height == V::LANES && update.is_none() {
                    transpose_part::<V, S, T>(source, target, steps, [V::LANES; 2]);
                } else if const { size_of::<S>() + size_of::<T>() == 2 * size_of::<V::Scalar>() }
                    && update.is_none()
                {
                    transpose_part::<V, S, T>(source, target, steps, [width, height]);
                } else {
                    transpose_edge::<V, S, T>(source, target, steps, [width, height], update);
                }
            }
        }
    }
}

/// Transposes a part of a square, which stays in registers.
#[inline(always)]
unsafe fn transpose_part<V: Vector, S: Stored<V>, T: Stored<V>>(
    source: *const S,
    target: *mut T,
    steps: [isize; 2],
    [width, height]: [usize; 2],
) {
    // SAFETY: the caller vouches for `height` rows of `width` in the source, and their transpose.
    unsafe {
        let mut square = [V::zero(); MAX_LANES];
        unroll!(row < MAX_LANES <= 16 {
            if row < V::LANES && row < height {
                square[row] = S::load(source.offset(row as isize * steps[0]), width);
            }
        });
        V::transpose(&mut square);
        unroll!(row < MAX_LANES <= 16 {
            if row >= V::LANES || row >= width {
                return;
            }
            T::store(square[row], target.offset(row as isize * steps[1]), height);
        });
    }
}

/// The same by way of memory, which takes far less code if types are converted.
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

/// The longest step that [`spaced`] takes: a vector must hold several elements.
pub(super) const MOST_SPACING: isize = 4;

/// Copies `f32`s whose steps are from one to [`MOST_SPACING`], as those of a colour image's pixels
/// or of a stride are. Masks keep it off the elements between them.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
pub(super) unsafe fn spaced(args: &Arguments) {
    use std::arch::x86_64::*;
    let (len, [from, to]) = (args.inner.len, args.inner.steps.map(|step| step as usize));
    let most = 15 / from.max(to) + 1;
    let masks = |count: usize| {
        [from, to].map(|step| {
            [0xffff, 0x5555, 0x9249, 0x1111][step - 1] & u16::MAX >> (15 - (count - 1) * step)
        })
    };
    let (whole, rest) = ((len - 1) / most, (len - 1) % most + 1);
    let (masks, last_masks) = (masks(most), masks(rest));
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let order = _mm512_maskz_expand_epi32(masks[1], _mm512_maskz_compress_epi32(masks[0], lanes));
    each_row(args, |source: *const f32, target: *mut f32| {
        for i in 0..=whole {
            let [read, written] = if i < whole { masks } else { last_masks };
            // SAFETY: the masks hold just elements of the row.
            unsafe {
                prefetch(source.add(i * most * from).wrapping_offset(args.leads[SOURCE]));
                let values = _mm512_maskz_loadu_ps(read, source.add(i * most * from));
                let values = _mm512_permutexvar_ps(order, values);
                _mm512_mask_storeu_ps(target.add(i * most * to), written, values);
            }
        }
    });
}

unsafe fn elements<S: Element, T: Element, A: Element>(args: &Arguments) {
    // SAFETY: the caller's contract is the same.
    unsafe {
        match args.update {
            None if args.inner.steps == [0, 1] => {
                each_row(args, |source: *const S, row: *mut T| {
                    let value = convert(*source);
                    (0..args.inner.len).for_each(|i| row.add(i).write(value));
                })
            }
            None => each_element(args, |value: S, _: *const T| convert(value)),
            Some(Update { scale, accumulate }) => each_element(args, |value: S, old: *const T| {
                let scaled = convert::<S, A>(value) * A::narrow(scale);
                convert(if accumulate { scaled + convert(*old) } else { scaled })
            }),
        }
    }
}

/// `combine` gets the target's element by address, because it may be uninitialized.
#[inline(always)]
pub(super) unsafe fn each_element<S: Copy, T>(
    args: &Arguments,
    combine: impl Fn(S, *const T) -> T,
) {
    let Loop { len, steps } = args.inner;
    each_row(args, |source: *const S, target: *mut T| {
        for i in 0..len as isize {
            // SAFETY: only the addresses that the arguments imply are accessed.
            unsafe {
                prefetch(source.wrapping_offset((i + 64).wrapping_mul(steps[SOURCE])));
                let target = target.offset(i * steps[TARGET]);
                target.write(combine(*source.offset(i * steps[SOURCE]), target));
            }
        }
    });
}

/// Calls `visit` with the start of each run of the inner loop, on both sides.
#[inline(always)]
pub(super) fn each_row<S, T>(args: &Arguments, visit: impl Fn(*const S, *mut T)) {
    let &Arguments { source, target, outermost, outer, .. } = args;
    for plane in 0..outermost.len as isize {
        for row in 0..outer.len as isize {
            let [from, to] =
                [0, 1].map(|side| plane * outermost.steps[side] + row * outer.steps[side]);
            visit(source.cast::<S>().wrapping_offset(from), target.cast::<T>().wrapping_offset(to));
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
