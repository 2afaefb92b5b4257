"""What `train` reaches with its default options: python -m benchmarks.training DATA [CASE ...]"""

import argparse
import resource
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gpuhog
from benchmarks import begin
from gpuhog import Example
from gpuhog.boxes import around, centres, sides

FOLDS = 4
FEW_PHOTOS, CROPS, BACKGROUNDS = 20, 20, 12
FACE_IN_CROP = (24, 21, 71, 83)
LEFT_OUT_VIDEO = "DJI_0762"


def trial(title: str, label: str | None, test: list[Example], **training: Any) -> None:
    """Times are the processor's, summed over its threads."""
    start = time.process_time()
    detector = gpuhog.train(label=label, **training)
    trained = time.process_time()
    result = gpuhog.evaluate(test, detector)
    searched = time.process_time()
    best = gpuhog.evaluate(test, detector, threshold=result.best_threshold)
    print(
        f"{title}: {trained - start:.0f} s, and {(searched - trained) / len(test):.3f} s a photo; "
        f"on {result.objects} objects AP50 {result.ap50:.3f}, F1 {f1(result):.3f}, recall {result.recall:.2f}; "
        f"the best threshold's F1 is {f1(best):.3f}",
        flush=True,
    )


def f1(result: Any) -> float:
    return 2 * result.precision * result.recall / max(result.precision + result.recall, 1e-9)


def folds(file: Path) -> list[tuple[list[Example], list[Example]]]:
    """The training and the test photos of each."""
    photos = gpuhog.read_annotations(file)
    return [([each for n, each in enumerate(photos) if n % FOLDS != k], photos[k::FOLDS]) for k in range(FOLDS)]


def from_photos(folder: str, label: str, data: Path, threads: int | None) -> None:
    for train, test in folds(data / folder / "annotations.json"):
        trial(f"{label}, {len(train)} photos", label, test, annotations=train, threads=threads)


def from_few_photos(folder: str, label: str, data: Path, threads: int | None) -> None:
    """With the default options, and with templates alone."""
    for seed, (train, test) in enumerate(folds(data / folder / "annotations.json")):
        few = [train[n] for n in np.random.default_rng(seed).choice(len(train), FEW_PHOTOS, replace=False)]
        for second_stage in (None, False):
            title = f"{label}, {FEW_PHOTOS} photos, second_stage={second_stage}"
            trial(title, label, test, annotations=few, second_stage=second_stage, threads=threads)


def boards(data: Path, threads: int | None) -> None:
    train, test = folds(data / "objects/boards/annotations.json")[0]
    trial(f"six defects, {len(train)} boards", None, test, annotations=train, threads=threads)


def from_crops(folder: str, label: str, data: Path, threads: int | None) -> None:
    backgrounds = sorted((data / "backgrounds").glob("*.jpg"))
    for seed, (train, test) in enumerate(folds(data / folder / "annotations.json")):
        random = np.random.default_rng(seed)
        objects = [(each, box) for each in train for box in each.boxes[(each.labels == label) & ~each.ignored]]
        chosen = [objects[n] for n in random.choice(len(objects), CROPS, replace=False)]
        crops = [np.asarray(Image.fromarray(photo.pixels()).crop(tuple(box))) for photo, box in chosen]
        empty = list(random.choice(np.array(backgrounds), BACKGROUNDS, replace=False))
        trial(f"{label}, {CROPS} crops", label, test, positives=crops, backgrounds=empty, threads=threads)


def from_voc(label: str, count: int, data: Path, threads: int | None) -> None:
    """Photos that show the label come first. The test photos are those of the built-in `person`."""
    train, val = (gpuhog.read_annotations(data / "objects/voc2007" / name) for name in ("train.json", "val.json"))
    photos = sorted(train + val[1::2], key=lambda each: label not in each.labels)[:count]
    trial(f"{label}, {count} photos", label, val[::2], annotations=photos, threads=threads)


def from_videos(rotate: bool, data: Path, threads: int | None) -> None:
    """One video is left out whole. With `rotate`, each of its frames is tested at two random angles."""
    frames = gpuhog.read_annotations(data / "objects/aerial/annotations.json")
    train = [each for each in frames if LEFT_OUT_VIDEO not in str(each.image)]
    test = [each for each in frames if LEFT_OUT_VIDEO in str(each.image)]
    if rotate:
        random = np.random.default_rng(0)
        test = [turned(each, random.uniform(0, 360)) for each in test * 2]
    trial(f"cars from above, rotate={rotate}", "car", test, annotations=train, rotate=rotate, threads=threads)


def turned(photo: Example, degrees: float) -> Example:
    """Apart from training's own code: a car is the ellipse inside its box, and an ignored box keeps its corners."""
    before = Image.fromarray(photo.pixels())
    after = before.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation, extents = np.array([[cos, -sin], [sin, cos]]), sides(photo.boxes)
    middles = (centres(photo.boxes) - np.divide(before.size, 2)) @ rotation + np.divide(after.size, 2)
    extents = np.where(photo.ignored[:, None], extents @ np.abs(rotation), np.sqrt(extents**2 @ rotation**2))
    return replace(photo, image=np.asarray(after), boxes=around(middles, extents))


def few_shot(data: Path, threads: int | None) -> None:
    train, test = (gpuhog.read_annotations(data / "faces/few-shot" / name) for name in ("training.xml", "testing.xml"))
    for seed in range(FOLDS):
        trial(f"four photos, seed {seed}", str(train[0].labels[0]), test, annotations=train, seed=seed, threads=threads)


def crowd(data: Path, threads: int | None) -> None:
    """This case comes first, since the peak is that of the whole process."""
    side, across = 96, 40
    faces = np.stack([Image.open(path) for path in sorted((data / "faces/crops").glob("*.jpg"))[: across**2]])
    image = faces.reshape(across, across, side, side).swapaxes(1, 2).reshape(across * side, -1)
    corners = side * np.indices((across, across)).reshape(2, -1).T
    photo = Example(image, np.add(np.tile(corners, 2), FACE_IN_CROP), "face")
    trial("1,600 faces in one photo, memory=1", "face", [photo], annotations=[photo], memory=1, threads=threads)
    print(f"The process peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB.")


CASES: dict[str, Callable[[Path, int | None], None]] = {
    "crowd": crowd,
    "few-shot": few_shot,
    "cells": partial(from_photos, "objects/cells", "WBC"),
    "raccoons": partial(from_photos, "objects/raccoons", "raccoon"),
    "few-cells": partial(from_few_photos, "objects/cells", "WBC"),
    "few-raccoons": partial(from_few_photos, "objects/raccoons", "raccoon"),
    "cell-crops": partial(from_crops, "objects/cells", "WBC"),
    "face-crops": partial(from_crops, "faces/news", "face"),
    "boards": boards,
    "aerial": partial(from_videos, False),
    "aerial-turned": partial(from_videos, True),
    "cars": partial(from_voc, "car", 400),
    "bicycles": partial(from_voc, "bicycle", 400),
    "monitors": partial(from_voc, "tvmonitor", 400),
    "people": partial(from_voc, "person", 1000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the labelled photos")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    begin()
    for case in arguments.cases or CASES:
        CASES[case](arguments.data, arguments.threads)
