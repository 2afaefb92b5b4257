"""gpuhog's own model files."""

import inspect
import json
import os
from dataclasses import replace
from typing import get_args

import cv2
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpuhog import HOG, Detector, models
from gpuhog.detection import model_file, refiner_file
from gpuhog.geometry import Descriptor
from gpuhog.io.models import tensor_file
from tests.paths import STORED
from tests.support import assert_close, assert_same_detections, photo, random_detector, refined_detector, run_cli


@settings(max_examples=25)
@given(
    hog=st.builds(
        HOG.dalal_triggs,
        st.sampled_from([(48, 24), 72]),
        cell=st.sampled_from([8, (6, 4)]),
        bins=st.integers(1, 12),
        signed=st.booleans(),
        gamma=st.booleans(),
        sigma=st.floats(0.5, 20),
        grey=st.booleans(),
        value_range=st.sampled_from([None, (10, 200.5)]),
    ),
    label=st.text(),
    threshold=st.sampled_from([-np.inf, -0.3]),
    max_size=st.sampled_from([None, 90.5]),
    padding=st.sampled_from([None, 0, (3, 9)]),
)
def test_round_trip(tmp_path, hog, **options):
    detector = random_detector(hog, box=(1.5, 2, 20, 40), scale_step=1.5, **options)
    detector.save(tmp_path / "é model.hog")
    loaded = Detector.load(tmp_path / "é model.hog")
    assert loaded.hog == hog
    assert loaded.box == detector.box
    assert loaded.label == detector.label
    assert loaded.settings == detector.settings
    assert_same_detections(loaded.detect(photo()), detector.detect(photo()))


def test_format_1_still_opens():
    detector = Detector.load(STORED / "model-format-1.safetensors")
    assert detector.hog == HOG.dalal_triggs(
        (24, 16), bins=4, signed=True, gamma=False, grey=True, value_range=(0, 4095)
    )
    assert detector.label == "thing"
    assert detector.box == (1, 2, 15, 22)
    assert detector.bias == -0.5
    expected = {"threshold": 0.25, "min_size": 30, "max_size": 90, "scale_step": 1.1, "stride": (4, 8), "overlap": 0.4}
    expected |= {"padding": None, "smooth": True, "prefer_larger": 0.1, "refine": True, "labels": None}
    assert vars(detector.settings) == expected
    assert_close(detector.weights, np.arange(32) / 32, 0)
    proposals, layers = detector.model.refiner.proposals, refiner_file.layers(detector.model.refiner)
    assert proposals.gate == -0.75
    assert proposals.descriptor.bins == 2
    assert_close(layers["regression"].weights, np.arange(64).reshape(4, 16) / 64, 0)
    assert layers["hidden"].biases.tolist() == [1, 2]
    assert layers["output"].weights.tolist() == [[3, 4]]


def test_the_released_face_model_gives_the_released_results():
    found = Detector.load(STORED / "face-format-1.safetensors").detect(photo(size=(512, 512)), threshold=-0.75)
    expected = json.loads((STORED / "face-format-1.json").read_text())
    assert_close(found.xyxy, expected["boxes"], 0.01)
    assert_close(found.scores, expected["scores"], 1e-4)


RELEASED = json.loads((STORED / "trained/results.json").read_text())
"""For models that the first two releases trained, what each found in one picture, and the fingerprint for its jobs."""


@pytest.mark.parametrize("name", RELEASED)
def test_a_trained_model_gives_what_its_release_gave(name, device, tmp_path):
    expected, path = RELEASED[name], STORED / f"trained/{name}.safetensors"
    Detector.load(path).save(tmp_path / "again")
    for detector in (Detector.load(path, device), Detector.load(tmp_path / "again", device)):
        assert model_file.fingerprint(detector.model) == expected["fingerprint"]
    found = detector.detect(np.asarray(Image.open(STORED / "trained/shapes.png")), threshold=-1)
    assert_close(found.xyxy, expected["boxes"], 0.01)
    assert_close(found.scores, expected["scores"], 1e-4)
    assert found.labels == expected["labels"]


def rewritten(source, target, change):
    """A copy of a model file, whose description went through a function that changes it in place."""
    description, arrays = tensor_file.read(source, "model", model_file.FORMAT_VERSION)
    change(description)
    tensor_file.write(target, "model", model_file.FORMAT_VERSION, description, arrays)
    return target


def test_a_saved_model_states_every_value(tmp_path):
    refined_detector(HOG.skimage(24), "numpy", units=0).save(tmp_path / "model")
    description, _ = tensor_file.read(tmp_path / "model", "model", model_file.FORMAT_VERSION)
    assert description["refiner"].keys() == refiner_file.completed(description["refiner"]).keys()
    assert description["settings"].keys() == vars(random_detector().settings).keys() - {"labels"}
    for hog in (description["hog"], description["refiner"]["hog"]):
        assert hog.keys() == {"variant", *inspect.signature(HOG.skimage).parameters}


@pytest.mark.parametrize("variant", [each.name for each in get_args(Descriptor)])
def test_the_codes_defaults_do_not_reach_a_file(variant, tmp_path, monkeypatch):
    make = getattr(HOG, variant)
    original = Detector(make(), np.zeros(make().length))
    original.save(tmp_path / "whole")
    bare = rewritten(
        tmp_path / "whole", tmp_path / "bare", lambda old: old.update(hog={"variant": variant}, settings={})
    )
    for kind in ("__defaults__", "__kwdefaults__"):
        defaults = getattr(make, kind)
        changed = dict.fromkeys(defaults, "changed") if isinstance(defaults, dict) else ("changed",) * len(defaults)
        monkeypatch.setattr(make.__func__, kind, changed)
    other_settings = replace(original.settings, max_size=999, padding=3, threshold=7)
    monkeypatch.setattr("gpuhog.detection.model.Settings", lambda *_: other_settings)
    for loaded in (Detector.load(tmp_path / "whole"), Detector.load(bare)):
        assert loaded.hog == original.hog
        assert loaded.settings == original.settings


