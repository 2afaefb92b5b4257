"""Training, on drawn shapes."""

import json
import logging
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVR, LinearSVC

import gpuhog
from gpuhog import HOG, BoxRegressor, Detector, Example
from gpuhog.backends import Job, choose, gpu_of, svm
from gpuhog.backends.cpu.lattice import separable
from gpuhog.boxes import around, centres, coverage, sides
from gpuhog.detection import detector_of, model_file
from gpuhog.detection.model import KeptOut, Model
from gpuhog.geometry import Grid
from gpuhog.streaming import silent
from gpuhog.training import time_left, trainer
from gpuhog.training.context import TrainingContext
from gpuhog.training.first_stage import templates
from gpuhog.training.first_stage.low_rank import Columns
from gpuhog.training.first_stage.negatives import Negatives
from gpuhog.training.sampling import positives
from gpuhog.training.second_stage import box_regression, optimiser, rescoring, training_set
from gpuhog.training.second_stage.network import ConvNet
from gpuhog.training.second_stage.rare_colour import with_rare_colour
from gpuhog.training.spec import choose_spec
from tests.conftest import has_gpu
from tests.emulator import cuml
from tests.support import assert_close, assert_same_detections, noise, photo, run_cli, shapes_scene

SMALL = HOG.dalal_triggs(24, cell=4)
RED, BLUE = (240, 70, 70), (70, 70, 240)
RINGS, UNSEEN = [shapes_scene(n) for n in range(6)], [shapes_scene(n) for n in range(100, 110)]
MIXED = [shapes_scene(n, ("ring", "cross")) for n in range(100, 106)]


@pytest.fixture(scope="module")
def rings():
    return gpuhog.train(RINGS, device="cpu")


def watch_pools(monkeypatch):
    """A list that gets the negatives of each fit."""
    pools, fit = [], templates._fit
    monkeypatch.setattr(templates, "_fit", lambda *arguments: pools.append(arguments[2]) or fit(*arguments))
    return pools


def test_defaults_give_a_good_detector(rings):
    result = gpuhog.evaluate(UNSEEN, rings)
    assert result.ap50 == 1
    assert result.precision == 1
    assert result.recall == 1
    assert result.iou > max(gpuhog.evaluate(UNSEEN, rings, refine=False).iou, 0.9)
    assert 10 < rings.settings.min_size < 25  # the rings are 30 to 50 pixels high
    assert len(rings.model.labels) == 1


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


def test_several_labels():
    train = [shapes_scene(n, ("ring", "cross")) for n in range(8)]
    detector = gpuhog.train(train, hog=SMALL, second_stage=False, tilts=[0, 10])
    assert detector.labels == ["ring", "cross"]
    assert len(detector.weights) == 4
    assert not detector.model.has_network
    assert all(figures.ap50 > 0.95 for figures in gpuhog.evaluate(MIXED, detector).labels.values())


def test_mirror_images():
    flags, image = [shapes_scene(n, ("flag",)) for n in range(6)], shapes_scene(99, ("flag",), count=1).image
    plain, both = (gpuhog.train(flags, hog=SMALL, mirror=mirror, threads=1) for mirror in (False, "separate"))
    assert [len(plain.detect(view, 0)) for view in (image, image[:, ::-1])] == [1, 0]
    assert [len(both.detect(view, 0)) for view in (image, image[:, ::-1])] == [1, 1]


def test_ignored_boxes_are_never_negatives(monkeypatch):
    examples, pools = [replace(each, ignored=[False, True]) for each in RINGS], watch_pools(monkeypatch)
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
    gpuhog.train(
        [shapes_scene(n) for n in range(60)],
        hog=hog,
        memory=0.8,
        regression=False,
        C=0.02,
        threads=1,
        validation=UNSEEN[:1],
    )
    assert 0.1e9 < max(sizes) * svm.BYTES_PER_VALUE <= 0.25e9


