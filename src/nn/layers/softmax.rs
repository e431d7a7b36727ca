//! Softmax and its logarithm as layers.

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Key, Layer, Module};
use crate::op::{self, resolve_axis};

macro_rules! layers {
    ($($Type:ident),*) => {$(
        #[doc = concat!("`torch.nn.", stringify!($Type), "`. It works in place unless its input has a clone.")]
        ///
        /// It streams if its axis is that of the channels.
        #[derive(Clone, Debug, Module)]
        #[must_use]
        pub struct $Type {
            #[module(skip)]
            op: op::$Type,
            key: Key,
        }

        impl $Type {
            /// Along this axis. A negative one counts from the end.
            pub fn new(axis: isize) -> Self {
                Self { op: op::$Type::new(axis), key: Key::new() }
            }
        }

        impl<T: Element, D: Backend> Layer<T, D> for $Type {
            fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
                if resolve_axis(self.op.axis, x.shape())? != 1 {
                    cx.check_whole_signal("a softmax that is not over the channels")?;
                }
                cx.streamable(x, |mut x, cx| {
                    self.op.forward_in_place(x.make_mut()?)?;
                    cx.save(&self.key, &x);
                    Ok(x)
                })
            }

            fn backward(&mut self, mut dy: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
                let y = cx.tape.recall(&self.key, &dy, None)?.tensor;
                self.op.backward_in_place(&y, dy.make_mut()?).map(|()| dy)
            }
        }
    )*};
}

layers!(Softmax, LogSoftmax);
