"""False boxes in photos that hold no object."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhog.backends import Backend
from gpuhog.detection import Detections, Detector, Search
from gpuhog.detection.model import MARGIN
from gpuhog.detection.search import raising
from gpuhog.detection.settings import threshold_of
from gpuhog.io.annotations import Example, entry
from gpuhog.io.annotations.example import is_file
from gpuhog.streaming import Hardware, Progress, pipeline

WANTED_RATE = 0.1
"""False boxes per megapixel: one in five 1080p frames."""

_TAIL = 20
"""How many of the best scores the tail is fitted to: enough for its decay to be right to about a quarter."""

_USUAL_PIXELS = 1 << 22
"""What a photo is taken to hold before it is read, to size the batches."""


@dataclass(frozen=True)
class FalseBoxes:
    """How often a detector fires in photos that hold no object.

    Attributes:
        megapixels: The total area of the photos.
        per_megapixel: The number of false boxes for each megapixel, at the detector's threshold.
        suggested_threshold: The threshold that should give 0.1 false boxes for each megapixel. With less than 200
            megapixels of photos, it is an extrapolation.
    """

    megapixels: float
    per_megapixel: float
    suggested_threshold: float


def detect_all(
    detector: Detector, examples: Sequence[Example], step: str, progress: Progress
) -> Iterator[tuple[int, Detections]]:
    """Each image's area, and its boxes down to the SVM's margin of -1, so that a curve can go below the threshold."""
    model = detector.model.with_settings(threshold=min(MARGIN, detector.model.query.threshold))

    def work(some: list[Example], backend: Backend) -> list[tuple[int, Detections]]:
        search, jobs = Search(model, backend), []
        for example in some:
            pixels = example.pixels()
            with _naming(example):
                jobs.append(search.prepare(model.preprocessor.picture(pixels)))
        results = []
        for example, job, outcome in zip(some, jobs, search.outcomes(jobs), strict=True):
            with _naming(example):
                results.append((job.area(), raising(outcome)))
        return results

    progress(step, 0, len(examples))
    hardware = Hardware.of(detector.device, detector.threads)
    for done, result in enumerate(pipeline(work, examples, lambda _: _USUAL_PIXELS, hardware), 1):
        yield result
        progress(step, done, len(examples))


def false_boxes(detector: Detector, photos: Sequence[Any], progress: Progress) -> FalseBoxes:
    results = list(detect_all(detector, [Example(photo) for photo in photos], "backgrounds", progress))
    megapixels = sum(area for area, _ in results) / 1e6
    scores = -np.sort(-np.concatenate([found.scores for _, found in results]).astype(np.float64))
    threshold = detector.settings.threshold
    rate = sum(hit.score >= threshold_of(threshold, hit.label) for _, found in results for hit in found) / megapixels
    return FalseBoxes(megapixels, rate, math.ceil(100 * _score_passed_by(WANTED_RATE * megapixels, scores)) / 100)


def _score_passed_by(count: float, scores: np.ndarray) -> float:
    """The threshold that `count` of these scores pass. They come best first.

    With few photos `count` is small, often below 1, so an exponential tail is fitted to the best scores.
    """
    if count >= _TAIL:
        return float(scores[int(count)]) + 1e-6 if count < len(scores) else MARGIN
    if not len(scores):
        return MARGIN
    tail, base = scores[:_TAIL], float(scores[_TAIL]) if len(scores) > _TAIL else MARGIN
    decay = float(np.mean(tail - base))
    from_base = base + decay * math.log(len(tail) / count)
    # Real tails fall faster than an exponential. So it is also extended from the best score, and the lower end counts.
    from_best = float(tail[0]) - decay * math.log(count)
    return max(min(from_base, from_best), MARGIN)


def _naming(example: Example) -> AbstractContextManager[object]:
    return entry(example.image if is_file(example.image) else "an image")
