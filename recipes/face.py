"""The built-in face model: python -m recipes.face DATA [--measure]"""

from dataclasses import replace
from pathlib import Path

import gpuhog
from gpuhog.boxes import around, centres, sides
from recipes import common
from recipes.common import Split

HEAD_SHIFT, HEAD_STRETCH = (0, 0.09), (1.32, 0.965)
"""From a box of the news photos to one of the scenes, as (x, y) in boxes. Fitted on training photos."""


def news_photos(data: Path) -> Split:
    """With boxes of the scenes' shape, round the whole head."""
    photos = [
        replace(
            each, boxes=around(centres(each.boxes) + sides(each.boxes) * HEAD_SHIFT, sides(each.boxes) * HEAD_STRETCH)
        )
        for each in gpuhog.read_annotations(data / "faces/news/annotations.json")
    ]
    return Split.of(photos, test_every=4, validate_every=16)


def recipe(news: Split, scenes: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    detector = gpuhog.train(
        news.train + 3 * scenes.train,  # the few scenes have nearly all the small faces
        backgrounds=empty.train,
        validation=news.validation,
        hog=gpuhog.HOG.dalal_triggs((44, 40), cell=4, signed=True, grey=True),
        tilts=(-22, 0, 22),
        shapes=1,
        min_size=32,
        memory=4,
        threads=threads,
    )
    detector = common.with_refiner(detector, gate=-0.75, least_candidates=48, windows_per_candidate=96)  # for speed
    return detector.replace(min_size=36, scale_step=1.15)


if __name__ == "__main__":
    given = common.options()
    news, scenes, empty = news_photos(given.data), common.scenes(given.data, "faces"), common.backgrounds(given.data)
    face = common.with_threshold(recipe(news, scenes, empty, given.threads), empty.validation)
    if not given.measure:
        common.ship("face", face)
    common.measure("news", face, news.test)
    common.measure("scenes", face, scenes.test, min_size=28)
    common.count_false_boxes("backgrounds", face, empty.test)
