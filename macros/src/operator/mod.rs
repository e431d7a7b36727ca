//! The `#[operator]` attribute: the public forms of each pass, and its rows in the runtime.

mod forms;
mod rows;
mod syntax;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{ImplItem, ItemImpl};

pub use syntax::Header;
use syntax::{Options, Pass};

pub fn expand(header: &Header, mut block: ItemImpl) -> syn::Result<TokenStream> {
    let mut passes = Vec::new();
    for item in &mut block.items {
        if let ImplItem::Fn(function) = item {
            passes.extend(Pass::take_from(function)?);
        }
    }
    let (name, descriptor) = (&header.name, &block.self_ty);
    let forms = passes.iter().map(|pass| ImplItem::Verbatim(forms::all(pass)));
    let rows = passes.iter().filter(|_| header.options != Options::RowsByHand);
    let rows = Vec::from_iter(rows.map(|pass| rows::all(header, descriptor, pass)));
    block.items.splice(0..0, forms);
    let hidden = format_ident!("{name}_rows");
    let default = (header.options != Options::Required).then(|| {
        quote! {
            impl Default for #descriptor {
                fn default() -> Self {
                    Self::new()
                }
            }
        }
    });
    Ok(quote! {
        #block
        #default

        macro_rules! #hidden {
            ($then:ident) => { $then! { _cache; #(#rows)* } };
        }
        pub(crate) use #hidden as #name;
    })
}
