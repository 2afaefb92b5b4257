"""What only the real CuPy can show of gpuhog's runtime: streams that die, contexts, pools and versions."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from gpuhog import DeviceError, Index, iter_records
from gpuhog.backends import choose
from gpuhog.backends.cuda import pinned
from tests.backends.cuda.test_device_arrays import FRAMES, SMALL, detector_of
from tests.films import write_film
from tests.paths import ROOT
from tests.support import assert_close, assert_same_detections, noise

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("scorer", ["weights", "estimator"])
def test_frames_whose_streams_are_destroyed_before_their_turn(cupy, scorer):
    def frames():
        for frame in FRAMES:
            with cupy.cuda.Stream(non_blocking=True):
                yield cupy.asarray(frame)

    detector = detector_of(scorer)
    results = list(detector.detect_many(frames()))
    for found, frame in zip(results, FRAMES, strict=True):
        assert len(found)
        assert_same_detections(found, detector.detect(frame))


def test_frames_that_the_default_stream_is_still_making(cupy):
    detector = detector_of("weights")
    expected = [detector.detect(frame) for frame in FRAMES]
    list(detector.detect_many(cupy.asarray(FRAMES[::-1])))  # a batch that is written down has nothing to wait for
    results = detector.detect_many([cupy.asarray(frame[::-1])[::-1].copy() for frame in FRAMES])
    for found, wanted in zip(results, expected, strict=True):
        assert_same_detections(found, wanted)


def work_on_the_second_gpu():
    from tests.softgpu import machine

    large = noise((700, 32, 32, 3))  # several chunks, each on a thread
    for scorer in ("weights", "estimator"):
        detector = detector_of(scorer).replace(device="cuda:1")
        assert len(detector.detect(FRAMES[0]))
        assert all(map(len, detector.detect_many(iter(FRAMES))))
    device = choose("cuda:1", None).device
    np.testing.assert_array_equal(device.to_host(device.to_device(np.tile(large, (5, 1, 1, 1))))[-700:], large)
    index = Index(device="cuda:1")
    index.add(list(FRAMES))
    assert len(index.search(FRAMES[0]).distances) == len(FRAMES)
    device.release_memory()
    assert not machine.gpus[0].has_context
    assert machine.gpus[1].has_context


def test_work_on_the_second_gpu_opens_no_context_on_the_first(softgpu):
    command = [sys.executable, "-c", f"from {__name__} import work_on_the_second_gpu as work; work()"]
    subprocess.run(command, cwd=ROOT, check=True)


@pytest.mark.parametrize("chosen", [None, 0, 1])
def test_the_callers_gpu_and_stream_stay_current(cupy, softgpu, chosen):
    def call():
        if chosen is not None:
            cupy.cuda.Device(chosen).use()
            cupy.cuda.Stream().use()
        number, stream = cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr
        for device in ("cuda:0", "cuda:1"):
            detector_of("weights").replace(device=device).detect(FRAMES[0])
            assert cupy.cuda.Device().id == number, device
            assert cupy.cuda.get_current_stream().ptr == stream, device
        assert_close((cupy.arange(3) + 1).get(), [1, 2, 3], 0)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()


def test_ordinary_memory_stands_in_for_pinned(softgpu, monkeypatch):
    frames = noise((2, 300, 300, 3))
    detector = detector_of("weights").replace(min_size=200)
    expected = [detector.replace(device="numpy").detect(frame) for frame in frames]
    monkeypatch.setattr(pinned, "POOL", pinned.PinnedPool())
    monkeypatch.setattr(softgpu.pinned, "capacity", 0)
    for found, wanted in zip(detector.detect_many(iter(frames)), expected, strict=True):
        assert len(found)
        assert_same_detections(found, wanted, 1e-3)
    assert_close(SMALL.windows(FRAMES[0], device="cuda"), SMALL.windows(FRAMES[0], device="numpy"), 1e-4)


def test_released_memory_goes_back_to_the_driver(cupy, softgpu, monkeypatch):
    monkeypatch.setattr(pinned, "POOL", pinned.PinnedPool())
    monkeypatch.setattr(pinned, "_MOST_BYTES", 8 << 20)
    device, memory = choose("cuda", None).device, softgpu.gpus[0].memory
    before, pinned_before = memory.used, softgpu.pinned.used
    SMALL.windows(cupy.zeros((200, 200, 3), np.uint8))
    images = [device.empty_image((1_100_000,), np.dtype(np.uint8)) for _ in range(9)]
    assert memory.used > before + 1_000_000
    assert softgpu.pinned.used - pinned_before == 8 << 20
    del images
    device.release_memory()
    assert memory.used < before + 100_000, "more is kept than a few tables"
    assert softgpu.pinned.used == pinned_before


def test_a_gpu_that_cuda_13_has_dropped(cupy, softgpu, monkeypatch):
    if 70 in cupy.cuda.nvrtc.getSupportedArchs():
        pytest.skip("this is CUDA 12")
    monkeypatch.setattr(softgpu.gpus[0], "architecture", 70)
    with pytest.raises(DeviceError, match=r"capability 7\.0.*7\.5 and later.*\[cu12\]"):
        choose("cuda", None)


def test_an_old_cupy_is_named(cupy, softgpu, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    with pytest.raises(DeviceError, match=r"CuPy 13\.6\.0 is installed.*14 or later.*pip install"):
        choose("cuda", None)


@pytest.mark.parametrize("name", ["photo.jpg", "film.mp4"])
def test_the_cpu_takes_over_from_nvidias_decoders_if_they_cannot_start(softgpu, monkeypatch, tmp_path, name):
    pytest.importorskip("nvidia.nvimgcodec")  # which finds no driver here
    pytest.importorskip("PyNvVideoCodec")
    monkeypatch.setattr("tests.softgpu.api.decoder.can_be_created", False)
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FRAMES[0]).save("photo.jpg")
    write_film("film.mp4")
    detector = detector_of("weights")
    with pytest.warns(RuntimeWarning, match="decoded on the CPU"):
        found = list(iter_records(name, detector, frame_step=20, gpu_decode=True))
    assert found[0]["boxes"]
    assert found == list(iter_records(name, detector, frame_step=20))
