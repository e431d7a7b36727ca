//! A pass as rows of the runtime's table, in the syntax of `runtime/declared.rs`.
//!
//! A row calls the pass on raw views, so that it is compiled once and not for each element type.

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
        let Self { header: Header { name: operator, options }, descriptor, pass } = self;
        let ((result, others), grads) =
            (pass.split(), pass.parameters.iter().find(|it| it.kind == Kind::Grads));
        let gradients = Vec::from_iter(grads.iter().flat_map(|grads| {
            let names = ["dweight", "dbias"].map(|name| format_ident!("{name}"));
            names.map(|name| Parameter {
                name,
                kind: Kind::Out,
                scalar: grads.scalar,
                is_optional: true,
            })
        }));
        let (offered, withheld): (Vec<_>, Vec<_>) =
            gradients.iter().partition(|it| pass.rule(&it.name).is_some());
        let tensors =
            others.iter().filter(|it| matches!(it.kind, Kind::In | Kind::Out | Kind::Bundle(_)));
        let tensors =
            Vec::from_iter(tensors.chain(in_place.is_none().then_some(result)).chain(offered));

        let mut declared = Vec::from_iter(tensors.iter().map(|it| self.declare(it, in_place)));
        declared.extend(match options {
            Options::None | Options::RowsByHand => None,
            Options::Optional => Some(quote!(#operator: Option<#descriptor>)),
            Options::Required => Some(quote!(#operator: #descriptor)),
        });
        let activations = others.iter().filter(|it| it.kind == Kind::Activation);
        declared
            .extend(activations.map(|Parameter { name, .. }| quote!(#name: Option<Nonlinearity>)));
        declared.extend(grads.map(|_| quote!(scale: Option<f64>, accumulate: Option<bool>)));
        declared.extend(pass.given.iter().map(|[_, tensor]| quote!(#tensor: Option<Erased<In>>)));

        let (output, first) = (&result.name, &others[0].name);
        let admitted = tensors.iter().map(|Parameter { name, .. }| {
            if in_place != Some(name) {
                return quote!(let #name = call.take(stringify!(#name), #name)?;);
            }
            let optional = result.is_optional.then(|| quote!(let #output = Some(#output);));
            quote!(let (#name, #output) = call.in_place(stringify!(#name), #name)?; #optional)
        });
        let absent = withheld.iter().map(|it| &it.name);
        let grads = grads.map(|Parameter { name, .. }| {
            quote!(let #name = RawGrads { weight: dweight, bias: dbias, update: update(scale, accumulate) };)
        });
        let receiver = match options {
            Options::None | Options::RowsByHand => quote!(#descriptor::default()),
            Options::Optional => quote!(#operator.unwrap_or_default()),
            Options::Required => quote!(#operator),
        };
        let name = if in_place.is_some() { pass.form("_in_place") } else { pass.name.clone() };
        let (body, arguments) = (pass.form("_pass"), pass.parameters.iter().map(|it| &it.name));
        quote!(#operator.#name(#(#declared),*) {
            let mut call = Dispatch::on(&#first.device);
            #(#admitted)*
            #(let #absent = None;)*
            #grads
            #receiver.#body(call.device(), #(#arguments),*)
        })
    }

    fn declare(&self, parameter: &Parameter, in_place: Option<&Ident>) -> TokenStream {
        let Parameter { name, kind, scalar, is_optional } = parameter;
        let role = if in_place == Some(name) {
            "Mut"
        } else if *kind == Kind::Out {
            "Out"
        } else {
            "In"
        };
        let marker = format_ident!("{}{role}", scalar.prefix());
        let marker =
            if *is_optional { quote!(Option<Erased<#marker>>) } else { quote!(Erased<#marker>) };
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
