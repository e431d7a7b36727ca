//! Products of activations.

use super::Kept;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::Activation;
use crate::nn::autograd::Operation;
use crate::nn::key::Stamp;
use crate::nn::layers::Correlation;
use crate::op::{Attention, Conv, ConvOrLinear, Linear, MatMul};
use crate::tensor::{Layout, Tensor, TensorRef};

impl<T: Element, D: Backend> Activation<T, D> {
    /// The [matrix product](MatMul), whose batch axes broadcast.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let (mut a, mut b, matmul) = (self.clone(), other.clone(), MatMul::new());
        let operation = Operation::new(&mut [&mut a, &mut b])?;
        let y = a.sibling(matmul.forward_layout_of_y(a.layout(), b.layout())?, |y| {
            matmul.forward_into(a.tensor(), b.tensor(), y)
        })?;
        let (a, b) = (Kept::new(&a, operation.needs(1)), Kept::new(&b, operation.needs(0)));
        Ok(operation.finish(y, move |dy, flow| {
            let dy = dy.tensor();
            flow.write(0, a.in_own_order(), |da| matmul.backward_a_into(&*b.view(dy)?, dy, da))?;
            flow.write(1, b.in_own_order(), |db| matmul.backward_b_into(&*a.view(dy)?, dy, db))
        }))
    }

    /// A [linear layer](Linear) whose weight and bias are activations, such as tied or computed ones.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        self.correlate(ConvOrLinear::Linear(Linear::new()), weight, bias)
    }

    /// The same for a [convolution](Conv).
    #[track_caller]
    pub fn conv(&self, conv: Conv, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        self.correlate(ConvOrLinear::Conv(conv), weight, bias)
    }

    #[track_caller]
    fn correlate(&self, layer: ConvOrLinear, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let (mut x, mut weight, mut bias) = (self.clone(), weight.clone(), bias.cloned());
        let operation = match &mut bias {
            Some(bias) => Operation::new(&mut [&mut x, &mut weight, bias])?,
            None => Operation::new(&mut [&mut x, &mut weight])?,
        };
        let y = x.sibling(layer.output(x.layout(), weight.shape())?, |y| match layer {
            ConvOrLinear::Conv(conv) => conv.forward_into(&x, &weight, bias.as_deref(), y),
            ConvOrLinear::Linear(linear) => linear.forward_into(&x, &weight, bias.as_deref(), y),
        })?;
        let correlation = Correlation::new(&operation, layer, [&x, &weight], || {
            (Default::default(), Stamp::new())
        });
        Ok(operation.finish(y, |dy, flow| correlation.expect("it is needed").backward(&dy, flow)))
    }

    /// [Fused attention](Attention), with this as the query. `bias` gets no gradient.
    ///
    /// The result's axes lie in memory as the query's do. So if heads were split from a projection by a view,
    /// they can be joined again by one.
    #[track_caller]
    pub fn attend(
        &self,
        attention: Attention,
        key: &Self,
        value: &Self,
        mask: Option<&TensorRef<bool, D>>,
        bias: Option<&Self>,
    ) -> Result<Self> {
        let (mut query, mut key, mut value, mut bias) =
            (self.clone(), key.clone(), value.clone(), bias.cloned());
        let operation = match &mut bias {
            Some(bias) => Operation::new(&mut [&mut query, &mut key, &mut value, bias])?,
            None => Operation::new(&mut [&mut query, &mut key, &mut value])?,
        };
        let layout = attention.forward_layout_of_y(query.layout(), value.layout())?;
        let statistics = attention.forward_layout_of_statistics(query.layout())?;
        let mut statistics = operation
            .needs_any()
            .then(|| Tensor::for_result(self.device(), statistics))
            .transpose()?;
        let y = query.sibling(
            Layout::dense_in_order(layout.shape(), query.layout().memory_order()),
            |y| {
                attention.forward_into(
                    &query,
                    &key,
                    &value,
                    mask,
                    bias.as_deref(),
                    statistics.as_deref_mut(),
                    y,
                )
            },
        )?;
        let mask = mask.filter(|_| operation.needs_any()).map(TensorRef::to_tensor).transpose()?;
        Ok(operation.finish(y.clone(), move |dy, flow| {
            if bias.is_some() && flow.wants(3) {
                let got = "one that needs it: `detach` it, or spell attention out with `matmul` and `softmax`";
                return Err(Error::new(ErrorKind::Unsupported, "bias", "one with no gradient", got));
            }
            let [dquery, dkey, dvalue] = [&query, &key, &value].map(|it| flow.cx.memory.blank(Kept::new(it, false).in_own_order()));
            let (mut gradients, statistics) = ([dquery?, dkey?, dvalue?], statistics.expect("they are needed"));
            let [dquery, dkey, dvalue] = gradients.each_mut().map(Activation::make_mut);
            attention.backward_into(&query, &key, &value, mask.as_deref(), bias.as_deref(), &statistics, &y, &dy, dquery?, dkey?, dvalue?)?;
            gradients.into_iter().enumerate().try_for_each(|(index, gradient)| flow.give(index, gradient))
        }))
    }
}
