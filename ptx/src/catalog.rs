//! The list of kernels, and what the host must know to choose and launch them.

use monokern_formulas::{Formula, RowFormula, Sum};

use crate::builder::Target;

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    /// Half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
}

impl Type {
    const ALL: [Self; 4] = [Self::F16, Self::Bf16, Self::F32, Self::F64];

    /// The size in bytes.
    pub const fn size(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// The type in which sums are kept.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 | Self::F32 => Self::F32,
            Self::F64 => Self::F64,
        }
    }

    /// The elements of a packet: as many as make 16 bytes of sums.
    pub const fn packet(self) -> u32 {
        16 / self.accumulator().size()
    }
}

/// How many neighbouring elements a thread handles together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// One, which suits any strides.
    Single,
    /// A [packet](Type::packet).
    Packet,
}

impl Width {
    /// The number of elements.
    pub const fn of(self, element: Type) -> u32 {
        if matches!(self, Self::Packet) { element.packet() } else { 1 }
    }
}

/// What multiplies a product's tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Engine {
    /// Tensor cores, which take `f32` as TF32.
    Tensor,
    /// Fused multiply-adds on a tile of registers.
    Fma,
    /// The same without `cp.async`, for cards before sm_80.
    LegacyFma,
}

impl Engine {
    /// The rows and columns of each tile that there is a kernel for.
    pub const fn tiles(self, element: Type) -> &'static [[u32; 2]] {
        match (self, element) {
            (Self::Tensor, Type::F64) | (Self::Fma, Type::F16 | Type::Bf16) => &[],
            (Self::Fma, Type::F64) => &[[128, 64], [64, 32]],
            (Self::Tensor | Self::Fma, _) => &[[128, 128], [128, 64], [64, 32]],
            (Self::LegacyFma, Type::F64) => &[[64, 64]],
            (Self::LegacyFma, _) => &[[128, 64]],
        }
    }
}

/// The axis along which a factor is read, and lies side by side in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Major {
    /// The axis that is summed over.
    Terms,
    /// The other one: the left factor's rows, or the right factor's columns.
    Lines,
}

/// A variant of the implicit GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gemm {
    /// What multiplies.
    pub engine: Engine,
    /// The type of the factors and the results.
    pub element: Type,
    /// The rows and columns of a block.
    pub tile: [u32; 2],
    /// How the left and the right factor are read.
    pub majors: [Major; 2],
}

/// How many numbers a slot of partial sums holds. Batch norm's two sums follow a count.
pub const fn slot_fields(sum: Sum) -> u32 {
    match sum {
        Sum::Of(terms) => terms.results() as u32,
        Sum::Correlation | Sum::Moments => 3,
    }
}

/// An operation on sliding windows. A thread gathers one element of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sliding {
    /// The mean of each window.
    Average,
    /// Its gradient.
    AverageGradient,
    /// The maximum of each window and its index. Each is stored if there is an address for it.
    Maximum,
    /// Its gradient, given the indices.
    MaximumGradient,
    /// `im2col`. The coordinates of its items are those of the pixels that they copy.
    Unfold,
    /// `col2im`.
    Fold,
}

/// What a kernel of attention computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attending {
    /// The output, and the statistics.
    Forward,
    /// The gradient of the queries.
    QueryGradient,
    /// That of the keys.
    KeyGradient,
    /// That of the values.
    ValueGradient,
}

