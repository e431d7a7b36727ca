//! Elementwise formulas.

use std::array::from_fn;
use std::convert::identity;

use monokern_formulas::{Formula, Sweep};
use monokern_macros::unroll;

use super::matrices::{Along, Axis, MAX_OPERANDS, Matrices};
use super::{Microkernels, Real};
use crate::backend::{Activation, Nonlinearity};
use crate::cpu::simd::{MAX_LANES, Pair, Vector, store_some};
use crate::tensor::{Loop, Nest, RawMut};

/// So few channels that they leave most of a vector empty.
const FEW_CHANNELS: usize = 4;

/// Each address that the matrices imply must be valid. The first is the output.
pub(super) struct Arguments<'a> {
    function: Function,
    matrices: &'a Matrices,
}

#[derive(Clone, Copy)]
enum Function {
    Formula(Formula),
    /// Adds a bias, then does what a tile would. The operands are the sums, biases and slopes.
    Epilogue(Activation<()>),
}

impl<A: Real> Microkernels<A> {
    /// Writes `formula` of the other matrices into the first, which may be one of them.
    ///
    /// # Safety
    /// The matrices must hold `A`, and be valid for that.
    #[inline]
    pub unsafe fn map(&self, formula: Formula, matrices: &Matrices) {
        // SAFETY: the caller's contract is the same.
        unsafe { (self.map)(&Arguments { function: Function::Formula(formula), matrices }) }
    }

    /// Adds a bias to each channel of a matrix with contiguous rows, and applies `activation`. If the
    /// channels are its columns, the rows may have several axes.
    pub fn activate(&self, sums: RawMut, along: Along, bias: &[A], activation: Activation<&[A]>) {
        let (mut axes, rank) = (sums.layout().axes().map(in_place::<A>), sums.layout().rank());
        assert!((rank == 2 || along == Along::Columns) && sums.is_contiguous(rank - 1, A::DTYPE));
        let columns = axes.next_back().expect("there is an axis");
        let mut nest = Nest::new(axes);
        let rows = nest.pop();
        let slopes = if let Activation::PRelu(slopes) = activation { slopes } else { bias };
        let run = |offset: isize, (rows, columns), [bias, slopes]: [&[A]; 2]| {
            let first = [sums.first().wrapping_offset(offset); MAX_OPERANDS];
            let mut matrices = Matrices { first, rows, columns };
            matrices.set_channels(2, bias, along);
            matrices.set_channels(3, slopes, along);
            let function = Function::Epilogue(activation.map(drop));
            // SAFETY: the operands are the view's elements, and lists with a value for each channel.
            unsafe { (self.map)(&Arguments { function, matrices: &matrices }) };
        };
        let (len, pitch) = (columns.len, rows.steps[0]);
        if along == Along::Columns
            && len <= FEW_CHANNELS
            && pitch == (len * size_of::<A>()) as isize
            && rows.len > MAX_LANES
        {
            // Pixels are taken several at a time, so that they fill whole vectors.
            let lists = [bias, slopes]
                .map(|it| from_fn::<A, { FEW_CHANNELS * MAX_LANES }, _>(|i| it[i % len]));
            let (whole, lists) = (rows.len / MAX_LANES, lists.each_ref().map(|it| &it[..]));
            let long = in_place::<A>((whole, (len * MAX_LANES) as isize));
            nest.for_each(|[offset, ..]| {
                run(offset, (long, in_place::<A>((len * MAX_LANES, 1))), lists);
                let rest = in_place::<A>((len * (rows.len % MAX_LANES), 1));
                run(offset + whole as isize * long.steps[0], (Loop::ONCE, rest), lists);
            });
        } else {
            nest.for_each(|[offset, ..]| run(offset, (rows, columns), [bias, slopes]));
        }
        if let Activation::Function(function) = activation {
            self.apply(function, sums);
        }
    }

    /// Applies an activation to a view whose last axis is contiguous.
    pub fn apply(&self, Nonlinearity { formula, parameters }: Nonlinearity, values: RawMut) {
        assert!(
            formula.is_activation() && values.is_contiguous(values.layout().rank() - 1, A::DTYPE)
        );
        let mut nest = Nest::new(values.layout().axes().map(in_place::<A>));
        let columns = nest.take(|axis| axis.steps[0] == size_of::<A>() as isize);
        let (columns, rows) = (columns.unwrap_or(Loop::ONCE), nest.pop());
        let mut matrices = Matrices { first: [values.first(); MAX_OPERANDS], rows, columns };
        let parameters = parameters.map(A::narrow);
        (2..).zip(&parameters).for_each(|(operand, value)| matrices.set_scalar(operand, value));
        nest.for_each(|[offset, ..]| {
            matrices.first[..2].fill(values.first().wrapping_offset(offset));
            // SAFETY: the loops visit just the view's elements, as the output and the input.
            unsafe { self.map(formula, &matrices) }
        });
    }
}

