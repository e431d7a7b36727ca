"""Times monokern beside PyTorch (oneDNN and MKL, or cuDNN and cuBLAS) and ONNX Runtime, in one run.

A ratio is peer time / monokern time: above 1, monokern is ahead.
  best   each side in its fastest layout; the peers also prepacked, with no conversion timed
  nchw   both sides on row-major tensors
MONOKERN_MAX_ISA=avx2 caps PyTorch too, and leaves out ONNX Runtime, which cannot be capped.
"""

import argparse
import copy
import json
import math
import os
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

# It configures PyTorch's threads, so it comes first.
from timing import AVX2, CLOCKS, Contenders, keep_freed_memory, onnx_session, race

# isort: split
import torch
from binding import DTYPES, Conv, Layer, bind, call
from torch.utils import mkldnn

aten = torch.ops.aten

# Layers of published networks. Inference runs them at batch 1, the training passes at the batch given.
CONVS = {
    "resnet.stem7x7": Conv((8, 3, 224, 224), 64, 7, 2, 3),
    "resnet.3x3.56": Conv((8, 64, 56, 56), 64, 3, 1, 1),
    "resnet.3x3.14": Conv((8, 256, 14, 14), 256, 3, 1, 1),
    "resnet.3x3.7": Conv((8, 512, 7, 7), 512, 3, 1, 1),
    "resnet.3x3s2": Conv((8, 128, 56, 56), 128, 3, 2, 1),
    "resnet.1x1.56": Conv((8, 64, 56, 56), 256, 1),
    "resnet.1x1.14": Conv((8, 1024, 14, 14), 256, 1),
    "vgg.3x3.112": Conv((2, 128, 112, 112), 128, 3, 1, 1),
    "resnext.grouped": Conv((8, 256, 28, 28), 256, 3, 1, 1, groups=32),
    "mobilenet.dw3x3": Conv((8, 144, 56, 56), 144, 3, 1, 1, groups=144),
    "convnext.dw7x7": Conv((8, 192, 28, 28), 192, 7, 1, 3, groups=192),
    "deeplab.dilated": Conv((2, 256, 33, 33), 256, 3, 1, 6, 6),
    "dcgan.transposed": Conv((8, 256, 16, 16), 128, 4, 2, 1, transposed=True),
    "lenet.5x5": Conv((64, 6, 14, 14), 16, 5),
    "whisper.1d": Conv((2, 80, 3000), 384, 3, 1, 1),
    "hifigan.1d": Conv((2, 128, 2048), 128, 7, 1, 9, 3),
    "unet.3d": Conv((1, 32, 24, 24, 24), 32, 3, 1, 1),
}
# Other layers, to show whether speed on those above carries over.
MORE_CONVS = {
    "alexnet.11x11s4": Conv((8, 3, 224, 224), 64, 11, 4, 2),
    "alexnet.5x5": Conv((4, 64, 27, 27), 192, 5, 1, 2),
    "vgg.first": Conv((4, 3, 224, 224), 64, 3, 1, 1),
    "vgg.3x3.14": Conv((2, 512, 14, 14), 512, 3, 1, 1),
    "inception.1x7": Conv((8, 128, 17, 17), 128, (1, 7), 1, (0, 3)),
    "inception.5x5": Conv((8, 48, 35, 35), 64, 5, 1, 2),
    "mobilenet.dw3x3s2": Conv((8, 96, 112, 112), 96, 3, 2, 1, groups=96),
    "mobilenet.1x1": Conv((8, 144, 56, 56), 24, 1),
    "efficientnet.dw5x5": Conv((8, 240, 28, 28), 240, 5, 1, 2, groups=240),
    "resnet.1x1s2": Conv((8, 256, 56, 56), 512, 1, 2),
    "resnext.4wide": Conv((8, 128, 56, 56), 128, 3, 1, 1, groups=32),
    "yolo.3x3s2": Conv((2, 32, 320, 320), 64, 3, 2, 1),
    "yolo.head": Conv((4, 256, 52, 52), 255, 1),
    "densenet.3x3": Conv((8, 128, 28, 28), 32, 3, 1, 1),
    "vit.patches": Conv((8, 3, 224, 224), 768, 16, 16),
    "unet.up2x2": Conv((2, 256, 56, 56), 128, 2, 2, transposed=True),
    "edsr.output": Conv((2, 64, 192, 192), 3, 3, 1, 1),
    "deeplab.rate12": Conv((1, 320, 33, 33), 256, 3, 1, 12, 12),
    "wav2vec2.1ds2": Conv((2, 512, 999), 512, 3, 2),
    "wavenet.dilated": Conv((2, 64, 8000), 128, 2, 1, 0, 64),
    "hifigan.transposed": Conv((2, 256, 256), 128, 16, 8, 4, transposed=True),
    "r2plus1d.3x1x1": Conv((1, 144, 8, 56, 56), 64, (3, 1, 1), 1, (1, 0, 0)),
    "r3d.3x3x3s2": Conv((1, 64, 8, 56, 56), 128, 3, 2, 1),
}
LINEARS = {"bert.ffn": (512, 768, 3072), "mlp.small": (64, 784, 128), "decode.1": (1, 2048, 2048),
           "decode.8": (8, 2048, 2048)}
