"""With the real wheels of OpenCV 5, the advice on getting its people detectors is right."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.paths import ROOT
from tests.support import assert_close

pytestmark = pytest.mark.thorough

SAVE_THE_WEIGHTS = """
import numpy as np
from gpuhog.opencv import HOGDescriptor
np.savez("weights", default=HOGDescriptor.getDefaultPeopleDetector(), daimler=HOGDescriptor.getDaimlerPeopleDetector())
"""


def save_the_weights_with(wheel, folder):
    """That wheel's `cv2` comes before the one that the other tests use."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "install", "--no-deps", "--target", folder, f"{wheel}==5.*"], check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    command = [sys.executable, "-c", SAVE_THE_WEIGHTS]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_with_the_main_wheel_the_error_names_the_contrib_wheel(tmp_path):
    assert "pip install opencv-contrib-python" in save_the_weights_with("opencv-python-headless", tmp_path).stderr


def test_the_contrib_wheel_gives_the_weights_of_opencv_4(tmp_path):
    result = save_the_weights_with("opencv-contrib-python-headless", tmp_path)
    assert result.returncode == 0, result.stderr
    with np.load(tmp_path / "weights.npz") as weights:
        assert_close(weights["default"], cv2.HOGDescriptor.getDefaultPeopleDetector(), 0)
        assert_close(weights["daimler"], cv2.HOGDescriptor.getDaimlerPeopleDetector(), 0)
