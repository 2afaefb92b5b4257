"""Work for a GPU, written down before any of it is queued, so that it needs one upload and can be run again.

Buffers get their memory only when all of them are known. All but scratch lie in one block, which has a twin in main
memory:

    tables | inputs | counters | outputs

A run uploads up to the end of the counters, leaving out the tables once they are there. It downloads from the
counters on.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.cuda.runtime import DeviceArray, Runtime

_ALIGNMENT = 16
"""The widest load of any kernel."""


@dataclass(eq=False)
class Buffer:
    """An array that will exist on the device. There, an array of structs is plain bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    array: DeviceArray = None
    host: Any = None  # its twin in main memory
    is_given: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class Commands:
    runtime: Runtime
    _tables: list[Buffer] = field(default_factory=list)
    _inputs: list[Buffer] = field(default_factory=list)
    _counters: list[Buffer] = field(default_factory=list)
    _outputs: list[Buffer] = field(default_factory=list)
    _scratch: dict[str, list[Buffer]] = field(default_factory=dict)
    _calls: list[tuple[Callable[..., object], tuple[Any, ...]]] = field(default_factory=list)

    @property
    def returned(self) -> list[Buffer]:
        """The buffers that a run downloads."""
        return self._counters + self._outputs

    def table(self, values: np.ndarray) -> Buffer:
        """The same for every run."""
        return _added(self._tables, Buffer(values.shape, values.dtype, host=values))

    def input(self, shape: tuple[int, ...], dtype: Any, values: np.ndarray | None = None) -> Buffer:
        """The caller writes to its `host` before a run. What it leaves alone keeps its value."""
        return _added(self._inputs, Buffer(shape, np.dtype(dtype), host=values))

    def counters(self, count: int) -> Buffer:
        """Integers that start each run at 0, and come back with the outputs."""
        return _added(self._counters, Buffer((count,), np.dtype(np.int32)))

    def output(self, shape: tuple[int, ...], dtype: Any) -> Buffer:
        return _added(self._outputs, Buffer(shape, np.dtype(dtype)))

    def scratch(self, name: str, shape: tuple[int, ...], dtype: Any) -> Buffer:
        """Buffers of one name share their memory, so the earlier one's work must be written down by now."""
        return _added(self._scratch.setdefault(name, []), Buffer(shape, np.dtype(dtype)))

    def given(self, dtype: Any) -> Buffer:
        """An array that each run is given anew. One of floats must be contiguous."""
        return Buffer((), np.dtype(dtype), is_given=True)

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        """The function will get each `Buffer` among the arguments as a device array."""
        self._calls.append((function, arguments))

    def bind(self, staging: Callable[[int], np.ndarray]) -> "Program":
        """Allocate the memory. `staging` gives so many bytes of main memory, for the block's twin."""
        runtime, parts = self.runtime, (self._tables, self._inputs, self._counters, self._outputs)
        _, inputs, counters, outputs, end = accumulate((sum(map(_room, part)) for part in parts), initial=0)
        block, twin, offset = runtime.empty((end,), np.uint8), staging(end)[:end], 0
        for buffer in chain(*parts):
            values, span = buffer.host, slice(offset, offset + buffer.nbytes)
            buffer.array, buffer.host = _typed(block[span], buffer), twin[span].view(buffer.dtype).reshape(buffer.shape)
            if values is not None:
                buffer.host[...] = values
            offset += _room(buffer)
        nbytes = end
        for buffers in self._scratch.values():
            memory = runtime.empty((max(buffer.nbytes for buffer in buffers),), np.uint8)
            nbytes += len(memory)
            for buffer in buffers:
                buffer.array = _typed(memory[: buffer.nbytes], buffer)
        calls = [_Call.bound(function, arguments) for function, arguments in self._calls]
        return Program(
            runtime,
            calls,
            nbytes,
            counters=twin[counters:outputs],
            next_upload=(block[:outputs], twin[:outputs]),
            later_upload=(block[inputs:outputs], twin[inputs:outputs]),
            download=(twin[counters:], block[counters:]),
        )


class _Call(NamedTuple):
    function: Callable[..., object]
    arguments: list[Any]
    takes_given: bool

    @classmethod
    def bound(cls, function: Callable[..., object], arguments: Sequence[Any]) -> "_Call":
        values = [each.array if isinstance(each, Buffer) and not each.is_given else each for each in arguments]
        return cls(function, values, any(isinstance(each, Buffer) for each in values))


@dataclass(eq=False)
class Program:
    """Commands with their memory. The copies are pairs of a target and a source."""

    runtime: Runtime
    calls: Sequence[_Call]
    nbytes: int  # on the device
    counters: np.ndarray
    next_upload: tuple[DeviceArray, np.ndarray]
    later_upload: tuple[DeviceArray, np.ndarray]
    download: tuple[np.ndarray, DeviceArray]

    def start(self, given: Mapping[Buffer, DeviceArray] = MappingProxyType({})) -> None:
        """Queue the upload and the launches."""
        if len(self.next_upload[1]):
            self.counters[:] = 0
            self.runtime.copy_in(*self.next_upload)
            self.next_upload = self.later_upload
        for function, arguments, takes_given in self.calls:
            if takes_given:
                arguments = [given[each] if isinstance(each, Buffer) else each for each in arguments]
            function(*arguments)

    def finish(self) -> None:
        """Wait until the counters and the outputs are in main memory."""
        self.runtime.copy_out(*self.download)
        self.runtime.wait()


def _added(buffers: list[Buffer], buffer: Buffer) -> Buffer:
    buffers.append(buffer)
    return buffer


def _room(buffer: Buffer) -> int:
    return buffer.nbytes + -buffer.nbytes % _ALIGNMENT


def _typed(memory: DeviceArray, buffer: Buffer) -> DeviceArray:
    return memory if buffer.dtype.names or not buffer.nbytes else memory.view(buffer.dtype).reshape(*buffer.shape)
