"""Seeded calls in odd layouts, some of them wrong, give what the stock kernels give: values, strides and errors."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same_kind, assert_same_values, compare, ours, outcome, ran, used_strides, with_gradients

SEEDS = range(500)
ACTIVATIONS = ["relu", "relu6", "silu", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "elu", "mish"]


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.dtype = self.choice([torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16])

    def flag(self):
        return self.random() < 0.5

    def sizes(self, count, least=1, most=9):
        return [self.choice([least, self.randint(least, most), self.randint(least, most)]) for _ in range(count)]

    def tensor(self, *shape, dtype=None):
        """Now and then it has another shape or type than was asked for."""
        shape, dtype, fault = list(shape), dtype or self.dtype, self.random()
        if fault < 0.01 and shape:
            shape[self.randrange(len(shape))] += self.choice([1, -1])
        elif fault < 0.02:
            shape = self.choice([shape[1:], [1, *shape]])
        elif fault < 0.03:
            dtype = self.choice([torch.float32, torch.float64, torch.bfloat16])
        return arranged(torch.randn(shape).to(dtype), self).requires_grad_(self.random() < 0.8)

    def optional(self, *shape, dtype=None):
        return self.tensor(*shape, dtype=dtype) if self.random() < 0.7 else None

    def parameter_type(self):
        return torch.float32 if self.dtype.itemsize == 2 and self.flag() else self.dtype


def arranged(x, draw):
    kind, axes = draw.randrange(8), list(range(x.ndim))
    if kind < 2 or x.ndim == 0 or x.numel() == 0:
        return x
    order = [0, *axes[2:], 1] if kind < 5 and x.ndim > 2 else draw.sample(axes, x.ndim)
    x = torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)
    axis = draw.choice(axes)
    if kind in (4, 6):
        return torch.cat([x, x], axis).narrow(axis, 0, x.shape[axis])
    return x.narrow(axis, 0, 1).expand(x.shape) if kind == 7 and draw.random() < 0.5 else x


def convolution(d):
    rank, groups, transposed = d.randint(1, 3), d.choice([1, 1, 2, 3]), d.flag()
    inputs, outputs = (groups * size for size in d.sizes(2, most=5))
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    x, weight = d.tensor(d.randint(1, 3), inputs, *d.sizes(rank)), d.tensor(*channels, *d.sizes(rank, most=3))
    extra = d.sizes(rank, 0, 1) if transposed and d.flag() else [0] * rank
    options = d.sizes(rank, most=3), d.sizes(rank, 0, 2), d.sizes(rank, most=2), transposed, extra, groups
    return torch.convolution, x, weight, d.optional(outputs), *options


def matmul(d):
    batch, (m, k, n) = d.sizes(d.randint(0, 1), most=4), d.sizes(3, most=40)
    a, b, out = d.tensor(*batch, m, k), d.tensor(*batch, k, n), d.tensor(*batch, m, n).detach()
    addend = d.tensor(*d.choice([[], [n], [1, n], [m, 1], [m, n], [*batch, m, n]]))
    scales = {name: d.choice([1, 1, 1, 0, -0.5]) for name in ("alpha", "beta")}
    functions = (torch.bmm, torch.baddbmm) if batch else (torch.mm, torch.addmm)
    function, args, options = (functions[0], (a, b), {}) if d.flag() else (functions[1], (addend, a, b), scales)
    if d.flag() or 0 in out.stride():
        return lambda *args: function(*args, **options), *args
    return lambda out, *args: function(*args, **options, out=out), out, *(it.detach() for it in args)


def attention(d):
    (batch, shared, each), (queries, keys, size) = d.sizes(3, most=3), d.sizes(3, most=70)
    mask = d.choice([None, None, torch.rand(queries, keys) < 0.5, d.tensor(batch, 1, queries, keys).detach()])
    options = {"is_causal": mask is None and d.flag(), "scale": d.choice([None, 0.2]), "enable_gqa": each > 1}
    inputs = [d.tensor(batch, *shape, size) for shape in [(shared * each, queries), (shared, keys), (shared, keys)]]
    return lambda *args: F.scaled_dot_product_attention(*args, **options), *inputs, mask


def batch_norm(d):
    shape, dtype = [d.randint(4, 6), *d.sizes(d.randint(1, 4), most=5)], d.parameter_type()
    running = [torch.randn(shape[1], dtype=dtype), torch.rand(shape[1], dtype=dtype) + 0.5] if d.flag() else [None] * 2
    weight, bias = d.optional(shape[1], dtype=dtype), d.optional(shape[1], dtype=dtype)
    return F.batch_norm, d.tensor(*shape), *running, weight, bias, d.random() < 0.7, d.random(), 0.01


def layer_norm(d):
    rows, row, dtype = d.sizes(d.randint(0, 3), most=4), d.sizes(d.randint(1, 2)), d.parameter_type()
    weight, bias = d.optional(*row, dtype=dtype), d.optional(*row, dtype=dtype)
    return torch.native_layer_norm, d.tensor(*rows, *row), row, weight, bias, 0.01


def rms_norm(d):
    rows, row = d.sizes(d.randint(0, 3), most=4), [*d.sizes(d.randint(0, 1)), d.randint(4, 40)]
    return F.rms_norm, d.tensor(*rows, *row), row, d.optional(*row), d.choice([None, 0.01])


def group_norm(d):
    (groups, each), dtype = d.sizes(2, most=4), d.parameter_type()
    x = d.tensor(d.randint(1, 3), groups * each, *d.sizes(d.randint(0, 3), most=6))
    return F.group_norm, x, groups, d.optional(groups * each, dtype=dtype), d.optional(groups * each, dtype=dtype), 0.01


def pooling(d):
    rank = d.randint(1, 3)
    x = d.tensor(*d.sizes(2, most=4), *d.sizes(rank))
    windows = d.sizes(rank, most=4), d.choice([[], d.sizes(rank, most=3)]), d.sizes(rank, 0, 1)
    divisor = [d.choice([None, None, 3, -1])] if rank > 1 else []
    return d.choice([
        (getattr(F, f"max_pool{rank}d_with_indices"), x, *windows, d.sizes(rank, most=2), d.flag()),
        (getattr(F, f"avg_pool{rank}d"), x, *windows, d.flag(), d.flag(), *divisor),
        (getattr(F, f"adaptive_avg_pool{rank}d"), x, d.sizes(rank)),
    ])


def interpolate(d):
    rank = d.randint(1, 3)
    mode = d.choice(["nearest", "nearest-exact", ["linear", "bilinear", "trilinear"][rank - 1], "bicubic"])
    factors = [d.choice([0.5, 1.0, 1.3, 2.0, 2.1, 3.0]) for _ in range(rank)]
    target = (d.sizes(rank, most=14), None) if d.flag() else (None, factors)
    aligned = None if mode.startswith("nearest") else d.flag()
    return F.interpolate, d.tensor(*d.sizes(2, most=5), *d.sizes(rank)), *target, mode, aligned


def softmax(d):
    x = d.tensor(*d.sizes(d.randint(0, 4)))
    return d.choice([F.softmax, F.log_softmax]), x, d.randint(-x.ndim - 1, x.ndim)


def activation(d):
    x, number = d.tensor(*d.sizes(d.randint(0, 5), most=5)), d.choice([0.3, 2.0, -0.5])
    function, in_place = getattr(F, d.choice(ACTIVATIONS)), d.flag()
    others = [
        torch.sigmoid, torch.tanh, F.gelu, lambda x: F.gelu(x, approximate="tanh"), lambda x: F.softplus(x, number, 1),
        lambda x: F.elu(x, number), lambda x: F.leaky_relu_(x * 1, number), lambda x: F.hardtanh(x, -0.25, number),
    ]
    return d.choice([lambda x: function(x * 3 if in_place else x, inplace=in_place), d.choice(others)]), x


def contiguous(value):
    if not torch.is_tensor(value):
        return value
    return value.detach().clone(memory_format=torch.contiguous_format).requires_grad_(value.requires_grad)


def check(operator, seed):
    function, *args = operator(Draw(seed))
    odd = with_gradients(function, lambda dy: arranged(dy, random.Random(seed)))
    got, want = ours(odd, args, {}), outcome(odd, args, {})
    assert_same_kind(got, want, STRIDES.get(operator, torch.Tensor.stride))
    try:
        assert_same_values(got, want)
    except AssertionError:
        # The stock batch norm and attention are wrong in a few odd layouts.
        plain = with_gradients(function, lambda dy: contiguous(arranged(dy, random.Random(seed))))
        assert_same_values(got, outcome(plain, [contiguous(it) for it in args], {}))


# What is compared, where that is less than every stride. The stock RMS norm is a chain of operators, whose
# gradient has no one layout.
STRIDES = {convolution: used_strides, batch_norm: used_strides, rms_norm: lambda _: None}


@pytest.mark.parametrize("operator", [
    convolution, matmul, attention, batch_norm, layer_norm, rms_norm, group_norm, pooling, interpolate, softmax,
    activation,
])
def test_operator(operator):
    taken = 0
    for seed in SEEDS:
        try:
            check(operator, seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        taken += bool(ran())
    assert taken > len(SEEDS) / 5


@pytest.mark.parametrize("name", [*ACTIVATIONS, "gelu", "sigmoid", "tanh", "softplus"])
def test_an_activation_at_its_corners(name):
    corners = [0.0, -0.0, 1.0, -1.0, 3.0, -3.0, 6.0, 20.0, -20.0, 100.0, -100.0]
    compare(with_gradients(getattr(F, name)), torch.tensor(corners * 16, requires_grad=True))
    compare(getattr(F, name), torch.full((64,), math.nan))
