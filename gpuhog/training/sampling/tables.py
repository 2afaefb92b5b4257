"""Named tuples of arrays that have a row for each sample."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

Table = TypeVar("Table", bound=tuple)


def joined(parts: Sequence[Table]) -> Table:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def collected(parts: Iterable[Table], capacity: int) -> Table:
    """Join up to `capacity` rows as they arrive, to hold them only once. Room that stays unused costs no memory."""
    count, whole = 0, None
    for part in parts:
        whole = whole or type(part)(*(np.empty((capacity, *column.shape[1:]), column.dtype) for column in part))
        added = min(len(part[0]), capacity - count)
        for target, column in zip(whole, part, strict=True):
            target[count : count + added] = column[:added]
        count += added
    assert whole
    return rows(whole, slice(count))


def rows(table: Table, index: Any) -> Table:
    return type(table)(*(column[index] for column in table))
