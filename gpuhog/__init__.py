"""HOG features and sliding-window detection, fast on a GPU or any CPU.

The names in `__all__` are public, and so are those of `gpuhog.opencv`, `gpuhog.dlib` and `gpuhog.sklearn`. All other
subpackages and modules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuhog import dlib as dlib
    from gpuhog import opencv
    from gpuhog import sklearn as sklearn
    from gpuhog.batch import convert, detect_files, iter_records
    from gpuhog.boxes import iou
    from gpuhog.detection import Detections, Detector
    from gpuhog.errors import DeviceError, MissingDependencyError
    from gpuhog.evaluation import evaluate
    from gpuhog.features import HOG
    from gpuhog.features.cells import fhog
    from gpuhog.features.drop_in import hog
    from gpuhog.features.patches import sample_patches
    from gpuhog.heatmaps import Heatmap, heatmap
    from gpuhog.heatmaps.network import ImageNetScorer
    from gpuhog.io.annotations import Example, read_annotations
    from gpuhog.io.frames import read_frames
    from gpuhog.io.video.live import Camera, Stream
    from gpuhog.retrieval import Duplicates, Index, find_duplicates
    from gpuhog.training import train
    from gpuhog.training.regression import BoxRegressor

__version__ = "0.3.0"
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
    "fhog",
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

_HOMES = {
    "BoxRegressor": "training.regression",
    "Camera": "io.video.live",
    "Detections": "detection",
    "Detector": "detection",
    "DeviceError": "errors",
    "Duplicates": "retrieval",
    "Example": "io.annotations",
    "HOG": "features",
    "Heatmap": "heatmaps",
    "ImageNetScorer": "heatmaps.network",
    "Index": "retrieval",
    "MissingDependencyError": "errors",
    "Stream": "io.video.live",
    "convert": "batch",
    "detect_files": "batch",
    "evaluate": "evaluation",
    "fhog": "features.cells",
    "find_duplicates": "retrieval",
    "heatmap": "heatmaps",
    "hog": "features.drop_in",
    "iou": "boxes",
    "iter_records": "batch",
    "read_annotations": "io.annotations",
    "read_frames": "io.frames",
    "sample_patches": "features.patches",
    "train": "training",
}
"""The module of each name. It is imported on first use, so that a script waits only for the parts that it needs."""

_STAND_INS = "dlib", "opencv", "sklearn"


def __getattr__(name: str) -> Any:
    if name in _STAND_INS:
        return importlib.import_module(f"gpuhog.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuhog' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpuhog.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
