"""Threads for work that releases the GIL.

A `ThreadPoolExecutor` takes its locks in Python code, where Ctrl-C can leave one held, and so hang the next call.
The locks and the queue here are native.
"""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from gpuhog import stopping

Task = TypeVar("Task")
Result = TypeVar("Result")


class Pool(NamedTuple):
    threads: int

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        if self.threads > 1 and len(tasks) > 1:
            return self._share(function, tasks)
        results = []
        for task in tasks:
            stopping.check()
            results.append(function(task))
        return results

    def _share(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """The caller is one of the threads, since waking another can take longer than a small task."""
        results: dict[int, Result] = {}
        errors: list[BaseException] = []
        waiting, stop = enumerate(tasks), stopping.Request()
        heed_stop = stopping.initializer(stop)

        def work() -> None:
            for n, task in waiting:
                stopping.check()
                results[n] = function(task)

        def help_out(turn: Any) -> None:
            if turn.acquire(blocking=False):
                try:
                    heed_stop()
                    work()
                except BaseException as error:
                    errors.append(error)
                finally:
                    turn.release()

        def end_turns() -> None:
            """This waits for the helpers that have begun, and keeps the others from beginning."""
            for turn in turns:
                turn.acquire()

        helpers = _helpers(self.threads - 1, os.getpid())
        turns = [threading.RLock() for _ in range(min(self.threads, len(tasks)) - 1)]
        try:
            for turn in turns:
                helpers.put(partial(help_out, turn))
            work()
            end_turns()
        except BaseException:
            stop.made = True
            end_turns()
            raise
        if errors:
            raise errors.pop(0)
        return [results[n] for n in range(len(tasks))]


@cache
def _helpers(count: int, process: int) -> SimpleQueue[Callable[[], None]]:
    """The queue of so many threads. Each process has its own, since a forked child has none of its parent's threads."""
    calls = SimpleQueue[Callable[[], None]]()

    def serve() -> None:
        while True:
            calls.get()()

    for number in range(count):
        threading.Thread(target=serve, name=f"gpuhog-helper-{number}", daemon=True).start()
    return calls
