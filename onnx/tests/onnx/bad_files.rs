//! A model is untrusted input.

use std::fs;
use std::path::Path;

use monokern_onnx::{Error, Model, Result};
use rten_onnx::onnx::{DataLocation, DataType, ModelProto, StringStringEntryProto, TensorProto};

use crate::write::*;

#[track_caller]
fn assert_says<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let message = outcome.expect_err("it must be refused").to_string();
    assert!(message.contains(words), "{message}");
}

fn affine(weight: TensorProto) -> ModelProto {
    model(
        vec![node("p = Mul x w", vec![]), node("y = Softmax p", vec![int("axis", 0)])],
        vec![weight],
    )
}

#[test]
fn one_error_lists_all_that_is_lacking() {
    let nodes = vec![
        node("a = Det x", vec![]),
        node("b = Relu a", vec![int("novel", 1)]),
        node("c = Pad b b", vec![text("mode", "symmetric")]),
        node("y = Loop c", vec![body("body", vec![node("d = Hardmax c", vec![])], "d")]),
    ];
    let strings = TensorProto { data_type: Some(DataType::STRING), ..floats("s", &[0], &[]) };
    let Err(Error::Unsupported(lacks)) = load(&model(nodes, vec![strings])) else {
        panic!("it loads")
    };
    let expected = [
        r#"Pad with mode = "symmetric""#,
        "the attribute `novel` of Relu",
        "the element type STRING",
        "the operator Det",
        "the operator Hardmax",
        "the operator Loop",
    ];
    assert_eq!(lacks, expected);
}

