"""`detectMultiScale` against OpenCV's with its own people weights, and how `cpu` scales with threads and size."""

from functools import partial
from typing import Any

import cv2
import numpy as np

from benchmarks import begin, host, show
from benchmarks.gil import held_seconds
from gpuhog import Detector
from gpuhog.bench.detection import SIZES, template
from gpuhog.bench.harness import Contender, race, take_turns
from gpuhog.detection import search_of
from gpuhog.opencv import HOGDescriptor

THRESHOLD = -1.0  # at 0 these photos have no hit, and there would be nothing to compare


def rows(found: Any) -> np.ndarray:
    """OpenCV's order varies with its threads."""
    table = np.column_stack(found)
    return table[np.lexsort(table.T[3::-1])]


def scores(detector: Detector, frames: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([found.scores for found in detector.detect_many(frames)])


if __name__ == "__main__":
    stage = begin()
    for name, threads in [("640x480", 1), ("1080p", 2)]:
        image, contenders = np.ascontiguousarray(stage.photo(SIZES[name])[..., ::-1]), []
        for label, hog in {
            "OpenCV": cv2.HOGDescriptor(),
            "gpuhog": HOGDescriptor(device="cpu", threads=threads),
        }.items():
            hog.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
            contenders.append(Contender(label, partial(hog.detectMultiScale, image, THRESHOLD), rows))
        with stage.opencv_threads(threads):
            show(race(f"detectMultiScale, {name}, {threads} threads", 1, contenders, 1e-3, seconds=10))

    frames = [stage.photo(SIZES["640x480"], n) for n in range(48)]
    for label, detector in {
        "one template": template(frames[0]),
        "person": Detector.load("person", "cpu", threshold=-1),
    }.items():
        pair = [Contender(f"{n} threads", partial(scores, detector.replace(threads=n), frames)) for n in (1, 2)]
        show(race(f"A batch of 48 frames of 640x480, {label}", 48, pair, 0, seconds=15))

    search = search_of(template(frames[0]).replace(threads=1))
    jobs = {name: search.prepare(stage.photo(size)) for name, size in SIZES.items()}
    timings = take_turns([Contender(name, partial(search.run, [job])) for name, job in jobs.items()], 9)
    print("\nNanoseconds on one thread")
    for name, job in jobs.items():
        nanoseconds, pyramid = timings[name].median * 1e9, job.plan.level_sizes.prod(axis=1).sum()
        print(f"  {name:<8}{nanoseconds / job.area():6.1f} an image pixel,{nanoseconds / pyramid:6.2f} a pyramid pixel")

    print("\nThe share of its time for which a detecting thread holds the GIL")
    for name, size in host.SIZES.items():
        frame = host.scene(size)
        for label, detector in host.detectors(frame).items():
            work = partial(detector.replace(device="cpu", threads=1).detect, frame)
            work()
            seconds = take_turns([Contender(label, work)], 0.5)[label].median
            print(f"  {label} {name}: {held_seconds(work, 3) / seconds:.1%} of {1000 * seconds:.1f} ms", flush=True)
