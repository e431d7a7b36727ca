//! Builds a graph from a model's messages, and lists all that is lacking for it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use monokern::graph::{Graph, Subgraph, Value};
use rten_onnx::onnx::{GraphProto, ModelProto, NodeProto, ValueInfoProto};

use crate::error::{Error, Result};
use crate::model::Info;
use crate::node::Node;
use crate::ops::{self, Quantized};
use crate::port::Port;
use crate::table::Table;
use crate::tensor::Tensors;

/// The versions of ONNX's own operators that this crate knows. Where an operator had another form
/// before 11, that shows in attributes that are lacking.
const OPSETS: RangeInclusive<i64> = 1..=29;

pub struct Imported {
    pub info: Info,
    pub graph: Graph,
    pub outputs: Vec<Value>,
}

struct Importer {
    info: Info,
    tensors: Tensors,
    lacks: BTreeSet<String>,
    /// The values by name, for each graph from the outermost to the one that is being read.
    scopes: Vec<HashMap<String, Binding>>,
    /// The outermost graph's tensors that stay in their files. They have no values.
    tables: HashMap<String, Arc<Table>>,
}

/// What a name stands for.
#[derive(Clone, Copy)]
enum Binding {
    Value(Value),
    /// A dequantized tensor, whose real numbers are made only once something needs them. A product
    /// can do without.
    Dequantized(Quantized, Option<Value>),
}

fn is_standard(domain: &Option<String>) -> bool {
    matches!(domain.as_deref(), None | Some("" | "ai.onnx"))
}

pub fn import(model: ModelProto, tensors: Tensors) -> Result<Imported> {
    let proto = model
        .graph
        .ok_or_else(|| Error::format("it is empty, or in another format: it has no graph"))?;
    if proto.output.is_empty() {
        return Err(Error::format("its graph has no outputs"));
    }
    if model.opset_import.is_empty() {
        return Err(Error::format("it is cut short: it names no opset"));
    }
    let opset =
        model.opset_import.iter().find(|it| is_standard(&it.domain)).and_then(|it| it.version);
    let metadata = model.metadata_props.into_iter().filter_map(|it| it.key.zip(it.value)).collect();
    let info = Info { opset: opset.unwrap_or(*OPSETS.end()), metadata, ..Info::default() };
    let (mut importer, mut graph) = (
        Importer {
            info,
            tensors,
            lacks: BTreeSet::new(),
            scopes: Vec::new(),
            tables: HashMap::new(),
        },
        Graph::new(),
    );
    if !OPSETS.contains(&importer.info.opset) {
        let (opset, last) = (importer.info.opset, OPSETS.end());
        importer.lacks.insert(format!("opset {opset} (the newest that it has is {last})"));
    }
    let outputs = importer.graph(&mut graph, proto)?;
    Ok(Imported {
        info: Info { lacks: importer.lacks.into_iter().collect(), ..importer.info },
        graph,
        outputs,
    })
}

