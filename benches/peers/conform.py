"""Checks monokern's C interface against PyTorch's float64 results and gradients.

Every output starts as NaN inside a guarded buffer. On small integers the direct algorithm must be exact.
On random data an element may be off by one rounding to its type, plus a multiple of the accumulation
type's epsilon times the sum of its terms' magnitudes.
"""

import argparse
import math
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from binding import AUTO, DIRECT, DTYPES, Conv, Driver, Layer, Refused, call, describe
from torch import Tensor

LAYOUTS = ("row-major", "channels-last", "sliced", "reversed-axes")
GROUPS = ("conv", "linear", "norm", "prelu", "views", "hard", "threads", "refusals")
GUARD = 64
SLACK = {DIRECT: 32, AUTO: 256}
Check = tuple[str, Callable[[], None]]


@dataclass
class Setup:
    """The element type and layouts of one check, and the buffers it has handed out."""

    dtype: torch.dtype
    layout: str = "row-major"  # or "mixed": a draw for each tensor
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        self.rng, self.generator = random.Random(self.seed), torch.Generator().manual_seed(self.seed)
        self.wide = torch.promote_types(self.dtype, torch.float32)
        self.buffers: list[tuple[Tensor, Tensor]] = []

    def values(self, shape: tuple[int, ...], integers: bool = False) -> Tensor:
        """Random float64 values that the element type holds exactly."""
        if integers:
            return torch.randint(-2, 3, shape, generator=self.generator).double()
        return torch.randn(shape, generator=self.generator, dtype=torch.float64).to(self.dtype).double()

    def out(self, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        layout = self.rng.choice(LAYOUTS) if self.layout == "mixed" else self.layout
        order = list(range(len(shape)))
        if layout == "channels-last" and len(shape) > 2:
            order.append(order.pop(1))
        elif layout == "reversed-axes":
            order.reverse()
        strides, span = [0] * len(shape), self.rng.choice((1, 2)) if layout == "sliced" else 1
        for axis in reversed(order):
            strides[axis] = span
            span *= max(shape[axis], 1) + (layout == "sliced")
        buffer = torch.full((span + 2 * GUARD,), math.nan, dtype=dtype or self.dtype, device=self.device)
        view = buffer.as_strided(shape, strides, GUARD - (layout == "sliced"))
        self.buffers.append((buffer, view))
        return view

    def put(self, values: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
        return None if values is None else self.out(tuple(values.shape), dtype).copy_(values)

    def finish(self) -> None:
        for buffer, view in self.buffers:
            view.fill_(math.nan)
            assert buffer.isnan().all(), "wrote outside a tensor"


def close(what: str, got: Tensor, want: Tensor, magnitude: Tensor | float | None, slack: float = 32) -> None:
    """With no magnitude, got must be want rounded once."""
    dtype, got = got.dtype, got.cpu().double()
    rounded = want.to(dtype).double()
    good = (got == rounded) | (got.isnan() & want.isnan())
    if magnitude is not None:
        own, wide = torch.finfo(dtype), torch.finfo(torch.promote_types(dtype, torch.float32))
        bound = own.eps * (want.abs() + own.tiny) + slack * wide.eps / 2 * magnitude
        good |= ((got - want).abs() <= bound) & want.isfinite()
    if not good.all():
        at = tuple((~good).nonzero()[0].tolist())
        raise AssertionError(f"{what}{list(at)} is {got[at]:.9g}, not {want[at]:.9g} ({(~good).sum()} of {got.numel()})")


def convolve(conv: Conv, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    rank, axes = x.ndim - 2, conv.axes

    def pads(begin: list[int], end: list[int]) -> list[int]:
        return [n for pair in reversed(list(zip(begin, end))) for n in pair]

    if conv.transposed:
        y = getattr(F, f"conv_transpose{rank}d")(x, w, None, axes("stride"), 0, 0, conv.groups, axes("dilation"))
        y = F.pad(y, pads([0] * rank, list(axes("output_padding"))))
        y = F.pad(y, pads([-n for n in axes("pad")], [-n for n in axes("pad_end")]))
    else:
        x = F.pad(x, pads(list(axes("pad")), list(axes("pad_end"))))
        y = getattr(F, f"conv{rank}d")(x, w, None, axes("stride"), 0, axes("dilation"), conv.groups)
    return y + b.view(-1, *[1] * rank)


def with_gradients(function: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    leaves = [t.clone().requires_grad_() for t in inputs]
    y = function(*leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def check_product(s: Setup, op: str, head: tuple, function: Callable[..., Tensor], data: list[Tensor],
                  algorithm: int, exact: bool) -> None:
    """All passes of a convolution or a linear layer; head is what its calls take before the tensors."""
    dy, x, w, b = data
    has_bias = s.rng.random() < 0.7
    want = with_gradients(function, dy, x, w, b * has_bias)
    sizes = with_gradients(function, *(t.abs().nan_to_num(0, 0, 0) for t in data))
    if algorithm == AUTO:  # a transform method's error is relative to the tile, not to the element
        sizes = [t.max() if t.numel() else 0.0 for t in sizes]

    def same(what: str, got: Tensor, i: int, scale: float = 1.0, start: float = 0.0) -> None:
        close(what, got, scale * want[i] + start, None if exact else sizes[i] + start, SLACK[algorithm])

    tdy, tx, tw, tb = s.put(dy), s.put(x), s.put(w), s.put(b if has_bias else None)
    y, packed_y, dx, dw, db = (s.out(tuple(t.shape)) for t in (dy, dy, x, w, b))
    call(f"{op}_forward", *head, tx, tw, tb, y)
    same("y", y, 0)
    call(f"{op}_backward_input", *head, tdy, tw, dx)
    same("dx", dx, 1)
    call(f"{op}_backward_params", *head, tx, tdy, dw, db, 1.0, 0)
    same("dweight", dw, 2)
    same("dbias", db, 3)
    call(f"{op}_backward_params", *head, tx, tdy, dw.fill_(3), db.fill_(3), -0.5, 1)
    same("accumulated dweight", dw, 2, -0.5, 3)
    same("accumulated dbias", db, 3, -0.5, 3)
    layer = Layer(op, *head, tx, tw, tb)
    assert tw is not None
    tw.fill_(math.nan)  # the layer owns its copy
    layer.bind(s.put(x), packed_y)()
    same("packed y", packed_y, 0)
    s.finish()


def check_conv(s: Setup, conv: Conv, algorithm: int = AUTO, integers: bool = False,
               edit: Callable[..., object] = lambda *_: None) -> None:
    data = [s.values(shape, integers) for shape in (conv.y, conv.x, conv.w, (conv.out_channels,))]
    edit(*data)
    check_product(s, "conv", (conv.params(algorithm),), partial(convolve, conv), data, algorithm,
                  integers and algorithm == DIRECT)


def check_linear(s: Setup, lead: tuple[int, ...], inputs: int, outputs: int, integers: bool = False) -> None:
    data = [s.values(shape, integers) for shape in ((*lead, outputs), (*lead, inputs), (outputs, inputs), (outputs,))]
    check_product(s, "linear", (), F.linear, data, DIRECT, integers)


def check_norm(s: Setup, shape: tuple[int, ...], training: bool, centre: float = 0, spread: float = 1) -> None:
    channel, axes = (shape[1],), [0, *range(2, len(shape))]
    x, dy = (s.values(shape) * spread + centre).to(s.dtype).double(), s.values(shape)
    affine = s.rng.random() < 0.7
    w, b = (s.values(channel), s.values(channel)) if affine else (torch.ones(channel).double(), torch.zeros(channel).double())
    old = [(s.values(channel) + centre).to(s.wide).double(), (s.values(channel).abs() + 0.5).to(s.wide).double()]
    running = [t.clone() for t in old]
    want = with_gradients(lambda x, w, b: F.batch_norm(x, *running, w, b, training, 0.25, 1e-5), dy, x, w, b)
    mean, var = (x.mean(axes), x.var(axes, correction=0)) if training else old
    invstd = (var + 1e-5).rsqrt()

    def each(t: Tensor) -> Tensor:
        return t.view(-1, *[1] * (len(shape) - 2))

    tx, tw, tb = s.put(x), *(s.put(t if affine else None, s.wide) for t in (w, b))
    stats = [s.put(t, s.wide) for t in old]
    saved = [s.out(channel, s.wide) if training else None for _ in range(2)]
    y, dx, dw, db = s.out(shape), s.out(shape), s.out(channel, s.wide), s.out(channel, s.wide)
    call("batch_norm_forward", tx, tw, tb, *stats, int(training), 0.25, 1e-5, y, *saved)
    # Rounding the mean moves the normalized value by up to epsilon * reach.
    reach = (x.abs().amax(axes) + mean.abs()) * invstd + 1
    close("y", y, want[0], each(reach * w.abs() + b.abs()))
    close("running_mean", stats[0], running[0], x.abs().mean(axes) + old[0].abs())
    close("running_var", stats[1], running[1], running[1] * reach)
    if training:
        close("save_mean", saved[0], mean, x.abs().mean(axes))
        close("save_invstd", saved[1], invstd, invstd * reach)
    call("batch_norm_backward", tx, s.put(dy), tw, s.put(mean, s.wide), s.put(invstd, s.wide), int(training), dx, dw, db)
    close("dx", dx, want[1], each(w.abs() * invstd * dy.abs().amax(axes) * reach * 4))
    close("dweight", dw, want[2], dy.abs().sum(axes) * reach)
    close("dbias", db, want[3], dy.abs().sum(axes))
    s.finish()


def check_prelu(s: Setup, shape: tuple[int, ...], shared: bool) -> None:
    x, dy, w = s.values(shape, True), s.values(shape, True), s.values((1 if shared else shape[1],), True) / 4
    want = with_gradients(F.prelu, dy, x, w)
    y, dx, dw = s.out(shape), s.out(shape), s.out(tuple(w.shape))
    call("prelu_forward", s.put(x), s.put(w), y)
    call("prelu_backward", s.put(x), s.put(dy), s.put(w), dx, dw)
    for what, got, expected in zip(("y", "dx", "dweight"), (y, dx, dw), want):
        close(what, got, expected, None)
    s.finish()


def check_threads(s: Setup, conv: Conv) -> None:
    """The same bits at every thread count."""
    x, w, dy = (s.put(s.values(shape)) for shape in (conv.x, conv.w, conv.y))
    runs = []
    for threads in (1, 2, 3, 7):
        call("set_num_threads", threads)
        y, dx, dw, db = (s.out(shape) for shape in (conv.y, conv.x, conv.w, (conv.out_channels,)))
        z, mean, invstd = s.out(conv.x), s.out(conv.x[1:2], s.wide), s.out(conv.x[1:2], s.wide)
        call("conv_forward", conv.params(), x, w, None, y)
        call("conv_backward_input", conv.params(), dy, w, dx)
        call("conv_backward_params", conv.params(), x, dy, dw, db, 1.0, 0)
        call("batch_norm_forward", x, None, None, None, None, 1, 0.1, 1e-5, z, mean, invstd)
        runs.append((y, dx, dw, db, z, mean, invstd))
    call("set_num_threads", 0)
    for run in runs[1:]:
        assert all(map(torch.equal, runs[0], run)), "the result depends on the thread count"


def check_views(s: Setup) -> None:
    """Zero and negative strides, a byte offset, and NULL strides."""
    conv = Conv((2, 5, 9, 8), 7, 3, 1, 1)
    x, w = s.values((1, 5, 9, 8), True).expand(conv.x), s.values(conv.w, True)
    stored, y = w.flip(2, 3).to(s.device, s.dtype), torch.full(conv.y, math.nan, dtype=s.dtype, device=s.device)
    flipped, plain = describe(stored), describe(y)
    flipped.strides[2], flipped.strides[3], flipped.byte_offset = -3, -1, 8 * stored.element_size()
    plain.strides = None
    call("conv_forward", conv.params(DIRECT), x[:1].to(s.device, s.dtype).expand(conv.x), flipped, None, plain)
    close("y", y, convolve(conv, x, w, torch.zeros(7)), None)


def refusals(device: str) -> Iterator[Check]:
    """Each bad call gets a message with one of the given words, and writes nothing."""
    conv = Conv((2, 4, 8, 8), 4, 3, 1, 1)

    def ones(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.ones(shape, dtype=dtype, device=device)

    def refuse(words: str, name: str, *arguments: object) -> None:
        try:
            call(name, *arguments)
        except Refused as error:
            assert error.status in (1, 2), f"status {error.status}"
            assert any(word in error.message.lower() for word in words.split()), f"unclear: {error.message}"
            assert all((a == 1).all() for a in arguments if isinstance(a, Tensor)), "refused after writing"
        else:
            raise AssertionError("accepted")

    def forward(words: str, change: dict | None = None, **tensors: object) -> Callable[[], None]:
        given = {"x": ones(*conv.x), "w": ones(*conv.w), "b": ones(4), "y": ones(*conv.y)} | tensors
        return partial(refuse, words, "conv_forward", replace(conv, **(change or {})).params(), *given.values())

    both, single = ones(*conv.x), ones(1, 4, 1, 1)
    yield "zero stride", forward("stride", {"stride": 0})
    yield "zero dilation", forward("dilation", {"dilation": 0})
    yield "negative padding", forward("pad", {"pad": -1})
    yield "enormous padding", forward("pad overflow large", {"pad": 2**62})
    yield "zero groups", forward("group", {"groups": 0})
    yield "groups do not divide", forward("group", {"groups": 3})
    yield "kernel beyond input", forward("kernel", {"dilation": 9})
    yield "channel mismatch", forward("channel", w=ones(4, 3, 3, 3))
    yield "wrong output shape", forward("shape", y=ones(2, 4, 8, 7))
    yield "wrong bias length", forward("bias", b=ones(5))
    yield "mixed types", forward("type", w=ones(*conv.w, dtype=torch.float64))
    yield "integer tensor", forward("type", x=ones(*conv.x, dtype=torch.int32))
    yield "null input", forward("null", x=None)
    yield "output is input", forward("overlap alias", x=both, y=both)
    yield "output overlaps itself", forward("overlap alias stride", y=ones(1, 4, 8, 8).expand(conv.y))
    yield "linear mismatch", partial(refuse, "shape feature", "linear_forward", ones(2, 3), ones(4, 5), None, ones(2, 4))
    yield "one value a channel", partial(refuse, "channel", "batch_norm_forward", single, None, None, ones(4), ones(4),
                                         1, 0.1, 1e-5, ones(1, 4, 1, 1), None, None)
    yield "no running statistics", partial(refuse, "running", "batch_norm_forward", both, None, None, None, None,
                                           0, 0.1, 1e-5, ones(*conv.x), None, None)


def check_empty_norm(s: Setup) -> None:
    """An empty training batch leaves the running statistics alone."""
    mean, var = (s.put(torch.full((3,), value), s.wide) for value in (0.5, 2.0))
    call("batch_norm_forward", s.out((0, 3, 6)), None, None, mean, var, 1, 0.1, 1e-5, s.out((0, 3, 6)), None, None)
    assert mean is not None and var is not None
    assert (mean == 0.5).all() and (var == 2).all(), "the running statistics changed"


def plant(value: float) -> Callable[..., None]:
    def edit(_dy: Tensor, x: Tensor, *_: Tensor) -> None:
        x[0, 1, 5, 6] = value
    return edit


def all_ones(*data: Tensor) -> None:
    for t in data:
        t.fill_(1)


def hard_cases() -> Iterator[tuple]:
    """Small inputs of the kinds that other libraries have been reported to get wrong."""
    for conv in (
        Conv((2, 1, 40, 40), 48, 3, 1, 1),  # one channel: both layouts have the same strides
        Conv((33, 40, 1, 1), 24, 1),  # one pixel: likewise
        Conv((1, 6, 6, 7), 6, 3, 1, 2, 2, groups=6),  # depthwise with dilation
        Conv((1, 4, 1, 1), 32, 1, groups=2),  # groups narrower than a vector
        Conv((2, 3, 7, 8), 5, 1, 3),  # stride beyond the kernel: dx has zeros to write
        Conv((2, 2, 9, 12), 3, 3, 1, 5),  # padding beyond the kernel
        Conv((1, 2, 18, 18), 2, 5, 2),  # the last row and column are in no window
        Conv((1, 2, 3, 6), 3, 3, 2, 1, transposed=True, output_padding=1),  # the extra row is computed
        Conv((0, 3, 6, 6), 4, 3),  # empty batch: the parameter gradients are zero
    ):
        yield check_conv, conv, DIRECT, True
        yield check_conv, conv, AUTO
    yield check_conv, Conv((600, 2, 3, 3), 2, 3), DIRECT, True, all_ones  # a 16-bit sum would stall
    for value in (math.nan, math.inf):  # reaches the windows that hold it, and no others
        yield check_conv, Conv((2, 64, 20, 20), 64, 3, 1, 1), AUTO, False, plant(value)
    yield check_linear, (0,), 5, 7
    yield check_norm, (4, 5, 24, 24), True, 1000.0, 1.0  # E[x^2] - E[x]^2 cancels
    yield check_norm, (4, 5, 24, 24), True, 0.0, 900.0  # the variance overflows f16
    yield check_prelu, (2, 5, 4, 5), False  # the last axis is as long as the channel axis
    yield (check_empty_norm,)


def draw_conv(rng: random.Random) -> Conv:
    while True:
        rank = rng.choice((1, 2, 2, 2, 3))

        def axes(*options: int, rank: int = rank) -> tuple[int, ...]:
            return tuple(rng.choice(options) for _ in range(rank))

        groups = rng.choice((1, 1, 1, 2, 3, 19))
        inputs, outputs = (groups * rng.choice((1, 1, 2) if groups == 19 else (1, 3, 8, 17, 32, 67)) for _ in range(2))
        x = (rng.choice((1, 2, 3)), inputs, *axes(*range(1, (70, 24, 9)[rank - 1])))
        stride, transposed = axes(1, 1, 2, 3), rng.random() < 0.25
        conv = Conv(x, outputs, axes(1, 2, 3, 3, 5), stride, axes(0, 1, 1, 4), axes(1, 1, 2), groups, transposed,
                    tuple(rng.randrange(s) * transposed for s in stride), rng.choice((None, axes(0, 1, 2))))
        if rng.random() < 0.3:  # the shapes that have paths of their own
            conv = Conv(x, outputs, rng.choice((1, 3, 3)), 1, rng.choice((0, 1)), groups=groups)
        if min(conv.y) > 0:
            return conv


def checks(seed: int, count: int, dtypes: list[str], device: str) -> Iterator[Check]:
    rng = random.Random(seed)
    for name in dtypes:
        def case(group: str, check: Callable[..., None], *arguments: object, layout: str = "", name: str = name) -> Check:
            s = Setup(DTYPES[name], layout or rng.choice((*LAYOUTS[:2], "mixed")), rng.randrange(10**6), device)
            return f"{group} {name} {s.layout} seed={s.seed} {arguments}", partial(check, s, *arguments)

        for _ in range(count):
            conv = draw_conv(rng)
            yield case("conv", check_conv, conv, DIRECT, True)
            yield case("conv", check_conv, conv, rng.choice((AUTO, AUTO, DIRECT)))
        for _ in range(count // 3):
            lead = rng.choice(((), (1,), (7,), (130,), (3, 5)))
            yield case("linear", check_linear, lead, *rng.choices((1, 5, 64, 131, 700), k=2), rng.random() < 0.5)
            shape = (rng.choice((2, 5, 33)), rng.choice((1, 3, 16, 41)), *rng.choices((1, 4, 7), k=rng.randrange(4)))
            yield case("norm", check_norm, shape, rng.random() < 0.7)
            yield case("prelu", check_prelu, shape, rng.random() < 0.3)
        yield case("views", check_views)
        for layout in LAYOUTS[:2]:
            for hard in hard_cases():
                yield case("hard", *hard, layout=layout)
            yield case("conv", check_conv, Conv((2, 64, 28, 28), 96, 3, 1, 1), layout=layout)
            for conv in (Conv((4, 48, 30, 30), 40, 3, 1, 1), Conv((1, 300, 9, 9), 70, 1), Conv((6, 40, 31, 31), 40, 5, 2, 2, groups=40)):
                yield case("threads", check_threads, conv, layout=layout)
    for label, check in refusals(device):
        yield f"refusals {label}", check


def report(selected: list[Check]) -> int:
    passed, total = Counter[str](), Counter[str]()
    for label, check in selected:
        group = label.split()[0]
        total[group] += 1
        try:
            check()
            passed[group] += 1
        except (AssertionError, Refused, AttributeError) as error:
            if total[group] - passed[group] <= 5:
                print(f"FAIL {label}\n     {error}", flush=True)
    print(", ".join(f"{group} {passed[group]}/{n}" for group, n in total.items()))
    return 0 if total and passed == total else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    parser.add_argument("--only", default="", help=f"of {','.join(GROUPS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60, help="random convolutions for each type")
    parser.add_argument("--device", default="cpu", choices=("cpu", "driver", "cuda"),
                        help="driver: device memory from libcuda.so.1, real or simulated\n"
                             "cuda: PyTorch's GPU tensors (has not been run yet)")
    args = parser.parse_args()
    groups = set(args.only.split(",") if args.only else GROUPS)
    if unknown := groups - set(GROUPS):
        parser.error(f"--only takes {','.join(GROUPS)}, not {sorted(unknown)}")
    if args.device == "driver":
        Driver.active, args.device = Driver(), "cpu"
        groups -= {"views", "threads"}
    every = checks(args.seed, args.count, args.dtypes.split(","), args.device)
    return report([check for check in every if check[0].split()[0] in groups])


if __name__ == "__main__":
    sys.exit(main())
