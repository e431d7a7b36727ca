"""Checks and times the operators beyond convolution beside PyTorch, through `monokern_call`.

`check` compares every result and gradient with PyTorch's in f64.
`speed` gives PyTorch's time over monokern's, for a forward and a backward pass.
`limits` gives shares of a copy's bandwidth, attention's GFLOP/s, and what an epilogue adds.
"""

import argparse
import itertools
import math
import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

# It configures PyTorch's threads, so it comes first.
from timing import CLOCKS, Contenders, keep_freed_memory, race

# isort: split
import torch
import torch.nn.functional as F
from binding import DTYPES, Driver, bind_pass, call

Shape = tuple[int, ...]
Tensors = dict[str, torch.Tensor]
TOKENS, IMAGE, HEADS = (8, 256, 768), (8, 64, 56, 56), (4, 6, 512, 64)


@dataclass(frozen=True)
class Case:
    """An operator. The gradient of an input is named with a `d`, and `function` takes the inputs in order."""

    operator: str
    options: str
    function: Callable[..., torch.Tensor]
    inputs: dict[str, Shape | torch.Tensor]
    # For each backward pass, its name and then its tensors.
    backward: tuple[str, ...] = ("backward x dy dx",)
    # What the forward pass saves, in the type of sums.
    saved: dict[str, Shape] = field(default_factory=dict)
    forward: str = "forward"
    device: ClassVar[str] = "cpu"

    def draw(self, dtype: torch.dtype, is_last: bool) -> Tensors:
        def tensor(name: str, given: Shape | torch.Tensor) -> torch.Tensor:
            t = (given if isinstance(given, torch.Tensor) else torch.randn(given)).to(self.device)
            is_parameter = self.operator.endswith("norm") and name != "x"
            t = t.to(wide(dtype) if is_parameter else dtype) if t.is_floating_point() else t
            return channels_last(t) if is_last and t.ndim > 2 else t

        return {name: tensor(name, given) for name, given in self.inputs.items()}

    def differentiated(self) -> list[str]:
        return [name for name in self.inputs if f"d{name}" in " ".join(self.backward).split()]

    def peer(self, inputs: Tensors, dy: torch.Tensor) -> Callable[[], Tensors]:
        names = self.differentiated()
        leaves = {name: t.detach().requires_grad_(name in names) for name, t in inputs.items()}

        def step() -> Tensors:
            y = self.function(*leaves.values())
            gradients = torch.autograd.grad(y, [leaves[name] for name in names], dy) if names else ()
            return {"y": y} | {f"d{name}": t for name, t in zip(names, gradients, strict=True)}

        return step

    def ours(self, inputs: Tensors, dy: torch.Tensor) -> tuple[list[Callable[[], None]], Tensors]:
        """The passes, and the tensors that they write."""
        saved = {name: dy.new_empty(shape, dtype=wide(dy.dtype)) for name, shape in self.saved.items()}
        if "indices" in self.forward:
            saved["indices"] = torch.empty_like(dy, dtype=torch.int64)
        y = {"indices" if self.operator == "argmax" else "y": torch.empty_like(dy)}
        results = y | {f"d{name}": torch.empty_like(inputs[name]) for name in self.differentiated()}
        known = inputs | saved | results | {"dy": dy}
        passes = [[self.forward, *inputs, *saved, *y], *(words.split() for words in self.backward)]
        return [bind_pass(f"{self.operator}.{name}", self.options, {it: known[it] for it in tensors})
                for name, *tensors in passes], results


def channels_last(t: torch.Tensor) -> torch.Tensor:
    return t.movedim(1, -1).contiguous().movedim(-1, 1)


