"""HOG features and sliding-window detection, fast on a GPU or any CPU.

The names in `__all__` are public, and so are those of `gpuhog.opencv`, `gpuhog.dlib` and `gpuhog.sklearn`. All other
subpackages and modules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gpuhog import opencv
from gpuhog.batch import convert, detect_files, iter_records
from gpuhog.boxes import iou
from gpuhog.detection import Detections, Detector
from gpuhog.errors import DeviceError, MissingDependencyError
from gpuhog.evaluation import evaluate
from gpuhog.features import HOG
from gpuhog.features.drop_in import hog
from gpuhog.features.patches import sample_patches
from gpuhog.heatmaps import Heatmap, heatmap
from gpuhog.heatmaps.network import ImageNetScorer
from gpuhog.io.annotations import Example, read_annotations
from gpuhog.io.frames import read_frames
from gpuhog.io.video.live import Camera, Stream
from gpuhog.retrieval import Duplicates, Index, find_duplicates
from gpuhog.training import train

if TYPE_CHECKING:
    from gpuhog.training.regression import BoxRegressor

__version__ = "0.1.0"
__all__ = [
    "HOG",
    "BoxRegressor",
    "Camera",
    "Detections",
    "Detector",
    "DeviceError",
    "Duplicates",
    "Example",
    "Heatmap",
    "ImageNetScorer",
    "Index",
    "MissingDependencyError",
    "Stream",
    "convert",
    "detect_files",
    "evaluate",
    "find_duplicates",
    "heatmap",
    "hog",
    "iou",
    "iter_records",
    "opencv",
    "read_annotations",
    "read_frames",
    "sample_patches",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("dlib", "sklearn"):  # imported only when used, since they load those libraries
        return importlib.import_module(f"gpuhog.{name}")
    if name == "BoxRegressor":  # likewise, since it derives from scikit-learn's classes
        return importlib.import_module("gpuhog.training.regression").BoxRegressor
    raise AttributeError(f"module 'gpuhog' has no attribute {name!r}")
