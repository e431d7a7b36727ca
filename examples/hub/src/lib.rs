//! Files from the Hugging Face Hub.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use hf_hub::Cache;
use indicatif::{ProgressBar, ProgressStyle};

/// The path of a file of the model `id`. One that is not in the Hub's usual cache is downloaded once,
/// into the folder `monokern` beside that.
pub fn fetch(id: &str, file: &str) -> Result<PathBuf> {
    let (cache, name) = (Cache::from_env(), format!("{id}/{file}"));
    ensure!(
        name.split(['/', '\\', ':']).all(|part| !["", ".", ".."].contains(&part)),
        "{name:?} is not the name of a file on the Hub"
    );
    let path = cache
        .model(id.into())
        .get(file)
        .unwrap_or_else(|| cache.path().with_file_name("monokern").join(&name));
    if !path.exists() {
        let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let mut request = ureq::get(&format!("{endpoint}/{id}/resolve/main/{file}"));
        if let Some(token) = env::var("HF_TOKEN").ok().or(cache.token()) {
            request = request.set("Authorization", &format!("Bearer {token}"));
        }
        download(request, &name, &path)
            .with_context(|| format!("cannot fetch {file} of {id} from the Hugging Face Hub"))?;
    }
    Ok(path)
}

/// The file appears only once it is whole.
fn download(request: ureq::Request, name: &str, path: &Path) -> Result<()> {
    let (response, folder) = (request.call()?, path.parent().context("it has no folder")?);
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
    if let Some(Ok(len)) = response.header("Content-Length").map(str::parse) {
        bar.set_length(len);
    }
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut bar.wrap_read(response.into_reader()), &mut partial)?;
    bar.finish_and_clear();
    Ok(partial.persist(path).map(drop)?)
}
