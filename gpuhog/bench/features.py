"""Races of descriptors: of a batch of crops, and of every window of an image."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends import Array, Backend
from gpuhog.bench.harness import Contender, Race, race, take_turns
from gpuhog.bench.stage import Stage, label
from gpuhog.features import HOG

SKIMAGE, DALAL_TRIGGS = HOG.skimage((62, 47)), HOG.dalal_triggs()


def contenders(
    stage: Stage, call: Callable[..., Any], pixels: np.ndarray, threads: Sequence[int]
) -> Iterator[Contender]:
    """Every back end. A GPU comes twice: with the copies, and with data that is already on it."""
    for device, count in product(stage.devices, threads):
        run, clock = partial(call, device=device, threads=count), stage.clock(device)
        if gpu := stage.gpus.get(device):
            yield Contender(f"gpuhog {device}, with copies", partial(run, pixels), np.ravel, clock)
            on_device = partial(run, gpu.device.to_device(pixels))
            yield Contender(f"gpuhog {device}, on the device", on_device, partial(_fetched, gpu), clock)
        else:
            yield Contender(label(device, count), partial(run, pixels), np.ravel)


def _fetched(gpu: Backend, features: Array) -> np.ndarray:
    return gpu.device.to_host(features).ravel()


def crops(image: np.ndarray, window: tuple[int, int], count: int) -> np.ndarray:
    y, x = np.random.default_rng(0).integers(np.subtract(image.shape[:2], window), size=(count, 2)).T
    chosen = sliding_window_view(image, window, (0, 1))[y, x]
    return np.ascontiguousarray(chosen if image.ndim == 2 else chosen.transpose(0, 2, 3, 1))


def races(stage: Stage) -> Iterator[Race]:
    """On one thread, which is all that the peers use for this work."""
    photo, count = stage.photo((480, 640)), 6 if stage.quick else 500
    grey = photo[..., 1]
    yield crops_race(stage, SKIMAGE, crops(grey, SKIMAGE.window, count))
    yield windows_race(stage, SKIMAGE, grey[200:, 200:][: 66 if stage.quick else 110, :100].copy(), 2)
    if stage.gpus:  # a batch that fills a GPU, against all the cores
        many = crops(grey, SKIMAGE.window, 12 if stage.quick else 1 << 16)
        fast = [each for each in contenders(stage, SKIMAGE.describe, many, [stage.threads]) if "numpy" not in each.name]
        yield _race(stage, SKIMAGE, "grey crops, 62x47", len(many), fast)
    yield crops_race(stage, DALAL_TRIGGS, crops(photo, DALAL_TRIGGS.window, count // 2))
    yield windows_race(stage, DALAL_TRIGGS, photo[:136, :80].copy() if stage.quick else photo, 8)


def crops_race(stage: Stage, hog: HOG, images: np.ndarray, threads: Sequence[int] = (1,)) -> Race:
    """`hog` is `SKIMAGE`, with grey images, or `DALAL_TRIGGS`, with colour ones."""
    peer = _skimage_loop(stage, images) if hog is SKIMAGE else _opencv_loop(stage, images)
    work = f"{'grey' if hog is SKIMAGE else 'colour'} crops, {hog.window[0]}x{hog.window[1]}"
    return _race(stage, hog, work, len(images), [*peer, *contenders(stage, hog.describe, images, threads)])


def windows_race(stage: Stage, hog: HOG, scene: np.ndarray, stride: int, threads: Sequence[int] = (1,)) -> Race:
    """OpenCV takes the whole scene. scikit-image cannot, so it gets the windows as crops."""
    windows = sliding_window_view(scene, hog.window, (0, 1))[::stride, ::stride]
    if hog is SKIMAGE:
        peer = _skimage_loop(stage, windows.reshape(-1, *hog.window))
    else:
        peer = _opencv_loop(stage, scene[None], (stride, stride))
    ours = contenders(stage, partial(hog.windows, stride=stride), scene, threads)
    return _race(stage, hog, f"windows, stride {stride}", windows.shape[0] * windows.shape[1], [*peer, *ours])


def _skimage_loop(stage: Stage, images: np.ndarray) -> list[Contender]:
    peer = stage.peers.get("scikit-image")
    return [Contender("scikit-image", lambda: [peer.hog(image) for image in images], np.ravel)] if peer else []


def _opencv_loop(stage: Stage, images: np.ndarray, *stride: Any) -> list[Contender]:
    if "OpenCV" not in stage.peers:
        return []
    compute, bgr = stage.peers["OpenCV"].HOGDescriptor().compute, np.ascontiguousarray(images[..., ::-1])
    return [Contender("OpenCV, 1 thread", lambda: [compute(image, *stride) for image in bgr], np.ravel)]


def _race(stage: Stage, hog: HOG, work: str, items: int, everyone: list[Contender]) -> Race:
    peer, tolerance = ("scikit-image", 1e-5) if hog is SKIMAGE else ("OpenCV", 1e-4)
    with stage.opencv_threads(1):
        return race(f"{peer}'s features of {items:,} {work}", items, everyone, tolerance, stage.seconds / 2)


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
