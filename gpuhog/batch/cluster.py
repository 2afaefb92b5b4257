"""Detection on the workers of a Dask cluster, which must see the files under the same absolute paths."""

import os
import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gpuhog.backends import choose_all, worker_device
from gpuhog.batch.detecting import detected
from gpuhog.batch.files import Outcome, Reading, SourceFile
from gpuhog.batch.spreading import FileWork, PartDone, joined
from gpuhog.detection import Detector
from gpuhog.errors import optional
from gpuhog.io import inputs, video
from gpuhog.io.frames import Frame
from gpuhog.io.video import splitting
from gpuhog.io.video.splitting import VideoPart
from gpuhog.streaming import Hardware, batches

WORKERS_DIED = "every worker that read this file died"

_FILES_PER_TASK = 16

_VIDEOS_PER_THREAD = 4
"""With so many of about one size, whole videos keep a cluster busy nearly to the end."""

Seat = tuple[str | None, str | None]
"""A worker's host, and the GPUs that it sees, in their order."""


def connect(address: str) -> Any:
    try:
        return optional("distributed", "cluster").Client(address, timeout=10, set_as_default=False)
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {address}: start one with `dask scheduler`") from error


class _Task(NamedTuple):
    sources: list[SourceFile]
    part: VideoPart | None = None  # of the one source


def detect_on_cluster(
    client: Any, detector: Detector, sources: list[SourceFile], reading: Reading
) -> Iterator[Outcome]:
    """Dask repeats the tasks of a worker that dies. A file that kills every worker it meets gets an error record."""
    distributed = optional("distributed", "cluster")
    # As a task and not as scattered data, so that the scheduler can make it again if all who hold it die.
    job = client.submit(pickle.loads, pickle.dumps((detector, reading)), pure=False)
    workers, seats = _workers(client, detector.device, {})

    def threads() -> int:
        return max(sum(workers.values()), 1)

    def submit(task: _Task) -> Any:
        packed = pickle.dumps((task, str(Path.cwd()), seats))  # Dask would search plain lists for its keys
        return client.submit(_detect, job, packed, pure=False)

    def submitted() -> Iterator[tuple[int, _Task, Any]]:
        nonlocal workers, seats
        pending: deque[tuple[int, _Task, Any]] = deque()
        for count, (group, task) in enumerate(_tasks(sources, threads()), 1):
            pending.append((group, task, submit(task)))
            if count % 16 == 0:  # workers come and go
                workers, seats = _workers(client, detector.device, seats)
            while len(pending) > 3 * threads():
                yield pending.popleft()
        while pending:
            yield pending.popleft()

    def collect(task: _Task, future: Any) -> Any:
        try:
            return future.result()
        except distributed.KilledWorker:
            if task.part:
                return None
            if len(task.sources) > 1:
                return [outcome for source in task.sources for outcome in alone(source)]
            return [Outcome({"source": task.sources[0].name, "error": WORKERS_DIED}, {})]

    def alone(source: SourceFile) -> list[Outcome]:
        task = _Task([source])
        return collect(task, submit(task))

    for _, group in groupby(submitted(), key=itemgetter(0)):
        results = ((task, collect(task, future)) for _, task, future in group)
        task, result = next(results)
        if not task.part:
            yield from result
            continue
        parts = ((each.part, done) for each, done in chain([(task, result)], results) if each.part)
        if rest := (yield from joined(task.sources[0], parts)):
            yield from alone(rest)


def _tasks(sources: list[SourceFile], threads: int) -> Iterator[tuple[int, _Task]]:
    """Each with a number, which the parts of a video share.

    To plan parts, this machine must read the video. So only one that would keep a thread too long is split.
    """
    videos = [source.name for source in sources if video.has_suffix(source.name)]
    sizes = {name: stamp.size for name in videos if (stamp := inputs.stamp(name))}
    largest_whole = sum(sizes.get(name, 0) for name in videos) / (_VIDEOS_PER_THREAD * threads)
    runs = (list(run) for _, run in groupby(sources, key=lambda source: video.has_suffix(source.name)))
    groups = chain.from_iterable(
        batches(run, lambda source: video.has_suffix(source.name), lambda: 1, _FILES_PER_TASK) for run in runs
    )
    for number, some in enumerate(groups):
        is_long = sizes.get(some[0].name, 0) > largest_whole
        parts = splitting.plan(some[0].name, fewest=2) if is_long else None
        yield from ((number, _Task(some, part)) for part in parts or [None])


def _workers(client: Any, device: str, known: dict[str, Seat]) -> tuple[dict[str, int], dict[str, Seat]]:
    """Each worker's threads and seat, by its address."""
    workers = client.nthreads()
    new = [address for address in workers if address not in known]
    asked = new and device not in ("cpu", "numpy")
    visible = client.run(os.getenv, "CUDA_VISIBLE_DEVICES", workers=new, on_error="ignore") if asked else {}
    return workers, {each: known.get(each) or (urlsplit(each).hostname, visible.get(each)) for each in workers}


def rank_of(address: str, seats: dict[str, Seat]) -> int:
    """Among the workers with the same seat. dask-cuda lists another GPU first for each, so there all have rank 0."""
    own = urlsplit(address).hostname, os.getenv("CUDA_VISIBLE_DEVICES")
    return sum(seat == own and other < address for other, seat in seats.items())


def _detect(job: tuple[Detector, Reading], packed: bytes) -> list[Outcome] | PartDone | None:
    """On a worker. Those with one seat share out its GPUs in the order of their addresses."""
    (detector, reading), (task, folder, seats) = job, pickle.loads(packed)
    worker = optional("distributed", "cluster").get_worker()
    own, progress = worker.address, worker.state.tasks[worker.get_current_task()]
    threads = detector.threads or 1
    hardware = Hardware(choose_all(worker_device(detector.device, rank_of(own, seats)), threads), threads)

    def while_wanted(frames: Iterable[Frame], hardware: Hardware) -> Iterator[Outcome]:
        """Dask cannot end a task that its client has given up, and a video may take hours."""
        for outcome in detected(detector.model, reading, frames, hardware):
            if progress.state == "cancelled":
                raise RuntimeError("the job was stopped")
            yield outcome

    files = FileWork(while_wanted, reading, folder)
    return files.part(task.sources[0], task.part, hardware) if task.part else list(files.whole(task.sources, hardware))
