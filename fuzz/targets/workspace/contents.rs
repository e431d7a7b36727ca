//! A tensor as the model has it.

use arbitrary::{Result, Unstructured};
use monokern::runtime::DynTensor;
use monokern::{DType, Tensor};
use monokern_fuzz::{rarely, several};

#[derive(Clone, Debug)]
pub struct Contents {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// In row-major order.
    pub values: Vec<f64>,
}

impl Contents {
    pub fn of(tensor: &DynTensor) -> monokern::Result<Self> {
        let values = tensor.to_host::<f64>()?.to_vec()?;
        Ok(Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), values })
    }

    /// The sum of two tensors, if they can be added.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        let round = |sum: f64| if self.dtype == DType::F32 { f64::from(sum as f32) } else { sum };
        let values = self.values.iter().zip(&other.values).map(|(a, b)| round(a + b)).collect();
        ((self.dtype, &self.shape) == (other.dtype, &other.shape))
            .then(|| Self { values, ..self.clone() })
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan());
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && self.values.iter().zip(&other.values).all(same)
    }
}

/// A small tensor of integers, of `f32` or sometimes `f64`.
pub fn new_tensor(u: &mut Unstructured) -> Result<DynTensor> {
    let (rank, first) = (u.int_in_range(0..=4)?, f64::from(u.arbitrary::<i8>()?));
    let shape = several(u, rank, |u| u.choose(&[2, 2, 3, 3, 1, 4, 0]).copied())?;
    let tensor = Tensor::from_fn(&shape, |i| first + i as f64).unwrap();
    Ok(if rarely(u, 8)? { tensor.into() } else { tensor.cast::<f32>().unwrap().into() })
}
