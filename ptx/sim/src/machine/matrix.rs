//! `mma`: gathers the fragments that the lanes hold, multiplies them, and deals the result out.
//!
//! In every shape, lane `4 g + t` holds elements of row `g` of A, C and D and of column `g` of B,
//! and `t` chooses which. A second set of registers holds rows `g + 8`.

use super::lanewise::{Compute, reader, rows_of, spoiled};
use super::registers::{ALL, LANES, Mask, Poison, Slot};
use super::tensor_core::{COLUMNS, Factors, TensorCore, binade};
use super::vector::{compile, tabulate};

/// The registers of `D = A B + C` with 16 rows, 8 columns and sums in f32.
#[derive(Clone, Copy)]
pub struct Fragments {
    pub d: [Slot; 4],
    pub a: [Slot; 4],
    pub b: [Slot; 2],
    pub c: [Slot; 4],
}

pub fn f16(core: TensorCore, fragments: Fragments) -> Compute {
    m16n8::<2>(
        core,
        fragments,
        widen_f16(0x400),
        #[inline(always)]
        |word, half| widen_f16((word >> (16 * half)) as u16),
    )
}

pub fn bf16(core: TensorCore, fragments: Fragments) -> Compute {
    m16n8::<2>(core, fragments, f32::MIN_POSITIVE, |word, half| {
        f32::from_bits(word >> (16 * half) << 16)
    })
}

pub fn tf32(core: TensorCore, fragments: Fragments) -> Compute {
    m16n8::<1>(core, fragments, f32::MIN_POSITIVE, |word, _| f32::from_bits(word & !0x1fff))
}

/// Converts without a branch or a subnormal operand, so that loops of it vectorize and stay fast.
#[inline(always)]
pub fn widen_f16(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, i32::from(bits & 0x7fff));
    let subnormal = (magnitude as f32 / (1 << 24) as f32).to_bits();
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let normal = ((magnitude << 13) + (rebias << 23)) as u32;
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
}

/// The product for elements that are packed `PACKED` to a register.
fn m16n8<const PACKED: usize>(
    core: TensorCore,
    Fragments { d, a, b, c }: Fragments,
    least_normal: f32,
    element: impl Fn(u32, usize) -> f32 + Send + Sync + 'static,
) -> Compute {
    compile(
        #[inline(always)]
        move |registers, _| {
            // The elements of A and B, by register, part of the register, and lane.
            let mut elements = [[Factors::<[f64; LANES]>::default(); PACKED]; 6];
            for (parts, slot) in elements.iter_mut().zip([a[0], a[1], a[2], a[3], b[0], b[1]]) {
                let row = registers.row(slot);
                for (part, Factors { values, binades }) in parts.iter_mut().enumerate() {
                    *values = tabulate(|lane| element(row[lane], part).into());
                    *binades = tabulate(|lane| binade(values[lane], least_normal.into()));
                }
            }
            // Each register holds half of the depth: four values of `t`, times the parts.
            let depth = 8 * PACKED;
            let place = |k: usize| (k / PACKED / 4, k % PACKED, k / PACKED % 4);
            let mut right = [Factors::<[f64; COLUMNS]>::default(); 16];
            for (k, row) in right[..depth].iter_mut().enumerate() {
                let (register, part, t) = place(k);
                let Factors { values, binades } = &elements[4 + register][part];
                (row.values, row.binades) =
                    (tabulate(|g| values[4 * g + t]), tabulate(|g| binades[4 * g + t]));
            }
            // Indexed by the half of the rows, the row, and the column.
            let mut sums = [[[0.0; 8]; 8]; 2];
            for (half, sums) in sums.iter_mut().enumerate() {
                let (even, odd) = (registers.row(c[2 * half]), registers.row(c[2 * half + 1]));
                for (lane, pair) in sums.as_flattened_mut().chunks_exact_mut(2).enumerate() {
                    (pair[0], pair[1]) = (f32::from_bits(even[lane]), f32::from_bits(odd[lane]));
                }
            }
            let block = if core.is_wide { depth } else { depth / 2 };
            for (row, sums) in sums.as_flattened_mut().iter_mut().enumerate() {
                let mut left = [Factors::default(); 16];
                for (k, factor) in left[..depth].iter_mut().enumerate() {
                    let (register, part, t) = place(k);
                    let (Factors { values, binades }, lane) =
                        (&elements[2 * register + row / 8][part], row % 8 * 4 + t);
                    *factor = Factors { values: values[lane], binades: binades[lane] };
                }
                core.add_block(sums, &left[..block], &right[..block]);
                if block < depth {
                    core.add_block(sums, &left[block..depth], &right[block..depth]);
                }
            }
            let bad = |slot| spoiled::<u32>(registers, slot);
            let poison: [_; 4] = tabulate(
                #[inline(always)]
                |index| {
                    let rows = bad(a[index / 2]) | bad(a[2 + index / 2]);
                    spread(rows, bad(b[0]) | bad(b[1]), index % 2) | bad(c[index])
                },
            );
            for index in 0..4 {
                let sums = sums[index / 2].as_flattened();
                let values = tabulate(|lane| sums[2 * lane + index % 2].to_bits());
                registers.write(d[index], ALL, &values, Poison::whole(poison[index]));
            }
        },
    )
}

/// The m8n8k4 product in f64.
pub fn f64(d: [Slot; 2], a: Slot, b: Slot, c: [Slot; 2]) -> Compute {
    compile(
        #[inline(always)]
        move |registers, _| {
            let left: [f64; LANES] = tabulate(reader(registers, a));
            let right: [f64; LANES] = tabulate(reader(registers, b));
            let mut results = [([[0; LANES]; 2], 0); 2];
            for (parity, result) in results.iter_mut().enumerate() {
                let mut sums: [f64; LANES] = tabulate(reader(registers, c[parity]));
                for k in 0..4 {
                    let row_of_b: [f64; 4] = tabulate(|t| right[4 * (2 * t + parity) + k]);
                    for (g, sums) in sums.chunks_exact_mut(4).enumerate() {
                        for (sum, value) in sums.iter_mut().zip(row_of_b) {
                            *sum = left[4 * g + k].mul_add(value, *sum);
                        }
                    }
                }
                let bad = |slot| spoiled::<f64>(registers, slot);
                *result =
                    (rows_of(|lane| sums[lane]), spread(bad(a), bad(b), parity) | bad(c[parity]));
            }
            for (slot, ([low, high], poison)) in d.into_iter().zip(&results) {
                registers.write(slot, ALL, low, Poison::whole(*poison));
                registers.write(slot + 1, ALL, high, Poison::whole(*poison));
            }
        },
    )
}

/// The lanes whose even or odd column of D is spoiled by the given lanes of A and B.
#[inline(always)]
fn spread(of_a: Mask, of_b: Mask, parity: usize) -> Mask {
    if of_a | of_b == 0 {
        return 0;
    }
    let in_group = |mask: Mask, g: usize| mask >> (4 * g) & 0xf != 0;
    (0..LANES)
        .filter(|lane| in_group(of_a, lane / 4) || in_group(of_b, lane % 4 * 2 + parity))
        .fold(0, |mask, lane| mask | 1 << lane)
}
