"""The `cpu` back end: vector kernels compiled by Numba, on a pool of threads."""

from collections.abc import Sequence

import numpy as np

from gpuhog.backends.cpu import lattice, opencv_resize, skimage
from gpuhog.backends.cpu.extremes import candidates
from gpuhog.backends.cpu.grey import to_grey
from gpuhog.backends.cpu.lattice.variants import VARIANTS as LATTICE_VARIANTS
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.search import boxes_of_hits
from gpuhog.backends.cpu.sources import Source
from gpuhog.backends.device import Host
from gpuhog.backends.opencv_resize import taps
from gpuhog.backends.protocol import Hits, Job, PixelRule
from gpuhog.backends.query import Found, Layer, Query
from gpuhog.backends.reference import ReferenceBackend
from gpuhog.backends.reference.levels import to_bytes
from gpuhog.geometry import Plan, Size, implementation

_VARIANTS = {"skimage": skimage} | dict.fromkeys(LATTICE_VARIANTS, lattice)
"""Each has `describe` and `scan`."""

_MANY_VALUES = 1 << 18
"""Below this, NumPy's two passes over floats take less time than handing them to threads."""


class CpuBackend(ReferenceBackend):
    def __init__(self, threads: int) -> None:
        self.pool, self.device = Pool(threads), Host(threads)
        self.name = f"cpu ({threads} thread{'s' if threads > 1 else ''})"

    def screen(self, images: np.ndarray, root: bool) -> None:
        """Left to the calls below, since a batch of crops would otherwise be read from main memory twice."""

    def extremes(self, images: np.ndarray) -> tuple[float, float]:
        if images.size < _MANY_VALUES or not (images.flags.forc and images.flags.aligned):
            return super().extremes(images)
        parts = np.array_split(images.ravel("K"), self.pool.threads)
        return super().extremes(np.array(self.pool.map(candidates, parts)))

    def resize_as_opencv(self, grey: np.ndarray, size: Size) -> np.ndarray:
        return opencv_resize.kernel()(np.ascontiguousarray(grey), *(taps(grey.shape[a], size[a], a) for a in (0, 1)))

    def to_bytes(self, image: np.ndarray, rule: PixelRule) -> np.ndarray:
        return to_bytes(image, rule, to_grey)

    def _converted(self, job: Job) -> Job:
        self._screen_now(job.image, job.plan)
        return super()._converted(job)

    def _screen_now(self, images: np.ndarray, plan: Plan) -> None:
        descriptor = plan.lattice.descriptor
        if not descriptor.takes_bytes and images.dtype.kind == "f" and images.size:
            super().screen(images, descriptor.transform_sqrt)

    def _describe(self, images: np.ndarray, plan: Plan) -> np.ndarray:
        descriptor = plan.lattice.descriptor
        kernel_reads_every_pixel = plan.image_size == descriptor.window and plan.window_count and not plan.resamples
        if not kernel_reads_every_pixel:
            self._screen_now(images, plan)
        try:
            return implementation(_VARIANTS, descriptor).describe(self.pool, images, plan)
        except FloatingPointError:
            self._screen_now(images, plan)  # which names the cause
            raise

    def _scan(self, jobs: Sequence[Job], templates: Layer, threshold: float) -> list[Hits]:
        return self._scan_sources([Source(job.image) for job in jobs], jobs, templates, threshold)

    def _search(self, jobs: Sequence[Job], query: Query) -> list[Found]:
        sources = [Source(job.image) for job in jobs]
        scanned = self._scan_sources(sources, jobs, query.templates, query.scan_threshold)
        return [
            boxes_of_hits(self, self.pool, source, job.plan, hits, query)
            for source, job, hits in zip(sources, jobs, scanned, strict=True)
        ]

    def _scan_sources(
        self, sources: list[Source], jobs: Sequence[Job], templates: Layer, threshold: float
    ) -> list[Hits]:
        if not jobs:
            return []
        plans = [job.plan for job in jobs]
        return implementation(_VARIANTS, plans[0].lattice.descriptor).scan(
            self.pool, sources, plans, templates, threshold
        )
