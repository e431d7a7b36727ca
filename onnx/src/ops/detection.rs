//! `NonMaxSuppression`, on the host.

use monokern::graph::Value;

use super::support::{compute, full, invalid, read_one, with_room};
use crate::error::Result;
use crate::node::Node;

pub fn non_max_suppression(node: &mut Node) -> Result<Vec<Value>> {
    let is_centred = node.flag("center_point_box", false)?;
    node.expand(move |trace, [boxes, scores], [most, overlap, least]| {
        let (&[batch, count, 4], &[samples, classes, scored]) = (boxes.shape(), scores.shape())
        else {
            return invalid(
                "boxes",
                "(batch, boxes, 4), and scores of (batch, classes, boxes)",
                [boxes, scores],
            );
        };
        if [samples, scored] != [batch, count] {
            return invalid("scores", format_args!("the batch and the boxes of {boxes:?}"), scores);
        }
        let most =
            most.map_or(Ok(0), |it| read_one::<i64>(trace, it))?.clamp(0, count as i64) as usize;
        let mut threshold = |given: Option<_>, default| {
            given
                .map_or_else(|| full(trace, boxes.dtype(), default, &[]), Ok)
                .and_then(|it| trace.reshape(it, &[]))
        };
        let inputs =
            [boxes, scores, threshold(overlap, 0.0)?, threshold(least, f64::NEG_INFINITY)?];

        // The first row has the number of those that follow it.
        let shape = [1 + batch * classes * most, 3];
        let rows = compute(
            trace,
            ("NonMaxSuppression", &shape),
            inputs,
            move |[boxes, scores, overlap, least]: [&[f32]; 4], y: &mut [i64]| {
                let (mut candidates, mut end) = (with_room(count)?, 3);
                for (list, scores) in scores.chunks(count.max(1)).enumerate() {
                    let corners = |index: usize| {
                        corners(&boxes[(list / classes * count + index) * 4..][..4], is_centred)
                    };
                    candidates.extend((0..count).filter(|&it| scores[it] > least[0]));
                    // Adding zero makes the two zeros a tie.
                    let score = |index: usize| scores[index] + 0.0;
                    candidates
                        .sort_unstable_by(|&a, &b| score(b).total_cmp(&score(a)).then(a.cmp(&b)));
                    let start = end;
                    for index in candidates.drain(..) {
                        let mut kept = y[start..end].chunks(3).map(|row| corners(row[2] as usize));
                        if kept.len() < most
                            && !kept.any(|other| overlap_share(corners(index), other) > overlap[0])
                        {
                            y[end..end + 3].copy_from_slice(
                                &[list / classes, list % classes, index].map(|it| it as i64),
                            );
                            end += 3;
                        }
                    }
                }
                y[0] = end as i64 / 3 - 1;
                Ok(())
            },
        )?;
        let found = trace.slice(rows, 0, 0..1).and_then(|it| trace.slice(it, 1, 0..1))?;
        let found = read_one::<i64>(trace, found)? as usize;
        trace.slice(rows, 0, 1..1 + found)
    })
}

/// The two ends of a box along each axis.
fn corners(numbers: &[f32], is_centred: bool) -> [[f32; 2]; 2] {
    [0, 1].map(|axis| match (numbers[axis], numbers[axis + 2]) {
        (centre, size) if is_centred => [centre - size / 2.0, centre + size / 2.0],
        (a, b) => [a.min(b), a.max(b)],
    })
}

/// The area of the intersection of two boxes, over that of their union.
fn overlap_share(a: [[f32; 2]; 2], b: [[f32; 2]; 2]) -> f32 {
    let area =
        |ends: [[f32; 2]; 2]| ends.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared = area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    shared / (area(a) + area(b) - shared)
}
