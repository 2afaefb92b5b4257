"""What a user does with CuPy arrays gives what the same call gives for NumPy arrays on the CPU."""

import numpy as np
import pytest

import gpuhog
from gpuhog import HOG, Index
from gpuhog.sklearn import HOGTransformer
from tests.support import assert_close, assert_same_detections, noise, random_detector

pytestmark = pytest.mark.gpu

RGB = noise((40, 48, 3))
DALAL_TRIGGS, SKIMAGE = HOG.dalal_triggs(32), HOG.skimage(32)

VIEWS = {
    "plain": lambda image: image,
    "flipped": lambda image: image[::-1, :, ::-1],
    "grey": lambda image: image[..., 1],
    "offset": lambda image: image[1:, 3:],
    "broadcast": lambda image: np.broadcast_to(image[..., :1], image.shape),
    "transposed": lambda image: image.transpose(1, 0, 2),
}

CALLS = {
    "visualize": lambda image, device: gpuhog.hog(image, channel_axis=-1, visualize=True, device=device)[1],
    "list": lambda image, device: DALAL_TRIGGS.describe([image[:32, :32], image[1:33, :32]], device),
    "empty": lambda image, device: DALAL_TRIGGS.describe(image[None, :32, :32][:0], device),
    "positions": lambda image, device: DALAL_TRIGGS.windows(image, positions=[[0, 0], [3, 5]], device=device),
    "chunks": lambda image, device: np.concatenate(
        [features for _, features in DALAL_TRIGGS.iter_windows(image, chunk=2, device=device)]
    ),
    "grid": lambda image, device: DALAL_TRIGGS.windows(image, feature_vector=False, device=device),
    "grey": lambda image, device: HOG.skimage(32, grey=True).windows(image, device=device),
    "range": lambda image, device: SKIMAGE.windows(image, value_range=(10, 200), device=device),
    "per channel": lambda image, device: HOG.skimage(32, per_channel=True).windows(image, device=device),
    "transformer": lambda image, device: HOGTransformer(DALAL_TRIGGS, device=device).fit_transform(
        image[None, :32, :32]
    ),
}


def whole_image(image, device):
    return gpuhog.hog(image, channel_axis=-1 if image.ndim == 3 else None, device=device)


def windows(image, device):
    return DALAL_TRIGGS.windows(image, device=device)


def detector(device="auto"):
    return random_detector(DALAL_TRIGGS, device=device, threshold=-9)


@pytest.fixture
def assert_agrees(cupy):
    def compare(call, image=RGB, view=VIEWS["plain"]):
        assert_close(cupy.asnumpy(call(view(cupy.asarray(image)), "auto")), call(view(image), "numpy"), 1e-3)

    return compare


@pytest.mark.parametrize("view", VIEWS)
def test_views(cupy, assert_agrees, view):
    assert_agrees(windows, view=VIEWS[view])
    assert_agrees(whole_image, view=VIEWS[view])
    found = detector().detect(VIEWS[view](cupy.asarray(RGB)))
    assert len(found)
    assert_same_detections(found, detector("numpy").detect(VIEWS[view](RGB)), 1e-3)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int16", "int64", "float16", "float32", "float64"])
def test_types(assert_agrees, dtype):
    image = {"b": RGB > 128, "f": RGB / 255}.get(np.dtype(dtype).kind, RGB).astype(dtype)
    assert_agrees(windows, image)
    assert_agrees(whole_image, image)


def test_floats_that_a_gpu_flushes_to_zero(assert_agrees):
    assert_agrees(whole_image, np.float32(RGB[..., 0] * 1e-40))
    assert_agrees(windows, np.float32(RGB * 1e-42))


@pytest.mark.parametrize("call", CALLS)
def test_calls(assert_agrees, call):
    assert_agrees(CALLS[call])


def test_alpha(assert_agrees):
    assert_agrees(CALLS["grey"], noise((40, 48, 4)))


def test_drawing(cupy):
    assert_close(np.float32(DALAL_TRIGGS.draw(cupy.asarray(RGB))), np.float32(DALAL_TRIGGS.draw(RGB)), 1)


@pytest.mark.parametrize("hog", [DALAL_TRIGGS, SKIMAGE], ids=["dalal_triggs", "skimage"])
def test_nan_is_named(cupy, hog):
    with pytest.raises(ValueError, match="NaN"):
        hog.windows(cupy.full((40, 40), np.nan, np.float32))


def test_a_stack_of_frames(cupy):
    frames = np.stack([RGB, RGB[::-1]])
    for found, frame in zip(detector().detect_many(cupy.asarray(frames)), frames, strict=True):
        assert_same_detections(found, detector("numpy").detect(frame), 1e-3)


def test_frames_that_the_users_own_stream_is_still_making(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        results = list(detector().detect_many(cupy.asarray(RGB[::-1])[::-1].copy() for _ in range(3)))
    assert len(results) == 3
    for found in results:
        assert_same_detections(found, detector("numpy").detect(RGB), 1e-3)


def test_a_stream_of_frames_is_shared_among_the_gpus(softgpu, monkeypatch):
    monkeypatch.setattr("gpuhog.backends.cuda.device.Gpu.batch_pixels", 1)
    frames, before = noise((4, *RGB.shape)), [gpu.memory.used for gpu in softgpu.gpus]
    for found, frame in zip(detector("cuda:all").detect_many(frames), frames, strict=True):
        assert_same_detections(found, detector("numpy").detect(frame), 1e-3)
    assert all(gpu.memory.used > used for gpu, used in zip(softgpu.gpus, before, strict=True)), "a GPU was left idle"


def test_an_index_takes_numpys_integers(cupy):
    indexes = Index(device="cuda"), Index(device="numpy")
    for index in indexes:
        index.add(list(noise((12, 32, 32))))
    found, expected = (index.search(RGB, k=np.int64(3)).distances for index in indexes)
    assert len(found) == 3
    assert_close(found, expected, 1e-4)


def test_a_full_gpu_is_a_device_error(softgpu, monkeypatch):
    monkeypatch.setattr(softgpu.gpus[0].memory, "capacity", 0)
    with pytest.raises(gpuhog.DeviceError, match="memory"):
        detector("cuda").detect(RGB)
