"""One image's way from hits to final boxes. Python only hands arrays from one kernel to the next."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.search import candidates, suppression
from gpuhog.backends.cpu.search.candidates import CANDIDATES_TYPE
from gpuhog.backends.cpu.search.second_stage import refine
from gpuhog.backends.cpu.search.suppression import DLIB, IOU, SMALLER, Contest
from gpuhog.backends.cpu.sources import Source
from gpuhog.backends.protocol import Backend, Hits
from gpuhog.backends.query import DISTINCT, Candidates, Found, Query
from gpuhog.backends.reference import search as reference
from gpuhog.geometry import SCAN, Plan

_UNCLIPPED = 0, 0


def boxes_of_hits(backend: Backend, pool: Pool, source: Source, plan: Plan, hits: Hits, query: Query) -> Found:
    if not len(hits.scores):
        return Found.nothing()
    found, survivors = _place(plan, hits, query), _kernel(suppression.survivors)
    if (refiner := query.refiner) and len(found.scores):
        shortlist = Contest(IOU, DISTINCT, 1.0, float(refiner.size_prior), refiner.most_candidates(plan))
        found = Candidates(*survivors(found, query.kinds, shortlist, _UNCLIPPED, math.nan, False))
        if refiner.descriptor.windows_are_crops:  # whose features take Python's help anyway
            found = reference.align(backend, source.image, found, refiner)
            found = reference.finish(backend, source.image, found, refiner)
        else:
            refine(pool, source, found, refiner)
    if query.dlib_overlaps:
        enclosing_limit, limit = query.dlib_overlaps
        contest, clip_to = Contest(DLIB, limit, enclosing_limit, query.prefer_larger, len(found.scores)), _UNCLIPPED
    else:
        contest, clip_to = (
            Contest(SMALLER, query.overlap, 1.0, query.prefer_larger, len(found.scores)),
            plan.image_size[::-1],
        )
    _, boxes, templates, scores = survivors(found, query.kinds, contest, clip_to, query.threshold, query.votes)
    return Found(boxes.astype(np.float32), scores, templates)


def _place(plan: Plan, hits: Hits, query: Query) -> Candidates:
    room = len(hits.scores)
    found = Candidates(np.empty((room, 4)), np.empty((room, 4)), np.empty(room, np.int64), np.empty(room, np.float32))
    if plan.chain:
        _kernel(candidates.place_on_chain)(hits, plan.scans, plan.lattice.stride, plan.chain.edges, found)
        return found
    pyramid = plan.scans, plan.level_sizes, plan.lattice.stride, plan.image_size
    count = _kernel(candidates.place)(hits, *pyramid, query.regions, query.boxes, query.levels, found)
    return found if count == room else found.take(slice(count))


_PAIR = types.UniTuple(types.intp, 2)
_HITS = types.NamedTuple([array_type(dtype, 1, readonly=False) for dtype in (np.int64, np.int64, np.float32)], Hits)
_CONTEST = types.NamedTuple([types.intp, types.float64, types.float64, types.float64, types.intp], Contest)
_PYRAMID = array_type(SCAN, 1), array_type(np.int64, 2), _PAIR, _PAIR
_PLACES = array_type(np.float64, 2), array_type(np.float64, 2), array_type(np.int32, 2)

_SIGNATURES: dict[Callable[..., Any], tuple[Any, ...]] = {
    candidates.place: (_HITS, *_PYRAMID, *_PLACES, CANDIDATES_TYPE),
    candidates.place_on_chain: (_HITS, array_type(SCAN, 1), _PAIR, array_type(np.int32, 2), CANDIDATES_TYPE),
    suppression.survivors: (CANDIDATES_TYPE, array_type(np.int32, 1), _CONTEST, _PAIR, types.float64, types.bool_),
}


@cache
def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return compile_kernel(function, _SIGNATURES[function])
