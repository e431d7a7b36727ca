"""Runs ONNX models, with the interface of ONNX Runtime: `import monokern.onnx as ort`."""

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monokern._native import InvalidArgument, InvalidModel, OnnxError, OnnxModel, RunFailed, UnsupportedModel

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "ModelMetadata",
    "NodeArg",
    "OnnxError",
    "RunFailed",
    "RunOptions",
    "SessionOptions",
    "UnsupportedModel",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_PROVIDER = "CPUExecutionProvider"
_ONNX_NAMES = {"float": "float32", "double": "float64"}

GraphOptimizationLevel = enum.Enum(
    "GraphOptimizationLevel", ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"]
)
ExecutionMode = enum.Enum("ExecutionMode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])


def get_available_providers() -> list[str]:
    """The one provider that there is."""
    return [_PROVIDER]


def get_device() -> str:
    """Where models run."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, as nothing is logged."""


@dataclass(slots=True)
class RunOptions:
    """These have no effect, as nothing is logged."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` is the most threads that a run uses, or 0 for all.

    The others tune ONNX Runtime. They are taken so that its programs run, and have no effect.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each length in its shape is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The pairs of strings that a model's author has added."""

    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model, from a path or from a file's bytes. Threads may share it."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
    ) -> None:
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or [_PROVIDER]]
        if _PROVIDER not in names:
            raise InvalidArgument(f"providers: expected a list with {_PROVIDER}, the only one here, got {providers}")
        self._threads = (sess_options or SessionOptions()).intra_op_num_threads
        if not isinstance(self._threads, int) or self._threads < 0:
            raise InvalidArgument(f"intra_op_num_threads: expected 0 or more, got {self._threads!r}")
        if isinstance(path_or_bytes, bytes):
            self._model = OnnxModel.from_bytes(path_or_bytes)
        else:
            self._model = OnnxModel.load(path_or_bytes)
        self._input_types = {name: _ONNX_NAMES.get(kind, kind) for name, kind, _ in self._model.inputs()}
        self._output_names = [name for name, _, _ in self._model.outputs()]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be given."""
        return [NodeArg(name, f"tensor({kind})", shape) for name, kind, shape in self._model.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs that a run can give."""
        return [NodeArg(name, f"tensor({kind})", shape) for name, kind, shape in self._model.outputs()]

    def get_providers(self) -> list[str]:
        """The one provider that there is."""
        return [_PROVIDER]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model's author has added to it."""
        return ModelMetadata(self._model.metadata())

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[np.ndarray]:
        """Returns the outputs of these names, or all of them. An input is an array, or a list of numbers."""
        inputs = [(name, self._array(name, value)) for name, value in input_feed.items()]
        return [np.asarray(output) for output in self._model.run(output_names or self._output_names, inputs, self._threads)]

    def _array(self, name: str, value: Any) -> np.ndarray:
        """`value` in a form that the kernels can read where it lies."""
        try:
            array = np.asarray(value, self._input_types.get(name) if isinstance(value, list | tuple) else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgument(f'"{name}": {error}') from error
        if array.dtype == np.bool_:
            return np.asarray(array.view(np.uint8) != 0)
        if array.dtype.isnative and array.flags.aligned and not any(step % array.itemsize for step in array.strides):
            return array
        return array.astype(array.dtype.newbyteorder("="), order="C")
