//! A weight that PyTorch's weight norm has split in two: `g * v / |v|`.

use super::entry::Entry;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::Tensor;

/// The names of `g` and `v` for the parameter `name`, under each of PyTorch's two `weight_norm`s.
pub(super) fn names(name: &str) -> [[String; 2]; 2] {
    let (parent, leaf) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
    [
        ["g", "v"].map(|half| format!("{name}_{half}")),
        [0, 1].map(|half| format!("{parent}parametrizations.{leaf}.original{half}")),
    ]
}

/// Whether `g` has one norm for the whole of `v`, or one for each index of an axis. A checkpoint
/// does not record that axis, `dim`, but `g` has a length of one along all the others.
pub(super) fn fits(g: &[usize], v: &[usize]) -> bool {
    let mut long = g.iter().enumerate().filter(|&(_, &len)| len != 1);
    long.next().is_none_or(|(dim, &len)| g.len() == v.len() && len == v[dim])
        && long.next().is_none()
}

/// The weight, from halves that [fit](fits).
pub(super) fn join(g: &Entry, v: &Entry) -> Result<Tensor<f64>> {
    let (norms, mut weight) = (g.to_tensor::<f64>()?, v.to_tensor::<f64>()?);
    let values = weight.as_mut_slice().expect("it is row-major");
    if values.is_empty() {
        return Ok(weight);
    }
    // The values that share a norm lie in runs, with the other norms' runs in between.
    let dim = g.shape.iter().position(|&len| len != 1);
    let run = dim.map_or(values.len(), |dim| v.shape[dim + 1..].iter().product());
    let count = norms.layout().len();
    for (index, g) in norms.iter().enumerate() {
        let slice = || values.chunks(run).skip(index).step_by(count).flatten();
        // In units of the largest value, no square overflows or vanishes.
        let unit = slice().fold(f64::MIN_POSITIVE, |most, v| most.max(v.abs()));
        let norm = slice().map(|v| (v / unit).powi(2)).sum::<f64>().sqrt();
        if norm == 0.0 {
            let got = format_args!("only zeros for norm {index}, from which PyTorch computes NaN");
            let expected = "a direction under weight norm";
            return Err(Error::new(ErrorKind::State, "state", expected, got));
        }
        let slice = values.chunks_mut(run).skip(index).step_by(count).flatten();
        slice.for_each(|v| *v = *v / unit / norm * g);
    }
    Ok(weight)
}
