//! The rules by which a gradient changes a parameter.

use monokern_formulas::Formula::{self, AdamStep, SecondMoment, WeightedSum};

use crate::backend::Assignment;
use crate::error::{Error, Result};

// The variables of a step.
const VALUE: usize = 0;
const GRADIENT: usize = 1;
const FIRST: usize = 2;
const SECOND: usize = 3;

/// [`Sgd`], [`Adam`] or [`AdamW`], with its options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Method {
    pub(super) rate: f64,
    weight_decay: f64,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Sgd { momentum: f64, nesterov: bool },
    Adam { betas: [f64; 2], eps: f64, is_decoupled: bool },
}

/// `torch.optim.SGD`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sgd {
    rate: f64,
    weight_decay: f64,
    momentum: f64,
    nesterov: bool,
}

impl Sgd {
    /// Plain gradient descent at this rate.
    pub const fn new(rate: f64) -> Self {
        Self { rate, weight_decay: 0.0, momentum: 0.0, nesterov: false }
    }

    /// Sets the share of the velocity that each step keeps.
    pub const fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether the momentum is Nesterov's.
    pub const fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// Adds this multiple of each parameter to its gradient.
    pub const fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

impl From<Sgd> for Method {
    fn from(Sgd { rate, weight_decay, momentum, nesterov }: Sgd) -> Self {
        Self { rate, weight_decay, kind: Kind::Sgd { momentum, nesterov } }
    }
}

macro_rules! adam {
    ($Adam:ident, $is_decoupled:literal, $weight_decay:literal, $(#[$doc:meta])*) => {
        #[doc = concat!("`torch.optim.", stringify!($Adam), "`.")]
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[must_use]
        pub struct $Adam {
            rate: f64,
            weight_decay: f64,
            betas: [f64; 2],
            eps: f64,
        }

        impl $Adam {
            #[doc = concat!("At this rate, with betas of 0.9 and 0.999, an `eps` of 1e-8 and a weight decay of ", $weight_decay, ".")]
            pub const fn new(rate: f64) -> Self {
                Self { rate, weight_decay: $weight_decay, betas: [0.9, 0.999], eps: 1e-8 }
            }

            /// Sets the shares of the two running means that each step keeps.
            pub const fn betas(self, first: f64, second: f64) -> Self {
                Self { betas: [first, second], ..self }
            }

            /// Sets what is added to the root of the mean square.
            pub const fn eps(self, eps: f64) -> Self {
                Self { eps, ..self }
            }

            $(#[$doc])*
            pub const fn weight_decay(self, weight_decay: f64) -> Self {
                Self { weight_decay, ..self }
            }
        }

        impl From<$Adam> for Method {
            fn from($Adam { rate, weight_decay, betas, eps }: $Adam) -> Self {
                Self { rate, weight_decay, kind: Kind::Adam { betas, eps, is_decoupled: $is_decoupled } }
            }
        }
    };
}

adam! { Adam, false, 0.0,
    /// Adds this multiple of each parameter to its gradient.
}
adam! { AdamW, true, 0.01,
    /// Shrinks each parameter by this times the rate, at each step.
}

impl Method {
    pub(super) fn check(&self) -> Result<()> {
        let (own, below_one) = match self.kind {
            Kind::Sgd { momentum, .. } => (("momentum", momentum), [0.0; 2]),
            Kind::Adam { betas, eps, .. } => (("eps", eps), betas),
        };
        for (name, value) in [("rate", self.rate), ("weight_decay", self.weight_decay), own] {
            if !(0.0..f64::INFINITY).contains(&value) {
                return Err(Error::option(name, "a finite number that is not negative", value));
            }
        }
        let beyond = below_one.into_iter().find(|beta| !(0.0..1.0).contains(beta));
        beyond.map_or(Ok(()), |beta| Err(Error::option("betas", "numbers from 0 up to 1", beta)))
    }

    /// PyTorch's names for the tensors that it keeps beside each parameter. They start as zeros.
    pub(super) fn moments(&self) -> &'static [&'static str] {
        match self.kind {
            Kind::Sgd { momentum: 0.0, .. } => &[],
            Kind::Sgd { .. } => &["momentum_buffer"],
            Kind::Adam { .. } => &["exp_avg", "exp_avg_sq"],
        }
    }

    /// The assignments of a parameter's `step`th step, which counts from one. The variables are its
    /// value, its gradient and its [moments](Self::moments). The gradient has yet to be multiplied by `scale`.
    pub(super) fn assignments(&self, step: i64, mut scale: f64) -> Vec<Assignment> {
        let (Self { rate, weight_decay, kind }, mut list) = (*self, Vec::new());
        let mut assign = |formula: Formula, inputs: &'static [usize], parameters: &[f64]| {
            list.push(Assignment::new(inputs[0], formula, inputs, parameters))
        };
        let is_decoupled = matches!(kind, Kind::Adam { is_decoupled: true, .. });
        if weight_decay != 0.0 && !is_decoupled {
            assign(
                WeightedSum,
                &[GRADIENT, VALUE],
                &[std::mem::replace(&mut scale, 1.0), weight_decay],
            );
        }
        match kind {
            Kind::Sgd { momentum: 0.0, .. } => {
                assign(WeightedSum, &[VALUE, GRADIENT], &[1.0, -rate * scale])
            }
            Kind::Sgd { momentum, nesterov } => {
                assign(WeightedSum, &[FIRST, GRADIENT], &[momentum, scale]);
                if nesterov {
                    assign(WeightedSum, &[GRADIENT, FIRST], &[scale, momentum]);
                }
                assign(
                    WeightedSum,
                    if nesterov { &[VALUE, GRADIENT] } else { &[VALUE, FIRST] },
                    &[1.0, -rate],
                );
            }
            Kind::Adam { betas: [first, second], eps, .. } => {
                let [filled, square_filled] =
                    [first, second].map(|beta| 1.0 - beta.powf(step as f64));
                let kept = if is_decoupled { 1.0 - rate * weight_decay } else { 1.0 };
                assign(WeightedSum, &[FIRST, GRADIENT], &[first, (1.0 - first) * scale]);
                assign(SecondMoment, &[SECOND, GRADIENT], &[second, (1.0 - second).sqrt() * scale]);
                assign(
                    AdamStep,
                    &[VALUE, FIRST, SECOND],
                    &[kept, rate / filled, square_filled.sqrt().recip(), eps],
                );
            }
        }
        list
    }
}
