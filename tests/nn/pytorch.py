"""PyTorch's side of the tests in pytorch.rs, on the networks of zoo.rs.

Run it as `benches/peers/run tests/nn/pytorch.py COMMAND`.
  expect FILE      writes what PyTorch computes in float64, which is data/expected.safetensors
  wrap FILE        writes a network's state under torch.compile and weight norm, which is data/wrapped.safetensors
  exchange FOLDER  loads the checkpoints that monokern has saved there, and saves them again in each type
"""

import copy
import sys
import warnings
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

warnings.filterwarnings("ignore", "Using padding='same'")
warnings.filterwarnings("ignore", "`torch.nn.utils.weight_norm` is deprecated")


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.bn = nn.Conv2d(4, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6)
        self.downsample = nn.Sequential(nn.Conv2d(4, 6, 1, 2), nn.BatchNorm2d(6))
        self.act = nn.PReLU(6)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)) + self.downsample(x))


def zoo() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    """Each network, drawn from seed 7, with the shape of its input."""
    builders = {
        "signal": lambda: (nn.Sequential(
            nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2), nn.BatchNorm1d(6, eps=0.01), nn.PReLU(6),
            nn.MaxPool1d(3, 2, 1, ceil_mode=True), nn.ConvTranspose1d(6, 4, 4, 3, 1, 1, groups=2),
            nn.BatchNorm1d(4, momentum=None, affine=False), nn.ReLU(),
            nn.AvgPool1d(3, 2, 1, ceil_mode=True, count_include_pad=False), nn.Linear(10, 4), nn.BatchNorm1d(4),
        ), (3, 4, 20)),
        "image": lambda: (nn.Sequential(OrderedDict(
            reflect=nn.Conv2d(2, 4, 3, padding=(2, 1), padding_mode="reflect"), bn=nn.BatchNorm2d(4, momentum=0.5),
            circular=nn.Conv2d(4, 4, (2, 4), padding="same", padding_mode="circular"),
            replicate=nn.Conv2d(4, 4, 3, padding=2, padding_mode="replicate", bias=False), relu=nn.ReLU(),
            layer1=nn.Sequential(Residual()), pool=nn.MaxPool2d(2, 1, dilation=2),
            up=nn.ConvTranspose2d(6, 3, 2, 2), top=nn.AdaptiveMaxPool2d(1), flatten=nn.Flatten(),
            fc=nn.Linear(3, 5, bias=False), fc_bn=nn.BatchNorm1d(5), act=nn.PReLU(init=-0.5),
        )), (4, 2, 7, 6)),
        "volume": lambda: (nn.Sequential(
            nn.Conv3d(2, 3, 2, padding=1, padding_mode="reflect"), nn.BatchNorm3d(3), nn.MaxPool3d(2, ceil_mode=True),
            nn.ConvTranspose3d(3, 4, 3, dilation=(1, 2, 1), bias=False), nn.BatchNorm3d(4), nn.ReLU(),
            nn.AvgPool3d(2, divisor_override=3), nn.Conv3d(4, 2, 1), nn.AdaptiveAvgPool3d(1),
        ), (2, 2, 3, 4, 5)),
        "flat": lambda: (nn.Sequential(
            nn.Conv2d(2, 3, 2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(18, 2)), (2, 2, 5, 7)),
        "tokens": lambda: (nn.Sequential(
            nn.LayerNorm(6), nn.Linear(6, 8), nn.GELU(), nn.LayerNorm([3, 8], eps=0.01, bias=False), nn.GELU(),
            nn.LayerNorm(8, elementwise_affine=False)), (2, 3, 6)),
    }
    networks = {}
    for name, build in builders.items():
        torch.manual_seed(7)
        networks[name] = build()
    return networks


def expect(file: Path) -> None:
    expected = {}

    def note(prefix: str, tensors: dict[str, Tensor]) -> None:
        expected.update({f"{prefix}.{name}": tensor.detach().clone() for name, tensor in tensors.items()})

    for name, (net, shape) in zoo().items():
        note(f"{name}.initial", net.state_dict())
        net.double()
        for parameter in net.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        note(f"{name}.start", net.state_dict())
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for mode in ("train", "eval"):
            y = net.train(mode == "train")(x)
            dy, parameters = torch.randn_like(y), dict(net.named_parameters())
            dx, *gradients = torch.autograd.grad(y, [x, *parameters.values()], dy)
            note(f"{name}.{mode}", {"x": x, "y": y, "dy": dy, "dx": dx} | dict(zip(parameters, gradients)))
        note(f"{name}.trained", net.state_dict())
    save_file(expected, file)


def wrap(file: Path) -> None:
    torch.compiler.set_stance("force_eager")
    torch.manual_seed(7)
    x = torch.randn(1, 4, 6, dtype=torch.float64)
    tensors = {"x": x}
    for form, norm in (("hook", nn.utils.weight_norm), ("parametrized", nn.utils.parametrizations.weight_norm)):
        for dim in (0, 1, 2, -2, None):
            inner = nn.Sequential(norm(nn.Conv1d(4, 6, 3, groups=2), dim=dim), nn.BatchNorm1d(6))
            net = nn.Sequential(
                torch.compile(inner), norm(nn.ConvTranspose1d(6, 2, 2), dim=dim),
                norm(norm(nn.Linear(5, 3), dim=1), "bias"),
            ).double().eval()
            for parameter in net.parameters():
                parameter.data += 0.2 * torch.randn_like(parameter)
            state = nn.DataParallel(net).state_dict()
            tensors |= {f"{form} {dim}/{name}": tensor for name, tensor in state.items()}
            tensors[f"{form} {dim}.y"] = net(x).detach()
    save_file(tensors, file)


def exchange(folder: Path) -> None:
    for name, (net, _) in zoo().items():
        net.double().load_state_dict(load_file(folder / f"{name}.safetensors"))
        assert all(b.dtype == torch.int64 for n, b in load_file(folder / f"{name}.safetensors").items() if "num_" in n)
        passes = load_file(folder / f"{name}.passes.safetensors")
        torch.testing.assert_close(net.eval()(passes["x"]), passes["y"], rtol=0, atol=1e-10)
        for dtype in ("float64", "float32", "float16", "bfloat16"):
            wrapped = nn.DataParallel(copy.deepcopy(net).to(getattr(torch, dtype)))
            save_file(wrapped.state_dict(), folder / f"{name}.{dtype}.safetensors")
    torch.save(net.state_dict(), folder / "zip.pth")
    torch.save(net.state_dict(), folder / "old.pth", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    {"expect": expect, "wrap": wrap, "exchange": exchange}[sys.argv[1]](Path(sys.argv[2]))
