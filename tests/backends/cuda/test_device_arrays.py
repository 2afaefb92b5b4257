"""Callers' arrays on a GPU: their streams, the calls that take them, and the memory that gpuhog keeps beside them."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import gpuhog
from gpuhog import HOG, Detector, Example, Index
from gpuhog.backends import choice, choose, fetched
from gpuhog.backends.cuda import describing, pinned, runtime, transfers
from gpuhog.backends.cuda.runtime import PER_THREAD_STREAM
from gpuhog.errors import install_command
from gpuhog.opencv import HOGDescriptor
from tests.emulator.runtime import EmulatedRuntime
from tests.support import assert_close, assert_same_detections, noise, random_detector, upload

SMALL = HOG.dalal_triggs(32)
FRAMES = noise((3, 40, 48, 3))
OPENCV = HOGDescriptor((32, 32), (16, 16), (8, 8), (8, 8), 9)
CORNERS = np.array([[0, 0], [3, 5]])
WEIGHTS = np.random.default_rng(0).normal(0, 0.1, SMALL.length)


def settled(gpu, array):
    """On the device, for any stream to read."""
    on_device = upload(gpu, array)
    with gpu.active():
        gpu.wait()
    return on_device


def detector_of(scorer):
    if scorer == "weights":
        return random_detector(SMALL, device="cuda", threshold=-9, scale_step=2, threads=2)
    classifier = GaussianNB().fit(SMALL.describe(noise((8, 32, 32, 3)), "numpy"), [0, 1] * 4)
    return Detector.from_estimator(classifier, SMALL, device="cuda", threshold=0, scale_step=2, threads=2)


@pytest.mark.parametrize("scorer", ["weights", "estimator"])
def test_frames_from_the_callers_per_thread_stream(gpu, scorer):
    detector = detector_of(scorer)
    expected = [detector.detect(frame) for frame in FRAMES]
    on_device = settled(gpu, FRAMES)
    with gpu.active(PER_THREAD_STREAM):
        results = list(detector.detect_many([frame.copy() for frame in on_device]))  # queued, and not waited for
    for found, wanted in zip(results, expected, strict=True):
        assert len(found)
        assert_same_detections(found, wanted)


def test_a_large_download_from_the_callers_per_thread_stream(gpu, monkeypatch):
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 100_000)
    pixels = noise((600, 500))
    on_device = settled(gpu, pixels)
    with gpu.active(PER_THREAD_STREAM):
        np.testing.assert_array_equal(fetched(on_device.copy()), pixels)


def test_per_thread_streams_share_no_scratch_memory(emulator, monkeypatch):
    used, run = [], describing.Description.run
    monkeypatch.setattr(describing.Description, "run", lambda self, *arrays: used.append(self) or run(self, *arrays))
    crops = settled(emulator, noise((2, 32, 32, 3)))

    def describe():
        with emulator.active(PER_THREAD_STREAM):
            assert_close(fetched(SMALL.describe(crops)), SMALL.describe(noise((2, 32, 32, 3)), "numpy"), 1e-4)

    describe()
    describe()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(describe).result()
    assert used[0] is used[1], "one thread's launches were written down twice"
    assert used[2] is not used[0]


def index_distances(put):
    index = Index()
    index.add(put(FRAMES))
    return index.search(put(FRAMES[1])).distances, index.search_vectors(put(index.vectors()))[2].distances


def scores(detector, **options):
    return detector.detect(FRAMES[0], **options).scores


CALLS = {
    "heatmap": lambda put: gpuhog.heatmap(put(FRAMES[0]), Detector(SMALL, WEIGHTS), grid=2).tile_scores,
    "heatmap of a function": lambda put: gpuhog.heatmap(put(FRAMES[0]), lambda tiles: tiles.mean(axis=(1, 2, 3))).map,
    "index": index_distances,
    "patches": lambda put: gpuhog.sample_patches(put(FRAMES), 16, 4),
    "OpenCV": lambda put: OPENCV.compute(put(FRAMES[0]), locations=put(CORNERS)),
    "positions": lambda put: SMALL.windows(FRAMES[0], positions=put(CORNERS)),
    "stride": lambda put: SMALL.windows(FRAMES[0], put(np.array([4, 8]))),
    "range": lambda put: SMALL.windows(FRAMES[0], value_range=put(np.array([10, 200]))),
    "range of two": lambda put: SMALL.windows(FRAMES[0], value_range=(put(np.array(10)), put(np.array(200.0)))),
    "weights": lambda put: scores(Detector(SMALL, put(WEIGHTS), put(np.array([0.5])), device="cpu"), threshold=-9),
    "threshold": lambda put: scores(Detector(SMALL, WEIGHTS, device="cpu"), threshold=put(np.array(-9.0))),
    "mask": lambda put: scores(Detector(SMALL, WEIGHTS, device="cpu"), threshold=-9, mask=put(FRAMES[0, ..., 0] > 9)),
    "drawing": lambda put: Detector(SMALL, WEIGHTS, device="cpu").detect(FRAMES[0], -9).draw(put(FRAMES[0])),
    "boxes": lambda put: Example(FRAMES[0], put(np.array([[1.0, 2, 30, 40]]))).boxes,
}


@pytest.mark.parametrize("name", CALLS)
def test_steps_in_main_memory_take_arrays_on_a_gpu(gpu, name):
    found, expected = CALLS[name](lambda array: upload(gpu, array)), CALLS[name](np.asarray)
    assert np.size(expected)
    assert_close(np.asarray(found, float), np.asarray(expected, float), 0)


def test_a_tensor_is_shared_with_its_gpu_current_in_pytorch(emulator, monkeypatch):
    """PyTorch refuses DLPack for a tensor of another GPU than its own current one."""
    second, current = EmulatedRuntime(emulator.build, number=1, count=2), [0]
    monkeypatch.setattr(runtime, "open_runtime", [emulator, second].__getitem__)

    @contextmanager
    def device(number):
        current.append(number)
        yield
        current.pop()

    class Tensor:
        requires_grad, dtype, shape = False, "uint8", FRAMES[0].shape

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self):
            if current[-1] != 1:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return upload(second, FRAMES[0])

    cuda = SimpleNamespace(device=device, current_stream=lambda: SimpleNamespace(cuda_stream=0))
    torch = SimpleNamespace(Tensor=Tensor, bfloat16=None, cuda=cuda, from_dlpack=lambda array: array)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delitem(sys.modules, "torch._dynamo", raising=False)
    assert_close(fetched(SMALL.windows(Tensor())), SMALL.windows(FRAMES[0], device="numpy"), 1e-4)
    assert current == [0]


def test_a_worker_tries_only_its_own_gpu(emulator, monkeypatch):
    gpus = [EmulatedRuntime(emulator.build, number=n, count=2) for n in range(2)]
    monkeypatch.setattr(runtime, "open_runtime", gpus.__getitem__)
    monkeypatch.setattr(choice, "compare_with_reference", lambda backend: tried.append(backend.device.runtime))
    tried = []
    assert choice.worker_device("auto", 3) == "cuda:1"
    assert tried == [gpus[1]]


def test_pinned_memory_keeps_to_its_limit_and_is_given_back(emulator, monkeypatch):
    limit = 4 << 20
    monkeypatch.setattr(pinned, "_MOST_BYTES", limit)
    monkeypatch.setattr(pinned, "POOL", pinned.PinnedPool())
    device, random = choose("cuda", 1).device, np.random.default_rng(0)
    for size in random.integers(300_000, 3_000_000, 20).tolist():
        images = [device.empty_image((size,), np.dtype(np.uint8))[1:] for _ in range(20)]
        homes = [pinned.home_of(image) for image in images]
        assert homes.count("pinned") == limit >> (size - 1).bit_length()
        assert emulator.pinned_bytes <= limit
        assert len({image.ctypes.data for image in images}) == len(images), "a block was lent twice"
        del images
    gc.collect()
    device.release_memory()
    assert emulator.pinned_bytes == 0


@pytest.mark.parametrize(("cupy", "extra"), [("cupy-cuda12x", "gpu-jpeg-cu12"), ("cupy-cuda13x", "gpu-jpeg")])
def test_advice_names_the_extra_for_the_installed_cupy(monkeypatch, cupy, extra):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [name] * (name == cupy))
    assert f"[{extra}]" in install_command("gpu-jpeg")
    assert "[video]" in install_command("video")
