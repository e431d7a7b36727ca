//! Small tensors whose sums are exact, and the answers that the CPU gives for them.

use monokern::{Backend, Linear, Tensor, TensorRef};

/// Small integers with a long period, so that a misplaced element shows.
pub fn ramp(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |i| (i % 61) as f32 - 30.0).unwrap()
}

/// Both the input and the weight of the tests' linear layer.
pub fn square<D: Backend>(device: &D) -> Tensor<f32, D> {
    ramp(&[8, 8]).to_device(device).unwrap()
}

pub fn linear<D: Backend>(x: &TensorRef<f32, D>, weight: &TensorRef<f32, D>) -> Tensor<f32, D> {
    Linear::new().forward(x, weight, None).unwrap()
}

/// What [`linear`] makes of two of [`square`].
pub fn product() -> Vec<f32> {
    let square = square(&monokern::Cpu);
    values(&linear(&square, &square))
}

pub fn values(tensor: &TensorRef<f32, impl Backend>) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

pub fn clear(tensor: &mut TensorRef<f32, impl Backend>) {
    tensor.copy_from(&Tensor::<f32>::zeros(tensor.shape()).unwrap()).unwrap();
}
