"""The built-in face model: python -m recipes.face DATA [--measure]"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import gpuhog
from recipes import common
from recipes.common import Split
from recipes.person import everyday_photos, without_people

HEAD_SHIFT, HEAD_STRETCH = (0, 0.09), (1.32, 0.965)
"""From a box of the news photos to one of the scenes, as (x, y) in boxes. Fitted on training photos."""


def news_photos(data: Path) -> Split:
    return Split.of(gpuhog.read_annotations(data / "faces/news/annotations.json"), test_every=4, validate_every=16)


def as_heads(photos: list[gpuhog.Example]) -> list[gpuhog.Example]:
    """With boxes of the scenes' shape, round as much of the head as the photo shows."""

    def heads(photo: gpuhog.Example) -> np.ndarray:
        first, last = photo.boxes[:, :2], photo.boxes[:, 2:]
        middles, halves = (first + last) / 2 + (last - first) * HEAD_SHIFT, (last - first) * HEAD_STRETCH / 2
        return np.hstack([middles - halves, middles + halves]).clip(0, photo.pixels().shape[1::-1] * 2)

    return [replace(photo, boxes=heads(photo)) for photo in photos]


def recipe(news: Split, scenes: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    photos = as_heads(news.train) + 3 * scenes.train  # the few scenes have nearly all the small faces
    detector = gpuhog.train(
        2 * photos,  # which trains the network for twice as long, on other warps
        backgrounds=empty.train,
        validation=as_heads(news.validation),
        hog=gpuhog.HOG.dalal_triggs((44, 40), cell=4, signed=True),
        tilts=(-22, 0, 22),
        shapes=1,
        min_size=32,
        memory=12,
        threads=threads,
    )
    detector = common.with_refiner(detector, size_prior=0.25, least_candidates=32, windows_per_candidate=256)
    # The padding reaches faces that an edge cuts off, and the overlap allows one head behind another.
    return detector.replace(min_size=32, scale_step=1.2, padding=16, overlap=0.8)


if __name__ == "__main__":
    given = common.options()
    news, scenes, empty = news_photos(given.data), common.scenes(given.data, "faces"), common.backgrounds(given.data)
    everyday = everyday_photos(given.data)
    if not given.measure:
        face = recipe(news, scenes, empty, given.threads)
        common.ship("face", common.calibrated(face, empty.validation + without_people(everyday.train)))
    face = gpuhog.Detector.load("face", threads=given.threads)
    common.measure("scenes", face, scenes.test, min_size=28)
    common.count_false_boxes("backgrounds", face, empty.test)
    common.count_false_boxes("everyday photos with no people", face, without_people(everyday.test))
