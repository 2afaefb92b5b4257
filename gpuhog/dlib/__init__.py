"""dlib's HOG detectors, with its names and its rectangles. docs/dlib.md describes them."""

from gpuhog.dlib.detectors import fhog_object_detector, simple_object_detector
from gpuhog.dlib.faces import batch_face_locations, face_locations, get_frontal_face_detector
from gpuhog.dlib.results import rectangle, rectangles

__all__ = [
    "batch_face_locations",
    "face_locations",
    "fhog_object_detector",
    "get_frontal_face_detector",
    "rectangle",
    "rectangles",
    "simple_object_detector",
]
