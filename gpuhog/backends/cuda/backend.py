"""The `cuda` back end: the host side of the kernels in kernels/."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuhog.backends import opencv_resize
from gpuhog.backends.arrays import Array
from gpuhog.backends.cuda.batches import Kind, Room, ScanBatch, SearchBatch
from gpuhog.backends.cuda.commands import Commands
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.device import Gpu
from gpuhog.backends.cuda.engine import EngineType
from gpuhog.backends.cuda.felzenszwalb import FelzenszwalbEngine
from gpuhog.backends.cuda.images import Stack
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.skimage import SkimageEngine
from gpuhog.backends.protocol import DEFAULT_RULE, NO_HITS, Hits, Job, PixelRule
from gpuhog.backends.query import Found, Layer, Query
from gpuhog.geometry import Plan, Size

ENGINES: Mapping[str, EngineType] = {
    "dalal_triggs": DalalTriggsEngine,
    "felzenszwalb": FelzenszwalbEngine,
    "skimage": SkimageEngine,
}

_PACKED_BYTES = 6
"""A packed colour pixel, with its share of the reductions."""


class CudaBackend:
    def __init__(self, runtime: Runtime, engines: Mapping[str, EngineType] = ENGINES) -> None:
        self.name, self.device, self._library = runtime.name, Gpu(runtime), Library(runtime, engines)
        self._rooms: WeakKeyDictionary[Layer | Query, Room] = WeakKeyDictionary()

    def describe(self, images: Array, plan: Plan, rule: PixelRule = DEFAULT_RULE) -> Array:
        return self.device.within_memory(partial(self._describe, images, plan, rule))

    def scan(self, jobs: Sequence[Job], templates: Layer, threshold: float) -> list[Hits]:
        room = self._rooms.setdefault(templates, Room())
        results = self._by_kind(jobs, ScanBatch, (templates, threshold), room, lambda: NO_HITS)
        if errors := [result for result in results if isinstance(result, ValueError)]:
            raise errors[0]
        return results

    def search(self, jobs: Sequence[Job], query: Query) -> list[Found | ValueError]:
        return self._by_kind(jobs, SearchBatch, query, self._rooms.setdefault(query, Room()), Found.nothing)

    def extremes(self, images: Array) -> tuple[float, float]:
        return float(images.min()), float(images.max())

    def resize_as_opencv(self, grey: np.ndarray, size: Size) -> np.ndarray:
        return opencv_resize.resize(grey, size)

    def _by_kind(
        self, jobs: Sequence[Job], batch_type: Any, goal: Any, room: Room, nothing: Callable[[], Any]
    ) -> list[Any]:
        """Images of another type, or grey ones among colour, make a batch of their own."""
        results: dict[int, Any] = {}
        kinds = defaultdict(list)
        for n, job in enumerate(jobs):
            if job.area():
                kinds[Kind.of(job.image, job.plan, job.rule)].append(n)
        for kind, numbers in kinds.items():
            work = partial(self._in_parts, [jobs[n] for n in numbers], kind, batch_type, goal, room)
            results.update(zip(numbers, self.device.within_memory(work), strict=True))
        return [results[n] if n in results else nothing() for n in range(len(jobs))]

    def _in_parts(self, jobs: list[Job], kind: Kind, batch_type: Any, goal: Any, room: Room) -> list[Any]:
        if (results := self._as_one_batch(jobs, kind, batch_type, goal, room)) is not None:
            return results
        halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
        return [result for half in halves for result in self._in_parts(half, kind, batch_type, goal, room)]

    def _as_one_batch(self, jobs: list[Job], kind: Kind, batch_type: Any, goal: Any, room: Room) -> list[Any] | None:
        """None if the pixels, which all stay until the end, need more than half of the budget. Blocks get the rest."""
        key = goal, kind, [(job.plan, job.image.shape[2], isinstance(job.image, np.ndarray)) for job in jobs]
        streams = {job.stream for job in jobs if not isinstance(job.image, np.ndarray)}
        with self.device.lane(key, streams) as lane:
            while lane.batch is None or not lane.batch.run(jobs):
                lane.forget()
                budget, pixels = self.device.budget(), sum(_pixel_bytes(job.image) for job in jobs)
                if len(jobs) > 1 and pixels > budget // 2:
                    return None
                limit = max(budget - pixels, budget // 2)
                lane.key, lane.batch = key, batch_type(self._library, jobs, kind, room, limit, goal)
                lane.batch.bind(lane)
            return lane.batch.results()

    def _describe(self, images: Array, plan: Plan, rule: PixelRule) -> Array:
        """On the caller's stream. Features stay on the device if the images are there."""
        runtime, shape = self.device.runtime, (len(images), plan.window_count, plan.lattice.descriptor.length)
        with runtime.active():
            features = (
                np.empty(shape, np.float32) if isinstance(images, np.ndarray) else runtime.empty(shape, np.float32)
            )
            if 0 not in shape:
                limit = self.device.budget() // 2
                step = max(limit // _pixel_bytes(images[0]), 1)
                for first in range(0, len(images), step):
                    some, rows = images[first : first + step], features[first : first + step].reshape(-1, shape[2])
                    self._describe_stack(self.device.to_device(some), plan, rule, rows, limit)
        return features

    def _describe_stack(self, array: DeviceArray, plan: Plan, rule: PixelRule, features: Array, limit: int) -> None:
        runtime, kind = self.device.runtime, Kind.of(array, plan, rule)
        commands, engine = Commands(runtime), self._library.engine(kind.lattice, *kind.engine_pixels)
        images = kind.load(commands, [Stack(plan, len(array), array.shape[3])])
        to_host, first = isinstance(features, np.ndarray), 0
        for piece in engine.pieces(commands, images, limit, features.strides[0] if to_host else 0, only=array):
            rows = features[first : first + int(piece.table["windows"].sum())]
            first += len(rows)
            target = commands.scratch("features", rows.shape, np.float32) if to_host else rows
            engine.copy(commands, piece, target)
            if to_host:
                commands.call(runtime.download, target, rows)
        program = commands.bind(partial(np.empty, dtype=np.uint8))
        images.place_stack(array)
        program.start()
        if images.ranges:
            program.finish()
            if error := next(filter(None, kind.faults(images)), None):
                raise error


def _pixel_bytes(image: Array) -> int:
    """What one image takes on the device, as it is given and once it is packed."""
    height, width, channels = image.shape
    return height * width * (channels * image.dtype.itemsize + _PACKED_BYTES)
