//! `LSTM` and `GRU`. The inputs of all the steps are one packed product, and the steps are unrolled.

use monokern::graph::{Op, Trace, Traced, Value};
use monokern::{Binary, Clamp, Compare, Linear, MatMul, Nonlinearity, Relu, Sigmoid, Tanh};

use super::support::{full, invalid, with_scalar};
use crate::error::{Error, Result};
use crate::node::Node;

#[derive(Clone, Copy)]
enum Cell {
    /// With whether its forget gate is one less its input gate.
    Lstm(bool),
    /// With whether its reset gate comes after the product.
    Gru(bool),
}

/// One direction of a layer.
struct Direction<'a> {
    cell: Cell,
    size: usize,
    activations: &'a [Nonlinearity],
    clip: Option<f64>,
    recurrent: Traced,
    /// The recurrent bias of a GRU's candidate, or an LSTM's peepholes.
    extra: Option<Traced>,
}

pub fn lstm(node: &mut Node) -> Result<Vec<Value>> {
    let couples = node.flag("input_forget", false)?;
    node.operands::<3, 5>()?;
    layer(node, Cell::Lstm(couples), &["Sigmoid", "Tanh", "Tanh"])
}

/// ONNX Runtime's form, in floats. Its weights are transposed, and their scales and zero points come last.
pub fn quantized_lstm(node: &mut Node) -> Result<Vec<Value>> {
    let ([_, weight, recurrent], [.., w_scale, w_zero, r_scale, r_zero]) =
        node.operands::<3, 9>()?;
    node.inputs.truncate(8);
    for (index, integers, scale, zero) in
        [(1, weight, w_scale, w_zero), (2, recurrent, r_scale, r_zero)]
    {
        let (scale, zero) =
            scale.zip(zero).ok_or_else(|| Error::format("a scale or a zero point is missing"))?;
        node.inputs[index] =
            Some(node.derive([integers, scale, zero], |trace, [integers, scale, zero]| {
                // Each direction has one, or one for each gate's channel.
                let [scale, zero] = [scale, zero].map(|it| match *it.shape() {
                    [directions, channels] => trace.reshape(it, &[directions, 1, channels]),
                    _ => trace.reshape(it, &[it.len(), 1, 1]),
                });
                let reals = trace.apply(Op::dequantize(), &[integers, scale?, zero?])?;
                trace.apply(Op::permute(&[0, 2, 1]), &[reals])
            }));
    }
    lstm(node)
}

pub fn gru(node: &mut Node) -> Result<Vec<Value>> {
    let resets_after = node.flag("linear_before_reset", false)?;
    node.operands::<3, 3>()?;
    layer(node, Cell::Gru(resets_after), &["Sigmoid", "Tanh"])
}

