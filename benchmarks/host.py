"""The host's time for each frame on `cuda`, through the public calls, with frames that are on the device already.

The real host code runs over a runtime that costs nothing, so this is the rate that no GPU could pass. It leaves out
the time inside CuPy and the driver. It needs the test extra and a C++ compiler, and no GPU.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import skimage.data

from benchmarks.replay import ReplayRuntime
from gpuhog import Detections, Detector
from gpuhog.bench.detection import template
from tests.support import assert_similar_detections, street

SIZES = {"1080p": (1080, 1920), "480p": (480, 640)}
FRAMES_A_STREAM = 288
COUNTED = ("launches", "uploads", "downloads", "waits")


class Case(NamedTuple):
    name: str
    milliseconds: float  # a frame
    boxes: int
    counts: list[float]  # a batch, in the order of COUNTED


def scene(size: tuple[int, int]) -> np.ndarray:
    """A person and a face in turn, so that there are boxes to hand over."""
    pair = np.hstack([street(), skimage.data.astronaut()[:240, 70:390]])
    return np.ascontiguousarray(np.tile(pair, (5, 3, 1))[: size[0], : size[1]])


def detectors(frame: np.ndarray) -> dict[str, Detector]:
    return {
        "opencv": template(frame).replace(overlap=0.5),
        "person": Detector.load("person"),
        "face": Detector.load("face"),
    }


def timed(name: str, gpu: ReplayRuntime, work: Callable[[], list[Detections]], expected: Detections) -> Case:
    for _ in range(3):
        results = work()
    for found in results:
        assert_similar_detections(found, expected)
    gpu.counts.clear()
    seconds, end = [], time.perf_counter() + 0.5
    while (start := time.perf_counter()) < end:
        work()
        seconds.append(time.perf_counter() - start)
    batches = gpu.counts["batches"]
    counts = [gpu.counts[kind] / batches for kind in COUNTED]
    return Case(name, 1000 * statistics.median(seconds) / len(results), len(expected), counts)


def cases_of(name: str, gpu: ReplayRuntime, detector: Detector, frame: np.ndarray) -> Iterator[Case]:
    expected, detector = detector.replace(device="cpu").detect(frame), detector.replace(device="cuda")
    with gpu.active():
        on_device = gpu.upload(frame)
    detector.detect(on_device)
    with gpu.replaying():
        yield timed(f"{name} batch", gpu, lambda: list(detector.detect_many([on_device] * FRAMES_A_STREAM)), expected)
        yield timed(f"{name} one", gpu, lambda: [detector.detect(on_device)], expected)


def cases() -> Iterator[Case]:
    gpu = ReplayRuntime()
    with gpu.installed():
        for label, size in SIZES.items():
            frame = scene(size)
            for model, detector in detectors(frame).items():
                yield from cases_of(f"{model} {label}", gpu, detector, frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only the milliseconds a frame, by case")
    if parser.parse_args().json:
        print(json.dumps({case.name: round(case.milliseconds, 4) for case in cases()}))
    else:
        print(f"{'':<24}{'ms a frame':>11}{'boxes':>7}" + "".join(f"{kind:>11}" for kind in COUNTED) + "  a batch")
        for case in cases():
            counts = "".join(f"{count:11.3g}" for count in case.counts)
            print(f"{case.name:<24}{case.milliseconds:11.3f}{case.boxes:7}{counts}", flush=True)
