"""Threads for kernels that release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import NamedTuple, TypeVar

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
        waiting, stop = enumerate(tasks), stopping.Request()
        heed_stop = stopping.initializer(stop)

        def work() -> None:
            for n, task in waiting:
                stopping.check()
                results[n] = function(task)

        def help_out() -> None:
            heed_stop()
            work()

        executor, helpers = _executor(self.threads, os.getpid()), []
        try:
            for _ in range(min(self.threads, len(tasks)) - 1):
                helpers.append(executor.submit(help_out))
            work()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException:
            stop.made = True
            wait([helper for helper in helpers if not helper.cancel()])
            raise
        return [results[n] for n in range(len(tasks))]


@cache
def _executor(threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="gpuhog")
