"""The host's time on `cuda`, through the public calls, in milliseconds a frame or a call of `describe`.

The real host code runs over a runtime that costs nothing, so this is the rate that no GPU could pass. It leaves out
the time inside CuPy and the driver. Frames from main memory and from files also take time to copy and to decode, which
more cores can share, so for them it gives the time for which the GIL is held. It needs the test extra and a C++
compiler, and no GPU.
"""

import argparse
import io
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import skimage.data
from PIL import Image

from benchmarks.gil import held_seconds
from benchmarks.replay import ReplayRuntime
from gpuhog import HOG, Detections, Detector, MissingDependencyError, detect_files
from gpuhog.bench.detection import template
from tests.support import assert_close, assert_similar_detections, noise, street, upload

SIZES = {"1080p": (1080, 1920), "480p": (480, 640)}
FRAMES_A_STREAM = 288
CROPS = 64
COUNTED = ("launches", "uploads", "downloads", "waits")


class Case(NamedTuple):
    name: str
    milliseconds: float
    counts: list[float]  # a batch, in the order of COUNTED


def scene(size: tuple[int, int]) -> np.ndarray:
    """A person and a face in turn, so that there are boxes to hand over."""
    pair = np.hstack([street(), skimage.data.astronaut()[:240, 70:390]])
    return np.ascontiguousarray(np.tile(pair, (5, 3, 1))[: size[0], : size[1]])


def detectors(frame: np.ndarray) -> dict[str, Detector]:
    found = {
        "opencv": template(frame).replace(overlap=0.5),
        "person": Detector.load("person"),
        "face": Detector.load("face"),
    }
    with suppress(MissingDependencyError):
        found["dlib"] = Detector.load("dlib")
    return found


def median_seconds(work: Callable[[], object]) -> float:
    """Of processor time, on all threads."""
    seconds, end = [], time.process_time() + 0.5
    while (start := time.process_time()) < end:
        work()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds)


def measured(name: str, gpu: ReplayRuntime, work: Callable[[], Any], items: int, clock: Any = median_seconds) -> Case:
    """The work has run before, so its batches are written down."""
    gpu.counts.clear()
    seconds = clock(work)
    return Case(name, 1000 * seconds / items, [gpu.counts[kind] / gpu.counts["batches"] for kind in COUNTED])


def search_case(
    name: str, gpu: ReplayRuntime, work: Callable[[], list[Detections]], expected: Detections, **clock: Any
) -> Case:
    for _ in range(3):
        results = work()
    for found in results:
        # A frame has many boxes, and each is a mean of many candidates, so the worst differs more than in the tests.
        assert_similar_detections(found, expected, pixels=0.5)
    return measured(name, gpu, work, len(results), **clock)


def search_cases(name: str, gpu: ReplayRuntime, detector: Detector, frame: np.ndarray, feeds: bool) -> Iterator[Case]:
    """With `feeds`, also for frames that are not on the device."""
    expected, detector = detector.replace(device="cpu").detect(frame), detector.replace(device="cuda")
    on_device = upload(gpu, frame)
    detector.detect(on_device)

    def stream(frames: Any) -> list[Detections]:
        return list(detector.detect_many(frames))

    with gpu.replaying():
        yield search_case(f"{name} batch", gpu, partial(stream, [on_device] * FRAMES_A_STREAM), expected)
        yield search_case(f"{name} one", gpu, lambda: [detector.detect(on_device)], expected)
        if feeds:
            ways = {
                "main memory": partial(stream, [frame] * FRAMES_A_STREAM),
                "generator": lambda: stream(repeat(frame, FRAMES_A_STREAM)),
            }
            for way, work in ways.items():
                yield search_case(f"{name} {way}, GIL", gpu, work, expected, clock=partial(held_seconds, seconds=3))
            yield files_case(f"{name} files, GIL", gpu, detector, frame, len(expected))


def files_case(name: str, gpu: ReplayRuntime, detector: Detector, frame: np.ndarray, boxes: int) -> Case:
    """From JPEG files to JSON Lines."""
    with TemporaryDirectory() as folder:
        Image.fromarray(frame).save(first := Path(folder, "0.jpg"), quality=90)
        for n in range(1, FRAMES_A_STREAM):
            Path(folder, f"{n}.jpg").hardlink_to(first)

        def job() -> str:
            detect_files(folder, model=detector, stream=(lines := io.StringIO()))
            return lines.getvalue()

        assert [len(json.loads(line)["boxes"]) for line in job().splitlines()] == [boxes] * FRAMES_A_STREAM
        return measured(name, gpu, job, FRAMES_A_STREAM, partial(held_seconds, seconds=8))


def describe_cases(gpu: ReplayRuntime) -> Iterator[Case]:
    grey, colour = noise((CROPS, 62, 47)), noise((CROPS, 128, 64, 3))
    for name, hog, crops in [
        ("skimage uint8", HOG.skimage(), grey),
        ("skimage float32", HOG.skimage(), np.float32(grey / 255)),
        ("dalal_triggs uint8", HOG.dalal_triggs(), colour),
    ]:
        work = partial(hog.describe, upload(gpu, crops))
        assert_close(gpu.download(work()), hog.describe(crops, "numpy"), 1e-4)
        with gpu.replaying():
            yield measured(f"describe {CROPS} crops, {name}", gpu, work, 1)


def cases() -> Iterator[Case]:
    gpu = ReplayRuntime()
    with gpu.installed():
        yield from describe_cases(gpu)
        for label, size in SIZES.items():
            frame = scene(size)
            for model, detector in detectors(frame).items():
                name = f"{model} {label}"
                yield from search_cases(name, gpu, detector, frame, feeds=name == "person 1080p")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only the milliseconds, by case")
    if parser.parse_args().json:
        print(json.dumps({case.name: round(case.milliseconds, 4) for case in cases()}))
    else:
        print(f"{'':<40}{'ms':>7}" + "".join(f"{kind:>11}" for kind in COUNTED) + "  a batch")
        for case in cases():
            counts = "".join(f"{count:11.3g}" for count in case.counts)
            print(f"{case.name:<40}{case.milliseconds:7.3f}{counts}", flush=True)
