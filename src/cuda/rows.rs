//! Formulas that reduce each row, and then map it.

use std::array::from_fn;

use monokern_ptx::arguments::{self, MAX_TENSORS};
use monokern_ptx::{Kernel, TEAM_THREADS};

use super::Cuda;
use super::nest::{Nest, Run, address, element, stride};
use crate::backend::{Fusion, RowJob, ScalarOrTensor};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

/// A longer row gets a whole block, and a shorter one a warp or less.
const LONGEST_FOR_A_WARP: usize = 1024;

pub(super) fn run(
    device: &Cuda,
    job: RowJob,
    fusion: Fusion,
    output: Option<RawMut>,
) -> Result<()> {
    let (output, x) = (output.as_ref().map(RawMut::as_raw), job.x());
    let mut elements: [_; MAX_TENSORS] =
        from_fn(|i| if i == 0 { output } else { job.operands[i - 1].tensor() });
    let addends = [fusion.residual.map(|_| x), fusion.residual, None, None];
    if fusion.residual.is_some() {
        elements[1] = fusion.sum.as_ref().map(RawMut::as_raw).or(output);
    }
    let leader = output.unwrap_or(x);
    let ([a, b], [c, d]) = (
        job.given.map(ScalarOrTensor::tensor),
        job.saved.each_ref().map(|it| it.as_ref().map(RawMut::as_raw)),
    );
    let nest = |views: [Option<Raw>; MAX_TENSORS], in_row: bool| {
        let axes =
            leader.layout().memory_order().rev().filter(|&axis| (axis >= job.axis) == in_row);
        let strides = |axis: usize| views.map(|view| view.map_or(0, |view| stride(view, axis)));
        Nest::from_iter(axes.map(|axis| Run::new(leader.shape()[axis], &strides(axis))))
    };
    let (rows, columns) = (nest(elements, false), nest(elements, true));
    let lanes = match columns.count() {
        len @ ..=LONGEST_FOR_A_WARP => len.next_power_of_two().min(32) as u32,
        _ => TEAM_THREADS,
    };
    let arguments = arguments::Rows {
        rows: rows.index("rows")?,
        columns: columns.index("elements in a row")?,
        tensors: elements.map(|view| view.map_or(0, address)),
        scalars: job.operands.map(ScalarOrTensor::scalar),
        value_rows: nest([a, b, c, d], false).index("rows")?,
        values: [a, b, c, d].map(|view| view.map_or(0, address)),
        given: job.given.map(ScalarOrTensor::scalar),
        lanes,
        shift: lanes.ilog2(),
        addends: [0, 1].map(|i| addends[i].map_or(0, address)),
        addend_axes: [
            nest(addends, false).index("rows")?,
            nest(addends, true).index("elements in a row")?,
        ],
        activation: fusion.activation.map(Into::into).unwrap_or_default(),
    };
    let blocks = rows.count().div_ceil((TEAM_THREADS / lanes) as usize);
    device.launch(Kernel::Rows(job.formula, element(x.dtype())), blocks, &arguments)
}
