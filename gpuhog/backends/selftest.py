"""A quick comparison of a back end with the reference."""

import numpy as np

from gpuhog.backends.layers import Templates
from gpuhog.backends.protocol import Backend, Job
from gpuhog.backends.reference import ReferenceBackend
from gpuhog.errors import DeviceError
from gpuhog.geometry import DalalTriggs, Descriptor, Size, Skimage, plan_pyramid

FEATURE_TOLERANCE = 1e-4
SCORE_TOLERANCE = 1e-3


def compare_with_reference(backend: Backend) -> tuple[float, float]:
    """The largest errors in features and in scores on small pyramids. Raises if either is too large."""
    dalal_triggs = DalalTriggs((128, 64), (8, 8), (16, 16), (8, 8), 9, signed=False, gamma=True, sigma=None, clip=0.2)
    skimage = Skimage((62, 47), 9, (8, 8), (3, 3), "L2-Hys", transform_sqrt=False)
    features, scores = zip(_errors(backend, dalal_triggs, (150, 141)), _errors(backend, skimage, (70, 60)), strict=True)
    return max(features), max(scores)


def _errors(backend: Backend, descriptor: Descriptor, size: Size) -> tuple[float, float]:
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (*size, 3), np.uint8)
    templates = Templates.checked(random.normal(0, 0.05, (2, descriptor.length)), [0, 1], descriptor.length)
    plan = plan_pyramid(descriptor, size, (8, 8), (8, 8), (1.0, 1.2))

    both = (backend, ReferenceBackend())
    features = [each.describe(image[None], plan) for each in both]
    hits = [each.scan([Job(image, plan)], templates, -np.inf)[0] for each in both]
    feature_error = float(np.abs(features[0] - features[1]).max())
    same_windows = np.array_equal(hits[0][:2], hits[1][:2])
    score_error = float(np.abs(hits[0].scores - hits[1].scores).max()) if same_windows else np.inf
    if not (feature_error <= FEATURE_TOLERANCE and score_error <= SCORE_TOLERANCE):
        raise DeviceError(
            f"{backend.name} is off the reference by {feature_error:.1e} in features and {score_error:.1e} in "
            "scores: use another device, and report this with the output of `gpuhog check`"
        )
    return feature_error, score_error
