"""The `numpy` back end: slow, plain, and the measure of the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuhog import stopping
from gpuhog.backends.common import reals, steps
from gpuhog.backends.common.cutout import Cutout
from gpuhog.backends.common.preparing import IN_NUMPY
from gpuhog.backends.device import HOST
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import DEFAULT_RULE, Hits, Job, PixelRule
from gpuhog.backends.query import Candidates, Found, Measure, Query, Rules
from gpuhog.backends.reference import chain, dalal_triggs, felzenszwalb, skimage
from gpuhog.backends.reference.lattice import LatticeVariant
from gpuhog.backends.reference.search import boxes_of_hits
from gpuhog.backends.refiners import Network
from gpuhog.boxes import Boxes, iou, overlaps
from gpuhog.geometry import Descriptor, Plan, implementation

_VARIANTS: dict[str, Any] = {
    "dalal_triggs": LatticeVariant(dalal_triggs.blocks),
    "felzenszwalb": LatticeVariant(felzenszwalb.blocks, felzenszwalb.marked_blocks),
    "skimage": skimage,
}
"""Each has `reduce(image, side)` and `windows(image, plan, scan)`."""

_BAND_PIXELS = 1 << 20
"""A band's float64 temporaries take about 200 bytes a pixel."""


class ReferenceBackend:
    """The `cpu` back end is this one with its slow steps replaced.

    `reduce`, `last_level`, `suppress` and `rescore` serve a search in pieces. They run in main memory.
    """

    name = "numpy"
    device = HOST
    preparer = IN_NUMPY

    def describe(self, images: np.ndarray, plan: Plan, rule: PixelRule = DEFAULT_RULE) -> np.ndarray:
        return self._describe(self._in_own_type(images, plan, rule), plan)

    def scan(self, jobs: Sequence[Job], templates: Layer, threshold: float) -> list[Hits]:
        return self._scan([self._converted(job) for job in jobs], templates, threshold)

    def search(self, jobs: Sequence[Job], query: Query) -> list[Found | ValueError]:
        return around_faults(jobs, self._converted, lambda sound: self._search(sound, query))

    def reduce(self, image: np.ndarray, side: int, descriptor: Descriptor) -> np.ndarray:
        """The means of squares, of pixels as the descriptor takes them."""
        return implementation(_VARIANTS, descriptor).reduce(image, side)

    def last_level(self, image: np.ndarray, plan: Plan) -> np.ndarray:
        """The pixels of the last level, for a plan with a chain."""
        return chain.levels(image, plan)[-1]

    def suppress(self, boxes: Boxes, kinds: np.ndarray, rules: Rules) -> np.ndarray:
        """The indices of the survivors among float64 boxes that are in order of rank."""
        tests: dict[int, Any] = {
            Measure.IOU: (rules.limit, iou),
            Measure.SMALLER: (rules.limit, overlaps),
            Measure.DLIB: steps.dlib_test(rules.enclosed_limit, rules.limit),
        }
        boxes = boxes.astype(np.float32) if rules.measure == Measure.SMALLER else boxes
        return steps.suppress_by_kind(boxes, kinds, -np.arange(len(boxes)), *tests[rules.measure])

    def rescore(self, cutout: Cutout, found: Candidates, network: Network) -> Candidates:
        """For a network without moves. `found` may be overwritten."""
        return steps.rescore(self, cutout, found, network)

    def _in_own_type(self, images: np.ndarray, plan: Plan, rule: PixelRule) -> np.ndarray:
        """The pixels as the plan's descriptor takes them."""
        return self.preparer.to_bytes(images, rule) if plan.lattice.descriptor.takes_bytes else images

    def _screen(self, images: np.ndarray, plan: Plan) -> None:
        reals.check_values(images, plan.lattice.descriptor.transform_sqrt, self._extremes)

    def _extremes(self, images: np.ndarray) -> tuple[float, float]:
        return reals.extremes(images)

    def _converted(self, job: Job) -> Job:
        image = self._in_own_type(job.image, job.plan, job.rule)
        self._screen(image, job.plan)
        return Job(image, job.plan)

    def _describe(self, images: np.ndarray, plan: Plan) -> np.ndarray:
        self._screen(images, plan)
        features = np.empty((len(images), plan.window_count, plan.lattice.descriptor.length), np.float32)
        for image, windows in zip(images, features, strict=True):
            for first, row in _rows_of_windows(image, plan):
                windows[first : first + len(row)] = row
        return features

    def _scan(self, jobs: Sequence[Job], templates: Layer, threshold: float) -> list[Hits]:
        def hits(first: int, row: np.ndarray) -> Hits:
            scores = np.einsum("nd,td->nt", row, templates.weights.astype(np.float64)) + templates.biases
            return Hits.above(threshold, scores.astype(np.float32), first)

        return [Hits.joined([hits(*row) for row in _rows_of_windows(job.image, job.plan)]) for job in jobs]

    def _search(self, jobs: Sequence[Job], query: Query) -> list[Found]:
        scanned = self._scan(jobs, query.templates, query.scan_threshold)
        return [boxes_of_hits(self, job, hits, query) for job, hits in zip(jobs, scanned, strict=True)]


def around_faults(
    jobs: Sequence[Job], convert: Callable[[Job], Job], search: Callable[[list[Job]], list[Found]]
) -> list[Found | ValueError]:
    """Search the jobs that can be converted. The others get their errors."""
    converted: list[Job | ValueError] = []
    for job in jobs:
        try:
            converted.append(convert(job))
        except ValueError as error:
            converted.append(error)
    found = iter(search([job for job in converted if isinstance(job, Job)]))
    return [next(found) if isinstance(job, Job) else job for job in converted]


def _rows_of_windows(image: np.ndarray, plan: Plan) -> Iterator[tuple[int, np.ndarray]]:
    """For each row of each scan, the number of its first window and its descriptors."""
    variant = implementation(_VARIANTS, plan.lattice.descriptor)
    if plan.chain:
        key, sources = "level", dict(enumerate(chain.levels(image, plan)))
    else:
        key, sources = "reduction", {side: variant.reduce(image, side) for side in plan.reductions}
    for scan in plan.bands(_BAND_PIXELS // math.prod(plan.lattice.pitch)):
        for n, row in enumerate(variant.windows(sources[scan[key]], plan, scan)):
            stopping.check()
            yield int(scan["first_window"] + n * len(row)), row.reshape(len(row), -1)
