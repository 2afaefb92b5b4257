"""Stopping soon and cleanly on Ctrl-C or SIGTERM.

Python raises `KeyboardInterrupt` only in the main thread, at any line of it, and never inside a long native call. So
other threads `check` between their steps, writes are `held` together, and long native calls run `aside`.
"""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}

_POLL_SECONDS = 0.05

_GRACE_SECONDS = 3
"""For so long after a signal, another does not cut the cleaning up short. `timeout` sends its signal twice."""


class Request:
    """A request to stop. It has no lock, since a signal's handler may make it."""

    made = False


class _Delayed:
    """A request that counts only once the grace is over."""

    def __init__(self, request: "Request | _Delayed") -> None:
        self._request, self._deadline = request, math.inf

    @property
    def made(self) -> bool:
        if self._request.made:
            self._deadline = min(self._deadline, time.monotonic() + _GRACE_SECONDS)
        return time.monotonic() >= self._deadline


class _ThisThread(threading.local):
    requests: tuple[Request | _Delayed, ...] = ()
    holds = 0


_thread = _ThisThread()


def check() -> None:
    """Stop here, if this thread's work is no longer wanted."""
    for request in _thread.requests:
        if request.made:
            raise KeyboardInterrupt


def initializer(request: Request) -> Callable[[], None]:
    """A function that makes a pool's thread stop on `request`, and whenever this thread does."""
    requests = (*_thread.requests, request)
    return lambda: setattr(_thread, "requests", requests)


class Promise(Generic[Result]):
    """A result from another thread. A `Future` locks in Python code, where Ctrl-C can leave its lock held for ever."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []
        self._unfulfilled = threading.Lock()
        self._unfulfilled.acquire()

    def fulfil(self, function: Callable[..., Result], *arguments: Any) -> None:
        try:
            self._value = function(*arguments)
        except BaseException as error:
            self._errors.append(error)
        finally:
            self._unfulfilled.release()

    @property
    def is_fulfilled(self) -> bool:
        return not self._unfulfilled.locked()

    def result(self) -> Result:
        """It can be taken once. One long wait would not notice a request, nor Ctrl-C on Windows."""
        while not self._unfulfilled.acquire(timeout=_POLL_SECONDS):
            check()
        if self._errors:
            raise self._errors.pop()  # an error that stayed here would be in a cycle with its traceback
        return self._value


def aside(function: Callable[[], Result]) -> Result:
    """Call a function that cannot be interrupted, or must not be. After a stop it goes on alone, on its own thread."""
    promise: Promise[Result] = Promise()
    threading.Thread(target=promise.fulfil, args=[function], name="gpuhog-aside", daemon=True).start()
    return promise.result()


@contextmanager
def held() -> Iterator[None]:
    """Inside `on_signals`, a signal takes effect only once this block is done."""
    is_cleaning_up = any(request.made for request in _thread.requests)
    _thread.holds += 1
    try:
        yield
    finally:
        _thread.holds -= 1
    if not is_cleaning_up and not _thread.holds:  # an outer block must finish too
        check()


@contextmanager
def draining(work: Callable[[Iterator[Item]], Iterator[Result]], items: Iterator[Item]) -> Iterator[Iterator[Result]]:
    """The results of `work`, which reads ahead in items that will not come again.

    Inside `on_signals`, a signal only ends the items. Those that were read have the grace to give their results.
    """
    requests = _thread.requests

    def is_stopped() -> bool:
        return any(request.made for request in requests)

    def read() -> Item | None:
        item = None if is_stopped() else next(items, None)
        return None if is_stopped() else item  # a decoder may have swallowed the signal, and given half a frame

    def until_stopped() -> Iterator[Item]:
        with suppress(KeyboardInterrupt):
            while (item := _with_holds(0, read)) is not None:
                yield item

    results = work(until_stopped())
    try:
        _thread.requests = tuple(map(_Delayed, requests))
        yield iter(lambda: _with_holds(1, lambda: next(results, None)), None)
    finally:
        _thread.requests = requests


def _with_holds(holds: int, function: Callable[[], Result]) -> Result:
    """Not a context manager, since a signal could come between the block's end and the manager's."""
    before, _thread.holds = _thread.holds, holds
    try:
        return function()
    finally:
        _thread.holds = before


@contextmanager
def on_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM both unwind the block, and then do what they always do. A program's own handlers stay."""
    is_main = threading.current_thread() is threading.main_thread()
    free = [number for number, default in _DEFAULT_HANDLERS.items() if is_main and signal.getsignal(number) is default]
    if not free:
        yield
        return
    request, first_arrivals = Request(), dict[int, float]()

    def handle(number: int, _: object) -> None:
        is_first, request.made = not request.made, True
        first_arrivals.setdefault(number, time.monotonic())
        is_overdue = time.monotonic() - min(first_arrivals.values()) > _GRACE_SECONDS
        if is_overdue or (is_first and not _thread.holds):
            raise KeyboardInterrupt

    def report_unless_a_stop(unraisable: Any, report: Callable[[Any], object] = sys.unraisablehook) -> None:
        """A finaliser cannot pass the signal on, but the next `check` will."""
        if not (request.made and unraisable.exc_type is KeyboardInterrupt):
            report(unraisable)

    try:
        with ExitStack() as restoring:
            restoring.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            sys.unraisablehook = report_unless_a_stop
            restoring.callback(setattr, _thread, "requests", _thread.requests)
            _thread.requests += (request,)
            for number in free:
                restoring.callback(signal.signal, number, _DEFAULT_HANDLERS[number])
                signal.signal(number, handle)
            yield
    except Exception as error:
        if request.made and not isinstance(error, OSError):  # native code and imports turn it into errors of any type
            raise KeyboardInterrupt from error
        raise
    finally:
        if signal.SIGTERM in first_arrivals:
            signal.raise_signal(signal.SIGTERM)
