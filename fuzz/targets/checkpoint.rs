//! Any bytes into the safetensors reader. What it accepts must survive a round trip, and must load
//! into a module whole or not at all.
#![no_main]

use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use monokern::nn::{BatchNorm1d, Linear, Module, Sequential, State};
use monokern::{Cpu, ErrorKind};
use monokern_fuzz::{extreme, mostly, rarely, several};

/// Some types of the format, with their sizes in bits.
const TYPES: [(&str, u128); 8] = [
    ("F32", 32),
    ("F16", 16),
    ("BF16", 16),
    ("F64", 64),
    ("I64", 64),
    ("U8", 8),
    ("F4", 4),
    ("C64", 64),
];

/// The most bytes of data that a file is given. One that claims more is truncated.
const MOST_DATA: u128 = 4096;

static NET: LazyLock<Sequential<f32>> = LazyLock::new(|| {
    let mut net = Sequential::new().named("fc", Linear::new(3, 2)).named("bn", BatchNorm1d::new(2));
    net.initialize(&Cpu, 0).unwrap();
    net
});
static STATE: LazyLock<State> = LazyLock::new(|| NET.state().unwrap());
static SEED: LazyLock<Vec<u8>> = LazyLock::new(|| STATE.to_bytes().unwrap());

fuzz_target!(|bytes: &[u8]| {
    if let Ok(file) = file(&mut Unstructured::new(bytes)) {
        match State::from_bytes(&file) {
            Ok(state) => check(&state),
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::TooLarge), "{error}");
            }
        }
    }
});

fn check(state: &State) {
    let written = state.to_bytes().unwrap();
    let reread = State::from_bytes(&written).unwrap();
    assert_eq!(format!("{reread:?}"), format!("{state:?}"));
    assert!(state.names().all(|name| values(&reread, name) == values(state, name)));
    assert_eq!(reread.to_bytes().unwrap(), written);

    let mut net = NET.clone();
    let outcome = net.load_state(&Cpu, state);
    let after = net.state().unwrap();
    match outcome {
        Ok(()) => {
            for name in after.names().filter(|name| !name.ends_with("num_batches_tracked")) {
                let find = |name: &str| {
                    state.names().find(|source| source.replace("_orig_mod.", "").ends_with(name))
                };
                match find(name) {
                    Some(source) => assert_eq!(values(&after, name), values(state, source)),
                    None => assert!(
                        halves(name).iter().any(|it| it.iter().all(|it| find(it).is_some()))
                    ),
                }
            }
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::State, "{error}");
            assert_eq!(after.to_bytes().unwrap(), *SEED);
        }
    }
}

/// The names of a weight's norms and direction, in each form of weight norm.
fn halves(name: &str) -> [[String; 2]; 2] {
    [
        ["g", "v"].map(|half| format!("{name}_{half}")),
        [0, 1].map(|half| format!("{}.original{half}", name.replace('.', ".parametrizations."))),
    ]
}

/// The bits of an entry as `f32`, with `None` for a NaN.
fn values(state: &State, name: &str) -> Option<Vec<Option<u32>>> {
    let tensor = state.get::<f32>(name).ok()?;
    Some(tensor.iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect())
}

fn file(u: &mut Unstructured) -> Result<Vec<u8>> {
    let (mut json, data) = match u.int_in_range(0..=3)? {
        0 => return u.bytes(u.len()).map(<[u8]>::to_vec),
        1 => {
            let (size, rest) = SEED.split_first_chunk().unwrap();
            let (json, data) = rest.split_at(u64::from_le_bytes(*size) as usize);
            (json.to_vec(), data.to_vec())
        }
        _ => parts(u)?,
    };
    edit(u, &mut json)?;
    let size = if rarely(u, 16)? { extreme(u)? } else { json.len() };
    let mut file = [&(size as u64).to_le_bytes()[..], &json, &data].concat();
    edit(u, &mut file)?;
    Ok(file)
}

/// A header and data that nearly fit the net.
fn parts(u: &mut Unstructured) -> Result<(Vec<u8>, Vec<u8>)> {
    let prefix = *u.choose(&["", "module.", "fc.", "é.\\u0000."])?;
    let (mut tensors, extra) = (Vec::new(), u.int_in_range(0..=3)?);
    for name in STATE.names().chain(["fc", "bn.weight.", "__metadata__"].into_iter().take(extra)) {
        let shape = STATE.get::<f32>(name).map_or(Vec::new(), |it| it.shape().to_vec());
        if rarely(u, 8)? {
            let ([g, v], dim) = (u.choose(&halves(name))?.clone(), u.int_in_range(0..=2)?);
            let norms = (0..shape.len()).map(|axis| if axis == dim { shape[axis] } else { 1 });
            tensors.extend([(g, norms.collect()), (v, shape)]);
        } else {
            tensors.push((name.replace('.', u.choose(&[".", "._orig_mod."])?), shape));
        }
    }
    let (mut entries, mut end) = (Vec::new(), 0u128);
    for (name, mut shape) in tensors {
        if rarely(u, 16)? {
            continue;
        }
        if rarely(u, 8)? {
            let rank = u.int_in_range(0..=9)?;
            shape = several(u, rank, |u| mostly(u, 0, 2))?;
        }
        let (dtype, bits) = *u.choose(&TYPES)?;
        let size = shape.iter().fold(bits, |bits, &len| bits.saturating_mul(len as u128)) / 8;
        let begin = if rarely(u, 32)? { extreme(u)? as u128 } else { end };
        end = begin.saturating_add(size);
        let fields =
            format!(r#""dtype":"{dtype}","shape":{shape:?},"data_offsets":[{begin},{end}]"#);
        entries.push(format!(r#""{prefix}{name}":{{{fields}}}"#));
    }
    let pattern: [u8; 7] = u.arbitrary()?;
    let data = pattern.into_iter().cycle().take(end.min(MOST_DATA) as usize).collect();
    Ok((format!("{{{}}}", entries.join(",")).into_bytes(), data))
}

/// Replaces a few stretches of `bytes`, or none.
fn edit(u: &mut Unstructured, bytes: &mut Vec<u8>) -> Result<()> {
    while rarely(u, 3)? {
        let start = u.int_in_range(0..=bytes.len())?;
        let (removed, added) = (u.int_in_range(0..=8)?, u.int_in_range(0..=8)?);
        bytes.splice(start..bytes.len().min(start + removed), u.bytes(added)?.iter().copied());
    }
    Ok(())
}
