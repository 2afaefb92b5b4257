"""The host side of the cuda back end."""

import ctypes

import numpy as np
import pytest

from gpuhog import HOG, DeviceError
from gpuhog.backends import choose
from gpuhog.backends.cuda import skimage, sources
from gpuhog.backends.cuda.commands import Commands
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.images import pack_macros
from gpuhog.backends.cuda.launch import Launcher
from gpuhog.backends.cuda.scoring import Patches
from gpuhog.backends.layers import Templates
from gpuhog.backends.protocol import Job
from gpuhog.geometry import Lattice, plan_pyramid
from tests.emulator.compiler import library
from tests.support import (
    assert_close,
    assert_same_detections,
    assert_similar_detections,
    noise,
    photo,
    random_detector,
    upload,
)

LATTICE = Lattice(HOG.dalal_triggs().descriptor, (8, 8))
MACROS = DalalTriggsEngine.macros(LATTICE, channels=3) | Patches.of(LATTICE, templates=1).macros()
SKIMAGE_MACROS = skimage.macros(HOG.skimage().descriptor, 3, np.uint8)
MIXED = [photo("coffee", (200, 260)), photo("astronaut", (130, 70)), noise((9, 9, 3)), photo("chelsea", (190, 141))]


@pytest.mark.parametrize("order", [0, 1, 5])
def test_the_order_of_threads_does_not_matter(emulator, order):
    detector = random_detector(device="cuda", threshold=-0.3, scale_step=1.5)
    expected = detector.detect(MIXED[0])
    emulator.order = order
    assert_same_detections(detector.detect(MIXED[0]), expected)


@pytest.mark.parametrize("stride", [8, (8, 2)], ids=["fused", "staged"])
def test_detection_is_split_to_fit_the_memory(emulator, stride):
    hog = HOG.dalal_triggs(32, bins=9 if stride == 8 else 20)
    detector = random_detector(hog, device="cuda", threshold=0, overlap=1, stride=stride, scale_step=2.5)
    images = [*MIXED, photo("camera", (300, 100))]
    expected = list(detector.detect_many(images))
    choose("cuda", 1).device.release_memory()
    emulator.capacity, launches = emulator.peak * 3 // 4, len(emulator.launches)
    for found, wanted in zip(detector.detect_many(images), expected, strict=True):
        assert_same_detections(found, wanted)
    assert len(emulator.launches) > 3 * launches
    assert len(expected[0]) > 10


@pytest.mark.parametrize(("stride", "templates"), [(8, 2), (8, 7), ((4, 16), 3), ((24, 4), 1), (100, 2)])
def test_groups_of_templates_on_any_lattice(gpu, stride, templates):
    descriptor, random = HOG.dalal_triggs((40, 32)).descriptor, np.random.default_rng(0)
    plan = plan_pyramid(descriptor, (130, 141), tuple(np.resize(stride, 2).tolist()), scales=(1.0, 1.3, 3.2))
    weights = random.normal(size=(templates, descriptor.length))
    layer = Templates.checked(weights, random.normal(size=templates), descriptor.length)
    job = Job(photo("chelsea", (130, 141)), plan)
    (found,), (expected,) = (choose(device, 1).scan([job], layer, -np.inf) for device in ("cuda", "numpy"))
    assert np.array_equal(found[:2], expected[:2])
    assert_close(found.scores, expected.scores, 1e-3)


def test_features_are_split_to_fit_the_memory(emulator):
    hog, crops = HOG.dalal_triggs(), noise((30, 128, 64, 3))
    expected = hog.describe(crops, "cuda"), hog.windows(MIXED[0], device="cuda")
    emulator.capacity = 600_000
    assert_close(hog.describe(crops, "cuda"), expected[0], 0)
    emulator.capacity = 1_500_000
    assert expected[1].nbytes > 2 * emulator.capacity
    assert_close(hog.windows(MIXED[0], device="cuda"), expected[1], 0)


def test_skimage_is_split_to_fit_the_memory(emulator):
    hog, crops = HOG.skimage((30, 26), cells_per_block=2), noise((900, 30, 26))
    detector = random_detector(hog, device="cuda", threshold=0, overlap=1, stride=4, scale_step=2.5)

    def results():
        scores = [found.scores for found in detector.detect_many(MIXED[1:])]
        return hog.describe(crops, "cuda"), hog.windows(MIXED[1], 3, "cuda"), np.concatenate(scores)

    expected = results()
    choose("cuda", 1).device.release_memory()
    emulator.capacity, launches = emulator.used + 1_600_000, len(emulator.launches)
    for found, wanted in zip(results(), expected, strict=True):
        assert_close(found, wanted, 0)
    assert len(emulator.launches) > 4 * launches


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.float16, np.float32])
@pytest.mark.parametrize("hog", [HOG.skimage(32), HOG.dalal_triggs(32), HOG.dalal_triggs(32, grey=True)], ids=range(3))
def test_types_and_lists_on_the_device(gpu, hog, dtype):
    crops = (noise((2, 32, 32, 3)) / (256 if np.dtype(dtype).kind == "f" else 1)).astype(dtype)
    for images in (upload(gpu, crops), list(upload(gpu, crops))):
        features = hog.describe(images, feature_vector=False)
        assert isinstance(features, gpu.array_type)
        assert_close(gpu.download(features), hog.describe(crops, "numpy", feature_vector=False), 1e-4)


