//! The `specialize!` macro. It knows the syntax, and leaves every rule to the library.

mod methods;
mod syntax;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
pub use syntax::Declarations;
use syntax::{Declaration, Kind, Setting};

impl Declarations {
    pub fn expand(&self) -> TokenStream {
        self.0.iter().map(Declaration::expand).collect()
    }
}

impl Declaration {
    fn expand(&self) -> TokenStream {
        let Self { attributes, visibility, name, element, .. } = self;
        let (inner, op, methods) = match self.kind {
            Kind::Conv | Kind::Linear => {
                (quote!(FixedLayer), quote!(LayerOptions), methods::layer(self))
            }
            Kind::BatchNorm => (quote!(Norm), quote!(NormOptions), methods::norm(self)),
        };
        let (value, check) = (self.value(), self.check());
        let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        let conditions = quote!(#(#conditions)*);
        quote! {
            #(#attributes)*
            #visibility struct #name(::monokern::__specialize::#inner<#element>);

            #conditions
            #check

            #conditions
            impl #name {
                const __DECLARATION: ::monokern::__specialize::Declaration<::monokern::__specialize::#op> = #value;

                /// The shape of `x` and of `dx`.
                pub const X_SHAPE: [usize; #name::__DECLARATION.x().rank()] =
                    ::monokern::__specialize::shape_of(Self::__DECLARATION.x());
                /// The shape of `y` and of `dy`.
                pub const Y_SHAPE: [usize; #name::__DECLARATION.y().rank()] =
                    ::monokern::__specialize::shape_of(Self::__DECLARATION.y());
                /// The shape of the weight and of its gradient.
                pub const WEIGHT_SHAPE: [usize; #name::__DECLARATION.weight().rank()] =
                    ::monokern::__specialize::shape_of(Self::__DECLARATION.weight());
                /// The number of elements in `x` and in `dx`.
                pub const X_LEN: usize = Self::__DECLARATION.x().len();
                /// The number of elements in `y` and in `dy`.
                pub const Y_LEN: usize = Self::__DECLARATION.y().len();

                #methods
            }

            #conditions
            impl ::core::fmt::Debug for #name {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.debug_struct(::core::stringify!(#name))
                        .field("dtype", &<#element as ::monokern::Element>::DTYPE)
                        .field("x", &Self::X_SHAPE)
                        .field("y", &Self::Y_SHAPE)
                        .finish_non_exhaustive()
                }
            }
        }
    }

    /// The constant expression that applies the library's rules.
    fn value(&self) -> TokenStream {
        let descriptor = &self.descriptor;
        let options = self.options.iter().map(|Setting { name, values, is_per_axis, .. }| {
            if *is_per_axis {
                quote!(.#name(#(::monokern::__specialize::Axes(#values).get()),*))
            } else {
                quote!(.#name(#(#values),*))
            }
        });
        let shapes = self.shapes.iter().flat_map(|shape| &shape.values);
        quote!(::monokern::__specialize::#descriptor::DEFAULT #(#options)* .declare(#(&#shapes),*))
    }

    /// A constant that fails to evaluate, at the token at fault, if a rule is broken.
    fn check(&self) -> TokenStream {
        let name = &self.name;
        let settings = || self.shapes.iter().chain(&self.options);
        let arguments = settings().map(|setting| setting.argument);
        let arm = |pattern: TokenStream, span| {
            quote_spanned! {span=>
                ::core::option::Option::Some((#pattern, message)) => ::core::panic!("{}", message.as_str()),
            }
        };
        let arms = settings()
            .enumerate()
            .map(|(i, setting)| arm(quote!(::core::option::Option::Some(#i)), setting.name.span()));
        let otherwise = arm(quote!(_), name.span());
        quote! {
            const _: () = match #name::__DECLARATION.complaint(&[#(#arguments),*]) {
                ::core::option::Option::None => {}
                #(#arms)*
                #otherwise
            };
        }
    }
}
