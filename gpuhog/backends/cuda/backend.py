"""The `cuda` back end: the host side of the kernels in kernels/."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from gpuhog.backends import opencv_resize
from gpuhog.backends.arrays import gpu_of, shareable, stream_of
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.engine import Engine, Piece, Stack, on_device
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.skimage import SkimageEngine
from gpuhog.backends.cuda.uploads import Uploader
from gpuhog.backends.protocol import Array, Hits, Job, Templates, float32_ceiling
from gpuhog.errors import DeviceError, DeviceMemoryError
from gpuhog.geometry import Lattice, Plan, Size, Skimage

_MOST_BYTES = 2 << 30
"""More scratch memory gains nothing, and with this much every packed pixel has a 32-bit index."""

_FEWEST_BYTES = 1 << 16
_HIT_BYTES = 12

Result = TypeVar("Result")


class CudaBackend:
    batch_images = 32
    concurrency = 2  # one thread's kernels run while another prepares its batch
    dalal_triggs_engine = DalalTriggsEngine
    skimage_engine = SkimageEngine

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.name = runtime, runtime.name
        self._uploader, self._turns = Uploader(runtime), threading.Semaphore(self.concurrency)
        self._most_bytes = _MOST_BYTES
        self._engine = lru_cache(maxsize=32)(self._new_engine)
        self._uploaded: Callable[..., tuple[DeviceArray, DeviceArray]] = lru_cache(maxsize=16)(self._upload)

    @property
    def batch_pixels(self) -> int:
        """Eight 1080p frames, unless memory has run out of late."""
        return self._most_bytes // 128

    def shared_by(self, workers: int) -> "CudaBackend":
        return self

    def serving(self, array: Any) -> AbstractContextManager[Any]:
        return self.runtime.active(stream_of(array))

    def adopt(self, array: Any) -> Array:
        if (gpu := gpu_of(array)) is None:
            return np.asarray(shareable(array))
        if gpu != self.runtime.number:
            raise DeviceError(f'the image is on GPU {gpu}, not GPU {self.runtime.number}: use device="cuda:{gpu}"')
        with self.runtime.active():
            return array if isinstance(array, self.runtime.array_type) else self.runtime.share(shareable(array))

    def extremes(self, images: Array) -> tuple[float, float]:
        return float(images.min()), float(images.max())

    def resize_as_opencv(self, grey: np.ndarray, size: Size) -> np.ndarray:
        return opencv_resize.resize(grey, size)

    def to_host(self, array: Array) -> np.ndarray:
        with self.runtime.active():
            return array if isinstance(array, np.ndarray) else self.runtime.download(array)

    def snapshot(self, image: Array) -> Array:
        if isinstance(image, np.ndarray):
            return image.copy()
        with self.runtime.active():
            copy = image.copy()
            self.runtime.wait()  # its batch may run on another stream
            return copy

    def to_device(self, array: Array) -> DeviceArray:
        with self.runtime.active():
            return on_device(self.runtime, array)

    def upload_aside(self, image: Array) -> Array:
        try:
            return self._uploader.upload(image) if isinstance(image, np.ndarray) else image
        except MemoryError:
            return image  # it is then uploaded when its turn comes

    def describe(self, images: Array, plan: Plan) -> Array:
        return self._within_memory(partial(self._describe, images, plan))

    def detect(self, jobs: Sequence[Job], templates: Templates, threshold: float) -> list[Hits]:
        return self._within_memory(partial(self._detect_all, jobs, templates, threshold))

    def _within_memory(self, work: Callable[[], Result]) -> Result:
        """Other programs can take memory that was free a moment ago. Work is then done again in smaller pieces."""
        with self._turns:
            while True:
                try:
                    result = work()
                except MemoryError as error:
                    if self._most_bytes <= _FEWEST_BYTES:
                        self._most_bytes = _MOST_BYTES // 64
                        raise DeviceMemoryError(
                            f'{self.name} is out of memory ({error}): free some, or use device="cpu"'
                        ) from None
                    self._most_bytes //= 4
                else:
                    self._most_bytes = min(self._most_bytes * 9 // 8, _MOST_BYTES)
                    return result

    def _describe(self, images: Array, plan: Plan) -> Array:
        runtime, length, to_host = self.runtime, plan.lattice.descriptor.length, isinstance(images, np.ndarray)
        with runtime.active():
            shape = (images.shape[0] * plan.window_count, length)
            features = np.empty(shape, np.float32) if to_host else runtime.empty(shape, np.float32)
            if shape[0]:
                engine = self._engine(*_kind(Stack(images, plan)))
                for piece in engine.pieces([Stack(images, plan)], self._budget(), 4 * length * to_host):
                    rows = features[int(piece.table["first_window"][0]) :][: int(piece.table["windows"].sum())]
                    target = runtime.empty(rows.shape, np.float32) if to_host else rows
                    engine.copy(piece, target)
                    if to_host:
                        runtime.download(target, rows)
        return features.reshape(images.shape[0], plan.window_count, length)

    def _detect_all(self, jobs: Sequence[Job], templates: Templates, threshold: float) -> list[Hits]:
        results, stacks = [Hits.joined([])] * len(jobs), [Stack(image[None], plan) for image, plan in jobs]
        kinds = defaultdict(list)
        for n, stack in enumerate(stacks):
            if len(stack.plan.scans):
                kinds[_kind(stack)].append(n)
        with self.runtime.active():
            for kind, chosen in kinds.items():
                found = self._detect(self._engine(*kind), [stacks[n] for n in chosen], templates, threshold)
                for n, hits in zip(chosen, found, strict=True):
                    results[n] = hits
        return results

    def _detect(self, engine: Engine, stacks: Sequence[Stack], templates: Templates, threshold: float) -> list[Hits]:
        pieces = engine.pieces(stacks, self._budget(), _HIT_BYTES * len(templates))
        hits = Hits.joined([self._score(engine, piece, templates, threshold) for piece in pieces])
        firsts = np.cumsum([0, *(stack.plan.window_count for stack in stacks)])
        parts = [hits.take(slice(*bounds)) for bounds in pairwise(np.searchsorted(hits.windows, firsts))]
        return [part._replace(windows=part.windows - first) for part, first in zip(parts, firsts, strict=False)]

    def _score(self, engine: Engine, piece: Piece, templates: Templates, threshold: float) -> Hits:
        runtime, count = self.runtime, len(templates)
        model = {"templates": count, "threshold": float32_ceiling(threshold)}
        model |= dict(zip(("weights", "biases"), self._uploaded(engine, templates), strict=True))
        capacity, needed = 0, int(piece.table["windows"].sum()) * count // (1 if threshold == -np.inf else 16) + 1
        while needed > capacity:  # a second pass knows the count, and has room for all
            capacity, counter = needed, runtime.upload(np.zeros(1, np.int32))
            numbers, scores = runtime.empty((capacity,), np.int64), runtime.empty((capacity,), np.float32)
            hits = {"hit_numbers": numbers, "hit_scores": scores, "hit_count": counter, "capacity": capacity}
            engine.score(piece, **hits, **model)
            needed = int(runtime.download(counter)[0])
        if not needed:
            return Hits.joined([])
        found = runtime.download(numbers[:needed])
        return Hits(*np.divmod(found, count), runtime.download(scores[:needed])).take(np.argsort(found))

    def _upload(self, engine: Engine, templates: Templates) -> tuple[DeviceArray, DeviceArray]:
        weights = np.stack([engine.arrange(template) for template in templates.weights])
        uploaded = self.runtime.upload(weights), self.runtime.upload(templates.biases)
        self.runtime.wait()  # a later call may come on another stream
        return uploaded

    def _new_engine(self, lattice: Lattice, channels: int, dtype: np.dtype, resamples: bool) -> Engine:
        if isinstance(lattice.descriptor, Skimage):
            return self.skimage_engine(self.runtime, lattice, channels, dtype, resamples)
        return self.dalal_triggs_engine(self.runtime, lattice, channels)

    def _budget(self) -> int:
        # A third, since one piece is still held while the next is made.
        return min(self.runtime.free_bytes() // 3, self._most_bytes)


def _kind(stack: Stack) -> tuple[Lattice, int, np.dtype, bool]:
    """What the images of one launch must have in common. The Dalal-Triggs kernels always resample."""
    images, plan = stack
    resamples = plan.resamples or not isinstance(plan.lattice.descriptor, Skimage)
    return plan.lattice, images.shape[3], images.dtype, resamples
