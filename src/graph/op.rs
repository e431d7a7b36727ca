//! The operators of a graph: those that a user applies, and those that fusion makes of them.

use std::fmt;
use std::sync::Arc;

use super::array::{Array, ArrayRef};
use super::function::Function;
use super::infer::Shape;
use super::placement::Place;
use super::quantized::Int8;
use super::view::View;
use crate::backend::{Activation, Assignment, Nonlinearity, Stage, Taps};
use crate::device::Cpu;
use crate::element::{DType, Storable};
use crate::error::Result;
use crate::op::{self, ConvOrLinear, operators};
use crate::tensor::{Layout, Raw, RawMut};

/// The most inputs of a step.
pub(super) const MOST_INPUTS: usize = 8;

/// An operator of a graph, with one result. A descriptor converts into one, and takes the tensors of
/// its forward pass in their order.
///
/// | descriptor | inputs |
/// | --- | --- |
/// | an activation, [`Unary`](op::Unary), [`Softmax`](op::Softmax), [`LogSoftmax`](op::LogSoftmax), [`Reduce`](op::Reduce), [`ArgMax`](op::ArgMax), [`AvgPool`](op::AvgPool), [`MaxPool`](op::MaxPool) | `x` |
/// | [`Binary`](op::Binary), [`Compare`](op::Compare) | `a`, `b` |
/// | [`MatMul`](op::MatMul) | `a`, `b`, either of which may be a vector |
/// | [`Select`](op::Select) | `condition`, `a`, `b` |
/// | [`Conv`](op::Conv), [`Linear`](op::Linear) | `x`, `weight`, and any `bias` |
/// | [`LayerNorm`](op::LayerNorm), [`GroupNorm`](op::GroupNorm) | `x`, any `weight`, and after that any `bias` |
/// | [`RmsNorm`](op::RmsNorm) | `x`, and any `weight` |
/// | [`BatchNorm`](op::BatchNorm) | `x`, `weight`, `bias`, `running_mean`, `running_var` |
/// | [`PRelu`](op::PRelu) | `x`, `weight` |
/// | [`Attention`](op::Attention) | `query`, `key`, `value`, and any mask or bias |
///
/// `Binary`, `Compare`, `Select`, `Relu` and `Unary`'s `Neg` and `Abs` take integers and `bool` too.
/// Those wrap around, a quotient is rounded towards zero, and a division by zero is an error.
/// `MaxPool` takes `i8` and `u8`.
#[derive(Clone)]
#[must_use]
pub struct Op(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    Constant(Arc<Array>),
    /// An input, or a value that an earlier stage has kept.
    Stored(Box<Place>),
    /// A value of an earlier stage that was not kept.
    Gone,
    /// Copies its input to the graph's output of this number, which has this layout.
    Output(usize, Box<Layout>),
    Rank(usize),
    View(View),
    Cast(DType),
    Concat(isize),

    Map(Function),
    /// Functions that each take the result of the one before.
    Chain(Vec<Assignment>),
    PRelu,
    Product(Box<Product>),
    MatMul,
    BatchNorm(op::BatchNorm),
    Norm(Norm, Option<Nonlinearity>),
    Softmax(op::Softmax),
    LogSoftmax(op::LogSoftmax),
    Reduce(Box<op::Reduce>),
    ArgMax(op::ArgMax),
    AvgPool(Box<op::AvgPool>),
    MaxPool(Box<op::MaxPool>),
    Attention(op::Attention, Undefined),
    Resample(Arc<[Stage]>),

    /// Only a CPU has these. `Dequantize` is always lowered to another.
    Quantize,
    Dequantize,
    FitQuantization,
    Int8(Box<Int8>),
    /// Replaces each byte with the one at that index of a row-major table of 256.
    LookUp(Arc<Array>),

    /// These three run on the host.
    Integer(Function),
    Take(isize),
    Custom(Arc<Custom>),
}

/// A convolution or a linear layer. Its inputs are `x`, the weight unless it is packed, and any
/// bias, residual and slopes.
#[derive(Clone)]
pub(super) struct Product {
    pub layer: ConvOrLinear,
    /// The number of its packed weights, and their type and shape.
    pub packed: Option<(usize, DType, Layout)>,
    /// The type that a module rounds its wider weights to, and the input that it packs them for.
    pub module: Option<(DType, Layout)>,
    pub has_bias: bool,
    pub has_residual: bool,
    pub activation: Activation<()>,
}

#[derive(Clone, Copy)]
pub(super) enum Norm {
    Layer(op::LayerNorm),
    Rms(op::RmsNorm),
    Group(op::GroupNorm),
}

/// What attention gives for a query whose softmax is not defined.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Undefined {
    /// Zeros if it sees no key, and NaN if a score is: what the kernel does.
    Either,
    Zeros,
    Nan,
}

type HostKernel = dyn Fn(&[Raw], RawMut) -> Result<()> + Send + Sync;

pub(super) struct Custom {
    pub name: &'static str,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Whether its result follows from its inputs alone.
    pub is_pure: bool,
    pub kernel: Box<HostKernel>,
}

