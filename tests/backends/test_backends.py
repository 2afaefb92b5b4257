"""The tuned back ends against the reference, and against themselves."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhog import HOG
from gpuhog.backends import Job, Templates, choose
from gpuhog.geometry import plan_pyramid, plan_regions
from tests.support import assert_close, assert_same_detections, noise, photo, random_detector, random_weights


@st.composite
def searches(draw):
    """A descriptor, an image and a plan."""

    def pair(low, high):
        return np.array([draw(st.integers(low, high)) for _ in range(2)])

    cell, block_stride = pair(1, 9), pair(1, 12)
    block = cell * pair(1, 3)
    window = block + block_stride * pair(0, 9)
    hog = HOG.dalal_triggs(
        window,
        cell=cell,
        block=block,
        block_stride=block_stride,
        bins=draw(st.integers(1, 22)),
        signed=draw(st.booleans()),
        gamma=draw(st.booleans()),
        sigma=draw(st.sampled_from([None, 1.5, 100])),
        clip=draw(st.sampled_from([0.05, 0.2, 2])),
    )
    stride = block_stride * pair(1, 2) if draw(st.booleans()) else pair(1, 20)
    size = tuple((window + pair(0, 40)).tolist())
    image = noise((*size, draw(st.sampled_from([1, 3]))), draw(st.integers(0, 9)), draw(st.sampled_from([2, 4, 256])))
    scales = draw(st.sampled_from([(1.0,), (0.7, 1.0, 1.31)]))
    stride, padding = tuple(stride.tolist()), tuple(pair(0, 9).tolist())
    return image, plan_pyramid(hog.descriptor, size, stride, padding, scales, draw(st.booleans()))


def assert_equals_reference(device, image, plan):
    length = plan.lattice.descriptor.length
    template, tuned, reference = (
        Templates.checked([random_weights(length, n) for n in range(5)], np.arange(5), length),
        choose(device, 2),
        choose("numpy", 1),
    )
    hits, expected = (each.scan([Job(image, plan)], template, -np.inf)[0] for each in (tuned, reference))
    assert_close(hits.windows, np.arange(plan.window_count).repeat(5), 0)
    assert_close(hits.templates, np.tile(np.arange(5), plan.window_count), 0)
    assert_close(hits.scores, expected.scores, 1e-3)
    if plan.window_count * length > 3e6:
        plan = plan.only(np.arange(0, plan.window_count, plan.window_count // 20 + 1))
    assert_close(tuned.describe(image[None], plan), reference.describe(image[None], plan), 1e-4)


@settings(max_examples=150)
@given(searches())
def test_any_geometry_on_the_cpu(search):
    assert_equals_reference("cpu", *search)


@settings(max_examples=20)
@given(search=searches())
def test_any_geometry_on_a_gpu(gpu, search):
    assert_equals_reference("cuda", *search)


@pytest.mark.parametrize(
    "parameters",
    [
        {"window": (192, 280), "block": (192, 280)},
        {"window": (16, 16), "block": 8, "bins": 3},
        {"window": (16, 24), "bins": 300},
        {"window": 1, "cell": 1, "block": 1, "bins": 1},
        {"window": (200, 16), "cell": (2, 8)},
    ],
    ids=str,
)
def test_geometries_that_break_opencv(parameters, tuned_device):
    hog = HOG.dalal_triggs(**parameters)
    image = photo("chelsea", (hog.window[0] + 9, hog.window[1] + 17))
    assert_equals_reference(tuned_device, image, plan_pyramid(hog.descriptor, image.shape[:2], hog.descriptor.cell))


@pytest.mark.parametrize("shape", [(131, 197, 3), (128, 64, 1), (65, 3, 1)])
def test_smooth_pyramids(shape, tuned_device):
    descriptor, scales = HOG.dalal_triggs(8, cell=4).descriptor, (1.9, 2, 3.3, 9, 4.01, 100)
    plan = plan_pyramid(descriptor, shape[:2], (4, 4), (4, 4), scales, smooth=True)
    assert_equals_reference(tuned_device, noise(shape), plan)


def test_a_smooth_level_is_the_level_of_the_averaged_image(device):
    hog, small = HOG.dalal_triggs(32), photo(size=(60, 52)).clip(20, 230)
    checkers = np.tile(np.kron([[20, -20], [-20, 20]], np.ones((1, 3), int))[:, :4], (120, 52))[..., None]
    large = (small.repeat(4, 0).repeat(4, 1) + checkers).astype(np.uint8)
    plans = (
        plan_pyramid(hog.descriptor, (240, 208), (8, 8), scales=(5.0,), smooth=True),
        plan_pyramid(hog.descriptor, (60, 52), (8, 8), scales=(1.25,)),
    )
    backend = choose(device, 1)
    assert_close(backend.describe(large[None], plans[0]), backend.describe(small[None], plans[1]), 0)


def test_flat_images_give_zeros(device):
    flat = [np.full((128, 64, 3), level, np.uint8) for level in (0, 77, 255)]
    assert_close(HOG.dalal_triggs().describe(flat, device), np.zeros((3, 3780)), 0)


def test_chosen_windows_equal_those_of_the_whole_plan(device):
    image, backend = noise((140, 83, 3), levels=2), choose(device, 1)
    plan = plan_pyramid(HOG.dalal_triggs().descriptor, (140, 83), (4, 4), (4, 5), (0.9, 1.0))
    chosen = np.array([plan.window_count - 1, 0, 17, 17, 5])
    assert_close(backend.describe(image[None], plan.only(chosen)), backend.describe(image[None], plan)[:, chosen], 1e-6)


def test_results_do_not_depend_on_batch_order_or_threads(tuned_device):
    images = [photo("coffee", (300, 410)), photo("camera", (140, 90)), noise((20, 20)), photo(), photo("chelsea")]
    detector = random_detector(device=tuned_device, threads=1, threshold=-0.3, overlap=1, scale_step=1.3)
    alone = [detector.detect(image) for image in images]
    assert len(alone[0]) > 100
    for threads, order in [(2, [4, 3, 2, 1, 0]), (7, [0]), (16, [1, 0, 0, 2, 4])]:
        together = detector.replace(threads=threads).detect_many(images[n] for n in order)
        for n, found in zip(order, together, strict=True):
            assert_same_detections(found, alone[n])
    features = [detector.hog.windows(images[0], 8, tuned_device, threads) for threads in (1, 5)]
    assert_close(*features, 0)


def test_a_thousand_calls_on_two_threads_agree():
    detector, image = random_detector(device="cpu", threads=2, threshold=-0.3, overlap=1), photo(size=(200, 180))
    expected = detector.detect(image)
    assert len(expected) > 100
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(detector.detect, [image] * 1000):
            assert_same_detections(found, expected)


def test_descriptors_in_one_process_are_independent(tuned_device):
    hogs, image = [HOG.dalal_triggs(), HOG.dalal_triggs(clip=0.1), HOG.dalal_triggs((96, 48))], photo()
    expected = [hog.windows(image, device="numpy") for hog in hogs]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda hog: hog.windows(image, device=tuned_device), hogs * 4)
        for features, wanted in zip(results, expected * 4, strict=True):
            assert_close(features, wanted, 1e-4)


def _in_worker(detector):
    return choose("auto", None).name, detector.detect(photo(size=(300, 300)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()])
def test_worker_processes(method):
    detector = random_detector(device="cpu", threads=2, threshold=-0.3)
    _, expected = _in_worker(detector)  # the parent's thread pool now exists
    with multiprocessing.get_context(method).Pool(1) as pool:
        name, found = pool.apply_async(_in_worker, [detector]).get(120)
    assert name == "cpu (1 thread)"
    assert_same_detections(found, expected)


@pytest.mark.thorough
def test_processors_without_avx512_and_indices_in_bounds(tmp_path):
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    tests = [__file__, "-q", "-p", "no:cacheprovider", "-k", "on_the_cpu or (break_opencv and cpu)"]
    subprocess.run([sys.executable, "-m", "pytest", *tests], env=os.environ | environment, check=True)


@pytest.mark.parametrize(
    "hog",
    [HOG.dalal_triggs((40, 24)), HOG.dalal_triggs((20, 76), cell=4, bins=18, signed=True), HOG.skimage(26)],
    ids=range(3),
)
def test_regions_of_any_size_and_place(tuned_device, hog):
    corners = np.random.default_rng(0).uniform(-60, 220, (11, 4))
    assert_equals_reference(tuned_device, photo(), plan_regions(hog.descriptor, photo().shape[:2], corners))


def test_a_region_of_the_windows_size_is_that_window():
    hog, image, reference = HOG.dalal_triggs((32, 24)), photo("camera")[..., None], choose("numpy", 1)
    plan = plan_regions(hog.descriptor, image.shape[:2], np.array([[-5.0, 9, 19, 41], [150, 0, 126, 32]]))
    expected = [hog.windows(image, positions=[(9, -5)], padding=8), hog.windows(image[:, ::-1], positions=[(0, 0)])]
    assert_close(reference.describe(image[None], plan)[0], np.vstack(expected), 1e-5)
