"""Sets the peers up for a fair race, and times it. Import this before PyTorch."""

import ctypes
import math
import os
import statistics
import time
import warnings
from collections.abc import Callable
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


def race(contenders: Contenders, rounds: int, sync: Callable[[], None], span: float = 0.02,
         slow: float = 0.25) -> dict[str, float]:
    """Seconds a call: the best of each contender's per-round medians, the contenders taking turns.

    A turn lasts at least `span` seconds. A call that takes more than `slow` is timed only once.
    """
    best: dict[str, float] = {}
    for turn in range(rounds):
        for name, run in contenders.items():
            if turn and (best[name] > slow or (best[name] > 3 * min(best.values()) and turn > 1)):
                continue
            time.sleep(0.005)
            samples: list[float] = []
            while len(samples) < 3 or sum(samples) < span:
                start = time.perf_counter()
                run()
                sync()
                samples.append(time.perf_counter() - start)
                if samples[-1] > slow:
                    break
            best[name] = min(best.get(name, math.inf), statistics.median(samples[1:] or samples))
    return best