impl Importer {
    /// Notes what is lacking, so that the import can go on to find the rest.
    fn noting<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(Error::Unsupported(lacks)) => {
                self.lacks.extend(lacks);
                Ok(None)
            }
            _ => outcome.map(Some),
        }
    }

    fn graph(&mut self, graph: &mut Graph, proto: GraphProto) -> Result<Vec<Value>> {
        self.scopes.push(HashMap::new());
        let needed_whole = (self.scopes.len() == 1)
            .then(|| needed_whole(&proto.node, proto.input.iter().chain(&proto.output)));
        for tensor in proto.initializer {
            if let Some(name) = tensor
                .name
                .as_ref()
                .filter(|name| needed_whole.as_ref().is_some_and(|it| !it.contains(name.as_str())))
                && let Some(table) = self.tensors.table(&tensor)?
            {
                self.tables.insert(name.clone(), Arc::new(table));
                continue;
            }
            let (name, array) =
                (tensor.name.clone().unwrap_or_default(), self.tensors.array(tensor));
            let value = match self.noting(array)? {
                Some(array) => graph.constant(array),
                // A model that lacks something is never run, so any value can stand in.
                None => graph.input(),
            };
            self.define(name, Binding::Value(value))?;
        }
        // Older models list their weights among the inputs.
        let is_weight = |input: &&ValueInfoProto| {
            self.scopes
                .last()
                .is_some_and(|it| it.contains_key(input.name.as_deref().unwrap_or("")))
        };
        let inputs = self.ports(Vec::from_iter(proto.input.iter().filter(|it| !is_weight(it))))?;
        inputs
            .iter()
            .try_for_each(|port| self.define(port.name.clone(), Binding::Value(graph.input())))?;
        for node in sorted(proto.node)? {
            self.node(graph, node)?;
        }
        let outputs = self.ports(&proto.output)?;
        let values = outputs.iter().map(|port| self.value(graph, &port.name)).collect();
        self.scopes.pop();
        if self.scopes.is_empty() {
            (self.info.inputs, self.info.outputs) = (inputs, outputs);
        }
        values
    }

    fn ports<'a>(
        &mut self,
        infos: impl IntoIterator<Item = &'a ValueInfoProto>,
    ) -> Result<Vec<Port>> {
        infos
            .into_iter()
            .map(Port::new)
            .map(|(port, outcome)| self.noting(outcome).map(|_| port))
            .collect()
    }

    fn node(&mut self, graph: &mut Graph, mut proto: NodeProto) -> Result<()> {
        let operator = match proto.op_type.unwrap_or_default() {
            operator if is_standard(&proto.domain) => operator,
            operator => format!("{}.{operator}", proto.domain.unwrap_or_default()),
        };
        *self.info.operators.entry(operator.clone()).or_default() += 1;
        let name = proto.name.as_ref().filter(|it| !it.is_empty()).or(proto.output.first());
        let label = format!("{operator} {}", name.map_or("", String::as_str));
        graph.set_label(&label);
        if let ([table, indices], [output], 1) =
            (&proto.input[..], &proto.output[..], self.scopes.len())
            && let Some(table) = self.tables.get(table)
        {
            let (table, indices) = (Arc::clone(table), self.value(graph, indices)?);
            return self.define(output.clone(), Binding::Value(table.gather(graph, indices)[0]));
        }
        let quantized = match (operator.as_str(), &proto.input[..]) {
            ("Conv" | "MatMul" | "Gemm", [a, b, ..]) => {
                match [a, b].map(|it| self.binding(it).ok().copied()) {
                    [Some(Binding::Dequantized(a, _)), Some(Binding::Dequantized(b, _))] => {
                        Some([a, b])
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        let input =
            |(index, name): (usize, &String)| match quantized.as_ref().and_then(|it| it.get(index))
            {
                Some(operand) => Ok(Some(operand.integers)),
                None => (!name.is_empty()).then(|| self.value(graph, name)).transpose(),
            };
        let inputs = proto.input.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let mut dequantized = None;
        let outputs =
            proto.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut bodies = Vec::from_iter(
            proto.attribute.extract_if(.., |it| it.g.is_some()).filter_map(|it| it.name.zip(it.g)),
        );

        let results = match (operator.as_str(), &inputs[..], ops::find(&operator)) {
            ("If", &[Some(condition)], _) if proto.attribute.is_empty() => {
                self.branch(graph, condition, bodies)
            }
            ("Scan", ..) if self.info.opset >= 9 && bodies.len() == 1 => {
                let (body, captured) = self.body(graph, bodies.remove(0).1)?;
                let node = Node::new(
                    graph,
                    &mut self.tensors,
                    (&operator, self.info.opset),
                    proto.attribute,
                    (inputs, outputs),
                );
                node.translate(|node| ops::scan(node, body, &captured))
            }
            (_, _, Some(translate)) if bodies.is_empty() => Node::new(
                graph,
                &mut self.tensors,
                (&operator, self.info.opset),
                proto.attribute,
                (inputs, outputs),
            )
            .translate(|node| match quantized {
                Some(operands) => ops::dequantized(node, &operator, operands),
                None if operator.ends_with("DequantizeLinear") => {
                    Ok(vec![dequantized.insert(Quantized::of(node)?).integers])
                }
                None => translate(node),
            }),
            _ => {
                // What its own graphs lack is listed too.
                bodies.into_iter().try_for_each(|(_, body)| self.graph(graph, body).map(drop))?;
                Err(Error::lacks(format_args!("the operator {operator}")))
            }
        };
        let results = self.noting(results).map_err(|error| match error {
            Error::Format(message) => Error::format(format_args!("{label}: {message}")),
            error => error,
        })?;
        let binding =
            |value| dequantized.map_or(Binding::Value(value), |it| Binding::Dequantized(it, None));
        let results = results.unwrap_or_else(|| vec![graph.input(); outputs]);
        if results.len() != outputs {
            return Err(Error::format(format_args!(
                "{label} has {outputs} outputs, where it gives {}",
                results.len()
            )));
        }
        proto
            .output
            .into_iter()
            .zip(results)
            .filter(|(name, _)| !name.is_empty())
            .try_for_each(|(name, value)| self.define(name, binding(value)))
    }

    fn branch(
        &mut self,
        graph: &mut Graph,
        condition: Value,
        mut bodies: Vec<(String, GraphProto)>,
    ) -> Result<Vec<Value>> {
        graph.branch(condition, |graph, holds| {
            let name = if holds { "then_branch" } else { "else_branch" };
            let index = bodies.iter().position(|(own, body)| own == name && body.input.is_empty());
            let index = index.ok_or_else(|| {
                Error::format(format_args!("it has no `{name}` that takes no inputs"))
            })?;
            self.graph(graph, bodies.swap_remove(index).1)
        })
    }

    /// The body of a loop. Its first inputs are the values that it captures, which it returns too.
    fn body(&mut self, outer: &mut Graph, proto: GraphProto) -> Result<(Subgraph, Vec<Value>)> {
        let (mut graph, mut scope, mut captured) = (Graph::new(), HashMap::new(), Vec::new());
        for name in captures(&proto).into_iter().filter(|name| !name.is_empty()) {
            let value = self.value(outer, name)?;
            let own = outer.known(value).map(|array| graph.constant(array.clone()));
            captured.extend(own.is_none().then_some(value));
            scope.insert(name.to_owned(), Binding::Value(own.unwrap_or_else(|| graph.input())));
        }
        self.scopes.push(scope);
        let outputs = self.graph(&mut graph, proto)?;
        self.scopes.pop();
        Ok((graph.into_subgraph(&outputs)?, captured))
    }

    fn define(&mut self, name: String, binding: Binding) -> Result<()> {
        let scope = self.scopes.last_mut().expect("a graph is being read");
        if scope.contains_key(&name) {
            return Err(Error::format(format_args!("{name:?} is defined twice")));
        }
        scope.insert(name, binding);
        Ok(())
    }

    fn binding(&mut self, name: &str) -> Result<&mut Binding> {
        let found = self.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(name));
        found.ok_or_else(|| Error::format(format_args!("{name:?} is used, and never defined")))
    }

    fn value(&mut self, graph: &mut Graph, name: &str) -> Result<Value> {
        let is_own = self.scopes.last().is_some_and(|scope| scope.contains_key(name));
        Ok(match self.binding(name)? {
            Binding::Value(value) | Binding::Dequantized(_, Some(value)) => *value,
            Binding::Dequantized(quantized, kept) => {
                let reals = quantized.reals(graph);
                // What one side of a branch computes, nothing outside it can use.
                *kept = (is_own || graph.known(reals).is_some()).then_some(reals);
                reals
            }
        })
    }
}

/// The names that a node reads, with those that its own graphs capture.
fn reads(node: &NodeProto) -> impl Iterator<Item = &str> {
    let bodies = node.attribute.iter().filter_map(|it| it.g.as_ref());
    node.input.iter().map(String::as_str).chain(bodies.flat_map(captures))
}

/// The names that are `ports`, or that some node needs more of than rows.
fn needed_whole<'a>(
    nodes: &'a [NodeProto],
    ports: impl Iterator<Item = &'a ValueInfoProto>,
) -> HashSet<&'a str> {
    let takes_rows = |node: &NodeProto| {
        let is_plain = node.attribute.iter().all(|it| {
            it.name.as_deref() == Some("axis") && it.i.unwrap_or(0) == 0 && it.g.is_none()
        });
        node.op_type.as_deref() == Some("Gather")
            && is_standard(&node.domain)
            && [node.input.len(), node.output.len()] == [2, 1]
            && is_plain
    };
    let read = nodes.iter().flat_map(|node| reads(node).skip(usize::from(takes_rows(node))));
    read.chain(ports.filter_map(|it| it.name.as_deref())).collect()
}

