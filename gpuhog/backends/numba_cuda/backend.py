"""The `numba-cuda` back end: the `cuda` one, with gradients, histograms and block norms as kernels in Python.

It is for people who want to alter those steps: edit the descriptor's file here. It is slower than `cuda`.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from gpuhog.backends.cuda.backend import CudaBackend
from gpuhog.backends.cuda.bin_edges import bin_edges
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.engine import Piece
from gpuhog.backends.cuda.felzenszwalb import FelzenszwalbEngine
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.skimage import SkimageEngine, SpanTables
from gpuhog.backends.cuda.tables import groups
from gpuhog.backends.numba_cuda import dalal_triggs, felzenszwalb, skimage
from gpuhog.geometry.felzenszwalb import DIRECTIONS
from gpuhog.geometry.skimage import NORMS

_FEWEST_BLOCKS = 128
"""Numba warns of a launch with fewer. The threads past the last image return at once."""


class BufferSlice(NamedTuple):
    """Some of a buffer's values as an array, once the buffer has its memory."""

    buffer: Buffer
    start: int
    shape: tuple[int, ...]
    columns: int | None = None  # if only so many of the last axis are in use

    def array(self) -> Any:
        values = self.buffer.array.reshape(-1)[self.start : self.start + math.prod(self.shape)]
        return values.reshape(*self.shape)[..., : self.columns]


def launch(runtime: Runtime, kernel: Any, items: int, *arguments: Any) -> None:
    """Run a thread for each item, on the runtime's stream."""
    with cuda.gpus[runtime.number]:
        shared = [cuda.as_cuda_array(a, sync=False) if isinstance(a, runtime.array_type) else a for a in arguments]
        blocks = max(groups(items, THREADS), _FEWEST_BLOCKS)
        kernel[blocks, THREADS, cuda.external_stream(runtime.stream())](*shared)


def _write(commands: Commands, kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    def run(*values: Any) -> None:
        arrays = [value.array() if isinstance(value, BufferSlice) else value for value in values]
        launch(runtime, kernel, math.prod(grid), *arrays)

    runtime = commands.runtime
    commands.call(run, *arguments)


def _alike(piece: Piece) -> Iterator[tuple[dict[str, int], slice]]:
    """The runs of the table's rows that have one shape, and so make one array. Each comes with its first row."""
    shapes = np.column_stack([piece.table["rows"], piece.table["columns"]])
    changes = np.flatnonzero(np.diff(shapes, axis=0).any(axis=1)) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(shapes)]):
        yield {name: int(column[start]) for name, column in piece.table.items()}, slice(start, stop)


def _count(commands: Commands, piece: Piece, images: int) -> Buffer:
    """The slots of a second stage are all alike, so they make a single run."""
    return piece.in_use or commands.table(np.array([images], np.int32))


def _blocks(piece: Piece, scan: dict[str, int], images: int, length: int) -> BufferSlice:
    """[image, lattice row, value, lattice column], from a scan on."""
    stored = images, scan["lattice_rows"], length, scan["stride"]
    return BufferSlice(piece.arguments["blocks"], scan["blocks"], stored, scan["lattice_columns"])


class _DalalTriggs(DalalTriggsEngine):
    may_fuse = False

    def run_stages(
        self, commands: Commands, piece: Piece, levels: Buffer, weights: dict[str, Buffer], clip: float
    ) -> None:
        descriptor, channels = self.descriptor, self.channels
        for scan, run in _alike(piece):
            images, height, width = run.stop - run.start, scan["height"], scan["width"]
            rows, columns, count = scan["lattice_rows"], scan["lattice_columns"], _count(commands, piece, images)
            pixels = BufferSlice(levels, scan["levels"] * channels, (images, height + 2, width + 2, channels))
            blocks = _blocks(piece, scan, images, descriptor.block_length)
            votes = commands.scratch("votes", (images, height, width, 2), np.float32)
            choices = (
                commands.table(piece.table["tie_column"][run]),
                descriptor.gamma,
                descriptor.signed,
                descriptor.bins,
            )
            layout = *weights.values(), *self.lattice.pitch
            _write(commands, dalal_triggs.gradients, (images, height, width), count, pixels, *choices, votes)
            _write(commands, dalal_triggs.histograms, (images, rows, columns), count, votes, *layout, blocks)
            _write(commands, dalal_triggs.normalise, (images, rows, columns), count, blocks, np.float32(clip))


