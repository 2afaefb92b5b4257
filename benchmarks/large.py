"""Time and memory for images that are searched piece by piece, on two threads. It runs on Linux.

The name of a model may follow the command, in place of `pedestrian`.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

import gpuhog

TILE = 512


def write_mosaic(path: Path, frame: np.ndarray, side: int, every: int = 1) -> None:
    """The frame over and over, in JPEG tiles. The file holds one in `every` of them, and the rest is blank."""

    def tiles() -> Iterator[np.ndarray | None]:
        for number, (top, left) in enumerate(product(range(0, side, TILE), repeat=2)):
            rows, columns = (np.arange(first, first + TILE) for first in (top, left))
            yield None if number % every else frame.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")

    tifffile.imwrite(path, tiles(), shape=(side, side, 3), dtype=np.uint8, tile=(TILE, TILE), compression="jpeg")


def measured(model: str, path: Path, warm_up: Path, **settings: Any) -> tuple[float, int, int]:
    """In a process of its own: the processor's seconds, the peak of memory in bytes, and the number of boxes."""
    detector = gpuhog.Detector.load(model, "cpu", threads=2, **settings)
    detector.detect(warm_up)
    start, found, seconds = time.process_time(), detector.detect(path), time.process_time()
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[0]
    return seconds - start, 1024 * int(peak), len(found)


def report(title: str, pixels: int, *arguments: Any, **settings: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, peak, boxes = process.submit(measured, *arguments, **settings).result()
    print(f"  {title:<44}{1e9 * seconds / pixels:6.1f} ns a pixel{peak / 1e6:6.0f} MB{boxes:8,} boxes", flush=True)


if __name__ == "__main__":
    from benchmarks import begin

    model, frame = [*sys.argv[1:], "pedestrian"][0], begin().photo((2160, 3840))
    print(f"\nLarge images, with {model}")
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "frame.tif"), Path(name, "large.tif")
        tifffile.imwrite(small, frame, tile=(TILE, TILE), compression="jpeg")
        report("A 4K frame", 2160 * 3840, model, small, small)
        write_mosaic(large, frame, 20_000)
        report("400 megapixels", 20_000**2, model, large, small)
        write_mosaic(large, frame, 64_000, every=37)
        report("4,096 megapixels, sparse, min_size=1000", 64_000**2, model, large, small, min_size=1000)
