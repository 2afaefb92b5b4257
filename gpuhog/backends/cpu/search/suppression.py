"""Ranking boxes, and greedy suppression in time that grows with their number and not with its square."""

import math

import numpy as np

from gpuhog.backends.cpu.jit import inlined, inner, outer
from gpuhog.backends.query import OBJECT_SCORE, VOTING_IOU, VOTING_SHARPNESS, Candidates, Measure, Rules

_BOXES_PER_CELL = 64
"""Only the few that are kept are compared with, so a finer grid saves nothing."""

IOU, SMALLER, DLIB = map(int, Measure)


def survivors(
    found: Candidates, kinds: np.ndarray, rules: Rules, most: int, clip_to: tuple[int, int], votes: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The columns of the candidates that survive: the first `most` by rank for a shortlist, or else those that reach
    the threshold, by score.

    dlib's detectors compete with their regions, which are their boxes before the last rounding.
    """
    rivals, count = found.regions if rules.measure == DLIB else found.boxes, len(found.scores)
    keys, own_kinds = np.empty(count, np.float32), np.empty(count, np.int64)
    order, spare = np.empty(count, np.int64), np.empty(count, np.int64)
    for n in range(count):
        order[n], own_kinds[n] = n, kinds[found.templates[n]]
    rank(rivals, found.scores, rules.size_prior, clip_to, keys)
    _sort(order, keys, spare)
    kept = suppress(rivals, own_kinds, order, rules, most)
    if rules.measure != IOU:
        reaching = 0
        for n in kept:
            keys[n] = -found.scores[n]
            reaching += found.scores[n] >= rules.threshold
        _sort(kept, keys, spare)
        kept = kept[:reaching]

    regions, boxes = np.empty((len(kept), 4), np.float64), np.empty((len(kept), 4), np.float64)
    templates, scores = np.empty(len(kept), np.int64), np.empty(len(kept), np.float32)
    for n, winner in enumerate(kept):
        templates[n], scores[n] = found.templates[winner], found.scores[winner]
        for k in range(4):
            regions[n, k], boxes[n, k] = found.regions[winner, k], 0 if votes else found.boxes[winner, k]
    if votes:
        vote(found.boxes, found.scores, own_kinds, kept, boxes)
    return regions, boxes, templates, scores


def survivors_in_order(boxes: np.ndarray, kinds: np.ndarray, order: np.ndarray, rules: Rules) -> np.ndarray:
    """For the millions of hits of a large image, where a cell of one grid would list boxes of every size.

    An IoU past the limit needs a like height and a near centre. So each octave of heights has its own grid, in which a
    kept box is listed once, by its centre. All cells share one hash table, and `earlier[n]` is the entry before box n.
    """
    if rules.measure != IOU:
        return suppress(boxes, kinds, order, rules, len(order))
    heads, earlier = np.empty(2 * len(order) + 1, np.int64), np.empty(len(order), np.int64)
    for slot in range(len(heads)):
        heads[slot] = -1
    kept, count, reach = np.empty(len(order), np.int64), 0, (1 - rules.limit) / (2 * rules.limit)
    for n in order:
        width, height = boxes[n, 2] - boxes[n, 0], boxes[n, 3] - boxes[n, 1]
        x, y, dropped = boxes[n, 0] + width / 2, boxes[n, 1] + height / 2, False
        for octave in range(_octave(height * rules.limit), _octave(height / rules.limit) + 1):
            side = 2.0**octave
            for row in range(int((y - reach * height) / side), int((y + reach * height) / side) + 1):
                for column in range(int((x - reach * width) / side), int((x + reach * width) / side) + 1):
                    other = -1 if dropped else heads[_slot(octave, row, column, len(heads))]
                    while other >= 0 and not dropped:
                        dropped = _clash(boxes, other, n, rules) and kinds[other] == kinds[n]
                        other = earlier[other]
        if not dropped:
            octave = _octave(height)
            slot = _slot(octave, int(y / 2.0**octave), int(x / 2.0**octave), len(heads))
            earlier[n], heads[slot], kept[count] = heads[slot], n, n
            count += 1
    return kept[:count]


@inlined
def _octave(height: float) -> int:
    return math.floor(math.log2(height))


@inlined
def _slot(octave: int, row: int, column: int, slots: int) -> int:
    """The factors are primes, which scatter the rows of the grids over the table."""
    return (octave * 15_485_863 + row * 104_729 + column) % slots


@inner
def _sort(order: np.ndarray, keys: np.ndarray, spare: np.ndarray) -> None:
    """Indices by their keys, stably. Numba's own merge sort takes a second longer to compile."""
    run = 1
    while run < len(order):
        for start in range(0, len(order), 2 * run):
            middle, stop = min(start + run, len(order)), min(start + 2 * run, len(order))
            left, right = start, middle
            for n in range(start, stop):
                from_left = right == stop or (left < middle and keys[order[left]] <= keys[order[right]])
                spare[n] = order[left if from_left else right]
                left, right = left + from_left, right + (not from_left)
        for n in range(len(order)):
            order[n] = spare[n]
        run *= 2


@inner
def rank(boxes: np.ndarray, scores: np.ndarray, size_prior: float, clip_to: tuple[int, int], keys: np.ndarray) -> None:
    """Fill in minus each box's rank. Given a (width, height), first clip the boxes and round them to float32."""
    for n in range(len(boxes)):
        if clip_to[0]:
            for k in range(4):
                boxes[n, k] = np.float32(min(max(boxes[n, k], 0), clip_to[k % 2]))
        height = _rounded(boxes[n, 3] - boxes[n, 1], clip_to[0] > 0)
        keys[n] = -(scores[n] + size_prior * math.log2(height)) if height > 0 else math.inf


@inlined
def _rounded(value: float, single: bool) -> float:
    """Overlaps often equal their limit exactly, so that the precision of the boxes decides."""
    return np.float64(np.float32(value)) if single else value


@inlined
def _area(width: float, height: float, single: bool) -> float:
    return _rounded(_rounded(width, single) * _rounded(height, single), single)


@inlined
def _clash(boxes: np.ndarray, a: int, b: int, rules: Rules) -> bool:
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if width <= 0 or height <= 0:
        return False
    single = rules.measure == SMALLER
    shared = _area(width, height, single)
    if rules.measure == DLIB:
        across = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
        down = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
        if shared / (across * down) > rules.enclosed_limit:
            return True
    first = _area(boxes[a, 2] - boxes[a, 0], boxes[a, 3] - boxes[a, 1], single)
    second = _area(boxes[b, 2] - boxes[b, 0], boxes[b, 3] - boxes[b, 1], single)
    whole = first + second - shared if rules.measure == IOU else min(first, second)
    return _rounded(shared / whole, single) > _rounded(rules.limit, single)


@inlined
def _cells(boxes: np.ndarray, n: int, side: float, rows: int, columns: int) -> tuple[int, int, int, int]:
    """The rows and columns of the cells that a box touches, as two ranges. The outermost cells have no outer edge."""
    left, right = min(max(int(boxes[n, 0] / side), 0), columns - 1), min(max(int(boxes[n, 2] / side), 0), columns - 1)
    top, bottom = min(max(int(boxes[n, 1] / side), 0), rows - 1), min(max(int(boxes[n, 3] / side), 0), rows - 1)
    return top, bottom + 1, left, right + 1


@outer
def suppress(boxes: np.ndarray, kinds: np.ndarray, order: np.ndarray, rules: Rules, most: int) -> np.ndarray:
    """The first boxes in `order` that have an area and clash with no earlier kept box of their kind.

    Each cell of a grid lists the kept boxes that touch it: `heads[cell]` is its newest entry, and an entry holds a box
    and the entry before it.
    """
    right, bottom, squares = 1.0, 1.0, 0.0
    for n in range(len(boxes)):
        right, bottom = max(right, boxes[n, 2]), max(bottom, boxes[n, 3])
        squares += max(boxes[n, 2] - boxes[n, 0], boxes[n, 3] - boxes[n, 1]) ** 2
    side = math.sqrt(max(squares, right * bottom * _BOXES_PER_CELL) / max(len(boxes), 1))
    rows, columns, room = int(bottom / side) + 1, int(right / side) + 1, 0
    for n in range(len(boxes)):
        top, below, left, beyond = _cells(boxes, n, side, rows, columns)
        room += (below - top) * (beyond - left)
    heads, entries, used = np.empty(rows * columns, np.int64), np.empty((room, 2), np.int64), 0
    for cell in range(len(heads)):
        heads[cell] = -1

    kept, count = np.empty(min(most, len(order)), np.int64), 0
    for n in order:
        if count == len(kept):
            break
        dropped = boxes[n, 2] <= boxes[n, 0] or boxes[n, 3] <= boxes[n, 1]
        top, below, left, beyond = _cells(boxes, n, side, rows, columns)
        for y in range(top, below):
            for x in range(left, beyond):
                entry = heads[y * columns + x]
                while entry >= 0 and not dropped:
                    other, entry = entries[entry, 0], entries[entry, 1]
                    dropped = kinds[other] == kinds[n] and _clash(boxes, other, n, rules)
        if dropped:
            continue
        kept[count] = n
        count += 1
        for y in range(top, below if min(rules.limit, rules.enclosed_limit) < 1 else top):
            for x in range(left, beyond):
                entries[used, 0], entries[used, 1] = n, heads[y * columns + x]
                heads[y * columns + x] = used
                used += 1
    return kept[:count]


@inlined
def _iou(boxes: np.ndarray, a: int, b: int) -> float:
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if width <= 0 or height <= 0:
        return 0.0
    first = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
    second = (boxes[b, 2] - boxes[b, 0]) * (boxes[b, 3] - boxes[b, 1])
    return width * height / (first + second - width * height)


@inner
def vote(boxes: np.ndarray, scores: np.ndarray, kinds: np.ndarray, winners: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, which starts at 0, with the weighted mean of the boxes that are like each winner's."""
    for n, a in enumerate(winners):
        total = 0.0
        for b in range(len(boxes)):
            likeness = _iou(boxes, a, b) - VOTING_IOU
            if likeness <= 0 or kinds[a] != kinds[b]:
                continue
            weight = likeness * math.exp(VOTING_SHARPNESS * min(scores[b] - scores[a], 0))
            total += weight
            for k in range(4):
                out[n, k] += weight * boxes[b, k]
        for k in range(4):
            out[n, k] /= total


def has_new_object(refined: Candidates, kinds: np.ndarray) -> bool:
    scores, templates = refined.scores, refined.templates
    for a in range(len(scores) // 2, len(scores)):
        if scores[a] < OBJECT_SCORE:
            continue
        for b in range(a):
            is_alike = scores[b] >= OBJECT_SCORE and kinds[templates[a]] == kinds[templates[b]]
            if is_alike and _iou(refined.boxes, a, b) > VOTING_IOU:
                break
        else:
            return True
    return False
