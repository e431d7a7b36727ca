//! Reads an operator's definition.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Expr, FnArg, Ident, ImplItemFn, Pat, Token, parse_quote};

/// The arguments of `#[operator(name, options)]`.
pub struct Header {
    pub name: Ident,
    pub options: Options,
}

/// How the runtime gets the descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Options {
    /// It has no options, so it is not an argument.
    None,
    Optional,
    Required,
    /// The runtime declares this operator's passes itself.
    RowsByHand,
}

impl Parse for Header {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let name = input.parse()?;
        if input.parse::<Option<Token![,]>>()?.is_none() {
            return Ok(Self { name, options: Options::None });
        }
        let word: Ident = input.parse()?;
        let options = match word.to_string().as_str() {
            "optional" => Options::Optional,
            "required" => Options::Required,
            "rows_by_hand" => Options::RowsByHand,
            _ => {
                return Err(Error::new(
                    word.span(),
                    "expected `optional`, `required` or `rows_by_hand`",
                ));
            }
        };
        Ok(Self { name, options })
    }
}

/// A method marked `#[pass(...)]`.
pub struct Pass {
    pub name: Ident,
    pub docs: Vec<Attribute>,
    /// The author's own `&self`, which the rules can see.
    pub receiver: FnArg,
    /// Those after the device. The last is the result.
    pub parameters: Vec<Parameter>,
    /// For each output, the layout of a new one.
    pub rules: Vec<(Ident, Expr)>,
    /// The input that the result may replace.
    pub in_place: Option<Ident>,
    /// A shape that the result's rule needs, and the tensor that stands for it in the runtime.
    pub given: Option<[Ident; 2]>,
}

pub struct Parameter {
    pub name: Ident,
    pub kind: Kind,
    pub scalar: Scalar,
    pub is_optional: bool,
}

/// The type of a parameter's elements.
#[derive(Clone, Copy)]
pub enum Scalar {
    Element,
    Acc,
    Index,
    Bool,
}

impl Scalar {
    /// What the names of such parameters' types start with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Element => "",
            Self::Acc => "Acc",
            Self::Index => "Index",
            Self::Bool => "Bool",
        }
    }
}

#[derive(PartialEq)]
pub enum Kind {
    In,
    Out,
    Grads,
    /// A `Nonlinearity`, which is passed on as it is.
    Activation,
    /// `RawThing`, which the public forms take as a `Thing` of the accumulator type.
    Bundle(Ident),
}

impl Pass {
    /// Reads a pass, and leaves `function` as the internal method that its forms call.
    pub fn take_from(function: &mut ImplItemFn) -> syn::Result<Option<Self>> {
        let Some(index) = function.attrs.iter().position(|it| it.path().is_ident("pass")) else {
            return Ok(None);
        };
        let (attribute, signature) = (function.attrs.remove(index), &mut function.sig);
        let parameters = signature.inputs.iter().skip(2).map(Parameter::new);
        let mut pass = Self {
            name: signature.ident.clone(),
            docs: function.attrs.extract_if(.., |it| it.path().is_ident("doc")).collect(),
            receiver: signature.inputs[0].clone(),
            parameters: parameters.collect::<syn::Result<_>>()?,
            rules: Vec::new(),
            in_place: None,
            given: None,
        };
        attribute.parse_nested_meta(|setting| {
            let (key, value) = (setting.path.require_ident()?, setting.value()?);
            if key == "in_place" {
                pass.in_place = Some(value.parse()?);
            } else if key == "given" {
                pass.given =
                    Some([value.parse()?, value.parse::<Token![as]>().and(value.parse())?]);
            } else {
                pass.rules.push((key.clone(), value.parse()?));
            }
            Ok(())
        })?;
        if pass.parameters.is_empty() || pass.returned().any(|it| pass.rule(&it.name).is_none()) {
            return Err(Error::new_spanned(attribute, "expected a rule for each returned output"));
        }
        (signature.ident, function.vis) = (pass.form("_pass"), parse_quote!(pub(crate)));
        function.attrs.push(parse_quote!(#[allow(clippy::too_many_arguments)]));
        Ok(Some(pass))
    }

    pub fn form(&self, suffix: &str) -> Ident {
        format_ident!("{}{suffix}", self.name)
    }

    /// The result, and the parameters before it.
    pub fn split(&self) -> (&Parameter, &[Parameter]) {
        self.parameters.split_last().expect("it was checked")
    }

    /// What the returning form returns: the outputs that are not optional, and the result.
    pub fn returned(&self) -> impl Iterator<Item = &Parameter> {
        let (result, others) = self.split();
        others.iter().filter(|it| it.kind == Kind::Out && !it.is_optional).chain([result])
    }

    pub fn rule(&self, output: &Ident) -> Option<&Expr> {
        self.rules.iter().find(|(name, _)| name == output).map(|(_, rule)| rule)
    }

    /// The inputs whose layouts a rule reads.
    pub fn read_by(&self, rule: &Expr) -> Vec<&Ident> {
        fn mentions(tokens: TokenStream, name: &Ident) -> bool {
            tokens.into_iter().any(|token| match token {
                TokenTree::Ident(word) => word == *name,
                TokenTree::Group(group) => mentions(group.stream(), name),
                _ => false,
            })
        }
        let inputs = self.parameters.iter().filter(|it| it.kind == Kind::In).map(|it| &it.name);
        inputs.filter(|name| mentions(rule.to_token_stream(), name)).collect()
    }
}

impl Parameter {
    fn new(argument: &FnArg) -> syn::Result<Self> {
        let unknown =
            || Error::new_spanned(argument, "expected a name and a type from `op::kinds`");
        let FnArg::Typed(typed) = argument else { return Err(unknown()) };
        let Pat::Ident(pattern) = &*typed.pat else { return Err(unknown()) };
        let text = typed.ty.to_token_stream().to_string();
        let mut words =
            text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).peekable();
        let is_optional = words.next_if_eq(&"Option").is_some();
        let word = words.next().ok_or_else(unknown)?;
        let marked = [Scalar::Acc, Scalar::Index, Scalar::Bool]
            .into_iter()
            .find(|it| word.starts_with(it.prefix()));
        let scalar = marked.unwrap_or(Scalar::Element);
        let kind = match &word[scalar.prefix().len()..] {
            "In" => Kind::In,
            "Out" => Kind::Out,
            "Grads" => Kind::Grads,
            "Nonlinearity" => Kind::Activation,
            _ => Kind::Bundle(format_ident!("{}", word.strip_prefix("Raw").ok_or_else(unknown)?)),
        };
        let scalar = if let Kind::Bundle(_) = kind { Scalar::Acc } else { scalar };
        Ok(Self { name: pattern.ident.clone(), kind, scalar, is_optional })
    }
}
