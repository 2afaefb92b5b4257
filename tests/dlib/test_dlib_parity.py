"""Every back end against dlib itself: the same rectangles, indices and order."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhog.dlib
from gpuhog.backends.cpu.chain import make_levels
from gpuhog.backends.cpu.simd import HAS_MASKS
from gpuhog.backends.reference.chain import levels
from gpuhog.geometry.dlib import plan_chain
from gpuhog.io import images
from gpuhog.pool import Pool
from tests.dlib_support import assert_same_run, frontal_oracle, oracle, random_stored, real_dlib, saved
from tests.paths import ROOT
from tests.peers import IS_X86
from tests.support import assert_close, noise, photo, shapes_scene

dlib = real_dlib()


def both(path, stored, device):
    name = saved(path, stored)
    return gpuhog.dlib.fhog_object_detector(name, device), oracle("fhog_object_detector", name)


def ranked(run):
    """In an order that rounding cannot change, since random filters give close scores by chance."""
    rows = [(box.left(), box.top(), box.right(), box.bottom(), n, score) for box, score, n in zip(*run, strict=True)]
    return np.array(sorted(rows)).reshape(-1, 6)


@pytest.mark.parametrize(("upsampling", "size"), [(0, (150, 173)), (1, (61, 70)), (2, (33, 27))])
@pytest.mark.parametrize("name", ["astronaut", "camera"])
def test_the_frontal_detector(name, upsampling, size, device):
    image = photo(name, size)
    expected = frontal_oracle().run(image, upsampling, -2.6)
    assert len(expected[0]) > 2
    assert_same_run(gpuhog.dlib.get_frontal_face_detector(device).run(image, upsampling, -2.6), expected)


def test_a_detector_that_dlib_trained(device, trained):
    ours, theirs = gpuhog.dlib.simple_object_detector(trained, device), dlib.simple_object_detector(trained)
    image = shapes_scene(9).image
    assert ours.upsampling_amount == theirs.upsampling_amount
    assert len(theirs(image)) == 2
    assert list(ours(image)) == list(theirs(image))
    ours, theirs = gpuhog.dlib.fhog_object_detector(trained, device), oracle("fhog_object_detector", trained)
    assert_same_run(ours.run(image, 0, -0.9), theirs.run(image, 0, -0.9))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    scenes, options = [shapes_scene(seed) for seed in range(3)], dlib.simple_object_detector_training_options()
    options.detection_window_size, options.C, options.epsilon, options.num_threads = 900, 5, 0.05, 1
    boxes = [[dlib.rectangle(*map(int, box)) for box in scene.boxes] for scene in scenes]
    path = str(tmp_path_factory.mktemp("dlib") / "rings.svm")
    dlib.train_simple_object_detector([scene.image.copy() for scene in scenes], boxes, options).save(path)
    return path


@pytest.mark.parametrize("cell", [1, 5, 8])
def test_every_feature_of_every_level(cell, device, tmp_path):
    """Filters of one cell with a weight on one plane give features as scores."""
    side = 1 if cell == 1 else 2
    stored = random_stored((side, side), cell, filters=4, overlaps=(1.0, 1.0), smallest_level=(0, 0), most_levels=3)
    stored.filters[:] = np.eye(31)[[4, 13, 20, 28], :, None, None]
    ours, theirs = both(tmp_path / "planes.svm", stored, device)
    image = noise((5 * cell + 4, 6 * cell + 7, 3), levels=3)
    assert_close(ranked(ours.run(image, 0, -9)), ranked(theirs.run(image, 0, -9)), 4e-6)


@settings(max_examples=40)
@given(st.data())
@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_any_size_and_geometry(device, tmp_path, data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    cell, overlaps = data.draw(st.integers(2, 9)), data.draw(st.tuples(st.floats(0, 1), st.floats(0, 1)))
    fields = {"overlaps": overlaps, "smallest_level": pair(0, 40), "most_levels": data.draw(st.integers(1, 9))}
    stored = random_stored(pair(cell, 5 * cell), cell, data.draw(st.integers(0, 2)), **fields)
    ours, theirs = both(tmp_path / "random.svm", stored, device)
    upsampling = data.draw(st.integers(0, 2))
    image = noise((*pair(4, 90 >> upsampling), data.draw(st.sampled_from([1, 3]))), levels=16)
    assert_close(ranked(ours.run(image, upsampling, -0.3)), ranked(theirs.run(image, upsampling, -0.3)), 2e-5)


@pytest.mark.parametrize("weak_terms", [0, 3e-5])
def test_filters_of_low_rank(weak_terms, device, tmp_path):
    """dlib drops their weak terms, and the CPU applies the others one axis at a time."""
    stored = random_stored((80, 56), rank=1)
    stored.filters[:] += np.random.default_rng(1).normal(0, weak_terms, stored.filters.shape) / 3
    ours, theirs = both(tmp_path / "low.svm", stored, device)
    image = photo(size=(75, 170))
    assert_same_run(ours.run(image, 0, -1), theirs.run(image, 0, -1))


@pytest.mark.parametrize("chosen", [[0], [0, 0], [1, 0, 2], [2, 1], []])
def test_run_multiple(chosen, device, tmp_path):
    """The threshold keeps out the windows that lie wholly in the border, whose scores are all the same."""
    stored = [
        random_stored(),
        random_stored((40, 16), padding=1, seed=1, most_levels=2, overlaps=(0.5, 0.6)),
        random_stored((18, 30), cell=6, seed=2, smallest_level=(50, 9)),
    ]
    pairs = [both(tmp_path / f"{n}.svm", stored[n], device) for n in chosen]
    image = photo(size=(40, 47))
    actual = gpuhog.dlib.fhog_object_detector.run_multiple([pair[0] for pair in pairs], image, 1, 0.2)
    expected = (dlib if IS_X86 else gpuhog.dlib).fhog_object_detector.run_multiple(
        [pair[1] for pair in pairs], image, 1, 0.2
    )
    assert len(expected[0]) >= len(chosen)
    if chosen == [0, 0]:  # dlib's order of equal scores is not defined
        assert_close(ranked(actual), ranked(expected), 2e-5)
    else:
        assert_same_run(actual, expected)


def test_a_batch_of_all_sizes(device, tmp_path):
    ours, theirs = both(tmp_path / "random.svm", random_stored(), device)
    shapes = [(40, 52, 3), (3, 90, 3), (61, 33), (40, 52, 3), (0, 0), (1, 1), (70, 70, 3), (11, 10, 1)]
    batch = [noise(shape, seed) for seed, shape in enumerate(shapes)]
    for image, actual in zip(batch, ours.run_many(batch, 1, 0.2), strict=True):
        assert_same_run(actual, theirs.run(image, 1, 0.2))
    assert not ours(batch[1])


@settings(max_examples=40)
@given(st.integers(2, 60), st.integers(2, 700), st.sampled_from([1, 3]), st.integers(0, 2))
def test_the_levels_are_dlibs(height, width, channels, upsampling):
    image = noise((height, width, channels), levels=4)
    scanner = random_stored((1, 1), cell=1, smallest_level=(0, 0), most_levels=9, upsampling=upsampling).scanner
    plan = plan_chain(scanner, (height, width))
    made, (pixels, layout) = levels(image, plan), make_levels(Pool(2), image, plan)
    for before, level, (start, rows, columns, stride) in zip(made, made[1:], layout[1:], strict=False):
        expected = dlib.resize_image(np.ascontiguousarray(before.squeeze()), rows, columns)
        assert_close(level.squeeze().astype(int), expected, 0 if IS_X86 else 1)
        stored = pixels[start:][: rows * stride].reshape(rows, stride)
        assert np.array_equal(stored[:, : columns * channels], level.reshape(rows, -1))


def test_threads_share_a_large_image():
    image = np.tile(photo(size=(300, 400)), (2, 2, 1))
    runs = [gpuhog.dlib.get_frontal_face_detector("cpu", threads).run(image, 0, -1.5) for threads in (1, 3)]
    assert len(runs[0][0])
    assert list(runs[0][0]) == list(runs[1][0])
    assert runs[0][1:] == runs[1][1:]


@pytest.mark.thorough
@pytest.mark.parametrize(("processor", "features"), [("generic", ""), ("haswell", "+avx2,+fma")][: 1 + HAS_MASKS])
def test_other_processors_and_indices_in_bounds(processor, features, tmp_path):
    """Bytes are picked from a vector by other instructions on each."""
    environment = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    environment["NUMBA_BOUNDSCHECK"] = "1"
    chosen = "(cpu and (frontal or any_size or batch)) or levels_are or geometry_on_the_cpu"
    tests = [__file__, ROOT / "tests/backends/test_felzenszwalb.py", "-q", "-p", "no:cacheprovider", "-k", chosen]
    subprocess.run([sys.executable, "-m", "pytest", *tests], env=os.environ | environment, check=True)


def test_photos(data):
    ours = gpuhog.dlib.get_frontal_face_detector("cpu")
    paths = [
        *sorted((data / "faces/news").rglob("*.jpg"))[::300],
        *sorted((data / "faces/few-shot").rglob("*.jpg"))[:2],
    ]
    assert paths
    for n, path in enumerate(paths):
        image = np.ascontiguousarray(images.read(path))
        assert_same_run(ours.run(image, n % 2, -0.5), frontal_oracle().run(image, n % 2, -0.5))
