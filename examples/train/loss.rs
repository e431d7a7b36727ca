//! Compares logits with labels.

use monokern::{Element, TensorRef};

use crate::data::CLASSES;
use crate::layers::Activation;

/// Returns the mean cross-entropy, and stores its gradient times `scale`.
pub fn cross_entropy<T: Element>(logits: &mut Activation<T>, labels: &[usize], scale: f64) -> f64 {
    let batch = labels.len() as f64;
    let gradient = logits.gradient.as_mut_slice().expect("logits are row-major");
    let mut total = 0.0;
    for ((row, gradient), &label) in
        rows(&logits.value).zip(gradient.chunks_mut(CLASSES)).zip(labels)
    {
        // With the largest logit taken out, no exponential overflows.
        let top = row[likeliest(&row)];
        let odds = row.map(|logit| (logit - top).exp());
        let sum: f64 = odds.iter().sum();
        total += top + sum.ln() - row[label];
        for (class, slot) in gradient.iter_mut().enumerate() {
            *slot = T::narrow((odds[class] / sum - f64::from(class == label)) * scale / batch);
        }
    }
    total / batch
}

/// How many rows are largest at their label.
pub fn count_right<T: Element>(logits: &TensorRef<T>, labels: &[usize]) -> usize {
    rows(logits).zip(labels).filter(|(row, label)| likeliest(row) == **label).count()
}

fn rows<T: Element>(logits: &TensorRef<T>) -> impl Iterator<Item = [f64; CLASSES]> {
    let (rows, _) = logits.as_slice().expect("logits are row-major").as_chunks();
    rows.iter().map(|row| row.map(T::widen))
}

fn likeliest(row: &[f64; CLASSES]) -> usize {
    (1..CLASSES).fold(0, |best, class| if row[class] > row[best] { class } else { best })
}
