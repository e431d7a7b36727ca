"""Puts one kernel into PyTorch's dispatcher, and takes it out again."""

import sys
import warnings
from dataclasses import dataclass

import torch

from monokern._native import Kernel


@dataclass(frozen=True)
class Request:
    """One `enable` that is still in force."""

    everything: bool


class Override:
    """A kernel, which is on while there are requests for it. The latest one sets its options."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.requests: list[Request] = []
        self._library: torch.library.Library | None = None

    def update(self, requests: list[Request]) -> None:
        name, key = self.kernel.name, self.kernel.key
        if requests and key and self._library is None:
            self._library = torch.library.Library("aten", "IMPL")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl(name, self.kernel, key, with_keyset=True, allow_override=True)
        # The dispatcher would free a kernel that another thread is in. So beside other threads it
        # stays registered, and hands each call on.
        elif not requests and self._library is not None and len(sys._current_frames()) == 1:
            self._library._destroy()
            self._library = None
        self.requests = requests
        self.kernel.switch(bool(requests), bool(requests) and requests[-1].everything)
