//! `Scan`, whose steps are unrolled.

use monokern::graph::{Subgraph, Trace, Traced, Value};

use super::support::{axis, full, invalid};
use crate::error::{Error, Result};
use crate::node::Node;

/// For each of `count` sequences, its axis and whether it goes backwards.
fn sequences(node: &mut Node, names: [&str; 2], count: usize) -> Result<Vec<(i64, bool)>> {
    let [axes, directions] =
        names.map(|name| node.ints(name).map(|it| it.unwrap_or(vec![0; count])));
    let (axes, directions) = (axes?, directions?);
    if [axes.len(), directions.len()] != [count; 2] {
        return Err(Error::format(format_args!(
            "its attributes {names:?} must have {count} entries each"
        )));
    }
    Ok(axes.into_iter().zip(directions.into_iter().map(|it| it != 0)).collect())
}

/// The `body` takes the `captured` values, the state, and an element of each input sequence. It gives
/// the next state, and an element of each output sequence.
pub fn scan(node: &mut Node, body: Subgraph, captured: &[Value]) -> Result<Vec<Value>> {
    let (inputs, scanned, outputs) =
        (node.variadic()?, node.required("num_scan_inputs", Node::size)?, node.outputs);
    let states =
        inputs.len().checked_sub(scanned).filter(|&states| scanned > 0 && states <= outputs);
    let states = states.ok_or_else(|| {
        Error::format("it must scan some of its inputs, and give the others back")
    })?;
    let sources = sequences(node, ["scan_input_axes", "scan_input_directions"], scanned)?;
    let targets =
        sequences(node, ["scan_output_axes", "scan_output_directions"], outputs - states)?;
    let first = captured.len();

    Ok(node.graph.expand(&[captured, &inputs].concat(), outputs, move |trace, inputs| {
        let (mut arguments, mut lists) = (inputs.to_vec(), vec![Vec::new(); targets.len()]);
        let sequences = inputs[first + states..].iter().zip(&sources);
        let sequences = sequences
            .map(|(&x, &(at, is_reversed))| Ok((x, axis(at, x.rank())?, is_reversed)))
            .collect::<monokern::Result<Vec<_>>>()?;
        let steps = sequences[0].0.shape()[sequences[0].1];
        // With no steps, one on zeros shows the shapes of the outputs.
        for step in 0..steps.max(1) {
            for (argument, &(x, axis, is_reversed)) in
                arguments[first + states..].iter_mut().zip(&sequences)
            {
                let shape = [&x.shape()[..axis], &x.shape()[axis + 1..]].concat();
                *argument = match x.shape()[axis] {
                    len if len != steps => {
                        return invalid("scan_inputs", format_args!("{steps} steps in each"), x);
                    }
                    0 => full(trace, x.dtype(), 0.0, &shape)?,
                    _ => {
                        let index = if is_reversed { steps - 1 - step } else { step };
                        trace
                            .slice(x, axis, index..index + 1)
                            .and_then(|it| trace.reshape(it, &shape))?
                    }
                };
            }
            let results = trace.call(&body, &arguments)?;
            if results.len() != outputs {
                return invalid("body", format_args!("{outputs} outputs"), results.len());
            }
            if steps > 0 {
                arguments[first..first + states].copy_from_slice(&results[..states]);
            }
            lists
                .iter_mut()
                .zip(&results[states..])
                .for_each(|(list, &element)| list.push(element));
        }
        let stacked =
            lists.iter().zip(&targets).map(|(list, &target)| stack(trace, list, target, steps));
        arguments[first..first + states].iter().copied().map(Ok).chain(stacked).collect()
    }))
}

/// The first `steps` elements along a new axis.
fn stack(
    trace: &mut Trace,
    elements: &[Traced],
    (at, is_reversed): (i64, bool),
    steps: usize,
) -> monokern::Result<Traced> {
    let axis = axis(at, elements[0].rank() + 1)?;
    let mut shape = elements[0].shape().to_vec();
    shape.insert(axis, 1);
    let mut parts = elements
        .iter()
        .map(|&it| trace.reshape(it, &shape))
        .collect::<monokern::Result<Vec<_>>>()?;
    if is_reversed {
        parts.reverse();
    }
    trace.concat(&parts, axis).and_then(|it| trace.slice(it, axis, 0..steps))
}
