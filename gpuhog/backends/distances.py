"""Exact Euclidean search, in chunks.

A float32 matrix product, on the back end's device, only sifts the candidates. Cancellation makes it unreliable for
close pairs, so it lets through all that its error could hide, and those are measured by their differences in float64.
"""

from collections.abc import Iterable

import numpy as np

from gpuhog.backends.protocol import Backend

_QUERIES = 1024
_DIFFERENCE_VALUES = 1 << 17


def nearest(
    backend: Backend, queries: np.ndarray, chunks: Iterable[np.ndarray], k: int, radius: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each query, the row numbers and distances of the `k` nearest within `radius`. Ties go to the earlier row."""
    groups = [_Group(backend, queries[n : n + _QUERIES], k, radius) for n in range(0, len(queries), _QUERIES)]
    first = 0
    with backend.device.serving(None):
        for chunk in chunks:
            norms = np.einsum("nd,nd->n", chunk, chunk)
            extended = backend.device.to_device(np.column_stack([chunk, norms]))
            for group in groups:
                group.add(chunk, extended, float(norms.max()), first)
            first += len(chunk)
    return [result for group in groups for result in group.results()]


class _Group:
    def __init__(self, backend: Backend, queries: np.ndarray, k: int, radius: float) -> None:
        self.backend, self.queries, self.k = backend, queries, k
        self.norms = np.einsum("nd,nd->n", queries, queries, dtype=np.float64)
        self.extended = backend.device.to_device(np.column_stack([-2 * queries, np.ones(len(queries), np.float32)]))
        self.limits = np.full(len(queries), np.float64(radius) ** 2)  # of the squared distances still wanted
        self.found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]  # query, row, squared distance

    def add(self, chunk: np.ndarray, extended: np.ndarray, largest_norm: float, first: int) -> None:
        backend = self.backend
        rough = self.extended @ extended.transpose(1, 0)  # the squared distance, less the query's squared norm
        error = (self.norms + largest_norm) * 2.0**-21 * (np.sqrt(chunk.shape[1]) + 4)
        bounds = self.limits - self.norms + error
        if len(chunk) > self.k and np.isinf(bounds).any():
            bounds = np.minimum(
                bounds,
                backend.device.to_host(np.partition(rough, self.k - 1, axis=1)[:, self.k - 1].copy()) + 2 * error,
            )
        passed = np.flatnonzero(rough <= backend.device.to_device(np.minimum(bounds, 3e38).astype(np.float32)[:, None]))
        queries, rows = np.divmod(backend.device.to_host(passed), len(chunk))
        squares = _squared_distances(self.queries, queries, chunk, rows)
        wanted = squares <= self.limits[queries]
        self.found.append((queries[wanted], rows[wanted] + first, squares[wanted]))
        if sum(len(part[0]) for part in self.found[1:]) > len(self.found[0][0]) // 4:
            self._merge()

    def _merge(self) -> None:
        queries, rows, squares = map(np.concatenate, zip(*self.found, strict=True))
        order = np.lexsort([squares, queries])
        ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
        last, kept = order[ranks == self.k - 1], order[ranks < self.k]
        self.limits[queries[last]] = squares[last]
        self.found = [(queries[kept], rows[kept], squares[kept])]

    def results(self) -> list[tuple[np.ndarray, np.ndarray]]:
        self._merge()
        [(queries, rows, squares)] = self.found
        cuts = np.searchsorted(queries, np.arange(1, len(self.queries)))
        return list(zip(np.split(rows, cuts), np.split(np.sqrt(squares), cuts), strict=True))


def all_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[i, j], in float64."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    norms = np.einsum("nd,nd->n", a, a)[:, None] + np.einsum("nd,nd->n", b, b)
    squares = norms - 2 * a @ b.T
    i, j = np.nonzero(squares < 1e-6 * norms)
    squares[i, j] = _squared_distances(first, i, second, j)
    return np.sqrt(squares)


def _squared_distances(first: np.ndarray, i: np.ndarray, second: np.ndarray, j: np.ndarray) -> np.ndarray:
    squares, step = np.empty(len(i)), _DIFFERENCE_VALUES // first.shape[1] + 1
    for n in range(0, len(i), step):
        differences = np.subtract(first[i[n : n + step]], second[j[n : n + step]], dtype=np.float64)
        squares[n : n + step] = np.einsum("nd,nd->n", differences, differences)
    return squares
