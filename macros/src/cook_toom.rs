//! The matrices of Winograd's minimal filtering, by the Cook-Toom construction.
//!
//! `F(m, r)` gives `m` outputs of an `r`-tap correlation from `m + r - 1` products:
//! `y = output · ((weight · w) ⊙ (input · x))`.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

pub type Matrix = Vec<Vec<f64>>;

/// The `(m, r)` that are generated.
pub const VARIANTS: [(usize, usize); 12] = [
    (3, 2),
    (4, 2),
    (5, 2),
    (7, 2),
    (2, 3),
    (3, 3),
    (4, 3),
    (6, 3),
    (3, 4),
    (5, 4),
    (2, 5),
    (4, 5),
];

/// The interpolation points besides infinity. Opposite pairs share arithmetic, and reciprocal pairs
/// keep the error low.
fn finite_points(points: usize) -> &'static [f64] {
    match points {
        4 => &[0.0, 1.0, -1.0],
        5 => &[0.0, 1.0, -1.0, 2.0],
        6 => &[0.0, SQRT_2, -SQRT_2, FRAC_1_SQRT_2, -FRAC_1_SQRT_2],
        8 => &[0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5],
        _ => panic!("no interpolation points are chosen for {points} products"),
    }
}

/// The finite points but the `skipped`th.
fn others(points: usize, skipped: usize) -> impl Iterator<Item = f64> {
    finite_points(points)
        .iter()
        .enumerate()
        .filter(move |&(i, _)| i != skipped)
        .map(|(_, &point)| point)
}

/// Evaluates a polynomial with `terms` coefficients at each point.
fn evaluation(points: usize, terms: usize) -> Matrix {
    let powers = |&point: &f64| (0..terms).map(|power| point.powi(power as i32)).collect();
    let leading = (0..terms).map(|power| f64::from(power + 1 == terms)).collect();
    finite_points(points).iter().map(powers).chain([leading]).collect()
}

/// Takes `points` inputs to as many points. Row `j` is the polynomial whose roots are the other
/// finite points.
pub fn input(points: usize) -> Matrix {
    let row = |j| {
        let one: Vec<f64> = (0..points).map(|power| f64::from(power == 0)).collect();
        others(points, j).fold(one, |polynomial, root| {
            let lower = |power: usize| power.checked_sub(1).map_or(0.0, |power| polynomial[power]);
            (0..points).map(|power| lower(power) - root * polynomial[power]).collect()
        })
    };
    (0..points).map(row).collect()
}

/// Takes `r` taps to the points. It carries the divisors of the Lagrange basis.
pub fn weight(m: usize, r: usize) -> Matrix {
    let points = m + r - 1;
    let mut matrix = evaluation(points, r);
    for (j, (row, point)) in matrix.iter_mut().zip(finite_points(points)).enumerate() {
        let divisor: f64 = others(points, j).map(|other| point - other).product();
        row.iter_mut().for_each(|entry| *entry /= divisor);
    }
    matrix
}

/// Takes the points to `m` outputs.
pub fn output(m: usize, r: usize) -> Matrix {
    transpose(&evaluation(m + r - 1, m))
}

pub fn transpose(matrix: &Matrix) -> Matrix {
    (0..matrix[0].len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variant_is_a_correlation() {
        for (m, r) in VARIANTS {
            let points = m + r - 1;
            let (input, weight, output) = (input(points), weight(m, r), output(m, r));
            for (y, output) in output.iter().enumerate() {
                for (tap, x) in (0..r).flat_map(|tap| (0..points).map(move |x| (tap, x))) {
                    let got: f64 =
                        (0..points).map(|j| output[j] * weight[j][tap] * input[j][x]).sum();
                    assert!((got - f64::from(x == y + tap)).abs() < 1e-14, "F({m}, {r})");
                }
            }
        }
    }
}
