"""From images to boxes, for one model, one choice of settings and one back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gpuhog.backends import Array, Backend, Candidates, Found, Hits, Job
from gpuhog.backends.common import steps
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import Model
from gpuhog.detection.results import Detections
from gpuhog.features.channels import scan_channels, with_channels
from gpuhog.geometry import Size
from gpuhog.io.frames import Frame

Result = TypeVar("Result")


@dataclass(frozen=True)
class Search:
    """Preparing and running are two steps, so that a stream can set a bad image aside and still batch the rest."""

    model: Model
    backend: Backend

    def prepare(
        self,
        image: Array,
        shrunk: float = 1.0,
        copy: bool = False,
        channel_axis: int | None = -1,
        stored_size: Size | None = None,
        has_bands: bool = False,
    ) -> Job:
        """Check the type and shape of one image, and plan it. For one that is `shrunk`, sizes refer to the original.

        With `copy`, the job can wait for its batch, safe from a caller who reuses the buffer. A mask may also have the
        proportions of `stored_size`, which is the image's size in its file, before its pixels were made square. One
        that `has_bands` holds just those that the model wants.
        """
        preprocessor, device = self.model.preprocessor, self.backend.device
        with device.serving(image):
            bands = None if has_bands else self.model.bands
            pixels = with_channels(preprocessor.accept(image, device, channel_axis, bands), preprocessor.channels)
            size = pixels.shape[:2]
            if self.model.mask:
                self.model.mask.check_fits(stored_size or size, size)
            plan = self.model.plan(size, shrunk)
            pixels = device.copy(pixels) if copy else pixels
            return Job(pixels, plan, preprocessor.rule, device.mark(pixels))

    def decoded(self, frame: Frame) -> Job:
        """`prepare` for a frame of a file."""
        if self.model.bands:
            return self.prepare(frame.bands(self.model.bands), stored_size=frame.size, has_bands=True)
        return self.prepare(self.model.preprocessor.picture(frame.square_pixels()), stored_size=frame.size)

    def planned(self, pixels: Array) -> Job:
        """`prepare` for a result of `Preprocessor.prepare`, whose values are converted already."""
        return Job(pixels, self.model.plan(pixels.shape[:2]))

    def found(self, jobs: Sequence[Job]) -> list[Found | ValueError]:
        """Each job's boxes as plain arrays, at the lowest threshold and with no mask, or what is wrong with it."""
        model = self.model
        if isinstance(model.scorer, Estimator) or model.hog.per_channel or model.needs_own_thresholds_first:
            return [self._from_hits(job) for job in jobs]
        return self.backend.search(jobs, model.query)

    def outcomes(self, jobs: Sequence[Job]) -> list[Detections | ValueError]:
        """Each job's objects, or what is wrong with its pixels."""
        return [
            found if isinstance(found, ValueError) else self.detections(found, job.plan.image_size)
            for job, found in zip(jobs, self.found(jobs), strict=True)
        ]

    def run(self, jobs: Sequence[Job]) -> list[Detections]:
        return list(map(raising, self.outcomes(jobs)))

    def scan(self, jobs: Sequence[Job], threshold: float) -> list[Candidates]:
        """Every window that reaches a threshold, with no second stage and no suppression."""
        hits = self.hits(jobs, threshold)
        return [steps.place(job.plan, each, self.model.query) for job, each in zip(jobs, hits, strict=True)]

    def hits(self, jobs: Sequence[Job], threshold: float) -> list[Hits]:
        if isinstance(scorer := self.model.scorer, Estimator):
            return [scorer.scan(job, self.model.hog, self.backend, threshold) for job in jobs]
        if self.model.hog.per_channel:
            return [scan_channels(job, self.model.query.templates, threshold, self.backend) for job in jobs]
        return self.backend.scan(jobs, self.model.query.templates, threshold)

    def _from_hits(self, job: Job) -> Found | ValueError:
        """For a model whose scores are put together, or whose hits are chosen, outside the back end."""
        try:
            [found] = self.scan([job], self.model.query.threshold)
        except ValueError as error:
            return error
        found = found.take(self._reach_thresholds(found))
        return steps.select(found, self.model.query, job.plan.image_size)

    def _reach_thresholds(self, found: Candidates | Found) -> np.ndarray:
        return found.scores >= self.model.thresholds[found.templates]

    def detections(self, found: Found, image: Size) -> Detections:
        model = self.model
        labels = [model.searched_labels[template] for template in found.templates.tolist()]
        are_probabilities = isinstance(model.scorer, Estimator) and model.scorer.gives_probabilities
        detections = Detections(found.boxes, found.scores, labels, model.classes, are_probabilities)
        if model.mask is None and isinstance(model.settings.threshold, float):
            return detections
        is_inside = model.mask.holds(found.boxes, image) if model.mask else True
        return detections[is_inside & self._reach_thresholds(found)]


def raising(outcome: Result | ValueError) -> Result:
    if isinstance(outcome, ValueError):
        raise outcome
    return outcome
