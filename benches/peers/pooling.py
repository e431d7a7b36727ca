"""Times pooling in f32 beside PyTorch, on usual, extreme and seeded random shapes in both layouts.

A ratio is PyTorch's time over monokern's. PyTorch has no gradient that searches the input again,
so its side of `max-search` is a forward pass and a backward pass.
"""

import argparse
import itertools
import math
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from timing import keep_freed_memory, torch

PASSES = ["avg", "avg-gradient", "max", "max-indices", "max-gradient", "max-search"]


class Case(NamedTuple):
    shape: tuple[int, ...]
    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1


FIXED = [
    Case((8, 64, 112, 112), 3, 2, 1), Case((1, 64, 112, 112), 3, 2, 1), Case((8, 128, 56, 56), 2, 2),
    Case((8, 192, 28, 28), 3, 1, 1), Case((32, 2048, 7, 7), 7, 7), Case((1, 256, 20, 20), 13, 1, 6),
    Case((1, 256, 20, 20), 5, 1, 2), Case((1, 1, 1000, 1000), 2, 2), Case((1, 3, 224, 224), 3, 2, 1),
    Case((1, 1, 300, 300), 31, 1, 15), Case((1, 3, 700, 700), 700, 700), Case((1, 32, 224, 224), 224, 224),
    Case((2, 16, 200, 200), 2, 8), Case((4, 64, 56, 56), 1, 2), Case((2048, 2, 8, 8), 2, 2),
    Case((1, 1, 200000), 1001, 1), Case((1, 1, 200000), 3, 1, 1), Case((1, 2, 200000), 4, 4),
    Case((1, 1, 1000000), 1000, 1000), Case((1, 64, 16000), 16000, 16000), Case((8, 128, 1000), 3, 2, 1),
    Case((1, 1, 200000), 3, 1, 0, 500), Case((1, 32, 64, 64), 3, 1, 1, 4), Case((1, 32, 16, 56, 56), 2, 2),
    Case((1, 1, 96, 96, 96), 3, 2, 1), Case((1, 4, 32, 32, 32), 7, 1, 3),
]


def drawn(seed: int) -> Iterator[Case]:
    draw = random.Random(seed)
    while True:
        rank, kernel = draw.randint(1, 3), draw.choice([2, 2, 3, 3, 4, 5, 7, 9, 16, 33, 100])
        sides = [round(math.exp(draw.uniform(1.5, 13 / rank + 0.5))) for _ in range(rank)]
        shape = (draw.choice([1, 1, 2, 8, 32]), draw.choice([1, 2, 3, 5, 8, 12, 24, 64, 100, 512]), *sides)
        stride = draw.choice([1, 2, 3, kernel, kernel])
        work = math.prod(shape) * (kernel / stride) ** rank
        if kernel <= min(sides) and 3e4 < math.prod(shape) < 4e6 and work < 5e7:
            yield Case(shape, kernel, stride, draw.choice([0, kernel // 2]))


def peer(name: str, layout: str, case: Case) -> Callable[[], object]:
    x, rank = torch.randn(case.shape), len(case.shape) - 2
    if layout == "last":
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    if name == "max":
        return lambda: getattr(torch, f"max_pool{rank}d")(x, *case[1:])
    # PyTorch does the rest of one dimension in two.
    extra = rank == 1
    x, size = (x.unsqueeze(2) if extra else x), f"{rank + extra}d"
    window = [[unit] * extra + [value] * rank for unit, value in zip((1, 1, 0, 1), case[1:], strict=True)]
    average, maximum = f"avg_pool{size}", f"max_pool{size}_with_indices"
    forward, spread, scatter = (getattr(torch.ops.aten, it).default
                                for it in (maximum, f"{average}_backward", f"{maximum}_backward"))
    y, indices = forward(x, *window)
    return {
        "avg": lambda: getattr(torch.nn.functional, average)(x, *window[:3]),
        "avg-gradient": lambda: spread(y, x, *window[:3], False, True, None),
        "max-indices": lambda: forward(x, *window),
        "max-gradient": lambda: scatter(y, x, *window, False, indices),
        "max-search": lambda: scatter(y, x, *window, False, forward(x, *window)[1]),
    }[name]


def least(run: Callable[[], object]) -> float:
    times = [0.0]
    while sum(times) < 0.01:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    # Its idle workers must stop spinning before the other side is timed.
    time.sleep(0.02)
    return min(times[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression, such as 'avg last'")
    parser.add_argument("--random", type=int, default=40, help="how many shapes to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(args.threads)

    cases, ratios = FIXED + list(itertools.islice(drawn(args.seed), args.random)), []
    with subprocess.Popen(["cargo", "bench", "--quiet", "--bench", "pooling"], text=True, bufsize=1,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          env=os.environ | {"RAYON_NUM_THREADS": str(args.threads)}) as child:
        assert child.stdin and child.stdout
        for case, layout, name in itertools.product(cases, ["rows", "last"], PASSES):
            line = " ".join(map(str, [name, layout, ",".join(map(str, case.shape)), *case[1:]]))
            if not re.search(args.only, line) or (case.dilation > 1 and name.startswith("avg")):
                continue
            run, ours, theirs = peer(name, layout, case), math.inf, math.inf
            for _ in range(args.rounds):
                child.stdin.write(f"{line}\n")
                ours, theirs = min(ours, float(child.stdout.readline())), min(theirs, least(run))
            ratios.append(theirs / ours)
            print(f"{line:50} ratio {ratios[-1]:7.2f}  ours {ours * 1e3:.3f} ms  torch {theirs * 1e3:.3f} ms")
    print(f"{len(ratios)} cases: median ratio {statistics.median(ratios):.2f}, least {min(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
