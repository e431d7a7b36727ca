//! The way between real numbers and integers, in either direction: a layer's epilogue, and
//! quantizing, dequantizing and adding.
//!
//! No multiply-add is fused, so every instruction set gives the same bits.

use std::ptr;

use monokern_formulas::Arithmetic;
use monokern_macros::unroll;

use super::Int8Kernels;
use crate::backend::Quantization;
use crate::cpu::simd::integer::Integers;
use crate::cpu::simd::{MAX_LANES, Vector, copy_short, load_some, padded, store_some};
use crate::element::DType;
use crate::tensor::{Loop, Nest, Raw, RawMut};

/// What the elements of a source stand for.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// Sums of `i32`, which are `(sum + offset + factor × row sum) × scale + bias`. Each list has
    /// a value for each column, and runs to whole vectors. A target of `i32` gets the bracket.
    Sums {
        offsets: &'a [i32],
        scales: &'a [f32],
        bias: &'a [f32],
        /// The factors, and a view that has a sum for each row.
        rows: Option<(&'a [i32], &'a Raw<'a>)>,
    },
    Bytes(Quantization),
    /// Floats, which are divided by this.
    Floats(f32),
}

/// `target = clamp(source + residual)`. A target of bytes gets that, rounded, plus the zero point.
#[derive(Clone, Copy)]
pub(crate) struct Recipe<'a> {
    pub source: Source<'a>,
    /// It holds bytes, or floats with no zero point.
    pub residual: Option<(&'a Raw<'a>, Quantization)>,
    /// Whether the residual is a factor instead.
    pub multiplies: bool,
    pub bounds: [f32; 2],
    pub zero_point: i32,
}

/// The source, the residual, the target, and the sums of the rows.
const OPERANDS: usize = 4;

/// Matrices with contiguous rows. Each address that they imply must be valid.
pub(super) struct Arguments<'a> {
    recipe: &'a Recipe<'a>,
    dtypes: [DType; OPERANDS],
    first: [*mut u8; OPERANDS],
    /// Its steps are in bytes.
    rows: Loop<OPERANDS>,
    columns: usize,
}

impl Int8Kernels {
    /// All the views have one shape, and a last axis that is contiguous.
    pub fn requantize(&self, recipe: &Recipe, source: &Raw, target: RawMut) {
        let (shape, residual) = (target.shape(), recipe.residual.map_or(source, |it| it.0));
        let (&columns, leading) = shape.split_last().expect("there is an axis");
        let (is_byte, mut row_sums) = (|dtype| matches!(dtype, DType::I8 | DType::U8), source);
        assert!(match recipe.source {
            Source::Sums { offsets, scales, bias, rows } => {
                row_sums = rows.map_or(source, |it| it.1);
                let lens = [
                    offsets.len(),
                    scales.len(),
                    bias.len(),
                    rows.map_or(offsets, |it| it.0).len(),
                ];
                [source.dtype(), row_sums.dtype()] == [DType::I32; 2]
                    && row_sums.shape() == shape
                    && lens.iter().all(|&len| len >= self.gemm.padded(columns))
            }
            Source::Bytes(_) => is_byte(source.dtype()),
            Source::Floats(_) => source.dtype() == DType::F32,
        });
        // SAFETY: it is only read for its address and its layout.
        let views = [source, residual, &unsafe { target.alias() }, row_sums];
        for view in &views[..3] {
            assert!(view.shape() == shape && view.is_contiguous(leading.len(), view.dtype()));
            assert!(is_byte(view.dtype()) || view.dtype().size() == 4);
        }

        let (dtypes, first) = (views.map(Raw::dtype), views.map(Raw::first));
        let level = |axis: usize| Loop {
            len: shape[axis],
            steps: views.map(|it| it.strides()[axis].wrapping_mul(it.dtype().size() as isize)),
        };
        let mut nest = Nest::new((0..leading.len()).map(level));
        let follows = dtypes.map(|dtype| (columns * dtype.size()) as isize);
        let is_uniform = !matches!(recipe.source, Source::Sums { .. });
        let columns =
            columns * nest.take(|it| is_uniform && it.steps == follows).map_or(1, |it| it.len);
        let mut args = Arguments { recipe, dtypes, first, rows: nest.pop(), columns };
        nest.for_each(|offsets| {
            args.first = std::array::from_fn(|i| first[i].wrapping_offset(offsets[i]));
            // SAFETY: the loops visit just the views' elements, whose types and lists have been checked.
            unsafe { (self.requantize)(&args) };
        });
    }
}

