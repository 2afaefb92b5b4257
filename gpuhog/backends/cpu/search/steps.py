"""One image's way from hits to final boxes. Python only hands arrays from one kernel to the next."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.search import candidates, suppression
from gpuhog.backends.cpu.search.suppression import DLIB, IOU, SMALLER, Contest
from gpuhog.backends.cpu.sources import REDUCTIONS_TYPE, Source
from gpuhog.backends.protocol import Hits, float32_ceiling
from gpuhog.backends.query import DISTINCT, PLACE_INPUTS, Candidates, Found, Layer, Network, Query, Refiner
from gpuhog.geometry import SCAN, Plan, Size
from gpuhog.geometry.regions import blank_regions

ScoreRegions = Callable[[Pool, Source, Plan, Layer], np.ndarray]

_UNCLIPPED = 0, 0


def boxes_of_hits(
    pool: Pool, source: Source, plan: Plan, hits: Hits, query: Query, score: ScoreRegions | None
) -> Found:
    """`score` is that of the second stage's descriptor."""
    found = _place(plan, hits, query)
    if query.refiner and score and len(found.scores):
        most = query.refiner.most_candidates(plan)
        found = found.take(_survivors(found, query, query.refiner.size_prior, Contest(IOU, DISTINCT), _UNCLIPPED, most))
        _refine(pool, source, found, query.refiner, score)
    if not len(found.scores):
        return Found.nothing()
    if query.dlib_overlaps:
        rivals, contest = found._replace(boxes=found.regions), Contest(DLIB, *query.dlib_overlaps[::-1])
        kept = _survivors(rivals, query, query.prefer_larger, contest, _UNCLIPPED, len(found.scores))
    else:
        contest = Contest(SMALLER, query.overlap)
        kept = _survivors(found, query, query.prefer_larger, contest, plan.image_size[::-1], len(found.scores))
    kept = kept[found.scores[kept] >= float32_ceiling(query.threshold)]
    kept = kept[(-found.scores[kept]).argsort(kind="stable")]
    boxes = _voted(found, kept, query) if query.votes else found.boxes[kept]
    return Found(boxes.astype(np.float32), found.scores[kept], found.templates[kept])


def _voted(found: Candidates, winners: np.ndarray, query: Query) -> np.ndarray:
    boxes = np.zeros((len(winners), 4))
    _kernel(suppression.vote)(found.boxes, found.scores, query.kinds[found.templates], winners, boxes)
    return boxes


def _place(plan: Plan, hits: Hits, query: Query) -> Candidates:
    room = len(hits.scores)
    found = Candidates(np.empty((room, 4)), np.empty((room, 4)), np.empty(room, np.int64), np.empty(room, np.float32))
    if plan.chain:
        _kernel(candidates.place_on_chain)(hits, plan.scans, plan.lattice.stride, plan.chain.edges, found)
        return found
    pyramid = plan.scans, plan.level_sizes, plan.lattice.stride, plan.image_size
    count = _kernel(candidates.place)(hits, *pyramid, query.regions, query.boxes, query.levels, found)
    return found.take(slice(count))


def _survivors(
    found: Candidates, query: Query, size_prior: float, contest: Contest, clip_to: Size, most: int
) -> np.ndarray:
    keys = np.empty_like(found.scores)
    _kernel(suppression.rank)(found.boxes, found.scores, size_prior, clip_to, keys)
    kinds, order = query.kinds[found.templates], keys.argsort(kind="stable")
    return _kernel(suppression.suppress)(found.boxes, kinds, order, contest, most)


def _refine(pool: Pool, source: Source, found: Candidates, refiner: Refiner, score: ScoreRegions) -> None:
    """Align, fit and rescore the candidates in place."""
    descriptor, size = refiner.descriptor, source.image.shape[:2]

    def plan_regions() -> Plan:
        plan = blank_regions(descriptor, size, len(found.scores))
        _kernel(candidates.fill_regions)(found.regions, size, descriptor.window, descriptor.halo, plan.scans, plan.taps)
        return plan

    if refiner.aligns:
        _kernel(candidates.align)(found, score(pool, source, plan_regions(), refiner.regression), refiner.leading_axes)
    plan = plan_regions()
    outputs = score(pool, source, plan, refiner.descriptor_layer)
    _kernel(candidates.finish)(found, outputs, _extra_inputs(pool, source, plan, found, refiner), refiner.network)


def _extra_inputs(pool: Pool, source: Source, plan: Plan, found: Candidates, refiner: Refiner) -> np.ndarray:
    count, descriptor = len(found.scores), refiner.descriptor
    inputs = np.empty((count, refiner.extra_inputs), np.float32)
    if refiner.sees_place:
        _kernel(candidates.placement)(found.boxes, source.image.shape[:2], inputs)
    if all(refiner.colour_grid):
        colours, pixels = np.zeros((count, *refiner.colour_grid, 3)), source.reductions(pool, plan.reductions)
        window = descriptor.window, descriptor.halo
        _kernel(candidates.cell_colours)(pixels, source.channels, plan.taps, plan.scans, *window, colours)
        inputs[:, PLACE_INPUTS * refiner.sees_place :] = colours.reshape(count, -1)
    return inputs


def _output(dtype: Any, dimensions: int) -> Any:
    return array_type(dtype, dimensions, readonly=False)


_PAIR = types.UniTuple(types.intp, 2)
_HITS = types.NamedTuple([_output(np.int64, 1), _output(np.int64, 1), _output(np.float32, 1)], Hits)
_BOXES, _FLOATS, _MATRIX = _output(np.float64, 2), _output(np.float32, 1), _output(np.float32, 2)
_CANDIDATES = types.NamedTuple([_BOXES, _BOXES, _output(np.int64, 1), _FLOATS], Candidates)
_NETWORK = types.NamedTuple([_MATRIX, _MATRIX, _FLOATS, types.float64], Network)
_CONTEST = types.NamedTuple([types.intp, types.float64, types.float64], Contest)
_PYRAMID = array_type(SCAN, 1), array_type(np.int64, 2), _PAIR, _PAIR
_PLACES = array_type(np.float64, 2), array_type(np.float64, 2), array_type(np.int32, 2)
_REGIONS = _output(np.int32, 1), _output(SCAN, 1)

_SIGNATURES: dict[Callable[..., Any], tuple[Any, ...]] = {
    candidates.place: (_HITS, *_PYRAMID, *_PLACES, _CANDIDATES),
    candidates.place_on_chain: (_HITS, array_type(SCAN, 1), _PAIR, array_type(np.int32, 2), _CANDIDATES),
    candidates.fill_regions: (_BOXES, _PAIR, _PAIR, _PAIR, *_REGIONS[::-1]),
    candidates.align: (_CANDIDATES, _MATRIX, _PAIR),
    candidates.placement: (_BOXES, _PAIR, _MATRIX),
    candidates.finish: (_CANDIDATES, _MATRIX, _MATRIX, _NETWORK),
    candidates.cell_colours: (REDUCTIONS_TYPE, types.intp, *_REGIONS, _PAIR, _PAIR, _output(np.float64, 4)),
    suppression.vote: (_BOXES, _FLOATS, _output(np.int32, 1), _output(np.int64, 1), _BOXES),
    suppression.rank: (_BOXES, _FLOATS, types.float64, _PAIR, _FLOATS),
    suppression.suppress: (_BOXES, _output(np.int32, 1), _output(np.int64, 1), _CONTEST, types.intp),
}


@cache
def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return compile_kernel(function, _SIGNATURES[function])
