"""One GPU's memory and streams: callers' arrays, the room that a job may take, and batches kept for the next images."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gpuhog.backends.arrays import Array, gpu_of, shareable, stream_of
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.errors import DeviceError, DeviceMemoryError

Result = TypeVar("Result")

_MOST_BYTES = 2 << 30
"""More scratch memory gains nothing, and with this much every packed pixel has a 32-bit index."""

_FEWEST_BYTES = 1 << 16
_BYTES_PER_PIXEL = 128
"""A 1080p frame's pyramid has 100 bytes of blocks for each pixel at the finest usual cells."""

_MOST_PINNED = 1 << 28
"""Pinned memory is taken from the whole machine, so a batch of huge images goes through ordinary memory."""

_LANES = 4
"""Two threads feed a GPU, and a batch may take turns with another model's or another size's."""


@dataclass(eq=False)
class Lane:
    """What one batch has to itself: a stream, pinned memory, and the batch that ran last."""

    runtime: Runtime
    stream: int
    key: object = None  # what that batch was written down for
    batch: Any = None
    _pinned: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))

    def staging(self, size: int) -> np.ndarray:
        if size > _MOST_PINNED:
            return np.empty(size, np.uint8)
        if size > len(self._pinned):
            self._pinned = self.runtime.pinned(1 << size.bit_length())
        return self._pinned

    def forget(self) -> None:
        self.key = self.batch = None


class Gpu:
    threads = 1
    batch_images = 32
    concurrency = 2  # one thread's kernels run while another prepares its batch

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self._most_bytes = runtime, _MOST_BYTES
        self._idle: list[Lane] = []  # the least recently used first
        self._lanes = 0
        self._lock, self._turns = threading.Lock(), threading.Semaphore(_LANES)  # so a lane is always free

    @property
    def batch_pixels(self) -> int:
        """Eight 1080p frames, unless memory has run out of late."""
        return self._most_bytes // _BYTES_PER_PIXEL

    def serving(self, array: Any, stream: int | None = None) -> AbstractContextManager[Any]:
        return self.runtime.active(stream_of(array) if stream is None else stream)

    def stream(self) -> int:
        return self.runtime.stream()

    def adopt(self, array: Any) -> Array:
        if (gpu := gpu_of(array)) is None:
            return np.asarray(shareable(array))
        if gpu != self.runtime.number:
            raise DeviceError(f'the image is on GPU {gpu}, not GPU {self.runtime.number}: use device="cuda:{gpu}"')
        return array if isinstance(array, self.runtime.array_type) else self.runtime.share(shareable(array))

    def to_host(self, array: Array) -> np.ndarray:
        with self.runtime.active():
            return array if isinstance(array, np.ndarray) else self.runtime.download(array)

    def to_device(self, array: Array) -> DeviceArray:
        with self.runtime.active():
            return self.runtime.upload(np.ascontiguousarray(array)) if isinstance(array, np.ndarray) else array

    def budget(self) -> int:
        """The bytes that a new batch may take. Other threads need theirs too, and idle batches yield to it."""
        if (room := self.runtime.free_bytes() // 3) < self._most_bytes:
            self.release_memory()
            room = self.runtime.free_bytes() // 3
        return min(room, self._most_bytes)

    def release_memory(self) -> None:
        with self._lock:
            for lane in self._idle:
                lane.forget()

    @contextmanager
    def lane(self, key: object, streams: set[int | None]) -> Iterator[Lane]:
        """A lane as the current stream, behind what those streams have queued. None stands for the caller's.

        It has the batch for `key` if an idle one does, and otherwise none.
        """
        runtime = self.runtime
        with runtime.active():
            lane, own = self._take(key), runtime.stream()
            with runtime.active(lane.stream):
                try:
                    for stream in streams:
                        runtime.follow(own if stream is None else stream)
                    yield lane
                except BaseException:
                    runtime.wait()  # queued work may still read the lane's pinned memory
                    lane.forget()
                    raise
                finally:
                    with self._lock:
                        self._idle.append(lane)

    def _take(self, key: object) -> Lane:
        with self._lock:
            for lane in self._idle:
                if lane.key == key:
                    self._idle.remove(lane)
                    return lane
            if self._lanes == _LANES:
                lane = self._idle.pop(0)
                lane.forget()
                return lane
            lane = Lane(self.runtime, self.runtime.new_stream())
            self._lanes += 1
            return lane

    def within_memory(self, work: Callable[[], Result]) -> Result:
        """Other programs can take memory that was free a moment ago. Work is then done again in smaller pieces."""
        with self._turns:
            while True:
                try:
                    result = work()
                except MemoryError as error:
                    self.release_memory()
                    if self._most_bytes <= _FEWEST_BYTES:
                        self._most_bytes = _MOST_BYTES // 64
                        message = f'{self.runtime.name} is out of memory ({error}): free some, or use device="cpu"'
                        raise DeviceMemoryError(message) from None
                    self._most_bytes //= 4
                else:
                    self._most_bytes = min(self._most_bytes * 9 // 8, _MOST_BYTES)
                    return result
