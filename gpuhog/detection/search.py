"""From images to boxes, for one model, one choice of settings and one back end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array, Backend, Hits, Job
from gpuhog.boxes import Boxes, suppress
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import Model
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.geometry import plan_pyramid


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image, best first: (N, 4) boxes in its pixels, N scores and N labels."""

    xyxy: Boxes
    scores: NDArray[np.float32]
    labels: list[str]

    def __len__(self) -> int:
        return len(self.scores)

    def draw(self, image: Array, value_range: ValueRange | None = None) -> Image.Image:
        """The image that these were found in, with the boxes drawn on it."""
        captions = [f"{label} {score:.2f}" for label, score in zip(self.labels, self.scores, strict=True)]
        return plots.draw_boxes(displayable(image, value_range), self.xyxy, captions)


@dataclass(frozen=True)
class Search:
    """Two steps, so that a stream can set a bad image aside and still batch the rest."""

    model: Model
    backend: Backend

    def prepare(self, image: Array) -> Job:
        """Check, convert and plan one image. Whatever is wrong with it is raised here."""
        model, settings = self.model, self.model.settings
        pixels = model.hog.prepare(image, self.backend)
        size, padding = pixels.shape[:2], settings.padding or model.edge_padding(settings.stride)
        scales = settings.scales(size, model.object_size)
        plan = plan_pyramid(model.hog.descriptor, size, settings.stride, padding, scales, smooth=settings.smooth)
        return Job(pixels, plan)

    def snapshot(self, image: Array) -> Job:
        """`prepare`, with a copy of the pixels that can wait for its batch."""
        with self.backend.serving(image):
            pixels, plan = self.prepare(image)
            return Job(self.backend.snapshot(pixels), plan)

    def run(self, jobs: Sequence[Job]) -> list[Detections]:
        scorer, threshold = self.model.scorer, self.model.settings.threshold
        if isinstance(scorer, Estimator):
            hits = [scorer.detect(job, self.backend, threshold) for job in jobs]
        else:
            hits = self.backend.detect(jobs, scorer, threshold) if jobs else []
        return [self._detections(job, found) for job, found in zip(jobs, hits, strict=True)]

    def _detections(self, job: Job, hits: Hits) -> Detections:
        levels, corners = job.plan.locate(hits.windows)
        extent = np.tile(job.image.shape[1::-1], 2)
        boxes = (
            (np.tile(corners[:, ::-1], 2) + self.model.box) * extent / np.tile(job.plan.level_sizes[levels, ::-1], 2)
        )
        boxes = boxes.clip(0, extent).astype(np.float32)
        visible = np.flatnonzero(np.all(boxes[:, 2:] > boxes[:, :2], axis=1))
        kept = visible[suppress(boxes[visible], hits.scores[visible], self.model.settings.overlap)]
        return Detections(boxes[kept], hits.scores[kept], [self.model.label] * len(kept))
