//! Connects the device seam to the module of each operation.
#![allow(unused_variables)]

use super::Cuda;
use crate::error::Result;
use crate::op::{
    NormBackward, NormForward, Pooling, Product, RawEpilogue, RawGrads, Update, Windows,
};
use crate::plan::{Backend, InOut, Kernels, Pass, Weights};
use crate::tensor::{Raw, RawMut};

impl Backend for Cuda {}

impl Kernels for Cuda {
    type Plan = ();
    type Packed = ();

    fn plan(&self, product: &Product, pass: Pass) -> Result<Self::Plan> {
        unimplemented!()
    }
    fn pack(&self, example: &Product, weight: Raw, bias: Option<Raw>) -> Result<Self::Packed> {
        unimplemented!()
    }
    fn plan_packed(&self, product: &Product, packed: &Self::Packed) -> Result<Self::Plan> {
        unimplemented!()
    }
    fn path(plan: &Self::Plan) -> &'static str {
        unimplemented!()
    }
    fn scratch_size(plan: &Self::Plan, threads: Option<usize>) -> usize {
        unimplemented!()
    }

    fn forward(
        &self,
        plan: &Self::Plan,
        x: Raw,
        weights: Weights<Self::Packed>,
        epilogue: RawEpilogue,
        y: RawMut,
        scratch: &mut Self::Buffer,
    ) -> Result<()> {
        unimplemented!()
    }
    fn backward_input(
        &self,
        plan: &Self::Plan,
        dy: Raw,
        weight: Raw,
        dx: RawMut,
        scratch: &mut Self::Buffer,
    ) -> Result<()> {
        unimplemented!()
    }
    fn backward_params(
        &self,
        plan: &Self::Plan,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut Self::Buffer,
    ) -> Result<()> {
        unimplemented!()
    }
    fn bias_gradient(&self, dy: Raw, axis: usize, dbias: RawMut, update: Update) -> Result<()> {
        unimplemented!()
    }

    fn norm_forward(&self, norm: NormForward, data: InOut) -> Result<()> {
        unimplemented!()
    }
    fn norm_backward(&self, norm: NormBackward, data: InOut) -> Result<()> {
        unimplemented!()
    }
    fn norm_backward_params(&self, norm: NormBackward, dy: Raw) -> Result<()> {
        unimplemented!()
    }

    fn rectify(&self, slopes: Option<Raw>, data: InOut) -> Result<()> {
        unimplemented!()
    }
    fn rectify_backward(&self, slopes: Option<Raw>, x: Raw, data: InOut) -> Result<()> {
        unimplemented!()
    }
    fn slope_gradient(&self, x: Raw, dy: Raw, dslopes: RawMut, update: Update) -> Result<()> {
        unimplemented!()
    }

    fn pool_forward(&self, pooling: &Pooling, x: Raw, y: RawMut) -> Result<()> {
        unimplemented!()
    }
    fn pool_backward(&self, pooling: &Pooling, dy: Raw, dx: RawMut) -> Result<()> {
        unimplemented!()
    }
    fn im2col(&self, windows: &Windows, image: Raw, columns: RawMut) -> Result<()> {
        unimplemented!()
    }
    fn col2im(&self, windows: &Windows, columns: Raw, image: RawMut) -> Result<()> {
        unimplemented!()
    }

    fn copy(&self, source: Raw, destination: RawMut) -> Result<()> {
        unimplemented!()
    }
    fn upload(&self, source: Raw, destination: RawMut) -> Result<()> {
        Cuda::upload(self, source, destination)
    }
    fn download(&self, source: Raw, destination: RawMut) -> Result<()> {
        Cuda::download(self, source, destination)
    }
}
