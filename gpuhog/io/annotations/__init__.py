"""Labelled images, from the files of labelling tools. Every entry and every image's size is checked on reading."""

from gpuhog.io.annotations.example import UNLABELLED, Example
from gpuhog.io.annotations.reading import as_examples, as_images, find_label, read_annotations

__all__ = ["UNLABELLED", "Example", "as_examples", "as_images", "find_label", "read_annotations"]
