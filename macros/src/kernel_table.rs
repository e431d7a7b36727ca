//! The `kernel_table!` macro: an entry point for each kernel, and the table that holds them.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Ident, LitInt, LitStr, Path, Token, bracketed};

use crate::{cook_toom, transform};

/// The element types in the order of the library's `DType`, each with the type of its sums.
const ELEMENTS: [(&str, &str); 4] =
    [("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("f64", "f64")];

/// The most rows of `x` in a tile of dot products.
const DOT_ROWS: usize = 3;

#[derive(Clone)]
pub struct KernelTable {
    features: LitStr,
    vectors: Vec<Path>,
    tile_rows: Vec<usize>,
    pair_features: Option<LitStr>,
}

impl Parse for KernelTable {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let features = field(input, "features", Parse::parse)?;
        let vectors = field(input, "vectors", list)?;
        let tile_rows: Vec<LitInt> = field(input, "tile_rows", list)?;
        let tile_rows = tile_rows.iter().map(LitInt::base10_parse).collect::<syn::Result<_>>()?;
        let pair_features =
            (!input.is_empty()).then(|| field(input, "pair_features", Parse::parse)).transpose()?;
        Ok(Self { features, vectors, tile_rows, pair_features })
    }
}

fn field<'a, T>(
    input: ParseStream<'a>,
    name: &str,
    value: fn(ParseStream<'a>) -> syn::Result<T>,
) -> syn::Result<T> {
    let key: Ident = input.parse()?;
    if key != name {
        return Err(syn::Error::new(key.span(), format!("expected `{name}`")));
    }
    input.parse::<Token![:]>()?;
    let value = value(input)?;
    input.parse::<Option<Token![,]>>()?;
    Ok(value)
}

fn list<T: Parse>(input: ParseStream) -> syn::Result<Vec<T>> {
    let items;
    bracketed!(items in input);
    Ok(Punctuated::<T, Token![,]>::parse_terminated(&items)?.into_iter().collect())
}

/// A `ByFloat` table of what `entry` gives for each of the [`ELEMENTS`].
fn by_float(entry: impl Fn((&str, &str)) -> TokenStream) -> TokenStream {
    let (names, entries) = (ELEMENTS.map(|(name, _)| format_ident!("{name}")), ELEMENTS.map(entry));
    quote!(crate::element::ByFloat { #(#names: #entries),* })
}

impl KernelTable {
    pub fn expand(&self) -> TokenStream {
        let tables = ["f32", "f64"]
            .into_iter()
            .zip(&self.vectors)
            .map(|(scalar, vector)| self.table(scalar, vector));
        let copies = by_float(|source| by_float(|target| self.copies(source, target)));
        let pairs = self.pair_features.as_ref().map(|features| self.pairs(features));
        quote! {
            #(#tables)*
            #pairs

            pub static KERNELS: KernelTable = KernelTable {
                f32: &in_f32::TABLE,
                f64: &in_f64::TABLE,
                pairs: None,
                copies: #copies,
            };
        }
    }

    /// A function that enables the instruction set and inlines the generic `kernel`.
    fn entry(
        &self,
        name: Ident,
        arguments: TokenStream,
        result: TokenStream,
        kernel: TokenStream,
    ) -> TokenStream {
        let features = &self.features;
        let enable =
            (!features.value().is_empty()).then(|| quote!(#[target_feature(enable = #features)]));
        quote! {{
            #enable
            unsafe fn #name(arguments: &#arguments) -> #result {
                // SAFETY: the caller keeps the kernel's contract.
                unsafe { #kernel(arguments) }
            }
            #name
        }}
    }

    /// The table of tiles that sum in `a`, and multiply as `by` does.
    fn tiles(&self, a: &Ident, by: TokenStream) -> TokenStream {
        let by_vectors = (1usize..).zip(&self.tile_rows).map(|(vectors, &most)| {
            let by_rows = (1..=most).map(|rows| {
                let (name, kernel) = (
                    format_ident!("tile_{rows}x{vectors}"),
                    quote!(tile::outer::<V, #by, #rows, #vectors>),
                );
                self.entry(name, quote!(tile::Arguments<#a>), quote!(()), kernel)
            });
            quote!(&[#(#by_rows),*])
        });
        quote!(&[#(#by_vectors),*])
    }

    /// The same table with tiles that multiply pairs of `bf16`, which need `features`.
    fn pairs(&self, features: &LitStr) -> TokenStream {
        let tiles = Self { features: features.clone(), ..self.clone() }
            .tiles(&format_ident!("f32"), quote!(simd::ByPairs));
        quote! {
            mod in_pairs {
                use super::{in_f32::V, *};

                pub static TABLE: Microkernels<f32> = Microkernels { tiles: #tiles, ..in_f32::TABLE };
            }

            pub static KERNELS_WITH_PAIRS: KernelTable = KernelTable { pairs: Some(crate::cpu::kernel::Pairs::new(&in_pairs::TABLE)), ..KERNELS };
        }
    }

    /// The kernels that compute in `scalar`. A module of their own lets them compile in parallel.
    fn table(&self, scalar: &str, vector: &Path) -> TokenStream {
        let (module, a, unit) =
            (format_ident!("in_{scalar}"), format_ident!("{scalar}"), quote!(()));
        let entry = |name, arguments, kernel| self.entry(name, arguments, unit.clone(), kernel);
        let tiles = self.tiles(&a, quote!(simd::ByElements));
        let depthwise = (1..=self.tile_rows[1].min(6)).map(|rows| {
            entry(
                format_ident!("depthwise_{rows}"),
                quote!(tile::Arguments<#a>),
                quote!(depthwise::depthwise::<V, #rows>),
            )
        });
        let sliding = (1..=self.tile_rows[0]).map(|rows| {
            entry(
                format_ident!("sliding_{rows}"),
                quote!(tile::Arguments<#a>),
                quote!(depthwise::sliding::<V, #rows>),
            )
        });
        let dots = ELEMENTS.map(|(element, accumulator)| {
            let element = format_ident!("{element}");
            let by_rows = (1..=DOT_ROWS).filter(|_| accumulator == scalar).map(|rows| {
                let name = format_ident!("dot_{element}_{rows}");
                entry(name, quote!(dot::Arguments<#a>), quote!(dot::dot::<V, #element, #rows>))
            });
            quote!(&[#(#by_rows),*])
        });
        let magnitudes = ELEMENTS.map(|(element, accumulator)| {
            let (name, element) =
                (format_ident!("magnitudes_{element}"), format_ident!("{element}"));
            let kernel = quote!(magnitude::magnitudes::<V, #element>);
            let entry = entry(name, quote!(magnitude::Arguments<#a>), kernel);
            if accumulator == scalar { quote!(Some(#entry)) } else { quote!(None) }
        });
        let transforms = transform::all().into_iter().map(|(name, matrix)| {
            let (outputs, inputs) = (matrix.len(), matrix[0].len());
            let kernel = quote!(winograd::transform::<V, winograd::#name, #inputs, #outputs>);
            let function = format_ident!("{}", name.to_string().to_lowercase());
            let entry = self.entry(function, quote!(winograd::Arguments<#a>), quote!(bool), kernel);
            let constant = format_ident!("{}", name.to_string().to_uppercase());
            quote!(const #constant: winograd::Kernel<#a> = #entry;)
        });
        let by_variant = cook_toom::VARIANTS.map(|variant| {
            let stages = transform::names(variant)
                .map(|name| format_ident!("{}", name.to_string().to_uppercase()));
            quote!([#(#stages),*])
        });
        let map = entry(format_ident!("map"), quote!(map::Arguments<#a>), quote!(map::map::<V>));
        let maximum = entry(
            format_ident!("maximum"),
            quote!(maximum::Arguments<#a>),
            quote!(maximum::maximum::<V>),
        );
        let reduce = entry(
            format_ident!("reduce"),
            quote!(reduce::Arguments<#a>),
            quote!(reduce::reduce::<V>),
        );
        quote! {
            mod #module {
                use super::*;

                pub type V = #vector;
                #(#transforms)*

                pub static TABLE: Microkernels<#a> = Microkernels {
                    lanes: V::LANES,
                    tiles: #tiles,
                    depthwise: &[#(#depthwise),*],
                    sliding: &[#(#sliding),*],
                    dots: [#(#dots),*],
                    transforms: [#(#by_variant),*],
                    magnitudes: [#(#magnitudes),*],
                    map: #map,
                    maximum: #maximum,
                    reduce: #reduce,
                };
            }
        }
    }

    /// The vector kernels that copy from one element type to another, if one vector holds both.
    fn copies(
        &self,
        (source, accumulator): (&str, &str),
        (target, other): (&str, &str),
    ) -> TokenStream {
        let (module, s, t) = (
            format_ident!("in_{accumulator}"),
            format_ident!("{source}"),
            format_ident!("{target}"),
        );
        if accumulator != other {
            return quote!(copy::Kernels::scalar::<#s, #t, f64>());
        }
        let [rows, transpose] = ["rows", "transpose"].map(|kernel| {
            let (name, kernel) =
                (format_ident!("copy_{kernel}_{source}_to_{target}"), format_ident!("{kernel}"));
            self.entry(
                name,
                quote!(copy::Arguments),
                quote!(()),
                quote!(copy::#kernel::<#module::V, #s, #t>),
            )
        });
        let a = format_ident!("{accumulator}");
        quote!(copy::Kernels { rows: #rows, transpose: #transpose, ..copy::Kernels::scalar::<#s, #t, #a>() })
    }
}
