"""The `cuda` back end: the host side of the kernels in kernels/."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.common.preparing import IN_NUMPY
from gpuhog.backends.cuda.batches import Room, ScanBatch, SearchBatch
from gpuhog.backends.cuda.chain import chain_pixels
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.describing import Describer
from gpuhog.backends.cuda.device import Gpu
from gpuhog.backends.cuda.engine import EngineType
from gpuhog.backends.cuda.felzenszwalb import FelzenszwalbEngine
from gpuhog.backends.cuda.images import device_bytes
from gpuhog.backends.cuda.kinds import Kind
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.pinned import home_of
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.skimage import SkimageEngine
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import DEFAULT_RULE, NO_HITS, Hits, Job, PixelRule
from gpuhog.backends.query import Found, Query
from gpuhog.geometry import Plan

ENGINES: Mapping[str, EngineType] = {
    "dalal_triggs": DalalTriggsEngine,
    "felzenszwalb": FelzenszwalbEngine,
    "skimage": SkimageEngine,
}


class CudaBackend:
    preparer = IN_NUMPY

    def __init__(self, runtime: Runtime, engines: Mapping[str, EngineType] = ENGINES) -> None:
        self.name, self.device, self._library = runtime.name, Gpu(runtime), Library(runtime, engines)
        self._describer = Describer(self.device, self._library)
        self._rooms: WeakKeyDictionary[Layer | Query, Room] = WeakKeyDictionary()

    def describe(self, images: Array, plan: Plan, rule: PixelRule = DEFAULT_RULE) -> Array:
        work = self._describer.in_main_memory if isinstance(images, np.ndarray) else self._describer.on_device
        with self.device.runtime.active():
            return self.device.within_memory(partial(work, images, plan, rule))

    def scan(self, jobs: Sequence[Job], templates: Layer, threshold: float) -> list[Hits]:
        room = self._rooms.setdefault(templates, Room())
        results = self._by_kind(jobs, ScanBatch, (templates, threshold), room, lambda: NO_HITS)
        if errors := [result for result in results if isinstance(result, ValueError)]:
            raise errors[0]
        return results

    def search(self, jobs: Sequence[Job], query: Query) -> list[Found | ValueError]:
        return self._by_kind(jobs, SearchBatch, query, self._rooms.setdefault(query, Room()), Found.nothing)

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
        key = goal, kind, [(job.plan, job.image.shape[2], home_of(job.image)) for job in jobs]
        marks = {job.ready for job in jobs if not isinstance(job.image, np.ndarray)}
        with self.device.lane(key, marks) as lane:
            while lane.batch is None or not lane.batch.run(jobs):
                lane.forget()
                budget = self.device.budget()
                pixels = sum(device_bytes(job.image) + 4 * chain_pixels(job.plan) for job in jobs)
                if len(jobs) > 1 and pixels > budget // 2:
                    return None
                limit = max(budget - pixels, budget // 2)
                lane.key, lane.batch = key, batch_type(self._library, jobs, kind, room, limit, goal)
                lane.batch.bind(lane)
            return lane.batch.results()
