//! Runs the kernels that Triton compiled, as `fixtures/manifest.json` describes them.

use std::collections::HashMap;
use std::path::Path;

use half::{bf16, f16};
use serde_json::Value;

use crate::gpu::*;

fn read(file: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    std::fs::read_to_string(directory.join(file)).unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The parameters of a fixture, by name. A scalar is a buffer of one element.
struct Inputs(HashMap<String, Vec<f64>>);

impl Inputs {
    fn at(&self, name: &str, index: usize) -> f64 {
        self.0[name][index]
    }

    fn scalar(&self, name: &str) -> usize {
        self.at(name, 0) as usize
    }

    /// The manifest's `at`, which is Python, put into Rust.
    fn position(&self, formula: &str, index: impl Fn(&str) -> usize) -> usize {
        match formula {
            "i" | "r" => index(formula),
            "m*ldc + n" => index("m") * self.scalar("ldc") + index("n"),
            "m*32 + n" => index("m") * 32 + index("n"),
            "r*N + n" => index("r") * self.scalar("N") + index("n"),
            "(r*W + c)*32 + o" => (index("r") * self.scalar("W") + index("c")) * 32 + index("o"),
            _ => panic!("no translation of `{formula}`"),
        }
    }

    /// The manifest's `value`, likewise. All sums are exact in f64.
    fn value(&self, formula: &str, index: impl Fn(&str) -> usize) -> f64 {
        let product = |a_by_rows: bool, b_by_rows: bool| {
            let (m, n, lda, ldb) = (index("m"), index("n"), self.scalar("lda"), self.scalar("ldb"));
            sum(self.scalar("K"), |k| {
                self.at("a", if a_by_rows { m * lda + k } else { k * lda + m })
                    * self.at("b", if b_by_rows { k * ldb + n } else { n * ldb + k })
            })
        };
        let row =
            |len, power| sum(len, |j| self.at("x", index("r") * self.scalar("N") + j).powi(power));
        match formula {
            "x[i]" => self.at("x", index("i")),
            "f16(x[i])" => f16::from_f32(self.at("x", index("i")) as f32).into(),
            "bf16(x[i])" => bf16::from_f32(self.at("x", index("i")) as f32).into(),
            "sum(a[m*lda + k] * b[k*ldb + n] for k in range(K))" => product(true, true),
            "sum(a[m*lda + k] * b[n*ldb + k] for k in range(K))" => product(true, false),
            "sum(a[k*lda + m] * b[k*ldb + n] for k in range(K))" => product(false, true),
            "sum(x[r*N + j] for j in range(n + 1))" => row(index("n") + 1, 1),
            "sum(x[r*N + j] for j in range(N)) / N" => row(self.scalar("N"), 1) / self.at("N", 0),
            _ if formula.starts_with("(N * sum(x[r*N + j]**2") => {
                let (len, count) = (self.scalar("N"), self.at("N", 0));
                (count * row(len, 2) - row(len, 1).powi(2)) / count.powi(2)
            }
            _ if formula.starts_with("sum(x[((r+u-1)*W + c+v-1)*16 + i]") => sum(9 * 16, |k| {
                let (height, width) = (self.scalar("H"), self.scalar("W"));
                let r = (index("r") + k / 48).wrapping_sub(1);
                let c = (index("c") + k / 16 % 3).wrapping_sub(1);
                let inside = r < height && c < width;
                let x = if inside { self.at("x", (r * width + c) * 16 + k % 16) } else { 0.0 };
                x * self.at("w", k * 32 + index("o"))
            }),
            _ if formula.starts_with("sum(a[m*32 + k] * b[k*32 + j] * c[j*32 + n]") => {
                let ab =
                    |j| sum(32, |k| self.at("a", index("m") * 32 + k) * self.at("b", k * 32 + j));
                sum(32, |j| ab(j) * self.at("c", j * 32 + index("n")))
            }
            _ => panic!("no translation of `{formula}`"),
        }
    }
}

fn sum(len: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..len).fold(0.0, |sum, index| sum + term(index))
}

