"""Detection on the workers of a Dask cluster, which must see the files under the same absolute paths."""

import os
import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuhog.backends import choose_all, worker_device
from gpuhog.batch.detecting import detect_sources
from gpuhog.batch.files import Outcome, Reading, Source
from gpuhog.detection import Detector
from gpuhog.errors import optional
from gpuhog.io import video
from gpuhog.streaming import Hardware, batches

WORKERS_DIED = "every worker that read this file died"

_FILES_PER_TASK = 16

Seat = tuple[str | None, str | None]
"""A worker's host, and the GPUs that it sees, in their order."""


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
    workers, seats = _workers(client, detector, {})

    def submit(some: list[Source]) -> tuple[list[Source], Any]:
        task = pickle.dumps((some, str(Path.cwd()), seats))  # Dask would search plain lists for its keys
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
            workers, seats = _workers(client, detector, seats)
        while len(pending) > 3 * max(sum(workers.values()), 1):
            yield from collect(*pending.popleft())
    while pending:
        yield from collect(*pending.popleft())


def _workers(client: Any, detector: Detector, known: dict[str, Seat]) -> tuple[dict[str, int], dict[str, Seat]]:
    """Each worker's threads and seat, by its address."""
    workers = client.nthreads()
    new = [address for address in workers if address not in known]
    asked = new and detector.device not in ("cpu", "numpy")
    visible = client.run(os.getenv, "CUDA_VISIBLE_DEVICES", workers=new, on_error="ignore") if asked else {}
    return workers, {each: known.get(each) or (urlsplit(each).hostname, visible.get(each)) for each in workers}


def rank_of(address: str, seats: dict[str, Seat]) -> int:
    """Among the workers with the same seat. dask-cuda lists another GPU first for each, so there all have rank 0."""
    own = urlsplit(address).hostname, os.getenv("CUDA_VISIBLE_DEVICES")
    return sum(seat == own and other < address for other, seat in seats.items())


def _detect(job: tuple[Detector, Reading], task: bytes) -> list[Outcome]:
    """On a worker. Those with one seat share out its GPUs in the order of their addresses."""
    (detector, reading), (sources, folder, seats) = job, pickle.loads(task)
    own = optional("distributed", "cluster").get_worker().address
    threads = detector.threads or 1
    hardware = Hardware(choose_all(worker_device(detector.device, rank_of(own, seats)), threads), threads)

    return list(detect_sources(detector.model, hardware, sources, reading, folder))
