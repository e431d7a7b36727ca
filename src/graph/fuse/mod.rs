//! Fusion: rules that replace several nodes of a trace with fewer that compute the same.
//!
//! A pass copies the nodes in order, and offers each to its rules until none applies.

mod activation;
mod attention;
mod chain;
mod norm;
mod pattern;
mod product;
mod quantized;
mod table;

use super::op::Kind;
use super::trace::{Node, Trace, Traced};
use super::view::View;
use crate::error::Result;

/// What a rule may spend on constants, such as a norm's weight times the factor after it.
const FOLDING_BUDGET: usize = 4 << 20;

/// Returns what stands for the value, if the rule applies. It may leave nodes that nothing uses.
type Rule = fn(&mut Trace, Traced) -> Option<Traced>;

/// The first pass finds operators that are spelled out. The second would hide their parts in chains.
const PASSES: [&[Rule]; 2] = [
    &[
        activation::spelled_out,
        norm::spelled_out,
        norm::regrouped,
        norm::affine,
        attention::spelled_out,
    ],
    &[
        product::linear,
        product::padding,
        product::epilogue,
        table::look_up,
        quantized::epilogue,
        norm::activation,
        chain::extend,
    ],
];

/// Returns the nodes that `results` need, fused if that is wanted, and the results among them.
/// A node that nothing needs has no uses.
pub(super) fn fuse(
    nodes: &[Node],
    results: &[Traced],
    fuses: bool,
) -> Result<(Vec<Node>, Vec<Traced>)> {
    if !fuses {
        return pass(nodes, results, &[]);
    }
    let (nodes, results) = pass(nodes, results, PASSES[0])?;
    pass(&nodes, &results, PASSES[1])
}

fn pass(nodes: &[Node], results: &[Traced], rules: &[Rule]) -> Result<(Vec<Node>, Vec<Traced>)> {
    let mut uses = vec![0; nodes.len()];
    results.iter().for_each(|result| uses[result.id] += 1);
    for node in nodes.iter().rev() {
        if uses[node.value.id] > 0 {
            node.inputs.iter().for_each(|input| uses[input.id] += 1);
        }
    }

    // A copy counts the uses that are still to be copied, so a rule can tell what only it reads.
    let (mut trace, mut copies, mut inputs) =
        (Trace::new(FOLDING_BUDGET, None), vec![0; nodes.len()], Vec::new());
    trace.nodes.reserve(uses.iter().filter(|&&count| count > 0).count() * 5 / 4);
    for node in nodes.iter().filter(|node| uses[node.value.id] > 0) {
        inputs.clear();
        inputs.extend(node.inputs.iter().map(|input| trace.nodes[copies[input.id]].value));
        trace.current.0 = node.origin;
        let mut value =
            trace.add_node(node.kind.clone(), &inputs, node.value.dtype(), node.value.shape)?;
        inputs.iter().for_each(|input| trace.nodes[input.id].uses -= 1);
        trace.nodes[value.id].uses += 1;
        while let Some(better) =
            rules.iter().filter(|_| !inputs.is_empty()).find_map(|&rule| trace.attempt(rule, value))
        {
            value = better;
        }
        trace.nodes[value.id].uses += uses[node.value.id] - 1;
        copies[node.value.id] = value.id;
    }
    let results = results.iter().map(|result| trace.nodes[copies[result.id]].value).collect();
    Ok((trace.nodes, results))
}

impl Trace<'_> {
    /// Offers a rule a value that has one use, and moves that use to what the rule returns.
    fn attempt(&mut self, rule: Rule, value: Traced) -> Option<Traced> {
        let first_new = self.nodes.len();
        let better = rule(self, value)
            .filter(|it| (it.dtype(), it.shape()) == (value.dtype(), value.shape()));
        if better.is_none() && self.nodes.len() == first_new {
            return None;
        }
        if let Some(better) = better {
            self.nodes[better.id].uses += 1;
            self.nodes[value.id].uses -= 1;
        }
        let mut unused =
            Vec::from_iter((first_new..self.nodes.len()).chain(better.map(|_| value.id)));
        while let Some(id) = unused.pop() {
            if self.nodes[id].uses == 0 {
                for input in std::mem::take(&mut self.nodes[id].inputs) {
                    self.nodes[input.id].uses -= 1;
                    unused.push(input.id);
                }
            }
        }
        better
    }

    /// The node of a value that nothing else reads, so that its work can move to its reader.
    fn sole(&self, value: Traced) -> Option<&Node> {
        Some(&self.nodes[value]).filter(|node| node.uses == 1)
    }

    /// Follows a value back through the permutes and reshapes that nothing else reads. Returns what
    /// they start from, and each of them with its input, the last first.
    fn behind_views(&self, mut value: Traced) -> (Traced, Vec<(View, Traced)>) {
        let mut views = Vec::new();
        while views.len() < 8
            && let Some(Node {
                kind: Kind::View(view @ (View::Permute(_) | View::Reshape(_))),
                inputs,
                ..
            }) = self.sole(value)
        {
            value = inputs[0];
            views.push((view.clone(), value));
        }
        (value, views)
    }

    /// Applies such views to another value.
    fn through_views(&mut self, value: Traced, views: Vec<(View, Traced)>) -> Option<Traced> {
        views
            .into_iter()
            .try_rfold(value, |value, (view, _)| self.lower(Kind::View(view), &[value]).ok())
    }
}
