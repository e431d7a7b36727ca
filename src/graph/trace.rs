//! A graph whose shapes are known, in which whatever follows from shapes and constants is folded.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use super::array::Array;
use super::function::Function;
use super::infer::Shape;
use super::op::{Kind, Op};
use super::placement::Place;
use super::view::View;
use super::{host, infer, kernel};
use crate::backend::Activation;
use crate::const_error::ConstError;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{BatchNorm, Binary, Unary, check_shape, resolve_axis};
use crate::tensor::{Layout, Raw};

/// The most nodes that a trace has, with the values of the graphs that it goes through.
const MOST_WORK: usize = 1 << 21;
/// The cost of folding that is always worth paying, which covers the arithmetic on shapes.
const FREE: usize = 1 << 10;

/// A value in a [`Trace`]. Its type and its shape are known.
#[derive(Clone, Copy, PartialEq)]
pub struct Traced {
    pub(super) id: usize,
    dtype: DType,
    pub(super) shape: Shape,
}

impl Traced {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.shape.lens()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for Traced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of shape {:?}", self.dtype, self.shape())
    }
}

pub(super) struct Node {
    pub kind: Kind,
    pub inputs: Vec<Traced>,
    pub value: Traced,
    /// How many inputs of other nodes it is. Fusion counts the results of a stage too.
    pub uses: u32,
    /// How many values of the graph it stands for that are still to be used.
    pub holders: u32,
    /// The node of the graph that it comes from.
    pub origin: usize,
}

/// Computes the nodes so far, when a trace needs elements that only a run can give.
pub(super) trait Runner {
    /// Returns the elements of `wanted`, and where each of `kept` is left.
    fn run(
        &mut self,
        nodes: &[Node],
        wanted: Traced,
        kept: &[Traced],
    ) -> Result<(Array, Vec<Place>)>;
}

/// The operators of a graph, for one set of input shapes. A function that is given to
/// [`Graph::expand`](super::Graph::expand) adds to it.
pub struct Trace<'a> {
    pub(super) nodes: Vec<Node>,
    /// The graph's node that is being traced, and the first node that it has added here.
    pub(super) current: (usize, usize),
    /// What folding may still cost: about the bytes that it writes, and a share of those it reads.
    pub(super) budget: usize,
    pub(super) work: usize,
    runner: Option<&'a mut dyn Runner>,
}

impl Index<Traced> for Vec<Node> {
    type Output = Node;

    fn index(&self, value: Traced) -> &Node {
        &self[value.id]
    }
}

impl<'a> Trace<'a> {
    pub(super) fn new(budget: usize, runner: Option<&'a mut dyn Runner>) -> Self {
        Self { nodes: Vec::new(), current: (0, 0), budget, work: 0, runner }
    }

    /// Adds a constant.
    pub fn constant(&mut self, array: impl Into<Arc<Array>>) -> Result<Traced> {
        let array = array.into();
        let (dtype, shape) = (array.dtype(), Shape::new(array.shape())?);
        self.add_node(Kind::Constant(array), &[], dtype, shape)
    }