fn contents(parameter: &Value) -> Vec<f64> {
    let Some(len) = parameter["len"].as_u64() else {
        return vec![parameter["value"].as_f64().unwrap_or(0.0)];
    };
    let element = |i: u64| match parameter["fill_bits"]["mantissas"].as_array() {
        Some(mantissas) => {
            let count = mantissas.len() as u64;
            let bits = (i / count) << 23 | number(&mantissas[(i % count) as usize]);
            f32::from_bits(bits as u32).into()
        }
        None => {
            let [seed, radius] = ["seed", "radius"].map(|key| number(&parameter["fill"][key]));
            ((i + seed).pow(2) * 7919 % 1_000_003 % (2 * radius + 1)) as f64 - radius as f64
        }
    };
    (0..len).map(element).collect()
}

fn encode(element: &Value, value: f64) -> Vec<u8> {
    match element.as_str().unwrap() {
        "f16" => f16::from_f32(value as f32).to_le_bytes().into(),
        "bf16" => bf16::from_f32(value as f32).to_le_bytes().into(),
        "f32" => (value as f32).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

fn is_nan(element: &Value, bytes: &[u8]) -> bool {
    match element.as_str().unwrap() {
        "f16" => f16::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        "bf16" => bf16::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        "f32" => f32::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
    }
}

/// What the buffer `name` should hold after the launch.
fn expected(fixture: &Value, inputs: &Inputs, name: &str) -> Vec<f64> {
    let mut values = inputs.0[name].clone();
    for rule in items(&fixture["expect"]).iter().filter(|rule| rule["buffer"] == name) {
        let bounds = rule["for"].as_object().unwrap();
        for flat in 0..bounds.values().map(number).product() {
            let index = |name: &str| {
                let earlier = bounds.iter().take_while(|(key, _)| *key != name);
                let stride: u64 = earlier.map(|(_, bound)| number(bound)).product();
                (flat / stride % number(&bounds[name])) as usize
            };
            values[inputs.position(rule["at"].as_str().unwrap(), index)] =
                inputs.value(rule["value"].as_str().unwrap(), index);
        }
    }
    values
}

fn run(fixture: &Value) {
    let _gpu = Gpu::new();
    let (file, parameters) = (fixture["file"].as_str().unwrap(), items(&fixture["params"]));
    let name = |parameter: &Value| parameter["name"].as_str().unwrap().to_owned();
    let inputs = Inputs(parameters.iter().map(|it| (name(it), contents(it))).collect());
    let argument = |it: &Value| match &inputs.0[&name(it)] {
        values if it["type"] == "buffer" => {
            upload(&values.iter().flat_map(|&x| encode(&it["element"], x)).collect::<Vec<_>>())
        }
        scalar => scalar[0] as u64,
    };
    let arguments: Vec<_> = parameters.iter().map(argument).collect();
    let [grid, block] =
        ["grid", "block"].map(|key| [0, 1, 2].map(|axis| number(&fixture[key][axis]) as u32));
    let shape =
        Shape { grid, block, shared_bytes: number(&fixture["dynamic_shared_bytes"]) as u32 };
    let kernel = function(load(&read(file)).unwrap(), fixture["entry"].as_str().unwrap()).unwrap();
    launch(kernel, shape, 0, &arguments).unwrap();

    for (it, &address) in parameters.iter().zip(&arguments).filter(|it| it.0["type"] == "buffer") {
        let (element, expected) = (&it["element"], expected(fixture, &inputs, &name(it)));
        let size = encode(element, 0.0).len();
        let bytes = download(address, size * expected.len()).expect(file);
        for (index, (found, value)) in bytes.chunks(size).zip(expected).enumerate() {
            let agree = found == encode(element, value) || value.is_nan() && is_nan(element, found);
            assert!(agree, "{file}: {}[{index}] is {found:02x?}, not {value}", name(it));
        }
    }
}

#[test]
fn every_fixture_gives_the_bits_in_its_manifest() {
    let manifest: Value = serde_json::from_str(&read("manifest.json")).unwrap();
    let fixtures = items(&manifest["fixtures"]);
    assert_eq!(fixtures.len(), 11);
    fixtures.iter().for_each(run);
}
