//! One node, as the function that translates its operator sees it.

use std::array::from_fn;
use std::fmt::Display;

use monokern::DType;
use monokern::graph::{Array, Graph, Op, Trace, Traced, Value};
use rten_onnx::onnx::{AttributeProto, AttributeType};

use crate::error::{Error, Result};
use crate::tensor::{self, Tensors};

/// Adds a node's operators to the graph, and returns its outputs.
pub type Translate = fn(&mut Node) -> Result<Vec<Value>>;

/// Reading an attribute takes it. Any that is left afterwards is one that this crate lacks.
pub struct Node<'a> {
    pub graph: &'a mut Graph,
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
    /// How many outputs it has, up to the last that has a name.
    pub outputs: usize,
    tensors: &'a mut Tensors,
    operator: &'a str,
    attributes: Vec<AttributeProto>,
    lacks: Vec<String>,
}

impl<'a> Node<'a> {
    pub fn new(
        graph: &'a mut Graph,
        tensors: &'a mut Tensors,
        (operator, opset): (&'a str, i64),
        attributes: Vec<AttributeProto>,
        (inputs, outputs): (Vec<Option<Value>>, usize),
    ) -> Self {
        Self { graph, opset, inputs, outputs, tensors, operator, attributes, lacks: Vec::new() }
    }

    pub fn translate(
        mut self,
        translate: impl FnOnce(&mut Node) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let results = translate(&mut self);
        // One that has failed may not have come to all its attributes.
        let left = self
            .attributes
            .iter()
            .filter(|_| results.is_ok())
            .map(|it| it.name.as_deref().unwrap_or(""));
        self.lacks.extend(left.map(|name| format!("the attribute `{name}` of {}", self.operator)));
        match results {
            Err(Error::Unsupported(lacks)) => Err(Error::Unsupported([self.lacks, lacks].concat())),
            _ if !self.lacks.is_empty() => Err(Error::Unsupported(self.lacks)),
            _ => results,
        }
    }

    /// Notes that this crate lacks the operator in this form.
    pub fn lacks(&mut self, form: impl Display) {
        self.lacks.push(format!("{} with {form}", self.operator));
    }

    fn take(&mut self, name: &str, kind: AttributeType) -> Result<Option<AttributeProto>> {
        let index = self.attributes.iter().position(|it| it.name.as_deref() == Some(name));
        match index.map(|index| self.attributes.swap_remove(index)) {
            Some(attribute) if attribute.r#type != Some(kind) => {
                Err(Error::format(format_args!("its attribute `{name}` has the wrong type")))
            }
            attribute => Ok(attribute),
        }
    }

