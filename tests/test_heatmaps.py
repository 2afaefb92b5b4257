"""Heat maps."""

import json
import os
import sys

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gpuhog
from gpuhog.heatmaps.network import _class_numbers
from tests.conftest import skip_outside_ci
from tests.support import assert_close, noise, random_detector, run_cli

sides = st.tuples(st.integers(1, 60), st.integers(1, 60))


def brightness(tiles):
    return tiles.reshape(len(tiles), -1).mean(axis=1)


@given(sides, sides, st.sampled_from([None, 0, 0.5, 0.9]))
def test_tiles_cover_the_image_and_the_map_is_their_mean(size, tile, overlap):
    image, grid = noise(size), tuple(np.minimum(size, tile).tolist())
    result = gpuhog.heatmap(
        image, brightness, **{"grid": grid} if overlap is None else {"tile": tile, "overlap": overlap}
    )
    sums, counts = np.zeros(size), np.zeros(size)
    for (x1, y1, x2, y2), score in zip(
        result.tiles.reshape(-1, 4).astype(int), result.tile_scores.ravel(), strict=True
    ):
        assert abs(score - image[y1:y2, x1:x2].mean()) < 1e-3
        sums[y1:y2, x1:x2] += score
        counts[y1:y2, x1:x2] += 1
    assert counts.min() >= 1
    assert overlap is not None or result.tile_scores.shape == grid
    assert_close(result.map, sums / counts, 1e-3)


def test_boxes_peak_and_batches():
    image, sizes = np.zeros((90, 120, 3)), []
    image[30:60, 80:], image[:30, :40] = 1, 0.6
    result = gpuhog.heatmap(image, lambda tiles: sizes.append(len(tiles)) or brightness(tiles), grid=3, batch=4)
    assert result.xyxy.tolist() == [[80, 30, 120, 60], [0, 0, 40, 30]]
    assert result.peak == (100, 45)
    assert sizes == [4, 4, 1]
    picture = result.draw()
    assert picture.width > 120
    assert sum(picture.getpixel((100, 45))) > sum(picture.getpixel((10, 10))) > sum(picture.getpixel((10, 80)))


def test_a_detectors_map_holds_its_best_window(device):
    detector, image = random_detector(device=device, scale_step=1.3), noise((200, 150))
    found, result = detector.detect(image, -9), gpuhog.heatmap(image, detector, grid=4)
    assert result.tile_scores.max() == found.scores[0]


def test_the_face_model_peaks_on_the_astronauts_face(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(skimage.data.astronaut()).save("a.png")
    assert_close(json.loads(run_cli("heatmap", "a.png", "--model", "face").stdout)["peak"], (225, 118), 15)
    assert Image.open("a-heatmap.png").height == 512
    assert "is an input" in run_cli("heatmap", "a.png", "-o", "a.png", "--overwrite", status=1).stderr


@pytest.mark.parametrize(
    ("scorer", "options", "message"),
    [
        (brightness, {"grid": 99}, "finer"),
        (brightness, {"grid": 2, "tile": 5}, "not both"),
        (brightness, {"overlap": 1}, "overlap"),
        (lambda tiles: [1], {}, "one finite number"),
        (lambda tiles: brightness(tiles) * np.nan, {}, "one finite number"),
        ("person", {}, "too small"),
    ],
)
def test_bad_input(scorer, options, message):
    with pytest.raises(ValueError, match=message):
        gpuhog.heatmap(noise((40, 40)), scorer, **options)


def test_classes_by_name_or_number():
    labels = {n: f"thing {n}" for n in range(1000)} | {281: "tabby, tabby cat", 383: "Madagascar cat"}
    assert (
        _class_numbers("Cats", labels) == _class_numbers("281 - 293", labels) == _class_numbers(range(281, 294), labels)
    )
    assert _class_numbers(["Tabby cat", 5, "7,tabby"], labels) == [5, 7, 281]
    for wrong, message in [("madagascar", "383"), (1000, "0 to 999"), ("9-3", "0 to 999")]:
        with pytest.raises(ValueError, match=message):
            _class_numbers(wrong, labels)


def test_without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(gpuhog.MissingDependencyError, match=r"\[network\]"):
        gpuhog.ImageNetScorer("microsoft/resnet-50", "cats")


@pytest.mark.thorough
def test_a_real_network_finds_the_cat():
    try:
        scorer = gpuhog.ImageNetScorer(os.environ.get("GPUHOG_NETWORK", "microsoft/resnet-50"), "cats")
    except gpuhog.MissingDependencyError as error:
        skip_outside_ci(str(error))
    assert scorer([skimage.data.chelsea()])[0] > 0.9
    photo = Image.fromarray(skimage.data.rocket())
    photo.paste(Image.fromarray(skimage.data.chelsea()).resize((180, 120)), (420, 60))
    x, y = gpuhog.heatmap(photo, scorer).peak
    assert 420 < x < 600
    assert 60 < y < 180
