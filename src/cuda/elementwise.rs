//! Elementwise formulas, with coefficients for each channel.

use std::array::from_fn;

use monokern_formulas::Formula;
use monokern_ptx::arguments::{MAX_TENSORS, Map, PerChannel};
use monokern_ptx::{Kernel, Type, Width};

use super::Cuda;
use super::nest::{address, element, per_channel};
use super::team::{Team, channels_and_pixels, starts_packet};
use crate::backend::{ScalarOrTensor, Temporary, element_type};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

impl ScalarOrTensor<'_> {
    /// What a kernel takes in place of a tensor with no address.
    pub(super) fn scalar(self) -> f64 {
        if let Self::Scalar(value) = self { value } else { 0.0 }
    }
}

/// What a formula takes besides its inputs.
#[derive(Clone, Copy, Default)]
pub(super) struct Coefficients {
    /// They belong to axis 1.
    per_channel: [PerChannel; 5],
    scalars: [f64; 5],
    formula: u64,
}

impl Coefficients {
    pub fn new(per_channel: &[PerChannel], scalars: &[f64]) -> Self {
        Self {
            per_channel: from_fn(|i| per_channel.get(i).copied().unwrap_or_default()),
            scalars: from_fn(|i| scalars.get(i).copied().unwrap_or_default()),
            formula: 0,
        }
    }

    pub fn of(parameters: &[ScalarOrTensor]) -> Self {
        let each = |i: usize| parameters.get(i).copied().unwrap_or(ScalarOrTensor::Scalar(0.0));
        Self {
            per_channel: from_fn(|i| per_channel(each(i).tensor())),
            scalars: from_fn(|i| each(i).scalar()),
            formula: 0,
        }
    }
}

impl Cuda {
    /// See [`Operators::map`](crate::backend::Operators::map). Flags go through a tensor of numbers.
    pub(super) fn map_any(
        &self,
        formula: Formula,
        inputs: &[Raw],
        parameters: &[ScalarOrTensor],
        output: RawMut,
    ) -> Result<()> {
        let dtype = element_type(inputs, &output);
        if let Some(place) = inputs.iter().position(|input| input.dtype() != dtype) {
            let numbers = Temporary::copy_of(self, inputs[place], dtype)?;
            let inputs = Vec::from_iter(
                inputs
                    .iter()
                    .enumerate()
                    .map(|(i, &input)| if i == place { numbers.raw() } else { input }),
            );
            return self.map_any(formula, &inputs, parameters, output);
        }
        Temporary::through(output.dtype() == dtype, self, (output, dtype), |output| {
            self.apply(formula, output, inputs, Coefficients::of(parameters))
        })
    }

    /// Computes a formula on tensors of one type.
    pub(super) fn apply(
        &self,
        formula: Formula,
        output: RawMut,
        inputs: &[Raw],
        coefficients: Coefficients,
    ) -> Result<()> {
        let (element, mut views) = (element(output.dtype()), [output.as_raw(); MAX_TENSORS]);
        views[1..=inputs.len()].copy_from_slice(inputs);
        let kernel = |width| match formula.has_channels() {
            true => Kernel::Map(formula, element, width),
            false => Kernel::Function(inputs.len(), element, width),
        };
        let coefficients = Coefficients { formula: formula as u64, ..coefficients };
        self.elementwise(kernel, element, &views[..=inputs.len()], coefficients)
    }

    /// Launches a kernel that takes a [`Map`], and whose packets are those of `widest`.
    pub(super) fn elementwise(
        &self,
        kernel: impl Fn(Width) -> Kernel,
        widest: Type,
        views: &[Raw],
        Coefficients { per_channel, scalars, formula }: Coefficients,
    ) -> Result<()> {
        if views[0].layout().is_empty() {
            return Ok(());
        }
        let has_channels = per_channel.iter().any(|values| values.address != 0);
        let [channels, pixels] = channels_and_pixels(views, |axis| has_channels && axis == 1);
        let sizes: [_; MAX_TENSORS] =
            from_fn(|i| (i, views.get(i).map_or(0, |view| view.dtype().size())));
        pixels.for_each_piece(self, &mut |&pixels, start| {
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
                formula,
            };
            self.launch(kernel(team.width), team.blocks(), &map)
        })
    }
}
