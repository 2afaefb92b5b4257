"""Reranking: an image that is linked to the query through a chain of close neighbours moves up."""

import numpy as np

from gpuhog.backends.distances import all_distances

CANDIDATES = 400
"""The graph is built among this many of the nearest images, so its cost does not grow with the collection."""

_NEIGHBOURS = 6
_ONE_SIDED = 0.1
"""The weight of a link between two images of which only one counts the other among its neighbours."""

_SPREAD = 0.92
"""The share of its score that an image takes from its neighbours: the paper's alpha."""


def reranked(query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The order of the candidates, which come nearest first, by diffusion: Zhou, Weston and others, 2003."""
    points = np.vstack([query, candidates])
    distances = all_distances(points, points)
    is_copy = distances[0] <= 1e-6 * np.linalg.norm(query)
    others = np.flatnonzero(~is_copy)
    if len(others) < 3:
        return np.arange(len(candidates))
    nodes = np.append(0, others)  # copies of the query stay first, and take no room among its neighbours
    distances = distances[np.ix_(nodes, nodes)]
    np.fill_diagonal(distances, np.inf)
    count = min(_NEIGHBOURS, len(others))
    reach = np.maximum(np.partition(distances, count - 1, axis=1)[:, count - 1], 1e-12)
    linked = distances <= reach[:, None]
    weights = np.where(linked & linked.T, 1, _ONE_SIDED * (linked | linked.T))
    weights *= np.exp(-4 * np.minimum(distances / np.median(reach), 3) ** 2)
    degrees = np.sqrt(weights.sum(axis=1))
    system = np.eye(len(nodes)) - _SPREAD * weights / degrees / degrees[:, None]
    scores = np.linalg.solve(system, np.eye(len(nodes))[0])
    return np.concatenate([np.flatnonzero(is_copy[1:]), others[np.argsort(-scores[1:], kind="stable")] - 1])
