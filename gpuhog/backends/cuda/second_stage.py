"""The launches of the second stage, from the shortlist's regions to its fitted boxes and new scores."""

from typing import Any

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.contest import Shortlist
from gpuhog.backends.cuda.engine import Engine, Slots
from gpuhog.backends.cuda.images import Images
from gpuhog.backends.cuda.launch import THREADS, WARP, WARPS, Launcher
from gpuhog.backends.cuda.library import LAYER_SIDE, Library
from gpuhog.backends.cuda.tables import groups
from gpuhog.backends.layers import Layer
from gpuhog.backends.refiners import Move, Network, Refiner
from gpuhog.geometry import Sweep
from gpuhog.geometry.regions import blank_regions

_POSITIONS = 4
"""Of a convolution's filters, in each thread."""

_FEW_POINTS = 16
"""A convolution with so small a result gives each thread fewer filters, or a frame would leave most of a GPU idle."""

_Run = dict[str, Any]
"""The arguments that say which candidates some slots hold."""


class SecondStage:
    """Writes the launches down."""

    def __init__(
        self, commands: Commands, library: Library, kernels: Launcher, engine: Engine, images: Images, refiner: Refiner
    ) -> None:
        self.commands, self.library, self.kernels = commands, library, kernels
        self.engine, self.images, self.refiner, self.descriptor = engine, images, refiner, refiner.proposals.descriptor
        (height, width), (halo_y, halo_x) = self.descriptor.window, self.descriptor.halo
        self.window = {"images": images.table, "height": height, "width": width, "halo_y": halo_y, "halo_x": halo_x}

    def write(self, shortlist: Shortlist, limit: int) -> None:
        """As many slots at a time as fit `limit` bytes, which is all of them unless images are huge."""
        refiner, descriptor, capacity = self.refiner, self.descriptor, shortlist.slot_places.shape[0]
        values = descriptor.length + sum(sweep.target.length for _, sweep in refiner.convolutions)
        slot_bytes = 4 * values + self.engine.pixel_bytes * descriptor.window[0] * descriptor.window[1]
        step = max(limit // slot_bytes, 1)
        for first in range(0, capacity, step):
            slots = self._slots(min(step, capacity - first))
            run = {"shortlist": shortlist.candidates.items, "slot_places": shortlist.slot_places, "first_slot": first}
            run["count"] = slots.in_use
            for move in refiner.moves:
                self._place(shortlist, run, slots)
                self._align(run, slots, move)
            if isinstance(refiner, Network):
                self._place(shortlist, run, slots)
                self._rescore(run, slots, refiner)

    def _slots(self, count: int) -> Slots:
        plan, scratch = blank_regions(self.descriptor, (1, 1), count), self.commands.scratch
        taps = scratch("slot taps", plan.taps.shape, np.int32)
        origins = scratch("slot origins", (count,), sources.struct("Origin"))
        return Slots(plan, taps, origins, scratch("slot count", (1,), np.int32))

    def _place(self, shortlist: Shortlist, run: _Run, slots: Slots) -> None:
        count, places = len(slots.plan.scans), {"taps": slots.taps, "origins": slots.origins, **self.window}
        room = {"slots": count, "slots_needed": shortlist.slots_needed, "slot_capacity": shortlist.slot_places.shape[0]}
        self.kernels.launch(self.commands, "place_regions", groups(count, WARPS), **places, **room, **run)

    def _apply(self, layer: Layer, slots: Slots) -> Buffer:
        """[slot, row of the layer], for the regions as they now stand."""
        commands, count, convolutions = self.commands, len(slots.plan.scans), self.refiner.convolutions
        features = self.engine.describe_slots(commands, self.images, slots)
        for n, (filters, sweep) in enumerate(convolutions):
            target = commands.scratch(f"slot grids {n % 2}", (count, sweep.target.length), np.float32)
            self._convolve(features, filters, sweep, slots, target, is_first=n == 0)
            features = target

        outputs = commands.scratch("slot outputs", (count, len(layer)), np.float32)
        tiles = groups(count, LAYER_SIDE) * groups(len(layer), LAYER_SIDE * WARPS)
        matrix = self.library.slot_layer(self.engine, layer, convolutions[-1].sweep.target if convolutions else None)
        self.library.kernels(LENGTH=layer.weights.shape[1]).launch(
            commands,
            "apply_layer",
            tiles,
            outputs=outputs,
            features=features,
            rows=len(layer),
            count=slots.in_use,
            **matrix,
        )
        return outputs

    def _convolve(
        self, source: Buffer, filters: Layer, sweep: Sweep, slots: Slots, target: Buffer, is_first: bool
    ) -> None:
        """The first reads blocks, which are [row, channel, column]. Results are [channel, row, column]."""
        (columns, rows, channels), points = sweep.source, sweep.target.rows * sweep.target.columns
        group = 8 if points * sweep.pooling**2 <= _FEW_POINTS else 16
        kernels = self.library.kernels(
            FILTERS=sweep.channels,
            GROUP=group,
            SIDE=sweep.side,
            POOLS=int(sweep.pools),
            SOURCE_CHANNELS=channels,
            SOURCE_LENGTH=sweep.source.length,
            ROW_STRIDE=channels * columns if is_first else columns,
            CHANNEL_STRIDE=columns if is_first else rows * columns,
            TARGET_ROWS=sweep.target.rows,
            TARGET_COLUMNS=sweep.target.columns,
        )
        warps = groups(target.shape[0] * points * sweep.pooling**2, _POSITIONS * WARP) * (sweep.channels // group)
        grids = {"target": target, "source": source, "count": slots.in_use}
        weights = self.library.filters(filters, sweep.side, group)
        kernels.launch(self.commands, "convolve", groups(warps, WARPS), **grids, **weights)

    def _align(self, run: _Run, slots: Slots, move: Move) -> None:
        outputs = self._apply(move.layer, slots)
        count, rows = outputs.shape
        axes = dict(zip(("axis_for_x", "axis_for_y"), move.leading_axes, strict=True))
        self.kernels.launch(
            self.commands, "align_candidates", groups(count, THREADS), outputs=outputs, rows=rows, **axes, **run
        )

    def _rescore(self, run: _Run, slots: Slots, network: Network) -> None:
        commands, outputs = self.commands, self._apply(network.feature_layer, slots)
        count, units = outputs.shape
        self.kernels.launch(
            commands,
            "finish_candidates",
            groups(count, WARPS),
            outputs=outputs,
            units=units,
            extra_weights=commands.table(network.extra_weights),
            output_weights=commands.table(network.output.weights),
            output_biases=commands.table(network.output.biases),
            scan_weight=network.scan_weight,
            sees_place=network.sees_place,
            usual_height=network.usual_frame[0],
            usual_width=network.usual_frame[1],
            colour_rows=network.colour_grid[0],
            colour_columns=network.colour_grid[1],
            pixels=self.images.pixels or commands.scratch("pixels", (1,), self.kernels.element("Pixel")[0]),
            taps=slots.taps,
            origins=slots.origins,
            **run,
            **self.window,
        )
