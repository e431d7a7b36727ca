//! Pooling, `im2col` and `col2im`.

use std::array::from_fn;

use monokern_formulas::Sum;
use monokern_ptx::arguments::{self, Divisor as Fast};
use monokern_ptx::{Kernel, Sliding, TEAM_THREADS};

use super::Cuda;
use super::nest::{Nest, Run, address, count, element, stride};
use super::team::channels_and_pixels;
use crate::backend::{Divisor, Pooling, Update, Window, Windows};
use crate::device::{Contents, Memory};
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::lower::volume;
use crate::tensor::{Layout, Raw, RawMut, Strided};

const IMAGE: usize = 0;
const POSITIONS: usize = 1;
const WINNERS: usize = 2;

/// A window at least this large gives a block's threads enough to share.
const SHARED_TAPS: usize = 32;
/// The most terms that a thread adds up along one axis. Many more would stall in `f32`.
const MOST_TERMS: usize = 1 << 22;

/// The tensors of an operation on windows, each with three spatial axes.
#[derive(Clone, Copy)]
struct Job<'a> {
    windows: &'a Windows,
    divisor: Divisor,
    image: Raw<'a>,
    /// With the taps as three further axes, if these are columns.
    positions: Raw<'a>,
    /// False if `positions` only gives their shape, and the winners alone are wanted.
    has_values: bool,
    winners: Option<Raw<'a>>,
}

pub(super) fn average(device: &Cuda, pooling: &Pooling, x: Raw, y: RawMut) -> Result<()> {
    let job = Job { divisor: pooling.divisor, ..Job::new(&pooling.windows, x, y.as_raw()) };
    let is_global = |window: &Window| {
        window.kernel == window.image
            && window.pad_begin + window.pad_end == 0
            && window.dilation == 1
            && window.positions == 1
    };
    let taps = volume(pooling.windows.axes.map(|window| window.kernel));
    if taps < SHARED_TAPS || !pooling.windows.axes.iter().all(is_global) {
        return job.run(device, Sliding::Average);
    }
    let axes = channels_and_pixels(&[job.image, job.positions], |axis| axis < 2);
    let sums = device.reduce(
        Sum::PLAIN,
        &[job.image],
        axes.map(|nest| nest.map(|run| run.through(&[IMAGE]))),
        None,
    )?;
    let divisor = if let Divisor::Fixed(divisor) = pooling.divisor { divisor } else { taps };
    let update = Update { scale: (divisor as f64).recip(), accumulate: false };
    let outputs = axes[0].map(|run| run.through(&[POSITIONS]));
    device.total(sums.partials, x.dtype(), address(job.positions), &outputs, update)
}

pub(super) fn average_gradient(
    device: &Cuda,
    pooling: &Pooling,
    dy: Raw,
    dx: RawMut,
) -> Result<()> {
    Job { divisor: pooling.divisor, ..Job::new(&pooling.windows, dx.as_raw(), dy) }
        .run(device, Sliding::AverageGradient)
}

pub(super) fn maximum(
    device: &Cuda,
    windows: &Windows,
    x: Raw,
    y: RawMut,
    indices: Option<RawMut>,
) -> Result<()> {
    Job::new(windows, x, y.as_raw())
        .with(indices.as_ref().map(RawMut::as_raw))
        .run(device, Sliding::Maximum)
}

/// Finds each window's winner once, rather than once for each of its pixels.
pub(super) fn maximum_gradient(
    device: &Cuda,
    windows: &Windows,
    x: Raw,
    dy: Raw,
    dx: RawMut,
) -> Result<()> {
    let layout = Layout::dense_in_order(dy.shape(), x.layout().memory_order());
    let memory = device.allocate(layout.len() * size_of::<i64>(), Contents::Arbitrary)?;
    let indices = memory.view(0, DType::I64, layout);
    Job { has_values: false, ..Job::new(windows, x, dy) }
        .with(Some(indices))
        .run(device, Sliding::Maximum)?;
    scatter(device, windows, dy, indices, dx)
}

pub(super) fn scatter(
    device: &Cuda,
    windows: &Windows,
    dy: Raw,
    indices: Raw,
    dx: RawMut,
) -> Result<()> {
    Job::new(windows, dx.as_raw(), dy).with(Some(indices)).run(device, Sliding::MaximumGradient)
}

pub(super) fn im2col(device: &Cuda, windows: &Windows, image: Raw, columns: RawMut) -> Result<()> {
    Job::of_columns(windows, image, columns.as_raw())
        .map_or(Ok(()), |job| job.run(device, Sliding::Unfold))
}

pub(super) fn col2im(device: &Cuda, windows: &Windows, columns: Raw, image: RawMut) -> Result<()> {
    Job::of_columns(windows, image.as_raw(), columns)
        .map_or(Ok(()), |job| job.run(device, Sliding::Fold))
}

impl<'a> Job<'a> {
    fn new(windows: &'a Windows, image: Raw<'a>, positions: Raw<'a>) -> Self {
        let [image, positions] = [image, positions].map(Strided::with_three_spatial_axes);
        Self {
            windows,
            divisor: Divisor::Inside,
            image,
            positions,
            has_values: true,
            winners: None,
        }
    }

    fn with(self, winners: Option<Raw<'a>>) -> Self {
        Self { winners: winners.map(Strided::with_three_spatial_axes), ..self }
    }

