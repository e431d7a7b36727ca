//! Fitting a state to a module.

use monokern::nn::*;
use monokern::{Cpu, Element, ErrorKind, Result, Tensor, bf16, f16};

use crate::common::assert_refused;
use crate::support::{assert_mentions, noise, run, trained, values};
use crate::zoo::image;

const SHAPE: &[usize] = &[4, 2, 7, 6];

fn output(net: &Sequential<f32>) -> Result<Vec<f32>> {
    run(net, &noise(SHAPE, 1))?.to_vec()
}

fn loaded(state: &State) -> Result<Sequential<f32>> {
    let mut net = image();
    net.load_state(&Cpu, state)?;
    net.eval();
    Ok(net)
}

#[test]
fn any_float_type_is_converted() -> Result<()> {
    fn check<T: Element>() -> Result<()> {
        let (weight, mut state) = (noise::<T>(&[3, 2, 2, 2], 0), State::new());
        state.insert("weight", &weight)?;
        let mut conv = Conv2d::<f32>::new(2, 3, 2).bias(false);
        conv.load_state(&Cpu, &state)?;
        assert_eq!(values(conv.parameters()[0].1.value()?), values(&*weight.cast::<f32>()?));
        Ok(())
    }
    check::<f64>().and(check::<f32>()).and(check::<f16>()).and(check::<bf16>())
}

#[test]
fn a_shared_prefix_and_missing_counts_are_ignored() -> Result<()> {
    let net = trained(image(), &noise(SHAPE, 0));
    for prefix in ["", "module.", "_orig_mod.module."] {
        let state = net.state()?.renamed(|name| Some(format!("{prefix}{name}")))?;
        assert_eq!(output(&loaded(&state)?)?, output(&net)?);
        let old = state.renamed(|name| (!name.ends_with("tracked")).then(|| name.to_owned()))?;
        assert_eq!(output(&loaded(&old)?)?, output(&net)?);
    }
    // A prefix that the module has too is kept.
    let mut wrapped = Sequential::new().named("module", image::<f32, Cpu>());
    wrapped.load_state(&Cpu, &Sequential::new().named("module", net).state()?)
}

#[test]
fn every_fault_is_listed_and_the_module_is_unchanged() -> Result<()> {
    let mut net = trained(image(), &noise(SHAPE, 0));
    let (before, mut other) = (output(&net)?, image::<f32, Cpu>());
    other.initialize(&Cpu, 1)?;
    let mut state = other.state()?.renamed(|name| match name {
        "up.bias" => None,
        "fc.weight" => Some("module.head.weight".to_owned()),
        _ => Some(format!("module.{name}")),
    })?;
    state.insert("module.up.weight", &*noise::<f16>(&[3, 6, 2, 2], 0))?;
    state.insert("module.bn.num_batches_tracked", &*noise::<f32>(&[2], 0))?;

    let error = net.load_state(&Cpu, &state).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::State);
    assert_eq!(
        error.to_string(),
        "state: does not fit the module\n  missing: up.bias, fc.weight\n  unexpected: head.weight\n  \
         misshapen: bn.num_batches_tracked (found f32 of shape [2], not one i64), \
         up.weight (found f16 of shape [3, 6, 2, 2], not floats of shape [6, 3, 2, 2])"
    );
    assert_eq!(output(&net)?, before);
    Ok(())
}

#[test]
fn a_long_prefix_is_found_and_a_long_list_is_cut() -> Result<()> {
    let (one, mut state) = (Tensor::full(&[1], 0.5f32)?, State::new());
    state.insert(".".repeat(200_000) + "weight", &one)?;
    PRelu::<f32>::new(1).load_state(&Cpu, &state)?;
    let mut state = State::new();
    (0..1002).try_for_each(|i| state.insert(format!("{i:04}"), &one))?;
    assert_mentions(PRelu::<f32>::new(1).load_state(&Cpu, &state), &["0999, and 2 more"]);
    Ok(())
}

#[test]
fn part_of_a_state_can_be_merged_into_another() -> Result<()> {
    let (pretrained, mut net) =
        (trained(image::<f32, Cpu>(), &noise(SHAPE, 0)).state()?, image::<f32, Cpu>());
    net.initialize(&Cpu, 1)?;
    let (fresh, mut state) = (net.state()?, net.state()?);
    state.merge(pretrained.renamed(|name| (name != "fc.weight").then(|| name.to_owned()))?);
    net.load_state(&Cpu, &state)?;
    for (name, origin) in [("fc.weight", fresh), ("up.weight", pretrained)] {
        assert_eq!(net.state()?.get::<f32>(name)?.to_vec()?, origin.get::<f32>(name)?.to_vec()?);
    }
    Ok(())
}

#[test]
fn two_tensors_cannot_have_one_name() -> Result<()> {
    let mut net = Sequential::<f32>::new().named("1", PRelu::new(1)).then(PRelu::new(1));
    assert_mentions(net.initialize(&Cpu, 0), &["two called 1.weight"]);
    let mut state = State::new();
    state.insert("1.weight", &*Tensor::full(&[1], 0.5f32)?)?;
    assert_refused(net.load_state(&Cpu, &state), ErrorKind::State, "state");
    state.insert("2.weight", &*Tensor::full(&[1], 0.5f32)?)?;
    assert_refused(state.renamed(|_| Some(String::new())), ErrorKind::State, "state");
    assert_refused(state.get::<f32>("3.weight"), ErrorKind::State, "name");
    Ok(())
}

#[test]
fn layer_norms_options_apply_in_either_order() -> Result<()> {
    let new = || LayerNorm::<f32>::new(&[3]);
    for mut norm in
        [new().bias(false).elementwise_affine(true), new().elementwise_affine(true).bias(false)]
    {
        norm.initialize(&Cpu, 0)?;
        assert!(norm.state()?.names().eq(["weight"]));
    }
    Ok(())
}
