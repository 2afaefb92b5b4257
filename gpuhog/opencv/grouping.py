"""OpenCV's two ways to merge hits. Boxes are integer (x, y, width, height)."""

import numpy as np

from gpuhog.geometry import Size

_EPS = 0.2
_CHUNK = 1024


def group_similar(boxes: np.ndarray, scores: np.ndarray, threshold: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean box and best score of each cluster of more than `threshold` hits that lies in no stronger cluster."""
    if threshold <= 0 or not len(boxes):
        return boxes, scores
    cluster = _clusters(boxes)
    counts = np.bincount(cluster)
    sums = np.column_stack([np.bincount(cluster, column) for column in boxes.T])
    means, best = np.rint(sums * (1 / counts)[:, None]).astype(np.int64), np.full(len(counts), -np.inf)
    np.maximum.at(best, cluster, scores)
    means, best, counts = means[counts > threshold], best[counts > threshold], counts[counts > threshold]

    low, high, slack = means[:, :2], means[:, :2] + means[:, 2:], np.rint(_EPS * means[:, 2:])
    kept = np.ones(len(means), bool)
    for n, count in enumerate(counts):
        around = np.all((low[n] >= low - slack) & (high[n] <= high + slack), axis=1)
        around[n] = False
        kept[n] = not np.any(around & ((count < 3) | (counts > max(3, count))))
    return means[kept], best[kept]


def _clusters(boxes: np.ndarray) -> np.ndarray:
    """The connected components of boxes whose four edges are all close, numbered by their earliest member."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    edges, sizes = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), boxes[:, 2:]
    tree, links = KDTree(edges), []
    for start in range(0, len(boxes), _CHUNK):  # hits come level by level, so one radius suits a chunk
        chunk = slice(start, start + _CHUNK)
        radius = _EPS * sizes[chunk].sum(axis=1).max() * 0.5
        near = KDTree(edges[chunk]).sparse_distance_matrix(tree, radius, p=np.inf, output_type="ndarray")
        i, j = near["i"] + start, near["j"]
        linked = (i < j) & (near["v"] <= _EPS * np.minimum(sizes[i], sizes[j]).sum(axis=1) * 0.5)
        links.append(np.array([i[linked], j[linked]], np.int32))
    pairs = np.hstack(links)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(boxes), len(boxes)))
    _, earliest, component = np.unique(connected_components(graph, directed=False)[1], True, True)
    return np.unique(earliest[component], return_inverse=True)[1]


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
