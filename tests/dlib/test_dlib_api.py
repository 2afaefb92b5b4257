"""`gpuhog.dlib` as its users call it, and dlib's detectors wherever gpuhog takes a model."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gpuhog
from gpuhog import HOG, Detector, Example
from gpuhog.dlib import fhog_object_detector, lookalikes, simple_object_detector
from gpuhog.io.models import dlib_file
from tests.backends.test_search import costs
from tests.dlib_support import assert_same_run, frontal, frontal_oracle, random_stored, real_dlib, saved
from tests.support import assert_close, assert_same_detections, json_lines, noise, photo, random_detector, run_cli

PORTRAIT = np.ascontiguousarray(skimage.data.astronaut()[30:220, 130:340])


def xyxy(boxes):
    return np.array([(box.left(), box.top(), box.right() + 1, box.bottom() + 1) for box in boxes]).reshape(-1, 4)


def test_the_results_have_dlibs_types():
    dlib, detector = real_dlib(), gpuhog.dlib.get_frontal_face_detector("cpu")
    boxes, scores, indices = detector.run(PORTRAIT, upsample_num_times=0, adjust_threshold=0.0)
    assert type(boxes) is dlib.rectangles
    assert [type(each) for each in (*boxes, *scores, *indices)] == [dlib.rectangle, float, int]
    assert detector(PORTRAIT) == frontal()(PORTRAIT)
    assert detector.num_detectors == 5
    assert detector.detection_window_width == 80
    assert detector.detection_window_height == 80


def test_face_locations_end_at_the_edge():
    cut = np.ascontiguousarray(PORTRAIT[55:, :130])
    [face] = frontal()(cut, 1)
    assert face.top() < 0
    assert face.right() > 130
    expected = [(0, 130, face.bottom(), face.left())]
    assert gpuhog.dlib.face_locations(cut, device="cpu") == expected
    for batch in ([cut, cut[:9]], iter([cut, cut[:9]])):
        assert gpuhog.dlib.batch_face_locations(batch, device="cpu") == [expected, []]
    with pytest.raises(ValueError, match='only model="hog"'):
        gpuhog.dlib.face_locations(cut, 1, "cnn")


def test_without_dlib(tmp_path):
    program = f"""
import os, sys, numpy
sys.modules["dlib"] = None
import gpuhog
try:
    gpuhog.dlib.get_frontal_face_detector()
except gpuhog.MissingDependencyError as error:
    print(error)
os.environ["GPUHOG_DLIB_FRONTAL"] = {saved(tmp_path / "saved.svm", random_stored())!r}
print(gpuhog.dlib.get_frontal_face_detector("numpy").run(numpy.eye(40, dtype="u1"), 0, -9)[0])
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert all(part in output for part in ('".[dlib]"', "GPUHOG_DLIB_FRONTAL", '"face"', "rectangles[[("))


@given(*[st.tuples(*[st.integers(-6, 6)] * 4)] * 2)
def test_the_lookalike_behaves_as_dlibs_rectangle(first, second):
    def behaviour(module):
        a, b, place = module.rectangle(*first), module.rectangle(*second), module.point(*second[:2])
        names = (
            "left top right bottom width height area is_empty center dcenter tl_corner tr_corner bl_corner br_corner"
        )
        results = [getattr(a, name)() for name in names.split()]
        results += [a + b, a + place, a.intersect(b), a.contains(b), a.contains(place), a.contains(*second[:2])]
        results += [a == b, a != b, pickle.loads(pickle.dumps(a)), module.rectangles([a, b]), module.rectangle()]
        return [(repr(each), str(each)) for each in results]

    assert behaviour(lookalikes) == behaviour(real_dlib())


