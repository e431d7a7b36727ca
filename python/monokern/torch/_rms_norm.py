"""The backward pass of the fused RMS norm, which PyTorch has only for GPUs."""

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("aten", "IMPL")


def register_backward() -> None:
    """Gives it a CPU kernel for good, as a backward pass may come after `disable`."""
    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_fused_rms_norm_backward", "CPU"):
        _LIBRARY.impl("_fused_rms_norm_backward", _backward, "CPU")


def _backward(
    dy: Tensor, x: Tensor, row: list[int], invstd: Tensor, weight: Tensor | None, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    normal, dy = x.to(invstd.dtype) * invstd, dy.to(invstd.dtype)
    dx = dweight = None
    if wanted[0]:
        scaled = dy if weight is None else dy * weight
        along = (scaled * normal).mean(list(range(-len(row), 0)), keepdim=True)
        dx = ((scaled - normal * along) * invstd).to(x.dtype).contiguous()
    if wanted[1] and weight is not None:
        dweight = (dy * normal).sum_to_size(row).to(weight.dtype).contiguous()
    return dx, dweight
