//! Turns Winograd's matrices into straight-line vector code.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::cook_toom::{self, Matrix, VARIANTS};

/// Entries this close are equal but for the rounding of the construction.
const TOLERANCE: f64 = 1e-12;

/// The types of a variant's transforms, in the order of the library's `Stage`.
pub fn names((m, r): (usize, usize)) -> [Ident; 5] {
    [
        format_ident!("Input{}", m + r - 1),
        format_ident!("Weight{m}x{r}"),
        format_ident!("Output{m}x{r}"),
        format_ident!("OutputAdjoint{m}x{r}"),
        format_ident!("WeightAdjoint{m}x{r}"),
    ]
}

/// Every distinct transform, with its matrix.
pub fn all() -> Vec<(Ident, Matrix)> {
    let mut transforms: Vec<(Ident, Matrix)> = Vec::new();
    for (m, r) in VARIANTS {
        let (weight, output) = (cook_toom::weight(m, r), cook_toom::output(m, r));
        let (output_adjoint, weight_adjoint) =
            (cook_toom::transpose(&output), cook_toom::transpose(&weight));
        let matrices =
            [cook_toom::input(m + r - 1), weight, output, output_adjoint, weight_adjoint];
        for (name, matrix) in names((m, r)).into_iter().zip(matrices) {
            if transforms.iter().all(|(known, _)| *known != name) {
                transforms.push((name, matrix));
            }
        }
    }
    transforms
}

pub fn expand() -> TokenStream {
    let transforms = all().into_iter().map(|(name, matrix)| {
        let (outputs, inputs) = (matrix.len(), matrix[0].len());
        let body = product(matrix);
        quote! {
            pub(super) struct #name;

            impl LinearMap<#inputs, #outputs> for #name {
                #[inline(always)]
                #[allow(clippy::approx_constant)]
                fn apply<V: Vector>(x: [V; #inputs]) -> [V; #outputs] {
                    #body
                }
            }
        }
    });
    let variants = VARIANTS.map(|(m, r)| quote!(Variant { outputs: #m, taps: #r }));
    let count = variants.len();
    quote! {
        /// Every variant that has transforms.
        pub const VARIANTS: [Variant; #count] = [#(#variants),*];
        #(#transforms)*
    }
}

/// Code for `matrix · x`. Opposite points give pairs of rows, or of columns, that differ only in
/// signs, and each such pair is computed from one sum and one difference.
fn product(matrix: Matrix) -> TokenStream {
    let mut columns = cook_toom::transpose(&matrix);
    let mut inputs: Vec<TokenStream> = (0..columns.len()).map(|i| quote!(x[#i])).collect();
    let mut statements = Vec::new();
    let mut bind = |value: TokenStream| {
        let name = format_ident!("t{}", statements.len());
        statements.push(quote!(let #name = #value;));
        quote!(#name)
    };

    let row_pairs = mirrored_pairs(&matrix);
    if row_pairs.len() < mirrored_pairs(&columns).len() {
        for (i, j) in mirrored_pairs(&columns) {
            let (a, b) = (inputs[i].clone(), inputs[j].clone());
            (inputs[i], inputs[j]) = (bind(quote!(#a.add(#b))), bind(quote!(#a.sub(#b))));
            (columns[i], columns[j]) = shared_and_opposed(&columns[i], &columns[j]);
        }
    }
    let rows = cook_toom::transpose(&columns);
    let mut outputs: Vec<TokenStream> = rows.iter().map(|row| combination(row, &inputs)).collect();
    for (i, j) in mirrored_pairs(&rows) {
        let (shared, opposed) = shared_and_opposed(&rows[i], &rows[j]);
        let (shared, opposed) =
            (bind(combination(&shared, &inputs)), bind(combination(&opposed, &inputs)));
        (outputs[i], outputs[j]) = (quote!(#shared.add(#opposed)), quote!(#shared.sub(#opposed)));
    }
    quote!(#(#statements)* [#(#outputs),*])
}

/// Neighbouring lines whose entries have the same magnitudes.
fn mirrored_pairs(lines: &Matrix) -> Vec<(usize, usize)> {
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for j in 1..lines.len() {
        let mirrored =
            lines[j - 1].iter().zip(&lines[j]).all(|(a, b)| (a.abs() - b.abs()).abs() < TOLERANCE);
        if mirrored && pairs.last().is_none_or(|&(_, taken)| taken != j - 1) {
            pairs.push((j - 1, j));
        }
    }
    pairs
}

/// The lines whose sum is `a` and whose difference is `b`.
fn shared_and_opposed(a: &[f64], b: &[f64]) -> (Vec<f64>, Vec<f64>) {
    a.iter().zip(b).map(|(a, b)| ((a + b) / 2.0, (a - b) / 2.0)).unzip()
}

/// Code for `Σ coefficient × input`, with no multiplication by 0 or ±1.
fn combination(coefficients: &[f64], inputs: &[TokenStream]) -> TokenStream {
    let is = |coefficient: f64, value: f64| (coefficient - value).abs() < TOLERANCE;
    let mut terms: Vec<_> =
        coefficients.iter().copied().zip(inputs).filter(|&(c, _)| !is(c, 0.0)).collect();
    terms.sort_by_key(|&(c, _)| (!is(c, 1.0), is(c, -1.0)));
    let sum = terms.into_iter().fold(None, |sum: Option<TokenStream>, (c, input)| {
        Some(match sum {
            None if is(c, 1.0) => quote!(#input),
            None => quote!(#input.mul(#input.constant(#c))),
            Some(sum) if is(c, 1.0) => quote!(#sum.add(#input)),
            Some(sum) if is(c, -1.0) => quote!(#sum.sub(#input)),
            Some(sum) => quote!(#input.mul_add(#input.constant(#c), #sum)),
        })
    });
    sum.unwrap_or_else(|| quote!(x[0].constant(0.0)))
}