def narrowed(inputs: Tensors, dtype: torch.dtype) -> Tensors:
    """PyTorch's norms take parameters of the element type."""
    return {name: t.to(dtype) if t.is_floating_point() else t for name, t in inputs.items()}


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def activation(name: str, x: Shape, **options: float) -> Case:
    special: dict[str, Callable[..., torch.Tensor]] = {
        "gelu_tanh": partial(F.gelu, approximate="tanh"),
        "clamp": torch.clamp,
        # The gradient of PyTorch's own has the nearest f32 to 1/6, in f64 too.
        "hardsigmoid": lambda x: F.relu6(x + 3) / 6,
    }
    function = special.get(name) or getattr(F, name)
    return Case(name, words(**options), partial(function, **options), {"x": x})


def words(**options: object) -> str:
    def text(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()

    return " ".join(f"{name}={text(value)}" for name, value in options.items())


def linear_map(operator: str, options: str, function: Callable[..., torch.Tensor], x: Shape) -> Case:
    return Case(operator, options, function, {"x": x}, ("backward dy dx",))


def softmax(name: str, x: Shape, axis: int = -1) -> Case:
    return Case(name, f"axis={axis}", partial(getattr(torch, name), dim=axis), {"x": x}, ("backward y dy dx",))


def layer_norm(x: Shape) -> Case:
    return Case("layer_norm", "", lambda x, w, b: F.layer_norm(x, w.shape, w, b),
                {"x": x, "weight": x[-1:], "bias": x[-1:]}, ("backward x dy weight mean invstd dx dweight dbias",),
                {"mean": x[:-1], "invstd": x[:-1]})


def rms_norm(x: Shape) -> Case:
    return Case("rms_norm", "eps=1e-6", lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), {"x": x, "weight": x[-1:]},
                ("backward x dy weight invstd dx dweight",), {"invstd": x[:-1]})


def group_norm(x: Shape, groups: int) -> Case:
    return Case("group_norm", f"groups={groups}", lambda x, w, b: F.group_norm(x, groups, w, b),
                {"x": x, "weight": x[1:2], "bias": x[1:2]}, ("backward x dy weight mean invstd dx dweight dbias",),
                {"mean": (x[0], groups), "invstd": (x[0], groups)})


def resize(x: Shape, mode: str, **options: object) -> Case:
    linear = ["linear", "bilinear", "trilinear"][len(x) - 3]
    theirs = {"linear": linear, "cubic": "bicubic", "nearest_exact": "nearest-exact"}.get(mode, mode)
    return linear_map("interpolate", words(mode=mode, **options), partial(F.interpolate, mode=theirs, **options), x)


def max_pool(x: Shape) -> Case:
    return Case("max_pool", "kernel=3 stride=2 padding=1", lambda x: F.max_pool2d(x, 3, 2, 1), {"x": x},
                ("backward_with_indices dy indices dx",), forward="forward_with_indices")


def adaptive(kind: str, x: Shape, size: int) -> Case:
    function = partial(getattr(F, f"adaptive_{kind}_pool{len(x) - 2}d"), output_size=size)
    backward = "backward x dy dx" if kind == "max" else "backward dy dx"
    # Ties, which 16-bit values have, go to the first pixel on both sides.
    return Case(f"adaptive_{kind}_pool", f"output_size={size}", function, {"x": x}, (backward,))


def matmul(a: Shape, b: Shape) -> Case:
    return Case("matmul", "", torch.matmul, {"a": a, "b": b}, ("backward_a b dy da", "backward_b a dy db"))


def binary(name: str, a: Shape | torch.Tensor, b: Shape) -> Case:
    return Case("binary", f"function={name}", getattr(torch, name), {"a": a, "b": b},
                ("backward_a a b dy da", "backward_b a b dy db"))


def attention(query: Shape, key: Shape, causal: bool = False, **mask: torch.Tensor) -> Case:
    function = partial(F.scaled_dot_product_attention, is_causal=causal, enable_gqa=query[1] != key[1])
    backward = f"backward query key value {' '.join(mask)} statistics y dy dquery dkey dvalue"
    return Case("attention", words(causal=causal), function, {"query": query, "key": key, "value": key, **mask},
                (backward,), {"statistics": (*query[:-1], 2)})


