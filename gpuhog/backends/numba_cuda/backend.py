"""The `numba-cuda` back end: the `cuda` one, with gradients, histograms and block norms as kernels in Python.

It is for people who want to alter those steps: edit dalal_triggs.py or skimage.py here. It is slower than `cuda`.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numba import cuda

from gpuhog.backends.cuda import CudaBackend
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.engine import Piece, groups
from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.skimage import SkimageEngine
from gpuhog.backends.numba_cuda import dalal_triggs, skimage
from gpuhog.geometry import Lattice
from gpuhog.geometry.skimage import NORMS, Spans


def launch(runtime: Runtime, kernel: Any, items: int, *arguments: Any) -> None:
    """Run a thread for each item, on the runtime's stream."""
    with cuda.gpus[runtime.number]:
        shared = [cuda.as_cuda_array(a, sync=False) if isinstance(a, runtime.array_type) else a for a in arguments]
        kernel[groups(items, THREADS), THREADS, cuda.external_stream(runtime.stream())](*shared)


def _alike(piece: Piece) -> Iterator[tuple[dict[str, int], slice]]:
    """The runs of the table's rows that have one shape, and so make one array. Each comes with its first row."""
    shapes = np.column_stack([piece.table["rows"], piece.table["columns"]])
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(shapes, axis=0).any(axis=1)) + 1, len(shapes)]):
        yield {name: int(column[start]) for name, column in piece.table.items()}, slice(start, stop)


def _view(buffer: DeviceArray, start: int, *shape: int) -> DeviceArray:
    return buffer.reshape(-1)[start : start + math.prod(shape)].reshape(*shape)


class _DalalTriggs(DalalTriggsEngine):
    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int) -> None:
        super().__init__(runtime, lattice, channels)
        self.fused = False

    def run_stages(self, piece: Piece, levels: DeviceArray, weights: dict[str, DeviceArray], clip: float) -> None:
        runtime, descriptor, channels = self.runtime, self.descriptor, self.channels
        for scan, run in _alike(piece):
            count, height, width = run.stop - run.start, scan["height"], scan["width"]
            rows, columns = scan["lattice_rows"], scan["lattice_columns"]
            pixels = _view(levels, scan["levels"] * channels, count, height + 2, width + 2, channels)
            blocks = _view(piece.arguments["blocks"], scan["blocks"], count, rows, descriptor.block_length, columns)
            votes = runtime.empty((count, height, width, 2), np.float32)
            choices = runtime.upload(piece.table["tie_column"][run]), descriptor.gamma, descriptor.signed
            launch(runtime, dalal_triggs.gradients, count * height * width, pixels, *choices, descriptor.bins, votes)
            layout = *weights.values(), *self.lattice.pitch
            launch(runtime, dalal_triggs.histograms, count * rows * columns, votes, *layout, blocks)
            launch(runtime, dalal_triggs.normalise, count * rows * columns, blocks, np.float32(clip))


class _Skimage(SkimageEngine):
    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int, dtype: Any, resamples: bool) -> None:
        super().__init__(runtime, lattice, channels, dtype, resamples=True)  # which gives plain arrays of patches

    def run_stages(self, piece: Piece, resampled: DeviceArray, down: Spans, across: Spans) -> None:
        runtime, descriptor = self.runtime, self.descriptor
        for patch, run in _alike(piece):
            count = int(piece.table["images"][run].sum())
            pixel_grid = count, patch["height"], patch["width"]
            cell_grid = count, patch["cell_rows"], patch["cell_columns"]
            block_grid = count, patch["block_rows"], patch["block_columns"]
            pixels = _view(resampled, patch["patches"], *pixel_grid, self.channels)
            blocks = _view(piece.arguments["blocks"], patch["blocks"], *block_grid, descriptor.block_length)
            votes = runtime.empty((*pixel_grid, 4), np.float32)
            cells = runtime.empty((*cell_grid, descriptor.bins), np.float32)
            choices = self.hypots, descriptor.transform_sqrt, descriptor.bins
            launch(runtime, skimage.gradients, math.prod(pixel_grid), pixels, *choices, votes)
            layout = down.cells, across.cells, *descriptor.cell
            launch(runtime, skimage.histograms, math.prod(cell_grid), votes, *layout, cells)
            norm = NORMS.index(descriptor.block_norm)
            launch(runtime, skimage.normalise, math.prod(block_grid), cells, down.blocks, across.blocks, norm, blocks)


class NumbaCudaBackend(CudaBackend):
    dalal_triggs_engine = _DalalTriggs
    skimage_engine = _Skimage

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.name = f"numba-{runtime.name}"
