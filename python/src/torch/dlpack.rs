//! Reads a tensor's address, type and strides through DLPack's C exchange table, with no call into Python.
#![expect(unsafe_code, reason = "calls a function of PyTorch's")]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use monokern::{DType, Layout};
use pyo3::exceptions::PyImportError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

const DEVICE_CPU: i32 = 1;

#[repr(C)]
struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const usize,
    strides: *const isize,
    byte_offset: usize,
}

// DLPack's sizes have 64 bits.
const _: () = assert!(usize::BITS == 64);

type Describe = unsafe extern "C" fn(*mut PyObject, *mut DLTensor) -> c_int;

/// The start of `DLPackExchangeAPI`, which is the same throughout version 1.
#[repr(C)]
struct Table {
    version: [u32; 2],
    unused: [*const c_void; 4],
    dltensor_from_py_object_no_sync: Option<Describe>,
}

/// Where a tensor's elements are. It holds while the tensor lives and is not resized.
pub struct Memory {
    pub first: *mut u8,
    pub dtype: DType,
    pub layout: Layout,
}

impl Memory {
    /// The addresses from the first element to the end of the last. PyTorch has no negative strides.
    pub fn span(&self) -> Range<usize> {
        let axes = self.layout.shape().iter().zip(self.layout.strides());
        let last: usize = axes.map(|(len, step)| len.saturating_sub(1) * step.unsigned_abs()).sum();
        self.first.addr()..self.first.addr() + (last + 1) * self.dtype.size()
    }
}

/// Describes the instances of one class of tensors.
pub struct Exchange {
    class: Py<PyType>,
    describe: Describe,
}

impl Exchange {
    pub fn of(class: Bound<PyType>) -> PyResult<Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<Table>().as_ptr();
        // SAFETY: a capsule of that name holds a static table, and every version starts with its number.
        match unsafe {
            ((*table).version[0] == 1).then(|| (*table).dltensor_from_py_object_no_sync)
        } {
            Some(Some(describe)) => Ok(Self { class: class.unbind(), describe }),
            _ => Err(PyImportError::new_err("expected a PyTorch with version 1 of DLPack")),
        }
    }

    pub fn is_tensor(&self, object: &Bound<PyAny>) -> bool {
        object.is_instance(self.class.bind(object.py())).unwrap_or(false)
    }

    /// `None` for anything but a tensor on the CPU, of a type and a rank that the kernels take.
    pub fn memory(&self, object: &Bound<PyAny>) -> Option<Memory> {
        if !self.is_tensor(object) {
            return None;
        }
        let mut tensor = MaybeUninit::<DLTensor>::uninit();
        // SAFETY: the object is of the table's class, and this thread is attached to Python.
        if unsafe { (self.describe)(object.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            drop(PyErr::take(object.py()));
            return None;
        }
        // SAFETY: the call succeeded, so it has filled the description.
        let tensor = unsafe { tensor.assume_init() };
        let dtype = match (tensor.device_type, tensor.code, tensor.bits, tensor.lanes) {
            (DEVICE_CPU, 0, 64, 1) => DType::I64,
            (DEVICE_CPU, 2, 16, 1) => DType::F16,
            (DEVICE_CPU, 2, 32, 1) => DType::F32,
            (DEVICE_CPU, 2, 64, 1) => DType::F64,
            (DEVICE_CPU, 4, 16, 1) => DType::Bf16,
            _ => return None,
        };
        let (shape, strides): (&[_], &[_]) = match tensor.ndim as usize {
            0 => (&[], &[]),
            // SAFETY: both point at `ndim` values of the tensor's own, which is alive.
            rank => unsafe {
                (
                    slice::from_raw_parts(tensor.shape, rank),
                    slice::from_raw_parts(tensor.strides, rank),
                )
            },
        };
        let first = tensor.data.wrapping_byte_add(tensor.byte_offset).cast();
        Some(Memory { first, dtype, layout: Layout::strided(shape, strides).ok()? })
    }
}
