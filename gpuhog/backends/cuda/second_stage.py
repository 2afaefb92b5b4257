"""The launches of the second stage, from the shortlist's regions to its fitted boxes and new scores."""

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Engine, Slots
from gpuhog.backends.cuda.images import Images
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.tables import groups
from gpuhog.backends.query import Layer, Refiner
from gpuhog.geometry import Sweep
from gpuhog.geometry.regions import blank_regions

_LAYER_TILE = 8, 32
"""The slots and the rows of a layer that one thread block takes."""

_CONVOLUTION_TILE = 4, 8
"""The visits and the filters that one thread takes."""


class SecondStage:
    """Writes the launches down. `listed` counts the candidates in `shortlist`."""

    def __init__(
        self, commands: Commands, library: Library, kernels: Launcher, engine: Engine, images: Images, refiner: Refiner
    ) -> None:
        self.commands, self.library, self.kernels = commands, library, kernels
        self.engine, self.images, self.refiner = engine, images, refiner
        (height, width), (halo_y, halo_x) = refiner.descriptor.window, refiner.descriptor.halo
        self.window = {"images": images.table, "height": height, "width": width, "halo_y": halo_y, "halo_x": halo_x}

    def write(self, shortlist: Buffer, listed: Buffer, limit: int) -> None:
        """As many slots at a time as fit `limit` bytes, which is all of them unless images are huge."""
        descriptor, capacity = self.refiner.descriptor, shortlist.shape[0]
        values = descriptor.length + sum(sweep.target.length for sweep in self.refiner.sweeps)
        slot_bytes = 4 * values + self.engine.pixel_bytes * descriptor.window[0] * descriptor.window[1]
        step = max(limit // slot_bytes, 1)
        for first in range(0, capacity, step):
            slots = self._slots(min(step, capacity - first))
            if self.refiner.aligns:
                self._align(
                    shortlist, first, slots, self._apply(self.refiner.regression, shortlist, listed, first, slots)
                )
            self._finish(
                shortlist, first, slots, self._apply(self.refiner.feature_layer, shortlist, listed, first, slots)
            )

    def _slots(self, count: int) -> Slots:
        plan, scratch = blank_regions(self.refiner.descriptor, (1, 1), count), self.commands.scratch
        taps = scratch("slot taps", plan.taps.shape, np.int32)
        origins = scratch("slot origins", (count,), sources.struct("Origin"))
        return Slots(plan, taps, origins, scratch("slot count", (1,), np.int32))

    def _apply(self, layer: Layer, shortlist: Buffer, listed: Buffer, first: int, slots: Slots) -> Buffer:
        """[slot, row of the layer], for the regions as they now stand."""
        commands, count = self.commands, len(slots.plan.scans)
        places = {"taps": slots.taps, "origins": slots.origins, "count": slots.in_use, **self.window}
        run = {"shortlist": shortlist, "listed": listed, "capacity": shortlist.shape[0], "first_slot": first}
        self.kernels.launch(commands, "place_regions", count, slots=count, **places, **run)
        features = self.engine.describe_slots(commands, self.images, slots)
        sweeps = self.refiner.sweeps
        for n, (convolution, sweep) in enumerate(zip(self.refiner.convolutions, sweeps, strict=True)):
            target = commands.scratch(f"slot grids {n % 2}", (count, sweep.target.length), np.float32)
            self._convolve(features, convolution.filters, sweep, slots, target)
            features = target

        outputs = commands.scratch("slot outputs", (count, len(layer)), np.float32)
        tiles = groups(count, _LAYER_TILE[0]) * groups(len(layer), _LAYER_TILE[1])
        matrix = {
            "rows": len(layer),
            "length": self.refiner.feature_length,
            **self.library.slot_layer(self.engine, layer, sweeps[-1].target if sweeps else None),
        }
        self.kernels.launch(
            commands, "apply_layer", tiles, outputs=outputs, features=features, count=slots.in_use, **matrix
        )
        return outputs

    def _convolve(self, source: Buffer, filters: Layer, sweep: Sweep, slots: Slots, target: Buffer) -> None:
        commands, corners = self.commands, sweep.corners(planar=True)
        places = sweep.target.places(planar=True)[..., 0].repeat(corners.shape[1])
        tiles = groups(corners.size, _CONVOLUTION_TILE[0])
        spare_visits = 0, tiles * _CONVOLUTION_TILE[0] - corners.size
        self.kernels.launch(
            commands,
            "convolve",
            groups(target.shape[0] * tiles * sweep.channels // _CONVOLUTION_TILE[1], THREADS),
            target=target,
            source=source,
            corners=commands.table(np.pad(corners.ravel(), spare_visits, "edge")),
            taps=commands.table(sweep.taps(planar=True)),
            places=commands.table(np.pad(places, spare_visits, "edge")),
            tiles=tiles,
            patch_length=sweep.patch_length,
            channels=sweep.channels,
            pools=sweep.pools,
            source_length=sweep.source.length,
            target_length=sweep.target.length,
            channel_stride=sweep.target.columns,
            count=slots.in_use,
            **self.library.filters(filters),
        )

    def _align(self, shortlist: Buffer, first: int, slots: Slots, outputs: Buffer) -> None:
        count, rows = outputs.shape
        run = {"shortlist": shortlist, "first_slot": first, "outputs": outputs, "rows": rows, "count": slots.in_use}
        axes = dict(zip(("axis_for_x", "axis_for_y"), self.refiner.leading_axes, strict=True))
        self.kernels.launch(self.commands, "align_candidates", groups(count, THREADS), **axes, **run)

    def _finish(self, shortlist: Buffer, first: int, slots: Slots, outputs: Buffer) -> None:
        commands, refiner, network, (count, rows) = self.commands, self.refiner, self.refiner.network, outputs.shape
        self.kernels.launch(
            commands,
            "finish_candidates",
            count,
            shortlist=shortlist,
            first_slot=first,
            outputs=outputs,
            rows=rows,
            units=network.extra_weights.shape[1],
            extra_weights=commands.table(network.extra_weights),
            output_weights=commands.table(network.output_weights),
            output_biases=commands.table(network.output_biases),
            scan_weight=network.scan_weight,
            sees_place=refiner.sees_place,
            colour_rows=refiner.colour_grid[0],
            colour_columns=refiner.colour_grid[1],
            pixels=self.images.pixels or commands.scratch("pixels", (1,), self.kernels.element("Pixel")[0]),
            taps=slots.taps,
            origins=slots.origins,
            count=slots.in_use,
            **self.window,
        )
