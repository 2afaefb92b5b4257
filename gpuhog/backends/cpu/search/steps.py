"""One image's way from hits to final boxes. Python only hands arrays from one kernel to the next."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from gpuhog.backends.common.steps import in_rounds, second_look
from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.search import candidates, suppression
from gpuhog.backends.cpu.search.candidates import CANDIDATES_TYPE
from gpuhog.backends.cpu.search.second_stage import refine
from gpuhog.backends.cpu.sources import Source
from gpuhog.backends.protocol import Backend, Hits
from gpuhog.backends.query import HITS_PER_CANDIDATE, Candidates, Found, Query, Rules
from gpuhog.caches import cached_per_owner
from gpuhog.geometry import SCAN, Plan
from gpuhog.pool import Pool

_UNCLIPPED = 0, 0


def boxes_of_hits(backend: Backend, pool: Pool, source: Source, plan: Plan, hits: Hits, query: Query) -> Found:
    if not len(hits.scores):
        return Found.nothing()
    if query.refiner:
        found = _refine(backend, pool, source, plan, hits, query)
    elif plan.chain:
        found = _place_on_chain(plan, hits)
    else:
        found, _ = _place(plan, hits, query, len(hits.scores))
    clip_to = _UNCLIPPED if query.dlib_overlaps else plan.image_size[::-1]
    _, boxes, templates, scores = kernel(suppression.survivors)(
        found, query.kinds, query.final_rules, len(found.scores), clip_to, query.votes
    )
    return Found(boxes.astype(np.float32), scores, templates)


def suppress(boxes: np.ndarray, kinds: np.ndarray, rules: Rules) -> np.ndarray:
    """For boxes that are in order of rank."""
    return kernel(suppression.survivors_in_order)(boxes, kinds.astype(np.int64), np.arange(len(boxes)), rules)


def _refine(backend: Backend, pool: Pool, source: Source, plan: Plan, hits: Hits, query: Query) -> Candidates:
    refiner = query.refiner
    assert refiner

    def look(part: slice) -> Candidates:
        some = _shortlist(plan, hits, query, part.stop).take(part)
        if refiner.proposals.descriptor.windows_are_crops:  # whose features take Python's help anyway
            return second_look(backend, source.image, some, refiner)
        if len(some.scores):
            refine(pool, source, some, refiner)
        return some

    length = refiner.proposals.first_candidates(plan)
    return in_rounds(look, length, lambda refined: kernel(suppression.has_new_object)(refined, query.kinds))


def _shortlist(plan: Plan, hits: Hits, query: Query, length: int) -> Candidates:
    """Only the best hits get a box, unless they hold too few distinct ones."""
    survivors, quota = kernel(suppression.survivors), length * HITS_PER_CANDIDATE
    while True:
        best, is_cut = _place(plan, hits, query, quota)
        shortlist = Candidates(*survivors(best, query.kinds, query.shortlist_rules, length, _UNCLIPPED, False))
        if len(shortlist.scores) == length or not is_cut:
            return shortlist
        quota *= 4


def _place(plan: Plan, hits: Hits, query: Query, quota: int) -> tuple[Candidates, bool]:
    pyramid = plan.scans, plan.level_sizes, plan.lattice.stride, plan.image_size
    model = query.regions, query.boxes, _rank_bonuses(query, plan)
    *columns, is_cut = kernel(candidates.place)(hits, *pyramid, *model, quota)
    return Candidates(*columns), is_cut


def _place_on_chain(plan: Plan, hits: Hits) -> Candidates:
    assert plan.chain
    room = len(hits.scores)
    found = Candidates(np.empty((room, 4)), np.empty((room, 4)), np.empty(room, np.int64), np.empty(room, np.float32))
    kernel(candidates.place_on_chain)(hits, plan.scans, plan.lattice.stride, plan.chain.edges, found)
    return found


_rank_bonuses = cached_per_owner(maxsize=128)(Query.rank_bonuses)

_PAIR = types.UniTuple(types.intp, 2)
_HITS = types.NamedTuple([array_type(dtype, 1, readonly=False) for dtype in (np.int64, np.int64, np.float32)], Hits)
_RULES = types.NamedTuple([types.int64, *[types.float64] * 4], Rules)
_KINDS = array_type(np.int32, 1)
_PYRAMID = array_type(SCAN, 1), array_type(np.int64, 2), _PAIR, _PAIR
_PLACES = array_type(np.float64, 2), array_type(np.float64, 2), array_type(np.float64, 2)

SIGNATURES: dict[Callable[..., Any], tuple[Any, ...]] = {
    candidates.place: (_HITS, *_PYRAMID, *_PLACES, types.intp),
    candidates.place_on_chain: (_HITS, array_type(SCAN, 1), _PAIR, array_type(np.int32, 2), CANDIDATES_TYPE),
    suppression.survivors: (CANDIDATES_TYPE, _KINDS, _RULES, types.intp, _PAIR, types.bool_),
    suppression.survivors_in_order: (types.float64[:, ::1], types.int64[::1], types.int64[::1], _RULES),
    suppression.has_new_object: (CANDIDATES_TYPE, _KINDS),
}


@cache
def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return compile_kernel(function, SIGNATURES[function])