def test_simple_detectors_upsample_pool_save_and_pickle(tmp_path):
    dlib, image = real_dlib(), photo(size=(30, 40))
    paths = [saved(tmp_path / f"{n}.svm", random_stored(seed=n, upsampling=1 - n)) for n in (0, 1)]
    ours = simple_object_detector([simple_object_detector(path) for path in paths], "numpy")
    theirs = dlib.simple_object_detector([dlib.simple_object_detector(path) for path in paths])
    assert ours.num_detectors == 4
    assert ours.upsampling_amount == 1
    assert not hasattr(ours, "run")
    assert ours(image) == theirs(image) != theirs(image, 0) == ours(image, 0)
    ours.upsampling_amount = theirs.upsampling_amount = 2
    assert next(pickle.loads(pickle.dumps(ours)).detect_many([image])) == theirs(image)
    ours.save(tmp_path / "ours.svm")
    theirs.save(str(tmp_path / "theirs.svm"))
    assert (tmp_path / "ours.svm").read_bytes() == (tmp_path / "theirs.svm").read_bytes()
    assert fhog_object_detector(paths[0], "numpy")(image) == dlib.fhog_object_detector(paths[0])(image)


def test_threads_views_and_reused_buffers(tmp_path, device):
    detector = fhog_object_detector(saved(tmp_path / "a.svm", random_stored()), device)
    views = [noise((40, 90, 3), seed)[::-1, ::2, ::-1] for seed in range(4)]
    expected = [list(detector(view.copy())) for view in views]
    assert all(expected)
    with ThreadPoolExecutor(3) as pool:
        assert list(map(list, pool.map(detector, views))) == expected

    def frames(buffer):
        for view in views:
            buffer[:] = view
            yield buffer

    assert list(map(list, detector.detect_many(frames(views[0].copy())))) == expected