    /// There is none if the image is empty.
    fn of_columns(windows: &'a Windows, image: Raw<'a>, columns: Raw<'a>) -> Option<Self> {
        let [depth, height, _] = windows.axes;
        (!image.layout().is_empty()).then(|| {
            let columns = columns.split(2, depth.positions).split(3, height.positions);
            let columns =
                columns.split(1, image.shape()[1]).split(2, depth.kernel).split(3, height.kernel);
            Self::new(windows, image, columns.permute([0, 1, 5, 6, 7, 2, 3, 4]))
        })
    }

    /// The axes of the output, which is tensor `output`.
    fn items(&self, operation: Sliding, output: usize) -> Nest {
        let views = [self.image, self.positions, self.winners.unwrap_or(self.positions)];
        let planes = [1, 0].map(|axis| Run::along(&views, axis));
        let spatial = (0..3).rev().flat_map(|i| {
            let window = self.windows.axes[i];
            let pixel = |step: usize| stride(self.image, 2 + i).wrapping_mul(step as isize);
            let (mut run, mut taps) = (Run::along(&views, 2 + i).stepping(i, 1), Run::new(1, &[]));
            if output == IMAGE {
                run.strides[POSITIONS..].fill(0);
            } else if operation == Sliding::Unfold {
                run = Run::new(window.positions, &[pixel(window.stride), run.strides[POSITIONS]])
                    .stepping(i, window.stride);
                taps = Run::new(
                    window.kernel,
                    &[pixel(window.dilation), stride(self.positions, 5 + i)],
                )
                .stepping(i, window.dilation);
            } else {
                (run.len, run.strides[IMAGE]) = (window.positions, 0);
            }
            [run, taps]
        });
        Nest::sorted(spatial.chain(planes), output)
    }

    fn window(&self, axis: usize) -> Result<arguments::Window> {
        let window = self.windows.axes[axis];
        let Window { image, positions, kernel, pad_begin, pad_end, .. } = window;
        // A step that is never taken may be of any size.
        let step = if positions > 1 { window.stride } else { 1 };
        let dilation = if kernel > 1 { window.dilation } else { 1 };
        let padded = pad_begin + image + pad_end;
        count("pixels along an axis", padded + window.reach() + step + dilation)?;
        let counted = if matches!(self.divisor, Divisor::Padded) {
            [0, padded]
        } else {
            [pad_begin, pad_begin + image]
        };
        let has_taps = self.positions.layout().rank() > 5;
        Ok(arguments::Window {
            pixel_stride: stride(self.image, 2 + axis) as u64,
            position_stride: stride(self.positions, 2 + axis) as u64,
            tap_stride: if has_taps { stride(self.positions, 5 + axis) as u64 } else { 0 },
            winner_stride: self.winners.map_or(0, |winners| stride(winners, 2 + axis) as u64),
            image: image as u32,
            positions: positions as u32,
            kernel: kernel as u32,
            pad: pad_begin as u32,
            counted: counted.map(|end| end as u32),
            stride: Fast::new(step as u32),
            dilation: Fast::new(dilation as u32),
        })
    }

    fn check_sums(&self, operation: Sliding) -> Result<()> {
        let terms = |window: Window| match operation {
            Sliding::Maximum | Sliding::Unfold => 1,
            Sliding::Average => window.kernel.min(window.image),
            _ => window.kernel.min(window.positions),
        };
        match self.windows.axes.map(terms).into_iter().find(|&terms| terms > MOST_TERMS) {
            Some(terms) => {
                let expected =
                    "a window that is not too large for a GPU: at most 2^22 terms along an axis";
                Err(Error::new(ErrorKind::TooLarge, "kernel", expected, terms))
            }
            None => Ok(()),
        }
    }

    fn run(&self, device: &Cuda, operation: Sliding) -> Result<()> {
        let output = match operation {
            Sliding::AverageGradient | Sliding::MaximumGradient | Sliding::Fold => IMAGE,
            _ if !self.has_values => WINNERS,
            _ => POSITIONS,
        };
        self.check_sums(operation)?;
        let windows = [self.window(0)?, self.window(1)?, self.window(2)?];
        let values = if self.has_values { address(self.positions) } else { 0 };
        let mut tensors = [address(self.image), values, self.winners.map_or(0, address)];
        let mut origin = [0; 4];
        if operation == Sliding::Unfold {
            for (origin, window) in origin.iter_mut().zip(&windows) {
                *origin = window.pad.wrapping_neg();
                tensors[IMAGE] = tensors[IMAGE]
                    .wrapping_sub(window.pixel_stride.wrapping_mul(window.pad.into()));
            }
        }
        let kernel = Kernel::Sliding(operation, element(self.image.dtype()));
        self.items(operation, output).for_each_piece(device, &mut |items, start| {
            let moved = |i: usize| {
                if tensors[i] == 0 && i != IMAGE {
                    0
                } else {
                    tensors[i].wrapping_add(start.strides[i] as u64)
                }
            };
            let sliding = arguments::Sliding {
                items: items.index("elements")?,
                tensors: from_fn(moved),
                windows,
                divisor: if let Divisor::Fixed(divisor) = self.divisor {
                    divisor as f64
                } else {
                    0.0
                },
                origin: from_fn(|i| {
                    origin[i].wrapping_add(start.steps.get(i).map_or(0, |&step| step as u32))
                }),
            };
            device.launch(kernel, items.count().div_ceil(TEAM_THREADS as usize), &sliding)
        })
    }
}
