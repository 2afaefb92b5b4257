"""The contents of an index, and their file. docs/development/formats.md describes the format."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.io.models import tensor_file
from gpuhog.io.results import records
from gpuhog.io.spelling import with_slashes
from gpuhog.retrieval.signature import Signature

FORMAT_VERSION = 2
"""Format 2 adds the histograms of appearance. An index without them is still written as format 1."""

Entry = dict[str, Any]
"""An image's "source" and, if it has them, its "frame", "time", absolute "path" and that file's "stamp"."""

_ENTRY_FIELDS: records.Fields = {
    **records.PLACE_FIELDS,
    "path": records.PLACE_FIELDS["source"],
    "stamp": ("null, or a size and a time", lambda value: value is None or records.is_stamp(value, parts=2)),
}

_CHUNK_VALUES = 1 << 23
_CHUNK_ROWS = 2048
"""Features are handled 32 MB at a time at most, and short ones in chunks that stay in the processor's cache."""

_PRIOR_IMAGES = 3
"""The mean is taken as if there were this many blank images too. Otherwise one image would leave nothing."""


@dataclass(frozen=True, eq=False)
class Collection:
    """Features stay as they were computed, so adding images later gives the same index as adding them at once."""

    signature: Signature
    mapped: np.ndarray | None = None  # a file's features; the only reference, so that dropping it closes the map
    runs: list[slice] = field(default_factory=list)  # the rows of `mapped` that still belong to the collection
    added: list[np.ndarray] = field(default_factory=list)  # more rows, in memory
    text: bytes = b""  # a line of JSON for each entry
    stored_mean: np.ndarray | None = None  # None once the collection differs from its file

    @property
    def _parts(self) -> list[np.ndarray]:
        return self.added if self.mapped is None else [*(self.mapped[run] for run in self.runs), *self.added]

    def __len__(self) -> int:
        return sum(run.stop - run.start for run in self.runs) + sum(map(len, self.added))

    @cached_property
    def _line_starts(self) -> np.ndarray:
        return np.append(0, np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n")) + 1)

    def entries(self, rows: Iterable[int] | None = None) -> list[Entry]:
        """By default, all."""
        lines = self._lines(range(len(self)) if rows is None else rows)
        try:
            entries = json.loads(b"[%b]" % b",".join(lines))
            if len(entries) != len(lines):
                raise ValueError("a line holds several")
            for entry in entries:  # a file without a checksum may hold anything
                records.check_fields(entry, _ENTRY_FIELDS, ["source"])
        except (ValueError, RecursionError) as error:
            raise ValueError(f"an entry of the index is damaged ({error}): build the index again") from error
        return [*map(_with_slashes, entries)]

    def _lines(self, rows: Iterable[int]) -> list[bytes]:
        return [self.text[self._line_starts[n] : self._line_starts[n + 1]] for n in rows]

    @cached_property
    def mean(self) -> np.ndarray:
        if self.stored_mean is not None:
            return self.stored_mean
        return _mean(sum((_total(rows) for rows in self._raw_chunks()), np.zeros(self.signature.length)), len(self))

    def vectors(self, features: np.ndarray) -> np.ndarray:
        """Features as they are compared."""
        if not self.signature.centred:
            return features
        centred = features - self.mean
        centred /= np.maximum(np.sqrt(np.einsum("nd,nd->n", centred, centred)), 1e-12)[:, None]
        return centred

    def chunks(self) -> Iterator[np.ndarray]:
        return map(self.vectors, self._raw_chunks())

    def take(self, rows: np.ndarray) -> np.ndarray:
        features, first = np.empty((len(rows), self.signature.length), np.float32), 0
        for part in self._parts:
            inside = (rows >= first) & (rows < first + len(part))
            features[inside], first = part[rows[inside] - first], first + len(part)
        return self.vectors(features)

    def _raw_chunks(self) -> Iterator[np.ndarray]:
        step = max(min(_CHUNK_VALUES // self.signature.length, _CHUNK_ROWS), 1)
        return (part[n : n + step] for part in self._parts for n in range(0, len(part), step))

    def without(self, rows: list[int]) -> "Collection":
        if not rows:
            return self
        kept = np.ones(len(self), bool)
        kept[rows] = False
        in_file = np.concatenate([np.arange(0), *(np.arange(run.start, run.stop) for run in self.runs)])
        ends = np.cumsum([len(in_file), *map(len, self.added)])
        kept_in_file, *kept_in_memory = np.split(kept, ends[:-1])
        added = [part[mask] for part, mask in zip(self.added, kept_in_memory, strict=True)]
        text = b"".join(self._lines(np.flatnonzero(kept).tolist()))
        return Collection(self.signature, self.mapped, _runs(in_file[kept_in_file]), added, text)

    def extended(self, more: Iterable[tuple[Entry, np.ndarray]]) -> "Collection":
        lines, parts, step = [self.text], [*self.added], max(_CHUNK_VALUES // self.signature.length, 1)
        rows = _rows(more, lines)
        while some := list(islice(rows, step)):  # in parts, so that they are never all held twice
            parts.append(np.stack(some))
        while len(parts) > 1 and len(parts[-2]) <= len(parts[-1]) < step:
            parts[-2:] = [np.concatenate(parts[-2:])]  # so that images added one by one make few parts
        return Collection(self.signature, self.mapped, self.runs, parts, b"".join(lines))

    def write(self, append: Callable[[str, np.ndarray], None], more: Iterable[tuple[Entry, np.ndarray]]) -> None:
        """Append the collection to a file from `writing`, and then `more` images without holding them in memory."""
        lines, total, count = [self.text], np.zeros(self.signature.length), 0
        for rows in chain(self._raw_chunks(), (row[None] for row in _rows(more, lines))):
            append("features", rows)
            count += len(rows)
            total += _total(rows) if self.signature.centred else 0
        if not count:
            raise ValueError("there is no image to index")
        append("mean", _mean(total, count))
        append("entries", np.frombuffer(b"".join(lines), np.uint8))

    @classmethod
    def load(cls, path: Path, verify: bool = True) -> "Collection":
        description, arrays = tensor_file.read(path, "index", FORMAT_VERSION, ["features"], verify)
        try:
            signature, features, mean = (
                Signature.from_data(description["signature"]),
                arrays["features"],
                arrays["mean"],
            )
            text, length = arrays["entries"].tobytes(), signature.length
            if (features.shape, mean.shape) != ((text.count(b"\n"), length), (length,)):
                raise ValueError("its arrays do not fit together")
            if features.dtype != np.float32 or not np.isfinite(mean).all():
                raise ValueError("its features must be finite float32")
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise ValueError(f"{path} is damaged ({error!r}): build the index again") from error
        return cls(signature, features, [slice(0, len(features))], [], text, mean)


def writing(
    path: Path, signature: Signature, renaming: AbstractContextManager[object]
) -> AbstractContextManager[Callable[[str, np.ndarray], None]]:
    version = FORMAT_VERSION if signature.appearance else 1
    return tensor_file.writing(path, "index", version, {"signature": signature.to_data()}, renaming)


def _with_slashes(entry: Entry) -> Entry:
    """Earlier releases wrote backslashes on Windows. In a path from another system, they are letters."""
    path = entry.get("path", "")
    if "\\" not in path or path.startswith("/"):
        return entry
    return entry | {name: with_slashes(entry[name]) for name in ("source", "path")}


def _runs(rows: np.ndarray) -> list[slice]:
    """Ascending numbers as the fewest slices."""
    groups = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return [slice(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]


def _rows(images: Iterable[tuple[Entry, np.ndarray]], lines: list[bytes]) -> Iterator[np.ndarray]:
    """Each image's features. Its entry is added to `lines`."""
    for entry, features in images:
        lines.append(json.dumps(entry).encode() + b"\n")
        yield features


def _total(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=0, dtype=np.float64)


def _mean(total: np.ndarray, count: int) -> np.ndarray:
    return (total / (count + _PRIOR_IMAGES)).astype(np.float32)
