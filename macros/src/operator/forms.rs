//! The public forms of a pass: returning, `_into`, `_in_place` and `_params_into`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Ident, parse_quote};

use super::syntax::{Kind, Parameter, Pass, Scalar};

/// What a form does with the pass's result.
#[derive(Clone, Copy)]
enum Target<'a> {
    Argument,
    /// It replaces this input.
    Input(&'a Ident),
    Nowhere,
}

pub fn all(pass: &Pass) -> TokenStream {
    let (name, (result, _)) = (&pass.name, pass.split());
    let like = format!("As [`{name}`](Self::{name}), but");
    let outputs = Vec::from_iter(pass.returned().map(|it| format!("`{}`", it.name)));
    let into = format!("{like} writes the result into {}.", outputs.join(" and "));
    let mut forms = vec![returning(pass), writing(pass, "_into", &into, Target::Argument)];
    if let Some(input) = &pass.in_place {
        let doc = format!("{like} replaces `{input}` with the result.");
        forms.push(writing(pass, "_in_place", &doc, Target::Input(input)));
    }
    if result.is_optional {
        let doc = "Computes only the parameter gradients that `grads` asks for.";
        forms.push(writing(pass, "_params_into", doc, Target::Nowhere));
    }
    let rules = pass.rules.iter().map(|(output, rule)| {
        let (function, receiver, inputs) =
            (rule_name(pass, output), &pass.receiver, pass.read_by(rule));
        let shape = pass.given.iter().filter(|_| *output == result.name).map(|[shape, _]| shape);
        quote! {
            pub(crate) fn #function(#receiver #(, #inputs: &crate::Layout)* #(, #shape: &[usize])*)
                -> crate::Result<crate::Layout> { #rule }
        }
    });
    quote!(#(#forms)* #(#rules)*)
}

/// The method that gives the layout of a new `output`.
pub fn rule_name(pass: &Pass, output: &Ident) -> Ident {
    format_ident!("{}_layout_of_{output}", pass.name)
}

fn element(parameter: &Parameter) -> TokenStream {
    match parameter.scalar {
        Scalar::Element => quote!(T),
        Scalar::Acc => quote!(T::Acc),
        Scalar::Index => quote!(i64),
        Scalar::Bool => quote!(bool),
    }
}

/// The parameter as a public form declares it.
fn declare(parameter: &Parameter, is_written: bool) -> TokenStream {
    let element = element(parameter);
    let type_ = match &parameter.kind {
        Kind::In if !is_written => quote!(&crate::TensorRef<#element, D>),
        Kind::In | Kind::Out => quote!(&mut crate::TensorRef<#element, D>),
        Kind::Activation => quote!(crate::Nonlinearity),
        Kind::Grads => quote!(crate::ParamGrads<#element, D>),
        Kind::Bundle(bundle) => quote!(crate::#bundle<#element, D>),
    };
    let name = &parameter.name;
    if parameter.is_optional && !is_written {
        quote!(#name: Option<#type_>)
    } else {
        quote!(#name: #type_)
    }
}

fn generics() -> syn::Generics {
    parse_quote!(<T: crate::Element, D: crate::Backend>)
}

/// It leaves out the optional outputs, but for the result. Several that remain make a tuple.
fn returning(pass: &Pass) -> TokenStream {
    let ((result, others), generics) = (pass.split(), generics());
    let (name, docs, into, first) = (&pass.name, &pass.docs, pass.form("_into"), &others[0].name);
    let declared = others.iter().filter(|it| it.kind != Kind::Out).map(|it| declare(it, false));
    let arguments = others.iter().map(|Parameter { name, kind, is_optional, .. }| match kind {
        Kind::Out if *is_optional => quote!(None),
        _ => quote!(#name),
    });
    let (last, shape) = (&result.name, Vec::from_iter(pass.given.iter().map(|[it, _]| it)));
    let outputs = Vec::from_iter(pass.returned().map(|it| &it.name));
    let body = outputs.iter().rfold(quote!(self.#into(#(#arguments,)* #last)), |body, output| {
        let inputs = pass.read_by(pass.rule(output).expect("it was checked"));
        let (rule, shape) = (rule_name(pass, output), shape.iter().filter(|_| *output == last));
        quote!({
            let layout = self.#rule(#(#inputs.layout(),)* #(#shape)*)?;
            let pass = |#output: &mut _| #body;
            // SAFETY: a pass writes all of its outputs, and reads none of them first.
            #output = Some(unsafe { crate::Tensor::written_by(#first.device(), layout, pass) }?);
            Ok::<(), crate::Error>(())
        })
    });
    let tuple = |items: Vec<TokenStream>| match &items[..] {
        [only] => only.clone(),
        _ => quote!((#(#items),*)),
    };
    let types =
        tuple(pass.returned().map(element).map(|it| quote!(crate::Tensor<#it, D>)).collect());
    let values = tuple(outputs.iter().map(|it| quote!(#it.expect("the pass succeeded"))).collect());
    quote! {
        #(#docs)*
        #[allow(unsafe_code, unused_assignments, clippy::too_many_arguments)]
        pub fn #name #generics(&self #(, #declared)* #(, #shape: &[usize])*) -> crate::Result<#types> {
            #(let mut #outputs = None;)*
            (#body)?;
            Ok(#values)
        }
    }
}

fn writing(pass: &Pass, suffix: &str, doc: &str, target: Target) -> TokenStream {
    let ((result, others), generics) = (pass.split(), generics());
    let (mut declared, mut admitted, output) = (Vec::new(), Vec::new(), &result.name);
    for parameter in others {
        let (name, text) = (&parameter.name, parameter.name.to_string());
        match target {
            Target::Input(input) if input == name => {
                declared.push(declare(parameter, true));
                admitted.push(quote!(let (#name, #output) = call.in_place(#text, #name)?;));
            }
            _ if parameter.kind == Kind::Activation => declared.push(declare(parameter, false)),
            // Only the result needs an optional input.
            Target::Nowhere if parameter.is_optional => admitted.push(quote!(let #name = None;)),
            _ => {
                declared.push(declare(parameter, false));
                admitted.push(quote!(let #name = call.take(#text, #name)?;));
            }
        }
    }
    if matches!(target, Target::Argument) {
        let text = output.to_string();
        declared.push(declare(result, true));
        admitted.push(quote!(let #output = call.take(#text, #output)?;));
    }
    let output = match target {
        Target::Nowhere => quote!(None),
        _ if result.is_optional => quote!(Some(#output)),
        _ => quote!(#output),
    };
    let (name, body, first) = (pass.form(suffix), pass.form("_pass"), &others[0].name);
    let arguments = others.iter().map(|it| &it.name);
    quote! {
        #[doc = #doc]
        #[allow(clippy::too_many_arguments)]
        pub fn #name #generics(&self #(, #declared)*) -> crate::Result<()> {
            let mut call = crate::backend::Dispatch::on(#first.device());
            #(#admitted)*
            self.#body(call.device(), #(#arguments,)* #output)
        }
    }
}
