//! Files from the Hugging Face Hub, through its usual cache.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};

/// The path of a file of the model `id`. Only one that is not in the cache is downloaded.
pub fn fetch(id: &str, file: &str) -> Result<PathBuf> {
    let (owner, name) = hf_hub::split_id(id);
    let model = HFClientSync::new()?.model(owner, name);
    let request = || model.download_file().filename(file);
    if let Ok(cached) = request().local_files_only(true).send() {
        return Ok(cached);
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(format!("{id} {file}"));
    let outcome = request().progress(Bar(bar.clone())).send();
    bar.finish_and_clear();
    outcome.with_context(|| format!("cannot fetch {file} of {id} from the Hugging Face Hub"))
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                self.0.set_position(files.iter().map(|file| file.bytes_completed).sum());
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => {}
        }
    }
}
