//! Pooling and unfolding.

use super::axis::{self, Axis, each};
use super::{Case, Operation, Shapes, changes};
use crate::testing::fault::Fault;
use crate::testing::inputs::{Arrays, Inputs, Pass};
use crate::testing::tolerance::{Sums, Tolerance};
use crate::{AvgPool, Backend, Element, MaxPool, Result, TensorRef, Unfold};

/// An [`AvgPool`]. Its input is `"x"`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AvgPoolCase {
    /// The number of images.
    pub batch: usize,
    /// The number of channels.
    pub channels: usize,
    /// One to three spatial axes.
    pub axes: Vec<Axis>,
    /// Whether the last window may overhang the padding.
    pub ceil_mode: bool,
    /// Whether the padding counts towards a window's divisor.
    pub count_include_pad: bool,
    /// One divisor for all windows.
    pub divisor: Option<usize>,
}

impl AvgPoolCase {
    /// With PyTorch's defaults.
    pub fn new(batch: usize, channels: usize, axes: &[Axis]) -> Self {
        let axes = axes.to_vec();
        Self { batch, channels, axes, ceil_mode: false, count_include_pad: true, divisor: None }
    }

    /// The descriptor with these options.
    pub fn descriptor(&self) -> AvgPool {
        let pool = AvgPool::new(&*each(&self.axes, |axis| axis.kernel))
            .stride(&*each(&self.axes, |axis| axis.stride))
            .dilation(&*each(&self.axes, |axis| axis.dilation))
            .asymmetric_padding(
                &*each(&self.axes, |axis| axis.padding[0]),
                &*each(&self.axes, |axis| axis.padding[1]),
            )
            .ceil_mode(self.ceil_mode)
            .count_include_pad(self.count_include_pad);
        self.divisor.map_or(pool, |divisor| pool.divisor_override(divisor))
    }
}

/// A [`MaxPool`]. Its input is `"x"`. A window picks its last NaN, or else its first maximum.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MaxPoolCase {
    /// The number of images.
    pub batch: usize,
    /// The number of channels.
    pub channels: usize,
    /// One to three spatial axes.
    pub axes: Vec<Axis>,
    /// Whether the last window may overhang the padding.
    pub ceil_mode: bool,
}

impl MaxPoolCase {
    /// With PyTorch's defaults.
    pub fn new(batch: usize, channels: usize, axes: &[Axis]) -> Self {
        Self { batch, channels, axes: axes.to_vec(), ceil_mode: false }
    }

    /// The descriptor with these options.
    pub fn descriptor(&self) -> MaxPool {
        MaxPool::new(&*each(&self.axes, |axis| axis.kernel))
            .stride(&*each(&self.axes, |axis| axis.stride))
            .dilation(&*each(&self.axes, |axis| axis.dilation))
            .asymmetric_padding(
                &*each(&self.axes, |axis| axis.padding[0]),
                &*each(&self.axes, |axis| axis.padding[1]),
            )
            .ceil_mode(self.ceil_mode)
    }
}

/// An [`Unfold`]. Its input is `"x"`. The forward pass is `im2col`, and the gradient `col2im`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UnfoldCase {
    /// The number of images.
    pub batch: usize,
    /// The number of channels.
    pub channels: usize,
    /// One to three spatial axes.
    pub axes: Vec<Axis>,
}

impl UnfoldCase {
    /// On so many images and channels.
    pub fn new(batch: usize, channels: usize, axes: &[Axis]) -> Self {
        Self { batch, channels, axes: axes.to_vec() }
    }

    /// The descriptor with these options.
    pub fn descriptor(&self) -> Unfold {
        let [begin, end] = [0, 1].map(|side| each(&self.axes, |axis| axis.padding[side]));
        Unfold::new(&*each(&self.axes, |axis| axis.kernel))
            .stride(&*each(&self.axes, |axis| axis.stride))
            .dilation(&*each(&self.axes, |axis| axis.dilation))
            .asymmetric_padding(&*begin, &*end)
    }
}

/// The methods of [`Operation`] that are alike for all three.
macro_rules! sliding_operation {
    ($case:ident, [$($field:ident),*]) => {
        fn validate(&self) -> Result<()> {
            axis::check_axes(&self.axes, |axis| axis.output_padded(0))?;
            self.descriptor().output_shape(&self.x_shape()).map(drop)
        }

        fn tensors(&self) -> Shapes {
            Shapes::new(&self.x_shape(), &self.y_shape())
        }

        fn code(&self) -> (String, Vec<String>) {
            let (name, axes) = (stringify!($case), axis::code(&self.axes));
            let default = Self::new(self.batch, self.channels, &self.axes);
            let constructor = format!("{name}::new({}, {}, {axes})", self.batch, self.channels);
            (constructor, changes!(self, default, batch $(, $field)*))
        }

        fn spoil_option(&mut self, fault: Fault) -> Option<()> {
            axis::spoil(&mut self.axes, fault)
        }
    };
}

impl Case for AvgPoolCase {}

impl Operation for AvgPoolCase {
    sliding_operation!(AvgPoolCase, [ceil_mode, count_include_pad, divisor]);

    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
        if pass == Pass::Forward {
            self.forward(&inputs["x"])
        } else {
            self.backward(&inputs["dy"])
        }
    }

    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()> {
        match pass {
            Pass::Forward => self.descriptor().forward_into(&inputs["x"], output),
            _ => self.descriptor().backward_into(&inputs["dy"], output),
        }
    }

    fn tolerance(&self, _: bool) -> Tolerance {
        Tolerance::Direct
    }
}

impl Case for MaxPoolCase {}

impl Operation for MaxPoolCase {
    const HAS_KINKS: bool = true;

    sliding_operation!(MaxPoolCase, [ceil_mode]);

    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
        match pass {
            Pass::Forward => self.forward(&inputs["x"]),
            _ => self.backward(&inputs["x"], &inputs["dy"]),
        }
    }

    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()> {
        match pass {
            Pass::Forward => self.descriptor().forward_into(&inputs["x"], output),
            _ => self.descriptor().backward_into(&inputs["x"], &inputs["dy"], output),
        }
    }
}

impl Case for UnfoldCase {}

impl Operation for UnfoldCase {
    sliding_operation!(UnfoldCase, []);

    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
        if pass == Pass::Forward { self.im2col(&inputs["x"]) } else { self.col2im(&inputs["dy"]) }
    }

    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()> {
        match pass {
            Pass::Forward => self.descriptor().im2col_into(&inputs["x"], output),
            _ => self.descriptor().col2im_into(&inputs["dy"], output),
        }
    }
}
