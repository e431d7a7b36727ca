"""Runs a function on PyTorch's kernels and on ours, and holds the results against each other."""

import torch
from torch.utils._pytree import tree_leaves, tree_map

import monokern.torch

# The error allowed, relative to the largest element of a result. PyTorch's hardsigmoid has a sixth in f32.
TOLERANCE = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def ran() -> dict[str, int]:
    """The calls that each kernel has run since this was last asked."""
    rows = [line.split() for line in monokern.torch.report(reset=True).splitlines()[1:]]
    return {row[1]: int(row[2]) for row in rows if int(row[2])}


def copy(value):
    """A tensor with the same strides, in memory of its own."""
    if not is_dense(value):
        return value
    twin = value.detach().new_empty(0)
    twin.set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())
    return twin.requires_grad_(value.requires_grad)


def outcome(function, args, kwargs):
    """The results and the arguments afterwards, or the error."""
    args, kwargs = tree_map(copy, (args, kwargs))
    torch.manual_seed(0)
    try:
        return tree_leaves((function(*args, **kwargs), args, kwargs))
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        return error


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def used_strides(tensor):
    return [stride for stride, length in zip(tensor.stride(), tensor.shape) if length > 1]


def assert_same_kind(got, want, strides=torch.Tensor.stride):
    """The same error, or else the same shapes, types and strides."""
    if isinstance(want, Exception) or isinstance(got, Exception):
        assert repr(got) == repr(want), (repr(got)[:200], repr(want)[:200])
    else:
        kinds = [[is_dense(it) and (it.shape, it.dtype, strides(it)) for it in side] for side in (got, want)]
        assert kinds[0] == kinds[1], kinds


def assert_same_values(got, want):
    pairs = [] if isinstance(want, Exception) else [(a, b) for a, b in zip(got, want, strict=True) if is_dense(b)]
    tolerance = max((TOLERANCE.get(b.dtype, 0) for _, b in pairs), default=0)
    for a, b in pairs:
        is_real = b.is_floating_point() and b.numel() > 0
        allowed = tolerance * max(1, float(b.detach().nan_to_num(0, 0, 0).abs().max())) if is_real else 0
        torch.testing.assert_close(a, b, rtol=0, atol=allowed, equal_nan=True)


def ours(function, args, kwargs):
    with monokern.torch.enabled(everything=True):
        return outcome(function, args, kwargs)


def compare(function, *args, **kwargs):
    got, want = ours(function, args, kwargs), outcome(function, args, kwargs)
    assert_same_kind(got, want)
    assert_same_values(got, want)


def with_gradients(function, arrange=lambda dy: dy):
    """The function, followed by a backward pass from a seeded gradient."""

    def both(*args, **kwargs):
        results = function(*args, **kwargs)
        outputs, inputs = (
            [it for it in tree_leaves(tree) if isinstance(it, torch.Tensor) and it.requires_grad]
            for tree in (results, (args, kwargs))
        )
        if not outputs or not inputs:
            return results
        torch.manual_seed(1)
        dys = [arrange(torch.randn(it.shape).to(it.dtype)) for it in outputs]
        return results, torch.autograd.grad(outputs, inputs, dys, allow_unused=True)

    return both
