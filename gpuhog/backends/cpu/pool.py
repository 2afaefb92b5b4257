"""Threads for kernels that release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


class Pool(NamedTuple):
    threads: int

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """The caller is one of the threads, since waking another can take longer than a small task."""
        if self.threads == 1 or len(tasks) == 1:
            return list(map(function, tasks))
        results: dict[int, Result] = {}
        waiting = enumerate(tasks)

        def work() -> None:
            for n, task in waiting:
                results[n] = function(task)

        helpers = [_executor(self.threads, os.getpid()).submit(work) for _ in range(min(self.threads, len(tasks)) - 1)]
        try:
            work()
        finally:
            deque(waiting, maxlen=0)  # after an error or Ctrl-C, no more tasks start
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return [results[n] for n in range(len(tasks))]


@cache
def _executor(threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="gpuhog")
