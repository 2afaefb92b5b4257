"""The built-in face model: python -m recipes.face DATA [--measure | --start MODEL]"""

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


def trained(news: Split, scenes: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    photos = as_heads(news.train) + 3 * scenes.train  # the few scenes have nearly all the small faces
    return gpuhog.train(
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


def with_one_template(detector: gpuhog.Detector) -> gpuhog.Detector:
    """A weighted mean of the three tilts takes a third of their time to score, and still offers the network faces."""
    file = common.ModelFile.of(detector)
    for name in ("templates.weights", "templates.biases"):
        file.arrays[name] = np.array([(0.2, 0.6, 0.2)], np.float32) @ file.arrays[name]
    for name in ("regression.weights", "regression.biases", "output.weights", "output.biases"):
        file.arrays[name] = np.split(file.arrays[name], 3)[0]  # the tilts share the network's outputs
    for name in ("labels", "boxes"):
        del file.description[name][1:]
    return file.detector(like=detector)


def tuned(detector: gpuhog.Detector) -> gpuhog.Detector:
    detector = common.for_any_frame(with_one_template(detector))
    detector = common.with_refiner(detector, size_prior=0.15, least_candidates=40, windows_per_candidate=1024)
    # The padding reaches faces that an edge cuts off, and the overlap allows one head behind another.
    return detector.replace(threshold=-0.3, min_size=32, scale_step=1.2, padding=16, overlap=0.8)


if __name__ == "__main__":
    given = common.options()
    news, scenes, empty = news_photos(given.data), common.scenes(given.data, "faces"), common.backgrounds(given.data)
    everyday = everyday_photos(given.data)
    if given.start:
        common.ship("face", tuned(gpuhog.Detector.load(given.start)))
    elif not given.measure:
        face = tuned(trained(news, scenes, empty, given.threads))
        common.ship("face", common.calibrated(face, empty.validation + without_people(everyday.train)))
    face = gpuhog.Detector.load("face", threads=given.threads)
    common.measure("scenes", face, scenes.test, min_size=28)
    common.measure_in_other_forms("news, as heads", face, as_heads(news.test[:144]))
    common.count_false_boxes("backgrounds", face, empty.test)
    common.count_false_boxes("everyday photos with no people", face, without_people(everyday.test))
