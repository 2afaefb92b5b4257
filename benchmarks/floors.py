"""What a GPU and its link can do at most, as measured, and the least time that this allows for a job."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.geometry import Plan

PIXEL_OPERATIONS = {"dalal_triggs": 150, "felzenszwalb": 100}
"""Estimates of the scalar instructions that a colour pixel needs: resizing, gradient, vote and its share of sums."""

_CHAINS, _STEPS, _THREADS = 12, 4096, 128
_MULTIPLY_ADD = f"""
extern "C" __global__ void multiply_add(float* out, float factor) {{
  float sums[{_CHAINS}];
  for (int k = 0; k < {_CHAINS}; k++) sums[k] = threadIdx.x + k;
#pragma unroll 16
  for (int n = 0; n < {_STEPS}; n++)
    for (int k = 0; k < {_CHAINS}; k++) sums[k] = sums[k] * factor + factor;
  for (int k = 1; k < {_CHAINS}; k++) sums[0] += sums[k];
  out[blockIdx.x * {_THREADS} + threadIdx.x] = sums[0];
}}"""


class Work(NamedTuple):
    operations: float = 0
    device_bytes: float = 0  # read and written
    uploaded: float = 0
    downloaded: float = 0


class Ceilings(NamedTuple):
    """Each field of `Work`, a second."""

    arithmetic: float
    memory: float
    upload: float
    download: float

    @classmethod
    def measured(cls, runtime: Runtime, size: int) -> "Ceilings":
        """With copies of `size` bytes."""

        def rate(amount: int, work: Callable[[], object]) -> float:
            return amount / min(runtime.elapsed(work) for _ in range(6))

        with runtime.active():
            values, pinned = runtime.empty((size // 4,), np.float32), runtime.pinned(size).view(np.float32)
            tiles, kernel = size >> 14, runtime.compile(_MULTIPLY_ADD, "multiply_add")
            launch = partial(kernel, (tiles,), (_THREADS,), (values, np.float32(0.5)))
            return cls(
                rate(_CHAINS * _STEPS * _THREADS * tiles, launch),
                rate(2 * size, values.copy),
                rate(size, partial(runtime.copy_in, values, pinned)),
                rate(size, partial(runtime.copy_out, pinned, values)),
            )

    def floor(self, work: Work) -> tuple[float, str]:
        """The seconds that the slowest part takes if all overlap, and its name."""
        return max(zip(np.divide(work, self).tolist(), self._fields, strict=True))

    def __str__(self) -> str:
        memory, upload, download = (f"{rate / 1e9:,.1f}" for rate in self[1:])
        return (
            f"{self.arithmetic / 1e9:,.0f} G multiply-adds a second; GB a second: {memory} in memory, {upload} up and "
            f"{download} down"
        )


def scan_operations(plan: Plan, templates: int) -> float:
    """From pixels to scores. A second stage, whose work depends on the picture, is left out."""
    descriptor = plan.lattice.descriptor
    return PIXEL_OPERATIONS[descriptor.name] * plan.pixels + templates * descriptor.length * plan.window_count
