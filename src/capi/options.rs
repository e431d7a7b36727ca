//! Reads the options of `monokern_call`, such as `kernel=3,3 ceil_mode=true`, into a pass's values.

use std::fmt::Debug;

use crate::op::*;
use crate::runtime::{Kind, Signature, Value, not_found};
use crate::{Algorithm, Error, Nonlinearity, Result};

/// The pairs that are yet to be read, and the names that have been asked for.
pub(super) struct Options<'a> {
    pairs: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

/// What an option may hold.
trait Parse: Sized {
    const EXPECTED: &str;

    fn parse(text: &str) -> Option<Self>;
}

macro_rules! by_from_str {
    ($($type:ty: $expected:literal),*) => {$(
        impl Parse for $type {
            const EXPECTED: &str = $expected;

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

by_from_str!(f64: "a number", bool: "true or false", isize: "an integer");
by_from_str!(usize: "an integer that is not negative", u64: "an integer that is not negative");

impl<X: Parse> Parse for Vec<X> {
    const EXPECTED: &str = "numbers with commas between them";

    fn parse(text: &str) -> Option<Self> {
        text.split_terminator(',').map(X::parse).collect()
    }
}

impl Parse for PerAxis {
    const EXPECTED: &str = "one size, or one for each spatial axis with commas between them";

    fn parse(text: &str) -> Option<Self> {
        usize::parse(text).map(Self::from).or_else(|| Some(Vec::<usize>::parse(text)?[..].into()))
    }
}

/// Defines `Parse` for a type whose values have names.
macro_rules! by_name {
    ($($type:ty: $($name:literal => $value:expr),+;)*) => {$(
        impl Parse for $type {
            const EXPECTED: &str = concat!("one of", $(" ", $name),+);

            fn parse(text: &str) -> Option<Self> {
                match text {
                    $($name => Some($value),)+
                    _ => None,
                }
            }
        }
    )*};
}

by_name! {
    Algorithm: "auto" => Self::Auto, "direct" => Self::Direct;
    PaddingMode: "constant" => Self::Zeros, "reflect" => Self::Reflect,
        "replicate" => Self::Replicate, "circular" => Self::Circular;
    Interpolation: "nearest" => Self::Nearest, "nearest_exact" => Self::NearestExact,
        "linear" => Self::Linear, "cubic" => Self::Cubic;
    Reduce: "sum" => Self::sum(), "mean" => Self::mean(),
        "var" => Self::var(), "max" => Self::max(), "min" => Self::min();
}

/// Applies each of the listed options that is given, by the builder method of its name.
macro_rules! build {
    ($options:ident, $start:expr $(, $option:ident: $type:ty)*) => {{
        let descriptor = $start;
        $(let descriptor = $options.take::<$type>(stringify!($option))?.map_or(descriptor, |it| descriptor.$option(it));)*
        descriptor
    }};
}

/// The same for a descriptor with windows, which also takes `pad_begin` and `pad_end`.
macro_rules! windowed {
    ($options:ident, $start:expr $(, $option:ident: $type:ty)*) => {{
        let descriptor = build!($options, $start, stride: PerAxis, dilation: PerAxis, padding: PerAxis $(, $option: $type)*);
        match $options.take::<PerAxis>("pad_begin")? {
            Some(begin) => descriptor.asymmetric_padding(begin, $options.required::<PerAxis>("pad_end")?),
            None => descriptor,
        }
    }};
}

macro_rules! activations {
    ($($name:ident: $Type:ident $({
        $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $_needs:literal, case: $_case:ident
        $(, optional: [$($(#[$_option_doc:meta])* $option:ident = $_default:expr,)+])?
    })?,)*) => {
        impl Options<'_> {
            /// The activation of that name, as its descriptor and as a value.
            fn activation(&mut self, name: &str) -> Result<(Value, Nonlinearity)> {
                let mut names = Vec::new();
                $($(activations!(@one self, name, names, $name, $Type, $_case $($(, $option)+)?);)?)*
                Err(not_found("activation", name, names))
            }
        }
    };
    (@one $options:ident, $wanted:ident, $names:ident, $name:ident, $Type:ident, $_case:ident $(, $option:ident)*) => {
        if $wanted == stringify!($name) {
            let descriptor = build!($options, $Type::new() $(, $option: f64)*);
            return Ok((Value::object(descriptor), descriptor.into()));
        }
        $names.extend([stringify!($name)]);
    };
}

operators!(activations);

impl<'a> Options<'a> {
    /// What `reader` makes of a text, which may be missing. It must take every option.
    pub fn read<R>(
        text: Option<&'a str>,
        reader: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let pair = |word: &'a str| {
            word.split_once('=')
                .ok_or_else(|| Error::option("options", "words of the form name=value", word))
        };
        let pairs = text.unwrap_or("").split_whitespace().map(pair).collect::<Result<_>>()?;
        let mut options = Self { pairs, known: Vec::new() };
        let result = reader(&mut options)?;
        // To ignore an option would compute something else than was asked.
        match options.pairs.first() {
            Some((name, _)) if options.known.contains(name) => {
                Err(Error::option("options", "each at most once", format_args!("{name} twice")))
            }
            Some((name, _)) => Err(not_found("options", name, options.known)),
            None => Ok(result),
        }
    }

    /// A value for each parameter. Those of tensors are none.
    pub fn values(&mut self, signature: &Signature) -> Result<Vec<Value>> {
        let values = signature.parameters().iter().map(|parameter| {
            let value = match parameter.kind() {
                Kind::Bool => self.take(parameter.name())?.map(Value::Bool),
                Kind::Float => self.take(parameter.name())?.map(Value::Float),
                Kind::Object("Nonlinearity") => self.nonlinearity()?.map(Value::object),
                Kind::Object(_) => Some(self.descriptor(signature.operation())?),
                _ => None,
            };
            Ok(value.unwrap_or_default())
        });
        values.collect()
    }

    pub fn nonlinearity(&mut self) -> Result<Option<Nonlinearity>> {
        self.word("activation").map(|name| Ok(self.activation(name)?.1)).transpose()
    }

    pub fn avg_pool(&mut self) -> Result<AvgPool> {
        Ok(windowed!(self, AvgPool::new(self.required::<PerAxis>("kernel")?), ceil_mode: bool,
            count_include_pad: bool, divisor_override: usize))
    }

    pub fn max_pool(&mut self) -> Result<MaxPool> {
        Ok(windowed!(self, MaxPool::new(self.required::<PerAxis>("kernel")?), ceil_mode: bool))
    }

    fn word(&mut self, name: &'static str) -> Option<&'a str> {
        self.known.push(name);
        self.pairs.iter().position(|pair| pair.0 == name).map(|index| self.pairs.remove(index).1)
    }

    fn take<X: Parse>(&mut self, name: &'static str) -> Result<Option<X>> {
        self.word(name)
            .map(|text| X::parse(text).ok_or_else(|| Error::option(name, X::EXPECTED, text)))
            .transpose()
    }

    fn required<X: Parse>(&mut self, name: &'static str) -> Result<X> {
        self.take(name)?.ok_or_else(|| Error::option(name, X::EXPECTED, "none"))
    }

    /// The one of `all` that the option `function` names, in lower case.
    fn function<X: Copy + Debug>(&mut self, all: &[X]) -> Result<X> {
        let (wanted, names) = (
            self.word("function").unwrap_or(""),
            all.iter().map(|it| format!("{it:?}").to_lowercase()),
        );
        names
            .clone()
            .position(|name| name == wanted)
            .map(|index| all[index])
            .ok_or_else(|| not_found("function", wanted, names))
    }

    fn descriptor(&mut self, operation: &str) -> Result<Value> {
        Ok(match operation {
            "conv" => Value::object(windowed!(self, Conv::new(), groups: usize, transposed: bool,
                    output_padding: PerAxis, algorithm: Algorithm, allow_tf32: bool)),
            "linear" => Value::object(build!(self, Linear::new(), allow_tf32: bool)),
            "batch_norm" => Value::object(build!(self, BatchNorm::new(), eps: f64, momentum: f64)),
            "layer_norm" => Value::object(build!(self, LayerNorm::new(), axes: usize, eps: f64)),
            "rms_norm" => Value::object(build!(self, RmsNorm::new(), axes: usize, eps: f64)),
            "group_norm" => Value::object(
                build!(self, self.take("groups")?.map_or(GroupNorm::instance(), GroupNorm::new), eps: f64),
            ),
            "avg_pool" => Value::object(self.avg_pool()?),
            "max_pool" => Value::object(self.max_pool()?),
            "unfold" => {
                Value::object(windowed!(self, Unfold::new(self.required::<PerAxis>("kernel")?)))
            }
            "adaptive_avg_pool" => {
                Value::object(AdaptiveAvgPool::new(self.required::<PerAxis>("output_size")?))
            }
            "adaptive_max_pool" => {
                Value::object(AdaptiveMaxPool::new(self.required::<PerAxis>("output_size")?))
            }
            "add" => Value::object(Add::new().scales(
                self.take("scale_a")?.unwrap_or(1.0),
                self.take("scale_b")?.unwrap_or(1.0),
            )),
            "unary" => Value::object(self.function(Unary::ALL)?),
            "binary" => Value::object(self.function(Binary::ALL)?),
            "compare" => Value::object(self.function(Compare::ALL)?),
            "reduce" => {
                let reduce = build!(self, self.required::<Reduce>("function")?, keepdim: bool, correction: f64);
                Value::object(
                    self.take::<Vec<isize>>("axes")?.map_or(reduce, |axes| reduce.axes(&axes)),
                )
            }
            "argmax" => {
                Value::object(build!(self, ArgMax::new(self.required("axis")?), keepdim: bool))
            }
            "softmax" => Value::object(Softmax::new(self.required("axis")?)),
            "log_softmax" => Value::object(LogSoftmax::new(self.required("axis")?)),
            "attention" => Value::object(build!(self, Attention::new(), scale: f64, causal: bool)),
            "interpolate" => {
                let start = match self.take::<Vec<f64>>("scale_factor")?.as_deref() {
                    Some(&[factor]) => Interpolate::scale_factor(factor),
                    Some(factors) => Interpolate::scale_factors(factors),
                    None => Interpolate::size(self.required::<PerAxis>("size")?),
                };
                Value::object(build!(self, start, mode: Interpolation, align_corners: bool))
            }
            "pixel_shuffle" => Value::object(PixelShuffle::new(self.required("factor")?)),
            "pixel_unshuffle" => Value::object(PixelUnshuffle::new(self.required("factor")?)),
            "pad" => Value::object(
                build!(self, Pad::new(&self.required::<Vec<usize>>("pad")?), mode: PaddingMode, value: f64),
            ),
            "embedding" => Value::object(build!(self, Embedding::new(), padding_idx: usize)),
            "gather" => Value::object(Gather::new(self.required("axis")?)),
            "dropout" => Value::object(Dropout::new(
                self.required("p")?,
                self.required("seed")?,
                self.required("counter")?,
            )),
            activation => self.activation(activation)?.0,
        })
    }
}
