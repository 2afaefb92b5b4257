"""The `numpy` back end: slow, plain, and the measure of the others."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpuhog.backends.host import HostBackend
from gpuhog.backends.protocol import Hits, Job, Templates
from gpuhog.backends.reference import dalal_triggs, skimage
from gpuhog.geometry import Plan, Skimage

_BAND_PIXELS = 1 << 20


class ReferenceBackend(HostBackend):
    name = "numpy"

    def describe(self, images: np.ndarray, plan: Plan) -> np.ndarray:
        features = np.empty((len(images), plan.window_count, plan.lattice.descriptor.length), np.float32)
        for image, windows in zip(images, features, strict=True):
            for first, row in _rows_of_windows(image, plan):
                windows[first : first + len(row)] = row
        return features

    def detect(self, jobs: Sequence[Job], templates: Templates, threshold: float) -> list[Hits]:
        def hits(first: int, row: np.ndarray) -> Hits:
            scores = np.einsum("nd,td->nt", row, templates.weights.astype(np.float64)) + templates.biases
            return Hits.above(threshold, scores.astype(np.float32), first)

        return [Hits.joined([hits(*row) for row in _rows_of_windows(*job)]) for job in jobs]


def _rows_of_windows(image: np.ndarray, plan: Plan) -> Iterator[tuple[int, np.ndarray]]:
    """For each row of each scan, the number of its first window and its descriptors."""
    variant = skimage if isinstance(plan.lattice.descriptor, Skimage) else dalal_triggs
    sources = {side: variant.reduce(image, side) for side in plan.reductions}
    for scan in plan.bands(_BAND_PIXELS // math.prod(plan.lattice.pitch)):
        for n, row in enumerate(variant.windows(sources[scan["reduction"]], plan, scan)):
            yield int(scan["first_window"] + n * len(row)), row.reshape(len(row), -1)