fn layer(node: &mut Node, cell: Cell, defaults: &[&str]) -> Result<Vec<Value>> {
    let reversed: &'static [bool] = node.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    let (clip, declared, is_batch_first) =
        (node.float("clip")?, node.size("hidden_size")?, node.flag("layout", false)?);
    let names = node
        .texts("activations")?
        .unwrap_or_else(|| defaults.repeat(reversed.len()).into_iter().map(String::from).collect());
    if names.len() != defaults.len() * reversed.len() {
        return Err(Error::format(format_args!(
            "it takes {} activations for each direction",
            defaults.len()
        )));
    }
    let activations = Vec::from_iter(names.iter().map(|name| match name.to_lowercase().as_str() {
        "sigmoid" => Sigmoid::new().into(),
        "tanh" => Tanh::new().into(),
        "relu" => Relu::new().into(),
        _ => {
            node.lacks(format_args!("the activation {name}"));
            Nonlinearity::from(Relu::new())
        }
    }));
    let (gates, directions) = (if let Cell::Lstm(_) = cell { 4 } else { 3 }, reversed.len());

    let ([mut x, weight, _], [bias, ..]) = node.operands::<3, 5>()?;
    if is_batch_first {
        x = node.graph.apply(Op::permute(&[1, 0, 2]), &[x]);
    }
    let weight = node.derive([weight], move |trace, [weight]| match *weight.shape() {
        [own, rows, columns] if own == directions => {
            trace.reshape(weight, &[own * rows, columns]).and_then(|it| trace.transpose(it))
        }
        _ => invalid("W", format_args!("a matrix for each of {directions} directions"), weight),
    });
    let mut inputs = node.graph.apply(MatMul::new(), &[x, weight]);
    if let Some(bias) = bias {
        let bias = node.derive([bias], move |trace, [bias]| {
            let size = bias.len() / (2 * directions * gates);
            let bias = trace.reshape(bias, &[directions, 2 * gates * size])?;
            // A reset gate that comes after the product scales the candidate's recurrent bias too.
            let shared = (gates - usize::from(matches!(cell, Cell::Gru(true)))) * size;
            let (own, recurrent) = (
                trace.slice(bias, 1, 0..gates * size)?,
                trace.slice(bias, 1, gates * size..gates * size + shared)?,
            );
            let rest = full(trace, bias.dtype(), 0.0, &[directions, gates * size - shared])?;
            let sum = trace.concat(&[recurrent, rest], 1).and_then(|it| trace.add(own, it))?;
            trace.reshape(sum, &[sum.len()])
        });
        inputs = node.graph.apply(Binary::Add, &[inputs, bias]);
    }
    node.inputs.splice(..2, [Some(inputs)]);

    node.expand_several(
        gates - 1,
        move |trace, [inputs, recurrent], [bias, lengths, hidden, memory, peepholes]| {
            let (&[steps, batch, width], &[_, _, size]) = (inputs.shape(), recurrent.shape())
            else {
                return invalid("X", "three axes, as R has", [inputs, recurrent]);
            };
            if recurrent.shape() != [directions, gates * size, size]
                || width != directions * gates * size
                || declared.is_some_and(|it| it != size)
            {
                return invalid(
                    "R",
                    format_args!(
                        "{directions} matrices of {gates} gates of the hidden size, as W has"
                    ),
                    recurrent,
                );
            }
            let lengths = lengths.map(|it| trace.reshape(it, &[batch, 1])).transpose()?;
            let mut results = vec![Vec::new(); gates - 1];
            for (index, &is_reversed) in reversed.iter().enumerate() {
                let own = |trace: &mut Trace, all: Traced, shape: &[usize]| {
                    trace.slice(all, 0, index..index + 1).and_then(|it| trace.reshape(it, shape))
                };
                let extra = match cell {
                    Cell::Lstm(_) => peepholes.map(|it| own(trace, it, &[3, size])),
                    Cell::Gru(_) => bias.map(|it| {
                        own(trace, it, &[6 * size])
                            .and_then(|it| trace.slice(it, 0, 5 * size..6 * size))
                    }),
                };
                let activations = activations
                    .chunks(activations.len() / directions)
                    .nth(index)
                    .expect("each has some");
                let direction = Direction {
                    cell,
                    size,
                    activations,
                    clip,
                    recurrent: own(trace, recurrent, &[gates * size, size])?,
                    extra: extra.transpose()?,
                };
                let zeros = full(trace, inputs.dtype(), 0.0, &[batch, size])?;
                let mut initial = |state: Option<Traced>| match state {
                    Some(state) if is_batch_first => trace
                        .permute(state, &[1, 0, 2])
                        .and_then(|it| own(trace, it, &[batch, size])),
                    Some(state) => own(trace, state, &[batch, size]),
                    None => Ok(zeros),
                };
                let (mut state, mut outputs) = (
                    [initial(hidden)?, initial(memory)?],
                    vec![trace.expand(zeros, &[0, 1, batch, size])?],
                );
                let inputs =
                    trace.slice(inputs, 2, index * gates * size..(index + 1) * gates * size)?;
                for step in (0..steps).map(|step| if is_reversed { steps - 1 - step } else { step })
                {
                    let input = trace
                        .slice(inputs, 0, step..step + 1)
                        .and_then(|it| trace.reshape(it, &[batch, gates * size]))?;
                    let mut next = direction.step(trace, input, state)?;
                    let mut output = next[0];
                    if let Some(lengths) = lengths {
                        let is_within = with_scalar(trace, Compare::Gt, lengths, step as f64)?;
                        output = trace.select(is_within, output, zeros)?;
                        next = [
                            trace.select(is_within, next[0], state[0])?,
                            trace.select(is_within, next[1], state[1])?,
                        ];
                    }
                    state = next;
                    outputs.push(trace.reshape(output, &[1, 1, batch, size])?);
                }
                if is_reversed {
                    outputs.reverse();
                }
                results[0].push(trace.concat(&outputs, 0)?);
                for (list, last) in results[1..].iter_mut().zip(state) {
                    list.push(trace.reshape(last, &[1, batch, size])?);
                }
            }
            let joined = |(index, parts): (usize, &Vec<Traced>)| {
                let (axis, order) =
                    if index == 0 { (1, &[2, 0, 1, 3][..]) } else { (0, &[1, 0, 2][..]) };
                trace
                    .concat(parts, axis)
                    .and_then(|it| if is_batch_first { trace.permute(it, order) } else { Ok(it) })
            };
            results.iter().enumerate().map(joined).collect()
        },
    )
}

