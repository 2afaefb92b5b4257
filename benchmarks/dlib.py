"""gpuhog.dlib against dlib on the labelled photos: whether the results are the same, and the speed on one thread."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import dlib
import numpy as np
from PIL import Image

import gpuhog.dlib
from benchmarks import begin, show
from gpuhog.bench.faces import same_work_race
from gpuhog.bench.stage import Stage


def compare(ours: Any, theirs: Any, photos: list[np.ndarray], upsampling: int) -> str:
    """At a threshold so low that every photo has some boxes."""
    boxes, differing, worst = 0, 0, 0.0
    for photo in photos:
        actual, expected = ours.run(photo, upsampling, -1.5), theirs.run(photo, upsampling, -1.5)
        boxes += len(expected[0])
        if list(actual[0]) == list(expected[0]) and actual[2] == expected[2]:
            worst = np.abs(np.subtract(actual[1], expected[1])).max(initial=worst)
        else:
            differing += 1
    return f"{boxes:,} boxes; {differing} of {len(photos)} photos differ; scores are within {worst:.1e}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the labelled photos")
    parser.add_argument("--device", default="cpu", help="the back end whose results are compared")
    arguments = parser.parse_args()
    stage = replace(begin(), device="cpu", threads=1, seconds=6)
    paths = sorted((arguments.data / "faces/news").rglob("*.jpg"))[::120]
    mosaic = Stage(list(map(str, paths))).photo((1080, 1920))
    theirs, ours = dlib.get_frontal_face_detector(), gpuhog.dlib.get_frontal_face_detector(arguments.device)
    for colours, mode in {"colour": "RGB", "grey": "L"}.items():
        photos = [np.array(Image.open(path).convert(mode)) for path in paths]
        frame = np.array(Image.fromarray(mosaic).convert(mode))
        for name, images, upsampling in [("photos upsampled once", photos, 1), ("1080p", [frame], 0)]:
            show(same_work_race(stage, f"{len(images)} x {colours} {name}", images, upsampling))
        for upsampling in (0, 1, 2):
            print(f"Upsampled {upsampling} times: {compare(ours, theirs, photos, upsampling)}")