def checked() -> Iterator[Case]:
    x, images = (3, 6, 7, 10), [(2, 3, 11), (2, 3, 7, 10), (1, 2, 5, 4, 7)]
    positive = torch.rand(x) + 0.5
    for name in ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish", "hardsigmoid", "leaky_relu",
                 "elu", "softplus", "mish"):
        yield activation(name, x)
    yield from (activation("leaky_relu", x, negative_slope=0.2), activation("elu", x, alpha=0.5),
                activation("softplus", x, beta=2, threshold=3), activation("clamp", x, min=-0.3, max=0.7))
    for name in ("neg", "abs", "exp", "log", "sqrt", "erf", "sin", "cos", "round", "floor", "ceil", "trunc"):
        yield Case("unary", f"function={name}", getattr(torch, name), {"x": positive if name in "log sqrt" else x})
    for name in ("add", "sub", "mul", "div", "pow", "minimum", "maximum"):
        yield binary(name, positive, (6, 1, 10))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield Case("compare", f"function={name}", getattr(torch, name), {"a": positive.round(), "b": torch.ones(10)}, ())
    yield Case("select", "", torch.where, {"condition": positive > 1, "a": (7, 10), "b": (6, 1, 1)},
               ("backward_a condition dy da", "backward_b condition dy db"))
    for (name, theirs), axes in itertools.product(
            {"sum": "sum", "mean": "mean", "var": "var", "max": "amax", "min": "amin"}.items(), [(-1,), (0, 2), (1,)]):
        yield Case("reduce", words(function=name, axes=axes), partial(getattr(torch, theirs), dim=axes), {"x": x})
    for axis in (1, -1):
        yield from (softmax("softmax", x, axis), softmax("log_softmax", x, axis))
        yield Case("argmax", f"axis={axis}", partial(torch.argmax, dim=axis), {"x": x}, ())
    yield from (layer_norm(x), rms_norm(x), group_norm(x, 2), group_norm(x, 6), max_pool(x))
    for image in images:
        yield from (adaptive(kind, image, size) for kind in ("avg", "max") for size in (1, 3, 9))
        for target in ({"size": 9}, {"size": 3}, {"size": 1}, {"scale_factor": 2}, {"scale_factor": 1.3}):
            yield from (resize(image, mode, **target) for mode in ("nearest", "nearest_exact"))
            for mode, corners in itertools.product(["linear", "cubic"][:1 + (len(image) == 4)], (False, True)):
                yield resize(image, mode, align_corners=corners, **target)
        # An axis keeps its length. PyTorch's plain nearest then has a gradient that is not its own.
        yield from (resize(image, mode, scale_factor=1.1) for mode in ("nearest_exact", "linear"))
        for mode in ("constant", "reflect", "replicate", "circular"):
            pad = (3, 1, 0, 2, 1, 1)[:2 * len(image) - 4]
            yield linear_map("pad", words(pad=pad, mode=mode), partial(F.pad, pad=pad, mode=mode), image)
    yield linear_map("pixel_shuffle", "factor=2", lambda x: F.pixel_shuffle(x, 2), (2, 12, 3, 5))
    yield linear_map("pixel_unshuffle", "factor=3", lambda x: F.pixel_unshuffle(x, 3), (2, 2, 6, 9))
    yield from (matmul((3, 1, 5, 7), (2, 7, 9)), matmul((4, 5, 7), (7, 9)))
    yield Case("embedding", "padding_idx=2", lambda w, i: F.embedding(i, w, 2),
               {"weight": (5, 9), "indices": torch.randint(5, (4, 6))}, ("backward dy indices dweight",))
    yield Case("gather", "axis=2", lambda x, i: x.gather(2, i), {"x": x, "indices": torch.randint(7, (3, 5, 12, 10))},
               ("backward dy indices dx",))
    query, key, mask = (2, 6, 70, 24), (2, 2, 150, 24), torch.rand(70, 150) < 0.5
    mask[3] = False
    yield from (attention(query, key), attention(query, key, True), attention(key, (2, 2, 70, 24), True),
                attention(query, key, mask=mask), attention(query, key, bias=torch.randn(2, 1, 1, 150)))