@pytest.mark.gpu
def test_both_stages_are_fitted_on_the_chosen_gpu(softgpu, monkeypatch):
    places, fit, gradients = set(), svm.fit, ConvNet.gradients
    monkeypatch.setattr(svm, "fit", lambda *given: places.add(("svm", gpu_of(given[0]))) or fit(*given))
    monkeypatch.setattr(
        ConvNet, "gradients", lambda net, batch: places.add(("network", gpu_of(batch.blocks))) or gradients(net, batch)
    )
    for module, constants in {
        optimiser: {"BATCH_SIZE": 4},
        rescoring: {"_LEAST_STEPS": 1, "_EPOCHS": 0, "_ABLATION_STEPS": 1, "_ABLATION_TESTS": 4},
        training_set: {"_LEAST_SAMPLES": 60, "_SAMPLES_OF_AN_OBJECT": 1},
        positives: {"_POSITIVES_OF_AN_OBJECT": 6},
        templates: {"_MOST_ROUNDS": 1},
    }.items():
        for name, value in constants.items():
            monkeypatch.setattr(module, name, value)
    small = [shapes_scene(n, count=1, size=(50, 60), heights=(22, 30)) for n in range(3)]
    detector = gpuhog.train(small, hog=SMALL, device="cuda:1", second_stage=True, C=0.1, validation=small[:1])
    assert places == {("svm", 1), ("network", 1)}
    assert gpuhog.evaluate(UNSEEN, detector, device="cpu", refine=False).ap50 > 0.9


@pytest.mark.gpu
@pytest.mark.parametrize("solver", [None, cuml.LinearSVC], ids=["ours", "cuml's stand-in"])
@pytest.mark.parametrize("c", [0.003, 0.15])
def test_the_svm_is_the_same_on_a_gpu(cupy, monkeypatch, solver, c):
    """On HOG features, which are far from centred."""
    monkeypatch.setattr(svm, "cuml_svm", lambda: solver)
    features = SMALL.windows(photo(size=(100, 100)), device="numpy").reshape(-1, SMALL.length)
    random = np.random.default_rng(0)
    margins = features @ random.normal(size=SMALL.length)
    problem = margins > np.percentile(margins, 80), random.uniform(0.5, 1, len(features)), c
    on_gpu = cupy.asarray(features)
    assert_close(svm.fit(on_gpu, *problem).scores(on_gpu), svm.fit(features, *problem).scores(features), 0.05)


@pytest.mark.gpu
def test_box_regression_is_the_same_on_a_gpu(cupy):
    random, device = np.random.default_rng(0), choose("cuda", 1).device
    for count in (10, 50):
        inputs, targets = random.random((count, 20), np.float32), random.random((count, 4), np.float32)
        with device.serving(None):
            found = box_regression._ridge(inputs.copy(), targets, device)
        assert_close(found.weights, Ridge(40).fit(inputs, targets).coef_.T, 1e-5)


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
        ({"annotations": RINGS, "validation": [Example(RINGS[0].image)]}, "`validation` has no box"),
        ({"annotations": RINGS, "memory": 0.1}, "memory"),
        ({"annotations": RINGS, "backgrounds": [__file__]}, "test_training.py"),
        ({"annotations": RINGS, "positives": [RINGS[0].image], "margin": 0.5}, "margin"),
    ],
)
def test_what_cannot_be_learned(options, message):
    with pytest.raises(ValueError, match=message):
        gpuhog.train(**options)


def test_one_object_in_one_image(caplog):
    scene = shapes_scene(0, count=1)
    detector = gpuhog.train([scene])
    assert gpuhog.evaluate([scene], detector).ap50 == 1
    assert detector.kept_out is None
    assert "the model is untested" in caplog.text


def test_figures_are_stored_and_are_those_of_evaluate(rings, tmp_path):
    rings.save(tmp_path / "model")
    figures = Detector.load(tmp_path / "model").kept_out
    assert figures == rings.kept_out
    assert figures.images == 4
    assert figures.objects == 8
    assert figures.ap50 == 1
    assert figures.threshold == rings.settings.threshold

    # One ring in each test image is called background, and the label is spelt otherwise.
    tests = [Example(each.image, each.boxes[:1], "RING") for each in UNSEEN]
    detector = gpuhog.train(RINGS, validation=tests, hog=SMALL)
    figures, result = detector.kept_out, gpuhog.evaluate(tests, detector)
    assert_close(
        [figures.ap50, figures.precision, figures.recall], [result.ap50, result.precision, result.recall], 1e-3
    )
    assert figures.precision < 0.9


def test_kept_out_images_are_not_learned_from(monkeypatch):
    pools, views, original = watch_pools(monkeypatch), [], templates.positive_windows
    monkeypatch.setattr(templates, "positive_windows", lambda *given: views.append(original(*given)) or views[-1])
    gpuhog.train(RINGS, hog=SMALL, regression=False)
    first_trial, second_trial, final = (set(each.examples.tolist()) for each in views)
    assert len(first_trial) == 4
    assert len(second_trial) == 4
    assert len(first_trial | second_trial) == 6
    assert len(final) == 6
    assert set(pools[1].examples.tolist()) == first_trial


