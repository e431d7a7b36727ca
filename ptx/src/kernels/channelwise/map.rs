//! Elementwise formulas and copies.

use super::Member;
use crate::Formula;
use crate::arguments::Map;
use crate::builder::{Element, Global, Param, Real, Reg, block_index, when};
use crate::kernels::finish::rectify;

/// The packets of each input that a thread has in flight.
const BATCH: u32 = 4;

/// A formula for the elements of one channel, given the inputs.
type Function<T, U> = Box<dyn Fn(&[Reg<T>]) -> Reg<U>>;

pub fn copy<T: Element, U: Element>(p: Param<Map>, width: u32) {
    apply::<T, U>(p, width, 1, |_| Box::new(|inputs| T::convert(inputs[0])));
}

pub fn formula<T: Element>(p: Param<Map>, formula: Formula, width: u32) {
    let inputs =
        if matches!(formula, Formula::Normalize | Formula::Relu | Formula::PRelu) { 1 } else { 2 };
    apply::<T, T>(p, width, inputs, |channel| {
        let function = for_channel::<T>(p, formula, channel);
        Box::new(move |inputs| {
            T::narrow(function(&Vec::from_iter(inputs.iter().copied().map(T::widen))))
        })
    });
}

fn for_channel<T: Element>(
    p: Param<Map>,
    formula: Formula,
    channel: Reg<u32>,
) -> Function<T::Acc, T::Acc> {
    let coefficient =
        |i: usize, default: f32| p.coefficients().at(i).load_or::<T::Acc>(channel, default);
    let normalization = || {
        let invstd = inverse_deviation(coefficient(1, 1.0), p.scalars().at(0));
        (coefficient(0, 0.0), invstd, invstd * coefficient(2, 1.0))
    };
    let zero = T::Acc::from(0.0);
    match formula {
        Formula::Normalize => {
            let ((mean, _, scale), bias) = (normalization(), coefficient(3, 0.0));
            Box::new(move |x| (x[0] - mean).mul_add(scale, bias))
        }
        Formula::NormGradient => {
            let (mean, invstd, scale) = normalization();
            let against = scale * T::Acc::from(-1.0);
            let (shift, slope) =
                (against * coefficient(3, 0.0), against * coefficient(4, 0.0) * invstd);
            Box::new(move |x| x[0].mul_add(scale, (x[1] - mean).mul_add(slope, shift)))
        }
        Formula::Relu => Box::new(move |x| x[0].lt(zero).select(zero, x[0])),
        Formula::ReluGradient => Box::new(move |x| x[1].le(zero).select(zero, x[0])),
        Formula::PRelu | Formula::PReluGradient => {
            let slope = T::widen(p.coefficients().at(0).of::<T>(channel).load());
            Box::new(move |x| rectify(x[0], x[x.len() - 1], slope))
        }
        Formula::Add => {
            let [a, b] = [0, 1].map(|i| T::Acc::from_f64(p.scalars().at(i).get()));
            Box::new(move |x| x[1].mul_add(b, x[0] * a))
        }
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
    member.visit::<3, 0>(BATCH / inputs as u32, |visits| {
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
