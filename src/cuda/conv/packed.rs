//! A layer's own copy of its parameters.

use super::plan::{Plan, weight_layouts};
use crate::backend::{Pass, Problem};
use crate::cuda::memory::{ALIGNMENT, DeviceBuffer};
use crate::cuda::{Cuda, copy};
use crate::device::{Contents, Memory};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{Layout, Raw};

/// The weights in the dense layout that costs the example least, followed by the bias.
pub(crate) struct Packed {
    memory: DeviceBuffer,
    dtype: DType,
    weight: Layout,
    /// Its offset and its layout.
    bias: Option<(usize, Layout)>,
}

impl Packed {
    pub fn new(device: &Cuda, example: &Problem, weight: Raw, bias: Option<Raw>) -> Result<Self> {
        device.check_not_capturing("to pack weights")?;
        // An example too large to run still has weights that other inputs can use.
        let cycles = |&weight: &Layout| {
            let plan =
                Plan::new(device.properties(), &Problem { weight, ..*example }, Pass::Forward);
            plan.map_or(u64::MAX, |plan| plan.cycles as u64)
        };
        let layouts = weight_layouts(weight.shape()).into_iter().chain([example.weight]);
        let (dtype, layout) =
            (weight.dtype(), layouts.min_by_key(cycles).unwrap_or(example.weight));

        let offset = (layout.len() * dtype.size()).next_multiple_of(ALIGNMENT as usize);
        let bias_layout = bias.map(|bias| Layout::dense(bias.shape()));
        let bias_bytes = bias_layout.map_or(0, |layout| layout.len() * dtype.size());
        let mut memory = device.allocate(offset + bias_bytes, Contents::Arbitrary)?;
        copy::copy(device, weight, memory.view_mut(0, dtype, layout))?;
        if let Some((bias, layout)) = bias.zip(bias_layout) {
            copy::copy(device, bias, memory.view_mut(offset, dtype, layout))?;
        }
        Ok(Self { memory, dtype, weight: layout, bias: bias_layout.map(|layout| (offset, layout)) })
    }

    pub fn weight(&self) -> Raw<'_> {
        self.memory.view(0, self.dtype, self.weight)
    }

    pub fn bias(&self) -> Option<Raw<'_>> {
        self.bias.map(|(offset, layout)| self.memory.view(offset, self.dtype, layout))
    }
}
