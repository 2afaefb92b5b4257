"""Calls on one small image at a time, on one thread. A time is the least processor time of many short runs."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import dlib
import numpy as np
import skimage.data
import skimage.feature

import gpuhog
import gpuhog.dlib
from benchmarks import begin
from gpuhog.bench.harness import agree
from gpuhog.opencv import HOGDescriptor

Call = Callable[[np.ndarray], Any]

PHOTO = skimage.data.astronaut()
ON_ONE_THREAD: dict[str, Any] = {"device": "cpu", "threads": 1}


def crop(height: int, width: int, colour: bool = False) -> np.ndarray:
    return PHOTO[:height, 100 : 100 + width, slice(None) if colour else 1].copy()


def microseconds(calls: Sequence[Call], rounds: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """For each call. They take turns, and each round is a list of images."""
    times = np.empty((len(rounds), len(calls)))
    for row, images in zip(times, rounds, strict=True):
        for n, call in enumerate(calls):
            start = time.process_time()
            for image in images:
                call(image)
            row[n] = (time.process_time() - start) / len(images)
    return 1e6 * times.min(axis=0)


def compare(title: str, peer: Call, ours: Call, image: np.ndarray, rounds: Sequence[Sequence[np.ndarray]] = ()) -> None:
    if not agree(peer(image), ours(image), 1e-4):
        raise SystemExit(f"{title}: the results differ")
    theirs, own = microseconds([peer, ours], rounds or [[image] * 50] * 30)
    print(f"{title:<52}{theirs:9.1f}{own:9.1f}{theirs / own:7.1f} x", flush=True)


def new_sizes(shift: int) -> list[list[np.ndarray]]:
    """Rounds of images about 250 pixels a side, each with its own height and width. Another `shift` pairs them anew."""
    sizes = list(zip(range(222, 280), np.roll(range(279, 221, -1), shift).tolist(), strict=True))
    return [[crop(*size, colour=True) for size in sizes[n::7]] for n in range(7)]


def people(descriptor: Any, threshold: float) -> Call:
    """The boxes' weights, and their number."""
    descriptor.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())

    def search(image: np.ndarray) -> list[float]:
        _, weights = descriptor.detectMultiScale(image, threshold)
        return [*sorted(weights), len(weights)]

    return search


def faces(detector: Any) -> Call:
    return lambda image: detector.run(image)[1]


if __name__ == "__main__":
    begin()
    cv2.setNumThreads(1)
    print(f"\n{'Microseconds':<52}{'Peer':>9}{'gpuhog':>9}")
    for title, image, options in [
        ("hog, 28x28, cells of 14", crop(28, 28), {"pixels_per_cell": (14, 14), "cells_per_block": (1, 1)}),
        ("hog, 48x48 floats", crop(48, 48) / 255, {}),
    ]:
        compare(title, partial(skimage.feature.hog, **options), partial(gpuhog.hog, **options, **ON_ONE_THREAD), image)
    for title, image, sizes in [
        ("compute, 20x20", crop(20, 20), ((20, 20), (10, 10), (5, 5), (10, 10), 9)),
        ("compute, 28x28", crop(28, 28), ((28, 28), (14, 14), (7, 7), (7, 7), 9)),
        ("compute, 128x64 colour", crop(128, 64, colour=True), ()),
    ]:
        compare(title, cv2.HOGDescriptor(*sizes).compute, HOGDescriptor(*sizes, **ON_ONE_THREAD).compute, image)
    sample = crop(290, 290, colour=True)
    for shift, (title, threshold) in enumerate({"no hits": 0, "hits to group": -1.5}.items()):
        calls = people(cv2.HOGDescriptor(), threshold), people(HOGDescriptor(**ON_ONE_THREAD), threshold)
        compare(f"detectMultiScale, new sizes, {title}", *calls, sample, new_sizes(shift))
    calls = faces(dlib.get_frontal_face_detector()), faces(gpuhog.dlib.get_frontal_face_detector(**ON_ONE_THREAD))
    for shift, title in enumerate(["both sides new", "each side met before"]):
        compare(f"dlib, new sizes, {title}", *calls, sample, new_sizes(shift))
    for size, cell, repeats in [((24, 20), 4, 200), ((200, 200), 1, 5)]:
        [own] = microseconds([partial(gpuhog.fhog, cell=cell, **ON_ONE_THREAD)], [[crop(*size)] * repeats] * 30)
        print(f"{f'fhog, {size[0]}x{size[1]}, cells of {cell}':<61}{own:9.1f}")
