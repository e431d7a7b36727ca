//! Parses `struct Name = Conv<f32>(x: [..], weight: [..]).stride(2);`.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Expr, Ident, Result, Token, Type, Visibility, parenthesized};

pub struct Declarations(pub(super) Vec<Declaration>);

pub struct Declaration {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Ident,
    pub descriptor: Ident,
    pub kind: Kind,
    pub element: Type,
    pub shapes: Vec<Setting>,
    pub options: Vec<Setting>,
}

/// A shape or an option.
pub struct Setting {
    pub name: Ident,
    pub values: Vec<Expr>,
    pub is_per_axis: bool,
    /// What the library's errors call it.
    pub argument: &'static str,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Conv,
    Linear,
    BatchNorm,
}

/// The values that an option takes.
#[derive(Clone, Copy)]
enum Takes {
    Plain(usize),
    PerAxis(usize),
}

impl Kind {
    fn shapes(self) -> &'static [&'static str] {
        match self {
            Self::Conv | Self::Linear => &["x", "weight"],
            Self::BatchNorm => &["x"],
        }
    }

    /// Each option's name, its values, and what the library's errors call it.
    fn options(self) -> &'static [(&'static str, Takes, &'static str)] {
        match self {
            Self::Conv => &[
                ("stride", Takes::PerAxis(1), "stride"),
                ("dilation", Takes::PerAxis(1), "dilation"),
                ("padding", Takes::PerAxis(1), "padding"),
                ("asymmetric_padding", Takes::PerAxis(2), "padding"),
                ("same_padding", Takes::Plain(0), "padding"),
                ("groups", Takes::Plain(1), "groups"),
                ("transposed", Takes::Plain(1), "transposed"),
                ("output_padding", Takes::PerAxis(1), "output_padding"),
            ],
            Self::Linear => &[],
            Self::BatchNorm => &[
                ("eps", Takes::Plain(1), "eps"),
                ("momentum", Takes::Plain(1), "momentum"),
                ("training", Takes::Plain(1), "training"),
            ],
        }
    }
}

impl Parse for Declarations {
    fn parse(input: ParseStream) -> Result<Self> {
        let declarations = Punctuated::<Declaration, Token![;]>::parse_terminated(input)?;
        Ok(Self(declarations.into_iter().collect()))
    }
}

impl Parse for Declaration {
    fn parse(input: ParseStream) -> Result<Self> {
        let (attributes, visibility) = (Attribute::parse_outer(input)?, input.parse()?);
        input.parse::<Token![struct]>()?;
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        let descriptor: Ident = input.parse()?;
        let kind = match descriptor.to_string().as_str() {
            "Conv" => Kind::Conv,
            "Linear" => Kind::Linear,
            "BatchNorm" => Kind::BatchNorm,
            _ => {
                let message = "expected `Conv`, `Linear` or `BatchNorm`";
                return Err(Error::new(descriptor.span(), message));
            }
        };
        input.parse::<Token![<]>()?;
        let element = input.parse()?;
        input.parse::<Token![>]>()?;
        let list;
        parenthesized!(list in input);
        let shapes = kind.shapes().iter().map(|name| shape(&list, name)).collect::<Result<_>>()?;
        let mut options = Vec::new();
        while input.parse::<Option<Token![.]>>()?.is_some() {
            options.push(option(input, kind)?);
        }
        Ok(Self { attributes, visibility, name, descriptor, kind, element, shapes, options })
    }
}

fn shape(input: ParseStream, argument: &'static str) -> Result<Setting> {
    let missing = input.error(format!("expected `{argument}: [...]`"));
    let name = input.parse::<Ident>().ok().filter(|name| name == argument).ok_or(missing)?;
    input.parse::<Token![:]>()?;
    let values = vec![input.parse()?];
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok(Setting { name, values, is_per_axis: false, argument })
}

fn option(input: ParseStream, kind: Kind) -> Result<Setting> {
    let name: Ident = input.parse()?;
    let Some(&(_, takes, argument)) = kind.options().iter().find(|option| name == option.0) else {
        let known: Vec<_> = kind.options().iter().map(|option| format!("`{}`", option.0)).collect();
        let message = match known.as_slice() {
            [] => "this layer has no options".to_owned(),
            _ => format!("expected one of {}", known.join(", ")),
        };
        return Err(Error::new(name.span(), message));
    };
    let list;
    parenthesized!(list in input);
    let values: Vec<_> = list.parse_terminated(Expr::parse, Token![,])?.into_iter().collect();
    let (Takes::Plain(count) | Takes::PerAxis(count)) = takes;
    if values.len() != count {
        let message = format!("expected {count} argument(s), got {}", values.len());
        return Err(Error::new(name.span(), message));
    }
    Ok(Setting { name, values, is_per_axis: matches!(takes, Takes::PerAxis(_)), argument })
}
