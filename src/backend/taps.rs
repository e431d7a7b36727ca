//! Sparse linear maps along one axis: what resizing, adaptive pooling and indexing have in common.
//!
//! A gradient is the transposed map, so it too is gathered, and its sums have a fixed order.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};

/// One term of an output.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tap {
    pub index: u64,
    pub weight: f64,
}

/// The taps of each output, on the host. Each index is below `inputs`.
pub(crate) struct Taps {
    inputs: usize,
    /// Where each output's taps start, and where the last one's end.
    starts: Vec<u64>,
    taps: Vec<Tap>,
}

/// A map, and the axis that it is applied to.
pub(crate) struct Stage {
    pub axis: usize,
    pub taps: Taps,
}

/// Makes room for `more` items without aborting.
fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    list.try_reserve(more).map_err(|_| Error::out_of_memory(more.saturating_mul(size_of::<T>())))
}

/// `len` zeros, or an error if there is no room.
pub(crate) fn zeros<T: Pod>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    reserve(&mut list, len)?;
    list.resize(len, T::zeroed());
    Ok(list)
}

impl Taps {
    /// A map in which `terms` gives each output's inputs and their weights. Weights of zero are left
    /// out, so that they meet no infinity.
    pub fn new<I: IntoIterator<Item = (usize, f64)>>(
        [inputs, outputs]: [usize; 2],
        mut terms: impl FnMut(usize) -> I,
    ) -> Result<Self> {
        let (mut starts, mut taps) = (zeros(outputs + 1)?, Vec::new());
        reserve(&mut taps, outputs)?;
        for (output, end) in starts[1..].iter_mut().enumerate() {
            for (index, weight) in terms(output).into_iter().filter(|it| it.1 != 0.0) {
                assert!(index < inputs);
                reserve(&mut taps, 1)?;
                taps.push(Tap { index: index as u64, weight });
            }
            *end = taps.len() as u64;
        }
        Ok(Self { inputs, starts, taps })
    }

    /// The map of the gradient. Each input's terms are in the order of their outputs.
    pub fn transposed(&self) -> Result<Self> {
        // A counting sort, in which each start serves first as the end of the list before it.
        let (mut starts, mut taps) = (zeros::<u64>(self.inputs + 2)?, zeros(self.taps.len())?);
        self.taps.iter().for_each(|tap| starts[tap.index as usize + 2] += 1);
        (2..starts.len()).for_each(|input| starts[input] += starts[input - 1]);
        for output in 0..self.outputs() {
            for tap in self.of(output) {
                let next = &mut starts[tap.index as usize + 1];
                taps[*next as usize] = Tap { index: output as u64, ..*tap };
                *next += 1;
            }
        }
        starts.pop();
        Ok(Self { inputs: self.outputs(), starts, taps })
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.starts.len() - 1
    }

    /// The starts and the taps, as a GPU takes them.
    pub fn lists(&self) -> (&[u64], &[Tap]) {
        (&self.starts, &self.taps)
    }

    #[inline(always)]
    pub fn of(&self, output: usize) -> &[Tap] {
        self.of_all(output..output + 1)
    }

    #[inline(always)]
    pub fn of_all(&self, outputs: Range<usize>) -> &[Tap] {
        &self.taps[self.starts[outputs.start] as usize..self.starts[outputs.end] as usize]
    }

    /// The inputs from the first that `outputs` take to the last.
    pub fn window(&self, outputs: Range<usize>) -> Range<usize> {
        let indices = self.of_all(outputs).iter().map(|tap| tap.index as usize);
        let (first, end) =
            indices.fold((usize::MAX, 0), |(first, end), it| (first.min(it), end.max(it + 1)));
        first.min(end)..end
    }

    /// How many of an output's `count` terms are added up apart, so that no sum grows long.
    #[inline(always)]
    pub fn part_len(count: usize) -> usize {
        if count <= 1 << 16 { 256 } else { count.isqrt() }
    }
}