class _Felzenszwalb(FelzenszwalbEngine):
    def fill_blocks(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> None:
        descriptor, lattice, channels = self.descriptor, self.lattice, self.channels
        levels = self.store_levels(commands, piece, pixels, taps)
        weights = [commands.table(descriptor.cell_weights(axis)) for axis in (0, 1)]
        for scan, run in _alike(piece):
            images, rows, columns = run.stop - run.start, scan["lattice_rows"], scan["lattice_columns"]
            height, width = lattice.taps(scan["rows"], 0), lattice.taps(scan["columns"], 1)
            pixel_grid, cell_grid = (images, height - 2, width - 2), (images, *self.ringed(rows, columns))
            level = BufferSlice(levels, scan["levels"] * channels, (images, height, width, channels))
            blocks = _blocks(piece, scan, images, descriptor.block_length)
            votes = commands.scratch("votes", (*pixel_grid, 2), np.float32)
            cells = commands.scratch("cells", (*cell_grid, DIRECTIONS), np.float32)
            count, marks = _count(commands, piece, images), []
            for name, side in (("row_taps", height), ("column_taps", width)):
                marks.append(commands.scratch(f"marks of {name}", (images, side), np.int32))
                source = taps, commands.table(piece.table[name][run]), lattice.chained
                _write(commands, felzenszwalb.copy_marks, (images, side), count, *source, marks[-1])
            layout = descriptor.halo, lattice.pitch, lattice.block_step
            _write(commands, felzenszwalb.gradients, pixel_grid, count, level, *marks, votes)
            _write(commands, felzenszwalb.histograms, cell_grid, count, votes, *weights, lattice.pitch, cells)
            _write(commands, felzenszwalb.normalise, (images, rows, columns), count, cells, *marks, *layout, blocks)


class _Skimage(SkimageEngine):
    reads_in_place = False  # resampling gives plain arrays of patches

    def run_stages(
        self, commands: Commands, launcher: Launcher, piece: Piece, pixels: Any, down: SpanTables, across: SpanTables
    ) -> None:
        descriptor, norm = self.descriptor, NORMS.index(self.descriptor.block_norm)
        for patch, run in _alike(piece):
            images = int(piece.table["images"][run].sum())
            count, pixel_grid = _count(commands, piece, images), (images, patch["height"], patch["width"])
            cell_grid = images, patch["cell_rows"], patch["cell_columns"]
            block_grid = images, patch["block_rows"], patch["block_columns"]
            patches = BufferSlice(pixels, patch["patches"], (*pixel_grid, self.channels))
            blocks = BufferSlice(piece.arguments["blocks"], patch["blocks"], (*block_grid, descriptor.block_length))
            votes = commands.scratch("gradients", (*pixel_grid, 4), np.float32)
            cells = commands.scratch("cells", (*cell_grid, descriptor.bins), np.float32)
            choices = self.hypots, descriptor.transform_sqrt, commands.table(bin_edges(descriptor.bins))
            _write(commands, skimage.gradients, pixel_grid, count, patches, *choices, votes)
            _write(
                commands, skimage.histograms, cell_grid, count, votes, down.cells, across.cells, *descriptor.cell, cells
            )
            _write(commands, skimage.normalise, block_grid, count, cells, down.blocks, across.blocks, norm, blocks)


class NumbaCudaBackend(CudaBackend):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, {"dalal_triggs": _DalalTriggs, "felzenszwalb": _Felzenszwalb, "skimage": _Skimage})
        self.name = f"numba-{runtime.name}"
