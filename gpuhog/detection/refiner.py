"""A second look at the few windows that the scan likes: better boxes, and better scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends import Array, Backend, Job, Templates
from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.geometry import Descriptor, plan_regions

_LARGEST_OFFSET = 0.7


class Candidates(NamedTuple):
    """Windows as regions of the image, the object's box in each, and the template and score that they have."""

    regions: Boxes
    boxes: Boxes
    templates: np.ndarray
    scores: np.ndarray

    def take(self, index: Any) -> "Candidates":
        return Candidates(*(column[index] for column in self))


def offsets(regions: Boxes, boxes: Boxes, wanted: Boxes) -> np.ndarray:
    """What box regression predicts: a shift in windows, and the logarithms of a stretch, each as (x, y)."""
    return np.hstack([(centres(wanted) - centres(boxes)) / sides(regions), np.log(sides(wanted) / sides(boxes))])


@dataclass(frozen=True, eq=False)
class Refiner:
    """Its descriptor has the scan's window, and perhaps other bins. docs/training.md gives the steps."""

    descriptor: Descriptor
    gate: float  # the lowest score of the scan that earns a second look
    regression: Templates  # four rows for each template
    hidden: Templates | None = None  # a network's first layer
    output: Templates | None = None  # and its second, with a row for each template

    @cached_property
    def _both(self) -> Templates:
        layers = [self.regression] if self.hidden is None else [self.regression, self.hidden]
        return Templates(np.vstack([each.weights for each in layers]), np.hstack([each.biases for each in layers]))

    def align(self, images: Sequence[Array], found: Sequence[Candidates], backend: Backend) -> list[Candidates]:
        """Move each window, keeping its shape, onto its object."""
        aligned, longer = [], int(self.descriptor.window[0] >= self.descriptor.window[1])
        for each, values in zip(found, self._apply(self.regression, images, found, backend), strict=True):
            shift, stretch = self._corrections(each, values)
            scale, middles = stretch[:, longer, None], centres(each.boxes)
            regions, boxes = (
                around(middles + shift + (centres(old) - middles) * scale, sides(old) * scale) for old in each[:2]
            )
            aligned.append(each._replace(regions=regions, boxes=boxes))
        return aligned

    def finish(self, images: Sequence[Array], found: Sequence[Candidates], backend: Backend) -> list[Candidates]:
        """Fit each box to its object, and average the scan's score with the network's."""
        finished = []
        for each, values in zip(found, self._apply(self._both, images, found, backend), strict=True):
            (shift, stretch), scores = self._corrections(each, values), each.scores
            if self.output is not None:
                units = np.maximum(values[:, len(self.regression) :], 0)
                second = (units * self.output.weights[each.templates]).sum(axis=1) + self.output.biases[each.templates]
                scores = (scores + second) / 2
            boxes = around(centres(each.boxes) + shift, sides(each.boxes) * stretch)
            finished.append(each._replace(boxes=boxes, scores=scores))
        return finished

    def _apply(
        self, layer: Templates, images: Sequence[Array], found: Sequence[Candidates], backend: Backend
    ) -> list[np.ndarray]:
        """For each image, [candidate, row of the layer]."""
        jobs = [
            Job(image, plan_regions(self.descriptor, image.shape[:2], each.regions))
            for image, each in zip(images, found, strict=True)
        ]
        return [hits.scores.reshape(-1, len(layer)) for hits in backend.detect(jobs, layer, -np.inf)]

    def _corrections(self, found: Candidates, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = np.take_along_axis(values, 4 * found.templates[:, None] + np.arange(4), axis=1)
        own = own.clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)
        return own[:, :2] * sides(found.regions), np.exp(own[:, 2:])
