"""An index's contents as they change: one update at a time, and none that undoes another writer's."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuhog.io import claims
from gpuhog.io.inputs import Stamp, stamp
from gpuhog.retrieval.collection import Collection, Entry, writing
from gpuhog.retrieval.signature import Signature

Update = Callable[[Collection], tuple[list[int], Iterable[tuple[Entry, np.ndarray]]]]
"""From the present contents to the rows that go, and the images that come with their features."""


class _Origin(NamedTuple):
    """The file that the contents were last read from or written to."""

    path: Path
    stamp: Stamp | None

    @classmethod
    def of(cls, path: Path) -> "_Origin":
        return cls(path.resolve(), stamp(path))


class Store:
    """Safe to share between threads. Searches go on during an update, on the contents from before it."""

    def __init__(self, collection: Collection, origin: _Origin | None = None) -> None:
        self._collection, self._origin = collection, origin
        self._updating, self._renaming = threading.Lock(), threading.Lock()

    @classmethod
    def load(cls, path: Path) -> "Store":
        origin = _Origin.of(path)  # first, so that a file which is replaced just now counts as changed
        return cls(Collection.load(path), origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.collection, self._origin)  # locks cannot be pickled

    @property
    def signature(self) -> Signature:
        return self.collection.signature

    @property
    def collection(self) -> Collection:
        with self._renaming:
            return self._collection

    def update(self, update: Update) -> None:
        with self._updating:
            gone, more = update(self._collection)
            self._collection = self._collection.without(gone).extended(more)

    def adopt(self, path: Path) -> None:
        """Count the file as the index's own, whatever it holds now."""
        self._origin = _Origin.of(path)

    def save(self, path: Path, update: Update = lambda _: ([], []), overwrite: bool = False) -> None:
        """Updates of the index's own file wait for one another. Any other file is refused if it is in use."""
        with self._updating:
            is_own = self._origin is not None and self._origin.path == path.resolve()
            with claims.claimed(path, wait=is_own):
                if not (is_own or overwrite) and path.is_file() and path.stat().st_size:
                    raise FileExistsError(
                        f"{path} exists, and is not this index's file: load it to add to it, or choose another name"
                    )
                if is_own and stamp(path) and _Origin.of(path) != self._origin:
                    self._catch_up(path)
                with writing(path, self._collection.signature, self._unmapped(path, is_own)) as append:
                    gone, more = update(self._collection)
                    self._collection.without(gone).write(append, more)

    def _catch_up(self, path: Path) -> None:
        """Take over what another writer has saved."""
        theirs = Collection.load(path)
        if self._collection.stored_mean is None or theirs.signature != self._collection.signature:
            raise OSError(
                f"another job has changed {path} since this index was loaded: "
                "load it again and add with save_to=, or save under another name"
            )
        self._collection, self._origin = theirs, _Origin.of(path)

    @contextmanager
    def _unmapped(self, path: Path, is_own: bool) -> Iterator[None]:
        """While the new file takes its place. Windows does not replace a file that is mapped."""
        with self._renaming:
            lets_go = is_own and self._collection.mapped is not None and stamp(path) is not None
            if lets_go:
                self._collection = replace(self._collection, mapped=None)  # the last reference closes the map
            try:
                yield
            except BaseException:
                if lets_go:
                    self._collection = replace(self._collection, mapped=Collection.load(path, verify=False).mapped)
                raise
            self._collection, self._origin = Collection.load(path, verify=False), _Origin.of(path)
