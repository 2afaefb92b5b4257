"""The `numpy` back end: slow, plain, and the measure of the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuhog.backends.host import HostBackend
from gpuhog.backends.protocol import Hits, Job, Template
from gpuhog.backends.reference import formulas
from gpuhog.geometry import DalalTriggs, Plan, Size
from gpuhog.geometry.plan import tie_column

_BAND_PIXELS = 1 << 20


class ReferenceBackend(HostBackend):
    name = "numpy"
    batch_pixels = 0

    def describe(self, images: np.ndarray, plan: Plan) -> np.ndarray:
        features = np.empty((len(images), plan.window_count, plan.lattice.descriptor.length), np.float32)
        for image, rows in zip(images, features, strict=True):
            for first, windows in _windows(image, plan):
                count = windows.shape[0] * windows.shape[1]
                rows[first : first + count] = windows.reshape(count, -1)
        return features

    def detect(self, jobs: Sequence[Job], template: Template, threshold: float) -> list[Hits]:
        return [
            Hits.joined(
                [
                    Hits.above(threshold, formulas.scores(windows, template).ravel(), first)
                    for first, windows in _windows(image, plan)
                ]
            )
            for image, plan in jobs
        ]


def pixel_votes(bgr: np.ndarray, descriptor: DalalTriggs, before: Size, after: Size) -> tuple[np.ndarray, np.ndarray]:
    """The two shares and the two bins of each pixel of a padded image."""
    padded = np.pad(bgr, [(before[0] + 1, after[0] + 1), (before[1] + 1, after[1] + 1), (0, 0)], mode="reflect")
    dx, dy = formulas.gradients(padded, descriptor.gamma, tie_column(padded.shape[1] - 2))
    lower, *shares = formulas.votes(dx, dy, descriptor)
    return np.dstack(shares), np.dstack([lower, (lower + 1) % descriptor.bins])


def _windows(image: np.ndarray, plan: Plan) -> Iterator[tuple[int, np.ndarray]]:
    """For each band of the plan, the number of its first window and a view of its descriptors."""
    lattice, descriptor = plan.lattice, plan.lattice.descriptor
    bgr = image if plan.bgr else image[..., ::-1]
    sources = {side: formulas.reduce(bgr, side) for side in plan.reductions}
    for scan in plan.bands(_BAND_PIXELS // (lattice.pitch[0] * lattice.pitch[1])):
        row_taps = plan.taps[scan["row_taps"] :][: lattice.pixels(scan["rows"], 0) + 2]
        column_taps = plan.taps[scan["column_taps"] :][: lattice.pixels(scan["columns"], 1) + 2]
        pixels = formulas.resample(sources[scan["reduction"]], row_taps, column_taps)
        dx, dy = formulas.gradients(pixels, descriptor.gamma, scan["tie_column"])
        histograms = formulas.histograms(formulas.votes(dx, dy, descriptor), lattice)
        yield int(scan["first_window"]), formulas.windows(formulas.normalise(histograms, descriptor.clip), lattice)
