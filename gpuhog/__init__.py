"""HOG features and sliding-window detection, fast on a GPU or any CPU."""

import importlib
from typing import Any

from gpuhog import opencv
from gpuhog.detection import Detections, Detector
from gpuhog.errors import DeviceError, MissingDependencyError
from gpuhog.features import HOG
from gpuhog.features.drop_in import hog
from gpuhog.features.patches import sample_patches

__version__ = "0.1.0"
__all__ = ["HOG", "Detections", "Detector", "DeviceError", "MissingDependencyError", "hog", "opencv", "sample_patches"]


def __getattr__(name: str) -> Any:
    if name == "sklearn":  # imported only when used, since scikit-learn takes a second to load
        return importlib.import_module("gpuhog.sklearn")
    raise AttributeError(f"module 'gpuhog' has no attribute {name!r}")
