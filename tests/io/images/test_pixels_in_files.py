"""Cameras' ranges and transparent art give the same results from a file, in every command, as plain pixels do."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import gpuhog
from tests.support import assert_close, iou, json_lines, run_cli, street, write_video

GREY = np.asarray(Image.fromarray(street()).convert("L"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("black", "white"), [(0, 1023), (51241, 52181)])
def test_deep_files_give_the_boxes_of_a_png(black, white):
    deep = np.rint(black + GREY / 255 * (white - black)).astype(np.uint16)
    Image.fromarray(GREY).save("bytes.png")
    Image.fromarray(deep).save("deep.png")
    write_video("deep.mkv", [deep], codec="ffv1", given="gray16le", stream_settings={"pix_fmt": "gray16le"})
    tifffile.imwrite("deep.tif", deep.astype(np.uint32))
    tifffile.imwrite("high.tif", deep.astype(np.uint32) << 16)
    plain, png, video, tiff, high = gpuhog.iter_records(["bytes.png", "deep.png", "deep.mkv", "deep.tif", "high.tif"])
    assert png["boxes"] == video["boxes"] == tiff["boxes"]
    for record in (png, high):
        [box] = record["boxes"]
        assert iou(box, plain["boxes"][0]) > 0.8


def art(name, shape, ink, hidden_seed=None):
    alpha = Image.new("L", (64, 64))
    getattr(ImageDraw.Draw(alpha), shape)((12, 8, 50, 56), 255)
    colours = np.full((64, 64, 3), ink, np.uint8)
    if hidden_seed is not None:
        hidden = np.asarray(alpha) == 0
        colours[hidden] = np.random.default_rng(hidden_seed).integers(0, 256, (hidden.sum(), 3))
    Image.fromarray(np.dstack([colours, alpha])).save(name)


@pytest.mark.parametrize("ink", [0, 255])
def test_transparent_art_is_the_shape_that_a_person_sees(ink):
    art("round.png", "ellipse", ink)
    art("square.png", "rectangle", ink)
    art("query.png", "ellipse", ink, hidden_seed=1)
    run_cli("index", "round.png", "square.png", "-o", "i")
    [answer] = json_lines(run_cli("search", "i", "query.png", "--json").stdout)
    same, other = answer["matches"]
    assert same == {"source": "round.png", "distance": 0}
    assert other["distance"] > 0.5

    for options in ([], ["--grey"], ["--descriptor", "dalal-triggs"]):
        run_cli("features", "round.png", "query.png", "-o", "f.npy", "--overwrite", *options)
        clean, noisy = np.load("f.npy")
        assert clean.any()
        assert_close(noisy, clean, 0)

    clean, noisy = (
        gpuhog.heatmap(name, lambda tiles: tiles.std(axis=(1, 2)).max(axis=1), grid=4).tile_scores
        for name in ("round.png", "query.png")
    )
    assert clean.max() > 50
    assert_close(noisy, clean, 0)


def test_a_hidden_person_is_not_found():
    Image.fromarray(np.dstack([street(), np.eye(*GREY.shape, dtype=np.uint8) * 255])).save("hidden.png")
    assert json.loads(run_cli("detect", "hidden.png", "--draw", "out").stdout)["boxes"] == []
    assert Path("out/hidden.png").exists()


@pytest.mark.parametrize("mode", ["P", "PA", "L", "RGB", "La", "RGBa"])
def test_a_pillow_image_keeps_its_transparency(mode):
    art = np.zeros((128, 64, 2), np.uint8)
    art[30:90, 20:40, 1] = 255
    Image.fromarray(art).save("art.png")
    if mode == "PA":  # Pillow 11's `convert` would lose the alpha
        image = Image.fromarray(art[..., 0]).convert("P")
        image.putalpha(Image.fromarray(art[..., 1]))
    elif mode in ("La", "RGBa"):
        image = Image.fromarray(art).convert("LA" if mode == "La" else "RGBA").convert(mode)
    else:  # with a transparent colour, which is all but black
        Image.fromarray(np.uint8(art[..., 1] == 0)).convert(mode).save(
            "key.png", transparency=(1, 1, 1) if mode == "RGB" else 1
        )
        image = Image.open("key.png")
    hog = gpuhog.HOG.dalal_triggs()
    expected = hog.describe([gpuhog.Example("art.png").pixels()])
    assert expected.any()
    assert_close(hog.describe([image]), expected, 1e-6)
