"""Looks for cliffs: times seeded random and extreme layers beside PyTorch, both sides on the same tensors.

It fails if a pass takes us more than --least, and more than --most times as long as PyTorch.
"""

import argparse
import math
import os
import random
import statistics
import sys
from collections.abc import Callable, Iterator

# It configures PyTorch's threads, so it comes first.
from timing import keep_freed_memory, race

# isort: split
import torch
from binding import Conv, bind, call

aten = torch.ops.aten
Linear = tuple[int, int, int]
PASSES = ("forward", "dinput", "dparams")

EXTREMES: list[Conv | Linear] = [
    Conv((1, 1026, 224), 1, 1024, 256, transposed=True),  # an inverse STFT
    Conv((1, 1, 57344), 1026, 1024, 256),  # an STFT
    Conv((1, 4, 2, 2), 1, 256, 256, transposed=True),
    Conv((64, 100, 1, 1), 512, 4, transposed=True),  # the first layer of a GAN
    Conv((64, 512, 4, 4), 1, 4),  # the last layer of its critic
    Conv((1, 1024, 1, 1), 1024, 3, 1, 1),
    Conv((32, 512, 2, 2), 512, 3, 1, 1),
    Conv((1, 256, 16, 16), 256, 3, 1, 24, 24),
    Conv((1, 3, 512, 512), 3, 1),
    Conv((1, 1, 1024, 1024), 1, 3, 1, 1),
    Conv((1, 1, 200000), 1, 1001),
    Conv((2, 3, 224, 224), 768, 32, 32),
    Conv((1, 64, 32, 32), 64, 31, 1, 15, groups=64),
    Conv((1, 512, 64), 256, 16, 8, 4, transposed=True),  # a vocoder's upsampling
    (1000000, 2, 2), (2, 1000000, 2), (2, 2, 1000000), (100000, 64, 1), (100000, 1, 64),
]


def draw(rng: random.Random) -> Conv | Linear:
    """A layer whose sizes are spread evenly over their logarithms. It may be invalid, or vast."""
    def size(most: int) -> int:
        return rng.choice([1, 2, 3]) if rng.random() < 0.15 else round(most ** rng.random())

    if rng.random() < 0.2:
        return size(100000), size(8192), size(8192)
    rank = rng.choice([1, 2, 2, 2, 3])
    inputs, outputs = size(1024), size(1024)
    groups = rng.choice([1, 1, 1, size(64)])
    if rng.random() < 0.15:
        inputs, outputs, groups = 1, rng.choice([1, 1, 2]), size(1024)
    kernel = rng.choice([1, 3, 3, size(round(1024 ** (1 / rank)))])
    stride, dilation = rng.choice([(1, 1), (1, 1), (2, 1), (1, size(16)), (size(2 * kernel), 1), (kernel, 1)])
    image = tuple(size(round(300000 ** (1 / rank))) for _ in range(rank))
    pad = rng.choice([0, kernel // 2 * dilation])
    return Conv((size(64), groups * inputs, *image), groups * outputs, kernel, stride, pad, dilation, groups,
                rng.random() < 0.25)


def shapes(layer: Conv | Linear) -> list[tuple[int, ...]]:
    """Those of x, the weight and y."""
    if isinstance(layer, Conv):
        return [layer.x, layer.w, layer.y]
    rows, inputs, outputs = layer
    return [(rows, inputs), (outputs, inputs), (rows, outputs)]


def layers(seed: int, count: int) -> Iterator[Conv | Linear]:
    rng = random.Random(seed)
    while count > 0:
        layer = draw(rng)
        x, w, y = shapes(layer)
        positions = x if isinstance(layer, Conv) and layer.transposed else y
        elements = sum(map(math.prod, (x, w, y)))
        if min(y) > 0 and 2e4 < elements < 6e6 and math.prod(positions) * math.prod(w[1:]) < 5e8:
            count -= 1
            yield layer


def contenders(layer: Conv | Linear, step: str, channels_last: bool) -> dict[str, Callable[[], object]]:
    x, w, y = (torch.randn(shape) for shape in shapes(layer))
    if channels_last:
        x, w, y = (t.movedim(1, -1).contiguous().movedim(-1, 1) for t in (x, w, y))
    b = torch.randn(y.shape[1])
    dx, dw, out, db = map(torch.empty_like, (x, w, y, b))
    kind, params = ("conv", [layer.params()]) if isinstance(layer, Conv) else ("linear", [])
    ours = (bind(f"{kind}_forward", *params, x, w, b, out) if step == "forward"
            else bind(f"{kind}_backward_input", *params, y, w, dx) if step == "dinput"
            else bind(f"{kind}_backward_params", *params, x, y, dw, db, 1.0, 0))
    if not isinstance(layer, Conv):
        return {"ours": ours, "torch": {
            "forward": lambda: torch.addmm(b, x, w.T, out=out),
            "dinput": lambda: torch.mm(y, w, out=dx),
            "dparams": lambda: (torch.mm(y.T, x, out=dw), torch.sum(y, 0, out=db))}[step]}
    geometry = (*map(layer.axes, ("stride", "pad", "dilation")), layer.transposed, layer.axes("output_padding"),
                layer.groups)
    mask = [step == "dinput", step == "dparams", step == "dparams"]
    return {"ours": ours, "torch": (lambda: aten.convolution(x, w, b, *geometry)) if step == "forward"
            else lambda: aten.convolution_backward(y, x, w, b.shape, *geometry, mask)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=150, help="of random layers")
    parser.add_argument("--no-extremes", action="store_true")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--least", type=float, default=50e-6, help="in seconds")
    parser.add_argument("--most", type=float, default=1.5)
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    call("set_num_threads", args.threads)

    cases = [] if args.no_extremes else [(it, last) for it in EXTREMES for last in {False, isinstance(it, Conv)}]
    cases += [(layer, i % 2 == 1) for i, layer in enumerate(layers(args.seed, args.count))]
    slowdowns = []
    for layer, channels_last in cases:
        for step in PASSES:
            found = contenders(layer, step, channels_last)
            times = race(found, 1, span=0.002)
            if times["ours"] > args.most * times["torch"]:  # it may have been noise
                times = race(found, 4, span=0.005)
            if times["ours"] > args.least:
                slowdowns.append(times["ours"] / times["torch"])
                if slowdowns[-1] > args.most:
                    print(f"{slowdowns[-1]:5.1f} times {times['torch'] * 1e3:7.3f} ms: {step:7}",
                          "channels-last" if channels_last else "row-major    ", layer, flush=True)
    cliffs = sum(slowdown > args.most for slowdown in slowdowns)
    print(f"{len(slowdowns)} passes take {statistics.geometric_mean(slowdowns):.2f} of PyTorch's time in the mean, "
          f"{statistics.median(slowdowns):.2f} at the median and {max(slowdowns):.2f} at worst. "
          f"{cliffs} are above {args.most}.")
    return int(cliffs > 0)


if __name__ == "__main__":
    sys.exit(main())
