"""Descriptors of images and windows: check the input, plan, call a back end."""

from gpuhog.features.hog import HOG, preprocessor_of, with_range
