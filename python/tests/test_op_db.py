"""PyTorch's own samples and bad inputs for these operators give the stock values, gradients, strides and errors."""

import pytest
import torch
from compare import assert_same_kind, compare, ours, outcome, ran, with_gradients
from torch.testing._internal.common_methods_invocations import op_db

FUNCTIONAL = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear scaled_dot_product_attention
    multi_head_attention_forward batch_norm instance_norm layer_norm group_norm rms_norm max_pool1d max_pool2d
    max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d interpolate
    upsample_bilinear upsample_nearest relu relu6 gelu silu hardswish hardsigmoid hardtanh leaky_relu elu softplus mish
    softmin
"""
NAMES = {f"nn.functional.{name}" for name in FUNCTIONAL.split()} | {
    "mm", "addmm", "bmm", "baddbmm", "matmul", "native_batch_norm", "native_layer_norm", "softmax", "log_softmax",
    "_softmax_backward_data", "sigmoid", "tanh", "max_pool2d_with_indices_backward",
}
OPS = [op for op in op_db if op.name in NAMES and op.variant_test_name != "complex"]
TYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def test_every_name_is_in_the_database():
    assert {op.name for op in OPS} == NAMES


@pytest.mark.parametrize(("op", "dtype"), [
    pytest.param(op, dtype, id=f"{op.full_name}-{dtype}")
    for op in OPS for dtype in TYPES if op.supports_dtype(dtype, "cpu")
])
def test_samples(op, dtype):
    ran()
    function = with_gradients(op.op)
    for sample in op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd):
        for it in (sample, sample.noncontiguous()):
            compare(function, it.input, *it.args, **it.kwargs)
    assert ran()


@pytest.mark.parametrize("op", [op for op in OPS if op.error_inputs_func], ids=lambda op: op.full_name)
def test_errors(op):
    for bad in op.error_inputs("cpu"):
        call = op.op, (bad.sample_input.input, *bad.sample_input.args), bad.sample_input.kwargs
        got = ours(*call)
        assert isinstance(got, bad.error_type)
        assert_same_kind(got, outcome(*call))
