"""The levels of a batch's chains. They follow each image's packed pixels, and take a launch for each level."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.tables import Columns, groups
from gpuhog.geometry import Plan, starts

_TILE_ROWS = 8


def chain_pixels(plan: Plan) -> int:
    """How many the levels after the image take, each with a spare one."""
    return int(_areas(plan)[1:].sum()) if plan.chain else 0


class Chains:
    """A table with a row for each level of each image."""

    def __init__(self, plans: Sequence[Plan], first_pixels: np.ndarray) -> None:
        """There is a plan for each image."""
        self._distinct = list(dict.fromkeys(plans))
        first_positions = starts(np.array([len(plan.chain.positions) for plan in self._distinct if plan.chain]))
        tables = dict(zip(self._distinct, map(_levels, self._distinct, first_positions), strict=True))
        counts = np.array([len(plan.level_sizes) for plan in plans])
        self._first_rows = starts(counts)
        self._table = {name: np.concatenate([tables[plan][name] for plan in plans]) for name in tables[plans[0]]}
        self._table["target"] += np.repeat(first_pixels, counts)

    def origins(self, images: np.ndarray, levels: np.ndarray) -> np.ndarray:
        rows = self._first_rows[images] + levels
        columns = {"pixels": self._table["target"][rows], "width": self._table["width"][rows]}
        return sources.table("Origin", columns | {"image": images, "reduction": 1})

    def write(self, commands: Commands, pixels: Buffer, channels: int) -> None:
        table, launcher = self._table, _launcher(commands.runtime, channels)
        before = {"source": "target", "source_height": "height", "source_width": "width"}
        links = sources.table("Link", table | {name: np.roll(table[own], 1) for name, own in before.items()})
        tiles = groups(table["height"], _TILE_ROWS) * groups(table["width"], THREADS)
        positions = commands.table(np.concatenate([plan.chain.positions for plan in self._distinct if plan.chain]))
        for level in range(1, table["level"].max() + 1):
            own = table["level"] == level
            arguments = {"pixels": pixels, "positions": positions, "links": commands.table(links[own])}
            launcher.launch_tiles(commands, "resize_link", tiles[own], **arguments)


def _areas(plan: Plan) -> np.ndarray:
    return plan.level_sizes.prod(axis=1) + 1


def _levels(plan: Plan, first_position: int) -> Columns:
    """No step makes level 0, so its row has zeros in place of one."""
    assert plan.chain
    steps = np.concatenate([np.zeros(1, plan.chain.steps.dtype), plan.chain.steps])
    return {
        "level": np.arange(len(steps)),
        "target": starts(_areas(plan)),
        "height": plan.level_sizes[:, 0],
        "width": plan.level_sizes[:, 1],
        "row_positions": first_position + steps["row_positions"],
        "column_positions": first_position + steps["column_positions"],
        "body": steps["body"],
    }


@lru_cache(maxsize=32)
def _launcher(runtime: Runtime, channels: int) -> Launcher:
    return Launcher(runtime, {"CHANNELS": channels})