#[inline(always)]
pub(super) unsafe fn requantize<V: Integers>(args: &Arguments) {
    // SAFETY: the caller's contract is the same.
    unsafe {
        // Each arm is a loop that need not ask what its source is.
        match args.recipe.source {
            source @ Source::Sums { rows: None, .. } => each_row::<V>(args, source),
            source @ Source::Sums { .. } => each_row::<V>(args, source),
            source @ Source::Bytes(_) => each_row::<V>(args, source),
            source @ Source::Floats(_) => each_row::<V>(args, source),
        }
    }
}

#[inline(always)]
unsafe fn each_row<V: Integers>(args: &Arguments, source: Source) {
    let &Arguments { recipe, dtypes, mut first, rows, columns } = args;
    // SAFETY: the vectors lie in the matrices.
    unsafe {
        let steps = Steps::<V> {
            source,
            bytes: Decoder::new(
                dtypes[0],
                if let Source::Bytes(it) = source { it } else { Quantization::NONE },
            ),
            #[expect(clippy::manual_map, reason = "a closure would lack the instruction set")]
            residual: match recipe.residual {
                Some((_, quantization)) => Some(Decoder::new(dtypes[1], quantization)),
                None => None,
            },
            bounds: [V::Floats::splat(recipe.bounds[0]), V::Floats::splat(recipe.bounds[1])],
            multiplies: recipe.multiplies,
            zero_point: V::splat(recipe.zero_point),
            target: dtypes[2],
        };
        for _ in 0..rows.len {
            let mut column = 0;
            while column + 4 * V::LANES <= columns {
                steps.take::<4>(&first, column, V::LANES);
                column += 4 * V::LANES;
            }
            while column + V::LANES <= columns {
                steps.take::<1>(&first, column, V::LANES);
                column += V::LANES;
            }
            if column < columns {
                steps.take::<1>(&first, column, columns - column);
            }
            unroll!(i < OPERANDS <= 4 {
                first[i] = first[i].wrapping_offset(rows.steps[i]);
            });
        }
    }
}

/// A recipe, in vectors.
struct Steps<'a, V: Integers> {
    source: Source<'a>,
    bytes: Decoder<V>,
    residual: Option<Decoder<V>>,
    multiplies: bool,
    bounds: [V::Floats; 2],
    zero_point: V,
    target: DType,
}

