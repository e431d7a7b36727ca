"""Puts the fused RMS norm into autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import monokern.torch


def has_tangents() -> bool:
    """Whether forward-mode differentiation is on, for which the kernels have no rule."""
    return forward_ad._current_level >= 0


def attach(
    results: tuple[Tensor, Tensor], x: Tensor, row: list[int], weight: Tensor | None, eps: float | None
) -> Tensor:
    """The output, as a function of `x` and `weight`. `results` holds it and the inverse roots."""
    is_recorded = torch.is_grad_enabled() and (x.requires_grad or weight is not None and weight.requires_grad)
    return RmsNorm.apply(results, x, row, weight, eps) if is_recorded else results[0]


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, results: tuple[Tensor, Tensor], x: Tensor, row: list[int], weight: Tensor | None, eps: float | None
    ) -> Tensor:
        ctx.save_for_backward(x, results[1], weight)
        ctx.row, ctx.eps = row, torch.finfo(results[1].dtype).eps if eps is None else eps
        return results[0]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, invstd, weight), wanted, fused = ctx.saved_tensors, ctx.needs_input_grad[1::2], None
        if not torch.is_grad_enabled() and not has_tangents():
            keys = torch._C._dispatch_keys(dy) | torch._C._dispatch_tls_local_include_set()
            fused = monokern.torch._KERNELS["_fused_rms_norm_backward"](keys, dy, x, ctx.row, invstd, weight, wanted)
        dx, dweight = fused or _spelled_out(dy.to(invstd.dtype), x.to(invstd.dtype), ctx.row, weight, ctx.eps)
        return None, dx, None, dweight, None


def _spelled_out(
    dy: Tensor, x: Tensor, row: list[int], weight: Tensor | None, eps: float
) -> tuple[Tensor, Tensor | None]:
    """The gradients in operators that can be differentiated and traced."""
    axes = list(range(-len(row), 0))
    invstd = (x.square().mean(axes, keepdim=True) + eps).rsqrt()
    normal, scaled = x * invstd, dy if weight is None else dy * weight
    dx = (scaled - normal * (scaled * normal).mean(axes, keepdim=True)) * invstd
    return dx, None if weight is None else (dy * normal).sum_to_size(row)
