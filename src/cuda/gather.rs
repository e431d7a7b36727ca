//! The gather engine. Each stage is a launch, and what passes between stages has the type of sums.

use bytemuck::cast_slice;
use monokern_ptx::{Kernel, TEAM_THREADS, arguments};

use super::Cuda;
use super::nest::{Nest, Run, address, count, element, stride};
use crate::backend::{Stage, Taps, Temporary};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{Layout, Raw, RawMut};

pub(super) fn run(device: &Cuda, stages: &[Stage], x: Raw, y: RawMut) -> Result<()> {
    let (last, earlier) = stages.split_last().expect("there is a stage");
    let (dtype, mut shape, mut staged) = (y.dtype(), x.shape().to_vec(), None::<Temporary<Cuda>>);
    for stage in earlier {
        shape[stage.axis] = stage.taps.outputs();
        let layout = Layout::dense_in_order(&shape, y.layout().memory_order());
        let next = Temporary::new(device, dtype.accumulator(), layout)?;
        launch(device, (stage, dtype), [next.raw(), staged.as_ref().map_or(x, Temporary::raw)])?;
        staged = Some(next);
    }
    launch(device, (last, dtype), [y.as_raw(), staged.as_ref().map_or(x, Temporary::raw)])
}

/// `views` are the output and the input.
fn launch(
    device: &Cuda,
    (Stage { axis, taps }, dtype): (&Stage, DType),
    views: [Raw; 2],
) -> Result<()> {
    let upload = |words: &[i64]| {
        let mut copy = Temporary::new(device, DType::I64, Layout::dense(&[words.len()]))?;
        device.upload(Raw::flat(words), copy.raw_mut()).map(|()| copy)
    };
    let (starts, list) = (upload(cast_slice(taps.lists().0))?, upload(cast_slice(taps.lists().1))?);
    let longest = (0..taps.outputs()).map(|output| taps.of(output).len()).max().unwrap_or(0);
    count("elements along an axis", taps.outputs())?;
    let run = |other: usize| match other == *axis {
        true => Run::new(taps.outputs(), &[stride(views[0], other)]).stepping(0, 1),
        false => Run::along(&views, other),
    };
    Nest::sorted((0..views[0].shape().len()).rev().map(run), 0).for_each_piece(
        device,
        &mut |items, start| {
            let gather = arguments::Gather {
                items: items.index("elements")?,
                tensors: [0, 1].map(|i| address(views[i]).wrapping_add(start.strides[i] as u64)),
                are_wide: views.map(|view| (view.dtype() != dtype).into()),
                stride: stride(views[1], *axis) as u64,
                starts: address(starts.raw()) + 8 * start.steps[0] as u64,
                taps: address(list.raw()),
                part_len: Taps::part_len(longest) as u64,
            };
            device.launch(
                Kernel::Gather(element(dtype)),
                items.count().div_ceil(TEAM_THREADS as usize),
                &gather,
            )
        },
    )
}
