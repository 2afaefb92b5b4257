"""Decode, detect and report, in order, going on past files that fail."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from gpuhog.backends import Backend, Job
from gpuhog.detection import Detections, Search
from gpuhog.features import HOG
from gpuhog.features.patches import resize
from gpuhog.geometry import plan_pyramid
from gpuhog.io import images
from gpuhog.streaming import batches, ordered_map


@dataclass(frozen=True)
class Outcome:
    """One image or frame: what was found in it, or why nothing could be."""

    source: str
    frame: int | None = None
    job: Job | None = None
    found: Detections | None = None
    error: str | None = None

    def record(self) -> dict[str, Any]:
        where = {"source": self.source} | ({} if self.frame is None else {"frame": self.frame})
        if self.job is None or self.found is None:
            return where | {"error": self.error}
        return where | {
            "width": self.job.image.shape[1],
            "height": self.job.image.shape[0],
            # Through text, so that a float32 is written with the fewest digits that identify it.
            "boxes": self.found.xyxy.astype(str).astype(float).tolist(),
            "scores": self.found.scores.astype(str).astype(float).tolist(),
            "labels": self.found.labels,
        }


def detect_files(search: Search, sources: Iterable[str], threads: int) -> Iterator[Outcome]:
    def start(source: str) -> Iterator[Outcome]:
        """Decode the first frame now. A long stack's others wait their turn, so that memory stays bounded."""
        frames = _prepare(search, source)
        return chain([next(frames)], frames)

    prepared = chain.from_iterable(ordered_map(start, sources, threads))
    for batch in batches(prepared, lambda each: each.job.area() if each.job else 0, search.backend.batch_pixels):
        found = iter(search.run([each.job for each in batch if each.job]))
        yield from (replace(each, found=next(found)) if each.job else each for each in batch)


def _prepare(search: Search, source: str) -> Iterator[Outcome]:
    try:
        for pixels, number in images.read_frames(source):
            try:
                yield Outcome(source, number, search.prepare(pixels))
            except ValueError as error:
                yield Outcome(source, number, error=str(error))
    except images.UnreadableImageError as error:
        yield Outcome(source, error=str(error))


def describe_files(
    hog: HOG, backend: Backend, sources: Iterable[str], threads: int
) -> Iterator[tuple[dict[str, Any], np.ndarray | None]]:
    """Where each image is from, and its features once it is stretched to the window."""

    def crops(source: str) -> list[tuple[dict[str, Any], np.ndarray | None]]:
        try:
            return [
                (
                    {"source": source} | ({} if n is None else {"frame": n}),
                    resize(hog.prepare(pixels, backend), hog.window),
                )
                for pixels, n in images.read_frames(source)
            ]
        except ValueError as error:
            return [({"source": source, "error": str(error)}, None)]

    plan = plan_pyramid(hog.descriptor, hog.window, hog.descriptor.block_stride)
    for where, crop in chain.from_iterable(ordered_map(crops, sources, threads)):
        yield where, None if crop is None else backend.describe(crop[None], plan)[0]
