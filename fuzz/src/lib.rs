//! What the targets draw from the fuzzer's bytes. Zeros, and running out, give the plainest choice.

use arbitrary::{Result, Unstructured};
use monokern::Conv;

/// The most elements that a tensor has or spans.
pub const MAX_LEN: usize = isize::MAX as usize / 8;

/// A tensor with more elements than this, or a longer span, would slow the fuzzer.
pub const AFFORDABLE: usize = 1 << 13;

/// True once in `times`.
pub fn rarely(u: &mut Unstructured, times: u8) -> Result<bool> {
    Ok(u.int_in_range(1..=times)? == times)
}

/// Zero, a small number, or one beside a power of two or beside a fraction of [`MAX_LEN`].
pub fn extreme(u: &mut Unstructured) -> Result<usize> {
    let near = match u.int_in_range(0..=3)? {
        0 => return u.int_in_range(0..=9),
        1 => 1 << u.int_in_range(0..=usize::BITS - 1)?,
        2 => MAX_LEN / u.int_in_range(1..=16)?,
        _ => usize::MAX,
    };
    Ok(near.wrapping_add_signed(*u.choose(&[0, -1, 1])?))
}

/// A number from `least` to `most`, or now and then an [`extreme`] one.
pub fn mostly(u: &mut Unstructured, least: usize, most: usize) -> Result<usize> {
    if rarely(u, 16)? { extreme(u) } else { u.int_in_range(least..=most) }
}

/// `count` results of `draw`.
pub fn several<'a, T>(
    u: &mut Unstructured<'a>,
    count: usize,
    mut draw: impl FnMut(&mut Unstructured<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..count).map(|_| draw(u)).collect()
}

/// The numbers below `count` in any order.
pub fn permutation(u: &mut Unstructured, count: usize) -> Result<Vec<usize>> {
    let mut left = Vec::from_iter(0..count);
    several(u, count, |u| Ok(left.remove(u.choose_index(left.len())?)))
}

/// Strides that nest the axes in any order, some with gaps and some reversed.
pub fn scattered(u: &mut Unstructured, shape: &[usize]) -> Result<Vec<isize>> {
    let (mut strides, mut next) = (vec![0; shape.len()], 1isize);
    for axis in permutation(u, shape.len())? {
        let step = next.wrapping_add(*u.choose(&[0, 0, 0, 1])?);
        strides[axis] = step.wrapping_mul(*u.choose(&[1, 1, 1, -1])?);
        next = step.wrapping_mul(shape[axis] as isize);
    }
    Ok(strides)
}

/// The options of a convolution, and shapes that agree with its groups. Any may be [`extreme`].
#[derive(Debug)]
pub struct LooseConv {
    /// Whether it is transposed.
    pub transposed: bool,
    /// Its number of groups.
    pub groups: usize,
    /// The stride, dilation, padding before and after, and output padding.
    pub per_axis: [Vec<usize>; 5],
    /// The shape of the input.
    pub x: Vec<usize>,
    /// The shape of the weight.
    pub weight: Vec<usize>,
}

impl LooseConv {
    /// One with one to three spatial axes.
    pub fn draw(u: &mut Unstructured) -> Result<Self> {
        let (axes, transposed) = (u.int_in_range(1..=3)?, u.arbitrary()?);
        let mut each = |least, most| several(u, axes, |u| mostly(u, least, most));
        let extra = usize::from(transposed);
        let per_axis = [each(1, 3)?, each(1, 2)?, each(0, 2)?, each(0, 2)?, each(0, extra)?];
        let (image, kernel) = (each(3, 9)?, each(1, 3)?);
        let (batch, groups) = (mostly(u, 1, 2)?, mostly(u, 1, 3)?);
        let (inputs, outputs) = (mostly(u, 1, 9)?, mostly(u, 1, 9)?);
        let [channels, filters] = [inputs, outputs].map(|count| count.saturating_mul(groups));
        let outer = if transposed { [channels, outputs] } else { [filters, inputs] };
        let (x, weight) = ([&[batch, channels], &*image].concat(), [&outer, &*kernel].concat());
        Ok(Self { transposed, groups, per_axis, x, weight })
    }

    /// Its descriptor.
    pub fn conv(&self) -> Conv {
        let [stride, dilation, begin, end, extra] = self.per_axis.each_ref().map(Vec::as_slice);
        let conv = Conv::new().transposed(self.transposed).groups(self.groups).stride(stride);
        conv.dilation(dilation).asymmetric_padding(begin, end).output_padding(extra)
    }
}
