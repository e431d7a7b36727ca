//! The `unroll!` macro.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Block, Ident, LitInt, Token};

pub struct Unroll {
    index: Ident,
    bound: Ident,
    most: usize,
    body: Block,
}

impl Parse for Unroll {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let index = input.parse()?;
        input.parse::<Token![<]>()?;
        let bound = input.parse()?;
        input.parse::<Token![<=]>()?;
        let most = input.parse::<LitInt>()?.base10_parse()?;
        Ok(Self { index, bound, most, body: input.parse()? })
    }
}

impl Unroll {
    pub fn expand(&self) -> TokenStream {
        let Self { index, bound, most, body } = self;
        // The index is clamped so that the copies that never run are in range too.
        let copies = (0..*most).map(|i| {
            quote! {
                if const { #i < #bound } {
                    let #index = const { #i % #bound };
                    #body
                }
            }
        });
        quote! {{
            const { assert!(#bound <= #most) };
            #(#copies)*
        }}
    }
}
