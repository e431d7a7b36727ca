//! A function from the bytes of one tensor to other bytes has 256 values, however it is spelled out.

use crate::backend::Activation;
use crate::element::DType;
use crate::graph::array::Array;
use crate::graph::op::Kind;
use crate::graph::trace::{Node, Trace, Traced};

/// The most operators that are followed for one table.
const MOST_NODES: usize = 32;

struct Tabulation {
    source: Option<Traced>,
    nodes_left: usize,
    /// Whether it is more than one step that vectors compute as fast as a table is read.
    is_long: bool,
}

/// Replaces a quantization, and the elementwise operators that lead to it, with a table.
pub(super) fn look_up(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind: Kind::Quantize, .. } = trace.nodes[y] else { return None };
    let mut found = Tabulation { source: None, nodes_left: MOST_NODES, is_long: false };
    let values = (y.len() > 256).then(|| found.apply(trace, y))??;
    let (table, source) =
        (trace.known(values)?.clone(), found.source.filter(|it| it.shape() == y.shape())?);
    found.is_long.then(|| trace.lower(Kind::LookUp(table.into()), &[source]).ok())?
}

impl Tabulation {
    /// The values of a node, if the source holds each byte in turn.
    fn apply(&mut self, trace: &mut Trace, value: Traced) -> Option<Traced> {
        let Node { kind, inputs, .. } = &trace.nodes[value];
        self.is_long |= match kind {
            Kind::Quantize => false,
            Kind::Map(_) | Kind::Chain(_) | Kind::LookUp(_) => true,
            Kind::Int8(step) if step.product.is_none() => {
                matches!(step.activation.map(Activation::<()>::of), Some(Activation::Function(_)))
            }
            _ => return None,
        };
        self.nodes_left = self.nodes_left.checked_sub(1)?;
        let (kind, mut inputs) = (kind.clone(), inputs.clone());
        for input in &mut inputs {
            *input = self.operand(trace, *input)?;
        }
        trace.lower(kind, &inputs).ok().filter(|it| it.shape() == [256])
    }

    fn operand(&mut self, trace: &mut Trace, value: Traced) -> Option<Traced> {
        if let Some(constant) = trace.known(value) {
            let one = trace.scalar(value.dtype(), constant.uniform()?).ok()?;
            return if value.len() == 1 { Some(one) } else { trace.expand(one, &[256]).ok() };
        }
        if !matches!(value.dtype(), DType::I8 | DType::U8)
            || matches!(trace.nodes[value].kind, Kind::LookUp(_))
        {
            return self.apply(trace, value);
        }
        (*self.source.get_or_insert(value) == value).then_some(())?;
        trace.constant(Array::from_bytes(value.dtype(), &[256], (0..=255).collect()).ok()?).ok()
    }
}
