"""Training, on drawn shapes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.svm import SVR, LinearSVC

import gpuhog
from gpuhog import HOG, BoxRegressor, Detector, Example
from gpuhog.backends import svm
from gpuhog.boxes import around, centres, coverage, sides
from gpuhog.training import templates
from tests.conftest import has_gpu
from tests.emulator.runtime import DeviceArray
from tests.support import assert_close, assert_same_detections, run_cli, shapes_scene

SMALL = HOG.dalal_triggs(24, cell=4)
RINGS, UNSEEN = [shapes_scene(n) for n in range(6)], [shapes_scene(n) for n in range(100, 110)]


@pytest.fixture(scope="module")
def rings():
    return gpuhog.train(RINGS, device="cpu")


def test_defaults_give_a_good_detector(rings):
    result = gpuhog.evaluate(UNSEEN, rings)
    assert (result.ap50, result.precision, result.recall) == (1, 1, 1)
    assert result.iou > max(gpuhog.evaluate(UNSEEN, rings, refine=False).iou, 0.9)
    assert rings.settings.min_size <= rings.hog.window[0] / 2


def test_a_seed_repeats_whatever_the_threads(rings, tmp_path):
    gpuhog.train(RINGS, device="cpu", threads=1).save(tmp_path / "model")
    assert_same_detections(
        Detector.load(tmp_path / "model", "cpu").detect(UNSEEN[0].image), rings.detect(UNSEEN[0].image)
    )
    assert not np.array_equal(gpuhog.train(RINGS, device="cpu", seed=1).weights, rings.weights)


def test_twenty_tight_crops_and_a_dozen_backgrounds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("crops", "empty"):
        Path(folder).mkdir()
    for n in range(20):
        scene = shapes_scene(n, count=1)
        Image.fromarray(scene.image).crop(scene.boxes[0].tolist()).save(f"crops/{n}.png")
    for n in range(12):
        Image.fromarray(shapes_scene(50 + n, ("cross",)).image).save(f"empty/{n}.png")
    command = "train", "--positives", "crops", "--backgrounds", "empty", "--label", "ring", "-o", "ring.safetensors"
    assert "hard negatives" in run_cli(*command, "--hardest", "hardest.png").stderr
    assert Image.open("hardest.png").width > 1000
    result = gpuhog.evaluate(UNSEEN, "ring.safetensors")
    assert min(result.ap50, result.precision, result.recall) >= 0.9
    assert "--overwrite" in run_cli(*command, status=1).stderr
    assert "is an input" in run_cli(*command, "--overwrite", "--hardest", "crops/0.png", status=1).stderr


@pytest.mark.parametrize("second_stage", [False, True])
def test_several_labels(second_stage):
    train, test = ([shapes_scene(n, ("ring", "cross")) for n in part] for part in (range(8), range(100, 106)))
    detector = gpuhog.train(train, hog=SMALL, second_stage=second_stage, tilts=[0] if second_stage else [0, 10])
    assert (detector.labels, len(detector.weights)) == (["ring", "cross"], 2 if second_stage else 4)
    assert (detector.model.refiner.output is not None) == second_stage
    assert all(figures.ap50 > 0.95 for figures in gpuhog.evaluate(test, detector).labels.values())


def test_mirror_images():
    flags, image = [shapes_scene(n, ("flag",)) for n in range(6)], shapes_scene(99, ("flag",), count=1).image
    plain, both = (gpuhog.train(flags, hog=SMALL, mirror=mirror, threads=1) for mirror in (False, "separate"))
    assert [len(plain.detect(view, 0)) for view in (image, image[:, ::-1])] == [1, 0]
    assert [len(both.detect(view, 0)) for view in (image, image[:, ::-1])] == [1, 1]


def test_ignored_boxes_are_never_negatives(monkeypatch):
    examples, pools, refit = [replace(each, ignored=[False, True]) for each in RINGS], [], templates._refit
    monkeypatch.setattr(templates, "_refit", lambda *arguments: pools.append(arguments[2].all()) or refit(*arguments))
    assert gpuhog.evaluate(UNSEEN, gpuhog.train(examples, hog=SMALL)).recall == 1
    for pool in pools:
        for number, region in zip(pool.examples, pool.regions, strict=True):
            box = around(centres(region), sides(region) * 16 / 24)
            assert gpuhog.iou(box, examples[number].boxes).max() <= 0.3
            assert coverage(box[None], examples[number].boxes[1:]).max() <= 0.3


def test_the_svms_rows_keep_to_the_budget(monkeypatch):
    sizes, fit = [], svm.fit
    monkeypatch.setattr(svm, "fit", lambda features, *rest: sizes.append(features.size) or fit(features, *rest))
    hog = HOG.dalal_triggs(40, cell=4, bins=36)
    gpuhog.train([shapes_scene(n) for n in range(60)], hog=hog, memory=0.8, regression=False, C=0.02, threads=1)
    assert 0.1e9 < max(sizes) * svm.BYTES_PER_VALUE <= 0.25e9


def test_cuml_gets_its_features_on_the_device(emulator, monkeypatch):
    """A stand-in with cuML's signature. The next test runs the real one."""

    class CumlSvm:
        def __init__(self, *, C, tol, max_iter, output_type, verbose):
            assert verbose <= 2
            self.c = C

        def fit(self, features, labels, sample_weight):
            assert isinstance(features, DeviceArray)
            assert abs(sample_weight.mean() - 1) < 1e-5
            fitted = LinearSVC(C=self.c / 2).fit(emulator.download(features), labels, sample_weight=sample_weight)
            self.coef_, self.intercept_ = fitted.coef_, fitted.intercept_
            return self

        def decision_function(self, features):
            return emulator.download(features) @ self.coef_[0] + self.intercept_

    monkeypatch.setattr(svm, "_cuml_svm", lambda: CumlSvm)
    small = [shapes_scene(n, count=1, size=(50, 60), heights=(22, 30)) for n in range(3)]
    detector = gpuhog.train(small, hog=SMALL, device="cuda", regression=False, C=0.1)
    assert gpuhog.evaluate(UNSEEN, detector, device="cpu").ap50 > 0.9


