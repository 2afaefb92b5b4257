"""The `cpu` back end: vector kernels compiled by Numba, on a pool of threads."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from gpuhog.backends.cpu import dalal_triggs, opencv_resize, skimage
from gpuhog.backends.cpu.extremes import candidates
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.host import HostBackend
from gpuhog.backends.opencv_resize import taps
from gpuhog.backends.protocol import Hits, Job, Templates
from gpuhog.geometry import Plan, Size, Skimage

_MANY_VALUES = 1 << 18


class CpuBackend(HostBackend):
    def __init__(self, threads: int) -> None:
        self.pool = Pool(threads)
        self.name = f"cpu ({threads} thread{'s' if threads > 1 else ''})"

    def shared_by(self, workers: int) -> "CpuBackend":
        """With its share of the threads, for one of so many callers."""
        return CpuBackend(max(self.pool.threads // max(workers, 1), 1))

    def extremes(self, images: np.ndarray) -> tuple[float, float]:
        if images.size < _MANY_VALUES or not (images.flags.forc and images.flags.aligned):
            return super().extremes(images)
        parts = np.array_split(images.ravel("K"), self.pool.threads)
        return super().extremes(np.array(self.pool.map(candidates, parts)))

    def resize_as_opencv(self, grey: np.ndarray, size: Size) -> np.ndarray:
        return opencv_resize.kernel()(np.ascontiguousarray(grey), *(taps(grey.shape[a], size[a], a) for a in (0, 1)))

    def describe(self, images: np.ndarray, plan: Plan) -> np.ndarray:
        return _variant(plan).describe(self.pool, images, plan)

    def detect(self, jobs: Sequence[Job], templates: Templates, threshold: float) -> list[Hits]:
        return _variant(jobs[0].plan).detect(self.pool, jobs, templates, threshold)


def _variant(plan: Plan) -> ModuleType:
    return skimage if isinstance(plan.lattice.descriptor, Skimage) else dalal_triggs
