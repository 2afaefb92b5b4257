"""OpenCV's two ways to merge hits. Boxes are integer (x, y, width, height)."""

import numpy as np

from gpuhog.geometry import Size

_EPS = 0.2
_CHUNK = 1024


def group_similar(boxes: np.ndarray, scores: np.ndarray, threshold: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean box and best score of each cluster of more than `threshold` hits that lies in no stronger cluster."""
    if threshold <= 0:
        return boxes, scores
    if len(boxes) <= threshold:
        return boxes[:0], scores[:0]
    cluster = _clusters(boxes)
    counts = np.bincount(cluster)
    sums = np.array([np.bincount(cluster, column) for column in boxes.T]).T
    means, best = np.rint(sums * (1 / counts)[:, None]).astype(np.int64), np.full(len(counts), -np.inf)
    np.maximum.at(best, cluster, scores)
    supported = counts > threshold
    means, best, counts = means[supported], best[supported], counts[supported]

    low, high, slack = means[:, :2], means[:, :2] + means[:, 2:], np.rint(_EPS * means[:, 2:])
    kept = np.ones(len(means), bool)
    for start in range(0, len(means), _CHUNK):
        inner = np.arange(start, min(start + _CHUNK, len(means)))[:, None]
        around = ((low[inner] >= low - slack) & (high[inner] <= high + slack)).all(axis=2)
        stronger = (counts[inner] < 3) | (counts > np.maximum(3, counts[inner]))
        kept[inner[:, 0]] = ~(around & stronger & (inner != np.arange(len(means)))).any(axis=1)
    return means[kept], best[kept]


def _clusters(boxes: np.ndarray) -> np.ndarray:
    """The connected components of boxes whose four edges are all close, numbered by their earliest member."""
    first, second = _close_pairs(boxes)
    earliest = np.arange(len(boxes))
    while len(first):  # each round hangs the later of two linked groups on the earlier, and then follows the chains
        np.minimum.at(earliest, np.maximum(first, second), np.minimum(first, second))
        while ((further := earliest[earliest]) != earliest).any():
            earliest = further
        first, second = earliest[first], earliest[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return ((earliest == np.arange(len(boxes))).cumsum() - 1)[earliest]


def _close_pairs(boxes: np.ndarray) -> np.ndarray:
    """Two rows of indices."""
    from scipy.spatial import cKDTree

    edges, (widths, heights) = np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1), boxes[:, 2:].T
    tree, pairs = cKDTree(edges), []
    for start in range(0, len(boxes), _CHUNK):  # hits come level by level, so one radius suits a chunk
        chunk = slice(start, start + _CHUNK)
        radius = _EPS * (widths[chunk] + heights[chunk]).max() * 0.5
        own = tree if len(boxes) <= _CHUNK else cKDTree(edges[chunk])
        near = own.sparse_distance_matrix(tree, radius, p=np.inf, output_type="ndarray")
        i, j = near["i"] + start, near["j"]
        reach = _EPS * (np.minimum(widths[i], widths[j]) + np.minimum(heights[i], heights[j])) * 0.5
        linked = (i < j) & (near["v"] <= reach)
        pairs.append(np.array([i[linked], j[linked]], np.int32))
    return np.concatenate(pairs, axis=1)


def group_by_mean_shift(
    boxes: np.ndarray, scores: np.ndarray, scales: np.ndarray, window: Size, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The peaks above `threshold` of the hits' density over (x, y, log scale). `window` is (width, height)."""
    hits = np.column_stack([np.rint(boxes[:, :2] + boxes[:, 2:] / 2), np.log(scales)])
    bandwidths = _bandwidths(hits)
    heights = scores / np.sqrt(bandwidths.sum(axis=1))

    def kernels(points: np.ndarray) -> np.ndarray:
        return heights * np.exp(-np.sum(((hits - points[:, None]) / bandwidths) ** 2, axis=2) / 2)

    def step(points: np.ndarray) -> np.ndarray:
        weights = kernels(points)
        return (weights @ (hits / bandwidths)) / (weights @ (1 / bandwidths))

    modes, chunk = np.empty((0, 3)), (1 << 20) // max(len(hits), 1) + 1
    with np.errstate(all="ignore"):  # negative scores can send a point anywhere, and its density is then NaN or 0
        for start in range(0, len(hits), chunk):
            points = step(hits[start : start + chunk])
            moving = np.arange(len(points))
            for _ in range(100):
                previous = points[moving]
                points[moving] = step(previous)
                if not len(moving := moving[_distances(points[moving], previous) > 1e-5]):
                    break
            for point in points:
                if not np.any(_distances(point, modes) < 1):
                    modes = np.vstack([modes, point])
        densities = np.array([kernels(mode[None]).sum() for mode in modes])
    modes, densities = modes[densities > threshold], densities[densities > threshold]
    sizes = np.trunc(np.exp(modes[:, 2:]) * window)
    return np.hstack([np.trunc(modes[:, :2] - sizes // 2), sizes]).astype(np.int64), densities


def _bandwidths(points: np.ndarray) -> np.ndarray:
    scale = np.exp(points[:, 2])
    return np.column_stack([8 * scale, 16 * scale, np.full(len(points), np.log(1.3))])


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.sum(((points - others) / _bandwidths(others)) ** 2, axis=1)
