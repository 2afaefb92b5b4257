"""The contents of an index, and their file. docs/retrieval.md describes the format."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.io import tensor_file
from gpuhog.retrieval.signature import Signature

FORMAT_VERSION = 1

Entry = dict[str, Any]
"""An image's "source" and, if it has them, its "frame", "time" and absolute "path"."""

_CHUNK_VALUES = 1 << 23
_CHUNK_ROWS = 2048

_PRIOR_IMAGES = 3
"""The mean is taken as if there were this many blank images too. Otherwise one image would leave nothing."""


@dataclass(frozen=True, eq=False)
class Collection:
    """Features stay as they were computed, so adding images later gives the same index as adding them at once."""

    signature: Signature
    parts: list[np.ndarray] = field(default_factory=list)  # of rows of features; a file's are mapped into memory
    text: bytes = b""  # a line of JSON for each entry
    stored_mean: np.ndarray | None = None

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @cached_property
    def _line_starts(self) -> np.ndarray:
        return np.append(0, np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n")) + 1)

    def entries(self, rows: Iterable[int]) -> list[Entry]:
        return json.loads(b"[%b]" % b",".join(self.text[self._line_starts[n] : self._line_starts[n + 1]] for n in rows))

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
        for part in self.parts:
            inside = (rows >= first) & (rows < first + len(part))
            features[inside], first = part[rows[inside] - first], first + len(part)
        return self.vectors(features)

    def _raw_chunks(self) -> Iterator[np.ndarray]:
        step = max(min(_CHUNK_VALUES // self.signature.length, _CHUNK_ROWS), 1)
        return (part[n : n + step] for part in self.parts for n in range(0, len(part), step))

    def extended(self, more: Iterable[tuple[Entry, np.ndarray]]) -> "Collection":
        lines, parts, step = [self.text], [*self.parts], max(_CHUNK_VALUES // self.signature.length, 1)
        rows = _rows(more, lines)
        while some := list(islice(rows, step)):  # in parts, so that they are never all held twice
            parts.append(np.stack(some))
        while len(parts) > 1 and parts[-2].flags.writeable and len(parts[-2]) <= len(parts[-1]) < step:
            parts[-2:] = [np.concatenate(parts[-2:])]  # so that images added one by one make few parts
        return Collection(self.signature, parts, b"".join(lines))

    def save(self, path: Path, more: Iterable[tuple[Entry, np.ndarray]] = ()) -> None:
        """`more` images pass straight to the file."""
        lines, total, count = [self.text], np.zeros(self.signature.length), 0
        with tensor_file.writing(path, "index", FORMAT_VERSION, {"signature": self.signature.to_data()}) as append:
            for rows in chain(self._raw_chunks(), (row[None] for row in _rows(more, lines))):
                append("features", rows)
                count += len(rows)
                total += _total(rows) if self.signature.centred else 0
            if not count:
                raise ValueError("there is no image to index")
            append("mean", _mean(total, count))
            append("entries", np.frombuffer(b"".join(lines), np.uint8))

    @classmethod
    def load(cls, path: Path) -> "Collection":
        description, arrays = tensor_file.read(path, "index", FORMAT_VERSION)
        try:
            signature, features = Signature.from_data(description["signature"]), arrays["features"]
            collection = cls(signature, [features], arrays["entries"].tobytes(), np.array(arrays["mean"]))
            if (
                features.shape != (len(collection._line_starts) - 1, *collection.mean.shape)
                or features.shape[1] != signature.length
            ):
                raise ValueError("its arrays do not fit together")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged ({error!r}): build the index again") from error
        return collection


def _rows(images: Iterable[tuple[Entry, np.ndarray]], lines: list[bytes]) -> Iterator[np.ndarray]:
    """Each image's features. Its entry is added to `lines`."""
    for entry, features in images:
        lines.append(json.dumps(entry).encode() + b"\n")
        yield features


def _total(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=0, dtype=np.float64)


def _mean(total: np.ndarray, count: int) -> np.ndarray:
    return (total / (count + _PRIOR_IMAGES)).astype(np.float32)
