"""Times whole networks in f32, beside ONNX Runtime and PyTorch, in one run.

A ratio is the fastest peer's time / monokern's: above 1, monokern is ahead. Every side gets the same random
weights and row-major images, and must give the same results.
  ort           ONNX Runtime with all its optimizations
  to_mkldnn     torch.utils.mkldnn.to_mkldnn, with the conversion of the images not timed
  torch.frozen  torch.jit.optimize_for_inference, which also folds batch norm
  torch.nchw    a training step: forward, loss, backward and a fused optimizer
  torch.nhwc    the same, channels-last
A ResNet trains with cross-entropy and SGD with momentum, and the others with squared error and AdamW.
A step's memory is how far three steps raise a fresh process's peak, over what it held with the model loaded.
monokern runs in a child process, so its times include a round trip through a pipe.
"""

import argparse
import copy
import ctypes
import io
import json
import math
import multiprocessing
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
from unet import UNet

# The blocks in each stage, and whether they are bottlenecks.
MODELS = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True)}
CASES = [("resnet18", "infer", 1), ("resnet18", "infer", 8), ("resnet50", "infer", 1), ("resnet50", "infer", 8),
         ("resnet18", "train", 8), ("unet", "train", 2), ("transformer", "train", 4)]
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


class Transformer(nn.Sequential):
    """Six causal layers of 384 channels."""

    def __init__(self) -> None:
        super().__init__(*(nn.TransformerEncoderLayer(384, 6, 1536, 0.0, "gelu", batch_first=True, norm_first=True)
                           for _ in range(6)))

    def forward(self, x: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        for layer in self:
            x = layer(x, mask, is_causal=True)
        return x


def build(model: str, batch: int) -> tuple[nn.Module, dict[str, Tensor]]:
    """The network, its input `x`, and any `target`."""
    torch.manual_seed(0)
    if model == "unet":
        return UNet(), {"x": torch.randn(batch, 3, 128, 128), "target": torch.randn(batch, 4, 128, 128)}
    if model == "transformer":
        return Transformer(), {name: torch.randn(batch, 256, 384) for name in ("x", "target")}
    return resnet(*MODELS[model]), {"x": torch.randn(batch, 3, 224, 224)}


@contextmanager
def monokern(net: nn.Module, tensors: dict[str, Tensor], options: list[str]) -> Iterator[Callable[..., str]]:
    """Starts networks.rs on this network and batch. Gives a function that has it run once."""
    with tempfile.TemporaryDirectory() as folder:
        weights, batch = Path(folder, "weights"), Path(folder, "batch")
        save_file(net.state_dict(), weights)
        save_file(tensors, batch)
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


def trainer(net: nn.Module, tensors: dict[str, Tensor], layout: torch.memory_format) -> Callable[[], Tensor]:
    model, x = copy.deepcopy(net).to(memory_format=layout), tensors["x"].contiguous(memory_format=layout)
    if "target" in tensors:
        optimizer, objective = torch.optim.AdamW(model.parameters(), RATE, fused=True), nn.functional.mse_loss
    else:
        optimizer, objective = torch.optim.SGD(model.parameters(), RATE, 0.9, fused=True), nn.functional.cross_entropy
    target = tensors.get("target", torch.arange(len(x)))

    def step() -> Tensor:
        loss = objective(model(x), target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def layouts(x: Tensor) -> dict[str, torch.memory_format]:
    return {"torch.nchw": torch.contiguous_format} | ({"torch.nhwc": torch.channels_last} if x.ndim == 4 else {})


def growth(process: int, step: Callable[[], object]) -> float:
    """The megabytes by which three steps raise the peak of a process's resident memory, over what it has now."""

    def size(field: str) -> float:
        return float(Path(f"/proc/{process}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    Path(f"/proc/{process}/clear_refs").write_text("5")
    before = size("VmRSS")
    for _ in range(3):
        step()
    return size("VmHWM") - before


def peers_growth(model: str, batch: int, side: str) -> float:
    net, tensors = build(model, batch)
    step = trainer(net, tensors, layouts(tensors["x"])[side])
    ctypes.CDLL(None).malloc_trim(0)
    return growth(os.getpid(), step)


def memory(model: str, batch: int) -> dict[str, float]:
    (net, tensors), sizes = build(model, batch), {}
    for side in layouts(tensors["x"]):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            sizes[side] = pool.apply(peers_growth, (model, batch, side))
    with monokern(net, tensors, [f"--model={model}", f"--rate={RATE}"]) as ours:
        return sizes | {"ours": growth(int(ours("process")), ours)}


def measure(model: str, step: str, batch: int, rounds: int) -> dict[str, float]:
    (net, tensors), trains = build(model, batch), step == "train"
    options, x = [f"--model={model}", *[f"--rate={RATE}"] * trains], tensors["x"]
    with torch.set_grad_enabled(trains), monokern(net.train(trains), tensors, options) as ours:
        peers: Contenders = ({side: trainer(net, tensors, layout) for side, layout in layouts(x).items()} if trains
                             else inference_peers(net, x))
        # These runs warm every side up too. In training, the later losses check the gradients.
        for _ in range(3):
            own = torch.tensor(json.loads(ours("report")))
            for name, run in peers.items():
                error = (torch.as_tensor(run()).flatten() - own).abs().max()
                assert error < 1e-3 * own.abs().max(), f"{name} and monokern differ by {error}"
        return race(peers | {"ours": ours}, rounds, span=0.25, slow=math.inf)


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
            print(f"{name:19} ratio {ratio:.2f}  {figures}", flush=True)
            if step == "train":
                print(" " * 30, *(f" {side} {size:.0f} MB" for side, size in memory(model, batch).items()), flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return 0 if rows else 1


if __name__ == "__main__":
    sys.exit(main())
