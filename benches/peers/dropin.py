"""Times whole PyTorch models with monokern.torch and without, in one run, and compares their results.

A ratio is plain time / time with the drop-in, each in the faster of its layouts. The weights are random.
  train   forward, mean squared error, backward and fused AdamW
  infer   a forward pass at batch 1, in inference mode
"""

import argparse
import copy
import re
from collections.abc import Callable
from contextlib import nullcontext

# It configures PyTorch's threads, so it comes first.
from timing import keep_freed_memory, race

# isort: split
import monokern.torch
import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn
from unet import UNet
from zoo import untrained

Step = Callable[[], Tensor]


def images(batch: int, channels: int = 3, side: int = 224) -> Tensor:
    return torch.randn(batch, channels, side, side)


MODELS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "resnet18": lambda: (untrained(hf.ResNetConfig(layer_type="basic", depths=[2] * 4,
                                                   hidden_sizes=[64, 128, 256, 512])), images(8)),
    "resnet50": lambda: (untrained(hf.ResNetConfig()), images(4)),
    "mobilenetv2": lambda: (untrained(hf.MobileNetV2Config(tf_padding=False)), images(8)),
    "convnext": lambda: (untrained(hf.ConvNextConfig(layer_scale_init_value=0.5)), images(2)),
    "unet": lambda: (UNet(), images(2, side=128)),
    "dinov2": lambda: (untrained(hf.Dinov2Config(hidden_size=384, num_attention_heads=6)), images(2)),
    "gpt2": lambda: (untrained(hf.GPT2Config(n_layer=6, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)),
                     torch.randint(50257, (4, 64))),
    "tiny": lambda: (nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10)),
                     images(4, 1, 8)),
}


def train(model: nn.Module, x: Tensor) -> Step:
    # A rate of zero does all the work, and keeps each step's results the same.
    optimizer, target = torch.optim.AdamW(model.train().parameters(), lr=0.0, fused=True), torch.randn_like(model(x))

    def step() -> Tensor:
        optimizer.zero_grad()
        y = model(x)
        F.mse_loss(y, target).backward()
        optimizer.step()
        return y.detach()

    return step


def infer(model: nn.Module, x: Tensor) -> Step:
    # Untrained running statistics would let the activations vanish.
    with torch.no_grad():
        for norm in (it for it in model.modules() if isinstance(it, nn.BatchNorm2d)):
            norm.momentum = 1.0
        model.train()(x)
    model.eval()
    return torch.inference_mode()(lambda: model(x[:1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression, such as train.resnet")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    keep_freed_memory()
    hf.logging.set_verbosity_error()

    for name, job in ((name, job) for job in (train, infer) for name in MODELS):
        if not re.search(args.only, f"{job.__name__}.{name}"):
            continue
        torch.manual_seed(0)
        model, x = MODELS[name]()
        formats = [torch.contiguous_format, *[torch.channels_last] * (x.ndim == 4)]
        steps = [job(copy.deepcopy(model).to(memory_format=it), x.to(memory_format=it)) for it in formats]
        for step in steps:
            with monokern.torch.enabled():
                got = step()
            error = float((got - step()).norm() / got.norm())
            assert error < 1e-3, f"{name} differs by {error:.0e}"
        times: list[list[float]] = [[], []]
        for side in [0, 1] * args.rounds:
            with monokern.torch.enabled() if side else nullcontext():
                times[side] += race({str(i): step for i, step in enumerate(steps)}, 1).values()
        plain, ours = map(min, times)
        print(f"{job.__name__}.{name:12} plain {plain * 1e3:7.2f} ms  ours {ours * 1e3:7.2f} ms  {plain / ours:.2f}")


if __name__ == "__main__":
    main()
