//! Files from the Hugging Face Hub.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hf_hub::api::sync::ApiBuilder;

/// The path of a file of the model `id`. One that is not in the Hub's usual cache is downloaded, with a progress bar.
pub fn fetch(id: &str, file: &str) -> Result<PathBuf> {
    let path = ApiBuilder::from_env().build()?.model(id.into()).get(file);
    path.with_context(|| format!("cannot fetch {file} of {id} from the Hugging Face Hub"))
}
