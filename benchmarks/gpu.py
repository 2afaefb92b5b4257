"""Detection in 1080p frames on a GPU, against the CPU: python -m benchmarks.gpu

Times run from the call to the last box in main memory, so they include the host's share.
"""

from functools import partial

import cupy
import numpy as np

from benchmarks import harness
from gpuhog import Detector

FRAMES = 32


def scores(detector: Detector, frames: np.ndarray) -> np.ndarray:
    return np.concatenate([found.scores for found in detector.detect_many(frames)])


if __name__ == "__main__":
    frames = np.stack([np.roll(harness.photo(1080, 1920), 7 * n, axis=1) for n in range(FRAMES)])
    gpu, cpu = (
        Detector.load("person", device, threshold=-0.5, scale_step=1.05, stride=8) for device in ("cuda", "cpu")
    )
    on_device = cupy.asarray(frames)
    every_window = [each.replace(threshold=-np.inf, overlap=1) for each in (gpu, cpu)]
    harness.require_close(scores(every_window[0], on_device[:2]), scores(every_window[1], frames[:2]), 1e-3)

    name = gpu.search().backend.name
    contenders = {
        cpu.search().backend.name: partial(scores, cpu, frames),
        f"{name}, frames in main memory": partial(scores, gpu, frames),
        f"{name}, frames on the device": partial(scores, gpu, on_device),
    }
    timings = harness.race(contenders, rounds=7)
    baseline = next(iter(timings.values())).median
    print(f"{harness.machine()}; CuPy {cupy.__version__}\n\n| Device | A frame | Ratio |\n| --- | --- | --- |")
    for label, (median, spread) in timings.items():
        print(f"| {label} | {harness.Timing(median / FRAMES, spread / FRAMES)} | {baseline / median:.1f} |")
