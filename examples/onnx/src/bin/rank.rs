//! Ranks sentences by how close their meaning is to a query's.

use anyhow::{Result, anyhow};
use clap::Parser;
use hub::fetch;
use monokern::{Reduce, Tensor};
use monokern_onnx::Model;
use tokenizers::{EncodeOptions, Tokenizer};

const MODEL: &str = "Xenova/all-MiniLM-L6-v2";

/// Ranks sentences by how close their meaning is to a query's. Each is read up to its 128th token.
#[derive(Parser)]
struct Arguments {
    query: String,
    #[arg(required = true)]
    sentences: Vec<String>,
}

fn main() -> Result<()> {
    let Arguments { query, sentences } = Arguments::parse();
    let (tokenizer, model) = (
        tokenizers::from_file(fetch(MODEL, "tokenizer.json")?).map_err(|error| anyhow!(error))?,
        Model::load(fetch(MODEL, "onnx/model.onnx")?)?,
    );
    let query = embed(&model, &tokenizer, &query)?;
    let mut ranked = Vec::new();
    for sentence in sentences {
        let cosine: f32 =
            embed(&model, &tokenizer, &sentence)?.iter().zip(&query).map(|(a, b)| a * b).sum();
        ranked.push((cosine, sentence));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.iter().for_each(|(cosine, sentence)| println!("{cosine:6.3}  {sentence}"));
    Ok(())
}

/// The mean of the states of a text's tokens, scaled to a length of one.
fn embed(model: &Model, tokenizer: &Tokenizer, text: &str) -> Result<Vec<f32>> {
    let encodings =
        tokenizer.encode(text, &EncodeOptions::default()).wait().map_err(|error| anyhow!(error))?;
    // The tokenizer pads with zeros, which one text alone does not need.
    let ids = Vec::from_iter(
        encodings[0].ids().iter().map(|it| i64::from(*it)).take_while(|&id| id != 0),
    );
    let shape = [1, ids.len()];
    let (ids, mask, types) =
        (Tensor::from_vec(ids, &shape)?, Tensor::full(&shape, 1)?, Tensor::zeros(&shape)?);
    let outputs =
        model.run([("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)])?;
    let mean = Reduce::mean().axes(&[1]).forward(&*outputs["last_hidden_state"].view::<f32>()?)?;
    let length = mean.iter().map(|it| it * it).sum::<f32>().sqrt();
    Ok(mean.iter().map(|it| it / length).collect())
}
