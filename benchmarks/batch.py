"""From JPEG files to JSON Lines on two cores, and the peak memory of long jobs. It runs on Linux."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from benchmarks import begin, show
from gpuhog import Detector
from gpuhog.bench import detection
from gpuhog.bench.harness import Contender, take_turns
from gpuhog.io import images, video

# Linux starts a child's ru_maxrss at its parent's, so the child reports its own high-water mark.
MEASURED = """
import atexit, pathlib, re, gpuhog.cli
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
gpuhog.cli.main()
"""


def opencv_record(detector: Detector, path: str) -> str:
    cv2.setNumThreads(1)
    boxes, scores = detection.multiscale(cv2.HOGDescriptor(), detector)(cv2.imread(path))
    return json.dumps({"source": path, "boxes": np.array(boxes).tolist(), "scores": np.array(scores).tolist()})


def peak_memory(title: str, *arguments: Any) -> None:
    command = [sys.executable, "-c", MEASURED, *map(str, arguments), "--threads=2", "--overwrite"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    print(f"  {title:<28}{int(result.stdout) * 1024 / 1e6:6.0f} MB", flush=True)


if __name__ == "__main__":
    stage = begin()
    detector = detection.template(stage.photo((480, 640))).replace(threads=2)
    with detection.sample_files(stage, 100) as files, multiprocessing.get_context("spawn").Pool(2) as pool:
        best = partial(detection.best_scores, detector.settings.threshold)
        loop = partial(pool.map, partial(opencv_record, detector), files)
        ours = Contender("gpuhog, two threads", partial(detection.job, files, detector), best)
        theirs = Contender(
            "OpenCV, two processes", loop, lambda lines: best([json.loads(each)["scores"] for each in lines])
        )
        show("100 JPEG files of 640x480", 100, [theirs, ours], 1e-3, seconds=10)

        pixels, alone = [images.read(path) for path in files], detector.replace(threads=1)
        steps = {
            "decode": lambda: [images.read(path).shape for path in files],
            "detect": lambda: [*map(alone.detect, pixels)],
        }
        decode, detect, whole = take_turns([*(Contender(*each) for each in steps.items()), ours], 15).values()
        share = (decode.median + detect.median) / 2 / whole.median
        print(f"  One thread decodes in {decode} and detects in {detect}. Two reach {share:.0%} of that limit.")

    print("\nPeak memory")
    with tempfile.TemporaryDirectory() as name:
        folder, frames = Path(name), [stage.photo((240, 320), n) for n in range(50)]
        for count in (1000, 10_000):
            for n in range(count):
                Image.fromarray(frames[n % 50]).save(folder / f"{n}.jpg")
            peak_memory(f"{count:,} images of 320x240", "detect", folder, "-o", folder / "out.jsonl")
        for count in (200, 2000):
            with video.writing(folder / "clip.mp4", Fraction(25)) as append:
                for n in range(count):
                    append(frames[n % 50])
            peak_memory(f"{count:,} frames of video", "detect", folder / "clip.mp4", "-o", folder / "out.jsonl")
        Image.fromarray(stage.photo((8660, 11550))).save(folder / "large.jpg")
        peak_memory("100 megapixels", "detect", folder / "large.jpg", "-o", folder / "out.jsonl")
