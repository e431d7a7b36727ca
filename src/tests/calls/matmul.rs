//! The batched matrix product, against a plain loop.

use crate::testing::Values;
use crate::testing::array::{Array, sum, unravel, volume};
use crate::testing::setup::Source;
use crate::testing::tolerance::{Sums, Tolerance};
use crate::tests::cases::MatMulCase;
use crate::tests::judge::{Calls, Judge, Large};
use crate::tests::scripts::{Script, summed_to};
use crate::{Backend, Element, MatMul};

impl Large for MatMulCase {
    fn large() -> Vec<Self> {
        let case = |a: &[usize], b: &[usize], sizes| Self {
            batches: [a.to_vec(), b.to_vec()],
            sizes,
            transposed: [false, true, false],
        };
        vec![
            case(&[], &[], [141, 530, 270]),
            case(&[2, 1], &[3], [50, 9, 600]),
            case(&[90], &[90], [5, 7, 6]),
        ]
    }
}

impl MatMulCase {
    fn batch(&self) -> Vec<usize> {
        let rank = self.batches[0].len().max(self.batches[1].len());
        let [a, b] =
            self.batches.each_ref().map(|it| [vec![1; rank - it.len()], it.clone()].concat());
        a.into_iter().zip(b).map(|(a, b)| if a == 1 { b } else { a }).collect()
    }

    /// The product of arrays that are stored as `transposed` says, and is itself stored so.
    fn product(&self, [a, b]: [&Array; 2], shape: &[usize]) -> Array {
        let ([m, n, k], batch) = (self.sizes, self.batch());
        let at = |side: usize, [row, column]: [usize; 2], [rows, columns]: [usize; 2]| {
            if self.transposed[side] { column * rows + row } else { row * columns + column }
        };
        let mut y = Array::zeros(shape);
        for matrix in 0..volume(&batch) {
            let index = unravel(&batch, matrix);
            let [first_a, first_b] = self.batches.each_ref().map(|own| {
                let axes = own.iter().zip(&index[index.len() - own.len()..]);
                axes.fold(0, |flat, (&len, &i)| flat * len + i % len)
            });
            let (a, b) = (&a.values[first_a * m * k..], &b.values[first_b * k * n..]);
            for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
                let terms = (0..k).map(|t| a[at(0, [i, t], [m, k])] * b[at(1, [t, j], [k, n])]);
                y.values[matrix * m * n + at(2, [i, j], [m, n])] = sum(terms);
            }
        }
        y
    }
}

impl MatMulCase {
    fn gradients(&self, script: &mut Script) {
        let ([m, n, k], batch) = (self.sizes, self.batch());
        let shape = |batch: &[usize], matrix: [usize; 2]| [batch, &matrix].concat();
        let (a, b) = (
            script.input("a", &shape(&self.batches[0], [m, k])),
            script.input("b", &shape(&self.batches[1], [k, n])),
        );
        let dy = script.input("dy", &shape(&batch, [m, n]));
        // The gradient for each pair of matrices, which is then summed over the repeats.
        let gradient = |(batches, sizes, transposed), factors, wanted: &Array| {
            let (case, [rows, columns, terms]): (Self, [usize; 3]) =
                (Self { batches, sizes, transposed }, sizes);
            summed_to(
                &Sums::through(terms, factors, |it| {
                    case.product(it, &shape(&batch, [rows, columns]))
                }),
                &wanted.shape,
            )
        };
        let [of_a, of_b] = self.batches.clone();
        script.check(
            "matmul.backward_a",
            [(
                "da",
                gradient(([batch.clone(), of_b], [m, k, n], [false, true, false]), [&dy, &b], &a),
            )],
        );
        script.check(
            "matmul.backward_b",
            [(
                "db",
                gradient(([of_a, batch.clone()], [k, n, m], [true, false, false]), [&a, &dy], &b),
            )],
        );
    }
}

impl Calls for MatMulCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let ([m, n, k], [a_batch, b_batch]) = (self.sizes, self.batches.clone());
        let mut shapes = [(a_batch, [m, k]), (b_batch, [k, n]), (self.batch(), [m, n])]
            .map(|(batch, matrix)| [batch, matrix.to_vec()].concat());
        assert_eq!(MatMul::new().output_shape(&shapes[0], &shapes[1]).unwrap(), shapes[2]);
        let mut orders = shapes.each_ref().map(|shape| Vec::from_iter(0..shape.len()));
        for side in (0..3).filter(|&side| self.transposed[side]) {
            let rank = shapes[side].len();
            shapes[side].swap(rank - 2, rank - 1);
            orders[side].swap(rank - 2, rank - 1);
        }
        let [mut a, b] = [0, 1].map(|side| source.input::<T>(&shapes[side]));
        source.plant(&mut a, f64::NAN);
        let (factors, y) = ([a.read(), b.read()], source.output::<T>(&shapes[2]));
        let magnitudes =
            self.product(factors.each_ref().map(Array::magnitudes).each_ref(), &shapes[2]);
        let sums = Sums::new(self.product(factors.each_ref(), &shapes[2]), magnitudes, k);
        let is_exact = source.setup.values == Values::Integers;
        let expected =
            sums.expect::<T>("y", if is_exact { Tolerance::Exact } else { Tolerance::Tight });
        let [a, b] = [(&a, 0), (&b, 1)].map(|(it, side)| it.view().permute(&orders[side]).unwrap());

        judge.call("forward", [expected], || {
            Ok([y.after(|y| {
                MatMul::new().forward_into(&a, &b, &mut y.view_mut().permute(&orders[2])?)
            })?])
        });
        Script::run::<T, D>(source, judge, &|script| self.gradients(script));
    }
}
