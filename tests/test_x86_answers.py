"""On every processor, gpuhog gives the numbers that OpenCV and dlib give on x86.

Their own builds for ARM round otherwise, so there they are no exact measure. The stored answers are those of their
builds for x86: `np.savez(ANSWERS, **answers(cv2.HOGDescriptor(), dlib.get_frontal_face_detector()))`.
"""

import cv2
import numpy as np
import pytest

import gpuhog.dlib
import gpuhog.opencv
from tests.dlib_support import SCORE_TOLERANCE, frontal
from tests.paths import STORED
from tests.peers import IS_X86
from tests.support import assert_close, photo

ANSWERS = STORED / "x86-answers.npz"
TOLERANCES = {"features": 1e-4, "people": 1e-3, "faces": SCORE_TOLERANCE}


def answers(descriptor, face_detector):
    """Boxes have their score as a fifth column."""
    descriptor.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
    people = np.column_stack(descriptor.detectMultiScale(photo(size=(200, 180)), -9, scale=1.1, groupThreshold=0))
    faces = [
        (box.left(), box.top(), box.right(), box.bottom(), score)
        for upsampling, size in enumerate([(150, 173), (61, 70), (33, 27)])
        for box, score, _ in zip(*face_detector.run(photo(size=size), upsampling, -2.6), strict=True)
    ]
    features = descriptor.compute(photo("coffee", (384, 65)), (64, 128))
    return {"features": features, "people": sorted(people.tolist()), "faces": faces}


def assert_as_stored(found):
    with np.load(ANSWERS) as stored:
        for name, tolerance in TOLERANCES.items():
            assert_close(found[name], stored[name], tolerance)


@pytest.mark.parametrize("back_end", ["numpy", "cpu"])
def test_gpuhog_gives_them(back_end):
    ours = gpuhog.opencv.HOGDescriptor(device=back_end), gpuhog.dlib.get_frontal_face_detector(back_end)
    assert_as_stored(answers(*ours))


@pytest.mark.skipif(not IS_X86, reason="needs OpenCV's and dlib's builds for x86")
def test_opencv_and_dlib_give_them():
    cv2.setNumThreads(1)  # on more, OpenCV can mix up its scores
    assert_as_stored(answers(cv2.HOGDescriptor(), frontal()))
