"""Groups of near-duplicate images."""

import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Backend
from gpuhog.batch.files import Outcome, Reading, Source, process
from gpuhog.batch.spreading import FileWork
from gpuhog.batch.summary import Summary
from gpuhog.errors import real_number
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.io.frames import Frame
from gpuhog.io.inputs import Listing, is_link, real_path
from gpuhog.io.records import Record
from gpuhog.retrieval import thumbnails
from gpuhog.retrieval.collection import Entry
from gpuhog.retrieval.describing import array_frames, files_or_arrays, raise_errors
from gpuhog.retrieval.grouping import Grouping
from gpuhog.retrieval.matches import MOST_TILES, name_of, thumbnail_of
from gpuhog.retrieval.thumbnails import Thumbnails
from gpuhog.streaming import Hardware, Progress, silent

MAX_DISTANCE = 0.1
"""docs/duplicates.md says how it was chosen."""

_SHEET_COLUMNS = 8


@dataclass(frozen=True)
class Duplicates:
    """The groups that `find_duplicates` found. `len` counts them, and iterating gives each as a list of sources.

    Attributes:
        groups: For each group, a dictionary for each of its images, the one with the most pixels first. It has the
            image's "source", "width" and "height", and for a frame of a video or a stack also its "frame". An array's
            source is its number, as text.
        summary: How many images were read, and how many failed.
    """

    groups: list[list[Entry]]
    summary: Summary
    _are_files: bool = True

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[list[str]]:
        return ([entry["source"] for entry in group] for group in self.groups)

    def draw(self) -> Image.Image:
        """Draw a contact sheet on which each group begins a row.

        Returns:
            A Pillow image. It shows 600 images at most, and arrays as grey tiles.
        """
        columns, tiles = min(max(map(len, self.groups), default=1), _SHEET_COLUMNS), list[Any]()
        shown_of_each = max(MOST_TILES // max(len(self), 1), columns)
        for number, group in enumerate(self.groups[: MOST_TILES // columns], 1):
            for entry in group[:shown_of_each]:
                picture = thumbnail_of(entry | {"path": entry["source"]} if self._are_files else entry)
                tiles.append((picture, f"{number}: {entry['width']}x{entry['height']}\n{name_of(entry)}"))
            tiles += [None] * (-len(tiles) % columns)
        return plots.contact_sheet(tiles, columns)

    def __repr__(self) -> str:
        return f"<Duplicates: {len(self):,} groups among {self.summary.images:,} images>"


def find_duplicates(
    images: Any,
    max_distance: float = MAX_DISTANCE,
    *,
    turned: bool = False,
    frame_step: int = 1,
    value_range: ValueRange | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
    on_record: Callable[[Record], object] | None = None,
) -> Duplicates:
    """Find the images that are copies of one another, also if resized, compressed, brightened or cropped a little.

    No file is changed or deleted.

    Args:
        images: A file, a folder or a pattern, a list of those, or an iterable of arrays shaped (height, width[,
            channels]).
        max_distance: How much two copies may differ, from 0 for equal images to 1 for unrelated ones. It is one minus
            the correlation of their detail, once they are aligned.
        turned: Also find copies that are mirrored, or turned by quarter turns.
        frame_step: Take every Nth frame of videos and stacks.
        value_range: The pixel values of black and white, such as (0, 4095).
        device: The back end that computes the HOG features.
        threads: The number of CPU threads. By default all cores are used.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.
        on_record: A function that is shown each image's "source" and any "error". With it, the search goes on past
            images that cannot be read.

    Returns:
        The groups of two images or more, in the order in which their first images were given.

    Raises:
        ValueError: There is no image file, an argument is out of its range, or an image cannot be read and there is
            no `on_record`.
    """
    from threadpoolctl import threadpool_limits

    if not 0 <= real_number("max_distance", max_distance) <= 1:
        raise ValueError(f"`max_distance` must lie in 0..1, not {max_distance:g}")
    work, reading = partial(_shrunk, checked_range(value_range)), Reading(frame_step)
    given, hardware = files_or_arrays(images), Hardware.of(device, threads, pixels=0)  # decoding sets the pace
    summary, progress = Summary(hardware.name, boxes=None), progress or silent
    if isinstance(given, Listing):
        summary.passed_over = given.passed_over
        outcomes = FileWork(work, reading).spread(map(Source, given.sources), hardware)
        records = summary._tallied(summary._counted(outcomes), len(given.files), progress)
    else:
        records = summary._tallied(summary._counted(work(array_frames(given, None, 0), hardware)), 0, silent)

    with tempfile.TemporaryFile() as file:
        store, table = Thumbnails(file), _Table()
        for record in records:
            pixels = record.pop("thumbnail", None)
            (on_record or raise_errors)(record)
            if pixels is not None:
                table.append(record, store.add(pixels))
        with threadpool_limits(threads, "blas"):
            leaders = Grouping(store, max_distance, range(8 if turned else 1), hardware, progress).leaders()
    groups = table.groups(leaders)
    if isinstance(given, Listing):
        groups = map(_each_file_once, groups)
    ordered = [sorted(group, key=lambda entry: -entry["width"] * entry["height"]) for group in groups if len(group) > 1]
    return Duplicates(ordered, summary, isinstance(given, Listing))


def _shrunk(value_range: ValueRange | None, frames: Iterable[Frame], hardware: Hardware) -> Iterator[Outcome]:
    def shrink(frame: Frame, backend: Backend) -> Record:
        height, width = frame.size
        return {"width": width, "height": height, "thumbnail": thumbnails.thumbnail(frame, value_range, backend)}

    return process(frames, shrink, "comparing", lambda _, fields, __: fields, hardware, crop_pixels=1)


class _Table:
    """What is known of each image, in far less memory than a dictionary for each would take."""

    def __init__(self) -> None:
        self._sources: list[str] = []
        self._numbers = array("i")  # four for each: its thumbnail's row, its width and height, and its frame or -1

    def append(self, record: Record, row: int) -> None:
        self._sources.append(record["source"])
        self._numbers.extend([row, record["width"], record["height"], record.get("frame", -1)])

    def groups(self, leaders: np.ndarray) -> Iterator[list[Entry]]:
        numbers = np.array(self._numbers, np.int32).reshape(-1, 4)
        labels = leaders[numbers[:, 0]]
        grouped = np.flatnonzero(np.bincount(labels)[labels] > 1)
        grouped = grouped[np.argsort(labels[grouped], kind="stable")]
        for members in np.split(grouped, np.flatnonzero(np.diff(labels[grouped])) + 1):
            yield [self._entry(member, *numbers[member, 1:].tolist()) for member in members]

    def _entry(self, number: int, width: int, height: int, frame: int) -> Entry:
        return {
            "source": self._sources[number],
            **({"frame": frame} if frame >= 0 else {}),
            "width": width,
            "height": height,
        }


def _each_file_once(group: Sequence[Entry]) -> list[Entry]:
    """A file that was named twice, or through a link, is no copy of itself: deleting one would lose both."""
    by_file: dict[tuple[str, int | None], Entry] = {}
    for entry in sorted(group, key=lambda entry: is_link(entry["source"])):  # so that the file itself is named
        by_file.setdefault((real_path(entry["source"]), entry.get("frame")), entry)
    return list(by_file.values())
