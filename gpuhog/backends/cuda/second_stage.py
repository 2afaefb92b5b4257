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
from gpuhog.geometry.regions import blank_regions

_LAYER_TILE = 8, 32
"""The slots and the rows of a layer that one thread block takes."""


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
        slot_bytes = 4 * descriptor.length + self.engine.pixel_bytes * descriptor.window[0] * descriptor.window[1]
        step = max(limit // slot_bytes, 1)
        for first in range(0, capacity, step):
            slots = self._slots(min(step, capacity - first))
            if self.refiner.aligns:
                self._align(
                    shortlist, first, slots, self._apply(self.refiner.regression, shortlist, listed, first, slots)
                )
            self._finish(
                shortlist, first, slots, self._apply(self.refiner.descriptor_layer, shortlist, listed, first, slots)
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

        outputs = commands.scratch("slot outputs", (count, len(layer)), np.float32)
        tiles = groups(count, _LAYER_TILE[0]) * groups(len(layer), _LAYER_TILE[1])
        matrix = {
            "rows": len(layer),
            "length": self.refiner.descriptor.length,
            **self.library.slot_layer(self.engine, layer),
        }
        self.kernels.launch(
            commands, "apply_layer", tiles, outputs=outputs, features=features, count=slots.in_use, **matrix
        )
        return outputs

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
            units=len(network.extra_weights),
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
