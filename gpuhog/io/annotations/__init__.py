"""Labelled images, from the files of labelling tools. Every entry and every image's size is checked on reading."""

from gpuhog.io.annotations.dataset import labels_of
from gpuhog.io.annotations.example import UNLABELLED, Example
from gpuhog.io.annotations.reading import as_examples, as_images, read_annotations, read_dataset
from gpuhog.io.annotations.values import entry, find_label, pair_labels
