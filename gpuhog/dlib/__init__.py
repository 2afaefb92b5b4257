"""Stand-ins for dlib's HOG detectors and for face_recognition's `face_locations`, with their names and results.

Where dlib is installed, `rectangle` and `rectangles` are dlib's own types. Elsewhere they are look-alikes with the same
methods, such as `left()`, `top()`, `right()`, `bottom()`, `width()` and `height()`. As in dlib, a rectangle includes
its right column and its bottom row.
"""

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
