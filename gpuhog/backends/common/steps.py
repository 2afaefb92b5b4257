"""From hits to final boxes, one function a step. The tuned back ends repeat these steps in their kernels.

The steps that need features take them from any back end, so training and outside classifiers use them too.
"""

from collections.abc import Callable

import numpy as np

from gpuhog.backends.common.cutout import Cutout
from gpuhog.backends.common.levels import reduce
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Backend, Hits, Job
from gpuhog.backends.query import DISTINCT, OBJECT_SCORE, VOTING_IOU, VOTING_SHARPNESS, Candidates, Found, Query
from gpuhog.backends.refiners import (
    COLOUR_SAMPLES,
    GAP_RANGE,
    LARGEST_OFFSET,
    OUTPUTS,
    SHARE_OF_A_FRAME,
    Network,
    Refiner,
)
from gpuhog.boxes import (
    Boxes,
    Measure,
    around,
    centres,
    enclosed_overlaps,
    iou,
    neighbourhoods,
    overlaps,
    sides,
    suppress,
)
from gpuhog.geometry import Descriptor, Plan, Size, Sweep, pieces, plan_regions
from gpuhog.geometry.regions import regions_for_pieces

Image = np.ndarray | Cutout


def place(plan: Plan, hits: Hits, query: Query) -> Candidates:
    """From windows of levels to the image. A template counts only on the levels where its size is wanted."""
    levels, corners = plan.locate(hits.windows)
    as_box = [1, 0, 1, 0]  # (y, x) to (x, y, x, y)
    image_extent, level_extents = np.array(plan.image_size)[as_box], plan.level_sizes[levels][:, as_box]
    regions = (corners[:, as_box] + query.regions[hits.templates]) * image_extent / level_extents
    boxes = (corners[:, as_box] + query.boxes[hits.templates]) * image_extent / level_extents
    if plan.chain:
        regions, boxes = _chain_boxes(plan, hits)
    first_levels, last_levels = query.levels[hits.templates].T
    wanted = (first_levels <= levels) & (levels <= last_levels)
    return Candidates(regions, boxes, hits.templates, hits.scores).take(wanted)


def shortlist(found: Candidates, query: Query, size_prior: float) -> Candidates:
    """The distinct candidates, best first."""
    return found.take(_survivors(found, query, size_prior, DISTINCT, iou))


def second_look(backend: Backend, image: np.ndarray, found: Candidates, refiner: Refiner) -> Candidates:
    for move in refiner.moves:
        found = align(found, layer_outputs(backend, image, found, refiner, move.layer), move.leading_axes)
    return rescore(backend, image, found, refiner) if isinstance(refiner, Network) else found


def in_rounds(look: Callable[[slice], Candidates], length: int, goes_on: Callable[[Candidates], bool]) -> Candidates:
    """`look` at the best `length` of the shortlist, and at as many again for as long as new objects turn up."""
    refined = look(slice(0, length))
    while len(refined.scores) == length and goes_on(refined):
        refined = refined.joined(look(slice(length, 2 * length)))
        length *= 2
    return refined