impl Direction<'_> {
    /// The hidden state and an LSTM's memory after one step, given what the input adds to the gates.
    fn step(
        &self,
        trace: &mut Trace,
        input: Traced,
        [hidden, memory]: [Traced; 2],
    ) -> monokern::Result<[Traced; 2]> {
        let size = self.size;
        let gates = |trace: &mut Trace, x: Traced, first: usize, end: usize| {
            trace.slice(x, 1, first * size..end * size)
        };
        let product = |trace: &mut Trace, x: Traced, first: usize, end: usize| {
            trace
                .slice(self.recurrent, 0, first * size..end * size)
                .and_then(|weight| trace.apply(Linear::new(), &[x, weight]))
        };
        match self.cell {
            // Its gates are those of the input, the output, forgetting, and the candidate.
            Cell::Lstm(couples) => {
                let sums = product(trace, hidden, 0, 4).and_then(|it| trace.add(it, input))?;
                let together =
                    gates(trace, sums, 0, 3).and_then(|it| self.activate(trace, 0, it))?;
                let gate = |trace: &mut Trace, index: usize, memory: Traced| {
                    let Some(peepholes) = self.extra else {
                        return gates(trace, together, index, index + 1);
                    };
                    let peep = trace
                        .slice(peepholes, 0, index..index + 1)
                        .and_then(|it| trace.mul(it, memory))?;
                    gates(trace, sums, index, index + 1)
                        .and_then(|it| trace.add(it, peep))
                        .and_then(|it| self.activate(trace, 0, it))
                };
                let admit = gate(trace, 0, memory)?;
                let keep = if couples {
                    trace.scalar(admit.dtype(), 1.0).and_then(|one| trace.sub(one, admit))?
                } else {
                    gate(trace, 2, memory)?
                };
                let kept = trace.mul(keep, memory)?;
                let candidate =
                    gates(trace, sums, 3, 4).and_then(|it| self.activate(trace, 1, it))?;
                let memory = trace.mul(candidate, admit).and_then(|it| trace.add(it, kept))?;
                let (show, shown) =
                    (gate(trace, 1, memory)?, trace.apply(self.activations[2], &[memory])?);
                Ok([trace.mul(shown, show)?, memory])
            }
            // Its gates are those of the update, the reset, and the candidate.
            Cell::Gru(resets_after) => {
                let (first, last) = (gates(trace, input, 0, 2)?, gates(trace, input, 2, 3)?);
                let together = product(trace, hidden, 0, 2)
                    .and_then(|it| trace.add(it, first))
                    .and_then(|it| self.activate(trace, 0, it))?;
                let (update, reset) =
                    (gates(trace, together, 0, 1)?, gates(trace, together, 1, 2)?);
                let recurrent = if resets_after {
                    let plain = product(trace, hidden, 2, 3)?;
                    self.extra
                        .map_or(Ok(plain), |bias| trace.add(plain, bias))
                        .and_then(|it| trace.mul(it, reset))?
                } else {
                    trace.mul(reset, hidden).and_then(|it| product(trace, it, 2, 3))?
                };
                let candidate =
                    trace.add(recurrent, last).and_then(|it| self.activate(trace, 1, it))?;
                let towards_old =
                    trace.sub(hidden, candidate).and_then(|it| trace.mul(it, update))?;
                Ok([trace.add(towards_old, candidate)?, memory])
            }
        }
    }

    fn activate(&self, trace: &mut Trace, which: usize, x: Traced) -> monokern::Result<Traced> {
        let x =
            self.clip.map_or(Ok(x), |clip| trace.apply(Clamp::new().min(-clip).max(clip), &[x]))?;
        trace.apply(self.activations[which], &[x])
    }
}
