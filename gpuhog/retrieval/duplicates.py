"""Groups of near-duplicate images."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from gpuhog import plots
from gpuhog.backends import Backend
from gpuhog.batch.files import Outcome, Reading, SourceFile, process
from gpuhog.batch.spreading import FileWork
from gpuhog.batch.summary import Summary, tallied, timed
from gpuhog.errors import real_number
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.io.frames import Frame
from gpuhog.io.inputs import Listing, is_link, stamp
from gpuhog.io.results.records import Record
from gpuhog.retrieval import thumbnails
from gpuhog.retrieval.collection import Entry
from gpuhog.retrieval.describing import array_frames, files_or_arrays, raise_errors
from gpuhog.retrieval.families import FamilySearch, sharing_a_label
from gpuhog.retrieval.gallery import Gallery, encoded
from gpuhog.retrieval.matches import MOST_TILES, name_of, thumbnail_of
from gpuhog.retrieval.originals import MAX_DISTANCE, OriginalSearch
from gpuhog.streaming import Hardware, Progress, silent

_SHEET_COLUMNS = 8


@dataclass(frozen=True)
class Duplicates:
    """The groups that `find_duplicates` found.

    Iterating gives each group of whole files or arrays as a list of sources, and `len` counts those. The first source
    is the one to keep. Frames of videos, animations and stacks are only in `groups`.

    Two files with several frames are copies as wholes only if their bytes are equal.

    Attributes:
        groups: For each group, a dictionary for each of its images. It has the image's "source", "width" and "height",
            its "distance" from the group's first image, and for a frame also its "frame". Whole images come before
            frames, and more pixels before fewer. An array's source is its number, as text.
        summary: How many images were read, and how many failed.
    """

    groups: list[list[Entry]]
    summary: Summary
    _are_files: bool = True

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __iter__(self) -> Iterator[list[str]]:
        whole = ([entry["source"] for entry in group if "frame" not in entry] for group in self.groups)
        return (sources for sources in whole if len(sources) > 1)

    def draw(self) -> Image.Image:
        """Draw a contact sheet on which each group begins a row.

        Returns:
            A Pillow image. It shows 600 images at most, and arrays as grey tiles.
        """
        columns, tiles = min(max(map(len, self.groups), default=1), _SHEET_COLUMNS), list[Any]()
        shown_of_each = max(MOST_TILES // max(len(self.groups), 1), columns)
        for number, group in enumerate(self.groups[: MOST_TILES // columns], 1):
            for entry in group[:shown_of_each]:
                picture = thumbnail_of(entry | {"path": entry["source"]} if self._are_files else entry)
                tiles.append((picture, f"{number}: {entry['width']}x{entry['height']}\n{name_of(entry)}"))
            tiles += [None] * (-len(tiles) % columns)
        return plots.contact_sheet(tiles, columns)

    def __repr__(self) -> str:
        return f"<Duplicates: {len(self.groups):,} groups among {self.summary.images:,} images>"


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

    Each image of a group matches the first in every place, and shows nothing beyond its edges. No file is changed or
    deleted.

    Args:
        images: A file, a folder or a pattern, a list of those, or an iterable of arrays shaped (height, width[,
            channels]).
        max_distance: How much two copies may differ, from 0 for equal images to 1 for unrelated ones. Above the
            default, images that differ in a word or a detail begin to count as copies.
        turned: Also find copies that are mirrored, or turned by quarter turns. A photo's EXIF orientation is followed
            in any case.
        frame_step: Take every Nth frame of videos and stacks.
        value_range: The pixel values of black and white, such as (0, 4095).
        device: The back end that computes the HOG features.
        threads: The number of CPU threads. By default all cores are used. NumPy's matrix products keep their own.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.
        on_record: A function that is shown each image's "source" and any "error". With it, the search goes on past
            images that cannot be read.

    Returns:
        The groups of two images or more, in the order in which their first images were given.

    Raises:
        ValueError: There is no image file, an argument is out of its range, or an image cannot be read and there is
            no `on_record`.

    Example:
        >>> import gpuhog, skimage.data
        >>> cat, coffee = skimage.data.chelsea(), skimage.data.coffee()
        >>> list(gpuhog.find_duplicates([cat[5:-5, 5:-5], coffee, cat]))
        [['2', '0']]
    """
    if not 0 <= real_number("max_distance", max_distance) <= 1:
        raise ValueError(f"`max_distance` must lie in 0..1, not {max_distance:g}")
    value_range, reading = checked_range(value_range), Reading(frame_step)
    given, hardware = files_or_arrays(images), Hardware.of(device, threads, pixels=0)  # decoding sets the pace
    are_files = isinstance(given, Listing)
    work = partial(_shrunk, value_range, are_files)
    summary, progress = Summary(hardware.name, boxes=None), progress or silent
    if isinstance(given, Listing):
        summary.passed_over = given.passed_over
        outcomes = FileWork(work, reading).spread(map(SourceFile, given.sources), hardware)
        records = tallied(summary, timed(summary, outcomes), len(given.files), progress)
    else:
        records = tallied(summary, timed(summary, work(array_frames(given, None, 0), hardware)), 0, silent)

    with tempfile.TemporaryFile() as file:
        gallery, turns = Gallery(file, value_range), range(8 if turned else 1)
        for record in records:
            reduced = record.pop("reduced", None)
            (on_record or raise_errors)(record)
            if reduced is not None:
                gallery.add(record, *reduced)
        families = FamilySearch(gallery, max_distance, turns, hardware, progress).families()
        originals, distances = OriginalSearch(gallery, max_distance, turns, hardware.threads, progress).run(families)

    groups, rows = [], gallery.rows()
    for members in sharing_a_label(originals[rows]):
        entries = {n: gallery.entry(n) | {"distance": float(distances[rows[n]])} for n in members.tolist()}
        order = sorted(
            entries, key=lambda n: (originals[rows[n]] != rows[n], "frame" in entries[n], -_area(entries[n]))
        )
        groups.append([entries[n] for n in order])
    if are_files:
        groups = [*map(_each_file_once, groups + _equal_sequences(groups))]
    return Duplicates([group for group in groups if len(group) > 1], summary, are_files)


