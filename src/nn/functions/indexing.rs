//! Picks by index and by condition.

use super::Kept;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::Activation;
use crate::nn::autograd::Operation;
use crate::op::{Gather, Select};
use crate::tensor::{Layout, TensorRef};

impl<T: Element, D: Backend> Activation<T, D> {
    /// The elements that `indices` names along an axis, as in `torch.gather`.
    #[track_caller]
    pub fn gather(&self, axis: isize, indices: &TensorRef<i64, D>) -> Result<Self> {
        let (mut x, gather, whole) =
            (self.clone(), Gather::new(axis), Layout::row_major(self.shape())?);
        let operation = Operation::new(&mut [&mut x])?;
        let y = x.sibling(Layout::row_major(indices.shape())?, |y| {
            gather.forward_into(x.tensor(), indices, y)
        })?;
        let indices = operation.needs(0).then(|| indices.to_tensor()).transpose()?;
        Ok(operation.finish(y, move |dy, flow| {
            flow.write(0, whole, |dx| {
                gather.backward_into(dy.tensor(), &indices.expect("they are needed"), dx)
            })
        }))
    }

    /// This where `condition` holds and `other` elsewhere, as in `torch.where`. All three broadcast.
    #[track_caller]
    pub fn select(&self, condition: &TensorRef<bool, D>, other: &Self) -> Result<Self> {
        let (mut a, mut b, select) = (self.clone(), other.clone(), Select::new());
        let operation = Operation::new(&mut [&mut a, &mut b])?;
        let layout = select.forward_layout_of_y(condition.layout(), a.layout(), b.layout())?;
        let y = a.sibling(layout, |y| select.forward_into(condition, a.tensor(), b.tensor(), y))?;
        let condition = operation.needs_any().then(|| condition.to_tensor()).transpose()?;
        let [a, b] = [&a, &b].map(|it| Kept::new(it, false));
        Ok(operation.finish(y, move |dy, flow| {
            let condition = condition.expect("it is needed");
            flow.write(0, a.gradient()?, |da| select.backward_a_into(&condition, dy.tensor(), da))?;
            flow.write(1, b.gradient()?, |db| select.backward_b_into(&condition, dy.tensor(), db))
        }))
    }
}