/// A kernel. Each names its structure in [`arguments`](crate::arguments).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kernel {
    /// Every pass of convolution and linear.
    Gemm(Gemm),
    /// Adds up the splits of a product, in order, and finishes them.
    Combine(Type),
    /// A convolution with few channels in each group.
    Depthwise(Type, Width),
    /// The partial sums of its weights' gradient.
    DepthwiseGradient(Type, Width),
    /// An elementwise formula whose parameters may have a value for each channel.
    Map(Formula, Type, Width),
    /// Any other that has so many inputs.
    Function(usize, Type, Width),
    /// A copy from the first type to the second. A packet is that of the larger.
    Copy(Type, Type, Width),
    /// The same between tensors whose fastest axes differ.
    Transpose(Type, Type),
    /// A copy in which either side is an integer or a `bool`.
    Cast,
    /// The partial sums of each channel.
    Reduce(Sum, Type, Width),
    /// Adds up partial sums and stores them. A warp serves each output, as in the next two.
    Total(Type),
    /// Merges the partial moments of a tensor of this type into batch norm's statistics.
    Statistics(Type),
    /// Adds up the partial sums of batch norm's backward pass.
    NormSums(Type),
    /// A formula on rows.
    Rows(RowFormula, Type),
    /// Pooling and unfolding.
    Sliding(Sliding, Type),
    /// A sparse linear map along one axis.
    Gather(Type),
    /// Random flags.
    Bernoulli,
    /// One result of attention.
    Attention(Attending, Type),
}

impl Kernel {
    /// Every kernel, in ascending order.
    pub fn all() -> Vec<Self> {
        use {Attending::*, Major::*, Sliding::*};
        let mut all = vec![Self::Cast, Self::Bernoulli];
        for element in Type::ALL {
            for engine in [Engine::Tensor, Engine::Fma, Engine::LegacyFma] {
                for &tile in engine.tiles(element) {
                    let majors = [[Terms, Terms], [Terms, Lines], [Lines, Terms], [Lines, Lines]];
                    all.extend(
                        majors.map(|majors| Self::Gemm(Gemm { engine, element, tile, majors })),
                    );
                }
            }
            for width in [Width::Single, Width::Packet] {
                let terms = monokern_formulas::Terms::ALL.iter().copied().map(Sum::Of);
                let sums = terms.chain([Sum::Correlation, Sum::Moments]);
                all.extend([Self::Depthwise, Self::DepthwiseGradient].map(|of| of(element, width)));
                let formulas = [
                    Formula::Normalize,
                    Formula::NormGradient,
                    Formula::PRelu,
                    Formula::PReluGradient,
                ];
                all.extend(formulas.map(|formula| Self::Map(formula, element, width)));
                all.extend((0..=3).map(|inputs| Self::Function(inputs, element, width)));
                all.extend(sums.map(|sum| Self::Reduce(sum, element, width)));
                all.extend(Type::ALL.map(|to| Self::Copy(element, to, width)));
            }
            all.extend(RowFormula::ALL.iter().map(|&formula| Self::Rows(formula, element)));
            let windows = [Average, AverageGradient, Maximum, MaximumGradient, Unfold, Fold];
            all.extend(windows.map(|operation| Self::Sliding(operation, element)));
            all.extend(Type::ALL.map(|to| Self::Transpose(element, to)));
            all.extend(
                [Self::Combine, Self::Total, Self::Statistics, Self::Gather].map(|of| of(element)),
            );
            let results = [Forward, QueryGradient, KeyGradient, ValueGradient];
            all.extend(results.map(|result| Self::Attention(result, element)));
            if element == element.accumulator() {
                all.push(Self::NormSums(element));
            }
        }
        all.sort_unstable();
        all
    }

    /// The name of its entry point, as a profiler shows it.
    pub fn name(self) -> String {
        let words = match self {
            Self::Gemm(Gemm { engine, element, tile: [rows, columns], majors }) => {
                format!("gemm {engine:?} {element:?} {rows}x{columns} {majors:?}")
            }
            _ => format!("{self:?}"),
        };
        let words = words.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.fold("monokern".into(), |name, word| name + "_" + &word.to_lowercase())
    }

    /// The oldest architecture that runs it.
    pub fn target(self) -> Target {
        match self {
            Self::Gemm(Gemm { engine: Engine::Tensor | Engine::Fma, .. }) => Target::Sm80,
            _ => Target::Sm52,
        }
    }
}
