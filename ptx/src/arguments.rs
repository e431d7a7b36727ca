//! What the host passes to each kernel: one structure, by value.
//!
//! Addresses and strides are in bytes. They wrap, as coordinates do, so a negative one is its two's
//! complement, and an address may point outside its tensor where the padding is. An optional
//! address is zero when absent, and a flag is zero when false. Every count is below 2³¹.

use bytemuck::{Pod, Zeroable};

use crate::builder::Param;

/// The most digits of an [`Index`].
pub const MAX_DIGITS: usize = 8;
/// The most tensors that an [`Index`] steps through.
pub const MAX_TENSORS: usize = 4;

/// Defines each structure for the host, and a method of its [`Param`] for each field.
macro_rules! arguments {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name {
            $($(#[$note])* pub $field: $type,)*
        }

        impl Param<$name> {
            $($(#[$note])* pub fn $field(self) -> Param<$type> {
                self.part(std::mem::offset_of!($name, $field))
            })*
        }
    )*};
}

arguments! {
    /// A number to divide by, with the means to do so by a multiplication and a shift.
    struct Divisor {
        /// The number.
        value: u32,
        /// `2^(32 + shift) / value`, rounded up, less `2^32`.
        multiplier: u32,
        /// The binary logarithm of the number, rounded up.
        shift: u32,
    }

    /// One digit of an [`Index`].
    struct Digit {
        /// How many values it has.
        radix: Divisor,
        /// What each unit adds to each of three coordinates.
        steps: [u32; 3],
        /// What each unit adds to the address in each tensor.
        strides: [u64; MAX_TENSORS],
    }

    /// Nested axes that one number runs through.
    struct Index {
        /// How many values the number has.
        count: u32,
        /// How many digits it has.
        rank: u32,
        /// The fastest first. Those past the rank have a radix of one.
        digits: [Digit; MAX_DIGITS],
    }

    /// An optional tensor with a value for each channel.
    struct PerChannel {
        /// That of the first value.
        address: u64,
        /// From one value to the next.
        stride: u64,
    }

    /// An optional activation.
    struct Activation {
        /// The number of its [`Formula`](monokern_formulas::Formula), or zero, which is no activation's.
        formula: u64,
        /// The formula's parameters.
        parameters: [f64; 2],
    }

    /// How a sum becomes a result: `activation(scale × sum + bias + residual)`.
    struct Finish {
        /// The result's address.
        target: u64,
        /// Optional. It may be the result itself.
        residual: u64,
        /// Added to each channel.
        bias: PerChannel,
        /// If present, they multiply what is not positive.
        slopes: PerChannel,
        /// The factor of the sum.
        scale: f64,
        /// The least and the greatest result.
        limits: [f64; 2],
        /// A flag: whether the limits apply.
        clamps: u64,
        /// Any other activation.
        activation: Activation,
    }

    /// The matrices of a product's results, one for each group.
    struct Output {
        /// What becomes of the sums. The channels are the columns of all groups.
        finish: Finish,
        /// It steps through the target and the residual.
        rows: Index,
        /// A column within its group, and the group. They step through the same.
        channels: [Digit; 2],
        /// A flag: whether stores run down the columns rather than along the rows.
        is_transposed: u32,
        /// A flag: whether they can be whole packets.
        is_aligned: u32,
    }

    /// One side of a product, for each group: lines by terms.
    struct Factor {
        /// That of the first group.
        address: u64,
        /// From one group to the next.
        group_stride: u64,
        /// It steps through the factor, and the left one's coordinates.
        terms: Index,
        /// A flag: whether it can be read in vectors along the kernel's major axis.
        is_aligned: u64,
    }

    /// How a grid covers a product. A block's index has these digits, the fastest first.
    struct Blocks {
        /// The tiles across a matrix.
        columns: Divisor,
        /// The tiles down a matrix.
        rows: Divisor,
        /// The matrices.
        groups: Divisor,
        /// The parts into which each sum is split.
        splits: u32,
    }

    /// For [`Kernel::Gemm`](crate::Kernel::Gemm).
    struct Gemm {
        /// Its lines are the rows. An element is zero unless its coordinates are below the bounds.
        left: Factor,
        /// It steps through the left factor and its coordinates.
        rows: Index,
        /// The coordinates of the left factor's first element.
        origin: [u32; 3],
        /// The ends of the coordinates.
        bounds: [u32; 3],
        /// Its lines are the columns.
        right: Factor,
        /// From one of the right factor's lines to the next.
        column_stride: u64,
        /// The terms of each split: a whole number of steps.
        split_terms: u32,
        /// A flag: whether both factors are aligned, and the digits of their terms can be unrolled.
        is_plain: u32,
        /// Where the sums go.
        sums: Combine,
    }

    /// For [`Kernel::Combine`](crate::Kernel::Combine).
    struct Combine {
        /// The grid.
        blocks: Blocks,
        /// The sums of each split, if there are several: `(splits, groups, rows, columns)`, with
        /// the columns rounded up to whole packets.
        partials: u64,
        /// The results.
        output: Output,
    }

    /// How a block's threads share channels or pixels.
    struct Lanes {
        /// The lowest bit of a thread's index that chooses its lane.
        shift: u32,
        /// How many lanes there are: a power of two.
        count: u32,
    }

    /// A grid in which each thread keeps to a packet's channels, and visits some of the pixels.
    struct Team {
        /// The packets of channels.
        channels: Index,
        /// The packets of pixels.
        pixels: Index,
        /// A block's lanes of channels.
        channel_lanes: Lanes,
        /// A block's lanes of pixels.
        pixel_lanes: Lanes,
        /// The blocks that cover the channels. They are the fastest digit of a block's index.
        channel_blocks: Divisor,
        /// The pixels of each block.
        block_pixels: u32,
        /// A flag: whether a packet runs across channels rather than pixels.
        packs_channels: u32,
        /// A flag: whether a packet can be moved as one vector.
        is_aligned: u32,
    }

    /// For [`Kernel::Map`](crate::Kernel::Map) and [`Kernel::Copy`](crate::Kernel::Copy).
    struct Map {
        /// It steps through the tensors.
        team: Team,
        /// The output, then the [`Formula`](monokern_formulas::Formula)'s inputs, which may be the output.
        tensors: [u64; MAX_TENSORS],
        /// The parameters that have a value for each channel.
        ///
        /// Batch norm's formulas make theirs from the mean, the deviation and the weight, followed by
        /// the bias or by the two [`NormSums::means`]. An absent one changes nothing.
        coefficients: [PerChannel; 5],
        /// The values of the parameters that are absent there. For batch norm, [`NormSums::eps`].
        scalars: [f64; 5],
        /// For [`Kernel::Function`](crate::Kernel::Function), the number of the formula.
        formula: u64,
    }

    /// Where a block leaves its sums: a slot for each channel, which a second kernel adds up.
    struct Slots {
        /// That of the first slot.
        address: u64,
        /// From one element of a packet to the next.
        element_stride: u64,
        /// From one block of pixels to the next.
        block_stride: u64,
    }

    /// For [`Kernel::Reduce`](crate::Kernel::Reduce).
    struct Reduce {
        /// It steps through the inputs. The last tensor of its channels is the slots.
        team: Team,
        /// The [`Sum`](monokern_formulas::Sum)'s inputs, then its parameters.
        operands: [u64; MAX_TENSORS],
        /// The mean, for a correlation.
        centre: PerChannel,
        /// The results.
        slots: Slots,
    }

    /// Partial sums: for each output some slots, each with the fields of a [`Sum`](monokern_formulas::Sum).
    struct Partials {
        /// That of the first slot.
        address: u64,
        /// From one output to the next, one slot, and one field.
        strides: [u64; 3],
        /// How many outputs there are.
        outputs: u32,
        /// How many slots each has.
        slots: u32,
        /// A flag: whether they are `f64` rather than of the type of sums.
        are_wide: u64,
        /// Optional: where to store each field of the merged sums, as `f64`.
        merged: [PerChannel; 3],
    }

    /// How a gradient is stored.
    struct Update {
        /// Its factor.
        scale: f64,
        /// A flag: whether it is added to what is there.
        accumulates: u64,
    }

    /// For [`Kernel::Total`](crate::Kernel::Total).
    struct Total {
        /// Of one sum each.
        partials: Partials,
        /// The result's address.
        target: u64,
        /// It steps through the result.
        outputs: Index,
        /// How the result is stored.
        update: Update,
    }

    /// For [`Kernel::Statistics`](crate::Kernel::Statistics).
    struct Statistics {
        /// Of [`Sum::Moments`](monokern_formulas::Sum::Moments).
        partials: Partials,
        /// Optional: the first pixel of each channel, from which to sum again if `f32` overflowed.
        x: PerChannel,
        /// From there to each of its pixels.
        pixels: Index,
        /// Two places each for the mean and the inverse deviation.
        saved: [[PerChannel; 2]; 2],
        /// The mean and the variance to update.
        running: [PerChannel; 2],
        /// What is added to the variance.
        eps: f64,
        /// The batch's share in the running statistics.
        momentum: f64,
    }

    /// For [`Kernel::NormSums`](crate::Kernel::NormSums).
    struct NormSums {
        /// Of [`Sum::Correlation`](monokern_formulas::Sum::Correlation).
        partials: Partials,
        /// The inverse deviation, or the variance.
        deviation: PerChannel,
        /// What is added to the variance. It is negative if the deviation is the inverse.
        eps: f64,
        /// The gradients of the bias and of the weight.
        gradients: [PerChannel; 2],
        /// How they are stored.
        update: Update,
        /// The same sums, as means over the pixels.
        means: [PerChannel; 2],
    }

    /// For [`Kernel::Cast`](crate::Kernel::Cast).
    struct Cast {
        /// It steps through the tensors.
        elements: Index,
        /// The output and the input.
        tensors: [u64; 2],
        /// The [`Storable`](crate::Storable) type of each.
        types: [u32; 2],
    }

    /// For [`Kernel::Rows`](crate::Kernel::Rows).
    struct Rows {
        /// The rows. It steps through the tensors.
        rows: Index,
        /// The elements of a row. It does too.
        columns: Index,
        /// The output and the operands, of which those that are no input are optional.
        tensors: [u64; MAX_TENSORS],
        /// What stands for an absent operand.
        scalars: [f64; 3],
        /// The rows again. It steps through the values.
        value_rows: Index,
        /// Optional: the two values that a row is given, and the two that it saves.
        values: [u64; MAX_TENSORS],
        /// What stands for an absent one of the first two.
        given: [f64; 2],
        /// The threads of each row: a power of two.
        lanes: u32,
        /// Its binary logarithm.
        shift: u32,
        /// Optional: two tensors whose sum is first stored in the first operand.
        addends: [u64; 2],
        /// The rows and their elements again. They step through the addends.
        addend_axes: [Index; 2],
        /// What is applied to the rounded results.
        activation: Activation,
    }

    /// For [`Kernel::Gather`](crate::Kernel::Gather).
    struct Gather {
        /// The elements of the output. Along the axis that is mapped, they step through it alone, and
        /// through the first coordinate.
        items: Index,
        /// The output and the input.
        tensors: [u64; 2],
        /// Flags: whether each has the type of sums.
        are_wide: [u32; 2],
        /// From one input along the axis to the next.
        stride: u64,
        /// For each output along the axis and one more, how many taps come before it, as a `u64`.
        starts: u64,
        /// The taps: an index as a `u64`, and a weight as an `f64`.
        taps: u64,
        /// The most taps that are added up apart.
        part_len: u64,
    }

    /// For [`Kernel::Bernoulli`](crate::Kernel::Bernoulli). A thread makes one draw of four flags.
    struct Bernoulli {
        /// The address of the first flag.
        flags: u64,
        /// How many there are.
        len: u64,
        /// Philox's key.
        key: [u32; 2],
        /// The upper half of its counter.
        counter: [u32; 2],
        /// A flag is set if the upper 31 bits of its word reach this.
        threshold: u64,
    }

    /// Matrices, one for each batch, each head of the keys, and each head of the queries that shares it.
    struct Matrices {
        /// It may be zero, if they are optional.
        address: u64,
        /// Along those three axes, the rows and the columns.
        strides: [u64; 5],
    }

    /// For [`Kernel::Attention`](crate::Kernel::Attention). A warp computes some columns of one row.
    struct Attention {
        /// The queries.
        query: Matrices,
        /// The keys.
        key: Matrices,
        /// The values.
        value: Matrices,
        /// Optional: a byte for each pair of a query and a key, which is zero to hide the key.
        mask: Matrices,
        /// Optional: what is added to each pair's score.
        bias: Matrices,
        /// For each query, the largest score and the inverse of the sum. The forward pass may lack them.
        statistics: Matrices,
        /// The forward pass's output.
        y: Matrices,
        /// Its gradient.
        dy: Matrices,
        /// What is computed.
        output: Matrices,
        /// The factor of the scores.
        scale: f64,
        /// The digits of a warp's number, the fastest first: parts of a row, rows, sharing heads and
        /// heads. The batch follows.
        digits: [Divisor; 4],
        /// How many warps have work.
        warps: u32,
        /// A flag: whether a query sees no later key.
        is_causal: u32,
        /// How many heads of the queries share one of the keys.
        sharers: u32,
        /// The rows of the queries, and of the keys.
        lens: [u32; 2],
        /// The columns of the keys, of the values, and of the output.
        widths: [u32; 3],
    }

    /// For [`Kernel::Transpose`](crate::Kernel::Transpose).
    struct Transpose {
        /// It steps through the tensors, and its coordinates are those of a tile's corner.
        tiles: Index,
        /// The output and the input.
        tensors: [u64; 2],
        /// For each tensor, the strides of the two axes: the output's fastest, and the input's.
        strides: [[u64; 2]; 2],
        /// The lengths of those axes.
        lens: [u32; 2],
    }

    /// Strips of outputs along one axis, spaced so that their windows share most of their pixels.
    struct Strips {
        /// Its pixels are strips. They step through the source, the target and the residual. Their
        /// coordinates are the source's on the other two axes, then the target's on this one. Its
        /// channels step through the same tensors, and last the weights.
        team: Team,
        /// The runs of taps that meet a strip. They step through the source and, last, the weights.
        /// Their coordinates are the source's on the other two axes, then the first tap.
        runs: Index,
        /// The source's address.
        source: u64,
        /// From one pixel of a strip to the next in each tensor, and from one tap to the next.
        strides: [u64; MAX_TENSORS],
        /// The source's coordinates for the first tap of the first output.
        origin: [u32; 3],
        /// The ends of the source's coordinates.
        bounds: [u32; 3],
        /// The outputs along the axis, and its taps.
        lens: [u32; 2],
        /// How far apart a strip's outputs are, and a run's taps.
        spacings: [u32; 2],
        /// The window's stride and its dilation.
        steps: [u32; 2],
    }

    /// For [`Kernel::Depthwise`](crate::Kernel::Depthwise).
    struct Depthwise {
        /// The work.
        strips: Strips,
        /// The weights' address.
        weights: u64,
        /// What becomes of the sums.
        finish: Finish,
    }

    /// For [`Kernel::DepthwiseGradient`](crate::Kernel::DepthwiseGradient).
    struct DepthwiseGradient {
        /// The work. Slots take the place of the weights.
        strips: Strips,
        /// The address of the target's gradient.
        target: u64,
        /// The results.
        slots: Slots,
    }

    /// A sliding window along one axis.
    struct Window {
        /// From one pixel of the image to the next.
        pixel_stride: u64,
        /// From one position to the next.
        position_stride: u64,
        /// From one tap to the next, among columns.
        tap_stride: u64,
        /// From one position to the next, among the winners.
        winner_stride: u64,
        /// The pixels of the image.
        image: u32,
        /// The window's positions.
        positions: u32,
        /// Its taps.
        kernel: u32,
        /// The padding before the image.
        pad: u32,
        /// The first and the last coordinate, plus one, of the padded image that an average counts.
        counted: [u32; 2],
        /// The pixels from one position to the next.
        stride: Divisor,
        /// The pixels from one tap to the next.
        dilation: Divisor,
    }

    /// For [`Kernel::Sliding`](crate::Kernel::Sliding).
    struct Sliding {
        /// The elements of the output. They step through the tensors, but along the spatial axes
        /// only through those that are written. Their coordinates are the spatial ones.
        items: Index,
        /// The image; the positions or the columns; and the index of each position's winner, as `i64`.
        tensors: [u64; 3],
        /// The windows of depth, height and width.
        windows: [Window; 3],
        /// What a window's sum is divided by, or zero for the number of its counted pixels.
        divisor: f64,
        /// The coordinates of the first item, and a word that keeps the structure free of padding.
        origin: [u32; 4],
    }
}

impl Divisor {
    /// For dividing numbers below 2³¹ by `value`, which is from 1 to 2³¹.
    pub fn new(value: u32) -> Self {
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (1u64 << (32 + shift)).div_ceil(value.into()) as u32;
        Self { value, multiplier, shift }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_is_exact_where_it_is_nearest_to_failing() {
        const MOST: u32 = (1 << 31) - 1;
        let near_powers = (1..31).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for value in (1..3000).chain(near_powers).chain([MOST, 1 << 31]) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value);
            let last_multiple = MOST / value * value;
            for n in [0, value - 1, value.min(MOST), last_multiple.max(1) - 1, last_multiple, MOST]
            {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / value, "{n} / {value}");
            }
        }
    }
}