#[test]
fn a_file_that_is_cut_anywhere_or_is_something_else_is_refused() {
    let bytes = affine(floats("w", &[2], &[1.0, 2.0])).write_buf().unwrap();
    Model::from_bytes(&bytes).unwrap();
    for len in 0..bytes.len() {
        assert!(matches!(Model::from_bytes(&bytes[..len]), Err(Error::Format(_))), "{len} bytes");
    }
    assert_says(
        Model::from_bytes(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        "git lfs pull",
    );
    assert_says(Model::from_bytes(b"<!DOCTYPE html>"), "web page");
    // A graph that claims 2^62 bytes.
    assert_says(Model::from_bytes(b"\x3a\x80\x80\x80\x80\x80\x80\x80\x80\x40"), "cut short");
    assert!(matches!(Model::load(std::env::temp_dir()), Err(Error::Io(..))));
}

#[test]
fn no_changed_byte_causes_a_panic() {
    let bytes = affine(floats("w", &[2], &[1.0, 2.0])).write_buf().unwrap();
    let mut outcomes = [0; 2];
    for (place, byte) in
        (0..bytes.len()).flat_map(|place| [0, 1, 2, 10, 0x7f, 0x80, 0xff].map(|byte| (place, byte)))
    {
        let changed = [&bytes[..place], &[byte], &bytes[place + 1..]].concat();
        outcomes[usize::from(
            Model::from_bytes(&changed).and_then(|it| run(&it, &[2], &[0.0; 2])).is_ok(),
        )] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
}

#[test]
fn broken_graphs_are_refused_with_the_cause() {
    let of = |lines: &[&str]| {
        load(&model(lines.iter().map(|line| node(line, vec![])).collect(), vec![]))
    };
    assert_says(of(&["a = Add x y", "y = Relu a"]), "cycle");
    assert_says(of(&["y = Relu y"]), "cycle");
    assert_says(of(&["y = Relu z"]), r#""z" is used, and never defined"#);
    assert_says(of(&["y = Relu x", "y = Tanh x"]), "defined twice");
    assert_says(of(&["y = Add x"]), "Add y: it takes 2 inputs");
    assert_says(of(&["y z = Relu x"]), "has 2 outputs");
    assert_says(load(&affine(floats("w", &[3], &[1.0]))), r#"the tensor "w""#);
    assert_says(load(&affine(floats("w", &[1 << 40, 1 << 40], &[]))), "too large");
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| {
        let innermost = node("y = Relu x", vec![]);
        let wrap = |inner, _| {
            node(
                "y = If x",
                vec![body("then_branch", vec![inner], "y"), body("else_branch", vec![], "x")],
            )
        };
        load(&model(vec![(0..depth).fold(innermost, wrap)], vec![]))
    };
    assert_eq!(run(&nested(15).unwrap(), &[1], &[-1.0]).unwrap().1, [0.0]);
    assert!(matches!(nested(18), Err(Error::TooLarge(_))));
}

#[test]
fn absurd_sizes_are_refused_at_once() {
    let sum_of = |shape: &[i64]| {
        let nodes =
            vec![node("all = ConstantOfShape shape", vec![]), node("y = ReduceSum all", vec![])];
        run(&load(&model(nodes, vec![longs("shape", shape)]))?, &[], &[0.0])
    };
    assert_says(sum_of(&[1 << 25, 1 << 25]), "2^36 elements");
    assert_says(sum_of(&[1; 9]), "8 axes");
    assert_says(sum_of(&[-1]), "not negative");
}

fn with_external_data(folder: &Path, location: &str) -> Result<Model> {
    let entry = |key: &str, value: &str| StringStringEntryProto {
        key: Some(key.into()),
        value: Some(value.into()),
    };
    let external_data = vec![entry("location", location), entry("offset", "4")];
    let weight = TensorProto {
        external_data,
        data_location: Some(DataLocation::EXTERNAL),
        ..floats("w", &[2], &[])
    };
    let path = folder.join("model.onnx");
    fs::write(&path, model(vec![node("y = Mul x w", vec![])], vec![weight]).write_buf().unwrap())
        .unwrap();
    Model::load(path)
}

#[test]
fn external_data_stays_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let [folder, blobs, secret] = ["snapshot", "blobs", "secret"].map(|it| root.path().join(it));
    let data = [0f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    [&folder, &blobs].into_iter().for_each(|it| fs::create_dir(it).unwrap());
    [&folder.join("data"), &blobs.join("a"), &secret]
        .into_iter()
        .for_each(|it| fs::write(it, &data).unwrap());
    fs::write(folder.join("short"), &data[..11]).unwrap();
    let product = |model: Result<Model>| run(&model.unwrap(), &[2], &[1.0, 1.0]).unwrap().1;

    assert_eq!(product(with_external_data(&folder, "./data")), [2.0, 3.0]);
    assert_says(Model::from_bytes(&fs::read(folder.join("model.onnx")).unwrap()), "from its path");
    assert_says(with_external_data(&folder, "short"), "cut short");
    assert_says(with_external_data(&folder, "missing"), "cannot read");
    assert_says(with_external_data(&folder, "../secret"), "outside its folder");
    assert_says(with_external_data(&folder, secret.to_str().unwrap()), "outside its folder");
    #[cfg(unix)]
    {
        use std::os::unix::fs::symlink;
        symlink("../secret", folder.join("leak")).unwrap();
        assert_says(with_external_data(&folder, "leak"), "outside its folder");
        // In a hub's cache, both files are links.
        fs::remove_file(folder.join("model.onnx")).unwrap();
        symlink("../blobs/b", folder.join("model.onnx")).unwrap();
        symlink("../blobs/a", folder.join("linked")).unwrap();
        assert_eq!(product(with_external_data(&folder, "linked")), [2.0, 3.0]);
    }
}

#[test]
fn a_table_that_stays_in_its_file_notices_a_change() {
    let folder = tempfile::tempdir().unwrap();
    let (data, path) = (folder.path().join("data"), folder.path().join("model.onnx"));
    fs::write(&data, Vec::from_iter((0..1 << 22).flat_map(|it| (it as f32).to_le_bytes())))
        .unwrap();
    let external_data =
        vec![StringStringEntryProto { key: Some("location".into()), value: Some("data".into()) }];
    let table = TensorProto {
        external_data,
        data_location: Some(DataLocation::EXTERNAL),
        ..floats("t", &[2048, 2048], &[])
    };
    let nodes = vec![node("at = Cast x", vec![int("to", 7)]), node("y = Gather t at", vec![])];
    fs::write(&path, model(nodes, vec![table]).write_buf().unwrap()).unwrap();

    let model = Model::load(path).unwrap();
    let expected = Vec::from_iter((2048..4096).chain(2047 * 2048..1 << 22).map(|it| it as f32));
    assert_eq!(run(&model, &[2], &[1.0, -1.0]).unwrap(), (vec![2, 2048], expected));
    assert_says(run(&model, &[2], &[0.0, 2048.0]), "-2048..2048");
    fs::write(&data, vec![0; 1 << 20]).unwrap();
    assert_says(run(&model, &[2], &[1.0, 0.0]), "has changed");
}
