"""Switching, and the features of PyTorch that must keep working."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from compare import ran
from torch import nn
from torch.autograd import forward_ad

from monokern.torch import OPERATORS, disable, enable, enabled, report

X = torch.linspace(-3, 3, 1 << 18).reshape(512, 512)


@pytest.fixture(autouse=True)
def seeded_and_counted_from_zero():
    torch.manual_seed(0)
    ran()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.AvgPool2d(2), nn.GroupNorm(4, 16),
            nn.Upsample(scale_factor=2, mode="bilinear"), nn.Flatten(2))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)
        self.norm = nn.RMSNorm(16)

    def forward(self, x):
        return self.norm(self.block(self.image(x).mT)).log_softmax(-1)


def step(network, x, between=lambda: None):
    y = network(x)
    between()
    return y, torch.autograd.grad(y[..., 0].square().mean(), list(network.parameters()))


def assert_close(got, want, tolerance=1e-4):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


def taken():
    """Which of two operators are ours now."""
    F.gelu(X), X @ X
    return set(ran())


def run_python(*args, **options):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, check=False, timeout=300, **options)


def test_switches_nest():
    assert taken() == set()
    with enabled(only=["gelu"]):
        assert taken() == {"gelu"}
        enable()
        with enabled():
            assert taken() == {"gelu", "mm"}
        assert taken() == {"gelu", "mm"}
        disable(only=["matmul"])
        assert taken() == {"gelu"}
        disable()
        assert taken() == {"gelu"}
    disable()
    assert taken() == set()


def test_the_dispatcher_is_restored_even_after_an_error():
    assert threading.active_count() == 1, "beside other threads a kernel stays registered"
    before = torch._C._dispatch_dump("aten::mm")
    with pytest.raises(RuntimeError, match="cannot be multiplied"), enabled():
        assert torch._C._dispatch_dump("aten::mm") != before
        X @ X[1:]
    assert torch._C._dispatch_dump("aten::mm") == before


def test_an_unknown_name_enables_nothing():
    with pytest.raises(ValueError, match="convolution.*'conv'"):
        enable(only=["gelu", "conv"])
    assert taken() == set() and "convolution" in OPERATORS


def test_the_report_gives_reasons():
    with enabled():
        F.gelu(X), F.gelu(X.expand(*[1] * 7, 512, 512)), X.long().relu(), X[0, :4].tanh()
    assert [line.split() for line in report().splitlines()] == [
        ["operator", "kernel", "ran", "left", "why"],
        ["relu", "relu", "0", "1", "type", "or", "rank", "(1)"],
        ["gelu", "gelu", "1", "1", "type", "or", "rank", "(1)"],
        ["tanh", "tanh", "0", "1", "too", "small", "to", "gain", "(1)"],
    ]


@pytest.mark.parametrize("is_forward_ours", [False, True])
def test_either_backward_pass_follows_either_forward_pass(is_forward_ours):
    network, x = Network(), torch.randn(2, 3, 18, 18)
    want = step(network, x)
    if is_forward_ours:
        enable(everything=True)
    got = step(network, x, disable if is_forward_ours else lambda: enable(everything=True))
    disable()
    assert_close(got, want)
    kernels = ran()
    assert ("convolution" in kernels, "convolution_backward" in kernels) == (is_forward_ours, not is_forward_ours)


@pytest.mark.parametrize(("function", "shapes"), [
    (F.conv2d, [(2, 2, 4, 4), (3, 2, 2, 2), (3,)]),
    (lambda x, w: F.gelu(F.linear(x, w)).softmax(-1), [(3, 4), (5, 4)]),
    (lambda x, w: F.rms_norm(F.layer_norm(x, (4,), w), (4,), w), [(3, 4), (4,)]),
    (lambda x: F.max_pool2d(F.batch_norm(x, None, None, training=True), 2), [(2, 2, 4, 4)]),
])
def test_double_backward(function, shapes):
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    with enabled(everything=True):
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(function, inputs)
    assert ran()


def test_function_transforms():
    x, weight = torch.randn(4, 3, 8), torch.randn(8, 8)
    function = torch.func.vmap(torch.func.grad(lambda x: F.rms_norm(F.gelu(x @ weight), (8,)).sum()))
    with enabled(everything=True):
        got = function(x)
    assert_close(got, function(x))
    assert "gelu" in ran()


def test_autocast():
    network, x = Network(), torch.randn(2, 3, 18, 18)
    forward = torch.autocast("cpu", torch.bfloat16)(network.forward)
    network.forward = forward
    with enabled(everything=True):
        got = step(network, x)
    assert_close(got, step(network, x), 0.1)
    assert {"convolution", "convolution_backward", "addmm", "native_batch_norm"} <= set(ran())


def test_inference_sees_a_weight_that_was_changed_in_secret():
    network, x = Network().eval(), torch.randn(2, 3, 18, 18)
    for _ in range(3):
        with torch.inference_mode():
            with enabled(everything=True):
                got = network(x)
            assert_close(got, network(x))
        network.image[0].weight.data.mul_(2)
    assert {"convolution", "rms_norm"} <= set(ran())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(backend):
    network, x = Network(), torch.randn(2, 3, 18, 18)
    want = step(network, x)
    torch.compiler.reset()
    with enabled(everything=True):
        network.compile(backend=backend, fullgraph=True)
        assert_close(step(network, x), want)
    assert {"convolution", "convolution_backward"} <= set(ran())


def test_a_trace_holds_the_operators():
    network, x = Network().eval(), torch.randn(2, 3, 18, 18)
    with enabled(everything=True), torch.no_grad():
        traced = torch.jit._trace.trace(network.image, x, check_trace=False)
    assert_close(traced(x + 1), network.image(x + 1))


def test_an_export_is_the_same():
    def operators():
        graph = torch.export.export(Network().eval(), (torch.randn(2, 3, 18, 18),)).run_decompositions().graph
        return [str(node.target) for node in graph.nodes if node.op == "call_function"]

    want = operators()
    with enabled(everything=True):
        assert operators() == want


def test_rms_norm_has_tangents_of_its_gradient():
    def tangent():
        with forward_ad.dual_level():
            x = forward_ad.make_dual(X[:2, :8].clone().requires_grad_(), X[2:4, :8].cos())
            return forward_ad.unpack_dual(torch.autograd.grad(F.rms_norm(x, [8]).pow(3).sum(), x)[0]).tangent

    want = tangent()
    with enabled(everything=True):
        assert_close(tangent(), want)


def test_rms_norm_is_restored_beside_another_thread():
    x, is_done = X.clone().requires_grad_(), threading.Event()
    stock, thread = F.rms_norm(x, [512]).grad_fn.name(), threading.Thread(target=is_done.wait)
    thread.start()
    with enabled():
        ours = F.rms_norm(x, [512]).grad_fn.name()
    restored = F.rms_norm(x, [512]).grad_fn.name()
    is_done.set()
    thread.join()
    assert restored == stock != ours


def test_a_number_that_overflows_is_refused():
    with enabled(), pytest.raises(RuntimeError, match="overflow"):
        torch.addmm(X, X, X, alpha=1e300)


def test_another_default_device_gets_no_results():
    with enabled(), torch.device("meta"):
        got = F.gelu(X)
    assert_close(got, F.gelu(X))


def test_an_output_that_is_also_an_input_is_left():
    a, b = X[:64, :64].clone(), X[:64, :64].clone()
    with enabled(everything=True):
        torch.addmm(a, b, b, out=a)
    assert_close(a, b + b @ b, 1e-3)
    assert not ran()


def test_forked_workers():
    class Products(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            ran()
            return (X * index) @ X, ran()["mm"]

    with enabled():
        want = X @ X
        loader = torch.utils.data.DataLoader(
            Products(), None, num_workers=2, multiprocessing_context="fork", timeout=120)
        results = list(loader)
    assert_close(results, [[want * index, 1] for index in range(4)], 1e-2)


def test_it_starts_no_thread_and_has_the_same_bits_on_any_number():
    before, results = torch.get_num_threads(), []
    for count in (4, 1, 3):
        torch.set_num_threads(count)
        (X + X).sum()
        threads = set(os.listdir("/proc/self/task"))
        with enabled():
            results.append(F.gelu(X @ X))
        assert set(os.listdir("/proc/self/task")) <= threads
    torch.set_num_threads(before)
    assert all(torch.equal(results[0], it) for it in results)


def test_threads_call_and_switch_at_once():
    network, x = Network().eval(), torch.randn(2, 3, 18, 18)
    want = step(network, x)

    def work(_):
        with enabled(everything=True):
            return step(network, x)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(work, range(24))), [want] * 24)
    assert ran()["convolution"] == 24
    assert taken() == set()


def test_the_gil_is_released():
    x, ticks, is_done = torch.randn(2048, 2048), [], threading.Event()

    def tick():
        while not is_done.wait(0.001):
            ticks.append(time.perf_counter())

    thread = threading.Thread(target=tick)
    with enabled():
        thread.start()
        start, _, end = time.perf_counter(), x @ x, time.perf_counter()
        is_done.set()
        thread.join()
    assert any(0.25 < (it - start) / (end - start) < 0.75 for it in ticks)


def test_the_command_runs_a_script_as_python_would(tmp_path):
    (tmp_path / "beside.py").write_text("SIZE = 256\n")
    (tmp_path / "train.py").write_text(
        "import atexit, os, pickle, sys, torch, beside\n"
        "x = torch.ones(beside.SIZE, beside.SIZE)\n"
        "print(__name__, sys.argv[1:], (x @ x)[0, 0].item())\n"
        "class Late: pass\n"
        "atexit.register(lambda: print(os.path.isabs(__file__), bool(pickle.dumps(Late()))))\n"
        "sys.exit(3)\n")
    for program in ([str(tmp_path / "train.py")], ["-m", "train"]):
        folder = tmp_path if "-m" in program else None
        done = run_python("-m", "monokern.torch", "--report", *program, "--report", "-h", "--", "x", cwd=folder)
        assert (done.returncode, done.stdout) == (3, "__main__ ['--report', '-h', '--', 'x'] 256.0\nTrue True\n")
        assert done.stderr.split() == ["operator", "kernel", "ran", "left", "why", "matmul", "mm", "1", "0"]
    assert "no file 'missing.py'" in run_python("-m", "monokern.torch", "missing.py").stderr


def test_the_package_needs_no_pytorch():
    done = run_python("-c", "import sys; sys.modules['torch'] = None; import monokern; print(monokern.__version__)")
    assert (done.returncode, done.stdout.count(".")) == (0, 2)


def test_training_follows_plain_pytorch():
    x, labels = torch.randn(16, 3, 18, 18), torch.randint(16, (16,))

    def losses():
        torch.manual_seed(1)
        network = Network()
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
        for _ in range(30):
            optimizer.zero_grad()
            loss = F.nll_loss(network(x).mean(1), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    with enabled():
        got = list(losses())
    assert got == pytest.approx(list(losses()), rel=1e-2) and got[-1] < 0.9 * got[0]
    assert ran()["convolution_backward"] == 30
