"""The answer to one query."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gpuhog import plots
from gpuhog.features.pixels import displayable
from gpuhog.io.frames import open_frames
from gpuhog.retrieval.collection import Entry

MOST_TILES = 600
_COLUMNS = 11


@dataclass(frozen=True, eq=False)
class Matches:
    """The N images that an `Index` found for one query, best first. `len(matches)` is N.

    Attributes:
        indices: Their places in the index, shaped (N,).
        distances: Their distances from the query, shaped (N,).
        entries: A dictionary for each, with its "source" and, for a frame of a video or a stack, its "frame".
    """

    indices: np.ndarray
    distances: np.ndarray
    entries: list[Entry]

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def sources(self) -> list[str]:
        """A list with the path or name of each image."""
        return [entry["source"] for entry in self.entries]

    def to_list(self) -> list[dict[str, Any]]:
        """Give the matches as plain data, for JSON or pandas.

        Returns:
            A dictionary for each match, with its "source", its "distance" and any "frame".
        """
        return [
            {name: value for name, value in entry.items() if name not in ("path", "stamp")} | {"distance": distance}
            for entry, distance in zip(self.entries, self.distances.tolist(), strict=True)
        ]

    def draw(self, query: Any) -> Image.Image:
        """Draw a contact sheet with the query first. Matches that were added as arrays, or whose files are gone, are
        grey.

        Args:
            query: The path or the array that was searched for.

        Returns:
            A Pillow image.
        """
        return contact_sheet([(query, self)])


def name_of(entry: Entry) -> str:
    """On one line, and printable."""
    source = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in entry["source"])
    return source + (f" frame {entry['frame']}" if "frame" in entry else "")


def contact_sheet(results: Sequence[tuple[Any, Matches]]) -> Image.Image:
    """Each query, a file, an array or an entry, starts a row. It shows MOST_TILES pictures at most."""
    columns, tiles = min(max(len(found) for _, found in results) + 1, _COLUMNS), list[Any]()
    for query, found in results[: MOST_TILES // columns]:
        if isinstance(query, str | os.PathLike):
            query = {"source": os.fspath(query), "path": os.fspath(query)}
        if isinstance(query, dict):
            tiles.append((thumbnail_of(query), f"query\n{name_of(query)}"))
        else:
            tiles.append((plots.thumbnail(displayable(query)), "query\n"))
        shown = max(MOST_TILES // len(results), columns) - 1
        for entry, distance in zip(found.entries[:shown], found.distances, strict=False):
            tiles.append((thumbnail_of(entry), f"{distance:.3g}\n{name_of(entry)}"))
        tiles += [None] * (-len(tiles) % columns)
    return plots.contact_sheet(tiles, columns)


def thumbnail_of(entry: Entry) -> Image.Image:
    """Grey for an image that came as an array, or is gone."""
    for path in (entry["path"], entry["source"]) if "path" in entry else ():
        try:
            frame = next(open_frames(path, start=entry.get("frame", 0)))
            return plots.thumbnail(displayable(frame.square_pixels()))
        except (ValueError, StopIteration):
            continue
    return plots.thumbnail(np.full((1, 1, 1), 200, np.uint8))
