"""From images to boxes, for one model, one choice of settings and one back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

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
    ) -> Job:
        """Check the type and shape of one image, and plan it. For one that is `shrunk`, sizes refer to the original.

        With `copy`, the job can wait for its batch, safe from a caller who reuses the buffer. A mask may also have the
        proportions of `stored_size`, which is the image's size in its file, before its pixels were made square.
        """
        preprocessor, device = self.model.preprocessor, self.backend.device
        with device.serving(image):
            pixels = with_channels(preprocessor.accept(image, device, channel_axis), preprocessor.channels)
            size = pixels.shape[:2]
            if self.model.mask:
                self.model.mask.check_fits(stored_size or size, size)
            plan = self.model.plan(size, shrunk)
            pixels = device.copy(pixels) if copy else pixels
            return Job(pixels, plan, preprocessor.rule, device.mark(pixels))

    def decoded(self, frame: Frame) -> Job:
        """`prepare` for a frame of a file."""
        return self.prepare(self.model.preprocessor.picture(frame.square_pixels()), stored_size=frame.size)

    def planned(self, pixels: Array) -> Job:
        """For a result of `Preprocessor.prepare`, whose values are converted already."""
        return Job(pixels, self.model.plan(pixels.shape[:2]))

    def found(self, jobs: Sequence[Job]) -> list[Found | ValueError]:
        """Each job's boxes as plain arrays and with no mask applied, or what is wrong with its pixels."""
        if isinstance(self.model.scorer, Estimator) or self.model.hog.per_channel:
            return [self._from_hits(job) for job in jobs]
        return self.backend.search(jobs, self.model.query)

    def outcomes(self, jobs: Sequence[Job]) -> list[Detections | ValueError]:
        """Each job's objects, or what is wrong with its pixels."""
        return [
            found if isinstance(found, ValueError) else self._detections(found, job.plan.image_size)
            for job, found in zip(jobs, self.found(jobs), strict=True)
        ]

    def run(self, jobs: Sequence[Job]) -> list[Detections]:
        return list(map(raising, self.outcomes(jobs)))

    def scan(self, jobs: Sequence[Job], threshold: float) -> list[Candidates]:
        """Every window that reaches a threshold, with no second stage and no suppression."""
        hits = self._hits(jobs, threshold)
        return [steps.place(job.plan, each, self.model.query) for job, each in zip(jobs, hits, strict=True)]

    def _hits(self, jobs: Sequence[Job], threshold: float) -> list[Hits]:
        if isinstance(scorer := self.model.scorer, Estimator):
            return [scorer.scan(job, self.model.hog, self.backend, threshold) for job in jobs]
        if self.model.hog.per_channel:
            return [scan_channels(job, scorer, threshold, self.backend) for job in jobs]
        return self.backend.scan(jobs, scorer, threshold)

    def _from_hits(self, job: Job) -> Found | ValueError:
        """For a model whose scores are put together outside the back end."""
        try:
            [found] = self.scan([job], self.model.settings.threshold)
        except ValueError as error:
            return error
        return steps.select(found, self.model.query, job.plan.image_size)

    def _detections(self, found: Found, image: Size) -> Detections:
        model = self.model
        labels = [model.labels[template] for template in found.templates.tolist()]
        are_probabilities = isinstance(model.scorer, Estimator) and model.scorer.gives_probabilities
        detections = Detections(found.boxes, found.scores, labels, model.classes, are_probabilities)
        return detections[model.mask.holds(found.boxes, image)] if model.mask else detections


def raising(outcome: Result | ValueError) -> Result:
    if isinstance(outcome, ValueError):
        raise outcome
    return outcome
