"""nvImageCodec in its CPU mode, and NVIDIA's decoders as stand-ins on the emulator."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuhog
from gpuhog.backends import lending
from gpuhog.io.plain import PlainFile
from tests.emulator import nvidia
from tests.support import random_detector, street

SCENE = street([(30, 5, 50)], (64, 80))
SMALL = gpuhog.HOG.dalal_triggs((32, 32))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lending, "_idle", {})


@pytest.fixture
def photos():
    """Nine that a GPU takes, and four that it does not."""
    Path("photos").mkdir()
    picture = Image.fromarray(SCENE)
    for orientation in range(1, 9):
        picture.getexif()[274] = orientation
        picture.save(f"photos/{orientation}.jpg", exif=picture.getexif())
    for name, mode in [("grey.jpg", "L"), ("cmyk.jpg", "CMYK"), ("other.png", "RGB")]:
        Image.fromarray(SCENE).convert(mode).save(f"photos/{name}")
    Path("photos/4-cut.jpg").write_bytes(Path("photos/1.jpg").read_bytes()[:-100])
    Path("photos/4-empty.jpg").touch()


def records(inputs, device, hog=SMALL, **options):
    detector = random_detector(hog, device=device, threshold=-9, scale_step=1.5)
    found = list(gpuhog.iter_records(inputs, detector, **options))
    assert any(record.get("boxes") for record in found)
    return found


def files_for_the_cpu(monkeypatch):
    names, pixels = set(), PlainFile.pixels
    monkeypatch.setattr(PlainFile, "pixels", lambda file, *rest: names.add(Path(file.path).name) or pixels(file, *rest))
    return names


def test_nvimagecodecs_cpu_mode(photos, monkeypatch):
    pytest.importorskip("nvidia.nvimgcodec")
    expected, left = records("photos", "cpu"), files_for_the_cpu(monkeypatch)
    assert records("photos", "cpu", gpu_decode=True) == expected
    assert left == {"4-cut.jpg", "other.png"}


@pytest.mark.parametrize("hog", [SMALL, gpuhog.HOG.skimage((32, 32), grey=True)], ids=["bytes", "reals"])
def test_batches_of_jpegs_stay_on_the_emulator(photos, emulator, monkeypatch, hog):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", codec := nvidia.ImageCodec(emulator))
    expected, left = records("photos", "cuda", hog), files_for_the_cpu(monkeypatch)
    for _ in range(2):
        found = records("photos", "cuda", hog, gpu_decode=True)
        assert [record.keys() for record in found] == [record.keys() for record in expected]
        for record, wanted in zip(found, expected, strict=True):
            assert record.get("boxes") == wanted.get("boxes")
            assert np.allclose(record.get("scores", []), wanted.get("scores", []), atol=1e-3)
    assert (left, codec.decoders, codec.batches) == ({"4-cut.jpg", "other.png"}, 1, [9, 9])


def test_a_batch_that_the_emulator_refuses_goes_to_the_cpu(photos, emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", nvidia.ImageCodec(emulator, fails=True))
    assert records("photos", "cuda", gpu_decode=True) == records("photos", "cuda")
