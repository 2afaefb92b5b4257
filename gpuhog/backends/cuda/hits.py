"""The launches from a batch's blocks to its scores, and from those to lists of hits and of candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Engine
from gpuhog.backends.cuda.images import Images
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.tables import groups
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import float32_ceiling
from gpuhog.backends.query import Query
from gpuhog.geometry import Plan, starts

_GRADES, _THREAD_SCORES = 512, 16
_MOST_SCORES = 2**31 - 2**16

_BEST_SCORE = 4
"""All higher scores share the best grade."""


class List(NamedTuple):
    """`items` is [image, place]. An image's count may be past its places."""

    items: Buffer
    counts: Buffer

    @property
    def capacity(self) -> int:
        return self.items.shape[1]

    def grid(self, per_block: int) -> int:
        """The thread blocks of a launch over all its places."""
        return self.items.shape[0] * groups(self.capacity, per_block)


class Scores:
    """Those of every window and template of a batch. The ones that reach `threshold` are its hits."""

    def __init__(
        self,
        commands: Commands,
        library: Library,
        images: Images,
        templates: Layer,
        threshold: float,
        query: Query | None,
    ) -> None:
        """With a `query`, only its sizes count, and hits are ranked as for its second stage."""
        self.commands, self.library, self.images, self.templates = commands, library, images, templates
        self.plans = [stack.plan for stack in images.stacks]
        self.sizes = np.array([plan.window_count for plan in self.plans], np.int64) * len(templates)
        if self.sizes.max() > _MOST_SCORES:
            raise ValueError(
                f"{self.sizes.max():,} scores in one image are past a GPU's limit of {_MOST_SCORES:,}: use a larger "
                "stride, scale step or smallest size"
            )
        self.values = commands.scratch("scores", (max(int(self.sizes.sum()), 1),), np.float32)
        self.grade_counts = commands.scratch("grades", (len(self.plans), _GRADES), np.int32)
        self._kernels = library.kernels(GRADES=_GRADES, THREAD_SCORES=_THREAD_SCORES)
        levels, bonuses = _levels(self.plans, len(templates), query)
        self._tiles = np.maximum(groups(levels["count"], _THREAD_SCORES * THREADS), 1)
        self._arguments = {
            "scores": self.values,
            "templates": len(templates),
            "threshold": float32_ceiling(threshold),
            "bonuses": commands.table(bonuses),
            "best_rank": float(bonuses.max(initial=0)) + _BEST_SCORE,
            "levels": commands.table(levels),
            "grade_counts": self.grade_counts,
        }

    def compute(self, engine: Engine, limit: int) -> None:
        """Blocks take about `limit` bytes at a time."""
        target = {"scores": self.values, "first_scores": self.commands.table(starts(self.sizes))}
        model = {"templates": len(self.templates), **self.library.templates(engine, self.templates)}
        for piece in engine.pieces(self.commands, self.images, limit):
            engine.score(self.commands, piece, **target, **model)

    def grade(self) -> Buffer:
        """Prepare for quotas, and count each image's hits."""
        commands, totals = self.commands, self.commands.counters(len(self.plans))
        self._kernels.launch(commands, "clear_grades", len(self.plans), grade_counts=self.grade_counts)
        self._kernels.launch_tiles(commands, "grade_hits", self._tiles, totals=totals, **self._arguments)
        return totals

    def list_hits(self, hits: Buffer, quotas: np.ndarray | None = None, wanted: Buffer | None = None) -> List:
        """All of them, or else nearly a quota of the best. An image for which `wanted` holds 0 gets none."""
        commands, ones = self.commands, np.ones(len(self.plans), np.int32)
        listed = List(hits, commands.counters(len(self.plans)))
        self._kernels.launch_tiles(
            commands,
            "list_hits",
            self._tiles,
            hits=hits,
            hit_counts=listed.counts,
            capacity=listed.capacity,
            wanted=wanted or commands.table(ones),
            quotas=commands.table(-ones if quotas is None else quotas.astype(np.int32)),
            **self._arguments,
        )
        return listed


