"""The launches of greedy suppression, from a batch's candidates to its survivors. contest.cuh explains them."""

from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.hits import List
from gpuhog.backends.cuda.images import Images
from gpuhog.backends.cuda.launch import THREADS, WARP, WIDE_WARPS
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.tables import groups
from gpuhog.backends.protocol import float32_ceiling
from gpuhog.backends.query import Rules
from gpuhog.geometry import Plan

_WAYS = 32
"""The runs that one launch merges. Three launches sort 32,768 keys."""

_CHUNK, _OUTLINE_TURN, _OUTLINE_CELLS = 128, 16 * WARP, 128


class Shortlist(NamedTuple):
    """Each image's candidates for the second stage, and the slots of those that are yet to go through it."""

    candidates: List
    slot_places: Buffer
    slots_needed: Buffer


class Contest:
    """`listed` counts each image's survivors whose scores reach the threshold."""

    def __init__(
        self, commands: Commands, library: Library, images: Images, kinds: Buffer, candidates: List, rules: Rules
    ) -> None:
        self.commands, self.candidates = commands, candidates
        self.kernels = library.kernels(MEASURE=int(rules.measure), WAYS=_WAYS, CHUNK=_CHUNK, OUTLINE_TURN=_OUTLINE_TURN)
        self._list = {"candidates": candidates.items, "counts": candidates.counts, "capacity": candidates.capacity}
        count, capacity = shape = candidates.items.shape
        self.listed, tickets = commands.counters(count), commands.scratch("tickets", (count,), np.int32)
        self._outlines = commands.scratch("outlines", (count, capacity + -capacity % _OUTLINE_TURN), np.uint32)
        self._ranking = {
            "rivals": commands.scratch("rivals", shape, sources.struct("Rival")),
            "fates": commands.scratch("fates", shape, np.int32),
            "chunk_counts": commands.scratch("chunk counts", (count, groups(capacity, _CHUNK)), np.int32),
        }
        common = {"tickets": tickets, "outlines": self._outlines, "limit": rules.limit, **self._ranking}
        fields = np.array([_OUTLINE_CELLS / _extent(stack.plan) for stack in images.stacks], np.float32)
        keys = self._sorted_keys(images, rules.size_prior)
        self._launch(
            "line_up_rivals", THREADS, keys=keys, kinds=kinds, cells_per_pixel=commands.table(fields), **common
        )
        limits = {"enclosed_limit": rules.enclosed_limit, "threshold": float32_ceiling(rules.threshold)}
        self._launch("suppress_rivals", WIDE_WARPS, listed=self.listed, **limits, **common)

    def gather_shortlist(self, shortlist: Shortlist, first: np.ndarray, last: np.ndarray) -> None:
        """Each image's survivors from its `first` to before its `last`."""
        self._launch(
            "gather_shortlist",
            WIDE_WARPS,
            shortlist=shortlist.candidates.items,
            shortlist_counts=shortlist.candidates.counts,
            shortlist_capacity=shortlist.candidates.capacity,
            slot_places=shortlist.slot_places,
            slots_needed=shortlist.slots_needed,
            slot_capacity=shortlist.slot_places.shape[0],
            rounds=self.commands.table(sources.table("Round", {"first": first, "last": last})),
            listed=self.listed,
            **self._ranking,
        )

    def gather_boxes(self, boxes: Buffer, scores: Buffer, templates: Buffer, votes: bool) -> None:
        results = {"boxes": boxes, "scores": scores, "models": templates, "box_capacity": scores.shape[1]}
        self._launch("gather_boxes", WIDE_WARPS, votes=votes, outlines=self._outlines, **results, **self._ranking)

    def _sorted_keys(self, images: Images, size_prior: float) -> Buffer:
        commands, candidates = self.commands, self.candidates
        keys, spare = (commands.scratch(f"keys {n}", candidates.items.shape, sources.struct("Key")) for n in range(2))
        self._launch("rank_candidates", THREADS, keys=keys, images=images.table, size_prior=size_prior)
        run, lists = 1, {"counts": candidates.counts, "capacity": candidates.capacity}
        while run < candidates.capacity:
            self.kernels.launch(
                commands, "merge_keys", candidates.grid(THREADS), keys=spare, runs=keys, run=run, **lists
            )
            keys, spare, run = spare, keys, run * _WAYS
        return keys

    def _launch(self, kernel: str, per_block: int, **arguments: Any) -> None:
        self.kernels.launch(self.commands, kernel, self.candidates.grid(per_block), **self._list, **arguments)


def _extent(plan: Plan) -> np.ndarray:
    """The (width, height) in which boxes compete. dlib's do so in its largest level."""
    return np.array((plan.level_sizes.max(axis=0) if plan.chain else plan.image_size)[::-1])
