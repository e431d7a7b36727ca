//! Batch norm, with its per-channel buffers on the heap.

use super::staging::StagingBuffer;
use super::zeros;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Along, Formula, KernelTable, Real, Sum};
use crate::element::{DType, Element};
use crate::error::Result;
use crate::op::{BatchNorm, RawGrads};
use crate::tensor::{HostBuffer, Layout, Raw, RawMut};

/// How a batch norm was declared.
#[derive(Clone, Copy, Debug)]
pub struct NormOptions {
    pub(crate) norm: BatchNorm,
    pub(crate) training: bool,
}

pub(crate) struct FixedNorm {
    options: NormOptions,
    dtype: DType,
    matrices: Matrices,
    x: StagingBuffer,
    dy: StagingBuffer,
    output: StagingBuffer,
    /// Holds a [`Channels`].
    channels: HostBuffer,
}

impl FixedNorm {
    /// A layer whose weight and running variance are ones, and bias and running mean zeros.
    pub fn new(options: NormOptions, shape: &[usize], dtype: DType) -> Result<Self> {
        let matrices = Matrices::new(CpuInfo::current()?.kernels, shape);
        with_real!(dtype, |A| {
            let staging = || StagingBuffer::new::<A>(shape.iter().product(), dtype);
            let mut channels = zeros::<A>(CHANNEL_BUFFERS.saturating_mul(shape[1]))?;
            let Channels { weight, running_var, .. } = Channels::<A>::of(&mut channels);
            weight.fill(1.0);
            running_var.fill(1.0);
            let (x, dy, output) = (staging()?, staging()?, staging()?);
            Ok(Self { options, dtype, matrices, x, dy, output, channels })
        })
    }

    pub fn set_weights(&mut self, weight: Option<Raw>, bias: Option<Raw>) {
        with_real!(self.dtype, |A| {
            let channels = Channels::<A>::of(&mut self.channels);
            for (given, values, default) in
                [(weight, channels.weight, 1.0), (bias, channels.bias, 0.0)]
            {
                match given {
                    Some(given) => self.matrices.kernels.copy(given, RawMut::flat(values)),
                    None => values.fill(default),
                }
            }
        });
    }

    pub fn set_running(&mut self, mean: Raw, var: Raw) {
        with_real!(self.dtype, |A| {
            let channels = Channels::<A>::of(&mut self.channels);
            self.matrices.kernels.copy(mean, RawMut::flat(channels.running_mean));
            self.matrices.kernels.copy(var, RawMut::flat(channels.running_var));
        });
    }

    /// The running mean and variance, whose type is `A`.
    pub fn running<A: Element>(&self) -> [&[A]; 2] {
        let all = self.channels.elements::<A>();
        let len = all.len() / CHANNEL_BUFFERS;
        [&all[..len], &all[len..2 * len]]
    }

    pub fn forward(&mut self, x: &Raw, y: RawMut) {
        with_real!(self.dtype, |A| self.forward_in::<A>(x, y));
    }

    pub fn backward(&mut self, x: &Raw, dy: &Raw, grads: RawGrads, dx: Option<RawMut>) {
        with_real!(self.dtype, |A| self.backward_in::<A>(x, dy, grads, dx));
    }

    fn forward_in<A: Real>(&mut self, x: &Raw, y: RawMut) {
        let Self { options, matrices, .. } = *self;
        let (x, mut c) = (self.x.read(matrices.kernels, x), Channels::<A>::of(&mut self.channels));
        c.find_statistics(options, &matrices, x);
        if options.training {
            let (momentum, count) = (options.norm.momentum, matrices.count);
            let blend =
                |old: A, new: f64| A::narrow(old.widen() * (1.0 - momentum) + new * momentum);
            for i in 0..c.mean.len() {
                c.running_mean[i] = blend(c.running_mean[i], c.mean[i].widen());
                c.running_var[i] =
                    blend(c.running_var[i], c.var[i].widen() * count / (count - 1.0));
            }
        }
        self.output.write(matrices.kernels, y, |y| {
            matrices.map(Formula::Normalize, [x; 2], [c.mean, c.scale, c.bias, c.bias], y);
        });
    }

    fn backward_in<A: Real>(&mut self, x: &Raw, dy: &Raw, grads: RawGrads, dx: Option<RawMut>) {
        let Self { options, matrices, .. } = *self;
        let (kernels, mut c) = (matrices.kernels, Channels::<A>::of(&mut self.channels));
        let (x, dy) = (self.x.read(kernels, x), self.dy.read(kernels, dy));
        c.find_statistics(options, &matrices, x);
        let [dbias, dweight] = c.sums;
        matrices.reduce(Sum::Correlation, [dy, x], c.mean, [dbias, dweight]);
        dweight.iter_mut().zip(&*c.invstd).for_each(|(sum, &invstd)| *sum = *sum * invstd);
        for (values, target) in [(&*dweight, grads.weight), (&*dbias, grads.bias)] {
            if let Some(target) = target {
                kernels.update(Raw::flat(values), target, grads.update);
            }
        }
        let Some(dx) = dx else { return };
        let (slope, shift) = (dweight, dbias);
        if !options.training {
            shift.fill(A::zero());
            let coefficients = [&*shift, c.scale, shift, shift];
            return self.output.write(kernels, dx, |dx| {
                matrices.map(Formula::Normalize, [dy; 2], coefficients, dx);
            });
        }
        for i in 0..c.scale.len() {
            let factor = -c.scale[i].widen() / matrices.count;
            slope[i] = A::narrow(factor * slope[i].widen() * c.invstd[i].widen());
            shift[i] = A::narrow(factor * shift[i].widen());
        }
        self.output.write(kernels, dx, |dx| {
            matrices.map(Formula::NormGradient, [dy, x], [c.mean, c.scale, slope, shift], dx);
        });
    }
}

