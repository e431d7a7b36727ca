//! Elementwise formulas and copies.

use monokern_formulas::{Arithmetic, Formula};

use super::Member;
use crate::arguments::{MAX_TENSORS, Map};
use crate::builder::{Element, Global, Param, Real, Reg, block_index, when};

/// The packets of each input that a thread has in flight.
const BATCH: u32 = 4;

/// A formula for the elements of one channel, given the inputs.
type Function<T, U> = Box<dyn Fn(&[Reg<T>]) -> Reg<U>>;

pub fn copy<T: Element, U: Element>(p: Param<Map>, width: u32) {
    apply::<T, U>(p, width, 1, |_| Box::new(|inputs| T::convert(inputs[0])));
}

pub fn formula<T: Element>(p: Param<Map>, formula: Formula, width: u32) {
    apply::<T, T>(p, width, formula.inputs(), |channel| {
        let parameters = parameters::<T>(p, formula, channel);
        Box::new(move |inputs| {
            let operands = inputs.iter().copied().map(T::widen).chain(parameters.iter().copied());
            T::narrow(formula.apply(&Vec::from_iter(operands))[0])
        })
    });
}

/// A channel's parameters. Batch norm's are worked out here, which saves a launch.
fn parameters<T: Element>(p: Param<Map>, formula: Formula, channel: Reg<u32>) -> Vec<Reg<T::Acc>> {
    let coefficient =
        |i: usize, default: f32| p.coefficients().at(i).load_or::<T::Acc>(channel, default);
    let normalization = || {
        let invstd = inverse_deviation(coefficient(1, 1.0), p.scalars().at(0));
        (coefficient(0, 0.0), invstd, invstd * coefficient(2, 1.0))
    };
    let given = |i: usize| {
        let (values, scalar) = (p.coefficients().at(i), T::Acc::from_f64(p.scalars().at(i).get()));
        values.is_present().select(values.load_or::<T>(channel, 0.0), scalar)
    };
    match formula {
        Formula::Normalize => {
            let (mean, _, scale) = normalization();
            vec![mean, scale, coefficient(3, 0.0)]
        }
        Formula::NormGradient => {
            let (mean, invstd, scale) = normalization();
            let against = |i: usize| coefficient(i, 0.0) * T::Acc::from(-1.0);
            vec![mean, scale, against(4) * invstd, against(3)]
        }
        _ => (0..formula.parameters()).map(given).collect(),
    }
}

/// `1 / sqrt(deviation + eps)`, unless `eps` is negative to say that it is that already.
pub fn inverse_deviation<A: Real + Element>(deviation: Reg<A>, eps: Param<f64>) -> Reg<A> {
    let inverse = Reg::new(deviation);
    when(eps.get().ge(0.0), || inverse.set((deviation + A::from_f64(eps.get())).sqrt().recip()));
    inverse
}

fn apply<T: Element, U: Element>(
    p: Param<Map>,
    width: u32,
    inputs: usize,
    for_channel: impl Fn(Reg<u32>) -> Function<T, U>,
) {
    let member = Member::new(p.team(), block_index(), width);
    let functions = Vec::from_iter(member.channels().into_iter().map(for_channel));
    let addresses =
        Vec::from_iter((0..=inputs).map(|i| p.tensors().at(i).get() + member.offsets[i]));
    member.visit::<MAX_TENSORS, 0>(BATCH / inputs as u32, |visits| {
        // All loads come first: the assembler may not move one past a store to what may be its tensor.
        let loaded = Vec::from_iter(visits.iter().map(|(place, is_present)| {
            let load = |i: usize| {
                Global::<T>::new(addresses[i] + place.offsets[i]).load_if(*is_present, width)
            };
            Vec::from_iter((1..=inputs).map(load))
        }));
        for ((place, is_present), packets) in visits.iter().zip(loaded) {
            let result =
                |i: usize| functions[i](&Vec::from_iter(packets.iter().map(|packet| packet[i])));
            let results = Vec::from_iter((0..width as usize).map(result));
            Global::new(addresses[0] + place.offsets[0]).store_if(*is_present, &results);
        }
    });
}
