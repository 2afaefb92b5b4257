"""What stays on a GPU between batches: compiled kernels, and the weights of the models in use."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from gpuhog.backends.cuda.engine import Engine, EngineType
from gpuhog.backends.cuda.launch import Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.query import Layer
from gpuhog.geometry import Grid, Lattice, implementation


class Library:
    def __init__(self, runtime: Runtime, engine_types: Mapping[str, EngineType]) -> None:
        self.runtime, self._engine_types = runtime, engine_types
        self.engine = lru_cache(maxsize=32)(self._engine)
        self.search_kernels = lru_cache(self._search_kernels)
        self.templates = lru_cache(maxsize=16)(self._templates)
        self.slot_layer = lru_cache(maxsize=16)(self._slot_layer)
        self.filters = lru_cache(maxsize=64)(self._filters)

    def _engine(self, lattice: Lattice, channels: int, dtype: np.dtype) -> Engine:
        return implementation(self._engine_types, lattice.descriptor)(self.runtime, lattice, channels, dtype)

    def _search_kernels(self, channels: int) -> Launcher:
        """Those that follow the scan, which are the same for every descriptor."""
        return Launcher(self.runtime, {"CHANNELS": channels})

    def _templates(self, engine: Engine, templates: Layer) -> dict[str, DeviceArray]:
        return self._uploaded(engine.arrange(templates.weights), templates.biases)

    def _slot_layer(self, engine: Engine, layer: Layer, grid: Grid | None) -> dict[str, DeviceArray]:
        """For a `grid` that convolutions made, or else for the engine's own features."""
        order = grid.planar_order() if grid else engine.slot_order()
        return self._uploaded(layer.weights.take(order, axis=1), layer.biases)

    def _filters(self, filters: Layer) -> dict[str, DeviceArray]:
        return self._uploaded(filters.weights.T.reshape(-1, 4), filters.biases)

    def _uploaded(self, weights: np.ndarray, biases: np.ndarray) -> dict[str, DeviceArray]:
        arrays = {"weights": self.runtime.upload(np.ascontiguousarray(weights)), "biases": self.runtime.upload(biases)}
        self.runtime.wait()  # later batches come on other streams
        return arrays