const CHANNEL_BUFFERS: usize = 10;

/// Everything that has a value for each channel.
struct Channels<'a, A> {
    running_mean: &'a mut [A],
    running_var: &'a mut [A],
    weight: &'a mut [A],
    bias: &'a mut [A],
    mean: &'a mut [A],
    var: &'a mut [A],
    invstd: &'a mut [A],
    /// `weight × invstd`
    scale: &'a mut [A],
    sums: [&'a mut [A]; 2],
}

impl<'a, A: Real> Channels<'a, A> {
    fn of(buffer: &'a mut HostBuffer) -> Self {
        let all = buffer.elements_mut::<A>();
        let mut chunks = all.chunks_mut(all.len() / CHANNEL_BUFFERS);
        let mut next = || chunks.next().expect("there is a buffer for each field");
        Self {
            running_mean: next(),
            running_var: next(),
            weight: next(),
            bias: next(),
            mean: next(),
            var: next(),
            invstd: next(),
            scale: next(),
            sums: [next(), next()],
        }
    }

    /// Sets `mean`, `var`, `invstd` and `scale`.
    fn find_statistics(&mut self, options: NormOptions, matrices: &Matrices, x: &[A]) {
        if options.training {
            // The first pass finds the mean roughly, and the second sums about it.
            self.mean.fill(A::zero());
            self.recentre(matrices, x);
            self.recentre(matrices, x);
        } else {
            self.mean.copy_from_slice(self.running_mean);
            self.var.copy_from_slice(self.running_var);
        }
        for i in 0..self.mean.len() {
            self.invstd[i] = A::narrow((self.var[i].widen() + options.norm.eps).sqrt().recip());
            self.scale[i] = self.weight[i] * self.invstd[i];
        }
    }

    /// Estimates the mean and the variance from sums about the last estimate of the mean.
    fn recentre(&mut self, matrices: &Matrices, x: &[A]) {
        let [offsets, squares] = &mut self.sums;
        matrices.reduce(Sum::Moments, [x; 2], self.mean, [offsets, squares]);
        for i in 0..self.mean.len() {
            let offset = offsets[i].widen() / matrices.count;
            let var = squares[i].widen() / matrices.count - offset * offset;
            self.mean[i] = A::narrow(self.mean[i].widen() + offset);
            // Rounding can leave it just below zero.
            self.var[i] = A::narrow(if var < 0.0 { 0.0 } else { var });
        }
    }
}

/// A row-major tensor as equal matrices of channels and pixels.
#[derive(Clone, Copy)]
struct Matrices {
    kernels: &'static KernelTable,
    along: Along,
    shape: [usize; 2],
    /// The values in each channel.
    count: f64,
}

impl Matrices {
    fn new(kernels: &'static KernelTable, x: &[usize]) -> Self {
        let (along, shape) = match x[2..].iter().product() {
            1 => (Along::Columns, [x[0], x[1]]),
            pixels => (Along::Rows, [x[1], pixels]),
        };
        Self { kernels, along, shape, count: (x.iter().product::<usize>() / x[1]) as f64 }
    }

    fn len(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    fn pairs<'a, A: Real>(&self, [a, b]: [&'a [A]; 2]) -> impl Iterator<Item = [Raw<'a>; 2]> {
        let layout = Layout::dense(&self.shape);
        let pairs = a.chunks(self.len()).zip(b.chunks(self.len()));
        pairs.map(move |(a, b)| [Raw::of(a, layout), Raw::of(b, layout)])
    }

    fn reduce<A: Real>(&self, sum: Sum, inputs: [&[A]; 2], centres: &[A], sums: [&mut [A]; 2]) {
        let [first, second] = sums;
        first.fill(A::zero());
        second.fill(A::zero());
        for pair in self.pairs(inputs) {
            A::table(self.kernels).reduce(sum, self.along, pair, centres, [first, second]);
        }
    }

    fn map<A: Real>(&self, formula: Formula, inputs: [&[A]; 2], p: [&[A]; 4], output: &mut [A]) {
        for (pair, output) in self.pairs(inputs).zip(output.chunks_mut(self.len())) {
            let output = RawMut::dense(output, &self.shape);
            A::table(self.kernels).map(formula, self.along, pair.map(Some), p, output);
        }
    }
}
