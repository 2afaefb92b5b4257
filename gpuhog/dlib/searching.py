"""From dlib's arguments to searches."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gpuhog.backends import Found, choose
from gpuhog.backends.common.steps import dlib_survivors
from gpuhog.detection import Search
from gpuhog.detection.model import Model
from gpuhog.detection.search import raising
from gpuhog.dlib.checks import checked_image
from gpuhog.geometry.dlib import Scanner


@lru_cache(maxsize=64)
def adjusted(model: Model, upsampling: int, threshold: float, company: tuple[Scanner, ...] = ()) -> Model:
    """For one call. Detectors that run together share their levels and border, and the first one's cell for boxes."""
    assert model.scanner
    scanner = replace(model.scanner, upsampling=upsampling, clips=False)
    if company:
        smallest_height, smallest_width = np.min([each.smallest_level for each in company], axis=0).tolist()
        rows, columns = np.max([each.descriptor.blocks for each in company], axis=0).tolist()
        scanner = replace(
            scanner,
            most_levels=max(each.most_levels for each in company),
            smallest_level=(smallest_height, smallest_width),
            border_filter=(rows, columns),
            box_cell=company[0].cell,
        )
    return replace(model.with_settings(threshold=threshold, min_size=scanner.min_size), scanner=scanner)


def search_one(model: Model, image: Any, device: str, threads: int | None) -> Found:
    search = Search(model, choose(device, threads, checked_image(image)))
    return raising(search.found([search.prepare(image)])[0])


def search_together(
    models: Sequence[Model], image: Any, upsampling: int, threshold: float, device: str, threads: int | None
) -> Found:
    """As `run_multiple`: a box's template is the number of its model, and only boxes of one model compete."""
    company = tuple(model.scanner for model in models if model.scanner)
    if len(models) == 1:
        return _filter_by_filter(adjusted(models[0], upsampling, threshold), image, device, threads)
    parts = [search_one(adjusted(model, upsampling, threshold, company), image, device, threads) for model in models]
    numbered = (part._replace(templates=np.full(len(part.scores), n)) for n, part in enumerate(parts))
    boxes, scores, numbers = map(np.concatenate, zip(Found.nothing(), *numbered, strict=True))
    order = np.argsort(-scores, kind="stable")
    return Found(boxes[order], scores[order], numbers[order])


def _filter_by_filter(model: Model, image: Any, device: str, threads: int | None) -> Found:
    """Given a list of one detector, dlib ranks all the boxes of a filter above those of the next."""
    search = Search(model, choose(device, threads, checked_image(image)))
    [found] = search.scan([search.prepare(image)], model.query.threshold)
    found = found.take(np.lexsort([-found.scores, found.templates]))
    found = found.take(dlib_survivors(found._replace(scores=np.zeros_like(found.scores)), model.query))
    return Found(found.boxes.astype(np.float32), found.scores, np.zeros_like(found.templates))
