"""From labelled images to a detector. Start at `trainer.py`; docs/development/training.md has a map."""

from gpuhog.training.trainer import train
