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
            passes!(self.key, |x, cx| {
                if resolve_axis(self.op.axis, x.shape())? != 1 {
                    cx.check_whole_signal("a softmax that is not over the channels")?;
                }
                cx.streamable(x, |x, _| x.apply(self.op))
            });
        }
    )*};
}

layers!(Softmax, LogSoftmax);
