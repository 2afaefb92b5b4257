"""The built-in face model on the news photos, against their own narrow boxes: python -m benchmarks.news_faces DATA"""

import argparse
from pathlib import Path

import gpuhog
from gpuhog.boxes import around, centres, sides
from gpuhog.detection.model import MARGIN
from gpuhog.evaluation.scoring import summarise
from recipes.common import report
from recipes.face import HEAD_SHIFT, HEAD_STRETCH, news_photos


def as_faces(found: gpuhog.Detections) -> gpuhog.Detections:
    """With boxes of the news photos' shape, to be measured against their own labels."""
    extents = sides(found.xyxy) / HEAD_STRETCH
    return gpuhog.Detections(around(centres(found.xyxy) - extents * HEAD_SHIFT, extents), found.scores, found.labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    face, photos = gpuhog.Detector.load("face"), news_photos(parser.parse_args().data).test
    found = face.detect_many([each.image for each in photos], threshold=MARGIN)
    report("news", photos, summarise(photos, list(map(as_faces, found)), {"face": "face"}, face.settings.threshold))
