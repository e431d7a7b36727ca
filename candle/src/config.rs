//! The options of a convolution: candle's own, and those for three dimensions, which it lacks.

use candle_nn::{Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig};

/// The options of a [`Conv3d`](crate::Conv3d). Each length serves all three axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv3dConfig {
    /// The zeros added at both ends of each axis.
    pub padding: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between the taps of a window.
    pub dilation: usize,
    /// The number of independent groups of channels.
    pub groups: usize,
}

impl Default for Conv3dConfig {
    fn default() -> Self {
        Self { padding: 0, stride: 1, dilation: 1, groups: 1 }
    }
}

/// The options of a [`ConvTranspose3d`](crate::ConvTranspose3d). Each length serves all three axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvTranspose3dConfig {
    /// What is cropped from both ends of each axis of the output.
    pub padding: usize,
    /// What is added to the end of each axis of the output: less than the stride or the dilation.
    pub output_padding: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between the taps of a window.
    pub dilation: usize,
    /// The number of independent groups of channels.
    pub groups: usize,
}

impl Default for ConvTranspose3dConfig {
    fn default() -> Self {
        Self { padding: 0, output_padding: 0, stride: 1, dilation: 1, groups: 1 }
    }
}

/// Out of users' reach, so that [`ConvConfig`] can gain items.
pub trait Sealed {}

/// The options of some kind of [`Conv`](crate::Conv). Only this crate implements it.
pub trait ConvConfig: Sealed {
    /// The number of spatial axes.
    const RANK: usize;

    /// Whether the convolution is transposed.
    const TRANSPOSED: bool;

    /// The number of independent groups of channels.
    fn groups(&self) -> usize {
        1
    }

    /// All the options, in monokern's terms.
    fn descriptor(&self) -> monokern::Conv;
}

/// Implements the trait for a config, given which of `output_padding` and `groups` it has.
macro_rules! conv_config {
    (
        $config:ty, rank: $rank:literal, transposed: $transposed:literal
        $(with $output_padding:ident)? $(, $groups:ident)?
    ) => {
        impl Sealed for $config {}

        impl ConvConfig for $config {
            const RANK: usize = $rank;
            const TRANSPOSED: bool = $transposed;

            $(fn groups(&self) -> usize {
                self.$groups
            })?

            fn descriptor(&self) -> monokern::Conv {
                monokern::Conv::new()
                    .transposed($transposed)
                    .padding(self.padding)
                    .stride(self.stride)
                    .dilation(self.dilation)
                    .groups(self.groups())
                    $(.output_padding(self.$output_padding))?
            }
        }
    };
}

conv_config!(Conv1dConfig, rank: 1, transposed: false, groups);
conv_config!(Conv2dConfig, rank: 2, transposed: false, groups);
conv_config!(Conv3dConfig, rank: 3, transposed: false, groups);
conv_config!(ConvTranspose1dConfig, rank: 1, transposed: true with output_padding, groups);
conv_config!(ConvTranspose2dConfig, rank: 2, transposed: true with output_padding);
conv_config!(ConvTranspose3dConfig, rank: 3, transposed: true with output_padding, groups);
