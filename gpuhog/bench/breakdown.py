"""Where the time goes, and how much of it a GPU could take away."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpuhog.backends import Backend, Templates
from gpuhog.backends.cuda.backend import CudaBackend
from gpuhog.backends.cuda.runtime import Function, Runtime
from gpuhog.batch.files import SourceFile, all_frames
from gpuhog.bench.detection import job
from gpuhog.bench.harness import Contender, take_turns
from gpuhog.bench.stage import Stage
from gpuhog.detection import Detector, Search, search_of
from gpuhog.io.frames import Frame
from gpuhog.streaming import ordered_map


def medians(runs: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    for run in runs.values():
        run()
    return {
        name: timing.median for name, timing in take_turns([Contender(*each) for each in runs.items()], seconds).items()
    }


def cpu_stages(stage: Stage, detector: Detector, frame: np.ndarray) -> dict[str, float]:
    """Seconds on one thread. One kernel makes and scores the blocks, so scoring is what more templates add."""
    search = search_of(detector.replace(device="cpu", threads=1))
    jobs, one = [search.prepare(frame)], search.model.templates
    five = Templates(np.tile(one.weights, (5, 1)), np.tile(one.biases, 5))
    runs = {name: partial(search.backend.scan, jobs, each, np.inf) for name, each in (("one", one), ("five", five))}
    times = medians(runs | {"all": partial(search.run, jobs)}, stage.seconds)
    scoring = float(np.clip((times["five"] - times["one"]) / 4, 0, times["one"]))  # noise can put it outside
    return {
        "pixels to blocks": times["one"] - scoring,
        "scoring": scoring,
        "second stage and suppression": max(times["all"] - times["one"], 0),
    }


class _Profiled:
    """A runtime that times each kernel by itself."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.seconds = runtime, dict[str, float]()

    def __getattr__(self, name: str) -> object:
        return getattr(self._runtime, name)

    def compile(self, source: str, name: str) -> Function:
        kernel = self._runtime.compile(source, name)

        def timed(*launch: Any) -> None:
            self.seconds[name] = self.seconds.get(name, 0) + self._runtime.elapsed(partial(kernel, *launch))

        return timed


def kernel_seconds(gpu: Backend, work: Callable[[CudaBackend], object], items: int) -> dict[str, float]:
    """Each kernel's seconds an item, in some work on arrays that are on the device."""
    assert gpu.device.runtime
    profiled = _Profiled(gpu.device.runtime)
    backend, rounds = CudaBackend(profiled), []  # type: ignore[arg-type]
    for _ in range(4):
        profiled.seconds = {}
        work(backend)
        rounds.append(profiled.seconds)
    return {name: float(np.median([each[name] for each in rounds[1:]])) / items for name in rounds[0]}


def gpu_stages(gpu: Backend, detector: Detector, frame: np.ndarray, count: int) -> dict[str, float]:
    """Each kernel's seconds a frame, in the search of a batch."""
    jobs = [Search(detector.model, gpu).prepare(gpu.device.to_device(frame)) for _ in range(count)]
    return kernel_seconds(gpu, lambda backend: Search(detector.model, backend).run(jobs), count)


def decoding_limit(stage: Stage, detector: Detector, files: list[str]) -> dict[str, float]:
    """With a GPU that took no time at all, a job would run at the rate of decoding alone."""

    def decode(frame: Frame) -> None:
        with suppress(ValueError):
            frame.decode()

    def decode_all() -> None:
        list(ordered_map(decode, all_frames(map(SourceFile, files), 1, stage.threads), stage.threads))

    on_cpu = detector.replace(device="cpu", threads=stage.threads)
    times = medians({"decode": decode_all, "job": partial(job, files, on_cpu)}, stage.seconds)
    return {
        "cpu_images_per_second": len(files) / times["job"],
        "decoded_images_per_second": len(files) / times["decode"],
        "largest_gpu_gain": times["job"] / times["decode"],
    }
