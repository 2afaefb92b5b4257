"""Between main memory and a GPU, through pinned buffers.

One core copies to or from a pinned buffer several times more slowly than the link does. So a large array goes in
chunks, each on a thread, a stream and a buffer of its own: while one chunk is being copied, others are on the link or
in the kernels.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from queue import LifoQueue
from typing import Any

import numpy as np

from gpuhog.backends.cuda.runtime import DeviceArray, Mark, Runtime

CHUNK_BYTES = 8 << 20
"""A core copies this much in a millisecond or so, against a tenth of that for the Python round it."""

FEW_BYTES = 1 << 18
"""The driver's own staging is quicker for less than this."""

_MOST_CHANNELS = 8
"""So many cores copy about as fast as PCIe 5 does."""

_MOST_STAGED = 1 << 28
"""Pinned memory is taken from the whole machine. This bounds one channel's."""


@dataclass(eq=False)
class Channel:
    """A stream, with pinned memory that only its work uses."""

    runtime: Runtime
    stream: int
    _pinned: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))

    def staging(self, size: int) -> np.ndarray:
        """At least so many bytes."""
        if size > _MOST_STAGED:
            return np.empty(size, np.uint8)
        if size > len(self._pinned):
            self._pinned = self.runtime.pinned(1 << (size - 1).bit_length())
        return self._pinned

    def send(self, target: DeviceArray, source: np.ndarray) -> None:
        staged = self._like(source)
        staged[...] = source
        self.runtime.copy_in(target, staged)

    def fetch(self, target: np.ndarray, source: DeviceArray) -> None:
        staged = self._like(target)
        self.runtime.copy_out(staged, source)
        self.runtime.wait()
        target[...] = staged

    def _like(self, array: np.ndarray) -> np.ndarray:
        return self.staging(max(array.nbytes, CHUNK_BYTES))[: array.nbytes].view(array.dtype).reshape(array.shape)


class Ring:
    """Its methods are called with the GPU current, and return when their work is complete."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.size = runtime, min(max(os.cpu_count() or 1, 2), _MOST_CHANNELS)
        self._threads = ThreadPoolExecutor(self.size, thread_name_prefix="gpuhog-copy")
        self._idle: LifoQueue[Channel | None] = LifoQueue()  # None stands for a channel that is yet to be made
        for _ in range(self.size):
            self._idle.put(None)

    def in_chunks(self, work: Callable[[Channel, slice], object], items: int, step: int) -> None:
        """`work` on each run of `step` items, on its channel's stream, behind what the current stream has queued."""
        caller, runs = self.runtime.mark(), [slice(first, first + step) for first in range(0, items, step)]
        if len(runs) == 1:
            self._on_a_channel(work, runs[0], caller)
            return
        tasks = [self._threads.submit(self._on_a_channel, work, run, caller) for run in runs]
        try:
            for task in tasks:
                task.result()
        finally:
            wait([task for task in tasks if not task.cancel()])

    def upload(self, array: np.ndarray) -> DeviceArray:
        if array.nbytes < FEW_BYTES:
            return self.runtime.upload(np.ascontiguousarray(array))
        result = target = self.runtime.empty(array.shape, array.dtype.type)
        if array.flags.c_contiguous:
            array, target = array.reshape(-1), target.reshape(-1)
        while array.ndim > 1 and len(array) == 1:
            array, target = array[0], target[0]
        self.in_chunks(lambda channel, run: channel.send(target[run], array[run]), len(array), _rows_a_chunk(array))
        return result

    def download(self, array: DeviceArray, out: np.ndarray) -> None:
        """Both are contiguous."""
        source, target = array.reshape(-1), out.reshape(-1)
        self.in_chunks(lambda channel, run: channel.fetch(target[run], source[run]), len(target), _rows_a_chunk(target))

    def _on_a_channel(self, work: Callable[[Channel, slice], object], run: slice, caller: Mark) -> None:
        runtime, channel = self.runtime, self._idle.get()
        try:
            if channel is None:
                with runtime.active():
                    channel = Channel(runtime, runtime.new_stream())
            with runtime.active(channel.stream):
                runtime.follow(caller)
                try:
                    work(channel, run)
                finally:
                    runtime.wait()  # queued work may still read the channel's pinned memory
        finally:
            self._idle.put(channel)


def in_memory_order(array: np.ndarray) -> tuple[np.ndarray, Callable[[Any], Any]]:
    """A view whose axes run as the memory does, and the way back for a copy of that view, here or on a GPU.

    The kernels take any strides, and a core takes ten times as long to reorder planes or BGR as to copy them.
    """
    if array.flags.c_contiguous:
        return array, lambda copy: copy
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    back = sorted(range(array.ndim), key=axes.__getitem__)
    return array[flips].transpose(axes), lambda copy: copy.transpose(*back)[flips]


def _rows_a_chunk(array: np.ndarray) -> int:
    return max(CHUNK_BYTES * len(array) // array.nbytes, 1)
