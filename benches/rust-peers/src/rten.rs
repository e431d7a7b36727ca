//! rten, which runs a layer as an ONNX model, and has no gradients.

use rten::{ModelOptions, Value, ValueView};

use crate::Result;
use crate::layers::{Case, Pass};
use crate::onnx;
use crate::race::{Contender, Library};

/// The model with and without prepacked weights, because either can be the faster.
pub fn contenders(case: &Case) -> Result<Vec<Contender>> {
    let lacks_the_rank = case.x.shape.len() > 4;
    if case.pass != Pass::Infer || lacks_the_rank {
        return Ok(Vec::new());
    }
    let contender = |prepack| {
        let model =
            ModelOptions::with_all_ops().prepack_weights(prepack).load(onnx::model(case))?;
        let x = case.x.clone();
        Contender::new(
            Library::Rten,
            model,
            move |model| {
                let x = ValueView::from_shape(&x.shape[..], &x.values[..])?;
                Ok(model.run_one(x.into(), None)?)
            },
            |_, y| Ok(vec![values(y)?]),
        )
    };
    [false, true].into_iter().map(contender).collect()
}

fn values(y: Value) -> Result<Vec<f32>> {
    Ok(rten_tensor::Tensor::<f32>::try_from(y)?.into_data())
}
