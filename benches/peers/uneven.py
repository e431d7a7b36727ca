"""Times convolutions on the data that Winograd's method does not suit.

A ratio is the time of the default algorithm over that of the direct one: the worst of the four passes.
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import replace

# It configures PyTorch's threads, so it comes first.
from timing import race

# isort: split
import torch
from binding import AUTO, DIRECT, Conv, Layer, bind
from speed import CONVS, PASSES, layouts


def pixels(shape: tuple[int, ...], share: float) -> torch.Tensor:
    """A mask that picks about this share of the pixels, with all their channels."""
    return torch.rand(shape[0], 1, *shape[2:]) < share


def filled(share: float, value: float) -> Callable[[tuple[int, ...]], torch.Tensor]:
    return lambda shape: torch.randn(shape).masked_fill(pixels(shape, share), value)


def bad_samples(shape: tuple[int, ...]) -> torch.Tensor:
    values = torch.randn(shape)
    values[1::2] = torch.nan
    return values


# What `x` and `dy` hold.
KINDS: dict[str, Callable[[tuple[int, ...]], torch.Tensor]] = {
    "ordinary": torch.randn,
    "0.1% fill": filled(0.001, -9999.0),
    "0.5% fill": filled(0.005, -9999.0),
    "2% fill": filled(0.02, -9999.0),
    "1% NaN": filled(0.01, torch.nan),
    "90% zero": filled(0.9, 0.0),
    "half NaN": bad_samples,
    "one sign": lambda shape: torch.randn(shape).abs(),
}


def run(conv: Conv, step: str, algorithm: int, x: torch.Tensor, w: torch.Tensor,
        y: torch.Tensor) -> Callable[[], None]:
    p, like = conv.params(algorithm), torch.empty_like
    if step == "infer":
        return Layer("conv", p, x, w, None).bind(x, like(y))
    if step == "forward":
        return bind("conv_forward", p, x, w, None, like(y))
    if step == "dinput":
        return bind("conv_backward_input", p, y, w, like(x))
    return bind("conv_backward_params", p, x, y, like(w), None, 1.0, 0)


def ratio(conv: Conv, step: str, kind: str, layout: str) -> float:
    conv = replace(conv, x=(1, *conv.x[1:])) if step == "infer" else conv
    x, w, y = (layouts(t)[layout] for t in (KINDS[kind](conv.x), torch.randn(conv.w), KINDS[kind](conv.y)))
    times = race({str(each): run(conv, step, each, x, w, y) for each in (AUTO, DIRECT)}, 3, 0.01)
    return times[str(AUTO)] / times[str(DIRECT)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="stem|3x3|grouped|dilated|transposed|5x5|1d|3d", help="a regular expression")
    parser.add_argument("--layout", default="nhwc", choices=("nhwc", "nchw"))
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(f"{'':18}", *(f"{kind:13}" for kind in KINDS))
    for name, conv in CONVS.items():
        if re.search(args.only, name):
            worst = (max((ratio(conv, step, kind, args.layout), step) for step in PASSES) for kind in KINDS)
            print(f"{name:18}", *(f"{value:.2f} {step:8}" for value, step in worst), flush=True)


if __name__ == "__main__":
    main()
