"""Each library call on one CPU thread: its time, a peer's, and the floor that arithmetic or memory sets.

`benchmarks.batch` does the same for the commands. This needs the test extra.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

import gpuhog
from benchmarks import begin
from benchmarks.ceilings import cpu_ceilings
from benchmarks.floors import PIXEL_OPERATIONS, scan_operations
from benchmarks.retrieval import searches
from benchmarks.skimage import whole_image_race
from gpuhog import Detector, Index
from gpuhog.bench.detection import SIZES, frame_race, multiscale, template
from gpuhog.bench.faces import same_work_race
from gpuhog.bench.features import DALAL_TRIGGS, SKIMAGE, crops, crops_race, windows_race
from gpuhog.bench.harness import Contender, Race, race
from gpuhog.bench.stage import Stage

SKIMAGE_OPERATIONS = {"grey": 40, "colour": 70}
"""Estimates of the scalar instructions that a pixel needs: gradient, choice of channel, bin, and its sum."""


class Row(NamedTuple):
    title: str
    race: Race  # of a peer and gpuhog, in that order
    operations: float
    moved_bytes: float  # what must be read and written at least


def sorted_scores(scores: list[Any]) -> np.ndarray:
    return np.sort(np.concatenate([np.ravel(each) for each in scores]))


def detector_row(stage: Stage, title: str, frame: np.ndarray, count: int) -> Row:
    """`detect` for one frame, and `detect_many` for more."""
    detector, bgr = template(frame).replace(threads=1), np.ascontiguousarray(frame[..., ::-1])
    search = multiscale(cv2.HOGDescriptor(), detector)
    detect = partial(map, detector.detect) if count == 1 else detector.detect_many
    theirs = Contender("OpenCV", lambda: [search(bgr)[1] for _ in range(count)], sorted_scores)
    ours = Contender("gpuhog", lambda: [found.scores for found in detect([frame] * count)], sorted_scores)
    operations = count * scan_operations(detector.model.plan(frame.shape[:2]), 1)
    return Row(title, race(title, count, [theirs, ours], 1e-3, stage.seconds), operations, count * frame.nbytes)


def detection_rows(stage: Stage) -> Iterator[Row]:
    small, large = (stage.photo(SIZES[name]) for name in ("640x480", "1080p"))
    one_frame = detector_row(stage, "detect, 1080p", large, 1)
    yield one_frame._replace(title="detectMultiScale, 1080p", race=frame_race(stage, "1080p", SIZES["1080p"], 1))
    yield one_frame
    yield detector_row(stage, "detect_many, 8 of 640x480", small, 8)

    plan, separable_products = Detector.load("dlib").model.plan(large.shape[:2]), 6100  # a cell, for all five filters
    operations = PIXEL_OPERATIONS["felzenszwalb"] * plan.pixels + separable_products * plan.window_count
    yield Row("dlib's face detector, 1080p", same_work_race(stage, "1080p", [large], 0), operations, large.nbytes)


def opencv_rows(stage: Stage) -> Iterator[Row]:
    hog, frame, per_pixel = DALAL_TRIGGS, stage.photo(SIZES["640x480"]), PIXEL_OPERATIONS["dalal_triggs"]
    batch = crops(frame, hog.window, 500)
    for title, result, pixels in [
        ("describe, 500 of 128x64", crops_race(stage, hog, batch), batch),
        ("windows, 640x480", windows_race(stage, hog, frame, 8), frame),
    ]:
        yield Row(title, result, per_pixel * pixels.size / 3, pixels.nbytes + 4 * hog.length * result.items)


def skimage_rows(stage: Stage) -> Iterator[Row]:
    hog, frame = SKIMAGE, stage.photo(SIZES["1080p"])
    scene = np.ascontiguousarray(frame[200:320, 200:300, 1])
    batch = np.lib.stride_tricks.sliding_window_view(scene, hog.window)[::2, ::2].reshape(-1, *hog.window)
    written, norms = 4 * hog.length * len(batch), 5 * hog.length * len(batch)
    for title, result, pixels in [
        (f"describe, {len(batch)} of 62x47", crops_race(stage, hog, batch), batch),
        ("windows, their 120x100 image", windows_race(stage, hog, scene, 2), scene),
    ]:
        operations = SKIMAGE_OPERATIONS["grey"] * pixels.size + (norms if pixels is batch else 0)
        yield Row(title, result, operations, pixels.nbytes + written)
    moved_bytes = frame.nbytes + gpuhog.hog(frame, channel_axis=-1, device="cpu").nbytes
    result = whole_image_race(stage, "hog, 1080p", frame, [1])
    yield Row(result.title, result, SKIMAGE_OPERATIONS["colour"] * frame.size / 3, moved_bytes)


def search_rows(stage: Stage) -> Iterator[Row]:
    images, queries = 30_000, 500
    result = race("Index search, 500 in 30,000", queries, searches(stage, images, queries, 1), 1e-5, stage.seconds)
    values = images * Index("compact", "cpu").vectors([stage.photo((30, 30))]).size
    yield Row(result.title, result, queries * values, 4 * values)


def report(row: Row, arithmetic: float, memory: float) -> str:
    (name, theirs), (_, ours) = row.race.timings.items()
    peer = name.removesuffix(", 1 thread")
    if not (theirs and ours):
        raise SystemExit(f"{row.title}: the results differ from {peer}'s")
    floor, bound = max((row.operations / arithmetic, "arithmetic"), (row.moved_bytes / memory, "memory"))
    times = f"{1000 * ours.median:9.2f}  {peer:<13}{1000 * theirs.median:8.1f}{theirs.median / ours.median:7.1f}"
    return f"{row.title:<32}{times}{1000 * floor:9.2f} {bound:<11}{floor / ours.median:5.0%}"


if __name__ == "__main__":
    stage, ceilings = replace(begin(), device="cpu", threads=1), cpu_ceilings()
    print(f"\n{'Milliseconds':<32}{'gpuhog':>9}  {'peer':<21}{'ratio':>7}{'floor':>9}{'share':>17}")
    with stage.opencv_threads(1):
        for rows in (detection_rows, opencv_rows, skimage_rows, search_rows):
            for row in rows(stage):
                print(report(row, *ceilings), flush=True)
