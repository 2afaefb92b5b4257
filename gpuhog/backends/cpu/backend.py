"""The `cpu` back end: vector kernels compiled by Numba, on a pool of threads."""

from collections.abc import Sequence

import numpy as np

from gpuhog.backends.common.cutout import Cutout
from gpuhog.backends.common.levels import to_bytes
from gpuhog.backends.common.preparing import Preparer
from gpuhog.backends.cpu import lattice, opencv_resize, skimage
from gpuhog.backends.cpu.chain import make_levels
from gpuhog.backends.cpu.extremes import candidates
from gpuhog.backends.cpu.grey import to_grey
from gpuhog.backends.cpu.lattice.variants import VARIANTS as LATTICE_VARIANTS
from gpuhog.backends.cpu.search import boxes_of_hits, refine, suppress
from gpuhog.backends.cpu.sources import CutoutSource, Source, reduce_kernel, rows_of
from gpuhog.backends.device import Host
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Hits, Job
from gpuhog.backends.query import Candidates, Found, Query, Rules
from gpuhog.backends.reference import ReferenceBackend
from gpuhog.backends.refiners import Network
from gpuhog.boxes import Boxes
from gpuhog.geometry import Descriptor, Plan, implementation
from gpuhog.pool import Pool

_VARIANTS = {"skimage": skimage} | dict.fromkeys(LATTICE_VARIANTS, lattice)
"""Each has `describe` and `scan`."""

_MANY_VALUES = 1 << 18
"""Below this, NumPy's two passes over floats take less time than handing them to threads."""


class CpuBackend(ReferenceBackend):
    preparer = Preparer(lambda images, rule: to_bytes(images, rule, to_grey), opencv_resize.resize)

    def __init__(self, threads: int) -> None:
        self.pool, self.device = Pool(threads), Host(threads)
        self.name = f"cpu ({threads} thread{'s' if threads > 1 else ''})"

    def reduce(self, image: np.ndarray, side: int, descriptor: Descriptor) -> np.ndarray:
        if side == 1 or not descriptor.takes_bytes:
            return super().reduce(image, side, descriptor)
        means = reduce_kernel()(rows_of(image), image.shape[2], side)
        return means.reshape(len(means), -1, image.shape[2])

    def last_level(self, image: np.ndarray, plan: Plan) -> np.ndarray:
        pixels, layout = make_levels(self.pool, image, plan)
        start, height, width, stride = layout[-1]
        return pixels[start:].reshape(height, stride)[:, : width * image.shape[2]].reshape(height, width, -1)

    def suppress(self, boxes: Boxes, kinds: np.ndarray, rules: Rules) -> np.ndarray:
        return suppress(boxes, kinds, rules)

    def rescore(self, cutout: Cutout, found: Candidates, network: Network) -> Candidates:
        if network.proposals.descriptor.windows_are_crops:
            return super().rescore(cutout, found, network)
        refine(self.pool, CutoutSource(cutout), found, network)
        return found

    def _extremes(self, images: np.ndarray) -> tuple[float, float]:
        if images.size < _MANY_VALUES or not (images.flags.forc and images.flags.aligned):
            return super()._extremes(images)
        parts = np.array_split(images.ravel("K"), self.pool.threads)
        return super()._extremes(np.array(self.pool.map(candidates, parts)))

    def _describe(self, images: np.ndarray, plan: Plan) -> np.ndarray:
        descriptor = plan.lattice.descriptor
        if not descriptor.takes_bytes and not plan.is_whole_image:  # of a crop, the kernel checks every pixel
            self._screen(images, plan)
        try:
            return implementation(_VARIANTS, descriptor).describe(self.pool, images, plan)
        except FloatingPointError:
            self._screen(images, plan)  # which names the cause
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
