"""A linear layer on NumPy arrays, which pass through DLPack with no copy. It needs NumPy 2.1.

    cargo rustc --release --lib --features capi --crate-type cdylib
    python examples/dlpack/linear.py target/release/libmonokern.so
"""

import ctypes
import sys

import numpy as np

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi))
READ_ONLY = 1


class Managed(ctypes.Structure):
    """The fields of a DLManagedTensorVersioned that come before its DLTensor."""

    _fields_ = [("version", ctypes.c_uint32 * 2), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p),
                ("flags", ctypes.c_uint64)]


def call(library: ctypes.CDLL, function: str, *arrays: np.ndarray) -> None:
    """Calls a function whose arguments are all tensors, with the output last."""
    # Only the versioned form can describe a read-only array. A capsule must outlive the call.
    capsules = [array.__dlpack__(max_version=(1, 0)) for array in arrays]
    managed = [Managed.from_address(capsule_pointer(capsule, b"dltensor_versioned")) for capsule in capsules]
    if managed[-1].flags & READ_ONLY:
        raise ValueError("the output is read-only")
    tensors = [ctypes.byref(it, ctypes.sizeof(Managed)) for it in managed]
    if library[function](*tensors):
        library.monokern_last_error.restype = ctypes.c_char_p
        raise ValueError(library.monokern_last_error().decode())


def main() -> None:
    random = np.random.default_rng(0)
    x, weight, bias = (random.standard_normal(shape) for shape in ((5, 4), (3, 5), (3,)))
    weight.flags.writeable, y = False, np.empty((4, 3))
    # Any strides will do, so x can be transposed and reversed as it lies.
    call(ctypes.CDLL(sys.argv[1]), "monokern_linear_forward", x.T[::-1], weight, bias, y)
    np.testing.assert_allclose(y, x.T[::-1] @ weight.T + bias)
    print(y)


if __name__ == "__main__":
    main()