def test_bad_arguments_raise_what_dlib_raises(tmp_path):
    path, image = saved(tmp_path / "a.svm", random_stored()), noise((30, 30, 3))
    detector, other = fhog_object_detector(path, "numpy"), random_stored((40, 40), upsampling=0)
    small = simple_object_detector(saved(tmp_path / "b.svm", random_stored(upsampling=0)))
    large = simple_object_detector(saved(tmp_path / "c.svm", other))
    for error, message, call in [
        (RuntimeError, "8-bit grey or RGB", lambda: detector(image / 255)),
        (RuntimeError, "8-bit grey or RGB", lambda: detector(noise((30, 30, 4)))),
        (RuntimeError, "one image", lambda: detector.detect_many(image)),
        (RuntimeError, "missing.svm", lambda: fhog_object_detector(tmp_path / "missing.svm")),
        (RuntimeError, "fhog_object_detector", lambda: simple_object_detector(path)),
        (RuntimeError, "one size", lambda: simple_object_detector(detectors=[small, large])),
        (TypeError, "must be an array", lambda: detector("photo.jpg")),
        (TypeError, "whole number", lambda: detector(image, -1)),
        (TypeError, "whole number", lambda: detector(image, 1.0)),
        (ValueError, "upsample less", lambda: detector(image, 12)),
        (ValueError, "doubles", lambda: detector(image, 10**9)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_batch_takes_one_wait_and_launches_only_for_each_level(emulator, tmp_path):
    detector = Detector.load(saved(tmp_path / "a.svm", random_stored()), "cuda", threshold=1)
    batch = [noise((50, 60 + n, 3), n) for n in range(4)]
    list(detector.detect_many(batch))  # uploads the weights
    one, four = (costs(emulator, partial(detector.detect_many, images)) for images in (batch[:1], batch))
    assert one.launches == four.launches
    assert one.launches.count("resize_link") == len(detector.model.plan((50, 60)).scans) - 1
    assert one.counts == four.counts == (1, 1, 1)


@pytest.mark.parametrize(("min_size", "upsampling"), [(None, 0), (80, 0), (40, 1), (20, 2)])
def test_a_detector_gives_dlibs_boxes_cut_off_at_the_edge(min_size, upsampling):
    image = np.ascontiguousarray(PORTRAIT[30:150, 40:140])
    boxes, scores, _ = frontal_oracle().run(image, upsampling, -2)
    found = Detector.load("dlib", "cpu").detect(image, -2, min_size)
    assert_close(found.xyxy, xyxy(boxes).clip(0, [100, 120, 100, 120]), 0)
    assert_close(found.scores, scores, 2e-5)
    assert set(found.labels) == {"face"}


def test_the_settings_of_a_detector(tmp_path):
    detector, image = Detector.load(saved(tmp_path / "a.svm", random_stored()), "numpy"), photo(size=(90, 100))
    assert detector.settings.min_size == 17
    assert detector.box == [(5, 5, 22, 22)] * 2
    everything = detector.detect(image, -9, overlap=1)
    assert len(everything) == 2 * detector.model.plan((90, 100)).window_count
    heights = detector.detect(image, -9, 25, max_size=36, overlap=1).xyxy @ [0, -1, 0, 1]
    assert np.median(heights) == pytest.approx(27, abs=4)
    assert heights.max() == pytest.approx(35, abs=1)
    assert len(detector.detect(image, -9, stride=4, overlap=1)) > 3 * len(everything)
    mask = np.arange(100) < np.full((90, 1), 40)
    assert_same_detections(
        detector.detect(image, -9, overlap=1, mask=mask), everything[everything.xyxy @ [1, 0, 1, 0] < 80], 1e-6
    )


def test_files_work_wherever_a_model_does(tmp_path):
    path, image = tmp_path / "frontal.svm", tmp_path / "a.png"
    frontal().save(str(path))
    Image.fromarray(PORTRAIT).save(image)
    expected, detector = xyxy(frontal()(PORTRAIT)), Detector.load(path, "cpu")
    [record] = json_lines(run_cli("detect", image, "--model", path, "--device", "cpu").stdout)
    assert_close(record["boxes"], expected, 0)
    assert gpuhog.evaluate([Example(PORTRAIT, expected, ["face"])], path, device="cpu").ap50 == 1
    heat = gpuhog.heatmap(PORTRAIT, detector)
    assert heat.scores.max() == pytest.approx(record["scores"][0], abs=1e-3)
    detector.save(tmp_path / "copy.safetensors")
    for copy in (Detector.load(tmp_path / "copy.safetensors", "cpu"), pickle.loads(pickle.dumps(detector))):
        assert_same_detections(copy.detect(PORTRAIT, -2), detector.detect(PORTRAIT, -2))


def test_the_frontal_detector_can_be_exported(tmp_path):
    dlib = real_dlib()
    run_cli("export", "dlib", "-o", tmp_path / "frontal.svm")
    exported = dlib.fhog_object_detector(str(tmp_path / "frontal.svm"))
    assert_same_run(exported.run(PORTRAIT, 0, -2), frontal().run(PORTRAIT, 0, -2))


@pytest.mark.parametrize(("window", "cell"), [((32, 40), 8), ((15, 10), 5), ((12, 16), 4), ((8, 16), 8), ((3, 4), 1)])
def test_dlib_gives_an_exported_model_the_same_scores(window, cell, tmp_path):
    """Away from the edge, where dlib has empty cells and gpuhog a mirror."""
    dlib, hog = real_dlib(), HOG.felzenszwalb(window, cell)
    detector, image = random_detector(hog, overlap=1), noise((window[0] + 6 * cell, window[1] + 6 * cell))
    detector.save(tmp_path / "a.safetensors")
    assert "the threshold" in run_cli("export", tmp_path / "a.safetensors", "-o", tmp_path / "a.svm").output
    assert dlib.simple_object_detector(str(tmp_path / "a.svm")).upsampling_amount == 0
    theirs = np.array(dlib.fhog_object_detector(str(tmp_path / "a.svm")).run(image, 0, -99)[1])
    [features] = hog.windows(image, positions=[(3 * cell, 3 * cell)], device="numpy")
    assert np.abs(theirs - (features @ detector.weights + detector.bias)).min() < 2e-6


def test_an_exported_box_is_the_nearest_that_dlib_has(tmp_path):
    detector = random_detector(HOG.felzenszwalb((96, 64)), box=(12, 12, 52, 84), min_size=40)
    assert "dlib's will be (13, 13, 54, 86)" in " ".join(detector.export_dlib(tmp_path / "a.svm"))
    assert dlib_file.read(tmp_path / "a.svm").upsampling == 1
    with pytest.raises(ValueError, match=r"train it with HOG\.felzenszwalb"):
        random_detector().export_dlib(tmp_path / "b.svm")
