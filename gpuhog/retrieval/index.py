"""Finding similar images."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import blas
from gpuhog.backends import SMALL_JOB, Backend, check_device, choose, distances, fetched
from gpuhog.batch.files import Outcome, Reading, SourceFile, all_frames
from gpuhog.batch.spreading import FileWork
from gpuhog.batch.summary import Summary, tallied, timed
from gpuhog.errors import real_number, whole_number
from gpuhog.features import HOG
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.io.formats import lies_outside_the_file
from gpuhog.io.frames import Frame
from gpuhog.io.inputs import Listing, Stamp, absolute, full_path, same_version, stamp
from gpuhog.io.results.records import Record
from gpuhog.io.spelling import portable
from gpuhog.retrieval import diffusion, quality
from gpuhog.retrieval.collection import Collection, Entry
from gpuhog.retrieval.describing import array_frames, described, files_or_arrays, raise_errors
from gpuhog.retrieval.matches import Matches
from gpuhog.retrieval.signature import DEFAULT_PRESET, Signature
from gpuhog.retrieval.store import Store
from gpuhog.streaming import Hardware, Progress, silent

_PRODUCTS_PER_PIXEL = 50_000
"""Weighs a search against describing. Its vectors must travel to a GPU first, so only a large one gains."""

_PARTLY = Stamp(-1, 0)
"""No file's stamp. The last frame before a disk failed gets it, so that the file is described again next time."""


