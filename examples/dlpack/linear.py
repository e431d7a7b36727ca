"""A linear layer on NumPy arrays, which pass through DLPack with no copy.

    cargo rustc --release --lib --features capi --crate-type cdylib
    python examples/dlpack/linear.py target/release/libmonokern.so
"""

import ctypes
import sys

import numpy as np

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi))


def call(library: ctypes.CDLL, function: str, *arrays: np.ndarray) -> None:
    """Calls a function whose arguments are all tensors."""
    # A capsule holds a DLManagedTensor, which starts with its DLTensor. It must outlive the call.
    capsules = [array.__dlpack__() for array in arrays]
    tensors = [ctypes.c_void_p(capsule_pointer(capsule, b"dltensor")) for capsule in capsules]
    if library[function](*tensors):
        library.monokern_last_error.restype = ctypes.c_char_p
        raise ValueError(library.monokern_last_error().decode())


def main() -> None:
    random = np.random.default_rng(0)
    x, weight, bias = (random.standard_normal(shape) for shape in ((5, 4), (3, 5), (3,)))
    y = np.empty((4, 3))
    # Any strides will do, so x can be transposed and reversed as it lies.
    call(ctypes.CDLL(sys.argv[1]), "monokern_linear_forward", x.T[::-1], weight, bias, y)
    np.testing.assert_allclose(y, x.T[::-1] @ weight.T + bias)
    print(y)


if __name__ == "__main__":
    main()