class Placer:
    """Gives hits their boxes."""

    def __init__(self, commands: Commands, kernels: Launcher, images: Images, query: Query) -> None:
        self.commands, self.kernels = commands, kernels
        plans = [stack.plan for stack in images.stacks]
        distinct, lattice = list(dict.fromkeys(plans)), plans[0].lattice
        first_rows = dict(zip(distinct, starts(np.array([len(plan.scans) for plan in distinct])), strict=True))
        spans = np.array([(first_rows[plan], len(plan.scans)) for plan in plans], sources.struct("Span"))
        self._arguments = {
            "images": images.table,
            "plans": commands.table(spans),
            "placements": commands.table(_placements(distinct)),
            "stride_y": lattice.stride[0],
            "stride_x": lattice.stride[1],
            "inner": commands.table(np.hstack([query.regions, query.boxes])),
            "edges": commands.table(np.concatenate([_edges(plan) for plan in distinct])),
            "chained": lattice.chained,
            "templates": len(query.templates),
        }

    def place(self, hits: List) -> List:
        candidates = self.commands.scratch("candidates", hits.items.shape, sources.struct("Candidate"))
        lists = {"candidates": candidates, "hits": hits.items, "hit_counts": hits.counts, "capacity": hits.capacity}
        self.kernels.launch(self.commands, "place_hits", hits.grid(THREADS), **lists, **self._arguments)
        return List(candidates, hits.counts)


def _levels(plans: Sequence[Plan], templates: int, query: Query | None) -> tuple[np.ndarray, np.ndarray]:
    """The table with a row for each level of each image, and the bonuses that it points at."""
    windows = {plan: _level_windows(plan) for plan in plans}
    bonuses = [query.rank_bonuses(plan) if query else np.zeros((len(own), templates)) for plan, own in windows.items()]
    first_rows = dict(zip(windows, starts(np.array(list(map(len, bonuses)))), strict=True))
    counts = np.concatenate([windows[plan] for plan in plans]) * templates
    level_counts = np.array([len(windows[plan]) for plan in plans])
    images, first_levels = np.repeat(np.arange(len(plans)), level_counts), starts(level_counts)
    first_scores, levels = starts(counts), np.arange(len(counts)) - first_levels[images]
    columns = {
        "image": images,
        "first_score": first_scores,
        "first_number": first_scores - first_scores[first_levels[images]],
        "count": counts,
        "bonuses": (np.array([first_rows[plan] for plan in plans])[images] + levels) * templates,
    }
    table = sources.table("Level", columns) if len(counts) else np.zeros(1, sources.struct("Level"))  # for one tile
    return table, np.concatenate(bonuses)


def _level_windows(plan: Plan) -> np.ndarray:
    """Scans come in the order of their levels."""
    scans = plan.scans
    return np.bincount(scans["level"], scans["rows"] * scans["columns"], len(plan.level_sizes)).astype(np.int64)


def _placements(plans: Sequence[Plan]) -> np.ndarray:
    scans = np.concatenate([plan.scans for plan in plans])
    heights, widths = np.concatenate([plan.level_sizes[plan.scans["level"]] for plan in plans]).T
    columns = {name: scans[name] for name in ("first_window", "columns", "y", "x")}
    first_edges = np.repeat(
        starts(np.array([len(_edges(plan)) for plan in plans])), [len(plan.scans) for plan in plans]
    )
    columns["row_edges"] = first_edges + scans["row_taps"] // plans[0].lattice.stride[0]
    columns["column_edges"] = first_edges + scans["column_taps"] // plans[0].lattice.stride[1]
    return sources.table("Placement", columns | {"level_height": heights, "level_width": widths})


def _edges(plan: Plan) -> np.ndarray:
    """A kernel needs a table even if it does not read it."""
    return plan.chain.edges if plan.chain and len(plan.scans) else np.zeros((1, 4), np.int32)