@pytest.mark.gpu
@pytest.mark.skipif(not has_gpu(), reason="cuML needs a GPU")
def test_cuml():
    pytest.importorskip("cuml")
    assert gpuhog.evaluate(UNSEEN, gpuhog.train(RINGS, device="cuda")).ap50 > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"annotations": [Example(RINGS[0].image)]}, "no object"),
        ({"positives": [RINGS[0].image]}, "`backgrounds`"),
        ({"annotations": RINGS, "label": "cat"}, "there are ring"),
        ({"annotations": RINGS, "memory": 0.1}, "memory"),
        ({"annotations": RINGS, "backgrounds": [__file__]}, "test_training.py"),
        ({"annotations": RINGS, "positives": [RINGS[0].image], "margin": 0.5}, "margin"),
    ],
)
def test_what_cannot_be_learned(options, message):
    with pytest.raises(ValueError, match=message):
        gpuhog.train(**options)


def test_one_object_in_one_image():
    scene = shapes_scene(0, count=1)
    assert gpuhog.evaluate([scene], gpuhog.train([scene])).ap50 == 1


@pytest.mark.parametrize(("regressor", "hog"), [(None, HOG.dalal_triggs(48)), (SVR(C=100), None)])
def test_any_regressor_fits_boxes(regressor, hog):
    scenes = [shapes_scene(n, count=1, size=(48, 48), heights=(24, 36)) for n in range(240)]
    images, boxes = np.array([each.image for each in scenes]), np.array([each.boxes[0] for each in scenes])
    model = BoxRegressor(regressor, hog).fit(images[:200], boxes[:200])
    assert model.score(images[200:], boxes[200:]) > 0.8
    assert_close(model.predict(images[200:]), boxes[200:], 8)


def test_few_shot_faces(data, tmp_path):
    run_cli("train", data / "faces/few-shot/training.xml", "-o", tmp_path / "model")
    result = json.loads(
        run_cli("evaluate", data / "faces/few-shot/testing.xml", "--model", tmp_path / "model", "--json").stdout
    )
    assert (result["objects"], result["ap50"] >= 0.98) == (25, True)