def test_the_first_usable_model_survives_a_stop(tmp_path, caplog):
    def stop_once_saved(step, done, total):
        if (tmp_path / "model").exists():
            raise KeyboardInterrupt

    caplog.set_level(logging.INFO, "gpuhog")
    with pytest.raises(KeyboardInterrupt):
        gpuhog.train(RINGS, hog=SMALL, checkpoint=tmp_path / "model", progress=stop_once_saved)
    detector = Detector.load(tmp_path / "model")
    assert gpuhog.evaluate(UNSEEN, detector).recall > 0.9
    assert detector.settings.threshold == detector.kept_out.threshold
    assert f"is saved as {tmp_path / 'model'}" in caplog.text


def test_a_network_goes_on_from_the_trials(tmp_path, monkeypatch, caplog):
    fits, fit = [], optimiser.fit
    monkeypatch.setattr(optimiser, "fit", lambda *given: fits.append((given[0], given[2], fit(*given))) or fits[-1][2])
    monkeypatch.setattr(time_left, "_SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "gpuhog")
    scenes, steps = [shapes_scene(n, ("ring", "cross")) for n in range(8)], set()
    detector = gpuhog.train(
        scenes, hog=SMALL, second_stage=True, checkpoint=tmp_path / "model", progress=lambda step, *_: steps.add(step)
    )
    (_, trial_steps, trial), (final_start, final_steps, _) = fits[-2:]
    assert final_start is trial
    assert final_steps < trial_steps / 2
    assert_same_detections(Detector.load(tmp_path / "model").detect(scenes[0].image), detector.detect(scenes[0].image))
    assert {step for step in time_left._SPANS if "round 3" not in step} <= steps, "a step has been renamed"
    assert "Time left" in caplog.text
    assert all(figures.ap50 > 0.95 for figures in gpuhog.evaluate(MIXED, detector).labels.values())


def test_a_networks_high_threshold_becomes_0_and_keeps_its_boxes(monkeypatch):
    model, image = Detector.load("person").model, photo()
    figures = KeptOut(images=1, objects=1, crops=False, threshold=0.05, ap50=1, precision=1, recall=1)
    monkeypatch.setattr(trainer.holdout, "measure", lambda *_: (figures, {}))
    lowered, _ = trainer._measured(None, model, [None])
    assert lowered.settings.threshold == lowered.kept_out.threshold == 0
    before = detector_of(model, "cpu", 1).detect(image, threshold=-0.9)
    after = detector_of(lowered, "cpu", 1).detect(image, threshold=-0.95)
    assert len(before) > 0
    assert_close(after.xyxy, before.xyxy, 1e-3)
    assert_close(after.scores, before.scores - 0.05, 1e-5)


def test_the_time_left_follows_the_work_done(monkeypatch, caplog):
    now = [0]
    monkeypatch.setattr(time_left, "time", SimpleNamespace(monotonic=lambda: now[0]))
    caplog.set_level(logging.INFO, "gpuhog")
    progress = time_left.TimeLeft(silent, [1, 0.25], network=True)
    for now[0] in (0, 1200, 1201):
        progress("fitting the second stage", 10, 10)
    assert caplog.messages == ["Time left: about 5 min."]


def test_hopeless_labels_are_called_poor(monkeypatch, caplog):
    """Boxes on mere noise. The mistakes overflow a small pool, and must neither evict the rest nor go unreported."""
    monkeypatch.setattr(templates, "_MOST_NEGATIVES", 400)
    caplog.set_level(logging.INFO, "gpuhog")
    examples = [Example(noise((90, 120), n), [(5 + n, 10, 35 + n, 40), (70, 50 - n, 100, 80 - n)]) for n in range(40)]
    pools = watch_pools(monkeypatch)
    detector = gpuhog.train(examples[:32], validation=examples[32:], hog=SMALL, second_stage=False)
    assert detector.kept_out.ap50 < 0.3
    assert all(text in caplog.text for text in ("did not converge", "This model is poor", "Label more"))
    for pool in pools:
        assert len(pool.scores) <= 400
        assert_close(pool.regions[: len(pools[0].scores)], pools[0].regions, 0)


def test_colour_is_used_when_it_helps(tmp_path):
    scenes = [painted_scene(n, (RED, BLUE)) for n in range(32)]
    gpuhog.train(scenes[:18], validation=scenes[18:24], hog=SMALL, second_stage=True).save(tmp_path / "model")
    detector = Detector.load(tmp_path / "model")
    result = gpuhog.evaluate(scenes[24:], detector)
    assert all(detector.model.refiner.colour_grid)
    assert (
        min(result.ap50, result.precision, result.recall) > 0.85 > gpuhog.evaluate(scenes, detector, refine=False).ap50
    )
    margins = [(0, 500), (0, 500), (0, 0)]
    in_large_frames = [Example(np.pad(each.image, margins, "edge"), each.boxes) for each in scenes[24:]]
    assert gpuhog.evaluate(in_large_frames, detector).recall > 0.85


def test_few_objects_get_a_network_only_if_templates_alone_fail(rings, caplog):
    scenes = [painted_scene(n, (RED, BLUE)) for n in range(32)]
    detector = gpuhog.train(scenes[:18], validation=scenes[18:24], hog=SMALL)
    assert detector.model.has_network
    assert gpuhog.evaluate(scenes[24:], detector).ap50 > 0.85
    assert "This model is poor" not in caplog.text
    assert not rings.model.has_network


def painted_scene(seed, colours):
    """Two rings, whose edges are alike. The first colour is the object's."""
    grey, left = shapes_scene(seed), seed % 2
    image = np.dstack([grey.image] * 3)
    for half, colour in zip((image[:, :80], image[:, 80:]), colours[:: 1 if left else -1], strict=True):
        half[half[..., 0] == 240] = colour
    return Example(image, grey.boxes[1 - left])


def disc_scene(seed, colours):
    """The rings of a painted scene, filled in."""
    grey, scene = shapes_scene(seed), painted_scene(seed, colours)
    picture = Image.fromarray(scene.image)
    for box in grey.boxes:
        ImageDraw.Draw(picture).ellipse(box.tolist(), colours[0 if np.array_equal(box, scene.boxes[0]) else 1])
    return replace(scene, image=np.asarray(picture))


def crops_of(scenes):
    return [np.asarray(Image.fromarray(each.image).crop(each.boxes[0].tolist())) for each in scenes]


def crosses(count):
    return [np.dstack([shapes_scene(50 + n, ("cross",)).image] * 3) for n in range(count)]


def test_crops_of_a_rare_colour_find_only_that_colour():
    """No background shows a disc, and in the scenes every other disc has the wrong colour."""
    scenes = [disc_scene(n, (BLUE, RED)) for n in range(30)]
    options = {
        "positives": crops_of(scenes[:20]),
        "backgrounds": crosses(12),
        "hog": SMALL,
        "validation": scenes[20:24],
    }
    result = gpuhog.evaluate(scenes[24:], gpuhog.train(**options))
    assert min(result.ap50, result.precision, result.recall) > 0.85
    assert gpuhog.evaluate(scenes[20:], gpuhog.train(**options, second_stage=False)).precision < 0.7


@pytest.mark.parametrize(
    ("colours", "background", "counts"),
    [
        ([BLUE], RED, True),
        ([BLUE], BLUE, False),
        ([BLUE, RED, (70, 240, 70)], (0, 0, 0), False),
        ([(224, 172, 150)], BLUE, False),
        ([(110, 70, 50)], BLUE, False),
        ([(200, 200, 200)], BLUE, False),
    ],
    ids=["rare", "common", "varied", "light skin", "dark skin", "grey"],
)
def test_which_colours_count(colours, background, counts):
    crops = [
        Example(np.full((30, 30, 3), colours[n % len(colours)], np.uint8), (0, 0, 30, 30), crop=True) for n in range(12)
    ]
    examples = [*crops, Example(np.full((90, 90, 3), background, np.uint8))]
    spec = choose_spec(crops, None, None, [0], True)
    context = TrainingContext(examples, spec, choose("numpy", 1), 1, 0, 0, silent)
    assert with_rare_colour(context).spec.rare_colour == counts


@pytest.mark.parametrize("margin", [0, 0.1])
def test_the_parts_of_tight_crops_are_negatives(monkeypatch, margin):
    pools, crops = watch_pools(monkeypatch), crops_of([shapes_scene(n, count=1, heights=(70, 90)) for n in range(6)])
    gpuhog.train(positives=crops, margin=margin, backgrounds=crosses(4), validation=UNSEEN[:1], regression=False)
    assert (pools[-1].examples.min() < len(crops)) == (margin == 0)


def test_a_crowded_photo_keeps_to_the_budget():
    tiles = [shapes_scene(n, count=1, size=(32, 32), heights=(20, 28)) for n in range(20)]
    image = np.tile(np.hstack([each.image for each in tiles]), (30, 1))
    boxes = [each.boxes[0] + (32 * x, 32 * y) * 2 for y in range(30) for x, each in enumerate(tiles)]
    tracemalloc.start()
    try:
        detector = gpuhog.train([Example(image, boxes)], hog=SMALL, memory=0.75, threads=1, second_stage=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.35e9  # the rest of the budget is for the libraries
    assert gpuhog.evaluate([Example(image, boxes)], detector).recall > 0.95


@pytest.mark.parametrize(("spread", "objects", "shapes"), [(0.1, 500, 1), (0.3, 500, 2), (0.6, 500, 3), (0.6, 30, 1)])
def test_templates_follow_the_spread_of_shapes(spread, objects, shapes):
    widths = 100 * np.exp(np.random.default_rng(0).normal(0, spread, objects))
    examples = [Example("unread.png", [(0, 0, width, 100) for width in widths])]
    spec = choose_spec(examples, None, None, [0], True)
    assert len(spec.poses) == shapes
    assert 50 <= spec.min_size <= 90


def test_a_tall_template_enlarges_photos_only_for_its_own_objects(tmp_path):
    boxes = [(0, 0, 50, 25)] * 40 + [(0, 0, 25, 50)] * 40
    spec = choose_spec([Example("unread.png", boxes)], None, None, [0], True)
    assert spec.min_sizes == (2 * spec.min_size, spec.min_size)
    plain = Model.checked(spec.hog, np.ones((2, spec.hog.length)), 0, "car", spec.boxes, min_size=spec.min_size)
    model_file.save(replace(plain, min_sizes=spec.min_sizes), tmp_path / "model")
    model = model_file.load(tmp_path / "model")
    assert model.plan((300, 300)).window_count < plain.plan((300, 300)).window_count / 3
    for factor, enlarging in ((0.5, 0.5), (1, 0.5), (2, 1), (3, 1)):  # of `min_size`, and beside the plain model's
        ours, theirs = (each.with_settings(min_size=factor * spec.min_size) for each in (model, plain))
        assert_close(theirs.finest_scale / ours.finest_scale, enlarging, 1e-6)


def test_low_rank_templates_are_scored_by_their_terms():
    random, grid = np.random.default_rng(0), Grid.of(SMALL.descriptor)
    columns = Columns.strongest(svm.Plane(random.normal(size=SMALL.length), 0), grid)
    rows = svm.Plane(random.normal(0, 0.1, grid.columns * len(columns.weights)), 0.5)
    template, image = columns.template(rows), photo(size=(60, 70))
    model = Model.checked(SMALL, *template, "thing", None, max_size=24)
    plan = model.plan(image.shape[:2])
    assert separable.factored(model.templates, plan.lattice) is not None
    [hits] = choose("cpu", 1).scan([Job(image, plan)], model.templates, -np.inf)
    [features] = choose("numpy", 1).describe(image[None], plan)
    assert_close(hits.scores, rows.scores(columns.responses(features)), 1e-3)


def test_a_refit_ends_where_a_fit_on_all_the_negatives_does():
    random = np.random.default_rng(0)
    objects, others = (np.float32(random.normal(mean, 1, (count, 20))) for mean, count in ((0.7, 200), (0, 2000)))
    found = positives.Positives(objects, np.zeros(200, int), np.zeros(200, int), None, None)
    pool = Negatives(others, np.zeros(2000), np.zeros(2000, int), None, np.ones((2000, 1), bool))
    poor_start = svm.Plane(np.eye(20)[0], -3.0)
    resumed, whole = (templates._fit_pose(found, pool, 0, 0.1, start) for start in (poor_start, None))
    assert_close(resumed.scores(objects), whole.scores(objects), 0.05)


def test_the_svm_equals_scikit_learns():
    random = np.random.default_rng(0)
    features, weights = random.random((400, 30), np.float32), random.uniform(0.5, 1, 400)
    is_object = features[:, :5].sum(axis=1) + random.normal(0, 0.3, 400) > 2.7
    theirs = LinearSVC(C=0.1, intercept_scaling=1000, dual=False, tol=1e-8).fit(features, is_object, weights)
    for start in (None, svm.fit(features, is_object, weights, 0.01)):
        ours = svm.fit(features, is_object, weights, 0.1, start)
        assert_close(ours.scores(features), theirs.decision_function(features), 0.03)


def test_a_box_regressor_is_an_estimator():
    random = np.random.default_rng(0)
    images = random.random((60, 2, 2))
    boxes = images.reshape(60, 4) * 5 + (0, 0, 10, 10)
    assert clone(BoxRegressor(hog=SMALL)).hog == SMALL
    search = GridSearchCV(BoxRegressor(Ridge()), {"regressor__alpha": [100, 1e-3]}).fit(images, boxes)
    assert search.best_params_ == {"regressor__alpha": 1e-3}
    assert search.best_score_ > 0.99
    with pytest.raises(ValueError, match="parameter 'alpha'"):
        BoxRegressor().set_params(alpha=1)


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
    assert result["objects"] == 25
    assert result["ap50"] >= 0.98