def check() -> int:
    failures = count = 0
    for case, (name, dtype), is_last in itertools.product(checked(), DTYPES.items(), (False, True)):
        inputs = case.draw(dtype, is_last)
        exact = {name: t.double().contiguous() if t.is_floating_point() else t for name, t in inputs.items()}
        y = case.function(*exact.values())
        dy = torch.randn(y.shape).to(y.device, dtype) if y.is_floating_point() else y
        passes, results = case.ours(inputs, dy)
        for run in passes:
            run()
        for (tensor, got), expected in zip(results.items(), case.peer(exact, dy.double())().values(), strict=True):
            error = (got.double() - expected.double()).abs().max() / max(expected.double().abs().max(), 1e-3)
            count += 1
            if not error <= torch.finfo(dtype).eps * (4 if dtype.itemsize == 2 else 32):
                failures += 1
                print(f"{case.operator} {case.options} {name}, channels-last {is_last}: {tensor} is off by {error:.2e}")
    print(f"{failures} of {count} results differ from PyTorch's")
    return failures > 0


TIMED = {
    "gelu": activation("gelu", TOKENS),
    "gelu.tanh": activation("gelu_tanh", TOKENS),
    "silu": activation("silu", IMAGE),
    "tanh": activation("tanh", TOKENS),
    "softmax": softmax("softmax", (24, 256, 256)),
    "log_softmax": softmax("log_softmax", (64, 50257)),
    "layer_norm": layer_norm(TOKENS),
    "rms_norm": rms_norm(TOKENS),
    "group_norm": group_norm(IMAGE, 8),
    "bilinear": resize((4, 64, 56, 56), "linear", scale_factor=2),
    "nearest": resize((4, 64, 56, 56), "nearest", scale_factor=2),
    "max_pool": max_pool(IMAGE),
    "adaptive_avg_pool": adaptive("avg", IMAGE, 6),
    "bmm": matmul((48, 197, 64), (48, 64, 197)),
    "attention": attention(HEADS, HEADS),
    "attention.causal": attention(HEADS, HEADS, True),
}


def prepare(case: Case, is_last: bool, dtype: torch.dtype = torch.float32) -> tuple[Tensors, torch.Tensor]:
    inputs = case.draw(dtype, is_last)
    dy = torch.randn_like(case.function(*narrowed(inputs, dtype).values()))
    return inputs, channels_last(dy) if is_last else dy


def time(contenders: Contenders) -> dict[str, float]:
    return race(contenders, 5, 0.03, clock=CLOCKS[Case.device])


def speed(only: str, dtype: torch.dtype) -> None:
    ratios = []
    for name, case in TIMED.items():
        if not re.search(only, name):
            continue
        contenders: Contenders = {}
        is_image = len(case.inputs.get("x", ())) == 4
        for is_last in (False, True)[:1 + is_image]:
            (inputs, dy), layout = prepare(case, is_last, dtype), "nhwc" if is_last else "nchw"
            contenders[f"torch.{layout}"] = case.peer(narrowed(inputs, dtype), dy)
            contenders[f"ours.{layout}"] = partial(lambda passes: [run() for run in passes], case.ours(inputs, dy)[0])
        times = time(contenders)
        ours, theirs = (min(t for who, t in times.items() if who.startswith(side)) for side in ("ours", "torch"))
        ratios.append(theirs / ours)
        print(f"{name:18} ratio {ratios[-1]:5.2f} ", *(f" {who} {t * 1e3:.3f} ms" for who, t in times.items()), flush=True)
    print(f"mean {statistics.geometric_mean(ratios):.2f}, median {statistics.median(ratios):.2f}, least {min(ratios):.2f}")


