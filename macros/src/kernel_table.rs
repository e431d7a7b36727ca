//! The `kernel_table!` and `microkernel!` macros: an entry point for each kernel, and the tables
//! that hold them.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, LitInt, LitStr, Path, Token, bracketed, parse_quote};

use crate::{cook_toom, transform};

/// The floating-point types, each with the type of its sums.
const ELEMENTS: [(&str, &str); 4] =
    [("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("f64", "f64")];

/// The most rows of `x` in a tile that reads weights where they lie.
const GEMV_ROWS: usize = 3;

pub struct KernelTable {
    features: LitStr,
    vectors: Vec<Path>,
    mr: Vec<usize>,
    cost: Expr,
}

impl Parse for KernelTable {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        Ok(Self {
            features: field(input, "features", Parse::parse)?,
            vectors: field(input, "vectors", list)?,
            mr: field(input, "mr", numbers)?,
            cost: field(input, "cost", Parse::parse)?,
        })
    }
}

pub struct Microkernel {
    name: Ident,
    features: LitStr,
    kernel: Path,
    vector: Path,
    multiply: Path,
    mr: Vec<usize>,
    packing: Expr,
    cost: Expr,
}

impl Parse for Microkernel {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        Ok(Self {
            name: field(input, "name", Parse::parse)?,
            features: field(input, "features", Parse::parse)?,
            kernel: field(input, "kernel", Parse::parse)?,
            vector: field(input, "vector", Parse::parse)?,
            multiply: field(input, "multiply", Parse::parse)?,
            mr: field(input, "mr", numbers)?,
            packing: field(input, "packing", Parse::parse)?,
            cost: field(input, "cost", Parse::parse)?,
        })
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

fn numbers(input: ParseStream) -> syn::Result<Vec<usize>> {
    list::<LitInt>(input)?.iter().map(LitInt::base10_parse).collect()
}

/// A function that enables `features` and inlines the generic `kernel`.
fn entry(
    features: &LitStr,
    name: Ident,
    arguments: TokenStream,
    result: TokenStream,
    kernel: TokenStream,
) -> TokenStream {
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

impl Microkernel {
    /// A module with the tiles and their record, `GEMM`.
    pub fn expand(&self) -> TokenStream {
        let Self { name, features, kernel, vector, multiply, mr, packing, cost } = self;
        let by_nr = (1usize..).zip(mr).map(|(vectors, &tallest)| {
            let by_mr = (1..=tallest).map(|rows| {
                let name = format_ident!("tile_{rows}x{vectors}");
                let kernel = quote!(#kernel::<V, M, #rows, #vectors>);
                entry(features, name, quote!(tile::Arguments), quote!(()), kernel)
            });
            quote!(&[#(#by_mr),*])
        });
        quote! {
            mod #name {
                use super::*;

                type V = #vector;
                type M = #multiply;
                const OPERAND: crate::DType = <M as Multiply<V>>::OPERAND;
                const GROUP_B: usize = size_of::<<M as Multiply<V>>::GroupB>();

                pub static GEMM: Microkernel = Microkernel {
                    operand: OPERAND,
                    kr: <M as Multiply<V>>::KR,
                    group_sizes: [size_of::<<M as Multiply<V>>::GroupA>(), GROUP_B],
                    lanes: size_of::<V>() / OPERAND.accumulator().size(),
                    tiles: &[#(#by_nr),*],
                    packing: #packing,
                    cost: #cost,
                };
            }
        }
    }
}

impl KernelTable {
    pub fn expand(&self) -> TokenStream {
        let tables = ["f32", "f64"].into_iter().zip(&self.vectors).map(|(scalar, vector)| {
            let microkernel = Microkernel {
                name: format_ident!("gemm_{scalar}"),
                features: self.features.clone(),
                kernel: parse_quote!(tile::gemm),
                vector: vector.clone(),
                multiply: parse_quote!(simd::ByElements),
                mr: self.mr.clone(),
                packing: parse_quote!(None),
                cost: self.cost.clone(),
            };
            TokenStream::from_iter([microkernel.expand(), self.table(scalar, vector)])
        });
        let copies = by_float(|source| by_float(|target| self.copies(source, target)));
        let random = entry(
            &self.features,
            format_ident!("random"),
            quote!(random::Arguments),
            quote!(()),
            quote!(random::bernoulli),
        );
        quote! {
            #(#tables)*

            pub static KERNELS: KernelTable = KernelTable {
                f32: &in_f32::TABLE,
                f64: &in_f64::TABLE,
                gemm: &[&gemm_f32::GEMM, &gemm_f64::GEMM],
                copies: #copies,
                random: #random,
                spaced: None,
                int8: INT8,
            };
        }
    }

    /// The kernels that compute in `scalar`. A module of their own lets them compile in parallel.
    fn table(&self, scalar: &str, vector: &Path) -> TokenStream {
        let [module, gemm, a] = ["in_", "gemm_", ""].map(|it| format_ident!("{it}{scalar}"));
        let entry =
            |name, arguments, kernel| entry(&self.features, name, arguments, quote!(()), kernel);
        let by_rows = |kernel: &str, tallest: usize| {
            let tiles = (1..=tallest).map(|rows| {
                let (name, kernel) = (format_ident!("{kernel}_{rows}"), format_ident!("{kernel}"));
                entry(name, quote!(tile::Arguments), quote!(depthwise::#kernel::<V, #rows>))
            });
            quote!(&[#(#tiles),*])
        };
        let depthwise = by_rows("depthwise", self.mr[1].min(6));
        let sliding = by_rows("sliding", self.mr[0]);
        let [dots, streams] = ["dot", "stream"].map(|kernel| {
            let kernel = format_ident!("{kernel}");
            by_float(|(element, accumulator)| {
                let element = format_ident!("{element}");
                let by_rows = (1..=GEMV_ROWS).filter(|_| accumulator == scalar).map(|rows| {
                    let name = format_ident!("{kernel}_{element}_{rows}");
                    entry(
                        name,
                        quote!(#kernel::Arguments<#a>),
                        quote!(#kernel::#kernel::<V, #element, #rows>),
                    )
                });
                quote!(&[#(#by_rows),*])
            })
        });
        let [magnitudes, gathers] =
            [("magnitude", "magnitudes"), ("gather", "gather")].map(|(module, kernel)| {
                by_float(|(element, accumulator)| {
                    let name = format_ident!("{kernel}_{element}");
                    let [module, kernel, element] =
                        [module, kernel, element].map(|it| format_ident!("{it}"));
                    let entry = entry(
                        name,
                        quote!(#module::Arguments<#a>),
                        quote!(#module::#kernel::<V, #element>),
                    );
                    if accumulator == scalar { quote!(Some(#entry)) } else { quote!(None) }
                })
            });
        let transforms = transform::all().into_iter().map(|(name, matrix)| {
            let (outputs, inputs) = (matrix.len(), matrix[0].len());
            let kernel = quote!(winograd::transform::<V, winograd::#name, #inputs, #outputs>);
            let function = format_ident!("{}", name.to_string().to_lowercase());
            let arguments = quote!(winograd::Arguments<#a>);
            let entry = self::entry(&self.features, function, arguments, quote!(bool), kernel);
            let constant = format_ident!("{}", name.to_string().to_uppercase());
            quote!(const #constant: winograd::Kernel<#a> = #entry;)
        });
        let by_variant = cook_toom::VARIANTS.map(|variant| {
            let stages = transform::names(variant)
                .map(|name| format_ident!("{}", name.to_string().to_uppercase()));
            quote!([#(#stages),*])
        });
        let map = entry(format_ident!("map"), quote!(map::Arguments), quote!(map::map::<V>));
        let rows = entry(format_ident!("rows"), quote!(rows::Arguments), quote!(rows::rows::<V>));
        let [attention, reduce, slide] = ["attention", "reduce", "slide"].map(|name| {
            let name = format_ident!("{name}");
            entry(name.clone(), quote!(#name::Arguments<#a>), quote!(#name::#name::<V>))
        });
        quote! {
            mod #module {
                use super::*;

                pub type V = #vector;
                #(#transforms)*

                pub static TABLE: Microkernels<#a> = Microkernels {
                    lanes: V::LANES,
                    gemm: &#gemm::GEMM,
                    depthwise: #depthwise,
                    sliding: #sliding,
                    dots: #dots,
                    streams: #streams,
                    transforms: [#(#by_variant),*],
                    magnitudes: #magnitudes,
                    gathers: #gathers,
                    attention: #attention,
                    map: #map,
                    reduce: #reduce,
                    rows: #rows,
                    slide: #slide,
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
            let kernel = quote!(copy::#kernel::<#module::V, #s, #t>);
            entry(&self.features, name, quote!(copy::Arguments), quote!(()), kernel)
        });
        let a = format_ident!("{accumulator}");
        quote!(copy::Kernels { rows: #rows, transpose: #transpose, ..copy::Kernels::scalar::<#s, #t, #a>() })
    }
}