def has_new_object(refined: Candidates, query: Query) -> bool:
    """Whether a candidate in the worse half has found an object that no better candidate has."""
    objects = np.flatnonzero(refined.scores >= OBJECT_SCORE)
    boxes, kinds = refined.boxes[objects], query.kinds[refined.templates[objects]]
    worse = np.flatnonzero(objects >= len(refined.scores) // 2)
    for some, near in neighbourhoods(boxes[worse], boxes):
        own = worse[some, None]
        is_known = (iou(boxes[own], boxes[near]) > VOTING_IOU) & (kinds[own] == kinds[near]) & (near < own)
        if not is_known.any(axis=1).all():
            return True
    return False


def align(found: Candidates, outputs: np.ndarray, leading_axes: tuple[int, int]) -> Candidates:
    """Move each region and its box by the four outputs of the candidate's own template."""
    own = np.take_along_axis(outputs, 4 * found.templates[:, None] + np.arange(4), axis=1)
    shift, stretch = _corrections(found, own)
    scale, middles = stretch[:, leading_axes], centres(found.boxes)

    def moved(old: Boxes) -> Boxes:
        return around(middles + shift + (centres(old) - middles) * scale, sides(old) * scale)

    return found._replace(regions=moved(found.regions), boxes=moved(found.boxes))


def rescore(backend: Backend, image: Image, found: Candidates, network: Network) -> Candidates:
    """Fit each box to its object, and mix the scan's score with the network's."""
    from_features = layer_outputs(backend, image, found, network, network.feature_layer)
    from_extras = np.einsum("ne,eu->nu", extra_inputs(image, found, network), network.extra_weights)
    units = np.maximum(from_features + from_extras, 0)
    rows = OUTPUTS * found.templates[:, None] + np.arange(OUTPUTS)
    own = np.einsum("nu,nou->no", units, network.output.weights[rows]) + network.output.biases[rows]

    shift, stretch = _corrections(found, own[:, :4])
    boxes = around(centres(found.boxes) + shift, sides(found.boxes) * stretch)
    scores = network.scan_weight * found.scores + (1 - network.scan_weight) * own[:, 4]
    return found._replace(boxes=boxes, scores=scores)


def convolve(features: np.ndarray, filters: Layer, sweep: Sweep) -> np.ndarray:
    """From one region's grid to the next."""
    patches = features[sweep.corners()[..., None] + sweep.taps()]  # [point, position, tap]
    results = patches @ filters.weights.T + filters.biases
    return results.max(axis=1, initial=0).ravel()


def extra_inputs(image: Image, found: Candidates, network: Network) -> np.ndarray:
    """[candidate, input]: what the network sees beside the descriptor."""
    inputs = [np.empty((len(found.scores), 0))]
    if network.sees_place:
        inputs.append(placement(found.boxes, image.shape[:2], network.usual_frame))
    if all(network.colour_grid):
        inputs.append(cell_colours(image, found.regions, network.proposals.descriptor, network.colour_grid))
    return np.hstack(inputs).astype(np.float32)


def placement(boxes: Boxes, image: Size, usual_frame: Size) -> np.ndarray:
    """[box, input]: log2 of its height over its frame's, and of its width over its height, and then its gaps to the
    image's left, top, right and bottom edge, as shares of its frame."""
    widths, heights = sides(boxes).T
    frames = np.minimum(np.maximum(sides(boxes) / SHARE_OF_A_FRAME, usual_frame[::-1]), image[::-1])
    gaps = np.hstack([boxes[:, :2], image[::-1] - boxes[:, 2:]]) / np.tile(frames, 2)
    return np.column_stack([np.log2(heights / frames[:, 1]), np.log2(widths / heights), gaps.clip(*GAP_RANGE)])


def select(found: Candidates, query: Query, image: Size) -> Found:
    """One box for each object, inside the image. Of equal scores, the winner of suppression comes first."""
    if query.dlib_overlaps:
        winners = found.take(dlib_survivors(found, query))
    else:
        found = found._replace(boxes=clipped(found.boxes, image))
        found = found.take(np.all(sides(found.boxes) > 0, axis=1))
        own_ranks = ranks(found.boxes, found.scores, query.prefer_larger)
        lowest_rank = own_ranks.min(where=found.scores.astype(np.float64) >= query.threshold, initial=np.inf)
        rivals = found.take(own_ranks >= lowest_rank)  # the others can suppress no box that is reported
        winners = rivals.take(_survivors(rivals, query, query.prefer_larger, query.overlap, overlaps))
    winners = winners.take(winners.scores.astype(np.float64) >= query.threshold)
    winners = winners.take(np.argsort(-winners.scores, kind="stable"))
    boxes = _voted(winners, found, query) if query.votes else winners.boxes
    return Found(boxes.astype(np.float32), winners.scores, winners.templates)


def clipped(boxes: Boxes, image: Size) -> Boxes:
    return boxes.clip(0, image[::-1] * 2).astype(np.float32)


def ranks(boxes: Boxes, scores: np.ndarray, size_prior: float) -> np.ndarray:
    """What decides between two that overlap. Each doubling of a box's height counts as `size_prior` of score."""
    return (scores + size_prior * np.log2(sides(boxes)[:, 1], dtype=np.float64)).astype(np.float32)


def dlib_survivors(found: Candidates, query: Query) -> np.ndarray:
    """Suppression by dlib's two limits. The indices are in order of rank."""
    assert query.dlib_overlaps
    return _survivors(found._replace(boxes=found.regions), query, query.prefer_larger, *dlib_test(*query.dlib_overlaps))


def dlib_test(enclosing: float, smaller: float) -> tuple[float, Measure]:
    """dlib's two limits as one. A clash counts as an overlap of 1, which is past the lower limit unless both are 1."""

    def clash(first: Boxes, second: Boxes) -> np.ndarray:
        return (enclosed_overlaps(first, second) > enclosing) | (overlaps(first, second) > smaller)

    return min(enclosing, smaller), clash


def _voted(winners: Candidates, voters: Candidates, query: Query) -> np.ndarray:
    boxes = np.empty_like(winners.boxes)
    for some, near in neighbourhoods(winners.boxes, voters.boxes):
        others, scores = voters.boxes[near].astype(np.float64), voters.scores[near]
        is_same_kind = query.kinds[winners.templates[some], None] == query.kinds[voters.templates[near]]
        likeness = np.maximum(iou(winners.boxes[some].astype(np.float64), others) - VOTING_IOU, 0) * is_same_kind
        weights = likeness * np.exp(VOTING_SHARPNESS * np.minimum(scores - winners.scores[some, None], 0))
        boxes[some] = np.einsum("nv,vk->nk", weights, others) / weights.sum(axis=1, keepdims=True)
    return boxes


def offsets(regions: Boxes, boxes: Boxes, wanted: Boxes) -> np.ndarray:
    """What box regression predicts: a shift in regions, and the logarithms of a stretch, each as (x, y)."""
    return np.hstack([(centres(wanted) - centres(boxes)) / sides(regions), np.log(sides(wanted) / sides(boxes))])


def _chain_boxes(plan: Plan, hits: Hits) -> tuple[Boxes, Boxes]:
    """The rectangles that compete, and those that are reported."""
    assert plan.chain
    scans, (stride_y, stride_x) = plan.only(hits.windows).scans, plan.lattice.stride
    x, y = plan.chain.edges[scans["column_taps"] // stride_x], plan.chain.edges[scans["row_taps"] // stride_y]
    edges = np.stack([x, y], axis=2).reshape(-1, 8).astype(np.float64)
    return edges[:, :4], edges[:, 4:]


def _survivors(found: Candidates, query: Query, size_prior: float, limit: float, measure: Measure) -> np.ndarray:
    """Suppression within each kind. The indices are in order of rank, and of equal ranks the earlier wins."""
    own_ranks = ranks(found.boxes, found.scores, size_prior)
    kept = suppress_by_kind(found.boxes, query.kinds[found.templates], own_ranks, limit, measure)
    return kept[np.argsort(-own_ranks[kept], kind="stable")]


def suppress_by_kind(boxes: Boxes, kinds: np.ndarray, ranks: np.ndarray, limit: float, measure: Measure) -> np.ndarray:
    """The indices of the survivors, in rising order."""
    survives = np.zeros(len(ranks), bool)
    for kind in np.unique(kinds):
        members = np.flatnonzero(kinds == kind)
        survives[members[suppress(boxes[members], ranks[members], limit, measure)]] = True
    return np.flatnonzero(survives)


def _planned(image: Image, descriptor: Descriptor, regions: Boxes) -> tuple[np.ndarray, Plan]:
    """The pixels at hand, and the plan for the regions in those."""
    if isinstance(image, Cutout):
        plan = regions_for_pieces(descriptor, image.shape, regions)
        return image.pixels, pieces.within(plan, image.rows, image.columns)
    return image, plan_regions(descriptor, image.shape[:2], regions)


def layer_outputs(backend: Backend, image: Image, found: Candidates, refiner: Refiner, layer: Layer) -> np.ndarray:
    """[candidate, row of the layer], for the features of the candidates' regions."""
    image, plan = _planned(image, refiner.proposals.descriptor, found.regions)
    if not refiner.convolutions:
        [hits] = backend.scan([Job(image, plan)], layer, -np.inf)
        return hits.scores.reshape(-1, len(layer))
    outputs = np.empty((len(found.scores), len(layer)), np.float32)
    for n, features in enumerate(backend.describe(image[None], plan)[0]):
        for filters, sweep in refiner.convolutions:
            features = convolve(features, filters, sweep)
        outputs[n] = layer.weights @ features + layer.biases
    return outputs


def _corrections(found: Candidates, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift in pixels, and the stretch."""
    offsets = offsets.astype(np.float64).clip(-LARGEST_OFFSET, LARGEST_OFFSET)
    return offsets[:, :2] * sides(found.regions), np.exp(offsets[:, 2:])


def cell_colours(image: Image, regions: Boxes, descriptor: Descriptor, grid: Size) -> np.ndarray:
    """[region, (cell row, cell column, channel)], in 0..1. Evenly spaced pixels take their nearest source."""
    image, plan = _planned(image, descriptor, regions)
    scans = plan.scans
    nearest = []
    for axis, first_taps in enumerate([scans["row_taps"], scans["column_taps"]]):
        count = grid[axis] * COLOUR_SAMPLES
        pixels = (2 * np.arange(count) + 1) * descriptor.window[axis] // (2 * count)
        nearest.append((plan.taps[first_taps[:, None] + descriptor.halo[axis] + pixels] + 128) >> 8)
    rows, columns = nearest
    samples = np.empty((len(scans), rows.shape[1], columns.shape[1], 3))
    for side in plan.reductions:
        own = scans["reduction"] == side
        samples[own] = reduce(image, side)[rows[own, :, None], columns[own, None, :]]
    cells = samples.reshape(len(scans), grid[0], COLOUR_SAMPLES, grid[1], COLOUR_SAMPLES, 3).mean(axis=(2, 4))
    return cells.reshape(len(scans), 3 * grid[0] * grid[1]) / 255
