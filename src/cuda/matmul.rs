//! The batched matrix product. Each product is a linear layer whose weight is the transpose of `b`.

use super::{Cuda, conv};
use crate::backend::{Pass, RawEpilogue};
use crate::device::{Contents, Memory};
use crate::error::Result;
use crate::op::{ConvOrLinear, Linear};
use crate::tensor::{Raw, RawMut, Strided};

pub(super) fn forward(device: &Cuda, a: Raw, b: Raw, mut y: RawMut) -> Result<()> {
    let operands = |index| [matrix(a, index), matrix(b, index).permute([1, 0])];
    let ([x, weight], first) = (operands(0), *matrix(y.as_raw(), 0).layout());
    let layouts = [x.layout(), weight.layout(), &first];
    let problem = ConvOrLinear::Linear(Linear::new())
        .problem(y.dtype(), layouts, "y")
        .map_err(|error| error.renamed("weight", "b"))?;
    let plan = conv::Plan::new(device.properties(), &problem, Pass::Forward)?;
    let mut scratch = device.allocate(plan.scratch_size(), Contents::Leftovers)?;
    (0..y.layout().len() / first.len()).try_for_each(|index| {
        let y = matrix(y.reborrow(), index);
        plan.correlate(device, operands(index), RawEpilogue::default(), y, &mut scratch)
    })
}

/// One matrix of a batch, which is numbered with its first axis varying fastest.
fn matrix<B>(mut view: Strided<B>, mut index: usize) -> Strided<B> {
    while let &[len, _, _, ..] = view.shape() {
        (view, index) = (view.index(0, index % len), index / len);
    }
    view
}
