"""Exact Euclidean search, in chunks.

A float32 matrix product, on the back end's device, only sifts the candidates. Cancellation makes it unreliable for
close pairs, so it lets through all that its error could hide, and those are measured by their differences in float64.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.device import Device
from gpuhog.backends.protocol import Backend

_QUERIES = 1024
_DIFFERENCE_VALUES = 1 << 17

_KEPT_BLOCK_ROWS, _KEPT_BLOCK_VALUES = 1 << 17, 1 << 27
"""A block that stays on a GPU takes about 512 MB at most, and so does its product with a group of queries."""

_MINIMA = 32
"""For each wanted neighbour, a long row of products is cut down to this many minima before it is partitioned."""


class Vectors(Protocol):
    """Rows of float32 that never change."""

    def __len__(self) -> int: ...

    def chunks(self) -> Iterator[np.ndarray]: ...

    def take(self, rows: np.ndarray) -> np.ndarray: ...


class _Block(NamedTuple):
    """Consecutive vectors on the device, each followed by its squared norm."""

    first: int
    extended: Array
    largest_norm: float


_kept: WeakKeyDictionary[Vectors, dict[Device, list[_Block]]] = WeakKeyDictionary()
"""Sending vectors to a GPU takes far longer than searching them, so they stay there for as long as they exist."""


def nearest(
    backend: Backend, queries: np.ndarray, vectors: Vectors, k: int, radius: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each query, the row numbers and distances of the `k` nearest within `radius`. Ties go to the earlier row."""
    device = backend.device
    with device.serving(None):
        groups = [_Group(device, queries[n : n + _QUERIES], k, radius) for n in range(0, len(queries), _QUERIES)]
        if groups and (blocks := _kept_blocks(device, vectors, queries.shape[1])):
            for block in blocks:
                for group in groups:
                    group.add(block, vectors.take, tighten=True)
            _kept.setdefault(vectors, {})[device] = blocks  # only now is their upload certain to be complete
        else:
            for chunk, block in _streamed(device, vectors):
                for group in groups:
                    group.add(block, partial(_rows_of, chunk, block.first), tighten=False)
    return [result for group in groups for result in group.results()]


def _streamed(device: Device, vectors: Vectors) -> Iterator[tuple[np.ndarray, _Block]]:
    first = 0
    for chunk in vectors.chunks():
        norms = np.einsum("nd,nd->n", chunk, chunk)
        yield chunk, _Block(first, device.to_device(np.column_stack([chunk, norms])), float(norms.max()))
        first += len(chunk)


def _rows_of(chunk: np.ndarray, first: int, rows: np.ndarray) -> np.ndarray:
    return chunk[rows - first]


def _kept_blocks(device: Device, vectors: Vectors, length: int) -> list[_Block]:
    """No blocks if they would not fit beside a search's own arrays: a block's copy, or a product and its sifting."""
    if blocks := _kept.get(vectors, {}).get(device):
        return blocks
    block_rows = max(min(len(vectors), _KEPT_BLOCK_ROWS, _KEPT_BLOCK_VALUES // length), 1)
    if 4 * (len(vectors) * (length + 1) + block_rows * max(length, 2 * _QUERIES)) > device.spare_bytes():
        return []
    blocks, parts = [], []
    for chunk, part in _streamed(device, vectors):
        parts.append(part)
        end = part.first + len(chunk)
        if end - parts[0].first >= block_rows or end == len(vectors):
            joined = np.concatenate([each.extended for each in parts])
            blocks.append(_Block(parts[0].first, joined, max(each.largest_norm for each in parts)))
            parts = []
    return blocks


class _Group:
    def __init__(self, device: Device, queries: np.ndarray, k: int, radius: float) -> None:
        self.device, self.queries, self.k = device, queries, k
        self.norms = np.einsum("nd,nd->n", queries, queries, dtype=np.float64)
        self.extended = device.to_device(np.column_stack([-2 * queries, np.ones(len(queries), np.float32)]))
        self.limits = np.full(len(queries), np.float64(radius) ** 2)  # of the squared distances still wanted
        self.found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]  # query, row, squared distance

    def add(self, block: _Block, take: Callable[[np.ndarray], np.ndarray], tighten: bool) -> None:
        """A block's own nearest can `tighten` the bounds. That pays if it is large, or if there are none yet."""
        device, count, length = self.device, len(block.extended), self.queries.shape[1]
        rough = self.extended @ block.extended.transpose(1, 0)  # the squared distance, less the query's squared norm
        error = (self.norms + block.largest_norm) * 2.0**-21 * (np.sqrt(length) + 4)
        bounds = self.limits - self.norms + error
        if count > self.k and (tighten or np.isinf(bounds).any()):
            bounds = np.minimum(bounds, device.to_host(_at_least_kth(rough, self.k)) + 2 * error)
        passed = np.flatnonzero(rough <= device.to_device(np.minimum(bounds, 3e38).astype(np.float32)[:, None]))
        queries, rows = np.divmod(device.to_host(passed), count)
        rows += block.first
        squares = _squared_distances(self.queries, queries, take, rows)
        wanted = squares <= self.limits[queries]
        self.found.append((queries[wanted], rows[wanted], squares[wanted]))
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


def _at_least_kth(values: Array, k: int) -> Array:
    """For each row, a value that `k` of its values do not pass. Few others stay below it."""
    count, minima = values.shape[1], _MINIMA * k
    if count >= 2 * minima:
        values = values[:, : count - count % minima].reshape(len(values), -1, minima).min(axis=1)
    return np.partition(values, k - 1, axis=1)[:, k - 1].copy()


def all_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[i, j], in float64."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    norms = np.einsum("nd,nd->n", a, a)[:, None] + np.einsum("nd,nd->n", b, b)
    squares = norms - 2 * a @ b.T
    i, j = np.nonzero(squares < 1e-6 * norms)
    squares[i, j] = _squared_distances(first, i, second.__getitem__, j)
    return np.sqrt(squares)


def _squared_distances(
    first: np.ndarray, i: np.ndarray, take: Callable[[np.ndarray], np.ndarray], j: np.ndarray
) -> np.ndarray:
    squares, step = np.empty(len(i)), _DIFFERENCE_VALUES // first.shape[1] + 1
    for n in range(0, len(i), step):
        differences = np.subtract(first[i[n : n + step]], take(j[n : n + step]), dtype=np.float64)
        squares[n : n + step] = np.einsum("nd,nd->n", differences, differences)
    return squares
