//! GEMV: dot products along rows that are contiguous, for weights that are never packed.

use monokern_macros::unroll;

use super::{Microkernels, Real};
use crate::cpu::simd::{Stored, Vector, load_some};
use crate::tensor::Raw;

/// The rows of weights in a tile.
const WEIGHT_ROWS: usize = 4;
/// The most terms that are summed in vectors before they join the total, which bounds the error.
const RUN: usize = 1 << 14;

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid.
pub(super) struct Arguments<A> {
    x: *const A,
    x_stride: usize,
    weights: [*const u8; WEIGHT_ROWS],
    len: usize,
    /// Receives a row of products for each row of `x`.
    products: *mut [A; WEIGHT_ROWS],
}

impl<A: Real> Microkernels<A> {
    /// Adds `x[i] · weights[j]` to `sums[i × pitch + j]`. `x` is dense, and `weights` is a matrix
    /// with contiguous rows that are as long.
    pub fn add_dot_products(&self, x: &[A], weights: Raw, sums: &mut [A], pitch: usize) {
        let (&[count, len], &[stride, unit]) = (weights.shape(), weights.strides()) else {
            panic!("the weights are a matrix");
        };
        assert!(len > 0 && (unit == 1 || len == 1));
        let (kernels, size) =
            (self.dots[weights.dtype().as_float()], weights.dtype().size() as isize);
        let mut products = [[A::zero(); WEIGHT_ROWS]; 3];
        for first in (0..count).step_by(WEIGHT_ROWS) {
            for (x, sums) in
                x.chunks(kernels.len() * len).zip(sums.chunks_mut(kernels.len() * pitch))
            {
                let products = &mut products[..x.len() / len];
                for start in (0..len).step_by(RUN) {
                    // A short tile repeats the last row.
                    let offset = |row: usize| {
                        (first + row).min(count - 1) as isize * stride + start as isize
                    };
                    let args = Arguments {
                        x: x[start..].as_ptr(),
                        x_stride: len,
                        weights: std::array::from_fn(|row| {
                            weights.first().wrapping_offset(offset(row) * size).cast_const()
                        }),
                        len: RUN.min(len - start),
                        products: products.as_mut_ptr(),
                    };
                    // SAFETY: the rows lie in `x` and in the view, and the kernel is for its type.
                    unsafe { kernels[products.len() - 1](&args) };
                    for (sums, products) in sums.chunks_mut(pitch).zip(&*products) {
                        let pairs = sums[first..count].iter_mut().zip(products);
                        pairs.for_each(|(sum, &product)| *sum = *sum + product);
                    }
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn dot<V: Vector, S: Stored<V>, const ROWS: usize>(args: &Arguments<V::Scalar>) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let (mut sums, mut k) = ([[V::zero(); WEIGHT_ROWS]; ROWS], 0);
        while k + V::LANES <= args.len {
            accumulate::<V, S, ROWS>(&mut sums, args, k, V::LANES);
            k += V::LANES;
        }
        if k < args.len {
            accumulate::<V, S, ROWS>(&mut sums, args, k, args.len - k);
        }
        unroll!(row < ROWS <= 3 {
            unroll!(column < WEIGHT_ROWS <= 4 {
                (*args.products.add(row))[column] = sums[row][column].sum();
            });
        });
    }
}

#[inline(always)]
unsafe fn accumulate<V: Vector, S: Stored<V>, const ROWS: usize>(
    sums: &mut [[V; WEIGHT_ROWS]; ROWS],
    args: &Arguments<V::Scalar>,
    k: usize,
    count: usize,
) {
    // SAFETY: the caller vouches for `count` elements from `k` in each row.
    unsafe {
        let mut x = [V::zero(); ROWS];
        unroll!(row < ROWS <= 3 {
            x[row] = load_some(args.x.add(row * args.x_stride + k), count);
        });
        unroll!(column < WEIGHT_ROWS <= 4 {
            let weight = S::load(args.weights[column].cast::<S>().add(k), count);
            unroll!(row < ROWS <= 3 {
                sums[row][column] = x[row].mul_add(weight, sums[row][column]);
            });
        });
    }
}
