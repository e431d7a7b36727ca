//! The copies in which either side is an integer or a `bool`.

use monokern_ptx::arguments::Cast;
use monokern_ptx::{CAST_BLOCK, Kernel, Storable};

use super::Cuda;
use super::nest::{Nest, Run, address};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::Raw;

/// `views` are the destination and the source.
pub(super) fn cast(device: &Cuda, views: [Raw; 2]) -> Result<()> {
    let axes = (0..views[0].shape().len()).rev().map(|axis| Run::along(&views, axis));
    Nest::sorted(axes, 0).for_each_piece(device, &mut |piece, start| {
        let cast = Cast {
            elements: piece.index("elements")?,
            tensors: [0, 1].map(|i| address(views[i]).wrapping_add(start.strides[i] as u64)),
            types: views.map(|view| storable(view.dtype()) as u32),
        };
        device.launch(Kernel::Cast, piece.count().div_ceil(CAST_BLOCK as usize), &cast)
    })
}

fn storable(dtype: DType) -> Storable {
    match dtype {
        DType::F16 => Storable::F16,
        DType::Bf16 => Storable::Bf16,
        DType::F32 => Storable::F32,
        DType::F64 => Storable::F64,
        DType::Bool => Storable::Bool,
        DType::I8 => Storable::I8,
        DType::U8 => Storable::U8,
        DType::I32 => Storable::I32,
        DType::I64 => Storable::I64,
    }
}
