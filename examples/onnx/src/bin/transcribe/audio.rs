//! From a WAV file to the spectrogram that Whisper takes.

use std::f64::consts::{PI, TAU};
use std::path::Path;

use anyhow::{Result, ensure};
use hound::{SampleFormat, WavReader};
use monokern::{Conv, MatMul, Pad, PaddingMode, Tensor};

const RATE: usize = 16_000;
/// The model hears 30 seconds at a time.
pub const CHUNK: usize = 30 * RATE;
const WINDOW: usize = 400;
const HOP: usize = 160;
const BINS: usize = WINDOW / 2 + 1;
const MELS: usize = 80;

/// The mean of a file's channels, at the model's rate.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    ensure!(
        (1000..=768_000).contains(&spec.sample_rate),
        "it has {} samples a second",
        spec.sample_rate
    );
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: Vec<f32> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect::<Result<_, _>>()?,
        SampleFormat::Int => reader
            .into_samples::<i32>()
            .map(|it| it.map(|it| it as f32 / full_scale))
            .collect::<Result<_, _>>()?,
    };
    let mono = samples
        .chunks(spec.channels.into())
        .map(|frame| frame.iter().sum::<f32>() / frame.len() as f32);
    Ok(resample(&Vec::from_iter(mono), f64::from(spec.sample_rate) / RATE as f64))
}

/// Takes a sample every `step`, with a Lanczos filter that removes what the new rate cannot hold.
fn resample(samples: &[f32], step: f64) -> Vec<f32> {
    const LOBES: f64 = 8.0;
    let (width, sinc) =
        (step.max(1.0), |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) });
    let sample = |index: usize| {
        let centre = index as f64 * step;
        let near = (centre - LOBES * width).ceil() as usize
            ..samples.len().min((centre + LOBES * width) as usize + 1);
        let weight = |distance: f64| sinc(distance) * sinc(distance / LOBES) / width;
        near.map(|it| f64::from(samples[it]) * weight((it as f64 - centre) / width)).sum::<f64>()
            as f32
    };
    (0..(samples.len() as f64 / step) as usize).map(sample).collect()
}

/// The log-mel spectrogram of up to a chunk of samples.
pub fn spectrogram(samples: &[f32]) -> Result<Tensor<f32>> {
    let signal = Tensor::from_fn(&[1, 1, CHUNK], |i| samples.get(i).copied().unwrap_or(0.0))?;
    let padded =
        Pad::new(&[WINDOW / 2, WINDOW / 2 - HOP]).mode(PaddingMode::Reflect).forward(&signal)?;
    // A Fourier transform of each frame is a convolution with Hann-windowed cosines, and then sines.
    let basis = Tensor::from_fn(&[2 * BINS, 1, WINDOW], |i| {
        let (row, turn) = (i / WINDOW, TAU * (i % WINDOW) as f64 / WINDOW as f64);
        ((1.0 - turn.cos()) / 2.0
            * (turn * (row % BINS) as f64 - (row / BINS) as f64 * PI / 2.0).cos()) as f32
    })?;
    let squares = Conv::new().stride(HOP).forward(&padded, &basis, None)?.map(|it| it * it)?;
    let filters = Tensor::from_fn(&[MELS, 2 * BINS], |i| filter(i / (2 * BINS), i % BINS) as f32)?;
    let logs = MatMul::new().forward(&filters, &squares)?.map(|it| it.max(1e-10).log10())?;
    let floor = logs.iter().fold(f32::MIN, f32::max) - 8.0;
    Ok(logs.map(|it| (it.max(floor) + 4.0) / 4.0)?)
}

/// The weight of a bin in a triangular filter of unit area, on Slaney's scale: linear up to 1 kHz, and then logarithmic.
fn filter(mel: usize, bin: usize) -> f64 {
    let growth = 6.4f64.ln() / 27.0;
    let top = 15.0 + (RATE as f64 / 2000.0).ln() / growth;
    let [low, peak, high] =
        [0, 1, 2].map(|corner| match (mel + corner) as f64 * top / (MELS + 1) as f64 {
            linear @ ..15.0 => linear * 200.0 / 3.0,
            above => 1000.0 * ((above - 15.0) * growth).exp(),
        });
    let hertz = (bin * RATE) as f64 / WINDOW as f64;
    ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak)).max(0.0) * 2.0 / (high - low)
}