def test_device_arrays_stay_on_the_device(gpu):
    hog, crops = HOG.dalal_triggs(), noise((3, 4, 128, 128))
    features = hog.describe(upload(gpu, crops)[..., ::-2], channel_axis=1)
    assert isinstance(features, gpu.array_type)
    assert getattr(gpu, "downloads", 0) == 0
    assert_close(gpu.download(features), hog.describe(crops[..., ::-2], "numpy", channel_axis=1), 1e-4)


def test_detection_in_a_batch_on_the_device(gpu):
    frames, detector = np.stack([photo("coffee"), photo("chelsea")]), random_detector(threshold=-0.3)
    for found, frame in zip(detector.detect_many(upload(gpu, frames)), frames, strict=True):
        assert_same_detections(found, detector.replace(device="cuda").detect(frame))
    with pytest.raises(DeviceError, match='use device="cuda:0"'):
        detector.replace(device="cpu").detect(upload(gpu, frames[0]))


def test_auto_takes_a_gpu_that_agrees_with_the_reference(emulator):
    assert choose("auto", None).name == emulator.name
    assert choose("auto", None, pixels=100).name.startswith("cpu")


def test_auto_passes_over_a_wrong_gpu_and_says_so_once(emulator, monkeypatch):
    compile_source = emulator.compile
    monkeypatch.setattr(emulator, "compile", lambda source, name: compile_source(source.replace(".001f", ".1f"), name))
    with pytest.warns(RuntimeWarning, match="off the reference") as caught:
        names = [choose("auto", None).name for _ in range(2)]
    assert len(caught) == 1
    assert all(name.startswith("cpu") for name in names)


@pytest.mark.parametrize("channels", [1, 3])
def test_parsed_signatures_equal_the_compilers(emulator, channels):
    pixels = pack_macros(np.dtype("u2"), channels, plain=False)
    for name, (file, _, parameters) in sources.kernels().items():
        own = SKIMAGE_MACROS if file.startswith("skimage") else pixels if file in ("levels.cu", "pack.cu") else {}
        launcher = Launcher(emulator, own | {"PIXEL_BYTES": channels + 1, "CHANNELS": channels})
        sizes = library(sources.specialised(file, launcher.macros), emulator.build)[f"sizes_{name}"]
        sizes.restype = ctypes.POINTER(ctypes.c_int)
        elements = [(*launcher.element(each.type), each.is_pointer) for each in parameters]
        expected = [np.dtype(dtype).itemsize * count * (-1 if pointer else 1) for dtype, count, pointer in elements]
        assert sizes()[: len(expected) + 1] == [*expected, 0]


def test_wrong_arguments_never_reach_a_kernel(emulator):
    commands, launch = Commands(emulator), Launcher(emulator, MACROS).launch_tiles
    with emulator.active():
        blocks, table = emulator.empty((72,), np.float32), commands.table(np.zeros(1, sources.struct("Scan")))
        right = {"blocks": blocks, "clip": 0.2, "scans": table}
        for wrong in [
            {"blocks": np.zeros(72, np.float32)},
            {"blocks": blocks[::2]},
            {"blocks": emulator.empty((72,), np.float64)},
            {"blocks": commands.scratch("blocks", (72,), np.int32)},
            {"scans": commands.table(np.zeros(1, sources.struct("Origin")))},
            {"clip": 1},
            {"extra": 1},
        ]:
            with pytest.raises(TypeError):
                launch(commands, "normalise_blocks", np.array([1]), **right | wrong)
        for tiles in ([], [0], [2**31]):
            with pytest.raises(ValueError, match="tile"):
                launch(commands, "normalise_blocks", np.array(tiles), **right)
        launch(commands, "normalise_blocks", np.array([1]), **right)
        commands.bind(emulator.pinned).start()
    assert emulator.launches == ["normalise_blocks"]


def test_resizing_on_gpus_without_the_dot_product_instruction(emulator, monkeypatch):
    def as_for_a_p100(source, name, compile_=emulator.compile):
        source = source.replace("defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 610", "1")
        return compile_(source.replace("__dp2a", "own_dp2a"), name)

    monkeypatch.setattr(emulator, "compile", as_for_a_p100)
    hog, image = HOG.dalal_triggs(32), noise((40, 50, 3))
    found, expected = (random_detector(hog, device=device).detect(image, -9) for device in ("cuda", "numpy"))
    assert_similar_detections(found, expected)
