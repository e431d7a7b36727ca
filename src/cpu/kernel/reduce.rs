//! Pairs of sums over each channel of a matrix.

use monokern_macros::unroll;

use super::map::{Along, Matrix};
use super::{Microkernels, Real};
use crate::cpu::simd::{MAX_LANES, Vector, load_some, store_some};
use crate::element::Element;
use crate::tensor::Raw;

/// The sums that are kept apart to hide the latency of addition, and to fill cache lines.
const STRIP: usize = 4;
/// The rows that are swept together when channels are columns: few enough to stream.
const BAND: usize = 16;

/// Two sums of inputs `a` and `b`, about a channel's `centre`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sum {
    /// `Σ (a - centre)` and `Σ (a - centre)²`
    Moments,
    /// `Σ a` and `Σ a × (b - centre)`
    Correlation,
    /// `Σ a` and `Σ a × b`, both where `b` is not positive
    Slope,
}

/// Each address that these imply must be valid.
pub(super) struct Arguments<A> {
    sum: Sum,
    along: Along,
    shape: [usize; 2],
    inputs: [Matrix<A>; 2],
    centres: *const A,
    sums: [*mut A; 2],
}

impl<A: Real> Microkernels<A> {
    /// Adds each channel's pair to `sums`. The inputs are matrices with contiguous rows.
    pub fn reduce(
        &self,
        sum: Sum,
        along: Along,
        inputs: [Raw; 2],
        centres: &[A],
        sums: [&mut [A]; 2],
    ) {
        let shape = [inputs[0].shape()[0], inputs[0].shape()[1]];
        let channels = shape[usize::from(along == Along::Columns)];
        let inputs = inputs.each_ref().map(|input| Matrix::new(input, shape));
        let (centres, sums) =
            (centres[..channels].as_ptr(), sums.map(|sums| sums[..channels].as_mut_ptr()));
        // SAFETY: the matrices have one shape, and there is a centre and a pair for each channel.
        unsafe { (self.reduce)(&Arguments { sum, along, shape, inputs, centres, sums }) }
    }
}

#[inline(always)]
pub(super) unsafe fn reduce<V: Vector>(args: &Arguments<V::Scalar>) {
    // Each closure gives a term `t` and a factor `f`, for `Σ t` and `Σ t × f`.
    macro_rules! apply {
        (|$a:pat_param, $b:pat_param, $centre:pat_param| $body:expr) => {
            match args.along {
                Along::Columns => by_columns::<V>(
                    args,
                    #[inline(always)]
                    |$a, $b, $centre| $body,
                ),
                Along::Rows => by_rows::<V>(
                    args,
                    #[inline(always)]
                    |$a, $b, $centre| $body,
                ),
            }
        };
    }
    // SAFETY: the caller's contract is the same.
    unsafe {
        match args.sum {
            Sum::Moments => apply!(|a, _, centre| [a.sub(centre); 2]),
            Sum::Correlation => apply!(|a, b, centre| [a, b.sub(centre)]),
            Sum::Slope => {
                apply!(|a, b, _| [b.if_positive(V::zero(), a), b.if_positive(V::zero(), b)])
            }
        }
    }
}

#[inline(always)]
fn accumulate<V: Vector>(pair: &mut [V; 2], [term, factor]: [V; 2]) {
    *pair = [pair[0].add(term), term.mul_add(factor, pair[1])];
}

#[inline(always)]
unsafe fn by_columns<V: Vector>(args: &Arguments<V::Scalar>, terms: impl Fn(V, V, V) -> [V; 2]) {
    let [rows, columns] = args.shape;
    // SAFETY: each strip lies in the matrices.
    unsafe {
        for first in (0..rows).step_by(BAND) {
            let (band, mut column) = (first..rows.min(first + BAND), 0);
            while column + STRIP * V::LANES <= columns {
                strip::<V, STRIP>(args, band.clone(), column, V::LANES, &terms);
                column += STRIP * V::LANES;
            }
            while column < columns {
                strip::<V, 1>(args, band.clone(), column, V::LANES.min(columns - column), &terms);
                column += V::LANES;
            }
        }
    }
}

/// Sums `VECTORS` vectors of `count` columns each down some rows.
#[inline(always)]
unsafe fn strip<V: Vector, const VECTORS: usize>(
    args: &Arguments<V::Scalar>,
    rows: std::ops::Range<usize>,
    column: usize,
    count: usize,
    terms: &impl Fn(V, V, V) -> [V; 2],
) {
    let [a, b] = args.inputs;
    // SAFETY: the caller vouches for the rows and columns.
    unsafe {
        let (mut pairs, mut centres) = ([[V::zero(); 2]; VECTORS], [V::zero(); VECTORS]);
        unroll!(i < VECTORS <= 4 {
            centres[i] = load_some(args.centres.add(column + i * V::LANES), count);
        });
        for row in rows {
            unroll!(i < VECTORS <= 4 {
                let at = column + i * V::LANES;
                accumulate(&mut pairs[i], terms(load_some(a.at(row, at), count), load_some(b.at(row, at), count), centres[i]));
            });
        }
        unroll!(i < VECTORS <= 4 {
            let [first, second] = [args.sums[0].add(column + i * V::LANES), args.sums[1].add(column + i * V::LANES)];
            store_some(pairs[i][0].add(load_some(first, count)), first, count);
            store_some(pairs[i][1].add(load_some(second, count)), second, count);
        });
    }
}

#[inline(always)]
unsafe fn by_rows<V: Vector>(args: &Arguments<V::Scalar>, terms: impl Fn(V, V, V) -> [V; 2]) {
    let &Arguments { shape: [rows, columns], inputs: [a, b], .. } = args;
    let (whole, tail) = (columns - columns % V::LANES, columns % V::LANES);
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let in_tail = V::load_partial([V::Scalar::narrow(1.0); MAX_LANES].as_ptr(), tail);
        for row in 0..rows {
            let (centre, a, b) = (V::splat(*args.centres.add(row)), a.at(row, 0), b.at(row, 0));
            let (mut pairs, mut at) = ([[V::zero(); 2]; STRIP], 0);
            while at + STRIP * V::LANES <= whole {
                unroll!(i < STRIP <= 4 {
                    accumulate(&mut pairs[i], terms(V::load(a.add(at)), V::load(b.add(at)), centre));
                    at += V::LANES;
                });
            }
            while at < whole {
                accumulate(&mut pairs[0], terms(V::load(a.add(at)), V::load(b.add(at)), centre));
                at += V::LANES;
            }
            if tail > 0 {
                // With a centre of zero, the empty lanes add nothing.
                let centre = centre.zero_unless_positive(in_tail);
                accumulate(
                    &mut pairs[1],
                    terms(
                        V::load_partial(a.add(at), tail),
                        V::load_partial(b.add(at), tail),
                        centre,
                    ),
                );
            }
            for (side, sums) in args.sums.into_iter().enumerate() {
                let total =
                    pairs[0][side].add(pairs[1][side]).add(pairs[2][side].add(pairs[3][side]));
                *sums.add(row) = *sums.add(row) + total.sum();
            }
        }
    }
}
