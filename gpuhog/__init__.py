"""HOG features and sliding-window detection, fast on a GPU or any CPU."""

from gpuhog import opencv
from gpuhog.detection import Detections, Detector
from gpuhog.errors import DeviceError, MissingDependencyError
from gpuhog.features import HOG

__version__ = "0.1.0"
__all__ = ["HOG", "Detections", "Detector", "DeviceError", "MissingDependencyError", "opencv"]
