//! One spatial axis of a case with a sliding window.

use std::fmt::Write;

use crate::testing::fault::Fault;
use crate::{Error, Result};

/// One spatial axis of `x`, and the window along it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Axis {
    /// The length of `x`.
    pub len: usize,
    /// The window's taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before the first pixel, and after the last.
    pub padding: [usize; 2],
    /// What a transposed convolution adds to the length of `y`.
    pub output_padding: usize,
}

impl Axis {
    /// A stride and a dilation of 1, and no padding.
    pub fn new(len: usize, kernel: usize) -> Self {
        Self { len, kernel, stride: 1, dilation: 1, padding: [0, 0], output_padding: 0 }
    }

    /// Sets the stride.
    pub fn strided(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets the dilation.
    pub fn dilated(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the padding at both ends.
    pub fn padded(self, padding: usize) -> Self {
        self.padded_unevenly(padding, padding)
    }

    /// Sets the padding at each end.
    pub fn padded_unevenly(self, begin: usize, end: usize) -> Self {
        Self { padding: [begin, end], ..self }
    }

    /// Sets the output padding.
    pub fn output_padded(self, output_padding: usize) -> Self {
        Self { output_padding, ..self }
    }

    fn code(&self) -> String {
        let mut code = format!("Axis::new({}, {})", self.len, self.kernel);
        let options = [
            ("strided", self.stride, 1),
            ("dilated", self.dilation, 1),
            ("output_padded", self.output_padding, 0),
        ];
        for (method, value, _) in options.into_iter().filter(|(_, value, default)| value != default)
        {
            _ = write!(code, ".{method}({value})");
        }
        match self.padding {
            [0, 0] => code,
            [begin, end] if begin == end => format!("{code}.padded({begin})"),
            [begin, end] => format!("{code}.padded_unevenly({begin}, {end})"),
        }
    }
}

/// One figure from each axis.
pub(crate) fn each(axes: &[Axis], figure: impl Fn(&Axis) -> usize) -> Vec<usize> {
    axes.iter().map(figure).collect()
}

/// The expression for a slice of these axes.
pub(super) fn code(axes: &[Axis]) -> String {
    format!("&[{}]", Vec::from_iter(axes.iter().map(Axis::code)).join(", "))
}

/// Refuses axes with an option that the operation lacks, which `restrict` takes away.
pub(super) fn check_axes(axes: &[Axis], restrict: impl Fn(Axis) -> Axis) -> Result<()> {
    axes.iter().try_for_each(|&axis| match restrict(axis) {
        allowed if allowed == axis => Ok(()),
        allowed => Err(Error::option("axes", allowed.code(), axis.code())),
    })
}

/// Gives the last axis the fault, if it is a window's.
pub(super) fn spoil(axes: &mut [Axis], fault: Fault) -> Option<()> {
    let axis = axes.last_mut()?;
    match fault {
        Fault::ZeroStride => axis.stride = 0,
        Fault::ZeroDilation => axis.dilation = 0,
        Fault::WindowTooLarge => axis.kernel = axis.len + axis.total_padding() + axis.stride,
        _ => return None,
    }
    Some(())
}
