"""Where in an image an object is, as a map of scores."""

from gpuhog.heatmaps.maps import Heatmap, heatmap
