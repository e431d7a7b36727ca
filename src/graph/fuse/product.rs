//! What a convolution or a linear layer takes on: the padding before it, and the epilogue after it.

use crate::backend::Activation;
use crate::graph::function::Function;
use crate::graph::op::Kind;
use crate::graph::trace::{Node, Trace, Traced};
use crate::op::{Binary, ConvOrLinear, Linear, resolve_axis};

/// A product with one matrix on the right is a linear layer, which has more paths and an epilogue.
pub(super) fn linear(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let (Kind::MatMul, &[x, matrix]) = (&trace.nodes[y].kind, &trace.nodes[y].inputs[..]) else {
        return None;
    };
    let weight = (matrix.rank() == 2).then(|| trace.transpose(matrix).ok())??;
    trace.apply(Linear::new(), &[x, weight]).ok()
}

/// Zeros that are joined to a convolution's input become its padding.
pub(super) fn padding(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind: Kind::Product(product), inputs, .. } = &trace.nodes[y] else { return None };
    let (ConvOrLinear::Conv(conv), Node { kind: Kind::Concat(axis), inputs: parts, .. }) =
        (product.layer, &trace.nodes[inputs[0]])
    else {
        return None;
    };
    let axis = resolve_axis(*axis, inputs[0].shape())
        .ok()
        .filter(|&axis| axis >= 2 && !conv.transposed)?;
    let is_padding = |part: &Traced| part.is_empty() || trace.number(*part) == Some(0.0);
    let (before, [x, after @ ..]) = parts.split_at(parts.iter().position(|it| !is_padding(it))?)
    else {
        return None;
    };
    after.iter().all(is_padding).then_some(())?;

    let weight = product
        .packed
        .map_or_else(|| inputs[1].shape().to_vec(), |(.., weight)| weight.shape().to_vec());
    let (windows, _) = conv.resolve(inputs[0].shape(), &weight).ok()?;
    let (mut begin, mut end): (Vec<_>, Vec<_>) =
        windows.spatial().iter().map(|it| (it.pad_begin, it.pad_end)).unzip();
    let len = |parts: &[Traced]| parts.iter().map(|part| part.shape()[axis]).sum::<usize>();
    begin[axis - 2] += len(before);
    end[axis - 2] += len(after);
    let (mut product, mut inputs) = (product.clone(), inputs.clone());
    (product.layer, inputs[0]) = (ConvOrLinear::Conv(conv.asymmetric_padding(&*begin, &*end)), *x);
    trace.lower(Kind::Product(product), &inputs).ok()
}

/// A sum or an activation joins the product before it, even if that is reshaped or permuted first.
pub(super) fn epilogue(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind, inputs, .. } = &trace.nodes[y];
    match (kind, &inputs[..]) {
        (&Kind::Map(Function::Activation(function)), &[x]) => {
            join(trace, x, None, Activation::of(function))
        }
        (Kind::PRelu, &[x, slopes]) => join(trace, x, Some(slopes), Activation::PRelu(())),
        (Kind::Map(Function::Binary(Binary::Add)), &[a, b]) => {
            // The later of two products finds the other's result still in the cache.
            let sides = if a.id > b.id { [(a, b), (b, a)] } else { [(b, a), (a, b)] };
            let mut sides = sides.into_iter().filter(|(x, _)| x.shape() == y.shape());
            sides.find_map(|(x, residual)| join(trace, x, Some(residual), Activation::Identity))
        }
        _ => None,
    }
}

/// Gives the product behind `x` an activation, or with none a residual. `other` is that, or the slopes.
fn join(
    trace: &mut Trace,
    x: Traced,
    other: Option<Traced>,
    activation: Activation<()>,
) -> Option<Traced> {
    let (source, views) = trace.behind_views(x);
    let Node { kind: Kind::Product(product), inputs, .. } = trace.sole(source)? else {
        return None;
    };
    let Activation::Identity = product.activation else { return None };
    let (mut product, mut inputs) = (product.clone(), inputs.clone());
    match (activation, other) {
        (Activation::Identity, Some(mut residual)) => {
            // Reshaping one that is repeated would copy it.
            if std::mem::replace(&mut product.has_residual, true)
                || residual.len() != x.len() && !views.is_empty()
            {
                return None;
            }
            residual = trace.expand(residual, x.shape()).ok()?;
            for (view, input) in &views {
                residual =
                    trace.lower(Kind::View(view.inverse(input.shape())?), &[residual]).ok()?;
            }
            inputs.push(residual);
        }
        (_, Some(slopes))
            if slopes.len() == 1
                || views.is_empty() && product.layer.channel_axis(x.rank()) == 1 =>
        {
            inputs.push(slopes)
        }
        (_, Some(_)) => return None,
        (_, None) => {}
    }
    product.activation = activation;
    let fused = trace.lower(Kind::Product(product), &inputs).ok()?;
    trace.through_views(fused, views)
}
