"""Searching an image that is too large for memory, piece by piece, with the boxes that the whole image would give."""

from gpuhog.detection.pieces.choice import is_in_pieces, raster_of_array
from gpuhog.detection.pieces.overview import Overview
from gpuhog.detection.pieces.search import detect_in_frame, detect_in_pieces
from gpuhog.detection.pieces.team import Team
