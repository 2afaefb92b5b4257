"""TIFF files that are read in parts. What counts as large is made tiny here."""

import json

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

import gpuhog
from gpuhog.cli import main
from gpuhog.detection.pieces import overview, search
from gpuhog.io import formats, images, rasters
from gpuhog.io.frames import open_frames
from tests.detection.test_pieces import SMALL, linear, scene
from tests.support import assert_same_detections

IMAGE = scene(150, 210)
BANDS = scene(150, 210, channels=5).astype(np.uint16) * 11
GREY = {"photometric": "minisblack"}


@pytest.fixture
def large(monkeypatch):
    """Makes these files large, and too large to be read whole."""

    def lower_the_limits():
        monkeypatch.setattr(rasters, "LARGE", 10_000)
        monkeypatch.setattr(formats, "MAX_PIXELS", 10_000)
        monkeypatch.setattr(rasters, "_BLOCK_PIXELS", 64 * 64)
        monkeypatch.setattr(search, "PIECE_SIDE", 90)
        monkeypatch.setattr(overview, "MOST_PIXELS", 9000)

    return lower_the_limits


def turned(orientation):
    return {"extratags": [(274, "H", 1, orientation)]}


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (IMAGE, {}),
        (IMAGE, {"tile": (32, 48)}),
        (IMAGE, {"tile": (64, 64), "compression": "jpeg", "bigtiff": True}),
        (IMAGE, {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
        (IMAGE.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}),
        (IMAGE.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb", "tile": (48, 32)}),
        (BANDS[..., 0], {"byteorder": ">"}),
        (BANDS[..., 0], {"byteorder": ">", "compression": "zlib", "photometric": "miniswhite"}),
        (BANDS[..., 0], {"photometric": "miniswhite"}),
        (BANDS[..., :4], {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (BANDS[..., :4], {"photometric": "rgb", "extrasamples": ["unspecified"], "tile": (32, 32)}),
        (BANDS[..., 0], {"photometric": "palette", "colormap": np.arange(3 << 16).reshape(3, -1).astype(np.uint16)}),
        *((IMAGE, {"tile": (32, 48), **turned(orientation)}) for orientation in range(2, 9)),
    ],
)
def test_parts_of_a_file_are_parts_of_its_picture(tmp_path, large, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    expected = np.atleast_3d(images.read(tmp_path / "a.tif"))
    large()
    [frame] = open_frames(str(tmp_path / "a.tif"))
    assert frame.is_large
    assert np.array_equal(frame.raster(None).whole(), expected)
    rows, columns = np.array([3, 70, 71, 149]), np.arange(29, 140)
    assert np.array_equal(frame.raster(None).take(rows, columns), expected[rows][:, columns])


@pytest.mark.parametrize("layout", [{}, {"tile": (32, 32), "compression": "zlib"}])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_bands_are_chosen_in_files_of_any_size(tmp_path, large, layout, planes):
    stored = BANDS if planes == "contig" else BANDS.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, planarconfig=planes, **GREY, **layout)
    detector = linear(SMALL, "cpu")
    expected = detector.detect(BANDS[..., [4, 1, 0]])
    assert_same_detections(detector.detect(tmp_path / "a.tif", bands=(4, 1, 0)), expected)
    large()
    assert_same_detections(detector.detect(tmp_path / "a.tif", bands=(4, 1, 0)), expected)
    with pytest.raises(ValueError, match=r"a\.tif: .*`bands`"):
        detector.detect(tmp_path / "a.tif")


def test_infrared_is_a_band_though_it_is_no_part_of_the_picture(tmp_path):
    pixels, detector = scene(60, 70, channels=4), linear(SMALL, "cpu")
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert_same_detections(detector.detect(tmp_path / "a.tif", bands=3), detector.detect(pixels[..., 3]))


def test_a_slide_is_searched_once_and_a_stack_page_by_page(tmp_path, large):
    for name, pages in {"slide.tif": [IMAGE, IMAGE[::4, ::4], IMAGE[:20]], "stack.tif": [IMAGE, IMAGE[::-1]]}.items():
        for page in pages:
            tifffile.imwrite(tmp_path / name, page, tile=(32, 32), append=True)
    large()
    slide, first, second = gpuhog.iter_records(tmp_path, linear(SMALL, "cpu"))
    assert "frame" not in slide
    assert slide["boxes"] == first["boxes"] != second["boxes"]
    assert second["frame"] == 1


def test_a_job_with_crops_and_a_drawing(tmp_path, large):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, planarconfig="contig", tile=(32, 32), **GREY)
    linear(SMALL, "cpu").save(tmp_path / "model.safetensors")

    def run(name, *bands):
        arguments = ["detect", "--bands", *bands, tmp_path / "a.tif", "--model", tmp_path / "model.safetensors"]
        arguments += ["-o", tmp_path / f"{name}.jsonl", "--draw", tmp_path / name, "--crops", tmp_path / f"{name}s"]
        return CliRunner().invoke(main, [*map(str, arguments), "--resume", "--device=cpu", "--max-size=70"])

    assert run("whole", 5, 2, 1).exit_code == 0
    large()
    assert run("part", 5, 2, 1).exit_code == 0
    whole, parts = (json.loads((tmp_path / f"{name}.jsonl").read_text()) for name in ("whole", "part"))
    assert parts == whole
    crops = sorted((tmp_path / "wholes").glob("*.png"))
    assert len(crops) == len(whole["boxes"]) > 3
    for crop in crops:
        assert crop.read_bytes() == (tmp_path / "parts" / crop.name).read_bytes()
    with Image.open(next((tmp_path / "part").glob("a*"))) as drawn:
        assert drawn.size == (105, 75)
    assert "another choice of --bands" in run("part", 5).output
    assert "counted from 1" in run("other", 0, 1, 2).output


def test_a_damaged_tile_costs_no_other_file(tmp_path, large):
    for name in "abc":
        tifffile.imwrite(tmp_path / f"{name}.tif", IMAGE, tile=(32, 32), compression="zlib")
    content = (tmp_path / "b.tif").read_bytes()
    (tmp_path / "b.tif").write_bytes(content[:-3000] + bytes(3000))
    large()
    steps, records = set(), []
    options = {"progress": lambda step, *_: steps.add(step), "on_record": records.append}
    gpuhog.detect_files(tmp_path, model=linear(SMALL, "cpu"), **options)
    assert ["error" in record for record in records] == [False, True, False]
    assert "scanning" in steps


@pytest.mark.parametrize("layout", [{}, {"compression": "zlib"}, {"tile": (32, 32)}])
@pytest.mark.parametrize("side", [60_000, 2**31])
def test_a_small_file_that_claims_a_huge_size_is_refused(tmp_path, layout, side):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, **layout)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name in {"ImageWidth", "ImageLength", "RowsPerStrip"} & {tag.name for tag in file.pages[0].tags}:
            file.pages[0].tags[name].overwrite(side, dtype="I")
    with pytest.raises(ValueError, match="past the limit"):
        linear(SMALL, "numpy").detect(tmp_path / "a.tif")


def test_a_sparse_file_is_blank_where_it_has_no_tiles(tmp_path, large):
    tiles = iter([IMAGE[:64, :64], None, None, None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(128, 128, 3), dtype="u1", tile=(64, 64), compression="zlib")
    large()
    expected = np.zeros((128, 128, 3), np.uint8)
    expected[:64, :64] = IMAGE[:64, :64]
    assert np.array_equal(next(open_frames(str(tmp_path / "a.tif"))).raster(None).whole(), expected)
