"""Checks `race` on a clock that only pretends:  benches/peers/run test_timing"""

import math
import unittest
from collections.abc import Callable

from timing import Clock, race


class Race(unittest.TestCase):
    def timed(self, first: float, later: float, wait: float = 0, batch: float = 0) -> tuple[float, int]:
        """What a function is reported to take, and how often it was called. Each reading costs `wait`."""
        costs: list[float] = []

        def time(run: Callable[[], object], calls: int) -> float:
            for _ in range(calls):
                run()
            return wait + math.fsum(costs[-calls:])

        return race({"f": lambda: costs.append(later if costs else first)}, 4, clock=Clock(time, batch))["f"], len(costs)

    def test_a_slow_first_call_is_not_the_result(self) -> None:
        self.assertAlmostEqual(self.timed(0.3, 1e-4)[0], 1e-4)

    def test_a_slow_function_is_timed_once(self) -> None:
        self.assertEqual(self.timed(2, 1), (1, 2))

    def test_batches_hide_the_wait_for_a_device(self) -> None:
        self.assertAlmostEqual(self.timed(0.3, 5e-6, wait=2e-5, batch=2e-3)[0], 5e-6, delta=1e-7)


if __name__ == "__main__":
    unittest.main()