/// The names that a graph reads from those around it.
fn captures(body: &GraphProto) -> BTreeSet<&str> {
    let own = body
        .initializer
        .iter()
        .map(|it| &it.name)
        .chain(body.input.iter().map(|it| &it.name))
        .flatten();
    let own = BTreeSet::from_iter(
        own.chain(body.node.iter().flat_map(|it| &it.output)).map(String::as_str),
    );
    let outputs = body.output.iter().filter_map(|it| it.name.as_deref());
    outputs.chain(body.node.iter().flat_map(reads)).filter(|name| !own.contains(name)).collect()
}

/// The nodes, each after those that it reads. They keep their order if it is so, as the format demands.
fn sorted(nodes: Vec<NodeProto>) -> Result<Vec<NodeProto>> {
    let outputs = nodes
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.output.iter().map(move |name| (name.as_str(), index)));
    let producers: HashMap<_, _> = outputs.filter(|(name, _)| !name.is_empty()).collect();
    // A node is entered, and is then done once all that it reads is.
    let (mut is_entered, mut is_done, mut order) =
        (vec![false; nodes.len()], vec![false; nodes.len()], Vec::new());
    let mut pending = Vec::from_iter((0..nodes.len()).rev());
    while let Some(&index) = pending.last() {
        if std::mem::replace(&mut is_entered[index], true) {
            order.extend(pending.pop().filter(|_| !std::mem::replace(&mut is_done[index], true)));
            continue;
        }
        for (name, &producer) in
            reads(&nodes[index]).filter_map(|name| Some((name, producers.get(name)?)))
        {
            if is_entered[producer] && !is_done[producer] {
                return Err(Error::format(format_args!(
                    "it has a cycle: {name:?} depends on itself"
                )));
            }
            pending.extend((!is_done[producer]).then_some(producer));
        }
    }
    let mut nodes = Vec::from_iter(nodes.into_iter().map(Some));
    Ok(order.into_iter().filter_map(|index| nodes[index].take()).collect())
}
