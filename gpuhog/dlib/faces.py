"""dlib's frontal face detector, and face_recognition's functions round it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from gpuhog.dlib.checks import checked_image
from gpuhog.dlib.detectors import fhog_object_detector, from_stored
from gpuhog.io.models import dlib_file

Location = tuple[int, int, int, int]
"""(top, right, bottom, left)."""

_shared_detector = lru_cache(maxsize=8)(partial(from_stored, fhog_object_detector))


def get_frontal_face_detector(device: str = "auto", threads: int | None = None) -> fhog_object_detector:
    """Load dlib's frontal face detector, from the file that GPUHOG_DLIB_FRONTAL names or else from an installed dlib.

    Args:
        device: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
        threads: The number of CPU threads. By default all cores are used.

    Returns:
        An `fhog_object_detector`.

    Raises:
        MissingDependencyError: dlib is not installed, and GPUHOG_DLIB_FRONTAL is not set.

    Example:
        >>> import gpuhog.dlib, skimage.data
        >>> detector = gpuhog.dlib.get_frontal_face_detector()
        >>> [(face.left(), face.top()) for face in detector(skimage.data.astronaut())]
        [(179, 83)]
    """
    return from_stored(fhog_object_detector, dlib_file.frontal(), device, threads)


def face_locations(
    image: Any,
    number_of_times_to_upsample: int = 1,
    model: str = "hog",
    *,
    device: str = "auto",
    threads: int | None = None,
) -> list[Location]:
    """Find the faces in one image, as `face_recognition.face_locations` does.

    Args:
        image: 8-bit grey or RGB, shaped (height, width[, channels]), in main memory or on a GPU.
        number_of_times_to_upsample: How often to double the image first. Each time finds faces half as large.
        model: Only "hog".
        device: The back end, as for `get_frontal_face_detector`.
        threads: The number of CPU threads. By default all cores are used.

    Returns:
        (top, right, bottom, left) for each face, best first, cut off at the image's edge.

    Example:
        >>> import gpuhog.dlib, skimage.data
        >>> gpuhog.dlib.face_locations(skimage.data.astronaut(), number_of_times_to_upsample=0)
        [(83, 266, 170, 179)]
    """
    if model != "hog":
        raise ValueError(f'gpuhog has only model="hog", not {model!r}: use face_recognition itself for its network')
    detector = _shared_detector(dlib_file.frontal(), device, threads)
    return _locations(detector(image, number_of_times_to_upsample), image.shape)


def batch_face_locations(
    images: Iterable[Any], number_of_times_to_upsample: int = 1, *, device: str = "auto", threads: int | None = None
) -> list[list[Location]]:
    """Find the faces in many images, which are searched in batches.

    Args:
        images: Any iterable of images as for `face_locations`, of any sizes.
        number_of_times_to_upsample: As for `face_locations`.
        device: The back end, as for `get_frontal_face_detector`.
        threads: The number of CPU threads. By default all cores are used.

    Returns:
        A list with the result of `face_locations` for each image, in order.
    """
    shapes = []

    def noted() -> Iterator[Any]:
        for image in images:
            shapes.append(checked_image(image).shape)
            yield image

    detector = _shared_detector(dlib_file.frontal(), device, threads)
    if hasattr(images, "shape") or isinstance(images, list | tuple):  # these need no copying, if passed as they are
        shapes = [checked_image(image).shape for image in images]
    found = list(detector.detect_many(images if shapes else noted(), number_of_times_to_upsample))
    return list(map(_locations, found, shapes))


def _locations(faces: Any, shape: tuple[int, ...]) -> list[Location]:
    height, width = shape[:2]
    return [
        (max(face.top(), 0), min(face.right(), width), min(face.bottom(), height), max(face.left(), 0))
        for face in faces
    ]
