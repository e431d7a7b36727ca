"""Times whole ResNets in f32, beside ONNX Runtime and PyTorch, in one run.

A ratio is the fastest peer's time / monokern's: above 1, monokern is ahead. Every side gets the same random
weights and row-major images, and must give the same results.
  ort           ONNX Runtime with all its optimizations
  to_mkldnn     torch.utils.mkldnn.to_mkldnn, with the conversion of the images not timed
  torch.frozen  torch.jit.optimize_for_inference, which also folds batch norm
  torch.nchw    a training step: forward, cross-entropy, backward and fused SGD with momentum
  torch.nhwc    the same, channels-last
monokern runs in a child process, so its times include a round trip through a pipe.
"""

import argparse
import copy
import io
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# It configures PyTorch's threads, so it comes first.
from timing import Contenders, keep_freed_memory, onnx_session, race

# isort: split
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils import mkldnn

# The blocks in each stage, and whether they are bottlenecks.
MODELS = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True)}
CASES = [("resnet18", "infer", 1), ("resnet18", "infer", 8), ("resnet50", "infer", 1), ("resnet50", "infer", 8),
         ("resnet18", "train", 8)]
# Small enough that the one batch is never learnt, which would make the gradients subnormal.
RATE = 1e-4


def conv(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        convs = ([(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)] if is_bottleneck
                 else [(width, 3, stride), (width, 3, 1)])
        self.depth, self.outputs = len(convs), inputs
        for number, (outputs, kernel, step) in enumerate(convs, 1):
            self.add_module(f"conv{number}", conv(self.outputs, outputs, kernel, step))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
            self.outputs = outputs
        self.downsample = (nn.Identity() if (stride, inputs) == (1, self.outputs)
                           else nn.Sequential(conv(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y.relu_() if number > 1 else y))
        return y.add_(self.downsample(x)).relu_()


def resnet(depths: tuple[int, ...], has_bottlenecks: bool) -> nn.Sequential:
    """torchvision's ResNet, with running statistics that keep its activations in a usual range."""
    net, channels = nn.Sequential(), 64
    layers = {"conv1": conv(3, channels, 7, 2), "bn1": nn.BatchNorm2d(channels), "relu": nn.ReLU(inplace=True),
              "maxpool": nn.MaxPool2d(3, 2, 1)}
    for stage, depth in enumerate(depths):
        blocks = layers[f"layer{stage + 1}"] = nn.Sequential()
        for index in range(depth):
            blocks.append(Block(channels, 64 << stage, 2 if stage and not index else 1, has_bottlenecks))
            channels = blocks[-1].outputs
    layers |= {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(channels, 1000)}
    for name, layer in layers.items():
        net.add_module(name, layer)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], net)
    return net


@contextmanager
def monokern(net: nn.Module, x: Tensor, options: list[str]) -> Iterator[Callable[..., str]]:
    """Starts networks.rs on this network and batch. Gives a function that has it run once."""
    with tempfile.TemporaryDirectory() as folder:
        weights, batch = Path(folder, "weights"), Path(folder, "batch")
        save_file(net.state_dict(), weights)
        save_file({"x": x}, batch)
        command = ["cargo", "bench", "--quiet", "--features", "safetensors", "--bench", "networks", "--",
                   f"--weights={weights}", f"--batch={batch}", *options]
        environment = os.environ | {"RAYON_NUM_THREADS": str(torch.get_num_threads())}
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1,
                              env=environment) as child:
            def run(order: str = "") -> str:
                assert child.stdin and child.stdout
                child.stdin.write(f"{order}\n")
                return child.stdout.readline() or sys.exit("monokern's side has stopped")

            yield run


def inference_peers(net: nn.Module, x: Tensor) -> Contenders:
    exported = io.BytesIO()
    torch.onnx.export(net, (x,), exported, input_names=["x"], dynamo=False)
    packed, blocked = mkldnn.to_mkldnn(copy.deepcopy(net)), x.to_mkldnn()
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(net, x))
    session = onnx_session(exported.getvalue(), x)
    return {"ort": lambda: session()[0], "to_mkldnn": lambda: packed(blocked).to_dense(),
            "torch.frozen": lambda: frozen(x)}


def training_peers(net: nn.Module, x: Tensor) -> Contenders:
    def trainer(layout: torch.memory_format) -> Callable[[], Tensor]:
        model, images = copy.deepcopy(net).to(memory_format=layout), x.contiguous(memory_format=layout)
        optimizer, labels = torch.optim.SGD(model.parameters(), RATE, 0.9, fused=True), torch.arange(len(x))

        def step() -> Tensor:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    return {"torch.nchw": trainer(torch.contiguous_format), "torch.nhwc": trainer(torch.channels_last)}


def measure(model: str, step: str, batch: int, rounds: int) -> dict[str, float]:
    trains = step == "train"
    torch.manual_seed(0)
    net, x = resnet(*MODELS[model]).train(trains), torch.randn(batch, 3, 224, 224)
    with torch.set_grad_enabled(trains), monokern(net, x, [f"--rate={RATE}"] if trains else []) as ours:
        peers = training_peers(net, x) if trains else inference_peers(net, x)
        # These runs warm every side up too. In training, the later losses check the gradients.
        for _ in range(3):
            own = torch.tensor(json.loads(ours("report")))
            for name, run in peers.items():
                error = (torch.as_tensor(run()).flatten() - own).abs().max()
                assert error < 1e-3 * own.abs().max(), f"{name} and monokern differ by {error}"
        return race(peers | {"ours": ours}, rounds, lambda: None, span=0.25, slow=math.inf)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression, such as resnet18.infer.1")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--json", type=Path, help="write every timing here")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(args.threads)

    rows = {}
    for model, step, batch in CASES:
        if re.search(args.only, name := f"{model}.{step}.{batch}"):
            times = rows[name] = measure(model, step, batch, args.rounds)
            ratio = min(seconds for side, seconds in times.items() if side != "ours") / times["ours"]
            figures = "  ".join(f"{side} {seconds * 1e3:.1f} ms" for side, seconds in times.items())
            print(f"{name:17} ratio {ratio:.2f}  {figures}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return 0 if rows else 1


if __name__ == "__main__":
    sys.exit(main())
