"""The `cuda` back end: the host side of the kernels in kernels/."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from gpuhog.backends.cuda import shapes
from gpuhog.backends.cuda.batch import Piece, Stack, compute_blocks, on_device
from gpuhog.backends.cuda.launch import Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.host import gpu_of
from gpuhog.backends.protocol import Array, Hits, Job, Template, float32_ceiling
from gpuhog.errors import DeviceError
from gpuhog.geometry import Lattice, Plan

_MOST_BYTES = 2 << 30
"""More scratch memory gains nothing, and with this much every packed pixel has a 32-bit index."""

_HIT_BYTES = 12


class CudaBackend:
    batch_pixels = 1 << 25  # sixteen 1080p frames

    def __init__(self, runtime: Runtime, number: int) -> None:
        self.runtime, self.number, self.name = runtime, number, runtime.name
        self._launcher = lru_cache(maxsize=32)(self._new_launcher)

    def adopt(self, array: Any) -> Array:
        if (gpu := gpu_of(array)) is None:
            return np.asarray(array)
        if gpu != self.number:
            raise DeviceError(f'the image is on GPU {gpu}, not GPU {self.number}: use device="cuda:{gpu}"')
        with self.runtime.active():
            return array if isinstance(array, self.runtime.array_type) else self.runtime.share(array)

    def snapshot(self, image: Array) -> DeviceArray:
        with self.runtime.active():
            if not isinstance(image, np.ndarray):
                return image.copy()
            uploaded = on_device(self.runtime, image)
            self.runtime.wait()
            return uploaded

    def describe(self, images: Array, plan: Plan) -> Array:
        runtime, length = self.runtime, plan.lattice.descriptor.length
        launcher, to_host = self._launcher(plan.lattice, images.shape[3]), isinstance(images, np.ndarray)
        with runtime.active():
            features = (np.empty if to_host else runtime.empty)(
                (images.shape[0] * plan.window_count, length), np.float32
            )
            if features.shape[0]:
                for piece in compute_blocks(launcher, [Stack(images, plan)], self._budget(), 4 * length * to_host):
                    rows = features[int(piece.scans["first_window"][0]) :][: int(piece.window_counts.sum())]
                    target = runtime.empty(rows.shape, np.float32) if to_host else rows
                    arguments = {"features": target, "blocks": piece.blocks, "scans": piece.device_scans}
                    launcher.launch("copy_descriptors", piece.window_counts, **arguments)
                    if to_host:
                        runtime.download(target, rows)
        return features.reshape(images.shape[0], plan.window_count, length)

    def detect(self, jobs: Sequence[Job], template: Template, threshold: float) -> list[Hits]:
        results = [Hits.joined([])] * len(jobs)
        with self.runtime.active():
            for channels in (1, 3):
                chosen = [n for n, job in enumerate(jobs) if job.image.shape[2] == channels and len(job.plan.scans)]
                if chosen:
                    stacks = [Stack(jobs[n].image[None], jobs[n].plan) for n in chosen]
                    for n, hits in zip(chosen, self._detect(stacks, channels, template, threshold), strict=True):
                        results[n] = hits
        return results

    def _detect(self, stacks: Sequence[Stack], channels: int, template: Template, threshold: float) -> list[Hits]:
        lattice = stacks[0].plan.lattice
        launcher = self._launcher(lattice, channels)
        model = {
            "weights": self.runtime.upload(shapes.arrange_weights(template.weights, lattice.descriptor)),
            "bias": template.bias,
            "threshold": float32_ceiling(threshold),
        }
        pieces = compute_blocks(launcher, stacks, self._budget(), _HIT_BYTES)
        windows, scores = Hits.joined([self._score(launcher, lattice, piece, model) for piece in pieces])
        firsts = np.cumsum([0, *(stack.plan.window_count for stack in stacks)])
        bounds = pairwise(np.searchsorted(windows, firsts))
        return [Hits(windows[a:b] - first, scores[a:b]) for first, (a, b) in zip(firsts, bounds, strict=False)]

    def _score(self, launcher: Launcher, lattice: Lattice, piece: Piece, model: dict[str, Any]) -> Hits:
        runtime, tiles = self.runtime, shapes.score_tiles(lattice, piece.scans["rows"], piece.scans["columns"])
        capacity, needed = 0, int(piece.window_counts.sum()) // 16 + 1
        while needed > capacity:  # a second pass knows the count, and has room for all
            capacity, counter = needed, runtime.upload(np.zeros(1, np.int32))
            windows, scores = runtime.empty((capacity,), np.int64), runtime.empty((capacity,), np.float32)
            hits = {"hit_windows": windows, "hit_scores": scores, "hit_count": counter, "capacity": capacity}
            launcher.launch("score_windows", tiles, blocks=piece.blocks, scans=piece.device_scans, **hits, **model)
            needed = int(runtime.download(counter)[0])
        if not needed:
            return Hits.joined([])
        found = runtime.download(windows[:needed])
        order = np.argsort(found)
        return Hits(found[order], runtime.download(scores[:needed])[order])

    def _new_launcher(self, lattice: Lattice, channels: int) -> Launcher:
        return Launcher(self.runtime, shapes.macros(lattice, channels))

    def _budget(self) -> int:
        # A third, since one piece is still held while the next is made.
        return min(self.runtime.free_bytes() // 3, _MOST_BYTES)
