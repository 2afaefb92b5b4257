"""Bounded, ordered pipelines over iterables of any length."""

import math
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, cycle, filterfalse
from typing import NamedTuple, TypeVar

from gpuhog import stopping
from gpuhog.backends import Array, Backend, choose_all, shared, usable_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], object]
"""Told the name of a step, how many of its items are done, and how many it has."""

_PIXELS_IN_FLIGHT, _PIXELS_PER_THREAD = 1 << 26, 1 << 24
"""Reading ahead stops at the larger: 32 frames of 1080p in all, or 8 for each thread."""

_SECONDS_TO_END = 10
"""How long a pipeline that is dropped waits for its calls. The thread that drops it may itself hold one up."""


def silent(step: str, done: int, total: int) -> None:
    pass


class Hardware(NamedTuple):
    """Who does the work: a back end for each GPU or one for the CPU, and a number of threads."""

    backends: list[Backend]
    threads: int

    @classmethod
    def of(cls, device: str, threads: int | None, array: Array = None, pixels: float = math.inf) -> "Hardware":
        return cls(choose_all(device, threads, array, pixels), usable_threads(threads))

    @property
    def name(self) -> str:
        return ", ".join(backend.name for backend in self.backends)


def pipeline(
    work: Callable[[list[Item], Backend], list[Result]],
    items: Iterable[Item],
    pixels: Callable[[Item], int],
    hardware: Hardware,
    most: int = 8,
    enough: int = 0,
) -> Iterator[Result]:
    """`work` on batches of items, with the results in order. On a CPU, a batch has `most` items at most.

    A batch is full once it has the pixels that keep the device busy, and also `enough` of them.

    Each thread takes a batch all the way, from decoding to results. So the cores go to whichever step needs them,
    and on a GPU one thread's upload overlaps another's kernels. Only if the batches are few do they share a CPU's
    threads within an image.
    """
    device = hardware.backends[0].device
    threads = max(hardware.threads, device.concurrency * len(hardware.backends))
    limit = max(_PIXELS_IN_FLIGHT, threads * _PIXELS_PER_THREAD)
    stream = _Guarded(batches(items, pixels, lambda: max(device.batch_pixels, enough), max(most, device.batch_images)))

    def size(batch: list[Item]) -> int:
        return sum(map(pixels, batch))

    head = next(batches(stream, size, lambda: limit, threads), [])
    backends = cycle([shared(backend, len(head)) for backend in hardware.backends])
    tasks = zip(chain(_drained(head), stream), backends, strict=False)
    for results in ordered_map(lambda task: work(*task), tasks, threads, lambda task: size(task[0]), limit):
        yield from results
    stream.check()


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    size: Callable[[Item], int] = lambda _: 0,
    limit: int = 1,
) -> Generator[Result, None, None]:
    """`map` on threads. It works ahead by two items a thread, and no further than sizes that add up to `limit`.

    Once no more results are wanted, the calls that are under way end at their next `stopping.check`.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[tuple[stopping.Promise[Result], int]] = deque()
    latest = deque[Future[None]](maxlen=2 * threads)
    stop, stream, held = stopping.Request(), _Guarded(items), 0
    pool = ThreadPoolExecutor(threads, "gpuhog-stream", stopping.initializer(stop))
    try:
        for item in stream:
            promise: stopping.Promise[Result] = stopping.Promise()
            with stopping.held():  # or the pool could lose track of a thread that it has started
                latest.append(pool.submit(promise.fulfil, function, item))
            pending.append((promise, size(item)))
            held += pending[-1][1]
            del item, promise
            while pending and (len(pending) >= 2 * threads or held >= limit or pending[0][0].is_fulfilled):
                held -= pending[0][1]
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        stop.made = True
        # The garbage collector closes a generator on any thread and at any line, even under the lock that `join` takes.
        is_dropped = isinstance(sys.exception(), GeneratorExit)
        pool.shutdown(wait=not is_dropped, cancel_futures=True)
        if is_dropped:
            wait(set(filterfalse(Future.cancelled, latest)), _SECONDS_TO_END)
    stream.check()


def batches(
    items: Iterable[Item], size: Callable[[Item], int], enough: Callable[[], int], most: int
) -> Iterator[list[Item]]:
    """Consecutive items, until their sizes add up to `enough()` or there are `most` of them."""
    batch: list[Item] = []
    stream, total = _Guarded(items), 0
    for item in stream:
        batch.append(item)
        total += size(item)
        if total >= enough() or len(batch) == most:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
    stream.check()


class _Guarded(Iterator[Item]):
    """Ends where its items raise an error and keeps that for `check`, so that earlier results still come out."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = iter(items)
        self._error: Exception | None = None

    def __next__(self) -> Item:
        try:
            return next(self._items)
        except StopIteration:
            raise
        except Exception as error:
            self._items, self._error = iter(()), error
            raise StopIteration from None

    def check(self) -> None:
        if self._error:
            raise self._error


def _drained(items: list[Item]) -> Iterator[Item]:
    """The items, without keeping them alive."""
    while items:
        yield items.pop(0)