impl Op {
    /// Passes `x` on, and refuses it unless it has so many axes. A layer that is known to take a
    /// matrix can take on the batch norm after it.
    pub fn rank(rank: usize) -> Self {
        Self(Kind::Rank(rank))
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]`.
    pub fn permute(order: &[usize]) -> Self {
        Self(Kind::View(View::Permute(order.to_vec())))
    }

    /// Gives the elements, in row-major order, another shape.
    pub fn reshape(shape: &[usize]) -> Self {
        Self(Kind::View(View::Reshape(shape.to_vec())))
    }

    /// Keeps `len` indices along `axis`, from `start` and `step` apart. A negative axis counts from
    /// the end, here and below.
    pub fn slice(axis: isize, start: usize, step: isize, len: usize) -> Self {
        Self(Kind::View(View::Slice { axis, start, step, len }))
    }

    /// [Broadcasts](crate::View::expand) to `shape`.
    pub fn expand(shape: &[usize]) -> Self {
        Self(Kind::View(View::Expand(shape.to_vec())))
    }

    /// [Casts](crate::TensorRef::cast) to another type.
    pub fn cast(dtype: DType) -> Self {
        Self(Kind::Cast(dtype))
    }

    /// Joins any number of inputs end to end along `axis`.
    pub fn concat(axis: isize) -> Self {
        Self(Kind::Concat(axis))
    }

    /// Takes `x` and integer `indices`, whose axes take the place of `axis`, as `numpy.take` does.
    /// A negative index counts from the end, and one outside the axis is an error.
    pub fn take(axis: isize) -> Self {
        Self(Kind::Take(axis))
    }

    /// A sparse linear map along each of some axes of `x`, as resizing is.
    ///
    /// Each comes with its lengths before and after. `taps(axis, output)` gives the indices that make
    /// up an output, with their weights. An index past the end stands for the last.
    pub fn resample<I: IntoIterator<Item = (usize, f64)>>(
        axes: &[(usize, [usize; 2])],
        mut taps: impl FnMut(usize, usize) -> I,
    ) -> Result<Self> {
        let stage = |&(axis, lens @ [inputs, outputs]): &(usize, [usize; 2])| {
            Shape::new(&[outputs])?;
            let inside = move |(index, weight): (usize, f64)| {
                Some((index.min(inputs.checked_sub(1)?), weight))
            };
            let taps = Taps::new(lens, |output| taps(axis, output).into_iter().filter_map(inside))?;
            Ok(Stage { axis, taps })
        };
        let mut stages = axes.iter().map(stage).collect::<Result<Vec<_>>>()?;
        // If those that shrink go first, nothing on the way is larger than both ends.
        stages.sort_by_key(|it| it.taps.outputs() > it.taps.inputs());
        Ok(Self(Kind::Resample(stages.into())))
    }

    /// An operator of your own, which runs on the host. `kernel` gets up to eight row-major inputs,
    /// and a result of this `shape` that holds zeros. If its inputs are constant, it may run only once.
    pub fn custom<T: Storable>(
        name: &'static str,
        shape: &[usize],
        kernel: impl Fn(&[ArrayRef], &mut [T]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::on_host(name, shape, true, kernel)
    }

    /// The same with no inputs, for a kernel that must run every time, such as a random draw.
    pub fn source<T: Storable>(
        name: &'static str,
        shape: &[usize],
        kernel: impl Fn(&mut [T]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::on_host(name, shape, false, move |_, y| kernel(y))
    }

    /// The layer of a module, whose weights are rounded to `dtype` only when they have taken on
    /// what follows them. They are packed for inputs like `example`.
    pub(crate) fn of_module(layer: ConvOrLinear, dtype: DType, example: Layout) -> Self {
        let mut kind = Kind::product(layer, None);
        if let Kind::Product(product) = &mut kind {
            product.module = Some((dtype, example));
        }
        Self(kind)
    }

    fn on_host<T: Storable>(
        name: &'static str,
        shape: &[usize],
        is_pure: bool,
        kernel: impl Fn(&[ArrayRef], &mut [T]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let kernel = Box::new(move |inputs: &[Raw], y: RawMut| {
            let lend = |i| ArrayRef {
                device: Cpu,
                raw: inputs.get(i).copied().unwrap_or(Raw::flat::<u8>(&[])),
            };
            let lent: [_; MOST_INPUTS] = std::array::from_fn(lend);
            kernel(&lent[..inputs.len()], super::host::zeroed(y))
        });
        let (dtype, shape) = (DType::of::<T>(), shape.to_vec());
        Self(Kind::Custom(Arc::new(Custom { name, dtype, shape, is_pure, kernel })))
    }
}

impl Kind {
    pub fn product(layer: ConvOrLinear, packed: Option<(usize, DType, Layout)>) -> Self {
        let activation = Activation::Identity;
        Self::Product(Box::new(Product {
            layer,
            packed,
            module: None,
            has_bias: false,
            has_residual: false,
            activation,
        }))
    }

    pub fn is_conv(&self) -> bool {
        match self {
            Self::Product(product) => matches!(product.layer, ConvOrLinear::Conv(_)),
            Self::Int8(int8) => int8.is_conv(),
            _ => false,
        }
    }

    pub fn runs_on_host(&self) -> bool {
        matches!(self, Self::Integer(_) | Self::Take(_) | Self::Custom(_))
    }

    /// What it does, for people to read.
    pub fn name(&self) -> String {
        let then = |activation: Option<Nonlinearity>| {
            activation.map(|it| format!("+{:?}", it.formula)).unwrap_or_default()
        };
        let name = match self {
            Self::Map(function) | Self::Integer(function) => return function.name(),
            Self::Chain(links) => {
                return Vec::from_iter(links.iter().map(|it| format!("{:?}", it.formula())))
                    .join("+");
            }
            Self::Product(product) => {
                let layer =
                    if let ConvOrLinear::Conv(_) = product.layer { "Conv" } else { "Linear" };
                let activation = match product.activation {
                    Activation::Identity => String::new(),
                    Activation::Clamp(0.0, f64::INFINITY) => "+Relu".into(),
                    Activation::Clamp(..) => "+Clamp".into(),
                    Activation::PRelu(()) => "+PRelu".into(),
                    Activation::Function(function) => then(Some(function)),
                };
                return [layer, if product.has_residual { "+Add" } else { "" }, &activation]
                    .concat();
            }
            Self::Norm(Norm::Layer(_), activation) => {
                return format!("LayerNorm{}", then(*activation));
            }
            Self::Norm(Norm::Rms(_), activation) => return format!("RmsNorm{}", then(*activation)),
            Self::Norm(Norm::Group(_), activation) => {
                return format!("GroupNorm{}", then(*activation));
            }
            Self::Constant(_) | Self::Stored(_) | Self::Gone => "Value",
            Self::Output(..) | Self::Rank(_) | Self::View(_) | Self::Cast(_) | Self::Concat(_) => {
                "Copy"
            }
            Self::Int8(int8) => return int8.name(),
            Self::LookUp(_) => "LookUp",
            Self::Quantize => "Quantize",
            Self::Dequantize => "Dequantize",
            Self::FitQuantization => "FitQuantization",
            Self::PRelu => "PRelu",
            Self::MatMul => "MatMul",
            Self::BatchNorm(_) => "BatchNorm",
            Self::Softmax(_) => "Softmax",
            Self::LogSoftmax(_) => "LogSoftmax",
            Self::Reduce(_) => "Reduce",
            Self::ArgMax(_) => "ArgMax",
            Self::AvgPool(_) => "AvgPool",
            Self::MaxPool(_) => "MaxPool",
            Self::Attention(..) => "Attention",
            Self::Resample(_) => "Resample",
            Self::Take(_) => "Take",
            Self::Custom(custom) => custom.name,
        };
        name.into()
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name())
    }
}

macro_rules! conversions {
    ($($descriptor:ty: |$it:pat_param| $kind:expr,)*) => {$(
        impl From<$descriptor> for Op {
            fn from($it: $descriptor) -> Self {
                Self($kind)
            }
        }
    )*};
}

conversions! {
    op::Unary: |it| Kind::Map(Function::Unary(it)),
    op::Binary: |it| Kind::Map(Function::Binary(it)),
    op::Compare: |it| Kind::Map(Function::Compare(it)),
    op::Select: |_| Kind::Map(Function::Select),
    Nonlinearity: |it| Kind::Map(Function::Activation(it)),
    op::PRelu: |_| Kind::PRelu,
    op::Conv: |it| Kind::product(ConvOrLinear::Conv(it), None),
    op::Linear: |it| Kind::product(ConvOrLinear::Linear(it), None),
    op::MatMul: |_| Kind::MatMul,
    op::BatchNorm: |it| Kind::BatchNorm(it),
    op::LayerNorm: |it| Kind::Norm(Norm::Layer(it), None),
    op::RmsNorm: |it| Kind::Norm(Norm::Rms(it), None),
    op::GroupNorm: |it| Kind::Norm(Norm::Group(it), None),
    op::Softmax: |it| Kind::Softmax(it),
    op::LogSoftmax: |it| Kind::LogSoftmax(it),
    op::Reduce: |it| Kind::Reduce(Box::new(it)),
    op::ArgMax: |it| Kind::ArgMax(it),
    op::AvgPool: |it| Kind::AvgPool(Box::new(it)),
    op::MaxPool: |it| Kind::MaxPool(Box::new(it)),
    op::Attention: |it| Kind::Attention(it, Undefined::Either),
}

macro_rules! activations {
    ($($_name:ident: $Type:ident $({ $(#[$_doc:meta])* gradient: $($_row:tt)* })?,)*) => {$($(
        conversions!(op::$Type: |it| {
            _ = stringify!($($_row)*);
            Kind::Map(Function::Activation(it.into()))
        },);
    )?)*};
}

operators!(activations);