NORMS = {"bn.56": (16, 64, 56, 56), "bn.7": (32, 512, 7, 7), "bn.flat": (256, 1024)}
PASSES = ("infer", "forward", "dinput", "dparams")


def layouts(t: torch.Tensor) -> dict[str, torch.Tensor]:
    if t.ndim < 3:
        return {"nchw": t}
    return {"nchw": t, "nhwc": t.movedim(1, -1).contiguous().movedim(-1, 1)}


def onnx_runtime(op: str, x: torch.Tensor, y_shape: tuple[int, ...], constants: list[torch.Tensor],
                 **attributes: object) -> Callable[[], object]:
    from onnx import TensorProto, helper, numpy_helper

    names = [f"c{i}" for i in range(len(constants))]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], **attributes)], op,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, y_shape)],
        [numpy_helper.from_array(t.numpy(), n) for t, n in zip(constants, names)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnx_session(model.SerializeToString(), x)


def prepacked(module: torch.nn.Module, x: torch.Tensor) -> Contenders:
    """PyTorch's to_mkldnn, where it takes this layer and type on this processor."""
    if x.is_cuda or x.dtype == torch.float64:
        return {}
    try:
        packed, blocked = mkldnn.to_mkldnn(copy.deepcopy(module).float().eval(), x.dtype), x.to_mkldnn()
        packed(blocked)
    except (RuntimeError, AssertionError):
        return {}
    return {"onednn.packed": lambda: packed(blocked)}


def conv_case(conv: Conv, step: str, new: Callable[..., torch.Tensor], ours: bool) -> tuple[Contenders, float]:
    conv = replace(conv, x=(1, *conv.x[1:])) if step == "infer" else conv
    xs, ws, ys, b = layouts(new(conv.x)), layouts(new(conv.w)), layouts(new(conv.y)), new(conv.out_channels)
    geometry = (*map(conv.axes, ("stride", "pad", "dilation")), conv.transposed, conv.axes("output_padding"),
                conv.groups)
    found: Contenders = {}
    for name in xs:
        x, w, y, p = xs[name], ws[name], ys[name], conv.params()
        if step in ("infer", "forward"):
            found[f"torch.{name}"] = partial(aten.convolution, x, w, b, *geometry)
        else:
            mask = [step == "dinput", step == "dparams", step == "dparams"]
            found[f"torch.{name}"] = partial(aten.convolution_backward, y, x, w, b.shape, *geometry, mask)
        if ours:
            like = torch.empty_like
            found[f"ours.{name}"] = (
                Layer("conv", p, x, w, b).bind(x, like(y)) if step == "infer"
                else bind("conv_forward", p, x, w, b, like(y)) if step == "forward"
                else bind("conv_backward_input", p, y, w, like(x)) if step == "dinput"
                else bind("conv_backward_params", p, x, y, like(w), like(b), 1.0, 0))
    x, w = xs["nchw"], ws["nchw"]
    if step == "infer" and not conv.transposed:
        module = getattr(torch.nn, f"Conv{x.ndim - 2}d")(
            conv.x[1], conv.out_channels, conv.axes("kernel"), *geometry[:3], conv.groups)
        found |= prepacked(module, x)
    if step == "infer" and x.dtype == torch.float32 and not x.is_cuda and not AVX2:
        found["ort.nchw"] = onnx_runtime(
            "ConvTranspose" if conv.transposed else "Conv", x, conv.y, [w, b], strides=conv.axes("stride"),
            pads=conv.axes("pad") * 2, dilations=conv.axes("dilation"), group=conv.groups)
    return found, 2.0 * math.prod(conv.x if conv.transposed else conv.y) * math.prod(conv.w[1:])


def linear_case(size: tuple[int, int, int], step: str, new: Callable[..., torch.Tensor],
                ours: bool) -> tuple[Contenders, float]:
    rows, inputs, outputs = size
    x, w, b, y = new(rows, inputs), new(outputs, inputs), new(outputs), new(rows, outputs)
    dx, dw, db, out = map(torch.empty_like, (x, w, b, y))
    found: Contenders = {"torch.nchw": (
        (lambda: torch.mm(y, w, out=dx)) if step == "dinput"
        else (lambda: (torch.mm(y.T, x, out=dw), torch.sum(y, 0, out=db))) if step == "dparams"
        else (lambda: torch.addmm(b, x, w.T, out=out)))}
    if step == "infer":
        found |= prepacked(torch.nn.Linear(inputs, outputs), x)
        if x.dtype == torch.float32 and not x.is_cuda and not AVX2:
            found["ort.nchw"] = onnx_runtime("Gemm", x, tuple(y.shape), [w, b], transB=1)
    elif x.dtype == torch.float32 and not x.is_cuda:
        # MKL, PyTorch's default, is not at its best on every processor; the same product as a 1x1 convolution
        # reaches oneDNN.
        as_conv, _ = conv_case(Conv((1, inputs, rows, 1), outputs, 1), step, new, False)
        found["onednn.nchw"] = as_conv["torch.nhwc"]
    if ours:
        found["ours.nchw"] = (
            Layer("linear", x, w, b).bind(x, out) if step == "infer"
            else bind("linear_forward", x, w, b, out) if step == "forward"
            else bind("linear_backward_input", y, w, dx) if step == "dinput"
            else bind("linear_backward_params", x, y, dw, db, 1.0, 0))
    return found, 2.0 * rows * inputs * outputs


def norm_case(shape: tuple[int, ...], step: str, new: Callable[..., torch.Tensor],
              ours: bool) -> tuple[Contenders, float]:
    xs, dys = layouts(new(shape)), layouts(new(shape))
    wide = torch.promote_types(xs["nchw"].dtype, torch.float32)
    w, b, mean, var, saved, invstd, dw, db = (new(shape[1]).to(wide).abs() + 0.5 for _ in range(8))
    found: Contenders = {}
    for name in xs:
        x, dy, out, training = xs[name], dys[name], torch.empty_like(xs[name]), step != "infer"
        if step == "dinput":
            found[f"torch.{name}"] = partial(
                aten.native_batch_norm_backward, dy, x, w, mean, var, saved, invstd, True, 1e-5, [True] * 3)
        else:
            found[f"torch.{name}"] = partial(torch.batch_norm, x, w, b, mean, var, training, 0.1, 1e-5, True)
        if ours:
            found[f"ours.{name}"] = (
                bind("batch_norm_backward", x, dy, w, saved, invstd, 1, out, dw, db) if step == "dinput"
                else bind("batch_norm_forward", x, w, b, mean, var, int(training), 0.1, 1e-5, out,
                          *((saved, invstd) if training else (None, None))))
    return found, 0.0


# For each operation, its table of layers and the function that builds their contenders.
LAYERS: dict[str, dict[str, tuple[dict, Any]]] = {
    "listed": {"conv": (CONVS, conv_case), "linear": (LINEARS, linear_case), "norm": (NORMS, norm_case)},
    "more": {"conv": (MORE_CONVS, conv_case)},
}


def cases(layers: str, pattern: str, steps: list[str]) -> Iterator[tuple[str, str, str, Callable, object]]:
    for op, (table, build) in LAYERS[layers].items():
        for name, size in table.items():
            for step in steps:
                if re.search(pattern, f"{op}.{name}") and (op, step) != ("norm", "dparams"):
                    yield op, name, step, build, size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dtypes", default="f32", help="of f32,f64,f16,bf16")
    parser.add_argument("--passes", default=",".join(PASSES), help="for norm, dinput is the whole backward pass")
    parser.add_argument("--layers", default="listed", choices=LAYERS, help="more: a second table of convolutions")
    parser.add_argument("--only", default="", help="a regular expression, such as conv.resnet")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--device", default="cpu", choices=CLOCKS, help="cuda has not been run yet")
    parser.add_argument("--peers-only", action="store_true")
    parser.add_argument("--mean", type=float, default=0, help="fail if a 'best' geometric mean is below this")
    parser.add_argument("--floor", type=float, default=0, help="fail if a single 'best' ratio is below this")
    parser.add_argument("--json", help="write every timing here")
    args = parser.parse_args()
    # Each side would take an unknown pass for a different one.
    if unknown := set(args.passes.split(",")) - set(PASSES):
        parser.error(f"--passes takes {','.join(PASSES)}, not {sorted(unknown)}")

    keep_freed_memory()
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    if not args.peers_only:
        call("set_num_threads", args.threads)

    rows, groups = [], defaultdict(list)
    print(f"{'':38} {'fastest peer':14} {'ms':>8} {'GFLOP/s':>8} | {'ours ms':>8} {'GFLOP/s':>8} {'best':>6} {'nchw':>6}")
    for dtype in args.dtypes.split(","):
        def new(*shape: object, dtype: str = dtype) -> torch.Tensor:
            return torch.randn(*shape, device=args.device).to(DTYPES[dtype])

        for op, name, step, build, size in cases(args.layers, args.only, args.passes.split(",")):
            contenders, flops = build(size, step, new, not args.peers_only)
            times = race(contenders, args.rounds, clock=CLOCKS[args.device])
            rows.append({"dtype": dtype, "op": op, "name": name, "pass": step, "flops": flops, "seconds": times})
            peers = {k: v for k, v in times.items() if not k.startswith("ours")}
            peer = min(peers, key=peers.__getitem__)
            line = f"{dtype:5}{name:24}{step:9} {peer:14} {peers[peer] * 1e3:8.3f} {flops / peers[peer] / 1e9:8.0f}"
            if not args.peers_only:
                own = min(v for k, v in times.items() if k not in peers)
                plain = min(v for k, v in peers.items() if k.endswith("nchw")) / times["ours.nchw"]
                groups[dtype, op].append((peers[peer] / own, plain, f"{name} {step}"))
                line += f" | {own * 1e3:8.3f} {flops / own / 1e9:8.0f} {peers[peer] / own:6.2f} {plain:6.2f}"
            print(line, flush=True)
    if args.json:
        with open(args.json, "w") as file:
            json.dump(rows, file, indent=1)

    holds, summary = True, []
    for (dtype, op), ratios in groups.items():
        best, plain = map(statistics.geometric_mean, ([r[0] for r in ratios], [r[1] for r in ratios]))
        worst, median = min(ratios), statistics.median(r[0] for r in ratios)
        holds &= best >= args.mean and worst[0] >= args.floor
        summary.append(f"{dtype} {op}: best {best:.2f}, median {median:.2f}, nchw {plain:.2f}, "
                       f"worst {worst[0]:.2f} ({worst[2]})")
    print("; ".join(summary))
    return 0 if holds and rows else 1


if __name__ == "__main__":
    sys.exit(main())
