"""Detection on the workers of a Dask cluster, which must see the files under the same absolute paths."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuhog.backends import choose_all, worker_device
from gpuhog.batch.files import Outcome, Reading, Source, detect_sources
from gpuhog.detection import Detector
from gpuhog.errors import optional
from gpuhog.io import video
from gpuhog.streaming import Hardware, batches

WORKERS_DIED = "every worker that read this file died"

_FILES_PER_TASK = 16


def connect(address: str) -> Any:
    try:
        return optional("distributed", "cluster").Client(address, timeout=10, set_as_default=False)
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {address}: start one with `dask scheduler`") from error


def detect_on_cluster(
    client: Any, detector: Detector, sources: Iterable[Source], reading: Reading
) -> Iterator[Outcome]:
    """Dask repeats the tasks of a worker that dies. A file that kills every worker it meets gets an error record."""
    distributed = optional("distributed", "cluster")
    # As a task and not as scattered data, so that the scheduler can make it again if all who hold it die.
    job = client.submit(pickle.loads, pickle.dumps((detector, reading)), pure=False)
    workers = client.nthreads()

    def submit(some: list[Source]) -> tuple[list[Source], Any]:
        task = pickle.dumps((some, str(Path.cwd()), sorted(workers)))  # Dask would search plain lists for its keys
        return some, client.submit(_detect, job, task, pure=False)

    def collect(some: list[Source], future: Any) -> list[Outcome]:
        try:
            return future.result()
        except distributed.KilledWorker:
            if len(some) > 1:
                return [outcome for source in some for outcome in collect(*submit([source]))]
            return [Outcome({"source": some[0].name, "error": WORKERS_DIED}, {})]

    pending: deque[tuple[list[Source], Any]] = deque()
    tasks = batches(sources, lambda source: video.has_suffix(source.name), lambda: 1, _FILES_PER_TASK)
    for number, some in enumerate(tasks, 1):
        pending.append(submit(some))
        if number % 16 == 0:  # workers come and go
            workers = client.nthreads()
        while len(pending) > 3 * max(sum(workers.values()), 1):
            yield from collect(*pending.popleft())
    while pending:
        yield from collect(*pending.popleft())


def _detect(job: tuple[Detector, Reading], task: bytes) -> list[Outcome]:
    """On a worker. Those of one machine share out its GPUs in the order of their addresses."""
    (detector, reading), (sources, folder, workers) = job, pickle.loads(task)
    own = optional("distributed", "cluster").get_worker().address
    neighbours = sorted({own, *(each for each in workers if urlsplit(each).hostname == urlsplit(own).hostname)})
    threads = detector.threads or 1
    hardware = Hardware(choose_all(worker_device(detector.device, neighbours.index(own)), threads), threads)

    return list(detect_sources(detector.model, hardware, sources, reading, folder))
