"""What stays on a GPU between batches: compiled kernels, and the weights of the models in use."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from gpuhog.backends import query, refiners
from gpuhog.backends.cuda.engine import Engine, EngineType
from gpuhog.backends.cuda.launch import Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.layers import Layer
from gpuhog.geometry import REDUCTIONS, Grid, Lattice, implementation

SEARCH_CONSTANTS: dict[str, float] = {
    "LARGEST_REDUCTION": REDUCTIONS[-1],
    "LARGEST_OFFSET": refiners.LARGEST_OFFSET,
    "COLOUR_SAMPLES": refiners.COLOUR_SAMPLES,
    "MAX_COLOUR_CELLS": refiners.MAX_COLOUR_CELLS,
    "PLACE_INPUTS": refiners.PLACE_INPUTS,
    "LEAST_GAP": refiners.GAP_RANGE[0],
    "WIDEST_GAP": refiners.GAP_RANGE[1],
    "SHARE_OF_A_FRAME": refiners.SHARE_OF_A_FRAME,
    "OBJECT_SCORE": query.OBJECT_SCORE,
    "VOTING_IOU": query.VOTING_IOU,
    "VOTING_SHARPNESS": query.VOTING_SHARPNESS,
}

LAYER_SIDE = 8
"""The slots, and the rows of a layer, that one warp takes."""


class Library:
    def __init__(self, runtime: Runtime, engine_types: Mapping[str, EngineType]) -> None:
        self.runtime, self._engine_types = runtime, engine_types
        self.engine = lru_cache(maxsize=32)(self._engine)
        self.kernels = lru_cache(self._kernels)
        self.templates = lru_cache(maxsize=16)(self._templates)
        self.slot_layer = lru_cache(maxsize=16)(self._slot_layer)
        self.filters = lru_cache(maxsize=64)(self._filters)

    def _engine(self, lattice: Lattice, channels: int, dtype: np.dtype) -> Engine:
        return implementation(self._engine_types, lattice.descriptor)(self.runtime, lattice, channels, dtype)

    def _kernels(self, **macros: int) -> Launcher:
        """Those that follow the scan, which are the same for every descriptor."""
        return Launcher(self.runtime, SEARCH_CONSTANTS | macros)

    def _templates(self, engine: Engine, templates: Layer) -> dict[str, DeviceArray]:
        return self._uploaded(engine.arrange(templates.weights), templates.biases)

    def _slot_layer(self, engine: Engine, layer: Layer, grid: Grid | None) -> dict[str, DeviceArray]:
        """For a `grid` that convolutions made, or else for the engine's own features."""
        order = grid.places().transpose(2, 1, 0).ravel() if grid else engine.slot_order()
        whole_tiles = np.pad(layer.weights.take(order, axis=1), [(0, -len(layer) % LAYER_SIDE), (0, 0)])
        return self._uploaded(whole_tiles, layer.biases)

    def _filters(self, filters: Layer, side: int, group: int) -> dict[str, DeviceArray]:
        """From [filter, column, row, channel] to [group, channel, row, column, filter]."""
        split = filters.weights.reshape(len(filters) // group, group, side, side, -1)
        return self._uploaded(split.transpose(0, 4, 3, 2, 1).reshape(-1, 4), filters.biases)

    def _uploaded(self, weights: np.ndarray, biases: np.ndarray) -> dict[str, DeviceArray]:
        arrays = {"weights": self.runtime.upload(np.ascontiguousarray(weights)), "biases": self.runtime.upload(biases)}
        self.runtime.wait()  # later batches come on other streams
        return arrays
