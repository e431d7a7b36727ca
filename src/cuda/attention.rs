//! Fused attention: a launch for each result.

use std::array::from_fn;

use monokern_ptx::arguments::{Attention, Divisor, Matrices};
use monokern_ptx::{ATTENDED_COLUMNS, Attending, Kernel, TEAM_THREADS};

use super::Cuda;
use super::nest::{address, count, element, stride};
use crate::backend::{AttentionBackward, RawAttention};
use crate::error::Result;
use crate::lower::volume;
use crate::tensor::{Raw, RawMut};

pub(super) fn forward(
    device: &Cuda,
    job: &RawAttention,
    statistics: Option<RawMut>,
    y: RawMut,
) -> Result<()> {
    let statistics = statistics.as_ref().map(|it| matrices(it.as_raw())).unwrap_or_default();
    launch(
        device,
        Attending::Forward,
        (job, with_output(Attention { statistics, ..describe(job)? }, y.as_raw())?),
    )
}

pub(super) fn backward(
    device: &Cuda,
    job: &AttentionBackward,
    gradients: [RawMut; 3],
) -> Result<()> {
    let [statistics, y, dy] = [job.statistics, job.y, job.dy].map(matrices);
    let shared = Attention { statistics, y, dy, ..describe(&job.forward)? };
    // Each may be too large, and then none is written.
    let [query, key, value] = gradients.each_ref().map(|it| with_output(shared, it.as_raw()));
    let results = [
        (Attending::QueryGradient, query?),
        (Attending::KeyGradient, key?),
        (Attending::ValueGradient, value?),
    ];
    results
        .into_iter()
        .try_for_each(|(result, arguments)| launch(device, result, (&job.forward, arguments)))
}

/// An axis with one index may be indexed as if it had more.
fn matrices(view: Raw) -> Matrices {
    Matrices {
        address: address(view),
        strides: from_fn(|axis| if view.shape()[axis] > 1 { stride(view, axis) as u64 } else { 0 }),
    }
}

fn describe(job: &RawAttention) -> Result<Attention> {
    let [query, key, value] = [job.query, job.key, job.value].map(matrices);
    let [mask, bias] = [job.mask, job.bias].map(|it| it.map(matrices).unwrap_or_default());
    let len = |view: Raw, axis: usize| count("elements along an axis", view.shape()[axis]);
    let (lens, widths) =
        ([len(job.query, 3)?, len(job.key, 3)?], [len(job.key, 4)?, len(job.value, 4)?, 0]);
    let (scale, is_causal, sharers) = (job.scale, job.is_causal.into(), len(job.query, 2)?);
    Ok(Attention {
        query,
        key,
        value,
        mask,
        bias,
        scale,
        is_causal,
        sharers,
        lens,
        widths,
        ..Attention::default()
    })
}

fn with_output(mut attention: Attention, output: Raw) -> Result<Attention> {
    let &[batch, heads, sharers, rows, columns] = output.shape() else {
        unreachable!("it has five axes")
    };
    // A row with no columns still has statistics.
    let digits = [columns.div_ceil(ATTENDED_COLUMNS as usize).max(1), rows, sharers, heads];
    attention.warps = count("rows", volume([batch, volume(digits)]))?;
    attention.digits = digits.map(|len| Divisor::new(len.max(1) as u32));
    (attention.output, attention.widths[2]) = (matrices(output), columns as u32);
    Ok(attention)
}

fn launch(
    device: &Cuda,
    result: Attending,
    (job, arguments): (&RawAttention, Attention),
) -> Result<()> {
    let blocks = arguments.warps.div_ceil(TEAM_THREADS / 32) as usize;
    device.launch(Kernel::Attention(result, element(job.query.dtype())), blocks, &arguments)
}
