"""Named tuples of arrays that have a row for each sample."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

Table = TypeVar("Table", bound=tuple)


def joined(parts: Sequence[Table]) -> Table:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def rows(table: Table, index: Any) -> Table:
    return type(table)(*(column[index] for column in table))
