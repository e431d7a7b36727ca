//! Elementwise formulas and copies.

use monokern_formulas::{Arithmetic, Formula};

use super::Member;
use crate::arguments::{MAX_TENSORS, Map};
use crate::builder::{Element, Global, Param, Real, Reg, block_index, when};
use crate::kernels::choice::Choice;

/// The packets of each input that a thread has in flight.
const BATCH: u32 = 4;

pub fn copy<T: Element, U: Element>(p: Param<Map>, width: u32) {
    apply::<T, U, _>(
        p,
        width,
        1,
        |_| (),
        |_, elements| elements.iter().map(|inputs| T::convert(inputs[0])).collect(),
    );
}

/// A formula whose parameters may have a value for each channel.
pub fn formula<T: Element>(p: Param<Map>, formula: Formula, width: u32) {
    let compute = |channels: &[Vec<_>], elements: Vec<Vec<Reg<T>>>| {
        let pairs = elements.into_iter().zip(channels.iter().cycle());
        let operands =
            pairs.map(|(inputs, parameters)| [widened(inputs), parameters.clone()].concat());
        operands.map(|operands| T::narrow(formula.apply(&operands)[0])).collect()
    };
    apply::<T, T, _>(
        p,
        width,
        formula.inputs(),
        |channel| parameters::<T>(p, formula, channel),
        compute,
    );
}

/// Any other formula that has so many inputs.
pub fn function<T: Element>(p: Param<Map>, inputs: usize, width: u32) {
    let is_wanted = |it: Formula| !it.has_channels() && it.inputs() == inputs;
    let compute = |_: &[()], elements: Vec<Vec<Reg<T>>>| {
        let choice = Choice::new(is_wanted, p.formula().get().to_u32(), |i| p.scalars().at(i));
        if inputs == 0 {
            return vec![T::narrow(choice.apply(&[])); elements.len()];
        }
        let elements = Vec::from_iter(elements.into_iter().map(widened));
        choice.apply_to_each(&elements);
        elements.iter().map(|it| T::narrow(it[0])).collect()
    };
    apply::<T, T, _>(p, width, inputs, |_| (), compute);
}

fn widened<T: Element>(values: Vec<Reg<T>>) -> Vec<Reg<T::Acc>> {
    values.into_iter().map(T::widen).collect()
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

/// `compute` gets what `for_channel` made for each element of a packet, and the inputs of each element
/// of some packets.
fn apply<T: Element, U: Element, C>(
    p: Param<Map>,
    width: u32,
    inputs: usize,
    for_channel: impl Fn(Reg<u32>) -> C,
    compute: impl Fn(&[C], Vec<Vec<Reg<T>>>) -> Vec<Reg<U>>,
) {
    let member = Member::new(p.team(), block_index(), width);
    let channels = Vec::from_iter(member.channels().into_iter().map(for_channel));
    let addresses =
        Vec::from_iter((0..=inputs).map(|i| p.tensors().at(i).get() + member.offsets[i]));
    member.visit::<MAX_TENSORS, 0>(BATCH / inputs.max(1) as u32, |visits| {
        // All loads come first: the assembler may not move one past a store to what may be its tensor.
        let elements = visits.iter().flat_map(|(place, is_present)| {
            let load = |i: usize| {
                Global::<T>::new(addresses[i] + place.offsets[i]).load_if(*is_present, width)
            };
            let packets = Vec::from_iter((1..=inputs).map(load));
            (0..width as usize).map(move |i| packets.iter().map(|packet| packet[i]).collect())
        });
        let results = compute(&channels, elements.collect());
        for ((place, is_present), results) in visits.iter().zip(results.chunks(width as usize)) {
            Global::new(addresses[0] + place.offsets[0]).store_if(*is_present, results);
        }
    });
}