class Index:
    """A collection of images of any sizes, in which to find those most like a query.

    The search is exact, by the Euclidean distance between the images' feature vectors. `len(index)` is the number of
    images. Wherever a method takes `images`, they are a file, a folder or a pattern, a list of those, or an iterable of
    arrays shaped (height, width[, channels]).

    Attributes:
        device: The back end.
        threads: The number of CPU threads, or None for all cores.

    Example:
        >>> import gpuhog, skimage.data
        >>> index = gpuhog.Index()
        >>> photos = {"cat": skimage.data.chelsea(), "coffee": skimage.data.coffee(), "rocket": skimage.data.rocket()}
        >>> summary = index.add(list(photos.values()), names=list(photos))
        >>> index.search(skimage.data.chelsea()[10:, 20:], k=1).sources
        ['cat']
    """

    def __init__(
        self,
        descriptor: str | HOG = DEFAULT_PRESET,
        device: str = "auto",
        threads: int | None = None,
        *,
        value_range: ValueRange | None = None,
    ) -> None:
        """The constructor makes an empty index.

        Args:
            descriptor: "general" compares shape, tones and colours, and "compact" compares shape alone. "textbook" is
                OpenCV's default descriptor at a fixed size. With a `HOG`, the images are stretched to its window.
            device: The back end, such as "cpu" or "cuda".
            threads: The number of CPU threads. By default all cores are used.
            value_range: The pixel values of black and white. It is saved with the index.

        Raises:
            ValueError: The descriptor or the device is unknown.
        """
        check_device(device, threads)
        self.device, self.threads, self._value_range = device, threads, checked_range(value_range)
        self.store = Store(Collection(Signature.of(descriptor).with_range(value_range)))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str = "auto",
        threads: int | None = None,
        *,
        value_range: ValueRange | None = None,
    ) -> "Index":
        """Open an index file. Its features are mapped into memory, so it may be larger than the memory is.

        Args:
            path: A file from `save` or from `gpuhog index`.
            device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.
            value_range: The pixel values of black and white in queries and new images, in place of the saved ones.

        Returns:
            The `Index`.

        Raises:
            FileNotFoundError: There is no such file.
            ValueError: The file is damaged, or is no index.
        """
        index = cls(device=device, threads=threads, value_range=value_range)
        index.store = Store.load(Path(path))
        return index

    @property
    def _collection(self) -> Collection:
        return self.store.collection

    def __len__(self) -> int:
        return len(self._collection)

    @property
    def sources(self) -> list[str]:
        """The path or name of each image, in the order of the index."""
        return [entry["source"] for entry in self._collection.entries()]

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
        """Add images. A file that is there already is skipped, unless it has changed since.

        Args:
            images: The files or arrays to add.
            names: A name for each array. By default arrays are called by their numbers.
            save_to: An index file to write as the work goes on, so that the new features take no memory. It must be
                new, or the one that this index was loaded from or last saved to.
            frame_step: Take every Nth frame of videos and stacks.
            progress: A function that is told the name of a step, how many of its items are done, and how many it has.
            on_record: A function that is shown each image's "source" and any "error". With it, the work goes on past
                images that cannot be read.

        Returns:
            A `Summary`.

        Raises:
            ValueError: An image cannot be read and there is no `on_record`. The index then stays as it was.
            OSError: `save_to` is some other file, which would be lost.
        """
        given, hardware, step = files_or_arrays(images), self._hardware(), whole_number("frame_step", frame_step)
        if isinstance(given, Listing) and names is not None:
            raise ValueError("names are for arrays: a file is called by its path")
        summary, stamps = Summary(hardware.name, boxes=None), dict[str, Stamp | None]()

        def work(frames: Iterable[Frame], hardware: Hardware) -> Iterator[Outcome]:
            return described(frames, self.store.signature.with_range(self._value_range), hardware)

        def update(old: Collection) -> tuple[list[int], Iterator[tuple[Entry, np.ndarray]]]:
            if not isinstance(given, Listing):
                return [], added(work(array_frames(given, names, len(old)), hardware), 0, silent)
            new, outdated = _new_or_changed(given.sources, old)
            stamps.update(new)
            summary.skipped_files, summary.passed_over = len(given.files) - len(new), given.passed_over
            outcomes = FileWork(work, Reading(step)).spread(map(SourceFile, new), hardware)
            return outdated, added(outcomes, len(given.files), progress or silent)

        def added(outcomes: Iterator[Outcome], files: int, report: Progress) -> Iterator[tuple[Entry, np.ndarray]]:
            records = tallied(summary, timed(summary, outcomes), files, report)
            for record, following in pairwise(chain(records, [{}])):
                features, source = record.pop("features", None), record["source"]
                (on_record or raise_errors)(record)
                if features is not None and files:
                    broke_off = following.get("source") == source and lies_outside_the_file(following.get("error", ""))
                    file = {"path": portable(full_path(source)), "stamp": _PARTLY if broke_off else stamps[source]}
                    yield record | file, features
                elif features is not None:
                    yield record, features

        if save_to is None:
            self.store.update(update)
        else:
            self.store.save(Path(save_to), update)
        return summary

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index, for `Index.load`.

        Args:
            path: The file to write. An earlier one is replaced only once the new one is whole.

        Raises:
            OSError: Someone else is writing the file, or has changed it since this index was loaded from it.
        """
        self.store.save(Path(path), overwrite=True)

    def vectors(self, images: Any = None) -> np.ndarray:
        """Give the vectors between which distances are taken.

        Args:
            images: The files or arrays to describe. By default the vectors are those of the index's own images.

        Returns:
            Float32 shaped (N, values), with a row for each image.

        Raises:
            ValueError: An image cannot be read.
        """
        if images is None:
            return self._collection.take(np.arange(len(self)))
        vectors = [raise_errors(record)["vector"] for record in self.describe(images)]
        return np.array(vectors, np.float32).reshape(-1, self.store.signature.length)

    def describe(self, images: Any) -> list[Record]:
        """Compute vectors as `vectors` does, but go on past images that cannot be read.

        Args:
            images: The files or arrays to describe.

        Returns:
            A dictionary for each image, with its "source" and either its "vector" or an "error".
        """
        given, hardware = files_or_arrays(images), self._hardware()
        if isinstance(given, Listing):
            frames = all_frames(map(SourceFile, given.sources), 1, hardware.threads)
        else:
            frames = array_frames(given, None, 0)
        records = [
            record for record, _ in described(frames, self.store.signature.with_range(self._value_range), hardware)
        ]
        for record in records:
            if "features" in record:
                record["vector"] = self._collection.vectors(record.pop("features")[None])[0]
        return records

    def search(
        self, image: Any, k: int | None = None, max_distance: float | None = None, rerank: bool = False
    ) -> Matches:
        """Find the images that are most like one query.

        Args:
            image: The path of an image file, or an array shaped (height, width[, channels]).
            k: The most matches to give. By default it is ten, or no limit if there is a `max_distance`.
            max_distance: The largest distance of a match. `usual_distances` helps to choose it.
            rerank: Reorder the 400 nearest images by how closely they are linked to the query through their own
                neighbours. This helps if the index has many gradually changing views of one thing.

        Returns:
            The `Matches`, best first.

        Raises:
            ValueError: The image cannot be read or has several frames, or an argument is out of its range.
        """
        return self.search_vectors(self._query(image), k, max_distance, rerank)[0]

    def search_many(
        self, images: Any, k: int | None = None, max_distance: float | None = None, rerank: bool = False
    ) -> list[Matches]:
        """Search for many queries in one pass over the index.

        Args:
            images: The queries, as files or arrays.
            k: As for `search`.
            max_distance: As for `search`.
            rerank: As for `search`.

        Returns:
            A list with the `Matches` of each query.

        Raises:
            ValueError: An image cannot be read, or an argument is out of its range.
        """
        return self.search_vectors(self.vectors(images), k, max_distance, rerank)

    def search_vectors(
        self, vectors: np.ndarray, k: int | None = None, max_distance: float | None = None, rerank: bool = False
    ) -> list[Matches]:
        """Search for queries that are described already.

        Args:
            vectors: Rows that the method `vectors` gave, shaped (N, values).
            k: As for `search`.
            max_distance: As for `search`.
            rerank: As for `search`.

        Returns:
            A list with the `Matches` of each row.

        Raises:
            ValueError: The rows have another length than the index's, or are not finite.
        """
        collection, vectors = self._collection, np.asarray(fetched(vectors), np.float32)
        if vectors.shape[1:] != (self.store.signature.length,) or not np.isfinite(vectors).all():
            raise ValueError(
                f"queries must be rows of {self.store.signature.length} finite values, not {vectors.shape}"
            )
        radius = _radius(max_distance)
        by_default = 10 if max_distance is None else len(collection)
        wanted = min(by_default if k is None else whole_number("k", k), len(collection))
        work = vectors.size * len(self) / _PRODUCTS_PER_PIXEL
        on_host = self.device == "cpu" or (self.device == "auto" and work < SMALL_JOB)
        backend = choose("numpy" if on_host else self.device, self.threads)  # on the host, BLAS does it without Numba
        with blas.limited(self.threads):
            found = distances.nearest(backend, vectors, collection, max(wanted, 1), radius)
            if rerank:
                found = _reranked(collection, backend, vectors, found, wanted, radius)
        return [Matches(rows, lengths, collection.entries(rows.tolist())) for rows, lengths in found]

    def distances(self, image: Any) -> np.ndarray:
        """Measure the distance from one query to every image.

        Args:
            image: As for `search`.

        Returns:
            An array shaped (len(index),), in the order of `sources`.

        Raises:
            ValueError: The image cannot be read, or has several frames.
        """
        query = self._query(image)
        return np.concatenate([[], *(distances.all_distances(query, chunk)[0] for chunk in self._collection.chunks())])

    def usual_distances(self) -> tuple[float, float]:
        """Estimate how far apart the index's images usually are, from a sample of 200.

        Returns:
            The 5th and the 95th percentile of the distances between them.
        """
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
        """Measure how well the index finds images of the same class, with each image as a query against the rest.

        In a large index, a sample of 1,000 images serves as the queries.

        Args:
            max_distance: The distance at which to measure precision and recall. By default it is the one with the best
                F1.
            rerank: As for `search`. It affects only the mean average precision.
            classes: The class of each image, in the order of `sources`. By default an image's class is its folder.
            progress: A function that is told the name of a step, how many of its items are done, and how many it has.

        Returns:
            A `Quality`.

        Raises:
            ValueError: There are fewer than two classes, no class has several images, or `classes` has the wrong
                length.
        """
        if classes is None:
            classes = [str(Path(each.get("path") or each["source"]).parent) for each in self._collection.entries()]
        if len(classes) != len(self):
            raise ValueError(f"there are {len(self)} images, and {len(classes)} classes")
        threshold = None if max_distance is None else _radius(max_distance)
        with blas.limited(self.threads):
            return quality.measure(self._collection, np.asarray(classes), threshold, rerank, progress or silent)

    def _query(self, image: Any) -> np.ndarray:
        if len(vectors := self.vectors([image])) != 1:
            raise ValueError(f"{image} holds {len(vectors)} images: use search_many")
        return vectors

    def _hardware(self) -> Hardware:
        return Hardware.of(self.device, self.threads, pixels=0)  # decoding sets the pace

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} images, {self.store.signature.length:,} values each>"


def _new_or_changed(sources: list[str], old: Collection) -> tuple[dict[str, Stamp | None], list[int]]:
    """The files to describe, each with its stamp, and the rows of their earlier versions or earlier places."""
    entries, spellings = old.entries(), {absolute(source): source for source in sources}
    paths = [absolute(entry["path"]) if "path" in entry else None for entry in entries]
    known = {path: entry for path, entry in zip(paths, entries, strict=True) if path}
    new, changed = {}, set()
    for path, source in spellings.items():
        now = stamp(path)
        if now and path in known and not same_version(known[path].get("stamp") or (), now):  # without one, any version
            changed.add(path)
        if path in changed or path not in known:
            new[source] = now
    outdated = changed | _moved(known, new)
    return new, [row for row, path in enumerate(paths) if path in outdated]


def _moved(known: dict[str, Entry], new: dict[str, Stamp | None]) -> set[str]:
    """The paths of the files that are gone from there, and have a new one's name, size and time."""
    arrived = defaultdict[tuple[str, int], list[Stamp]](list)
    for source, now in new.items():
        if now:
            arrived[Path(source).name, now.size].append(now)

    def has_arrived(entry: Entry) -> bool:
        was = entry.get("stamp")
        alike = arrived.get((Path(entry["path"]).name, was[0]), []) if was else []
        return any(same_version(entry["stamp"], now) for now in alike)

    return {path for path, entry in known.items() if arrived and has_arrived(entry) and not stamp(path)}


def _reranked(
    collection: Collection, backend: Backend, vectors: np.ndarray, found: list[Any], wanted: int, radius: float
) -> list[Any]:
    """The graph's order for the nearest images, followed by any others that were found."""
    nearby = distances.nearest(backend, vectors, collection, diffusion.CANDIDATES, math.inf)
    results = []
    for vector, near, plain in zip(vectors, nearby, found, strict=True):
        order = diffusion.reranked(vector, collection.take(near[0]))
        rows, lengths = (np.append(head[order], rest[len(order) :]) for head, rest in zip(near, plain, strict=True))
        results.append((rows[lengths <= radius][:wanted], lengths[lengths <= radius][:wanted]))
    return results


def _radius(max_distance: float | None) -> float:
    if max_distance is not None and real_number("max_distance", max_distance) < 0:
        raise ValueError(f"max_distance cannot be negative: {max_distance}")
    return math.inf if max_distance is None else min(max_distance, 1e18)
