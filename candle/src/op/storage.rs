//! Lends candle's memory to the kernels, and gives theirs to candle, with no copy.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, Device, Layout, Shape, Storage, StorageRef, Tensor, WithDType};
use monokern::{ParamGrads, View, ViewMut};

use super::{Fallible, Float};

/// A tensor as candle passes it to a forward pass.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a>(pub &'a CpuStorage, pub &'a Layout);

impl<'a> Operand<'a> {
    pub fn view<T: Float>(self, name: &str) -> Fallible<View<'a, T>> {
        let Self(storage, layout) = self;
        let data = T::cpu_storage_as_slice(storage).map_err(|_| {
            format!("{name}: expected {:?}, got {:?}", <T as WithDType>::DTYPE, storage.dtype())
        })?;
        // An empty tensor may start past the end of its storage.
        let data = data.get(layout.start_offset()..).unwrap_or_default();
        let strides: Vec<_> = layout.stride().iter().map(|stride| stride.cast_signed()).collect();
        Ok(View::with_layout(data, monokern::Layout::strided(layout.dims(), &strides)?)?)
    }
}

/// A tensor whose storage is locked for reading.
pub(super) struct Locked<'a>(StorageRef<'a>, &'a Layout);

impl<'a> Locked<'a> {
    pub fn new(tensor: &'a Tensor) -> Self {
        let (storage, layout) = tensor.storage_and_layout();
        Self(storage, layout)
    }

    pub fn view<T: Float>(&self, name: &str) -> Fallible<View<'_, T>> {
        match &*self.0 {
            Storage::Cpu(storage) => Operand(storage, self.1).view(name),
            _ => Err(format!("{name}: expected a tensor on the CPU, got one on a GPU").into()),
        }
    }
}

/// A row-major result, in memory that candle can take over.
pub(super) struct Output<T> {
    data: Vec<T>,
    shape: Shape,
}

impl<T: Float> Output<T> {
    pub fn zeros(shape: &[usize]) -> Fallible<Self> {
        let len = monokern::Layout::row_major(shape)?.len();
        let mut data = Vec::new();
        data.try_reserve_exact(len).map_err(|cause| format!("result {shape:?}: {cause}"))?;
        data.resize(len, T::default());
        Ok(Self { data, shape: shape.into() })
    }

    /// Room for the gradient of `tensor`, if that can lead to a variable.
    pub fn for_gradient(tensor: &Tensor) -> Fallible<Option<Self>> {
        tensor.track_op().then(|| Self::zeros(tensor.dims())).transpose()
    }

    /// A copy of `vector`, for a kernel to update.
    pub fn copy_of(vector: &Tensor) -> Fallible<Self> {
        Ok(Self { data: vector.to_vec1()?, shape: vector.shape().clone() })
    }

    pub fn view_mut(&mut self) -> monokern::Result<ViewMut<'_, T>> {
        ViewMut::new(&mut self.data, self.shape.dims())
    }

    pub fn into_storage(self) -> (CpuStorage, Shape) {
        (T::to_cpu_storage_owned(self.data), self.shape)
    }

    pub fn into_tensor(self) -> candle_core::Result<Tensor> {
        Tensor::from_vec(self.data, self.shape, &Device::Cpu)
    }
}

/// Has `pass` compute those gradients of a weight and a bias that can lead to a variable.
pub(super) fn parameter_gradients<T: Float>(
    weight: &Tensor,
    bias: Option<&Tensor>,
    pass: impl FnOnce(ParamGrads<T>) -> monokern::Result<()>,
) -> Fallible<[Option<Output<T>>; 2]> {
    let mut dweight = Output::for_gradient(weight)?;
    let mut dbias = bias.map_or(Ok(None), Output::for_gradient)?;

    let mut weight_view = dweight.as_mut().map(Output::view_mut).transpose()?;
    let mut bias_view = dbias.as_mut().map(Output::view_mut).transpose()?;
    let mut grads = ParamGrads::new();
    if let Some(view) = &mut weight_view {
        grads = grads.weight(view);
    }
    if let Some(view) = &mut bias_view {
        grads = grads.bias(view);
    }
    pass(grads)?;

    Ok([dweight, dbias])
}
