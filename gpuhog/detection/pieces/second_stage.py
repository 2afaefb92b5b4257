"""The second stage of a large image. Candidates are chosen in the whole image, and looked at piece by piece."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpuhog.backends import Candidates, Query
from gpuhog.backends.common import steps
from gpuhog.backends.common.cutout import Cutout
from gpuhog.backends.refiners import LARGEST_OFFSET, Move, Network, Refiner
from gpuhog.boxes import centres, sides
from gpuhog.detection.pieces.contest import Contest
from gpuhog.detection.pieces.team import Team
from gpuhog.geometry import REDUCTIONS, Plan, pieces
from gpuhog.geometry.regions import region_reductions, regions_for_pieces
from gpuhog.io.rasters import Raster

_REGIONS_AT_ONCE = 1 << 13
"""Their plan and their features take some tens of megabytes."""


def reductions_needed(plan: Plan, query: Query) -> list[int]:
    """Those that the smallest region reads, however it is moved, and all larger ones."""
    if query.refiner is None or not len(plan.scans):
        return []
    least_scale = np.min(np.divide(plan.image_size, plan.level_sizes[plan.scans["level"]]))
    least_step = least_scale * np.min(sides(query.regions) / query.refiner.proposals.descriptor.window[::-1])
    least_step *= math.exp(-LARGEST_OFFSET) if query.refiner.moves else 1
    return [side for side in REDUCTIONS if 2 * side > 0.999 * least_step or side == REDUCTIONS[-1]]


@dataclass(frozen=True)
class SecondStage:
    plan: Plan
    query: Query
    refiner: Refiner
    reductions: dict[int, Raster]
    piece_side: int
    team: Team

    def refine(self, contest: Contest, length: int) -> Candidates:
        def look(part: slice) -> Candidates:
            hits = contest.survivors(part.stop).take(part)
            return self._looked_at(steps.place(self.plan, hits, self.query))

        return steps.in_rounds(look, length, partial(steps.has_new_object, query=self.query))

    def _looked_at(self, found: Candidates) -> Candidates:
        """A move may take a region to another piece or reduction, so each look has its own pass."""
        for move in self.refiner.moves:
            self._look(found, partial(self._moved, move))
        if isinstance(self.refiner, Network):
            self._look(found, partial(self.team.host.rescore, network=self._last_look))
        return found

    @cached_property
    def _last_look(self) -> Network:
        assert isinstance(self.refiner, Network)
        return replace(self.refiner, moves=()) if self.refiner.moves else self.refiner

    def _moved(self, move: Move, cutout: Cutout, found: Candidates) -> Candidates:
        outputs = steps.layer_outputs(self.team.host, cutout, found, self.refiner, move.layer)
        return steps.align(found, outputs, move.leading_axes)

    def _look(self, found: Candidates, look: Callable[[Cutout, Candidates], Candidates]) -> None:
        """In place."""
        descriptor, size = self.refiner.proposals.descriptor, self.plan.image_size

        def look_at_piece(numbers: np.ndarray) -> None:
            some = found.take(numbers)
            plan = regions_for_pieces(descriptor, size, some.regions)
            rows, columns = pieces.lines_read(plan, 0), pieces.lines_read(plan, 1)
            pixels = self.reductions[plan.reductions[0]].take(rows, columns)
            for column, values in zip(found, look(Cutout(pixels, rows, columns, size), some), strict=True):
                column[numbers] = values

        self.team.run("refining", look_at_piece, [(numbers,) for numbers in self._by_piece(found.regions)])

    def _by_piece(self, regions: np.ndarray) -> list[np.ndarray]:
        """The numbers of the regions that read one reduction and lie near one another."""
        reductions = region_reductions(self.refiner.proposals.descriptor, regions)
        x, y = centres(regions).T
        places = np.stack([x // (self.piece_side * reductions), y // (self.piece_side * reductions), reductions])
        order = np.lexsort([y, *places])
        groups = np.split(order, np.flatnonzero(np.diff(places[:, order]).any(axis=0)) + 1)
        return [group[n : n + _REGIONS_AT_ONCE] for group in groups for n in range(0, len(group), _REGIONS_AT_ONCE)]
