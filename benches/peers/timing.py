"""Sets the peers up for a fair race, and times it. Import this before PyTorch."""

import ctypes
import math
import os
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Both sides share the cores: the peer's idle workers must stop spinning before the other side is timed.
os.environ.setdefault("KMP_BLOCKTIME", "2")
os.environ.setdefault("GOMP_SPINCOUNT", "300000")
warnings.filterwarnings("ignore")
if AVX2 := os.environ.get("MONOKERN_MAX_ISA") == "avx2":
    os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2", ATEN_CPU_CAPABILITY="avx2")

import torch

Contenders = dict[str, Callable[[], object]]


def keep_freed_memory() -> None:
    """PyTorch allocates its outputs: keep freed memory in the process, so that it pays no page faults."""
    libc = ctypes.CDLL(None)
    libc.mallopt(-4, 0), libc.mallopt(-1, 2**31 - 1)


def onnx_session(model: bytes, x: torch.Tensor) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    feed = {"x": x.numpy()}
    return lambda: session.run(None, feed)


def host_clock(run: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return time.perf_counter() - start


def cuda_clock(run: Callable[[], object], calls: int) -> float:
    """The time on the GPU's current stream, which is the one that monokern uses by default."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


@dataclass(frozen=True)
class Clock:
    """`time` gives the seconds of some calls in a row. A reading takes enough of them to last `batch` seconds."""

    time: Callable[[Callable[[], object], int], float]
    batch: float


# A GPU's calls overlap their launches, so one alone would be timed mostly by its wait.
CLOCKS = {"cpu": Clock(host_clock, 0), "cuda": Clock(cuda_clock, 2e-3)}


def race(contenders: Contenders, rounds: int, span: float = 0.02, slow: float = 0.25,
         clock: Clock = CLOCKS["cpu"]) -> dict[str, float]:
    """Seconds a call: the best of each contender's per-round medians, the contenders taking turns.

    The first call is never counted, as it may compile or tune a kernel. A turn lasts at least `span` seconds.
    A later call that takes more than `slow` is timed only once.
    """
    best: dict[str, float] = {}
    for run in contenders.values():
        clock.time(run, 1)
    for turn in range(rounds):
        for name, run in contenders.items():
            if turn and (best[name] > slow or (best[name] > 3 * min(best.values()) and turn > 1)):
                continue
            time.sleep(0.005)
            samples = [clock.time(run, 1)]
            spent, calls = samples[0], 1
            while samples[-1] <= slow and (len(samples) < 3 or spent < span):
                calls = max(calls, math.ceil(clock.batch / max(samples[-1], 1e-6)))
                samples.append(clock.time(run, calls) / calls)
                spent += samples[-1] * calls
            best[name] = min(best.get(name, math.inf), statistics.median(samples[1:] or samples))
    return best
