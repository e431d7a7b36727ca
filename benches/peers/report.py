"""Turns the timings of `run speed --json FILE` into a Markdown table and a chart."""

import argparse
import json
import math
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

COLOURS = {"infer": "#0072b2", "forward": "#009e73", "dinput": "#e69f00", "dparams": "#cc79a7"}
TICKS = (0.5, 1, 2, 4, 8, 16, 32)
LEFT, WIDTH, TOP, ROW = 140, 560, 56, 20


@dataclass(frozen=True)
class Result:
    """One pass of one layer, with each side in its fastest layout."""

    ratio: float
    gflops: float


Layers = dict[str, dict[str, Result]]


def load(path: Path) -> Layers:
    layers: Layers = defaultdict(dict)
    rows = json.loads(path.read_text())
    if len(dtypes := {row["dtype"] for row in rows}) > 1:
        sys.exit(f"{path} has timings of {sorted(dtypes)}: a report is of one element type")
    for row in rows:
        own = min(t for name, t in row["seconds"].items() if name.startswith("ours"))
        peer = min(t for name, t in row["seconds"].items() if not name.startswith("ours"))
        layers[row["name"]][row["pass"]] = Result(peer / own, row["flops"] / own / 1e9)
    return layers


def table(layers: Layers, peak: float) -> str:
    def cell(result: Result | None) -> str:
        if result is None:
            return ""
        ratio = f"{result.ratio:.2f}" if round(result.ratio, 2) >= 1 else f"**{result.ratio:.2f}**"
        return f"{ratio} ({result.gflops / peak:.0%})" if result.gflops else ratio

    rows = [["layer", *COLOURS], ["---"] * (1 + len(COLOURS))]
    rows += [[name, *(cell(passes.get(step)) for step in COLOURS)] for name, passes in layers.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(layers: Layers) -> str:
    def x(ratio: float) -> float:
        return LEFT + WIDTH * math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])

    bottom = TOP + ROW * len(layers)
    size = f'width="{LEFT + WIDTH + 24}" height="{bottom + 44}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
             f'<rect {size} fill="white"/>']
    for i, (step, colour) in enumerate(COLOURS.items()):
        parts.append(f'<circle cx="{LEFT + 100 * i}" cy="24" r="5" fill="{colour}"/>'
                     f'<text x="{LEFT + 100 * i + 10}" y="28">{step}</text>')
    for tick in TICKS:
        colour = "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick):.0f} {TOP - 12}V{bottom - 8}" stroke="{colour}"/>'
                     f'<text x="{x(tick):.0f}" y="{bottom + 8}" text-anchor="middle">{tick}×</text>')
    parts.append(f'<text x="{LEFT + WIDTH // 2}" y="{bottom + 30}" text-anchor="middle">'
                 "the fastest peer's time over monokern's</text>")
    for i, (name, passes) in enumerate(layers.items()):
        y = TOP + ROW * i
        parts.append(f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{name}</text>'
                     f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#f0f0f0"/>')
        parts += [f'<circle cx="{x(result.ratio):.0f}" cy="{y}" r="5" fill="{COLOURS[step]}" opacity=".85"/>'
                  for step, result in passes.items()]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, help="of one element type")
    parser.add_argument("--peak", type=float, required=True, help="GFLOP/s, from `cargo bench --bench peak`")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    args = parser.parse_args()
    layers = load(args.timings)
    print(table(layers, args.peak))
    if args.chart:
        args.chart.write_text(chart(layers), encoding="utf-8")


if __name__ == "__main__":
    main()
