"""A GPU whose kernels and copies cost nothing, but whose results are real. It needs the tests' emulator."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np

from gpuhog.backends.cuda import runtime
from gpuhog.backends.cuda.batches import Batch
from gpuhog.backends.cuda.commands import Program
from tests.emulator.runtime import DeviceArray, EmulatedRuntime


class ReplayRuntime(EmulatedRuntime):
    """The emulator, until `replaying`. From then on it only counts, and gives every image the last one's results."""

    def __init__(self) -> None:
        super().__init__(capacity=80 << 30)
        self.is_replaying, self.counts = False, Counter[str]()
        self._emulated: list[np.ndarray] = []  # what came back for the last single frame
        self._downloads: dict[int, np.ndarray] = {}  # by the identity of their targets

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Behind device="cuda"."""
        run, start = Batch.run, Program.start

        def counting(program: Program, *given: Any) -> None:
            self.counts["batches"] += 1
            start(program, *given)

        def noting(batch: Batch, jobs: Any) -> bool:
            if self.is_replaying and not hasattr(batch, "replayed"):
                self._prepare_download(batch)
            had_room = run(batch, jobs)
            if not self.is_replaying:
                self._emulated = [buffer.host.copy() for buffer in batch.commands.returned]
            return had_room

        with (
            patch.object(runtime, "open_runtime", lambda number: self),
            patch.object(Batch, "run", noting),
            patch.object(Program, "start", counting),
        ):
            yield

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        self.is_replaying = True
        try:
            yield
        finally:
            self.is_replaying = False

    def _prepare_download(self, batch: Any) -> None:
        """Emulating a frame takes seconds, so a batch of equal frames gets one frame's results in each row."""
        for buffer, values in zip(batch.commands.returned, self._emulated, strict=True):
            buffer.host[...] = values
        target = batch.program.download[0]
        self._downloads[id(target)], batch.replayed = target.copy(), True

    def empty(self, shape: tuple[int, ...], dtype: type) -> DeviceArray:
        return DeviceArray(np.empty(shape, dtype), self) if self.is_replaying else super().empty(shape, dtype)

    def mark(self) -> object:
        return object() if self.is_replaying else super().mark()

    def follow(self, mark: object) -> None:
        if not self.is_replaying:
            super().follow(mark)

    def copy_in(self, target: DeviceArray, source: np.ndarray) -> None:
        self.counts["uploads"] += 1
        if not self.is_replaying:
            super().copy_in(target, source)

    def copy_out(self, target: np.ndarray, source: DeviceArray) -> None:
        self.counts["downloads"] += 1
        if self.is_replaying:
            target[:] = self._downloads.get(id(target), 0)  # a description gets only flags, none of them raised
        else:
            super().copy_out(target, source)

    def wait(self) -> None:
        self.counts["waits"] += 1
        if not self.is_replaying:
            super().wait()

    def compile(self, source: str, name: str) -> Any:
        emulate = super().compile(source, name)

        def launch(grid: tuple[int], block: tuple[int], arguments: Any) -> None:
            self.counts["launches"] += 1
            if not self.is_replaying:
                emulate(grid, block, arguments)

        return launch
