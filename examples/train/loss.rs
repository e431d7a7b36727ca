//! The loss, which is computed on the host.

use monokern::{Backend, Element, Result, Tensor, TensorRef};

/// Returns the mean cross-entropy of a row of logits for each label, and its gradient times `scale`.
pub fn cross_entropy(
    logits: &TensorRef<impl Element, impl Backend>,
    labels: &[usize],
    scale: f64,
) -> Result<(f64, Tensor<f64>)> {
    let (batch, classes) = (labels.len() as f64, logits.shape()[1]);
    let mut values: Vec<f64> = logits.to_vec()?.into_iter().map(Element::widen).collect();
    let mut total = 0.0;
    for (row, &label) in values.chunks_mut(classes).zip(labels) {
        // With the largest logit taken out, no exponential overflows.
        let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let sum: f64 = row.iter().map(|logit| (logit - top).exp()).sum();
        total += top + sum.ln() - row[label];
        for (class, slot) in row.iter_mut().enumerate() {
            *slot = ((*slot - top).exp() / sum - f64::from(class == label)) * scale / batch;
        }
    }
    Ok((total / batch, Tensor::from_vec(values, logits.shape())?))
}