def _shrunk(
    value_range: ValueRange | None, are_files: bool, frames: Iterable[Frame], hardware: Hardware
) -> Iterator[Outcome]:
    """Records with "reduced": the thumbnail, and a picture of what cannot simply be read again."""

    def shrink(frame: Frame, backend: Backend) -> Record:
        height, width = frame.size
        if are_files and frame.number is None:
            picture = b""
        else:
            frame = frame._replace(decode=frame.decode().view)  # decoded once for both
            picture = encoded(thumbnails.picture(frame, value_range)) if frame.area else b""
        thumbnail = thumbnails.thumbnail(frame, value_range, backend)
        return {"width": width, "height": height, "reduced": (thumbnail, picture)}

    return process(frames, shrink, "thumbnails", lambda _, fields, __: fields, hardware, crop_pixels=1)


def _area(entry: Entry) -> int:
    return entry["width"] * entry["height"]


def _equal_sequences(groups: list[list[Entry]]) -> list[list[Entry]]:
    """Files of several frames are copies only if their bytes are equal, since they may differ in a page or in sound."""
    sequences = {entry["source"]: entry for group in groups for entry in group if "frame" in entry}
    by_size, by_digest = defaultdict(list), defaultdict(list)
    for source, entry in sequences.items():
        if found := stamp(source):
            by_size[found.size].append({"source": source, "width": entry["width"], "height": entry["height"]})
    for entry in (entry for entries in by_size.values() if len(entries) > 1 for entry in entries):
        with suppress(OSError), Path(entry["source"]).open("rb") as file:
            by_digest[hashlib.file_digest(file, "sha256").digest()].append(entry | {"distance": 0.0})
    return list(by_digest.values())


def _each_file_once(group: Sequence[Entry]) -> list[Entry]:
    """A file with two names, by a link or by letter case, is no copy of itself: deleting one could lose both."""
    by_file: dict[tuple[int, int, int | None], Entry] = {}
    for entry in group:
        try:
            status = Path(entry["source"]).stat()
        except OSError:  # it is gone, and the others may have been confirmed against it alone
            return []
        key = (status.st_dev, status.st_ino, entry.get("frame"))
        if key not in by_file or is_link(by_file[key]["source"]):  # so that the file itself is named
            by_file[key] = entry
    return list(by_file.values())
