"""From labelled images to a detector. docs/training.md describes the steps."""

from gpuhog.training.regression import BoxRegressor
from gpuhog.training.trainer import train

__all__ = ["BoxRegressor", "train"]
