"""Finding similar images."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.backends import Backend, check_device, choose, distances
from gpuhog.batch.files import Outcome, Record, Source, all_frames, process
from gpuhog.batch.inputs import absolute, list_inputs
from gpuhog.batch.summary import Summary
from gpuhog.errors import real_number, whole_number
from gpuhog.features import HOG
from gpuhog.features.pixels import one_image
from gpuhog.io.frames import Frame
from gpuhog.retrieval import diffusion, quality
from gpuhog.retrieval.collection import Collection, Entry
from gpuhog.retrieval.matches import Matches
from gpuhog.retrieval.signature import Signature
from gpuhog.streaming import Hardware, Progress, silent

_SMALL_SEARCH = 1e11
"""Multiplications that a CPU does in the time that a GPU takes to start."""


class Index:
    """A collection of images of any sizes, searched exactly by Euclidean distance.

    Wherever it takes `images`, they are a file, a folder or a pattern, a list of those, or an iterable of arrays.
    """

    def __init__(self, descriptor: str | HOG = "compact", device: str = "auto", threads: int | None = None) -> None:
        """An empty index. `descriptor` is "compact", "textbook", or a `HOG` whose window images are stretched to."""
        check_device(device, threads)
        self.device, self.threads = device, threads
        self._collection = Collection(Signature.of(descriptor))

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto", threads: int | None = None) -> "Index":
        """The features are mapped into memory, not read."""
        index = cls(device=device, threads=threads)
        index._collection = Collection.load(Path(path))
        return index

    def __len__(self) -> int:
        return len(self._collection)

    @property
    def signature(self) -> Signature:
        return self._collection.signature

    @property
    def sources(self) -> list[str]:
        return [entry["source"] for entry in self._collection.entries(range(len(self)))]

    def add(
        self,
        images: Any,
        names: Sequence[str] | None = None,
        *,
        save_to: str | os.PathLike[str] | None = None,
        frame_step: int = 1,
        progress: Progress | None = None,
        on_record: Callable[[Record], object] | None = None,
    ) -> Summary:
        """Add images, passing over files that are there already. Arrays are called by `names`, or by their numbers.

        With `save_to`, features go straight to that file and take no memory. An image that fails raises an error and
        leaves the index as it was, unless there is an `on_record`, which is shown each image's record.
        """
        summary, old = Summary(boxes=None), self._collection
        known = {entry.get("path") for entry in old.entries(range(len(old)))}
        outcomes, files = self._described(images, names, whole_number("frame_step", frame_step), summary, known)

        def added() -> Iterator[tuple[Entry, np.ndarray]]:
            for record in summary.tallied(summary.counted(outcomes), files or 0, (files and progress) or silent):
                features = record.pop("features", None)
                (on_record or _raise_errors)(record)
                if features is not None:
                    yield record | ({} if files is None else {"path": absolute(record["source"])}), features

        if save_to is not None:
            old.save(Path(save_to), added())
            self._collection = Collection.load(Path(save_to))
        else:
            self._collection = old.extended(added())
        return summary

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file is written beside its target and renamed, so a failure leaves an earlier one whole."""
        self._collection.save(Path(path))

    def vectors(self, images: Any = None) -> np.ndarray:
        """The rows between which distances are taken: those of the index, or of some images."""
        if images is None:
            return self._collection.take(np.arange(len(self)))
        vectors = [_raise_errors(record)["vector"] for record in self.describe(images)]
        return np.array(vectors, np.float32).reshape(-1, self.signature.length)

    def describe(self, images: Any) -> list[Record]:
        """For each image, its "source" and either its "vector" or an "error"."""
        records = [record for record, _ in self._described(images, None, 1, Summary(), None)[0]]
        for record in records:
            if "features" in record:
                record["vector"] = self._collection.vectors(record.pop("features")[None])[0]
        return records

    def search(
        self, image: Any, k: int | None = None, max_distance: float | None = None, rerank: bool = False
    ) -> Matches:
        """The `k` images nearest to one file or array, or all within `max_distance`, or both. By default, ten."""
        return self.search_vectors(self._query(image), k, max_distance, rerank)[0]

    def search_many(
        self, images: Any, k: int | None = None, max_distance: float | None = None, rerank: bool = False
    ) -> list[Matches]:
        """`search` for each image, in one pass over the index."""
        return self.search_vectors(self.vectors(images), k, max_distance, rerank)

    def search_vectors(
        self, vectors: np.ndarray, k: int | None = None, max_distance: float | None = None, rerank: bool = False
    ) -> list[Matches]:
        """`search_many` for rows that `vectors` gave."""
        collection, vectors = self._collection, np.asarray(vectors, np.float32)
        if vectors.shape[1:] != (self.signature.length,) or not np.isfinite(vectors).all():
            raise ValueError(f"queries must be rows of {self.signature.length} finite values, not {vectors.shape}")
        radius = _radius(max_distance)
        wanted = min((10 if max_distance is None else len(self)) if k is None else whole_number("k", k), len(self))
        small = vectors.size * len(self) < _SMALL_SEARCH
        backend = choose("numpy" if small and self.device in ("auto", "cpu") else self.device, self.threads)
        with self._own_threads():
            found = distances.nearest(backend, vectors, collection.chunks(), max(wanted, 1), radius)
            if rerank:
                found = self._reranked(backend, vectors, found, wanted, radius)
        return [Matches(rows, lengths, collection.entries(rows.tolist())) for rows, lengths in found]

    def _reranked(
        self, backend: Backend, vectors: np.ndarray, found: list[Any], wanted: int, radius: float
    ) -> list[Any]:
        """The graph's order for the nearest images, followed by any others that were found."""
        nearby = distances.nearest(backend, vectors, self._collection.chunks(), diffusion.CANDIDATES, math.inf)
        results = []
        for vector, near, plain in zip(vectors, nearby, found, strict=True):
            order = diffusion.reranked(vector, self._collection.take(near[0]))
            rows, lengths = (np.append(head[order], rest[len(order) :]) for head, rest in zip(near, plain, strict=True))
            results.append((rows[lengths <= radius][:wanted], lengths[lengths <= radius][:wanted]))
        return results

    def distances(self, image: Any) -> np.ndarray:
        """From one file or array to every image, in the order of `sources`."""
        query = self._query(image)
        return np.concatenate([[], *(distances.all_distances(query, chunk)[0] for chunk in self._collection.chunks())])

    def usual_distances(self) -> tuple[float, float]:
        """The range that holds nine in ten distances between the index's images, from a sample."""
        sample = self._collection.take(np.sort(np.random.default_rng(0).permutation(len(self))[:200]))
        pairs = distances.all_distances(sample, sample)[np.triu_indices(len(sample), 1)]
        low, high = np.percentile(pairs, [5, 95]).tolist() if len(pairs) else (0.0, 0.0)
        return low, high

    def evaluate(
        self,
        max_distance: float | None = None,
        rerank: bool = False,
        classes: Sequence[Any] | None = None,
        progress: Progress | None = None,
    ) -> quality.Quality:
        """Each image as a query against the rest. An image's class is its folder, unless `classes` are given."""
        if classes is None:
            classes = [
                str(Path(each.get("path") or each["source"]).parent)
                for each in self._collection.entries(range(len(self)))
            ]
        if len(classes) != len(self):
            raise ValueError(f"there are {len(self)} images, and {len(classes)} classes")
        threshold = None if max_distance is None else _radius(max_distance)
        with self._own_threads():
            return quality.measure(self._collection, np.asarray(classes), threshold, rerank, progress or silent)

    def _query(self, image: Any) -> np.ndarray:
        if len(vectors := self.vectors([image])) != 1:
            raise ValueError(f"{image} holds {len(vectors)} images: use search_many")
        return vectors

    def _own_threads(self) -> AbstractContextManager[Any]:
        """NumPy's matrix product takes every core unless it is held back."""
        from threadpoolctl import threadpool_limits

        return nullcontext() if self.threads is None else threadpool_limits(self.threads, "blas")

    def _described(
        self, images: Any, names: Sequence[str] | None, step: int, summary: Summary, known: set[Any] | None
    ) -> tuple[Iterator[Outcome], int | None]:
        """Records with "features", and the number of files if the images are files. `known` ones are passed over."""
        signature, hardware = (
            self.signature,
            Hardware.of(self.device, self.threads, small_job=True),
        )  # decoding sets the pace
        if getattr(images, "ndim", 3) == 2 or (getattr(images, "ndim", 0) == 3 and images.shape[2] <= 4):
            raise ValueError("this takes several images: put a single one in a list")
        rest = iter([images] if isinstance(images, str | os.PathLike) else images)
        head, files, summary.device = list(islice(rest, 1)), None, hardware.name
        if head and isinstance(head[0], str | os.PathLike):
            if names is not None:
                raise ValueError("names are for arrays: a file is called by its path")
            sources = [each.source for each in list_inputs(chain(head, rest))]
            files = len(sources)
            if known is not None:
                sources = [
                    source for path, source in {absolute(each): each for each in sources}.items() if path not in known
                ]
            summary.skipped_files, frames = (
                files - len(sources),
                all_frames(map(Source, sources), step, hardware.threads),
            )
        else:
            labels = map(str, count(0 if known is None else len(self)) if names is None else names)
            pairs = zip(chain(head, rest), labels, strict=names is not None)
            frames = (_array_frame(image, name) for image, name in pairs)

        def describe(_: list[Frame], crops: list[np.ndarray], backend: Backend) -> list[Record]:
            return [{"features": row} for row in signature.describe(crops, backend)]

        outcomes = process(
            frames,
            lambda frame, backend: signature.stretched(frame.decode(), backend),
            "describing",
            describe,
            hardware,
            1,
        )
        return outcomes, files

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} images, {self.signature.length:,} values each>"


def _array_frame(image: Any, name: str) -> Frame:
    pixels = np.array(one_image(image))  # a copy, since the caller may reuse its buffer
    return Frame(name, pixels.view, pixels.shape[:2])


def _radius(max_distance: float | None) -> float:
    if max_distance is not None and real_number("max_distance", max_distance) < 0:
        raise ValueError(f"max_distance cannot be negative: {max_distance}")
    return math.inf if max_distance is None else min(max_distance, 1e18)


def _raise_errors(record: Record) -> Record:
    if "error" in record:
        raise ValueError(f"image {record['source']}: {record['error']}")
    return record
