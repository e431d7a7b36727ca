//! States that were saved under `torch.compile` or weight norm. `pytorch.rs` has PyTorch's own.

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Result, Tensor, bf16, f16};

use crate::common::assert_refused;
use crate::support::{assert_close, assert_mentions, noise, values};

const HALVES: [[&str; 2]; 2] = [
    ["weight_g", "weight_v"],
    ["parametrizations.weight.original0", "parametrizations.weight.original1"],
];

/// Parameters of shape `[2, 2]`, by any names.
struct Named(Vec<(&'static str, Parameter<f64>)>);

impl Module<f64> for Named {
    fn list<'a>(&'a self, parts: &mut Parts<'a, f64>) {
        self.0.iter().for_each(|(name, parameter)| parts.add(name, parameter));
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, f64>) {
        self.0.iter_mut().for_each(|(name, parameter)| parts.add(name, parameter));
    }
}

fn named(names: &[&'static str]) -> Named {
    let parameter = |&name| (name, Parameter::new(&[2, 2], Init::Uniform(1.0)));
    Named(names.iter().map(parameter).collect())
}

/// A state whose tensors all differ.
fn state(entries: &[(&str, &[usize])]) -> Result<State> {
    let mut state = State::new();
    for (seed, (name, shape)) in entries.iter().enumerate() {
        state.insert(*name, &*noise::<f64>(shape, seed))?;
    }
    Ok(state)
}

fn split(halves: [&str; 2], g: (&[f64], &[usize]), v: [f64; 4]) -> Result<State> {
    let mut state = State::new();
    state.insert(halves[0], &*Tensor::from_vec(g.0.to_vec(), g.1)?)?;
    state.insert(halves[1], &*Tensor::from_vec(v.to_vec(), &[2, 2])?)?;
    Ok(state)
}

#[test]
fn a_compiled_modules_mark_is_ignored_anywhere() -> Result<()> {
    let mut net = named(&["0.0.weight", "1.my_orig_mod.weight"]);
    for first in ["0._orig_mod.0.weight", "_orig_mod.0._orig_mod._orig_mod.0._orig_mod.weight"] {
        for prefix in ["", "module.", "model._orig_mod.module."] {
            let state = state(&[(first, &[2, 2]), ("1.my_orig_mod.weight", &[2, 2])])?;
            net.initialize(&Cpu, 0)?;
            net.load_state(&Cpu, &state.renamed(|name| Some(format!("{prefix}{name}")))?)?;
            assert!(net.state()?.get::<f64>("0.0.weight")? == state.get(first)?);
        }
    }
    let both = state(&[("0._orig_mod.weight", &[2, 2]), ("0.weight", &[2, 2])])?;
    assert_mentions(named(&["0.weight"]).load_state(&Cpu, &both), &["two called 0.weight"]);
    Ok(())
}

#[test]
fn a_module_that_has_such_names_itself_loads_what_it_saved() -> Result<()> {
    for names in [
        &["0._orig_mod.weight", "0.weight"][..],
        &["_orig_mod.weight"],
        &HALVES[0],
        &HALVES[1],
        &["w", "w_g", "w_v"],
    ] {
        let (mut saved, mut loaded) = (named(names), named(names));
        saved.initialize(&Cpu, 0)?;
        loaded.load_state(&Cpu, &saved.state()?)?;
        for ((_, got), (_, expected)) in loaded.0.iter().zip(&saved.0) {
            assert!(got.value()? == expected.value()?);
        }
    }
    let own = state(&[("w_g", &[2, 2]), ("w_v", &[2, 2])])?;
    assert_mentions(named(&["w", "w_g", "w_v"]).load_state(&Cpu, &own), &["missing: w"]);
    Ok(())
}

#[test]
fn the_shape_of_the_norms_gives_their_axis() -> Result<()> {
    let mut net = named(&["weight"]);
    for halves in HALVES {
        for (g, v, weight) in [
            ((&[10.0, -1.0][..], &[2, 1][..]), [3.0, 4.0, 0.0, 2.0], [6.0, 8.0, 0.0, -1.0]),
            ((&[10.0, -1.0], &[1, 2]), [3.0, 0.0, 4.0, 2.0], [6.0, 0.0, 8.0, -1.0]),
            ((&[10.0], &[]), [1.0, 2.0, -2.0, 4.0], [2.0, 4.0, -4.0, 8.0]),
            ((&[5.0, 5.0], &[2, 1]), [3e200, 4e200, 3e-200, 4e-200], [3.0, 4.0, 3.0, 4.0]),
        ] {
            net.load_state(&Cpu, &split(halves, g, v)?)?;
            let weight = Tensor::from_vec(weight.to_vec(), &[2, 2])?;
            assert_close(net.0[0].1.value()?, &weight, 1e-15, halves[0]);
        }
    }
    Ok(())
}

#[test]
fn halves_of_any_float_type_are_joined_before_they_are_rounded() -> Result<()> {
    // The squares overflow `f16`.
    let (mut state, mut linear) = (State::new(), Linear::<bf16>::new(2, 1).bias(false));
    state.insert("weight_g", &*Tensor::full(&[1, 1], bf16::ONE)?)?;
    state.insert("weight_v", &*Tensor::from_fn(&[1, 2], |i| f16::from_f32([3e3, 4e3][i]))?)?;
    linear.load_state(&Cpu, &state)?;
    assert_eq!(values(linear.parameters()[0].1.value()?), [0.6f32, 0.8].map(f64::from));
    Ok(())
}

#[test]
fn halves_that_make_no_weight_are_refused() -> Result<()> {
    let mut net = named(&["weight"]);
    net.initialize(&Cpu, 0)?;
    let before = values(net.0[0].1.value()?);
    for [g, v] in HALVES {
        for (state, fault) in [
            (state(&[(g, &[2, 1])])?, format!("missing: {v}")),
            (state(&[(v, &[2, 2])])?, format!("missing: {g}")),
            (state(&[(g, &[2, 1]), (v, &[2, 3])])?, format!("misshapen: {v}")),
            (state(&[(g, &[3, 1]), (v, &[2, 2])])?, format!("misshapen: {g}")),
            (state(&[(g, &[0, 1]), (v, &[2, 2])])?, format!("misshapen: {g}")),
            (state(&[(g, &[2, 2]), (v, &[2, 2])])?, format!("misshapen: {g}")),
            (state(&[(g, &[2]), (v, &[2, 2])])?, format!("misshapen: {g}")),
            (state(&[(g, &[1, 1, 2]), (v, &[2, 2])])?, format!("misshapen: {g}")),
            (
                state(&[(g, &[]), (v, &[2, 2]), ("weight", &[2, 2])])?,
                format!("unexpected: {g}, {v}"),
            ),
            (split([g, v], (&[1.0; 2], &[2, 1]), [1.0, 1.0, 0.0, 0.0])?, "zeros for norm 1".into()),
        ] {
            assert_refused(net.load_state(&Cpu, &state), ErrorKind::State, "state");
            assert_mentions(net.load_state(&Cpu, &state), &[&fault]);
        }
    }
    assert_eq!(values(net.0[0].1.value()?), before);
    Ok(())
}

#[test]
fn an_empty_weight_has_nothing_to_join() -> Result<()> {
    let mut parameter = Parameter::<f32>::new(&[2, 0], Init::Constant(0.0));
    parameter.load_state(&Cpu, &state(&[("_g", &[2, 1]), ("_v", &[2, 0])])?)?;
    assert_eq!(parameter.value()?.shape(), [2, 0]);
    Ok(())
}
