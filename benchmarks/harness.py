"""Timing shared by the benchmarks. Results are checked before anything here is called."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage.data
from PIL import Image


class Timing(NamedTuple):
    """In seconds: the median, and half the range between the quartiles."""

    median: float
    spread: float

    def __str__(self) -> str:
        digits = 0 if self.median >= 0.1 else 1 if self.median >= 0.01 else 2
        return f"{self.median * 1000:.{digits}f} ± {self.spread * 1000:.{digits}f} ms"


def race(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, Timing]:
    """Contenders take turns, so that a slow spell of the machine falls on all. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    quartiles = {name: statistics.quantiles(each[1:]) for name, each in times.items()}
    return {name: Timing(middle, (high - low) / 2) for name, (low, middle, high) in quartiles.items()}


def require_close(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    if not (np.shape(ours) == np.shape(theirs) and np.size(ours) and np.all(np.abs(ours - theirs) <= tolerance)):
        raise SystemExit("The results differ, or are empty, so nothing was timed.")


def photo(height: int, width: int) -> np.ndarray:
    """Real photos side by side, at their own resolution, in RGB."""
    tiles = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket()]
    picture = Image.new("RGB", (width, height))
    for n, (y, x) in enumerate((y, x) for y in range(0, height, 300) for x in range(0, width, 450)):
        picture.paste(Image.fromarray(tiles[n % len(tiles)]), (x, y))
    return np.array(picture)


def machine(*packages: str) -> str:
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8") if platform.system() == "Linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    processor = (name[1] if name else platform.processor()) + (", AVX-512" if "avx512f" in info else "")
    return "; ".join([processor, *(f"{package} {version(package)}" for package in ("numpy", "numba", *packages))])