CONVOLUTIONS = [(2, True, 32), (1, False, 64)]


def test_every_part_of_a_second_stage_is_saved(tmp_path):
    fields = {"context": (1.2, 1.4), "sees_place": True, "usual_frame": (60, 80), "colour_grid": (2, 3)}
    fields |= {"scan_weight": 0.3, "size_prior": 0.1, "least_candidates": 20, "windows_per_candidate": 99}
    detector = refined_detector(HOG.dalal_triggs(24, cell=4), "cpu", 2, convolutions=CONVOLUTIONS, **fields)
    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model", "cpu")
    parts = vars(loaded.model.refiner) | vars(loaded.model.refiner.proposals)
    assert {name: parts[name] for name in fields} == fields
    assert_same_detections(loaded.detect(photo()), detector.detect(photo()))


@pytest.mark.parametrize(
    "change",
    [
        {"convolutions": [{"side": 3, "pools": True}, {"side": 1, "pools": False}]},
        {"convolutions": [{"side": 2, "pools": False}, {"side": 1, "pools": False}]},
        {"convolutions": [{"side": 2, "pools": True}, {"side": 1 << 40, "pools": True}]},
        {"convolutions": [{"side": 2, "pools": True}]},
        {"convolutions": [{"side": 2, "pools": True}] * 3},
        {"convolutions": [3]},
        {"regression_sees_units": False},
        {"aligns": True},
        {"votes": False},
        {"sees_place": True},
        {"usual_frame": [0, 80]},
        {"usual_frame": [60, 1 << 40]},
    ],
    ids=range(12),
)
def test_layers_that_do_not_fit_each_other_are_refused(tmp_path, change):
    """The kernels check no bounds."""
    path = tmp_path / "model"
    refined_detector(HOG.dalal_triggs(24, cell=4), "cpu", convolutions=CONVOLUTIONS).save(path)
    assert len(Detector.load(rewritten(path, tmp_path / "same", lambda _: None)).model.refiner.convolutions) == 2
    with pytest.raises(ValueError, match="is damaged"):
        Detector.load(rewritten(path, tmp_path / "changed", lambda description: description["refiner"].update(change)))


def test_weights_are_narrowed_only_without_loss(tmp_path):
    hog, sizes = HOG.dalal_triggs(), []
    for value in (0.5, 0.1):
        Detector(hog, np.full(hog.length, value)).save(tmp_path / "model")
        assert np.all(Detector.load(tmp_path / "model").weights == np.float32(value))
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] - sizes[0] == 2 * hog.length


def test_export_gives_opencv_the_same_window_scores(tmp_path):
    detector, image = Detector.load("pedestrian"), photo()
    left_out = run_cli("export", "pedestrian", "-o", tmp_path / "person.xml").stderr
    assert all(part in left_out for part in ("box regression", "second stage", "threshold", "'person'"))
    corners, scores = cv2.HOGDescriptor(str(tmp_path / "person.xml")).detect(image[..., ::-1].copy(), -99)
    ours = detector.hog.windows(image, positions=corners[:, ::-1]) @ detector.weights + detector.bias
    assert len(scores) > 100
    assert_close(ours, scores, 1e-3)


def test_what_opencv_cannot_hold_is_not_exported(tmp_path):
    for detector, message in [
        (random_detector(HOG.skimage()), "Dalal"),
        (Detector(HOG.dalal_triggs(16), np.ones((2, 36))), "has 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            detector.export_opencv(tmp_path / "a.xml")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.safetensors"
    random_detector(label="earlier").save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        random_detector(label="later").save(path)
    assert Detector.load(path).label == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_has_the_permissions_of_any_new_file(tmp_path):
    random_detector().save(tmp_path / "model")
    (tmp_path / "other").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "other").stat().st_mode


def with_metadata(**metadata):
    return safetensors.numpy.save({"weights": np.zeros(3)}, {"gpuhog": json.dumps(metadata)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a gpuhog model"),
        (b"\x80\x04a pickle", "not a gpuhog model"),
        ((STORED / "model-format-1.safetensors").read_bytes()[:-5], "damaged"),
        (safetensors.numpy.save({"weights": np.zeros(3)}), "not a gpuhog model"),
        (with_metadata(kind="model", format_version=99), "upgrade gpuhog"),
        (with_metadata(kind="index", format_version=1), "index, not a model"),
        (with_metadata(kind="model", format_version=1), "damaged"),
    ],
    ids=range(7),
)
def test_unusable_files(tmp_path, content, message):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        Detector.load(tmp_path / "model")


def test_an_unknown_name_lists_the_built_in_models():
    with pytest.raises(FileNotFoundError, match="person"):
        Detector.load("people")


def test_a_name_that_would_not_load_again_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"model\.safetensors"):
        random_detector().save(tmp_path / "model.xml")


def test_a_zeroed_block_is_noticed(tmp_path):
    Detector.load("person").save(path := tmp_path / "model")
    content = path.read_bytes()
    path.write_bytes(content[:8192] + bytes(4096) + content[12288:])
    with pytest.raises(ValueError, match="checksum"):
        Detector.load(path)


@pytest.mark.parametrize("name", ["person", "pedestrian", "face"])
def test_the_built_in_models_have_a_checksum(name):
    with safetensors.safe_open(models.find(name), "numpy") as file:
        assert "checksum" in json.loads(file.metadata()["gpuhog"])
