"""`gpuhog compile`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click
import numpy as np

from gpuhog.backends import choose
from gpuhog.cli.progress import Bars
from gpuhog.detection import Detector
from gpuhog.errors import MissingDependencyError
from gpuhog.features import HOG
from gpuhog.models import BUILT_IN


@click.command("compile")
def compile_kernels() -> None:
    """Compile all the CPU's kernels now, so that no later call waits for them.

    This uses all cores. Run it when you build a container's image. The kernels then serve on any machine with the same
    instruction set, even if their folder is read-only. NUMBA_CACHE_DIR chooses that folder.
    """
    import joblib

    choose("cpu", 1)  # which says what to do if Numba is missing
    from gpuhog.backends.cpu import cache_files, catalogue

    folder = cache_files.writable_folder()
    if folder is None:
        raise PermissionError("no folder for the kernels can be written: set NUMBA_CACHE_DIR to one")
    rounds = catalogue.rounds([HOG.dalal_triggs().descriptor, HOG.felzenszwalb().descriptor])
    rounds.append([partial(_search_with, model) for model in (*BUILT_IN, "dlib")])
    processes = min(joblib.cpu_count(), max(map(len, rounds)))
    with joblib.Parallel(processes, return_as="generator", batch_size=1) as parallel, Bars(announce=True) as bars:
        built = (each for steps in rounds for each in parallel(map(joblib.delayed(_build), steps)))
        for done, _ in enumerate(built, 1):
            bars("Compiling", done, sum(map(len, rounds)))
    click.echo(f"The kernels are in {folder}")


def _build(step: Callable[[], object]) -> None:
    """The kernel itself cannot go back to the first process."""
    from gpuhog.backends.cpu import caching

    with caching.in_advance():
        step()


def _search_with(model: str) -> None:
    """A model may have a kernel of its own, for the shape of its templates."""
    with suppress(MissingDependencyError):  # dlib's weights are optional
        Detector.load(model, device="cpu", threads=1).detect(np.zeros((256, 256, 3), np.uint8))
