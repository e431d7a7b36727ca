"""Times each kernel of monokern.torch beside the stock one, in microseconds, on tensors of five sizes.

It takes every call, so the ratios show which calls python/src/torch/operators/gains.rs should leave.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

# It configures PyTorch's threads, so it comes first.
from timing import Contenders, keep_freed_memory, race

# isort: split
import monokern.torch
import torch

ATEN = torch.ops.aten
SIZES = [(1, 8, 4), (2, 16, 8), (2, 32, 16), (2, 96, 32), (8, 64, 56)]
# In seconds. A shorter round may end before the heap has stopped growing.
SPAN = 0.03
ACTIVATIONS = ["relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "hardtanh", "elu", "softplus", "mish"]
Calls = Iterator[tuple[Any, ...]]


def on_images(x: torch.Tensor) -> Calls:
    (batch, channels, side, _), dy, weight = x.shape, torch.randn_like(x), torch.rand(x.shape[1])
    wanted, groups, windows = [True] * 3, (batch, channels, side * side, 8), ([2, 2], [2, 2], [0, 0])
    yield "native_batch_norm", x, *(weight.clone() for _ in range(4)), True, 0.1, 1e-5
    yield "native_batch_norm_backward", dy, x, *[weight] * 5, True, 1e-5, wanted
    yield "native_group_norm", x, weight, weight, *groups, 1e-5
    saved = ATEN.native_group_norm(x, weight, weight, *groups, 1e-5)[1:]
    yield "native_group_norm_backward", dy, x, *saved, weight, *groups, wanted
    half, indices = ATEN.max_pool2d_with_indices(x, *windows)
    yield "max_pool2d_with_indices", x, *windows
    yield "max_pool2d_with_indices_backward", half, x, *windows, [1, 1], False, indices
    yield "avg_pool2d", x, *windows
    yield "avg_pool2d_backward", half, x, *windows, False, True, None
    yield "_adaptive_avg_pool2d", x, [3, 3]
    yield "_adaptive_avg_pool2d_backward", ATEN._adaptive_avg_pool2d(x, [3, 3]), x
    for mode, options in [("nearest", []), ("bilinear", [False]), ("bicubic", [False])]:
        yield f"upsample_{mode}2d", half, [side, side], *options
        yield f"upsample_{mode}2d_backward", dy, [side, side], half.shape, *options


def on_rows(x: torch.Tensor) -> Calls:
    row, dy, weight = x.shape[1:], torch.randn_like(x), torch.rand(x.shape[1])
    yield "mm", x, torch.randn(*row, *row)
    yield "native_layer_norm", x, row, weight, weight, 1e-5
    saved = ATEN.native_layer_norm(x, row, weight, weight, 1e-5)[1:]
    yield "native_layer_norm_backward", dy, x, row, *saved, weight, weight, [True] * 3
    yield "rms_norm", x, row, weight
    for name in ["_softmax", "_log_softmax"]:
        yield name, x, 1, False
        yield f"{name}_backward_data", dy, x, 1, x.dtype
    yield from ((name, x) for name in ACTIVATIONS)
    yield "threshold_backward", dy, x, 0
    yield from ((f"{name}_backward", dy, x) for name in ["gelu", "silu", "tanh", "hardswish", "mish"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression, such as norm")
    parser.add_argument("--dtype", default="float32", choices=["float64", "float32", "float16", "bfloat16"])
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_default_dtype(getattr(torch, args.dtype))

    rows = defaultdict(list)
    for batch, channels, side in SIZES:
        x = torch.randn(batch, channels, side, side)
        rows["elements"].append(f"{x.numel():18}")
        nhwc, matrix = x.contiguous(memory_format=torch.channels_last), x.view(-1, 4 * channels)
        for layout, calls in [("nchw", on_images(x)), ("nhwc", on_images(nhwc)), ("", on_rows(matrix))]:
            for name, *operands in (call for call in calls if re.search(args.only, call[0])):
                call: Contenders = {name: partial(getattr(ATEN, name).default, *operands)}
                stock = race(call, 3, SPAN)[name]
                with monokern.torch.enabled(everything=True):
                    ours = race(call, 3, SPAN)[name]
                rows[f"{name} {layout}"].append(f"{stock * 1e6:6.0f}{ours * 1e6:6.0f}{stock / ours:6.2f}")
    for name, cells in rows.items():
        print(f"{name:38}", *cells)


if __name__ == "__main__":
    main()
