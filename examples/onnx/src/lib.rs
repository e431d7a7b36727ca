//! What the examples share: files from the Hugging Face Hub.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hf_hub::api::sync::ApiBuilder;
use tokenizers::Tokenizer;

/// The path of a file of the model `id`. One that is not in the Hub's usual cache is downloaded, with a progress bar.
pub fn fetch(id: &str, file: &str) -> Result<PathBuf> {
    let path = ApiBuilder::from_env().build()?.model(id.into()).get(file);
    path.with_context(|| format!("cannot fetch {file} of {id} from the Hugging Face Hub"))
}

/// The tokenizer of the model `id`.
pub fn tokenizer(id: &str) -> Result<Tokenizer> {
    tokenizers::from_file(fetch(id, "tokenizer.json")?).map_err(|error| anyhow!(error))
}
