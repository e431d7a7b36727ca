"""Runs PyTorch's CPU operators on monokern's kernels, in the whole process.

    import monokern.torch
    monokern.torch.enable()

A call that monokern does not take goes to PyTorch's own kernel. `report` tells which did, and why.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import torch

from monokern import _native
from monokern.torch._override import Override, Request

__all__ = ["OPERATORS", "disable", "enable", "enabled", "report"]

if torch.__version__ < (2, 12):  # type: ignore[operator]
    raise ImportError(f"monokern.torch needs PyTorch 2.12 or later, and this is {torch.__version__}")

_KERNELS = {kernel.name: kernel for kernel in _native.torch_kernels()}
_OVERRIDES = [Override(kernel) for kernel in _KERNELS.values()]
_LOCK = threading.RLock()

OPERATORS: tuple[str, ...] = tuple(dict.fromkeys(kernel.operator for kernel in _KERNELS.values()))
"""The names that `only` takes. Each stands for an operator's forward and backward kernels."""


def enable(only: Iterable[str] | None = None, *, everything: bool = False) -> None:
    """Replaces PyTorch's CPU kernels, or `only` those of some `OPERATORS`.

    With `everything`, it takes even the calls on which it would gain nothing. That is for tests.
    """
    _add(_select(only), Request(everything))


def disable(only: Iterable[str] | None = None) -> None:
    """Undoes the latest `enable` of each operator, or `only` of some. With none left, PyTorch's kernel is back."""
    with _LOCK:
        for override in _select(only):
            override.update(override.requests[:-1])


@contextlib.contextmanager
def enabled(only: Iterable[str] | None = None, *, everything: bool = False) -> Iterator[None]:
    """As `enable`, until the end of a `with` block."""
    overrides, request = _select(only), Request(everything)
    try:
        _add(overrides, request)
        yield
    finally:
        with _LOCK:
            for override in overrides:
                override.update([other for other in override.requests if other is not request])


def report(*, reset: bool = False) -> str:
    """A table of each kernel's calls that monokern ran and that it left to PyTorch, and why.

    It counts the calls that were made while enabled, since the last report with `reset`.
    """
    rows = [("operator", "kernel", "ran", "left", "why")]
    for kernel in _KERNELS.values():
        ran, left = kernel.counts(reset)
        if ran or left:
            why = ", ".join(f"{reason} ({count})" for reason, count in left.items())
            rows.append((kernel.operator, kernel.name, str(ran), str(sum(left.values())), why))
    a, b, c, d, _ = (max(map(len, column)) for column in zip(*rows))
    return "\n".join(f"{row[0]:{a}}  {row[1]:{b}}  {row[2]:>{c}}  {row[3]:>{d}}  {row[4]}".rstrip() for row in rows)


def _add(overrides: list[Override], request: Request) -> None:
    with _LOCK:
        for override in overrides:
            override.update([*override.requests, request])


def _select(only: Iterable[str] | None) -> list[Override]:
    names = OPERATORS if only is None else [only] if isinstance(only, str) else list(only)
    for name in names:
        if name not in OPERATORS:
            raise ValueError(f"only: expected names from {', '.join(OPERATORS)}; got {name!r}")
    return [override for override in _OVERRIDES if override.kernel.operator in names]
