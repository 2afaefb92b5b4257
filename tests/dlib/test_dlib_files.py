"""Reading and writing dlib's .svm files, sound and damaged."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

from gpuhog import Detector
from gpuhog.io.models import dlib_file
from gpuhog.io.models.dlib_file import _integers, _real
from tests.dlib_support import frontal, random_stored, real_dlib, saved
from tests.support import noise, random_detector, run_cli

SMALL = random_stored((2, 2), filters=1, upsampling=1)


def test_the_frontal_detector_is_written_back_byte_for_byte():
    [content] = frontal().__getstate__()
    assert dlib_file.serialised(dlib_file.parse(content)) == content


def test_a_round_trip_keeps_every_bit():
    stored = random_stored((30, 17), 5, 1, upsampling=2, smallest_level=(3, 300))
    stored.filters.flat[:6] = 0, -1, 256, 2.0**-1060, -1e20, 1 / 3
    again = dlib_file.parse(dlib_file.serialised(stored))
    for name, value in vars(stored).items():
        assert np.array_equal(getattr(again, name), value), name


def test_the_oldest_form(tmp_path):
    """It has one filter, which comes before the overlaps, and reals as decimal text."""
    weights = [f"{value!r} ".encode() for value in [*SMALL.filters.ravel().tolist(), 0.25]]
    start = _integers(1, 1, 0, 0, 8, 0, 2, 2, 1000, 20, 20) + _real(0) + _integers(31, -32, -1)
    (tmp_path / "old.svm").write_bytes(b"".join([start, *weights, b"0.5 0.75 "]))
    stored = dlib_file.read(tmp_path / "old.svm")
    assert np.array_equal(stored.filters, SMALL.filters)
    assert stored.thresholds.tolist() == [0.25]
    assert stored.overlaps == (0.5, 0.75)
    [theirs] = real_dlib().fhog_object_detector(str(tmp_path / "old.svm")).__getstate__()
    assert dlib_file.serialised(stored) == theirs


def test_the_content_counts_for_more_than_the_name(tmp_path):
    random_detector().save(tmp_path / "ours.svm")
    assert Detector.load(tmp_path / "ours.svm").hog.descriptor.name == "dalal_triggs"
    assert Detector.load(saved(tmp_path / "theirs.dat", SMALL)).model.scanner == SMALL.scanner


def test_every_cut_is_noticed():
    content = dlib_file.serialised(replace(SMALL, upsampling=None))
    for length in range(len(content)):
        with pytest.raises(ValueError, match=r"short|does not begin"):
            dlib_file.parse(content[:length])


def header(cell=8, padding=0, window=2, length=31, filters=1):
    sizes = _integers(2, 1, 0, 0, cell, padding, window, window, 1000, 20, 20)
    return sizes + _real(0) + _integers(length) + _real(0.5) * 2 + _integers(filters)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"svm_type c_svc\nkernel_type linear\n", "does not begin"),
        (header(filters=2**62), "too short for"),
        (header(filters=0), "no filter"),
        (header(filters=-1), "negative"),
        (header(cell=0), "empty"),
        (header(window=2**63), "its window needs"),
        (header(padding=2**40, length=0), "its window needs"),
        (header() + bytes(dlib_file.MAX_BYTES), "limit of 16 MB"),
        (dlib_file.serialised(SMALL) + b"\1\1", "something else follows"),
        (dlib_file.serialised(replace(SMALL, cell=65)), "limit of 64"),
        (dlib_file.serialised(replace(SMALL, upsampling=2**60)), "upsampled"),
        (dlib_file.serialised(replace(SMALL, overlaps=(np.nan, 1))), "overlaps"),
        (dlib_file.serialised(replace(SMALL, thresholds=np.array([np.inf]))), "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(content, message, tmp_path):
    (tmp_path / "bad.svm").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.svm.*{message}"):
        Detector.load(tmp_path / "bad.svm")


def test_the_command_line_says_so_in_one_line(tmp_path):
    (tmp_path / "empty.svm").touch()
    output = run_cli("export", tmp_path / "empty.svm", "-o", tmp_path / "a.svm", status=1).output
    assert output.count("\n") == 1
    assert "dlib's own `save`" in output


def test_a_mutated_file_is_refused_or_works(tmp_path):
    path, choices, image = tmp_path / "mutated.svm", random.Random(0), noise((26, 26))
    saved(path, SMALL)
    original, refusals = path.read_bytes(), 0
    rounds = int(os.environ.get("GPUHOG_MUTATIONS", "300"))
    for _ in range(rounds):
        content = bytearray(original)
        place = choices.choice([choices.randrange(70), choices.randrange(len(content))])  # the header matters most
        content[place : place + choices.choice([0, 1, 1, 1, 4])] = choices.randbytes(choices.choice([0, 1, 1, 1, 8]))
        path.write_bytes(content)
        try:
            found = Detector.load(path, "numpy").detect(image, min_size=4)
        except ValueError:
            refusals += 1
        else:
            assert np.isfinite(found.scores).all()
    assert rounds / 2 < refusals < rounds
