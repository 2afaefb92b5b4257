"""From labelled images to a detector. Start at `trainer.py`; docs/development.md has a map of this folder."""

from gpuhog.training.trainer import train
