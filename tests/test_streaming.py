"""The pipeline: order, bounds, uploads, several GPUs, and running out of memory."""

import itertools
import threading
import time

import numpy as np
import pytest

from gpuhog import DeviceError
from gpuhog.backends import choice, choose
from gpuhog.backends.cuda import runtime
from gpuhog.backends.cuda.device import Gpu
from gpuhog.streaming import Hardware, ordered_map, pipeline, pipelines
from tests.emulator.runtime import EmulatedRuntime
from tests.support import assert_same_detections, noise, random_detector

FRAMES = [noise((140 + n % 3, 70, 3), n) for n in range(9)]


def test_results_keep_their_order_when_later_ones_finish_first():
    second_is_done = threading.Event()

    def work(n):
        second_is_done.set() if n else second_is_done.wait()
        return n

    assert list(ordered_map(work, range(50), 3)) == list(range(50))


def test_closing_waits_for_the_calls_and_joins_no_thread(monkeypatch):
    """The garbage collector may close it while `threading` holds the lock that a join takes."""
    begun, ended = threading.Event(), []

    def work(n):
        if n == 0:
            begun.wait()
            return
        begun.set()
        time.sleep(0.1)
        ended.append(n)

    results = ordered_map(work, range(2), 2)
    next(results)
    monkeypatch.setattr(threading.Thread, "join", lambda *_: pytest.fail("a thread was joined"))
    results.close()
    assert ended == [1]


def test_a_pipeline_can_be_closed_on_its_own_thread(monkeypatch):
    """As by a garbage collection there."""
    second_begun, first_taken, closed = threading.Event(), threading.Event(), threading.Event()

    def work(n):
        if n == 0:
            second_begun.wait()
            return
        second_begun.set()
        first_taken.wait()
        results.close()
        closed.set()

    monkeypatch.setattr(pipelines, "_SECONDS_TO_END", 0.01)
    results = ordered_map(work, range(2), 2)
    next(results)
    first_taken.set()
    assert closed.wait(60)


@pytest.mark.parametrize(("pixels", "most"), [(1, 8 * 8), (1 << 20, 8), (100_000_000, 1)])
def test_reading_ahead_is_bounded_by_count_and_by_size(pixels, most):
    taken = itertools.count()
    results = pipeline(lambda batch, _: batch, taken, lambda _: pixels, Hardware.of("numpy", 4))
    assert list(itertools.islice(results, 200)) == list(range(200))
    assert next(taken) <= 200 + most


@pytest.mark.parametrize(("images", "name"), [(1, "cpu (4 threads)"), (2, "cpu (2 threads)"), (9, "cpu (1 thread)")])
def test_few_images_share_the_threads(images, name):
    names = pipeline(lambda batch, backend: [backend.name], range(images), lambda _: 1 << 20, Hardware.of("cpu", 4))
    assert list(names) == [name] * images


@pytest.mark.parametrize(("device", "used"), [("cuda:all", [1, 1, 1]), ("cuda:0,2", [1, 0, 1]), ("cuda:1", [0, 1, 0])])
def test_several_gpus(emulator, monkeypatch, device, used):
    gpus = [EmulatedRuntime(emulator.build, number=n, count=3) for n in range(3)]
    monkeypatch.setattr(runtime, "open_runtime", gpus.__getitem__)
    monkeypatch.setattr(Gpu, "batch_pixels", 15_000)
    detector = random_detector(threshold=-0.5, scale_step=2)
    for found, frame in zip(detector.replace(device=device, threads=3).detect_many(FRAMES), FRAMES, strict=True):
        assert_same_detections(found, detector.replace(device="cpu").detect(frame), 1e-4)
    assert [bool(gpu.launches) for gpu in gpus] == used
    assert {choice.worker_device(device, rank) for rank in range(6)} == {f"cuda:{n}" for n in np.flatnonzero(used)}


def test_running_out_of_memory_shrinks_the_batch(emulator, monkeypatch):
    detector = random_detector(device="cuda", threshold=-0.5, threads=1)
    expected, device = list(detector.detect_many(FRAMES)), choose("cuda", 1).device
    device.release_memory()
    usual, emulator.capacity = device.batch_pixels, emulator.peak // 3
    monkeypatch.setattr(emulator, "free_bytes", lambda: 1 << 40)  # as when another program takes it meanwhile
    for found, wanted in zip(detector.detect_many(FRAMES), expected, strict=True):
        assert_same_detections(found, wanted)
    assert device.batch_pixels < usual
    device.release_memory()
    emulator.capacity = 1000
    with pytest.raises(DeviceError, match="out of memory"):
        detector.detect(FRAMES[0])
