//! The derive macro of `nn::Module`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, Ident, LitStr, Member, parse_quote, parse_quote_spanned};

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(syn::Error::new(
            input.ident.span(),
            "`Module` can be derived only for a struct",
        ));
    };
    // The fields' bounds decide the element type and the device, so the struct need not name them.
    let (module, mut generics) =
        (quote!(::monokern::nn::Module<Element_, Device_>), input.generics.clone());
    generics.params.push(parse_quote!(Element_: ::monokern::Element));
    generics.params.push(parse_quote!(Device_: ::monokern::Backend));
    let bounds = &mut generics.make_where_clause().predicates;

    let (mut shared, mut mutable) = (Vec::new(), Vec::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let ty = &field.ty;
        let name = name_of(field, &member)?;
        let bound = match name {
            Some(_) => module.clone(),
            None => quote!(::core::marker::Send + ::core::marker::Sync),
        };
        // A bound on a field that holds the struct itself would never be proved.
        if !mentions(ty.to_token_stream(), &input.ident) {
            bounds.push(parse_quote_spanned!(ty.span()=> #ty: #bound));
        }
        if let Some(name) = name {
            shared.push(quote!(parts.add(#name, &self.#member);));
            mutable.push(quote!(parts.add(#name, &mut self.#member);));
        }
    }

    let (ident, (_, arguments, _)) = (&input.ident, input.generics.split_for_impl());
    let (parameters, _, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_variables)]
        impl #parameters #module for #ident #arguments #bounds {
            fn list<'parts>(&'parts self, parts: &mut ::monokern::nn::Parts<'parts, Element_, Device_>) {
                #(#shared)*
            }

            fn list_mut<'parts>(
                &'parts mut self,
                parts: &mut ::monokern::nn::PartsMut<'parts, Element_, Device_>,
            ) {
                #(#mutable)*
            }
        }
    })
}

/// The field's name in the tree, or `None` if it is skipped.
fn name_of(field: &Field, member: &Member) -> syn::Result<Option<String>> {
    let mut name = Some(match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    });
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            name = match option.path.get_ident().map(Ident::to_string).as_deref() {
                Some("skip") => None,
                Some("flatten") => Some(String::new()),
                Some("name") => Some(option.value()?.parse::<LitStr>()?.value()),
                _ => return Err(option.error("expected `skip`, `flatten` or `name = \"...\"`")),
            };
            Ok(())
        })?;
    }
    Ok(name)
}

/// Whether `tokens` name the struct. After `::`, the same name is another type.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut follows_colon = false;
    tokens.into_iter().any(|token| {
        let is_colon = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':');
        let is_qualified = std::mem::replace(&mut follows_colon, is_colon);
        match token {
            TokenTree::Ident(ident) => !is_qualified && (ident == *name || ident == "Self"),
            TokenTree::Group(group) => mentions(group.stream(), name),
            _ => false,
        }
    })
}