def limits(only: str) -> None:
    # These do not fit the last-level cache.
    images, rows = (32, 64, 112, 112), (32 * 1024, 768)
    short = (math.prod(rows) // 32, 32)
    streamed = {name: (activation(name, rows), False) for name in ("relu", "gelu", "gelu_tanh", "silu", "tanh")} | {
        "mul by a row": (binary("mul", rows, rows[1:]), False), "mul, short rows": (binary("mul", short, short[1:]), False),
        "softmax": (softmax("softmax", rows), False), "softmax, short rows": (softmax("softmax", short), False),
        "layer_norm": (layer_norm(rows), False), "layer_norm, short rows": (layer_norm(short), False),
        "layer_norm, across": (layer_norm((32, 1024, 768)), True),
        "rms_norm": (rms_norm(rows), False), "rms_norm, short rows": (rms_norm(short), False),
        "group_norm nchw": (group_norm(images, 8), False), "group_norm nhwc": (group_norm(images, 8), True),
    }
    for name, (case, is_last) in streamed.items():
        if re.search(only, name):
            inputs, dy = prepare(case, is_last)
            (forward, backward, *_), results = case.ours(inputs, dy)
            copy = bind_pass("copy.forward", "", {"source": dy, "y": results["y"]})
            times = time({"copy": copy, "torch": partial(results["y"].copy_, dy), "forward": forward, "backward": backward})
            fastest, tensors = min(times["copy"], times["torch"]), 2 if case.operator == "binary" else 3
            print(f"{name:24} forward {fastest / times['forward']:4.0%}  backward "
                  f"{tensors / 2 * fastest / times['backward']:4.0%} of a copy's {2 * dy.nbytes / fastest / 1e9:.1f} GB/s")
    for tokens in (512, 1024, 1500) if re.search(only, "attention") else ():
        shape = (1, 12, tokens, 64)
        case = attention(shape, shape)
        forward, backward = case.ours(*prepare(case, False))[0]
        times, product = time({"forward": forward, "backward": backward}), 2e-9 * math.prod(shape) * tokens
        print(f"attention, {tokens:4} tokens: forward {2 * product / times['forward']:.0f} GFLOP/s,"
              f" backward {5 * product / times['backward']:.0f} GFLOP/s")
    if re.search(only, "epilogue"):
        x, y = (torch.randn(8, 28, 28, 256, device=Case.device).movedim(-1, 1) for _ in range(2))
        layer = {"x": x, "weight": torch.randn(256, 256, 1, 1, device=Case.device) / 16, "y": y}
        names = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish", "elu", "softplus", "mish")
        times = time({name: bind_pass("conv.forward_fused", name and f"activation={name}", layer) for name in ("", *names)})
        print("an epilogue adds", *(f" {name} {times[name] / times[''] - 1:.1%}" for name in names))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=("check", "speed", "limits"))
    parser.add_argument("--only", default="", help="a regular expression for what is timed")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--dtype", default="f32", choices=DTYPES, help="for speed")
    parser.add_argument("--device", default="cpu", choices=("cpu", "driver", "cuda"),
                        help="driver, for check: device memory from libcuda.so.1, real or simulated\n"
                             "cuda: PyTorch's GPU tensors (has not been run yet)")
    args = parser.parse_args()
    if args.device == "driver":
        if args.job != "check":
            parser.error("--device driver would time its copies: it is only for check")
        Driver.active = Driver()
    # A default device would slow each of PyTorch's calls, so only the drawing of tensors names it.
    Case.device = "cuda" if args.device == "cuda" else "cpu"
    keep_freed_memory()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    call("set_num_threads", args.threads)
    if args.job == "check":
        return check()
    if args.job == "speed":
        speed(args.only, DTYPES[args.dtype])
    else:
        limits(args.only)
    return 0


if __name__ == "__main__":
    sys.exit(main())
