"""How the suite times things."""

import functools
import time
import timeit
from collections.abc import Callable

from . import synthetic

K = 10
RATIO_SAMPLES = 5
# asv calls `setup` before every sample.
generate = functools.cache(synthetic.generate)


class CpuTimed:
    """The process's CPU time, on one thread, which a busy machine disturbs far less than a clock.

    Each sample is one call, of 2 to 50 milliseconds.
    """

    timer = time.process_time
    number = 1
    repeat = (8, 30, 0.3)
    rounds = 2
    warmup_time = 0.02


def cpu_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=RATIO_SAMPLES))
