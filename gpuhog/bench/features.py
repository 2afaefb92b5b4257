"""Races of descriptors: of a batch of crops, and of every window of an image."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends import Array, Backend
from gpuhog.bench.harness import Contender, Race, race, take_turns
from gpuhog.bench.stage import Stage, label
from gpuhog.features import HOG

SKIMAGE, DALAL_TRIGGS = HOG.skimage((62, 47)), HOG.dalal_triggs()


def contenders(stage: Stage, call: Callable[..., Any], pixels: np.ndarray, threads: int = 1) -> Iterator[Contender]:
    """Every back end. A GPU comes twice: with the copies, and with data that is already on it."""
    for device in stage.devices:
        run, clock = partial(call, device=device, threads=threads), stage.clock(device)
        if gpu := stage.gpus.get(device):
            yield Contender(f"gpuhog {device}, with copies", partial(run, pixels), np.ravel, clock)
            on_device = partial(run, gpu.device.to_device(pixels))
            yield Contender(f"gpuhog {device}, on the device", on_device, partial(_fetched, gpu), clock)
        else:
            yield Contender(label(device, threads), partial(run, pixels), np.ravel)


def _fetched(gpu: Backend, features: Array) -> np.ndarray:
    return gpu.device.to_host(features).ravel()


def crops(image: np.ndarray, window: tuple[int, int], count: int) -> np.ndarray:
    y, x = np.random.default_rng(0).integers(np.subtract(image.shape[:2], window), size=(count, 2)).T
    chosen = sliding_window_view(image, window, (0, 1))[y, x]
    return np.ascontiguousarray(chosen if image.ndim == 2 else chosen.transpose(0, 2, 3, 1))


def races(stage: Stage) -> Iterator[Race]:
    """On one thread, which is all that the peers use for this work."""
    photo, count, seconds = stage.photo((480, 640)), 6 if stage.quick else 500, stage.seconds / 2
    grey, scene = (
        crops(photo[..., 1], SKIMAGE.window, count),
        photo[200:, 200:, 1][: 66 if stage.quick else 110, :100].copy(),
    )
    scene_crops = sliding_window_view(scene, SKIMAGE.window)[::2, ::2].reshape(-1, *SKIMAGE.window)

    def skimage_loop(images: np.ndarray) -> list[Contender]:
        peer = stage.peers.get("scikit-image")
        return [Contender("scikit-image", lambda: [peer.hog(image) for image in images], np.ravel)] if peer else []

    ours = contenders(stage, SKIMAGE.describe, grey)
    yield race(
        f"scikit-image's features of {count} grey crops, 62x47", count, [*skimage_loop(grey), *ours], 1e-5, seconds
    )
    ours = contenders(stage, partial(SKIMAGE.windows, stride=2), scene)
    title = f"scikit-image's features of {len(scene_crops)} windows, stride 2"
    yield race(title, len(scene_crops), [*skimage_loop(scene_crops), *ours], 1e-5, seconds)

    if stage.gpus:  # a batch that fills a GPU, against all the cores
        many = crops(photo[..., 1], SKIMAGE.window, 12 if stage.quick else 1 << 16)
        fast = [each for each in contenders(stage, SKIMAGE.describe, many, stage.threads) if "numpy" not in each.name]
        yield race(f"scikit-image's features of {len(many):,} grey crops, 62x47", len(many), fast, 1e-5, seconds)

    def opencv_loop(images: Any, *stride: Any) -> list[Contender]:
        if "OpenCV" not in stage.peers:
            return []
        compute, bgr = stage.peers["OpenCV"].HOGDescriptor().compute, np.ascontiguousarray(images[..., ::-1])
        return [Contender("OpenCV, 1 thread", lambda: [compute(image, *stride) for image in bgr], np.ravel)]

    colour, scene = crops(photo, DALAL_TRIGGS.window, count // 2), photo[:136, :80].copy() if stage.quick else photo
    windows = ((len(scene) - 128) // 8 + 1) * ((scene.shape[1] - 64) // 8 + 1)
    with stage.opencv_threads(1):
        ours = contenders(stage, DALAL_TRIGGS.describe, colour)
        title = f"OpenCV's features of {len(colour)} colour crops, 128x64"
        yield race(title, len(colour), [*opencv_loop(colour), *ours], 1e-4, seconds)
        ours = contenders(stage, partial(DALAL_TRIGGS.windows, stride=8), scene)
        title = f"OpenCV's features of {windows:,} windows, stride 8"
        yield race(title, windows, [*opencv_loop(scene[None], (8, 8)), *ours], 1e-4, seconds)


def crossover(stage: Stage, device: str) -> int | None:
    """The fewest 62x47 crops, of 1, 4, 16 and so on, from which a GPU with its copies stays ahead of all the cores."""
    every, ahead_from = crops(stage.photo((480, 640))[..., 1], SKIMAGE.window, 4 if stage.quick else 4**8), None
    for count in (4**n for n in range(9) if 4**n <= len(every)):
        pair = [
            Contender(name, partial(SKIMAGE.describe, every[:count], name, stage.threads), clock=stage.clock(name))
            for name in ("cpu", device)
        ]
        for each in pair:
            each.run()
        cpu, gpu = take_turns(pair, stage.seconds / 10).values()
        ahead_from = (ahead_from or count) if gpu.median < cpu.median else None
    return ahead_from
