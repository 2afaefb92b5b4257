"""Each library call on one CPU thread: its time, a peer's, and the floor that arithmetic or memory sets.

`benchmarks.batch` does the same for the commands. This needs the test extra.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import dlib
import faiss
import numpy as np
import skimage.feature

import gpuhog
from benchmarks import begin
from benchmarks.ceilings import cpu_ceilings
from benchmarks.dlib import tables
from benchmarks.floors import PIXEL_OPERATIONS, scan_operations
from gpuhog import HOG, Detector, Index
from gpuhog.bench.detection import SIZES, multiscale, template
from gpuhog.bench.features import crops
from gpuhog.bench.harness import Contender, race
from gpuhog.bench.stage import Stage
from gpuhog.opencv import HOGDescriptor

ONE_THREAD = {"device": "cpu", "threads": 1}
SKIMAGE_OPERATIONS = {"grey": 40, "colour": 70}
"""Estimates of the scalar instructions that a pixel needs: gradient, choice of channel, bin, and its sum."""


class Row(NamedTuple):
    title: str
    peer: str
    theirs: Callable[[], Any]
    ours: Callable[[], Any]
    operations: float
    moved_bytes: float  # what must be read and written at least
    tolerance: float
    their_result: Callable[[Any], Any] = np.ravel
    our_result: Callable[[Any], Any] = np.ravel


def sorted_scores(scores: list[Any]) -> np.ndarray:
    return np.sort(np.concatenate([np.ravel(each) for each in scores]))


def detection_rows(stage: Stage) -> Iterator[Row]:
    small, large = (stage.photo(SIZES[name]) for name in ("640x480", "1080p"))
    for title, frames in {"detect, 1080p": [large], "detect_many, 8 of 640x480": [small] * 8}.items():
        detector, bgr = template(frames[0]).replace(threads=1), np.ascontiguousarray(frames[0][..., ::-1])
        work = len(frames) * scan_operations(detector._model.plan(bgr.shape[:2]), 1), len(frames) * bgr.nbytes
        searches = [multiscale(each, detector) for each in (cv2.HOGDescriptor(), HOGDescriptor(**ONE_THREAD))]
        theirs, stand_in = (
            partial(lambda run, images: [run(each)[1] for each in images], run, [bgr] * len(frames)) for run in searches
        )
        if len(frames) == 1:
            yield Row("detectMultiScale, 1080p", "OpenCV", theirs, stand_in, *work, 1e-3, sorted_scores, sorted_scores)
        run = partial(map, detector.detect) if len(frames) == 1 else detector.detect_many
        ours = partial(lambda run, images: [found.scores for found in run(images)], run, frames)
        yield Row(title, "OpenCV", theirs, ours, *work, 1e-3, sorted_scores, sorted_scores)

    faces = Detector.load("dlib")._model
    pair = dlib.get_frontal_face_detector(), gpuhog.dlib.get_frontal_face_detector(**ONE_THREAD)
    theirs, ours = (partial(lambda each: [each.run(large, 0, -1.5)], each) for each in pair)
    plan, separable_products = faces.plan(large.shape[:2]), 6100  # a cell, for all five filters
    operations = PIXEL_OPERATIONS["felzenszwalb"] * plan.pixels + separable_products * plan.window_count
    yield Row("dlib's face detector, 1080p", "dlib", theirs, ours, operations, large.nbytes, 2e-5, tables, tables)


def opencv_rows(stage: Stage) -> Iterator[Row]:
    hog, peer, frame = HOG.dalal_triggs(), cv2.HOGDescriptor(), stage.photo(SIZES["640x480"])
    batch, per_pixel = crops(frame, hog.window, 500), PIXEL_OPERATIONS["dalal_triggs"]
    bgr_batch, bgr = (np.ascontiguousarray(each[..., ::-1]) for each in (batch, frame))
    work = per_pixel * batch.size / 3, batch.nbytes + 4 * hog.length * len(batch)
    ours = partial(hog.describe, batch, **ONE_THREAD)
    yield Row("describe, 500 of 128x64", "OpenCV", lambda: np.array([*map(peer.compute, bgr_batch)]), ours, *work, 1e-4)
    ours = partial(hog.windows, frame, **ONE_THREAD)
    work = per_pixel * frame.size / 3, frame.nbytes + ours().nbytes
    yield Row("windows, 640x480", "OpenCV", partial(peer.compute, bgr), ours, *work, 1e-4)


def skimage_rows(stage: Stage) -> Iterator[Row]:
    hog, frame = HOG.skimage(), stage.photo(SIZES["1080p"])
    scene = np.ascontiguousarray(frame[200:320, 200:300, 1])
    batch = np.lib.stride_tricks.sliding_window_view(scene, hog.window)[::2, ::2].reshape(-1, *hog.window)
    written, norms = 4 * hog.length * len(batch), 5 * hog.length * len(batch)

    def loop() -> np.ndarray:
        return np.array([skimage.feature.hog(crop) for crop in batch])

    for title, ours, pixels in [
        (f"describe, {len(batch)} of 62x47", partial(hog.describe, batch, **ONE_THREAD), batch),
        ("windows, their 120x100 image", partial(hog.windows, scene, 2, **ONE_THREAD), scene),
    ]:
        operations = SKIMAGE_OPERATIONS["grey"] * pixels.size + (norms if pixels is batch else 0)
        yield Row(title, "scikit-image", loop, ours, operations, pixels.nbytes + written, 1e-5)
    theirs, ours = (
        partial(skimage.feature.hog, frame, channel_axis=-1),
        partial(gpuhog.hog, frame, channel_axis=-1, **ONE_THREAD),
    )
    work = SKIMAGE_OPERATIONS["colour"] * frame.size / 3, frame.nbytes + ours().nbytes
    yield Row("hog, 1080p", "scikit-image", theirs, ours, *work, 1e-5)


def search_rows(stage: Stage) -> Iterator[Row]:
    patches = crops(stage.photo((427, 1280))[..., 1], (30, 30), 30_500)
    patches = patches ^ np.random.default_rng(0).integers(0, 4, patches.shape, np.uint8)  # so that none is a copy
    index = Index("compact", **ONE_THREAD)
    index.add(patches[500:])
    queries, vectors, flat = index.vectors(patches[:500]), index.vectors(), faiss.IndexFlatL2(index.vectors().shape[1])
    flat.add(vectors)
    faiss.omp_set_num_threads(1)
    yield Row(
        "Index search, 500 in 30,000",
        "faiss",
        partial(flat.search, queries, 10),
        partial(index.search_vectors, queries, 10),
        len(queries) * vectors.size,
        vectors.nbytes,
        1e-5,
        lambda found: found[0],
        lambda found: [each.distances**2 for each in found],
    )


def report(row: Row, arithmetic: float, memory: float) -> str:
    contenders = [Contender(row.peer, row.theirs, row.their_result), Contender("gpuhog", row.ours, row.our_result)]
    theirs, ours = race(row.title, 1, contenders, row.tolerance, 2).timings.values()
    if not (theirs and ours):
        raise SystemExit(f"{row.title}: the results differ from {row.peer}'s")
    floor, bound = max((row.operations / arithmetic, "arithmetic"), (row.moved_bytes / memory, "memory"))
    times = f"{1000 * ours.median:9.2f}  {row.peer:<13}{1000 * theirs.median:8.1f}{theirs.median / ours.median:7.1f}"
    return f"{row.title:<32}{times}{1000 * floor:9.2f} {bound:<11}{floor / ours.median:5.0%}"


if __name__ == "__main__":
    stage, ceilings = begin(), cpu_ceilings()
    print(f"\n{'Milliseconds':<32}{'gpuhog':>9}  {'peer':<21}{'ratio':>7}{'floor':>9}{'share':>17}")
    with stage.opencv_threads(1):
        for rows in (detection_rows, opencv_rows, skimage_rows, search_rows):
            for row in rows(stage):
                print(report(row, *ceilings), flush=True)
