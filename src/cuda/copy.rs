//! Copies between layouts and element types.

use monokern_ptx::arguments::Transpose;
use monokern_ptx::{Kernel, TRANSPOSED_TILE};

use super::Cuda;
use super::cast::cast;
use super::elementwise::Coefficients;
use super::nest::{MAX_COUNT, Nest, address, element};
use super::team::channels_and_pixels;
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

const TILE: usize = TRANSPOSED_TILE as usize;
/// Along a shorter axis, the cache gathers a plain copy's accesses better than a tile would.
const SHORTEST: usize = TILE / 4;

pub(super) fn copy(device: &Cuda, source: Raw, destination: RawMut) -> Result<()> {
    let views = [destination.as_raw(), source];
    match views.map(|view| view.dtype()) {
        // A copy within one type only moves bits, which the faster kernels of a float do.
        [DType::I32, DType::I32] => copy_floats(device, views.map(|view| view.bits_as(DType::F32))),
        [DType::I64, DType::I64] => copy_floats(device, views.map(|view| view.bits_as(DType::F64))),
        [to, from] if to.is_float() && from.is_float() => copy_floats(device, views),
        _ => cast(device, views),
    }
}

/// `views` are the destination and the source.
fn copy_floats(device: &Cuda, views: [Raw; 2]) -> Result<()> {
    let [to, from] = views.map(|view| element(view.dtype()));
    let [_, axes] = channels_and_pixels(&views, |_| false);
    let moves = |&i: &usize| axes[i].strides[1] != 0;
    let fastest = (0..axes.len()).filter(moves).min_by_key(|&i| axes[i].strides[1].unsigned_abs());
    let is_long = |i: usize| (SHORTEST..=MAX_COUNT).contains(&axes[i].len);
    let Some(fastest) = fastest.filter(|&i| i > 0 && is_long(0) && is_long(i)) else {
        let kernel = |width| Kernel::Copy(from, to, width);
        return device.elementwise(kernel, from.max(to), &views, Coefficients::default());
    };

    let square = [axes[0], axes[fastest]];
    let others = (1..axes.len()).filter(|&i| i != fastest).map(|i| axes[i]);
    let tiles =
        Nest::from_iter((0..2).map(|i| square[i].stepping(i, 1).step_by(TILE)).chain(others));
    let transpose = Transpose {
        tiles: tiles.index("tiles")?,
        tensors: views.map(address),
        strides: [0, 1].map(|tensor| square.map(|run| run.strides[tensor] as u64)),
        lens: square.map(|run| run.len as u32),
    };
    device.launch(Kernel::Transpose(from, to), tiles.count(), &transpose)
}
