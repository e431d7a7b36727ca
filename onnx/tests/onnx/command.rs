//! The command `monokern-onnx`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use npyz::{NpyFile, Order, WriteOptions, WriterBuilder};

use crate::write::*;

/// Whether it succeeds, and what it prints.
fn command(folder: &Path, arguments: &str) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_monokern-onnx"))
        .current_dir(folder)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn it_inspects_runs_and_times() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, weight) = (folder.path(), floats("w", &[2, 1], &[1.0, -1.0]));
    for (name, last) in [("good.onnx", "y = Relu p"), ("bad.onnx", "y = Det p")] {
        let mut proto =
            model(vec![node("p = MatMul x w", vec![]), node(last, vec![])], vec![weight.clone()]);
        proto.graph.as_mut().unwrap().input = vec![port("x", Some(&[-1, 2]))];
        fs::write(folder.join(name), proto.write_buf().unwrap()).unwrap();
    }
    let options = WriteOptions::<f32>::new().default_dtype().shape(&[2, 2]).order(Order::Fortran);
    let mut writer =
        options.writer(File::create(folder.join("x.npy")).unwrap()).begin_nd().unwrap();
    writer.extend([5.0, 1.0, 2.0, 3.0]).and_then(|()| writer.finish()).unwrap();

    let (succeeds, text) = command(folder, "info bad.onnx");
    assert!(
        !succeeds && text.contains("x: f32 [n, 2]") && text.contains("the operator Det"),
        "{text}"
    );
    assert!(command(folder, "run good.onnx x=x.npy --out results").0);
    let y = NpyFile::new(File::open(folder.join("results/y.npy")).unwrap()).unwrap();
    assert_eq!((y.shape().to_vec(), y.into_vec::<f32>().unwrap()), (vec![2, 1], vec![3.0, 0.0]));
    let (succeeds, text) = command(folder, "bench good.onnx --dim n=7");
    assert!(succeeds && text.contains("Linear+Relu") && text.contains("[7, 1]"), "{text}");
    let (succeeds, text) = command(folder, "run good.onnx good.onnx");
    assert!(!succeeds && text.contains("cannot read good.onnx as .npy"), "{text}");
}
