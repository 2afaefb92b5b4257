"""The threads and GPUs that share the pieces of one image."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import cycle
from typing import NamedTuple, TypeVar

from gpuhog import stopping
from gpuhog.backends import Backend, choose, shared
from gpuhog.backends.reference import ReferenceBackend
from gpuhog.streaming import Hardware, Progress, ordered_map, silent

Item = TypeVar("Item")
Result = TypeVar("Result")


class Team(NamedTuple):
    hardware: Hardware
    progress: Progress = silent

    @property
    def host(self) -> ReferenceBackend:
        """The back end of each thread, for the steps that run in main memory."""
        is_on_gpu = self.hardware.backends[0].device.runtime is not None
        host = choose("auto", 1, pixels=0) if is_on_gpu else shared(self.hardware.backends[0], self.hardware.threads)
        assert isinstance(host, ReferenceBackend)
        return host

    def map(self, step: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The results in order, while progress is told."""
        return self._told(step, work, items, self.hardware.threads)

    def run(self, step: str, work: Callable[..., None], arguments: Sequence[tuple]) -> None:
        deque(self.map(step, lambda each: work(*each), arguments), maxlen=0)

    def map_on_devices(
        self, step: str, work: Callable[[Item, Backend], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        backends = self.hardware.backends
        threads = max(self.hardware.threads, backends[0].device.concurrency * len(backends))
        tasks = list(zip(items, cycle(shared(backend, min(threads, len(items))) for backend in backends)))
        return self._told(step, lambda task: work(*task), tasks, threads)

    def _told(self, step: str, work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
        self.progress(step, 0, len(items))
        with closing(ordered_map(work, items, threads)) as results:
            for done, result in enumerate(results, 1):
                stopping.check()
                self.progress(step, done, len(items))
                yield result
