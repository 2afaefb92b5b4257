"""Pinned main memory for the images that wait for a GPU. It is taken from the whole machine, so it has a limit."""

import threading
import weakref
from collections import defaultdict
from typing import Any, Literal

import numpy as np

from gpuhog.backends.cuda.runtime import Runtime

_MOST_BYTES = 1 << 30

_lent: set[int] = set()
"""The identities of the arrays that `PinnedPool.take` gave, while they last."""


class PinnedPool:
    """Pinning is slow, so blocks are used again. Their sizes are powers of two, and idle ones count to the limit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by size
        self._bytes = 0

    def take(self, runtime: Runtime, size: int) -> np.ndarray:
        """So many bytes, which are ordinary ones past the limit. Call it with the GPU current."""
        with self._lock:
            block_size = 1 << (size - 1).bit_length()
            idle = self._idle[block_size]
            block = idle.pop() if idle else self._new_block(runtime, block_size)
        if block is None:
            return np.empty(size, np.uint8)
        # Through a memoryview, so that views have this array as their base, and not the block.
        memory = np.frombuffer(block.data, np.uint8, size)
        _lent.add(id(memory))
        weakref.finalize(memory, _give_back, id(memory), block, idle)
        return memory

    def release(self) -> None:
        """Free the idle blocks. Call it with the GPU current."""
        with self._lock:
            self._shrink_to(0)

    def _new_block(self, runtime: Runtime, size: int) -> np.ndarray | None:
        if size > _MOST_BYTES:
            return None
        self._shrink_to(_MOST_BYTES - size)
        if self._bytes + size > _MOST_BYTES:
            return None
        block = runtime.pinned(size)
        self._bytes += size
        return block

    def _shrink_to(self, most: int) -> None:
        for idle in self._idle.values():
            while idle and self._bytes > most:
                self._bytes -= idle.pop().nbytes


POOL = PinnedPool()
"""One for all GPUs, since each can read what another has pinned."""


def _give_back(identity: int, block: np.ndarray, idle: list[np.ndarray]) -> None:
    """It takes no lock, since the garbage collector may call it in a thread that holds one."""
    _lent.remove(identity)
    idle.append(block)


def home_of(image: Any) -> Literal["device", "pinned", "pageable"]:
    if not isinstance(image, np.ndarray):
        return "device"
    return "pinned" if id(image.base) in _lent else "pageable"