    /// Looks at an attribute, and leaves it.
    pub fn peek(&self, name: &str) -> Option<&AttributeProto> {
        self.attributes.iter().find(|it| it.name.as_deref() == Some(name))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, AttributeType::INT)?.map(|it| it.i.unwrap_or(0)))
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f64>> {
        Ok(self.take(name, AttributeType::FLOAT)?.map(|it| it.f.unwrap_or(0.0).into()))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.take(name, AttributeType::STRING)?.map(|it| it.s.unwrap_or_default()))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.take(name, AttributeType::INTS)?.map(|it| it.ints))
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.take(name, AttributeType::FLOATS)?.map(|it| it.floats))
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        Ok(self.take(name, AttributeType::STRINGS)?.map(|it| it.strings))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Array>> {
        self.take(name, AttributeType::TENSOR)?
            .map(|it| self.tensors.array(it.t.unwrap_or_default()))
            .transpose()
    }

    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.int(name)?.map(tensor::dtype).transpose()
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |it| it != 0))
    }

    /// An integer that is not negative.
    pub fn size(&mut self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.map(|it| not_negative(name, it)).transpose()
    }

    /// A list of those.
    pub fn sizes(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        self.ints(name)?
            .map(|all| all.into_iter().map(|it| not_negative(name, it)).collect())
            .transpose()
    }

    /// An attribute that the node must have, given the method that reads its kind.
    pub fn required<T>(
        &mut self,
        name: &str,
        read: fn(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?
            .ok_or_else(|| Error::format(format_args!("its attribute `{name}` is missing")))
    }

    /// What a string names among `choices`, of which the first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)?.filter(|it| !it.is_empty()) else {
            return Ok(choices[0].1);
        };
        let found = choices.iter().find(|(choice, _)| *choice == text);
        if found.is_none() {
            self.lacks(format_args!("{name} = {text:?}"));
        }
        Ok(found.unwrap_or(&choices[0]).1)
    }

    /// Makes a list of integers the input at `index`, as later versions of the operator have it.
    pub fn attribute_as_input(&mut self, name: &str, index: usize) -> Result<()> {
        if let Some(list) = self.ints(name)? {
            self.inputs.resize(self.inputs.len().max(index + 1), None);
            self.inputs[index] =
                Some(self.graph.constant(Array::from_slice(&list, &[list.len()])?));
        }
        Ok(())
    }

    /// Its `R` required inputs, and the `O` optional ones after them.
    pub fn operands<const R: usize, const O: usize>(
        &self,
    ) -> Result<([Value; R], [Option<Value>; O])> {
        let required =
            self.inputs.get(..R).and_then(|it| it.iter().copied().collect::<Option<Vec<_>>>());
        let Some(required) =
            required.filter(|_| self.inputs.iter().skip(R + O).all(Option::is_none))
        else {
            let given = self.inputs.iter().flatten().count();
            return Err(Error::format(format_args!(
                "it takes {R} inputs and {O} optional ones, and has {given}"
            )));
        };
        Ok((from_fn(|i| required[i]), from_fn(|i| self.inputs.get(R + i).copied().flatten())))
    }

    /// Its inputs, of which there may be any number but none.
    pub fn variadic(&self) -> Result<Vec<Value>> {
        let inputs =
            self.inputs.iter().copied().collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
        inputs.ok_or_else(|| Error::format("an input is missing"))
    }

    /// Translates it as one operator on its `R` inputs.
    pub fn apply<const R: usize>(&mut self, op: impl Into<Op>) -> Result<Vec<Value>> {
        let (inputs, []) = self.operands::<R, 0>()?;
        Ok(vec![self.graph.apply(op, &inputs)])
    }

    /// Translates it once the types and the shapes of its inputs are known.
    pub fn expand<const R: usize, const O: usize>(
        &mut self,
        expansion: impl Fn(&mut Trace, [Traced; R], [Option<Traced>; O]) -> monokern::Result<Traced>
        + Send
        + Sync
        + 'static,
    ) -> Result<Vec<Value>> {
        self.expand_several(1, move |trace, required, optional| {
            Ok(vec![expansion(trace, required, optional)?])
        })
    }

    /// The same for one that has up to `most` outputs. The expansion may give more than the node has.
    pub fn expand_several<const R: usize, const O: usize>(
        &mut self,
        most: usize,
        expansion: impl Fn(
            &mut Trace,
            [Traced; R],
            [Option<Traced>; O],
        ) -> monokern::Result<Vec<Traced>>
        + Send
        + Sync
        + 'static,
    ) -> Result<Vec<Value>> {
        let ((required, optional), outputs) = (self.operands::<R, O>()?, self.outputs.min(most));
        let inputs = Vec::from_iter(required.into_iter().chain(optional.into_iter().flatten()));
        Ok(self.graph.expand(&inputs, outputs, move |trace, inputs| {
            let mut rest = inputs[R..].iter().copied();
            let mut results = expansion(
                trace,
                from_fn(|i| inputs[i]),
                optional.map(|it| it.and_then(|_| rest.next())),
            )?;
            results.truncate(outputs);
            Ok(results)
        }))
    }

    /// Adds an operator on values of its own, once their types and shapes are known.
    pub fn derive<const N: usize>(
        &mut self,
        inputs: [Value; N],
        expansion: impl Fn(&mut Trace, [Traced; N]) -> monokern::Result<Traced> + Send + Sync + 'static,
    ) -> Value {
        derive(self.graph, inputs, expansion)
    }
}

/// [`Node::derive`], where there is no node.
pub fn derive<const N: usize>(
    graph: &mut Graph,
    inputs: [Value; N],
    expansion: impl Fn(&mut Trace, [Traced; N]) -> monokern::Result<Traced> + Send + Sync + 'static,
) -> Value {
    graph.expand(&inputs, 1, move |trace, inputs| {
        Ok(vec![expansion(trace, from_fn(|i| inputs[i]))?])
    })[0]
}

fn not_negative(name: &str, value: i64) -> Result<usize> {
    value.try_into().map_err(|_| Error::format(format_args!("its attribute `{name}` is negative")))
}
