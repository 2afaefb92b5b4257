"""One GPU's memory and streams: callers' arrays, the room that a job may take, and batches kept for the next images."""

import math
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpuhog.backends.arrays import Array, gpu_of, is_tensor, shareable
from gpuhog.backends.cuda import pinned
from gpuhog.backends.cuda.runtime import DeviceArray, Mark, Runtime
from gpuhog.backends.cuda.transfers import FEW_BYTES, Channel, Ring, in_memory_order
from gpuhog.errors import DeviceError, DeviceMemoryError

Result = TypeVar("Result")

_MOST_BYTES = 2 << 30
"""More scratch memory gains nothing, and with this much every packed pixel has a 32-bit index."""

_FEWEST_BYTES = 1 << 16
_BYTES_PER_PIXEL = 128
"""A 1080p frame's pyramid has 100 bytes of blocks for each pixel at the finest usual cells."""

_LANES = 4
"""Two threads feed a GPU, and a batch may take turns with another model's or another size's."""


_SHELVED, _SHELVED_BYTES = 32, 1 << 30
"""Each channel of the ring has a description for its whole chunks, and one for a last chunk."""


@dataclass(eq=False)
class Lane(Channel):
    """What one batch has to itself: a stream, pinned memory, and the batch that ran last."""

    key: object = None  # what that batch was written down for
    batch: Any = None

    def forget(self) -> None:
        self.key = self.batch = None


class Shelf:
    """Work that is written down, with its `nbytes` of memory. Whoever takes some has it alone until it is put back."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Any] = {}  # the least recently used first
        self._lock = threading.Lock()

    def take(self, key: Hashable) -> Any:
        with self._lock:
            return self._items.pop(key, None)

    def put(self, key: Hashable, item: Any) -> None:
        with self._lock:
            self._items[key] = item
            while len(self._items) > _SHELVED or sum(each.nbytes for each in self._items.values()) > _SHELVED_BYTES:
                del self._items[next(iter(self._items))]

    def clear(self) -> None:
        with self._lock:
            self._items.clear()


class Gpu:
    threads = 1
    batch_images = 32
    concurrency = 2  # one thread's kernels run while another prepares its batch

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self._most_bytes = runtime, _MOST_BYTES
        self.ring, self.shelf = Ring(runtime), Shelf()
        self._idle: list[Lane] = []  # the least recently used first
        self._lanes = 0
        self._lock, self._turns = threading.Lock(), threading.Semaphore(_LANES)  # so a lane is always free

    @property
    def batch_pixels(self) -> int:
        """Eight 1080p frames, unless memory has run out of late."""
        return self._most_bytes // _BYTES_PER_PIXEL

    def serving(self, array: Any) -> AbstractContextManager[Any]:
        is_torchs = is_tensor(array) and gpu_of(array) == self.runtime.number
        return self._serving_torch() if is_torchs else self.runtime.active()

    @contextmanager
    def _serving_torch(self) -> Iterator[None]:
        """PyTorch has a current stream and a current GPU of its own, and shares only the tensors of that GPU."""
        cuda = sys.modules["torch"].cuda
        with cuda.device(self.runtime.number), self.runtime.active(cuda.current_stream().cuda_stream):
            yield

    def mark(self, array: Array) -> Mark | None:
        return None if isinstance(array, np.ndarray) else self.runtime.mark()

    def follow(self, mark: Mark | None) -> None:
        if mark is not None:
            self.runtime.follow(mark)

    def adopt(self, array: Any) -> Array:
        if (gpu := gpu_of(array)) is None:
            return np.asarray(shareable(array))
        if gpu != self.runtime.number:
            raise DeviceError(f'the image is on GPU {gpu}, not GPU {self.runtime.number}: use device="cuda:{gpu}"')
        return array if isinstance(array, self.runtime.array_type) else self.runtime.share(shareable(array))

    def to_host(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        with self.runtime.active():
            if array.nbytes < FEW_BYTES or not array.flags.c_contiguous:
                return self.runtime.download(array)
            self.ring.download(array, copy := np.empty(array.shape, array.dtype))
            return copy

    def to_device(self, array: Array) -> DeviceArray:
        with self.runtime.active():
            return self.ring.upload(array) if isinstance(array, np.ndarray) else array

    def spare_bytes(self) -> int:
        with self.runtime.active():
            return self.runtime.free_bytes() // 2

    def empty_image(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if (size := math.prod(shape) * dtype.itemsize) < FEW_BYTES:
            return np.empty(shape, dtype)
        with self.runtime.active():
            return pinned.POOL.take(self.runtime, size).view(dtype).reshape(shape)

    def copy(self, image: Array) -> Array:
        if not isinstance(image, np.ndarray):
            return image.copy()
        ordered, restore = in_memory_order(image)
        copy = self.empty_image(ordered.shape, ordered.dtype)
        copy[...] = ordered
        return restore(copy)

    def budget(self) -> int:
        """The bytes that a new batch may take. Other threads need theirs too, and idle batches yield to it."""
        if (room := self.runtime.free_bytes() // 3) < self._most_bytes:
            self._forget_batches()
            room = self.runtime.free_bytes() // 3
        return min(room, self._most_bytes)

    def release_memory(self) -> None:
        """Give all that lies idle back to the driver, so that other libraries can have it."""
        with self.runtime.active():
            self._forget_batches()
            pinned.POOL.release()
            self.runtime.return_memory()

    def _forget_batches(self) -> None:
        self.shelf.clear()
        with self._lock:
            for lane in self._idle:
                lane.forget()

    @contextmanager
    def lane(self, key: object, marks: set[Mark | None]) -> Iterator[Lane]:
        """A lane as the current stream, behind those marks. None stands for all that the caller's stream has queued.

        It has the batch for `key` if an idle one does, and otherwise none.
        """
        runtime = self.runtime
        with runtime.active():
            awaited = [runtime.mark() if mark is None else mark for mark in marks]
            lane = self._take(key)
            with runtime.active(lane.stream):
                try:
                    for mark in awaited:
                        runtime.follow(mark)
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
