//! Proves, with bounded work, that strided elements are distinct.
//!
//! Two elements coincide when a sum of strides times bounded indices hits a target. That is a
//! knapsack problem, but in the layouts that slicing and permuting make, each stride leaves only
//! a choice or two for its index. A search that runs out of steps answers "may overlap".

use num_traits::PrimInt;

use super::layout::{Layout, MAX_RANK};

const STEP_BUDGET: u32 = 20_000;

/// A stride, and the largest index that it is multiplied by.
#[derive(Clone, Copy, Default)]
struct Term {
    stride: u128,
    most: u128,
}

/// Whether two indices of `layout` may share an address.
pub(super) fn within(layout: &Layout) -> bool {
    if layout.is_empty() {
        return false;
    }
    let (terms, count) = sorted(terms_of(layout, 1));
    let terms = &terms[..count];
    // The index difference is positive on the first axis where it is not zero, and takes either
    // sign on the later ones, where adding `most` makes it an index too.
    terms.iter().enumerate().any(|(axis, first)| {
        let later = &terms[axis + 1..];
        reach(later).checked_sub(first.stride).is_some_and(|target| {
            let doubled = later.iter().map(|term| Term { most: 2 * term.most, ..*term });
            may_reach(doubled.chain([Term { most: first.most - 1, ..*first }]), target)
        })
    })
}

/// The bytes of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Footprint<'a> {
    pub address: usize,
    pub element_size: usize,
    pub layout: &'a Layout,
}

impl Footprint<'_> {
    fn first_and_last_byte(&self) -> (u128, u128) {
        let (origin, span) = self.layout.span();
        let first = self.address.wrapping_sub(origin * self.element_size) as u128;
        (first, first + (span * self.element_size) as u128 - 1)
    }
}

/// Whether two tensors may share a byte.
pub(super) fn between(a: Footprint, b: Footprint) -> bool {
    if a.layout.is_empty() || b.layout.is_empty() {
        return false;
    }
    let ((a_first, a_last), (b_first, b_last)) = (a.first_and_last_byte(), b.first_and_last_byte());
    if a_last < b_first || b_last < a_first {
        return false;
    }
    // Count up from a's first byte and down from b's last.
    let bytes = Term { stride: 1, most: (a.element_size + b.element_size - 2) as u128 };
    let terms = terms_of(a.layout, a.element_size).chain(terms_of(b.layout, b.element_size));
    may_reach(terms.chain([bytes]), b_last - a_first)
}

fn terms_of(layout: &Layout, scale: usize) -> impl Iterator<Item = Term> {
    layout.axes().filter(|&(len, _)| len > 1).map(move |(len, stride)| Term {
        stride: stride.unsigned_abs() as u128 * scale as u128,
        most: len as u128 - 1,
    })
}

fn sorted(terms: impl Iterator<Item = Term>) -> ([Term; 2 * MAX_RANK + 1], usize) {
    let mut list = [Term::default(); 2 * MAX_RANK + 1];
    let count = list.iter_mut().zip(terms).map(|(slot, term)| *slot = term).count();
    list[..count].sort_unstable_by_key(|term| std::cmp::Reverse(term.stride));
    (list, count)
}

fn reach(terms: &[Term]) -> u128 {
    terms.iter().map(|term| term.stride * term.most).sum()
}

fn may_reach(terms: impl Iterator<Item = Term>, target: u128) -> bool {
    let (mut list, mut count) = sorted(terms.filter(|term| term.stride > 0));
    // A term whose multiples fill the gaps of a larger one absorbs it, which spares the search.
    for larger in (0..count).rev() {
        let Term { stride, most } = list[larger];
        let fills = |term: &&mut Term| {
            stride.is_multiple_of(term.stride) && stride / term.stride <= term.most + 1
        };
        if let Some(term) = list[larger + 1..count].iter_mut().find(fills) {
            term.most += stride / term.stride * most;
            list.copy_within(larger + 1..count, larger);
            count -= 1;
        }
    }
    search(&list[..count], target, &mut { STEP_BUDGET })
}

fn search(terms: &[Term], target: u128, budget: &mut u32) -> bool {
    let Some((first, rest)) = terms.split_first() else {
        return target == 0;
    };
    // Only the last term can be finer than an element, so it is tried apart from the divisor.
    let (last, coarse) = terms.split_last().expect("there is a first term");
    let divisor = coarse.iter().fold(0, |divisor, term| gcd(divisor, term.stride));
    let unreachable = !target.is_multiple_of(gcd(divisor, last.stride))
        || (divisor > 0 && target % divisor > last.stride * last.most);
    if unreachable {
        return false;
    }
    let lowest = target.saturating_sub(reach(rest)).div_ceil(first.stride);
    (lowest..=first.most.min(target / first.stride)).any(|index| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || search(rest, target - index * first.stride, budget)
    })
}

pub(crate) fn gcd<N: PrimInt>(a: N, b: N) -> N {
    if b.is_zero() { a } else { gcd(b, a % b) }
}
