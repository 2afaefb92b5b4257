"""Finding objects: scan the pyramid with a model, and keep one box for each."""

from gpuhog.detection.detector import Detector, detector_of, search_of
from gpuhog.detection.results import Detections
from gpuhog.detection.search import Search
