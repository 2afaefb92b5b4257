"""The steps of common/steps.py as kernels."""

from gpuhog.backends.cpu.search.second_stage import refine
from gpuhog.backends.cpu.search.steps import boxes_of_hits, suppress
