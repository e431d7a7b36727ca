//! The softmax between attention's products. A tile has a row for each key and a lane for each
//! query, so nothing is summed across lanes.

use monokern_formulas::Arithmetic;
use monokern_formulas::attention::{score_gradient, shift_for, weight};

use super::{Microkernels, Real};
use crate::cpu::simd::{Pair, Vector};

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
        // Keys are taken two at a time, and an odd one is its own partner.
        let pairs = (0..keys).step_by(2).map(|key| [key, (key + 1).min(keys - 1)]);
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            let (before, sum) = (V::load(at(statistics, 0)), V::load(at(statistics, 1)));
            if args.is_backward {
                let (shift, along) = (shift_for(before), V::load(at(statistics, 2)));
                for [a, b] in pairs {
                    let [weights, gradients] =
                        [[at(scores, a), at(scores, b)], [at(other, a), at(other, b)]];
                    let shares = weight(Pair::load(weights), Pair(shift, shift)) * Pair(sum, sum);
                    score_gradient(shares, Pair::load(gradients), Pair(along, along))
                        .store(gradients);
                    shares.store(weights);
                }
                continue;
            }
            // This may miss a NaN, whose weight then spoils the sum.
            let (mut maxima, zero) = (Pair(before, before), V::zero());
            for [a, b] in pairs.clone() {
                maxima = maxima.at_least(Pair::load([at(scores, a), at(scores, b)]));
            }
            let (max, mut added) = (maxima.0.at_least(maxima.1), Pair(zero, zero));
            let (shift, rescale) = (shift_for(max), weight(before, shift_for(max)));
            for [a, b] in pairs {
                let places = [at(scores, a), at(scores, b)];
                let weights = weight(Pair::load(places), Pair(shift, shift));
                weights.store(places);
                added = added + if a == b { Pair(weights.0, zero) } else { weights };
            }
            max.store(at(statistics, 0));
            sum.mul_add(rescale, added.0 + added.1).store(at(statistics, 1));
            for row in 0..rows {
                (V::load(at(other, row)) * rescale).store(at(other, row));
            }
        }
    }
}
