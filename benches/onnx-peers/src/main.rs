//! Times rten and tract on an ONNX file, for `benches/peers/run models rust`.
//!
//! Its arguments are the file, a folder with an `.npy` file for each input, and the number of threads.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use npyz::NpyFile;
use tract_linalg::multithread::{Executor, set_default_executor};
use tract_onnx::prelude::*;

/// Each input's name, shape and elements.
type Inputs = Vec<(String, Vec<usize>, Elements)>;

enum Elements {
    Floats(Vec<f32>),
    Longs(Vec<i64>),
}

fn main() -> Result<()> {
    let [_, path, folder, threads] = &Vec::from_iter(std::env::args())[..] else {
        bail!("expected three arguments")
    };
    let (inputs, threads) = (read(folder)?, threads.parse()?);
    // Either can be the faster.
    let rten = [false, true].map(|prepacks| on_rten(path, &inputs, threads, prepacks));
    let rten = rten.into_iter().reduce(|a, b| Ok(a?.min(b?))).context("there are two")?;
    for (name, time) in [("rten", rten), ("tract", on_tract(path, &inputs, threads))] {
        match time {
            Ok(seconds) => print!("{name} {:7.2} ms  ", seconds * 1e3),
            Err(error) => print!("{name} failed ({:.80})  ", error.to_string()),
        }
    }
    println!();
    Ok(())
}

fn read(folder: &str) -> Result<Inputs> {
    let input = |path: std::path::PathBuf| {
        let file = NpyFile::new(File::open(&path)?)?;
        let shape = file.shape().iter().map(|&len| len as usize).collect();
        let elements = match file.try_data::<f32>() {
            Ok(floats) => Elements::Floats(floats.collect::<Result<_, _>>()?),
            Err(file) => Elements::Longs(file.into_vec()?),
        };
        Ok((path.file_stem().context("it has a name")?.to_string_lossy().into(), shape, elements))
    };
    fs::read_dir(folder)?.map(|entry| input(entry?.path())).collect()
}

/// The seconds of the fastest of some runs.
fn fastest(mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..12).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        run().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

fn on_rten(path: &str, inputs: &Inputs, threads: usize, prepacks: bool) -> Result<f64> {
    let model = rten::ModelOptions::with_all_ops().prepack_weights(prepacks).load_file(path)?;
    let options = rten::RunOptions::default()
        .with_thread_pool(Some(Arc::new(rten::ThreadPool::with_num_threads(threads))));
    fastest(|| {
        let views = inputs.iter().map(|(name, shape, elements)| {
            let view = match elements {
                Elements::Floats(all) => rten::ValueView::from_shape(&shape[..], &all[..])?.into(),
                // It has no 64-bit integers.
                Elements::Longs(all) => rten::Value::from_shape(
                    &shape[..],
                    Vec::from_iter(all.iter().map(|&it| it as i32)),
                )?
                .into(),
            };
            Ok((model.node_id(name)?, view))
        });
        Ok(model
            .run(views.collect::<Result<_>>()?, model.output_ids(), Some(options.clone()))
            .map(drop)?)
    })
}

fn on_tract(path: &str, inputs: &Inputs, threads: usize) -> Result<f64> {
    set_default_executor(Executor::multithread(threads));
    let (mut model, mut values) =
        (onnx().with_ignore_output_shapes(true).model_for_path(path)?, TVec::new());
    for index in 0..inputs.len() {
        let wanted = &model.node(model.inputs[index].node).name;
        let tensor =
            match inputs.iter().find(|it| it.0 == *wanted).context("an input is missing")? {
                (_, shape, Elements::Floats(all)) => Tensor::from_shape(shape, all)?,
                (_, shape, Elements::Longs(all)) => Tensor::from_shape(shape, all)?,
            };
        model
            .set_input_fact(index, InferenceFact::dt_shape(tensor.datum_type(), tensor.shape()))?;
        values.push(tensor.into_tvalue());
    }
    let mut state = model.into_optimized()?.into_runnable()?.spawn()?;
    fastest(|| state.run(values.clone()).map(drop))
}
