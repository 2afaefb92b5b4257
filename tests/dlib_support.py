"""dlib as an oracle, and detectors for it."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gpuhog.dlib
from gpuhog.geometry.dlib import filter_side
from gpuhog.io.models import dlib_file
from tests.peers import IS_X86
from tests.support import assert_close

SCORE_TOLERANCE = 2e-5


def real_dlib():
    return pytest.importorskip("dlib", reason="dlib comes with the test extra")


@cache
def frontal():
    return real_dlib().get_frontal_face_detector()


def oracle(name, *arguments):
    """The detector that dlib's class or function of this name makes on x86. Elsewhere it is the reference's."""
    return getattr(real_dlib(), name)(*arguments) if IS_X86 else getattr(gpuhog.dlib, name)(*arguments, "numpy")


@cache
def frontal_oracle():
    return frontal() if IS_X86 else oracle("get_frontal_face_detector")


def random_stored(window=(24, 24), cell=8, padding=0, filters=2, rank=None, seed=0, **fields):
    """With a `rank`, that is each plane's."""
    random, (rows, columns) = np.random.default_rng(seed), (filter_side(side, cell, padding) for side in window)
    weights = random.normal(size=(filters, 31, rows, rank or rows))
    weights = weights @ random.normal(size=(filters, 31, rank or rows, columns))
    weights *= 4 / np.sqrt(np.square(weights).sum() / filters)
    defaults = {"most_levels": 1000, "smallest_level": (20, 20), "overlaps": (0.3, 0.8), "upsampling": None}
    thresholds = random.normal(0, 0.1, filters)
    return dlib_file.Stored(
        cell, padding, window, nuclear_norm=0.0, filters=weights, thresholds=thresholds, **defaults | fields
    )


def saved(path, stored):
    dlib_file.write(Path(path), stored)
    return str(path)


def assert_same_run(actual, expected):
    assert list(actual[0]) == list(expected[0])
    assert actual[2] == list(expected[2])
    assert_close(actual[1], expected[1], SCORE_TOLERANCE)
