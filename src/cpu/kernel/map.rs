//! Elementwise formulas with coefficients for each channel.

use monokern_macros::unroll;

use super::{Microkernels, Real};
use crate::cpu::simd::{Vector, load_some, store_some};
use crate::op::Activation;
use crate::tensor::{Raw, RawMut, Strided};

/// Which way the channels of a matrix with contiguous rows run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Along {
    /// Each column is a channel.
    Columns,
    /// Each row is a channel.
    Rows,
}

/// A function of inputs `a` and `b`, and of a channel's coefficients `p`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Formula {
    /// `(a - p0) × p1 + p2`
    Normalize,
    /// `a × p1 + (b - p0) × p2 + p3`
    NormGradient,
    /// The activation of `a + p0`, with the slope `p1`.
    Activate(Activation<()>),
    /// Zero where `b <= 0`, else `a`.
    ReluGradient,
    /// `a` where `b > 0`, else `a × p1`.
    PReluGradient,
    /// `a` and `b`, each times its scale.
    WeightedSum([f64; 2]),
}

impl Formula {
    /// Whether it uses `b`.
    pub fn is_binary(self) -> bool {
        !matches!(self, Self::Normalize | Self::Activate(_))
    }
}

/// A matrix with contiguous rows.
#[derive(Clone, Copy)]
pub(super) struct Matrix<A> {
    first: *mut A,
    stride: isize,
}

impl<A: Real> Matrix<A> {
    pub fn new<B>(view: &Strided<B>, shape: [usize; 2]) -> Self {
        assert!(
            view.dtype() == A::DTYPE
                && view.shape() == shape
                && (shape[1] == 1 || view.strides()[1] == 1)
        );
        Self { first: view.first().cast(), stride: view.strides()[0] }
    }
}

impl<A> Matrix<A> {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut A {
        self.first.wrapping_offset(row as isize * self.stride).wrapping_add(column)
    }
}

/// Each address that these imply must be valid.
pub(super) struct Arguments<A> {
    formula: Formula,
    along: Along,
    shape: [usize; 2],
    inputs: [Matrix<A>; 2],
    output: Matrix<A>,
    coefficients: [*const A; 4],
}

impl<A: Real> Microkernels<A> {
    /// Applies `formula` to matrices with contiguous rows. An input that is `None` is the output.
    /// Each list of coefficients has one for each channel, even if the formula ignores it.
    pub fn map(
        &self,
        formula: Formula,
        along: Along,
        inputs: [Option<Raw>; 2],
        coefficients: [&[A]; 4],
        output: RawMut,
    ) {
        let shape = [output.shape()[0], output.shape()[1]];
        let output = Matrix::new(&output, shape);
        let inputs = inputs.map(|input| input.map_or(output, |input| Matrix::new(&input, shape)));
        let channels = shape[usize::from(along == Along::Columns)];
        let coefficients = coefficients.map(|values| values[..channels].as_ptr());
        // SAFETY: the matrices have one shape, and there are coefficients for each channel.
        unsafe { (self.map)(&Arguments { formula, along, shape, inputs, output, coefficients }) }
    }
}

#[inline(always)]
pub(super) unsafe fn map<V: Vector>(args: &Arguments<V::Scalar>) {
    // A closure would not be compiled for the caller's instruction set unless it were inlined.
    macro_rules! apply {
        (|$a:pat_param, $b:pat_param, $p:pat_param| $body:expr) => {
            sweep::<V>(
                args,
                #[inline(always)]
                |$a, $b, $p| $body,
            )
        };
    }
    // SAFETY: the caller's contract is the same.
    unsafe {
        match args.formula {
            Formula::Normalize => apply!(|a, _, p| a.sub(p[0]).mul_add(p[1], p[2])),
            Formula::NormGradient => {
                apply!(|a, b, p| a.mul_add(p[1], b.sub(p[0]).mul_add(p[2], p[3])))
            }
            Formula::Activate(Activation::Identity) => apply!(|a, _, p| a.add(p[0])),
            Formula::Activate(Activation::Clamp(min, max)) => {
                apply!(|a, _, p| a.add(p[0]).clamp(a.constant(min), a.constant(max)))
            }
            Formula::Activate(Activation::PRelu(())) => apply!(|a, _, p| {
                let sum = a.add(p[0]);
                sum.if_positive(sum, sum.mul(p[1]))
            }),
            Formula::ReluGradient => apply!(|a, b, _| a.zero_unless_positive(b)),
            Formula::PReluGradient => apply!(|a, b, p| b.if_positive(a, a.mul(p[1]))),
            Formula::WeightedSum([first, second]) => {
                apply!(|a, b, _| b.mul_add(b.constant(second), a.mul(a.constant(first))))
            }
        }
    }
}

#[inline(always)]
unsafe fn sweep<V: Vector>(args: &Arguments<V::Scalar>, formula: impl Fn(V, V, [V; 4]) -> V) {
    const COEFFICIENTS: usize = 4;
    let &Arguments { along, shape: [rows, columns], inputs, output, coefficients, .. } = args;
    let whole = columns - columns % V::LANES;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut p = [V::zero(); COEFFICIENTS];
        macro_rules! sweep_row {
            ($row:ident, |$column:ident, $count:ident| $prepare:expr) => {{
                let (a, b, y) = (inputs[0].at($row, 0), inputs[1].at($row, 0), output.at($row, 0));
                let (mut $column, $count) = (0, V::LANES);
                while $column < whole {
                    $prepare;
                    formula(V::load(a.add($column)), V::load(b.add($column)), p)
                        .store(y.add($column));
                    $column += $count;
                }
                if whole < columns {
                    let $count = columns - whole;
                    $prepare;
                    let result = formula(
                        load_some(a.add(whole), $count),
                        load_some(b.add(whole), $count),
                        p,
                    );
                    store_some(result, y.add(whole), $count);
                }
            }};
        }
        for row in 0..rows {
            match along {
                Along::Columns => sweep_row!(row, |column, count| unroll!(i < COEFFICIENTS <= 4 {
                    p[i] = load_some(coefficients[i].add(column), count);
                })),
                Along::Rows => {
                    unroll!(i < COEFFICIENTS <= 4 {
                        p[i] = V::splat(*coefficients[i].add(row));
                    });
                    sweep_row!(row, |column, count| {});
                }
            }
        }
    }
}
