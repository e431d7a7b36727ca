"""Calls monokern.h with PyTorch tensors, through ctypes."""

import ctypes as c
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

DTYPES = {"f32": torch.float32, "f64": torch.float64, "f16": torch.float16, "bf16": torch.bfloat16}
AUTO, DIRECT = 0, 1


class DLTensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p), ("device_type", c.c_int32), ("device_id", c.c_int32), ("ndim", c.c_int32),
        ("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)), ("strides", c.POINTER(c.c_int64)), ("byte_offset", c.c_uint64),
    ]


class Argument(c.Structure):
    _fields_ = [("name", c.c_char_p), ("tensor", c.POINTER(DLTensor))]


class ConvParams(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32), ("algorithm", c.c_int32), ("transposed", c.c_int64), ("groups", c.c_int64),
        ("stride", c.c_int64 * 3), ("dilation", c.c_int64 * 3), ("pad_begin", c.c_int64 * 3),
        ("pad_end", c.c_int64 * 3), ("output_padding", c.c_int64 * 3),
    ]


Axes = int | tuple[int, ...]


@dataclass(frozen=True)
class Conv:
    """One convolution. An int stands for the same value on every spatial axis."""

    x: tuple[int, ...]
    out_channels: int
    kernel: Axes
    stride: Axes = 1
    pad: Axes = 0
    dilation: Axes = 1
    groups: int = 1
    transposed: bool = False
    output_padding: Axes = 0
    pad_end: Axes | None = None

    def axes(self, name: str) -> tuple[int, ...]:
        value = getattr(self, name)
        value = self.pad if value is None else value
        return value if isinstance(value, tuple) else (value,) * (len(self.x) - 2)

    @property
    def w(self) -> tuple[int, ...]:
        outer, inner = (self.x[1], self.out_channels) if self.transposed else (self.out_channels, self.x[1])
        return (outer, inner // self.groups, *self.axes("kernel"))

    @property
    def y(self) -> tuple[int, ...]:
        names = ("kernel", "stride", "dilation", "pad", "pad_end", "output_padding")
        sizes = [
            (n - 1) * s + d * (k - 1) + 1 + extra - lo - hi if self.transposed
            else (n + lo + hi - d * (k - 1) - 1) // s + 1
            for n, k, s, d, lo, hi, extra in zip(self.x[2:], *map(self.axes, names))
        ]
        return (self.x[0], self.out_channels, *sizes)

    def params(self, algorithm: int = AUTO) -> ConvParams:
        arrays = [(c.c_int64 * 3)(*self.axes(n)) for n in ("stride", "dilation", "pad", "pad_end", "output_padding")]
        return ConvParams(c.sizeof(ConvParams), algorithm, self.transposed, self.groups, *arrays)


class Refused(Exception):
    """A call returned a status other than MONOKERN_OK."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"status {status}: {message}")
        self.status, self.message = status, message


@cache
def library() -> Any:
    lib = c.CDLL(os.path.abspath(os.environ.get("MONOKERN_LIB", "target/release/libmonokern.so")))
    lib.monokern_last_error.restype = c.c_char_p
    return lib


def describe(t: torch.Tensor) -> DLTensor:
    code = {torch.bfloat16: 4, torch.bool: 6}.get(t.dtype, 2 if t.is_floating_point() else 0)
    array = c.c_int64 * t.ndim
    return DLTensor(t.data_ptr(), 2 if t.is_cuda else 1, t.device.index or 0, t.ndim,
                    code, t.element_size() * 8, 1, array(*t.shape), array(*t.stride()), 0)


def convert(argument: Any, place: Callable[[torch.Tensor], DLTensor] = describe) -> Any:
    """A dict of tensors becomes the arguments of monokern_call."""
    if isinstance(argument, dict):
        return (Argument * len(argument))(*(Argument(key.encode(), convert(t, place)) for key, t in argument.items()))
    if isinstance(argument, torch.Tensor):
        argument = place(argument)
    if isinstance(argument, c.Structure):
        return c.pointer(argument)
    return c.c_double(argument) if isinstance(argument, float) else argument


class Driver:
    """Runs each call on device copies of its CPU tensors, through whichever libcuda.so.1 the loader finds."""

    active: "Driver | None" = None

    def __init__(self) -> None:
        self.cuda, context = c.CDLL("libcuda.so.1"), c.c_void_p()
        self.do("cuInit", 0)
        self.do("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        self.do("cuCtxSetCurrent", context)

    def do(self, name: str, *arguments: Any) -> None:
        status = getattr(self.cuda, name)(*arguments)
        assert status == 0, f"{name} returned {status}"

    def stage(self, run: Callable[[Any], None], arguments: tuple) -> None:
        copies: dict[int, tuple[c.c_uint64, c.c_size_t]] = {}

        def upload(t: torch.Tensor) -> DLTensor:
            host, size, moved = t.untyped_storage().data_ptr(), t.untyped_storage().nbytes(), describe(t)
            if host not in copies:
                copies[host] = device, length = c.c_uint64(), c.c_size_t(size)
                self.do("cuMemAlloc_v2", c.byref(device), length)
                self.do("cuMemcpyHtoD_v2", device, c.c_void_p(host), length)
            moved.device_type, moved.data = 2, copies[host][0].value + t.storage_offset() * t.element_size()
            return moved

        try:
            run([convert(a, upload) for a in arguments])
        finally:
            self.do("cuCtxSynchronize")
            for host, (device, length) in copies.items():
                self.do("cuMemcpyDtoH_v2", c.c_void_p(host), device, length)
                self.do("cuMemFree_v2", device)


def bind(name: str, *arguments: Any) -> Callable[[], None]:
    """monokern_<name> with its arguments converted once, so that timing it times the library."""
    function, converted = getattr(library(), f"monokern_{name}"), [convert(a) for a in arguments]

    def run(given: Any = converted, _alive: Any = arguments) -> None:
        if status := function(*given):
            raise Refused(status, (library().monokern_last_error() or b"").decode())

    return partial(Driver.active.stage, run, arguments) if Driver.active else run


def call(name: str, *arguments: Any) -> None:
    bind(name, *arguments)()


def bind_pass(name: str, options: str, tensors: dict[str, torch.Tensor]) -> Callable[[], None]:
    """The same for a pass that monokern_call takes by name."""
    return bind("call", name.encode(), tensors, len(tensors), options.encode())


class Layer:
    """An owned monokern_layer."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        self.handle = c.c_void_p()
        call(f"{kind}_pack", *arguments, c.pointer(self.handle))
        self._free = library().monokern_layer_free

    def bind(self, x: torch.Tensor, y: torch.Tensor) -> Callable[[], None]:
        forward = bind("layer_forward", self.handle, x, y)

        def run(_alive: Layer = self) -> None:
            forward()

        return run

    def __del__(self) -> None:
        if self.handle:
            self._free(self.handle)
