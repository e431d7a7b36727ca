//! Elementwise formulas, with coefficients for each channel.

use std::array::from_fn;

use monokern_ptx::arguments::{Map, PerChannel};
use monokern_ptx::{Formula, Kernel, Type, Width};

use super::Cuda;
use super::nest::{address, element};
use super::team::{Team, channels_and_pixels, starts_packet};
use crate::error::Result;
use crate::tensor::Raw;

/// What a formula takes besides its inputs.
#[derive(Clone, Copy, Default)]
pub(super) struct Coefficients {
    /// They belong to axis 1.
    per_channel: [PerChannel; 5],
    scalars: [f64; 2],
}

impl Coefficients {
    pub fn new(per_channel: &[PerChannel], scalars: &[f64]) -> Self {
        Self {
            per_channel: from_fn(|i| per_channel.get(i).copied().unwrap_or_default()),
            scalars: from_fn(|i| scalars.get(i).copied().unwrap_or_default()),
        }
    }
}

impl Cuda {
    /// Computes a formula. `views` are the output and the inputs.
    pub(super) fn map(
        &self,
        formula: Formula,
        views: &[Raw],
        coefficients: Coefficients,
    ) -> Result<()> {
        let element = element(views[0].dtype());
        self.elementwise(|width| Kernel::Map(formula, element, width), element, views, coefficients)
    }

    /// Launches a kernel that takes a [`Map`], and whose packets are those of `widest`.
    pub(super) fn elementwise(
        &self,
        kernel: impl Fn(Width) -> Kernel,
        widest: Type,
        views: &[Raw],
        Coefficients { per_channel, scalars }: Coefficients,
    ) -> Result<()> {
        if views[0].layout().is_empty() {
            return Ok(());
        }
        let has_channels = per_channel.iter().any(|values| values.address != 0);
        let [channels, pixels] = channels_and_pixels(views, |axis| has_channels && axis == 1);
        let sizes: [_; 3] = from_fn(|i| (i, views.get(i).map_or(0, |view| view.dtype().size())));
        pixels.for_each_piece(&mut |&pixels, start| {
            let first = |i: usize| {
                views.get(i).map(|&view| address(view).wrapping_add(start.strides[i] as u64))
            };
            let (tensors, sizes) = (from_fn(|i| first(i).unwrap_or(0)), &sizes[..views.len()]);
            let is_aligned = sizes.iter().all(|&(i, size)| starts_packet(tensors[i], widest, size));
            let packed = if is_aligned { sizes } else { &[] };
            let team = Team::new(self.properties(), [channels, pixels], widest, packed, 4..=16);
            let map = Map {
                team: team.arguments(is_aligned)?,
                tensors,
                coefficients: per_channel,
                scalars,
            };
            self.launch(kernel(team.width), team.blocks(), &map)
        })
    }
}