/// An axis of a view that is every operand.
fn in_place<A>((len, stride): (usize, isize)) -> Axis {
    Loop { len, steps: [stride.wrapping_mul(size_of::<A>() as isize); MAX_OPERANDS] }
}

#[inline(always)]
pub(super) unsafe fn map<V: Vector>(args: &Arguments) {
    let sweep = Elements(*args.matrices);
    match args.function {
        Function::Formula(formula) => {
            formula.sweep::<V, _>(sweep);
            formula.sweep::<Pair<V>, _>(sweep);
        }
        Function::Epilogue(Activation::Identity | Activation::Function(_)) => sweep.run::<1, _, _>(
            #[inline(always)]
            |[sum, bias]: [V; 2]| [sum + bias],
        ),
        Function::Epilogue(Activation::Clamp(min, max)) => sweep.run::<1, _, _>(
            #[inline(always)]
            |[sum, bias]: [V; 2]| [(sum + bias).clamp(sum.constant(min), sum.constant(max))],
        ),
        Function::Epilogue(Activation::PRelu(())) => sweep.run::<1, _, _>(
            #[inline(always)]
            |[sum, bias, slope]: [V; 3]| {
                [(sum + bias).if_positive(sum + bias, (sum + bias) * slope)]
            },
        ),
    }
}

/// Only [`map`] makes one, so its contract holds for the matrices.
#[derive(Clone, Copy)]
struct Elements(Matrices);

impl<V: Vector> Sweep<V> for Elements {
    const TAKES: [bool; 2] = [true, false];

    #[inline(always)]
    fn run<const INPUTS: usize, const N: usize, const K: usize>(
        self,
        formula: impl Fn([V; N]) -> [V; K],
    ) {
        let element = identity(
            #[inline(always)]
            |operands| formula(operands)[0],
        );
        let rows = identity(
            #[inline(always)]
            |matrices: &Matrices| {
                for row in 0..matrices.rows.len {
                    // SAFETY: the row lies in the matrices.
                    unsafe { write_row(matrices, row, &element) };
                }
            },
        );
        // SAFETY: the kernel has the instruction set.
        unsafe {
            V::outlined(
                #[inline(always)]
                || {
                    let matrices = self.0;
                    if const { N == INPUTS } {
                        rows(&matrices)
                    } else {
                        matrices.specialize(1..1 + INPUTS, 1 + INPUTS..1 + N, rows)
                    }
                },
            )
        };
    }
}

/// A long formula hides the loop's branches, so it is compiled only once.
impl<V: Vector> Sweep<Pair<V>> for Elements {
    const TAKES: [bool; 2] = [false, true];

    #[inline(always)]
    fn run<const INPUTS: usize, const N: usize, const K: usize>(
        self,
        formula: impl Fn([Pair<V>; N]) -> [Pair<V>; K],
    ) {
        // SAFETY: the vectors lie in the matrices, and the kernel has the instruction set.
        unsafe {
            V::outlined(
                #[inline(always)]
                || {
                    let (matrices, mut pairs) = (self.0, [Pair(V::zero(), V::zero()); N]);
                    let len = matrices.columns.len;
                    for row in 0..matrices.rows.len {
                        let (output, inputs): (*mut V::Scalar, _) =
                            (matrices.start(0, row), matrices.row(1, row));
                        let mut first = 0;
                        while first < len {
                            // The last two vectors overlap or coincide, if the row ends within them.
                            let count = V::LANES.min(len - first);
                            let second = (first + V::LANES).min(len - count);
                            let vectors: [[V; N]; 2] =
                                [inputs.load(first, count), inputs.load(second, count)];
                            unroll!(i < N <= 8 {
                                pairs[i] = Pair(vectors[0][i], vectors[1][i]);
                            });
                            let results = formula(pairs)[0];
                            store_some(results.0, output.add(first), count);
                            store_some(results.1, output.add(second), count);
                            first += 2 * V::LANES;
                        }
                    }
                },
            )
        };
    }
}

/// Fills a row of the first matrix from the next `N`. It must be valid for that.
#[inline(always)]
pub(super) unsafe fn write_row<V: Vector, const N: usize>(
    matrices: &Matrices,
    row: usize,
    element: &impl Fn([V; N]) -> V,
) {
    let (output, inputs): (*mut V::Scalar, _) = (matrices.start(0, row), matrices.row(1, row));
    let (len, mut column) = (matrices.columns.len, 0);
    // SAFETY: the caller vouches for the row.
    unsafe {
        while column + V::LANES <= len {
            element(inputs.load(column, V::LANES)).store(output.add(column));
            column += V::LANES;
        }
        if column < len {
            element(inputs.load(column, len - column))
                .store_partial(output.add(column), len - column);
        }
    }
}
