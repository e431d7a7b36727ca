//! A pass as rows of the runtime's table, in the syntax of `runtime/declared.rs`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Ident, Type};

use super::forms::rule_name;
use super::syntax::{Header, Kind, Options, Parameter, Pass};

pub fn all(header: &Header, descriptor: &Type, pass: &Pass) -> TokenStream {
    let row = Row { header, descriptor: quote!(crate::op::#descriptor), pass };
    let inputs = [None].into_iter().chain(pass.in_place.iter().map(Some));
    inputs.map(|in_place| row.expand(in_place)).collect()
}

struct Row<'a> {
    header: &'a Header,
    descriptor: TokenStream,
    pass: &'a Pass,
}

impl Row<'_> {
    /// The tensors come first, then the parameter gradients, the descriptor and the rest.
    fn expand(&self, in_place: Option<&Ident>) -> TokenStream {
        let (Self { header: Header { name: operator, options }, descriptor, pass }, mut declared) =
            (self, Vec::new());
        let (result, others) = pass.split();
        let tensors = others.iter().chain(in_place.is_none().then_some(result));
        declared.extend(
            tensors.filter(|it| it.kind != Kind::Grads).map(|it| self.declare(it, in_place)),
        );
        let mut grads = TokenStream::new();
        if let Some(&Parameter { ref name, is_acc, .. }) =
            others.iter().find(|it| it.kind == Kind::Grads)
        {
            let [dweight, dbias] = ["dweight", "dbias"].map(|name| {
                let name = format_ident!("{name}");
                let argument =
                    if pass.rule(&name).is_some() { quote!(#name) } else { return quote!(None) };
                declared.push(self.declare(
                    &Parameter { name, kind: Kind::Out, is_acc, is_optional: true },
                    None,
                ));
                argument
            });
            grads = quote!(let (mut dweight, mut dbias) = (#dweight, #dbias);
                let #name = gradients(&mut dweight, &mut dbias, scale, accumulate););
        }
        let receiver = match options {
            Options::None | Options::RowsByHand => quote!(#descriptor::default()),
            Options::Optional => {
                declared.push(quote!(#operator: Option<#descriptor>));
                quote!(#operator.unwrap_or_default())
            }
            Options::Required => {
                declared.push(quote!(#operator: #descriptor));
                quote!(#operator)
            }
        };
        if !grads.is_empty() {
            declared.push(quote!(scale: Option<f64>, accumulate: Option<bool>));
        }
        declared.extend(pass.given.iter().map(|[_, tensor]| quote!(#tensor: Option<In>)));

        let (output, arguments) =
            (&result.name, Vec::from_iter(others.iter().map(|it| lend(it, in_place))));
        let (into, params) = (pass.form("_into"), pass.form("_params_into"));
        let name = if in_place.is_some() { pass.form("_in_place") } else { pass.name.clone() };
        let call = if in_place.is_some() {
            quote!(#receiver.#name(#(#arguments),*))
        } else if result.is_optional {
            let required = others.iter().filter(|it| !it.is_optional).map(|it| lend(it, None));
            quote!(match &mut #output {
                Some(#output) => #receiver.#into(#(#arguments,)* #output),
                None => #receiver.#params(#(#required),*),
            })
        } else {
            quote!(#receiver.#into(#(#arguments,)* &mut #output))
        };
        quote!(#operator.#name(#(#declared),*) { #grads #call })
    }

    fn declare(&self, parameter: &Parameter, in_place: Option<&Ident>) -> TokenStream {
        let Parameter { name, kind, is_acc, is_optional } = parameter;
        let role = if in_place == Some(name) {
            "Mut"
        } else if *kind == Kind::Out {
            "Out"
        } else {
            "In"
        };
        let marker = format_ident!("{}{role}", if *is_acc { "Acc" } else { "" });
        let marker = if *is_optional { quote!(Option<#marker>) } else { quote!(#marker) };
        let rule = (*kind == Kind::Out).then(|| self.rule(name)).into_iter();
        quote!(#name: #marker #(= #rule)*)
    }

    /// The layout that a net gives an output.
    fn rule(&self, output: &Ident) -> TokenStream {
        let Self { header: Header { name: operator, options }, descriptor, pass } = self;
        if let Some([_, tensor]) = pass.given.as_ref().filter(|_| *output == pass.split().0.name) {
            return quote!(|values| values.like(stringify!(#tensor)));
        }
        let receiver = match options {
            Options::None | Options::RowsByHand => quote!(#descriptor::default()),
            Options::Optional => quote!(values.options::<#descriptor>(stringify!(#operator))?),
            Options::Required => quote!(values.object::<#descriptor>(stringify!(#operator))?),
        };
        let Some(rule) = pass.rule(output) else {
            return quote!(compile_error!(concat!("expected a rule for ", stringify!(#output))));
        };
        let (inputs, function) = (pass.read_by(rule), rule_name(pass, output));
        quote!(|values| {
            #(let Some(#inputs) = values.layout(stringify!(#inputs))? else { return Ok(None) };)*
            #receiver.#function(#(#inputs),*).map(Some)
        })
    }
}

/// The argument that a public form takes for a borrowed value.
fn lend(
    Parameter { name, kind, is_optional, .. }: &Parameter,
    in_place: Option<&Ident>,
) -> TokenStream {
    match (kind, is_optional) {
        _ if in_place == Some(name) => quote!(&mut #name),
        (Kind::In, false) => quote!(&#name),
        (Kind::In, true) => quote!(#name.as_deref()),
        (Kind::Out, false) => quote!(&mut #name),
        (Kind::Out, true) => quote!(#name.as_deref_mut()),
        (Kind::Grads | Kind::Bundle(_), _) => quote!(#name),
    }
}