impl<V: Integers> Steps<'_, V> {
    /// Computes `N` vectors of `count` lanes, in the rows that start at these addresses.
    #[inline(always)]
    unsafe fn take<const N: usize>(&self, rows: &[*mut u8; OPERANDS], column: usize, count: usize) {
        macro_rules! each {
            (|$i:ident, $at:pat_param| $body:expr) => {
                unroll!(vector < N <= 4 {
                    let ($i, $at) = (vector, column + vector * V::LANES);
                    $body;
                })
            };
        }
        let [source, residual, target, row_sum] = *rows;
        // SAFETY: the caller vouches for these columns, and the lists run to whole vectors.
        unsafe {
            let (mut integers, mut reals) = ([V::splat(0); N], [V::Floats::zero(); N]);
            match self.source {
                Source::Sums { offsets, scales, bias, rows } => {
                    each!(|i, at| {
                        let sums =
                            bits(load_some::<V::Floats>(source.cast::<f32>().add(at), count));
                        integers[i] = V::load(offsets.as_ptr().add(at)).add(sums);
                    });
                    if let Some((factors, _)) = rows {
                        let row_sum = V::splat(*row_sum.cast());
                        each!(|i, at| integers[i] =
                            V::load(factors.as_ptr().add(at)).mul(row_sum).add(integers[i]));
                    }
                    if self.target == DType::I32 {
                        each!(|i, at| store_some::<V::Floats>(
                            bits(integers[i]),
                            target.cast::<f32>().add(at),
                            count
                        ));
                        return;
                    }
                    each!(|i, at| {
                        let scaled =
                            integers[i].to_floats() * V::Floats::load(scales.as_ptr().add(at));
                        reals[i] = scaled + V::Floats::load(bias.as_ptr().add(at));
                    });
                }
                Source::Bytes(_) => {
                    each!(|i, at| reals[i] = self.bytes.decode(source.add(at), count))
                }
                Source::Floats(divisor) => each!(|i, at| {
                    reals[i] = load_some::<V::Floats>(source.cast::<f32>().add(at), count)
                        / V::Floats::splat(divisor);
                }),
            }
            if let Some(decoder) = &self.residual {
                let mut others = reals;
                if decoder.has_bytes {
                    each!(|i, at| others[i] = decoder.decode(residual.add(at), count));
                } else {
                    each!(|i, at| others[i] =
                        load_some::<V::Floats>(residual.cast::<f32>().add(at), count)
                            * decoder.scale);
                }
                if self.multiplies {
                    each!(|i, _| reals[i] = reals[i] * others[i]);
                } else {
                    each!(|i, _| reals[i] = reals[i] + others[i]);
                }
            }
            each!(|i, _| reals[i] = reals[i].clamp(self.bounds[0], self.bounds[1]));
            if self.target.size() == 4 {
                each!(|i, at| store_some(reals[i], target.cast::<f32>().add(at), count));
                return;
            }
            each!(|i, _| integers[i] = V::nearest(reals[i]).add(self.zero_point));
            if let Some(&four) = integers.first_chunk() {
                V::store_bytes_of_four(four, target.add(column));
            } else if count == V::LANES {
                integers[0].store_bytes(target.add(column));
            } else {
                let mut bytes = [0; MAX_LANES];
                integers[0].store_bytes(bytes.as_mut_ptr());
                copy_short(bytes.as_ptr(), target.add(column), count);
            }
        }
    }
}

/// Gives the real numbers that bytes stand for.
struct Decoder<V: Integers> {
    has_bytes: bool,
    /// An `i8` is loaded as a `u8` that is 128 more, by inverting its sign.
    flip: V,
    offset: V,
    scale: V::Floats,
}

impl<V: Integers> Decoder<V> {
    #[inline(always)]
    unsafe fn new(dtype: DType, Quantization { scale, zero_point }: Quantization) -> Self {
        let (has_bytes, flip) = (dtype.size() == 1, if dtype == DType::I8 { 128 } else { 0 });
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            let (offset, scale) = (V::splat(-flip - zero_point), V::Floats::splat(scale));
            Self { has_bytes, flip: V::splat(flip), offset, scale }
        }
    }

    #[inline(always)]
    unsafe fn decode(&self, source: *const u8, count: usize) -> V::Floats {
        // SAFETY: the caller vouches for `count` bytes, and the buffer holds a vector's worth.
        let bytes = unsafe {
            if count == V::LANES {
                V::load_bytes(source)
            } else {
                V::load_bytes(padded(source, count).as_ptr())
            }
        };
        bytes.xor(self.flip).add(self.offset).to_floats() * self.scale
    }
}

/// Passes between a vector of integers and one of floats, which can load and store in part.
#[inline(always)]
unsafe fn bits<S: Copy, T: Copy>(vector: S) -> T {
    const { assert!(size_of::<S>() == size_of::<T>()) };
    // SAFETY: the caller vouches that both are vectors, of which any bits are a value.
    unsafe { ptr::from_ref(&vector).cast::<T>().read_unaligned() }
}
