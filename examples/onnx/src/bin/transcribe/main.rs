//! Transcribes a WAV file with Whisper.

mod audio;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use hub::fetch;
use monokern::Tensor;
use monokern_onnx::{Array, Dim, Model};
use serde_json::Value;
use tokenizers::DecodeOptions;

const MODEL: &str = "Xenova/whisper-tiny";
/// Half of the positions that the decoder has, as is usual.
const MOST_TOKENS: usize = 224;

/// Transcribes a WAV file with Whisper, and prints a line for each 30 seconds.
#[derive(Parser)]
struct Arguments {
    wav: PathBuf,
    /// The code of the language that is spoken, such as `en` [default: detected]
    #[arg(long)]
    language: Option<String>,
    /// Fetch the files with 8-bit weights, which are smaller and less accurate
    #[arg(long)]
    quantized: bool,
}

fn main() -> Result<()> {
    let Arguments { wav, language, quantized } = Arguments::parse();
    let samples =
        audio::read(&wav).with_context(|| format!("cannot read {} as WAV", wav.display()))?;
    let config: Value =
        serde_json::from_slice(&std::fs::read(fetch(MODEL, "generation_config.json")?)?)?;
    let language = language.map(|code| {
        config["lang_to_id"][format!("<|{code}|>")]
            .as_i64()
            .with_context(|| format!("Whisper has no language {code:?}"))
    });
    let (language, tokenizer) = (
        language.transpose()?,
        tokenizers::from_file(fetch(MODEL, "tokenizer.json")?).map_err(|error| anyhow!(error))?,
    );
    let suffix = if quantized { "_quantized" } else { "" };
    let encoder = Model::load(fetch(MODEL, &format!("onnx/encoder_model{suffix}.onnx"))?)?;
    let decoder = Model::load(fetch(MODEL, &format!("onnx/decoder_model_merged{suffix}.onnx"))?)?;
    for chunk in samples.chunks(audio::CHUNK) {
        let states =
            encoder.run([("input_features", &audio::spectrogram(chunk)?)])?["last_hidden_state"]
                .clone();
        let tokens = decode(Decoder::new(&decoder, states)?, &config, language)?;
        println!(
            "{}",
            tokenizer
                .decode(&tokens, &DecodeOptions::default())
                .map_err(|error| anyhow!(error))?
                .trim()
        );
    }
    Ok(())
}

/// Takes the likeliest token each time, until that is the end.
fn decode(mut decoder: Decoder, config: &Value, language: Option<i64>) -> Result<Vec<u32>> {
    let id =
        |value: &Value| value.as_i64().context("the model's generation_config.json lacks a token");
    let list = |name: &str| config[name].as_array().into_iter().flatten().filter_map(Value::as_i64);
    let likeliest = |logits: &[f32], tokens: &mut dyn Iterator<Item = i64>| {
        tokens
            .max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize]))
            .context("there are no tokens")
    };
    let logits = decoder.step(id(&config["decoder_start_token_id"])?)?;
    let mut languages = config["lang_to_id"]
        .as_object()
        .into_iter()
        .flat_map(|it| it.values())
        .filter_map(Value::as_i64);
    decoder.step(language.map_or_else(|| likeliest(&logits, &mut languages), Ok)?)?;
    decoder.step(id(&config["task_to_id"]["transcribe"])?)?;

    let (mut token, end, mut tokens) =
        (id(&config["no_timestamps_token_id"])?, id(&config["eos_token_id"])?, Vec::new());
    while tokens.len() < MOST_TOKENS {
        let mut logits = decoder.step(token)?;
        let unwanted = list("suppress_tokens")
            .chain(list("begin_suppress_tokens").filter(|_| tokens.is_empty()));
        unwanted.for_each(|token| logits[token as usize] = f32::NEG_INFINITY);
        // The tokens after the end are no text.
        token = likeliest(&logits, &mut (0..=end))?;
        if token == end {
            break;
        }
        tokens.push(token as u32);
    }
    Ok(tokens)
}

/// The merged decoder with its inputs, most of which are the keys and the values of earlier steps.
struct Decoder<'a> {
    model: &'a Model,
    inputs: BTreeMap<String, Array>,
    has_cache: bool,
}

impl<'a> Decoder<'a> {
    fn new(model: &'a Model, encoder_states: Array) -> Result<Self> {
        let mut inputs = BTreeMap::from([("encoder_hidden_states".into(), encoder_states)]);
        for port in model.info().inputs.iter().filter(|it| it.name.starts_with("past_key_values")) {
            let Some([_, Dim::Fixed(heads), _, Dim::Fixed(size)]) = port.shape.as_deref() else {
                continue;
            };
            inputs.insert(port.name.clone(), Tensor::<f32>::zeros(&[1, *heads, 0, *size])?.into());
        }
        Ok(Self { model, inputs, has_cache: false })
    }

    /// The logits of the token that follows this one.
    fn step(&mut self, token: i64) -> Result<Vec<f32>> {
        self.inputs.insert("input_ids".into(), Array::from_slice(&[token], &[1, 1])?);
        self.inputs.insert("use_cache_branch".into(), Array::from_slice(&[self.has_cache], &[1])?);
        let outputs = self.model.run(&self.inputs)?;
        for (name, array) in outputs.iter() {
            // Those of the encoder's states are computed on the first step alone.
            if let Some(layer) = name
                .strip_prefix("present")
                .filter(|it| !(self.has_cache && it.contains("encoder")))
            {
                self.inputs.insert(format!("past_key_values{layer}"), array.clone());
            }
        }
        self.has_cache = true;
        Ok(outputs["logits"].to_vec()?)
    }
}