    /// Adds an operator, and returns its result.
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[Traced]) -> Result<Traced> {
        inputs.iter().try_for_each(|&input| self.check(input))?;
        self.lower(op.into().0, inputs)
    }

    /// The elements of a value, if they follow from shapes and constants.
    pub fn known(&self, value: Traced) -> Option<&Array> {
        match &self.nodes.get(value.id).filter(|node| node.value == value)?.kind {
            Kind::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// The elements of any value.
    ///
    /// If they are not [known](Self::known), the graph runs up to here, and nothing is fused across
    /// this point. What follows is compiled again for each value that turns up, so read little.
    pub fn read(&mut self, value: Traced) -> Result<Array> {
        if let Some(array) = self.known(value) {
            return Ok(array.clone());
        }
        let wanted = self.apply(Op(Kind::View(View::Dense)), &[value])?;
        let Some(runner) = &mut self.runner else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "value",
                "a constant",
                "one that takes a run",
            ));
        };
        let is_computed = |node: &Node| !matches!(node.kind, Kind::Constant(_) | Kind::Gone);
        let is_needed = |node: &Node| node.holders > 0 || node.value.id >= self.current.1;
        let kept = self.nodes.iter().filter(|node| is_computed(node) && is_needed(node));
        let kept = Vec::from_iter(kept.map(|node| node.value));
        let (elements, places) = runner.run(&self.nodes, wanted, &kept)?;
        for node in self.nodes.iter_mut().filter(|node| is_computed(node)) {
            (node.kind, node.inputs) = (Kind::Gone, Vec::new());
        }
        for (value, place) in kept.iter().zip(places) {
            self.nodes[value.id].kind = Kind::Stored(Box::new(place));
        }
        // From here on it is known, so reading it again is free.
        self.nodes[value.id].kind = Kind::Constant(elements.clone().into());
        Ok(elements)
    }

    /// Refuses a value that has been kept from another trace.
    pub(super) fn check(&self, value: Traced) -> Result<()> {
        match self.nodes.get(value.id) {
            Some(node) if node.value == value && !matches!(node.kind, Kind::Gone) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "value",
                "one of this trace",
                "one from elsewhere",
            )),
        }
    }

    /// Its one value, if it is a constant float that repeats one element.
    pub(super) fn number(&self, value: Traced) -> Option<f64> {
        self.known(value).filter(|it| it.dtype().is_float())?.uniform()
    }

    /// Adds an operator in the one form that patterns and kernels expect of it.
    pub(super) fn lower(&mut self, mut kind: Kind, inputs: &[Traced]) -> Result<Traced> {
        if let Kind::Product(product) = &mut kind
            && let Some((dtype, _)) = product.module.take()
        {
            let inputs =
                inputs.iter().map(|&it| self.cast(it, dtype)).collect::<Result<Vec<_>>>()?;
            return self.lower(kind, &inputs);
        }
        match (&mut kind, inputs) {
            (Kind::Product(product), [_, _, _])
                if product.packed.is_none() && !product.has_residual =>
            {
                product.has_bias |= matches!(product.activation, Activation::Identity);
            }
            (Kind::MatMul, &[a, b]) if a.rank() == 1 || b.rank() == 1 => {
                return self.product_of_vectors(&kind, inputs, b.rank() == 1, 1);
            }
            (Kind::Quantize | Kind::Dequantize | Kind::Int8(_), _) => {
                if let Some(y) = self.lower_quantized(&kind, inputs)? {
                    return Ok(y);
                }
            }
            (&mut Kind::Map(function), [.., last]) if !last.dtype().is_float() => {
                kind = Kind::Integer(function)
            }
            _ => {}
        }
        let (dtype, shape) = infer::result(&kind, inputs)?;
        let keeps_shape = inputs.first().is_some_and(|x| x.shape == shape);
        let mut inputs = Cow::Borrowed(inputs);
        match kind {
            Kind::Rank(_) => return Ok(inputs[0]),
            Kind::Cast(_) if inputs[0].dtype() == dtype => return Ok(inputs[0]),
            Kind::View(ref view) if keeps_shape && view.keeps_order() => return Ok(inputs[0]),
            Kind::Concat(_) if inputs.len() == 1 => return Ok(inputs[0]),
            Kind::Resample(ref stages) if stages.is_empty() => return Ok(inputs[0]),
            Kind::BatchNorm(norm) => return self.batch_norm(norm, &inputs),
            Kind::Map(Function::Binary(Binary::Pow)) if keeps_shape => {
                match (inputs[0], self.number(inputs[1])) {
                    (x, Some(2.0)) => return self.mul(x, x),
                    (x, Some(3.0)) => return self.mul(x, x).and_then(|square| self.mul(square, x)),
                    _ => {}
                }
            }
            Kind::Take(axis) => match self.known(inputs[1]).filter(|_| inputs[1].len() == 1) {
                Some(index) => {
                    let len = inputs[0].shape()[resolve_axis(axis, inputs[0].shape())?];
                    let index = host::position(host::only_integer(index.raw()), len)?;
                    let part = self.apply(Op::slice(axis, index, 1, 1), &inputs[..1])?;
                    return self.reshape(part, shape.lens());
                }
                None => inputs.to_mut()[0] = self.lower(Kind::View(View::Dense), &inputs[..1])?,
            },
            Kind::Custom(_) => {
                for input in inputs.to_mut() {
                    *input = self.lower(Kind::View(View::Dense), &[*input])?;
                }
            }
            Kind::Norm(..) => {
                for parameter in &mut inputs.to_mut()[1..] {
                    *parameter = self.cast(*parameter, dtype.accumulator())?;
                }
            }
            _ => {}
        }
        match self.folded(&kind, &inputs, dtype, shape.lens())? {
            Some(array) => self.add_node(Kind::Constant(array.into()), &[], dtype, shape),
            None => self.add_node(kind, &inputs, dtype, shape),
        }
    }

    /// The result, if the inputs are known and the budget allows it.
    fn folded(
        &mut self,
        kind: &Kind,
        inputs: &[Traced],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Array>> {
        let is_foldable = match kind {
            Kind::Output(..) | Kind::Product(_) | Kind::Attention(..) => false,
            Kind::Int8(int8) => int8.product.is_none(),
            Kind::Custom(custom) => custom.is_pure,
            _ => true,
        };
        if !is_foldable || inputs.iter().any(|&input| self.known(input).is_none()) {
            return Ok(None);
        }
        let known = |input: Traced| self.known(input).expect("they all are");
        if let Kind::View(view) = kind
            && let Some(array) = known(inputs[0]).viewed(view)
        {
            return Ok(Some(array));
        }
        let len = shape.iter().product::<usize>();
        let read = match kind {
            Kind::MatMul => len.saturating_mul(inputs[0].shape()[inputs[0].rank() - 1]) / 16,
            Kind::Take(_) => inputs[1].len(),
            _ => inputs.iter().map(Traced::len).sum(),
        };
        let cost = (len * dtype.size()).saturating_add(read / 4);
        let Some(left) = self.budget.checked_sub(if cost > FREE { cost } else { 0 }) else {
            return Ok(None);
        };
        let operands: Vec<Raw> = inputs.iter().map(|&input| known(input).raw()).collect();
        let array = kernel::fold(kind, &operands, (dtype, Layout::dense(shape)))?;
        self.budget = left;
        Ok(Some(array))
    }

    pub(super) fn count_work(&mut self, more: usize) -> Result<()> {
        self.work += more;
        if self.work > MOST_WORK {
            return Err(Error::new(
                ErrorKind::TooLarge,
                "graph",
                "at most 2^21 values, with loops unrolled",
                "more",
            ));
        }
        Ok(())
    }

    /// Adds a node as it is.
    pub(super) fn add_node(
        &mut self,
        kind: Kind,
        inputs: &[Traced],
        dtype: DType,
        shape: Shape,
    ) -> Result<Traced> {
        self.count_work(1)?;
        let value = Traced { id: self.nodes.len(), dtype, shape };
        inputs.iter().for_each(|input| self.nodes[input.id].uses += 1);
        self.nodes.push(Node {
            kind,
            inputs: inputs.to_vec(),
            value,
            uses: 0,
            holders: 0,
            origin: self.current.0,
        });
        Ok(value)
    }

    /// A vector on the left is a row, and one on the right, which is input `b`, a column. Neither axis stays.
    pub(super) fn product_of_vectors(
        &mut self,
        kind: &Kind,
        inputs: &[Traced],
        is_column: bool,
        b: usize,
    ) -> Result<Traced> {
        let (is_row, mut inputs) = (inputs[0].rank() == 1, inputs.to_vec());
        if is_row {
            inputs[0] = self.reshape(inputs[0], &[1, inputs[0].len()])?;
        }
        if is_column {
            inputs[b] = self.reshape(inputs[b], &[inputs[b].len(), 1])?;
        }
        let y = self.lower(kind.clone(), &inputs)?;
        let (batch, last) = y.shape().split_at(y.rank() - 2);
        self.reshape(y, &[batch, &last[usize::from(is_row)..2 - usize::from(is_column)]].concat())
    }

    /// Batch norm that no layer has taken on is a chain of elementwise operators.
    fn batch_norm(&mut self, norm: BatchNorm, inputs: &[Traced]) -> Result<Traced> {
        let (x, wide) = (inputs[0], inputs[0].dtype().accumulator());
        let channels = norm.check(x.shape()).map_err(ConstError::error)?;
        let shape = &[channels, 1, 1, 1][..x.rank() - 1];
        let mut parameter = |index: usize, name| {
            check_shape(name, inputs[index].shape(), &[channels])?;
            self.cast(inputs[index], wide).and_then(|it| self.reshape(it, shape))
        };
        let (weight, bias) = (parameter(1, "weight")?, parameter(2, "bias")?);
        let (mean, var) = (parameter(3, "running_mean")?, parameter(4, "running_var")?);
        let eps = self.scalar(wide, norm.eps)?;
        let deviation = self.add(var, eps).and_then(|it| self.apply(Unary::Sqrt, &[it]))?;
        let scale = self.div(weight, deviation)?;
        let centred = self.cast(x, wide).and_then(|x| self.sub(x, mean))?;
        let y = self.mul(centred, scale).and_then(|it| self.add(it, bias))?;
        self.cast(y, x.dtype())
    }
}

impl fmt::Debug for Trace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("nodes", &self.nodes.len()).finish_non_exhaustive()
    }
}
