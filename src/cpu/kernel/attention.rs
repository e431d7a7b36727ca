//! The softmax between attention's products. A tile has a row for each key and a lane for each
//! query, so nothing is summed across lanes.

use monokern_formulas::attention::{score_gradient, shift_for, weight};

use super::fold::{Add, Max, fold};
use super::{Microkernels, Real};
use crate::cpu::simd::Vector;

/// Each is a dense matrix with `queries` columns, a whole number of vectors.
pub(super) struct Arguments<A> {
    is_backward: bool,
    queries: usize,
    /// With their numbers of rows.
    scores: (*mut A, usize),
    other: (*mut A, usize),
    /// It has three rows.
    statistics: *mut A,
}

impl<A: Real> Microkernels<A> {
    /// Turns `scores` into weights that are not yet divided by their sum. The first two rows of
    /// `statistics` are the running maximum and sum. It updates them, and rescales `outputs` to match.
    pub fn soften(&self, scores: &mut [A], outputs: &mut [A], statistics: &mut [A]) {
        self.attend(false, scores, outputs, statistics);
    }

    /// Turns `scores` into weights, and the weights' `gradients` into those of the scores. The rows of
    /// `statistics` are the maximum, the inverse of the sum, and the product of `y` with `dy`.
    pub fn differentiate(&self, scores: &mut [A], gradients: &mut [A], statistics: &mut [A]) {
        assert!(scores.len() == gradients.len());
        self.attend(true, scores, gradients, statistics);
    }

    fn attend(&self, is_backward: bool, scores: &mut [A], other: &mut [A], statistics: &mut [A]) {
        let queries = statistics.len() / 3;
        assert!(queries.is_multiple_of(self.lanes));
        let [scores, other] = [scores, other].map(|it| (it.as_mut_ptr(), it.len() / queries));
        // SAFETY: the matrices lie in the slices, and a table proves its instruction set.
        unsafe {
            (self.attention)(&Arguments {
                is_backward,
                queries,
                scores,
                other,
                statistics: statistics.as_mut_ptr(),
            })
        }
    }
}

#[inline(always)]
pub(super) unsafe fn attention<V: Vector>(args: &Arguments<V::Scalar>) {
    let &Arguments { queries, scores: (scores, keys), other: (other, rows), statistics, .. } = args;
    for column in (0..queries).step_by(V::LANES) {
        let at = |matrix: *mut V::Scalar, row: usize| matrix.wrapping_add(row * queries + column);
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            let (before, sum) = (V::load(at(statistics, 0)), V::load(at(statistics, 1)));
            if args.is_backward {
                let (shift, along) = (shift_for(before), V::load(at(statistics, 2)));
                for key in 0..keys {
                    let weight = weight(V::load(at(scores, key)), shift) * sum;
                    weight.store(at(scores, key));
                    score_gradient(weight, V::load(at(other, key)), along).store(at(other, key));
                }
                continue;
            }
            let [max] = fold::<V, Max, 1>(
                keys,
                #[inline(always)]
                |key| [V::load(at(scores, key))],
            );
            let max = max.maximum(before);
            let (shift, rescale) = (shift_for(max), weight(before, shift_for(max)));
            let [added] = fold::<V, Add, 1>(
                keys,
                #[inline(always)]
                |key| {
                    let weight = weight(V::load(at(scores, key)), shift);
                    weight.store(at(scores, key));
                    [weight]
                },
            );
            max.store(at(statistics, 0));
            sum.mul_add(rescale, added).store(at(statistics, 1));
            for row in 0..rows {
                (V::load(at(other, row)) * rescale).store(at(other, row));
            }
        }
    }
}
