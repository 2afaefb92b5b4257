"""From images to boxes, for one model, one choice of settings and one back end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array, Backend, Hits, Job
from gpuhog.boxes import Boxes, Measure, iou, overlaps, sides, suppress
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import Model
from gpuhog.detection.refiner import Candidates
from gpuhog.errors import DeviceMemoryError
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.geometry import plan_pyramid

MARGIN = -1.0
"""Where an SVM puts the background. No lower score is of interest."""

_DISTINCT = 0.6
"""Of hits with a larger IoU than this, only the best gets a second look."""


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
        return self.planned(self.model.hog.prepare(image, self.backend))

    def planned(self, pixels: Array, shrunk: float = 1.0) -> Job:
        """For pixels that are `shrunk` already, sizes still refer to the original."""
        model, settings = self.model, self.model.settings
        size, padding = pixels.shape[:2], settings.padding or model.edge_padding(settings.stride)
        widths, heights = sides(model.boxes).T.tolist()
        scales = settings.scales(size, tuple(heights), min(widths), shrunk)
        plan = plan_pyramid(model.hog.descriptor, size, settings.stride, padding, scales, smooth=settings.smooth)
        return Job(pixels, plan)

    def snapshot(self, image: Array) -> Job:
        """`prepare`, with a copy of the pixels that can wait for its batch."""
        with self.backend.serving(image):
            pixels, plan = self.prepare(image)
            return Job(self.backend.snapshot(pixels), plan)

    def run(self, jobs: Sequence[Job]) -> list[Detections]:
        try:
            return self._run(jobs)
        except DeviceMemoryError:
            if len(jobs) < 2:
                raise
        return self.run(jobs[: len(jobs) // 2]) + self.run(jobs[len(jobs) // 2 :])  # the images alone took the room

    def _run(self, jobs: Sequence[Job]) -> list[Detections]:
        jobs = [Job(self.backend.upload_aside(image), plan) for image, plan in jobs]
        found = self.refined(jobs) if self.model.refiner and self.model.settings.refine else self.scan(jobs)
        return [self._detections(job, each) for job, each in zip(jobs, found, strict=True)]

    def scan(self, jobs: Sequence[Job], threshold: float | None = None) -> list[Candidates]:
        """Every window that reaches a threshold, by default the model's."""
        scorer, threshold = self.model.scorer, self.model.settings.threshold if threshold is None else threshold
        if isinstance(scorer, Estimator):
            hits = [scorer.detect(job, self.backend, threshold) for job in jobs]
        else:
            hits = self.backend.detect(jobs, scorer, threshold) if jobs else []
        return [self._placed(job, found) for job, found in zip(jobs, hits, strict=True)]

    def refined(self, jobs: Sequence[Job]) -> list[Candidates]:
        refiner, threshold, images = self.model.refiner, self.model.settings.threshold, [job.image for job in jobs]
        assert refiner
        scanned = self.scan(jobs, refiner.gate if threshold >= MARGIN else threshold)
        found = [each.take(self.thinned(each.boxes, each.scores, each.templates, _DISTINCT, iou)) for each in scanned]
        # In order of size, the regions make fewer and longer runs for the kernels.
        found = [each.take(np.argsort(sides(each.regions)[:, 1], kind="stable")) for each in found]
        if not any(len(each.scores) for each in found):
            return found
        return refiner.finish(images, refiner.align(images, found, self.backend), self.backend)

    def thinned(
        self, boxes: Boxes, ranks: np.ndarray, templates: np.ndarray, overlap: float, measure: Measure
    ) -> np.ndarray:
        """Suppression within each label."""
        labels = self.model.labels
        kinds = np.array([labels.index(label) for label in labels])[templates]
        groups = [np.flatnonzero(kinds == kind) for kind in set(map(labels.index, labels))]
        return np.concatenate([group[suppress(boxes[group], ranks[group], overlap, measure)] for group in groups])

    def _placed(self, job: Job, hits: Hits) -> Candidates:
        """From windows of levels to the image. Templates of unequal heights overshoot the range of sizes."""
        model, settings = self.model, self.model.settings
        levels, corners = job.plan.locate(hits.windows)
        extent, level_extents = job.image.shape[1::-1] * 2, job.plan.level_sizes[levels][:, [1, 0, 1, 0]]
        regions, boxes = (
            (corners[:, [1, 0, 1, 0]] + inner) * extent / level_extents
            for inner in ((0, 0, *model.hog.window[::-1]), model.boxes[hits.templates])
        )
        found, heights = Candidates(regions, boxes, hits.templates, hits.scores), sides(model.boxes)[:, 1]
        if heights.min() == heights.max():
            return found
        sizes = settings.min_size / heights.max() * settings.scale_step**levels * heights[hits.templates]
        slack = settings.scale_step**0.5
        return found.take((sizes * slack >= settings.min_size) & (sizes <= (settings.max_size or np.inf) * slack))

    def _detections(self, job: Job, found: Candidates) -> Detections:
        settings = self.model.settings
        found = found._replace(boxes=found.boxes.clip(0, job.image.shape[1::-1] * 2).astype(np.float32))
        _, boxes, templates, scores = found.take(np.all(sides(found.boxes) > 0, axis=1))
        ranks = scores + settings.prefer_larger * np.log2(sides(boxes)[:, 1])
        kept = self.thinned(boxes, ranks, templates, settings.overlap, overlaps)
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        kept = kept[scores[kept].astype(np.float64) >= settings.threshold]
        return Detections(boxes[kept], scores[kept], [self.model.labels[t] for t in templates[kept]])
