//! The native part of the Python package.

mod onnx;
mod torch;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::onnx::{
        InvalidArgument, InvalidModel, OnnxError, OnnxModel, RunFailed, UnsupportedModel,
    };
    #[pymodule_export]
    use crate::torch::{Kernel, torch_kernels};

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
