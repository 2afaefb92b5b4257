"""The images of a search for duplicates. Their thumbnails, and the pictures of frames and arrays, wait in a file."""

import filecmp
import io
import threading
import zlib
from array import array
from typing import IO

import numpy as np
from PIL import Image

from gpuhog.features.pixels import ValueRange
from gpuhog.io.frames import open_frames
from gpuhog.io.inputs import stamp
from gpuhog.io.results.records import Record
from gpuhog.retrieval import thumbnails
from gpuhog.retrieval.alignment import SIDE
from gpuhog.retrieval.collection import Entry

_THUMBNAIL_BYTES = SIDE * SIDE


def encoded(picture: Image.Image) -> bytes:
    """A good JPEG, since a video's frames would fill a disk otherwise. Equal parts of two pictures stay equal."""
    if max(picture.size) > 65_500:  # JPEG's limit
        picture.save(file := io.BytesIO(), "PNG")
    else:
        picture.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return file.getvalue()


class Gallery:
    """Images are numbered as they come. Equal ones share a row, so that many copies of a file cost no more than one.

    `len` counts the rows. Any thread may read them.
    """

    def __init__(self, file: IO[bytes], value_range: ValueRange | None) -> None:
        self._file, self._value_range, self._seeking = file, value_range, threading.Lock()
        self._sources: list[str] = []
        self._fields = array("i")  # four for each image: its row, its width and height, and its frame or -1
        self._first_images, self._offsets = array("i"), array("q", [0])  # for each row
        self._row_by_checksum: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._first_images)

    def add(self, record: Record, thumbnail: np.ndarray, picture: bytes) -> None:
        """`picture` is from `encoded`, or empty for a file that can be read again."""
        content = thumbnail.tobytes() + picture
        row = self._row_by_checksum.setdefault(zlib.crc32(content), len(self))
        if row == len(self) or not self._holds(row, content, record):
            row = len(self)
            self._file.seek(self._offsets[-1])
            self._file.write(content)
            self._offsets.append(self._offsets[-1] + len(content))
            self._first_images.append(len(self._sources))
        self._sources.append(record["source"])
        self._fields.extend([row, record["width"], record["height"], record.get("frame", -1)])

    def rows(self) -> np.ndarray:
        """Each image's row."""
        return np.array(self._fields[::4], np.intp)

    def entry(self, image: int) -> Entry:
        _, width, height, frame = self._fields[4 * image : 4 * image + 4]
        frames = {"frame": frame} if frame >= 0 else {}
        return {"source": self._sources[image], **frames, "width": width, "height": height}

    def first_entry(self, row: int) -> Entry:
        return self.entry(self._first_images[row])

    def thumbnails(self, rows: np.ndarray) -> np.ndarray:
        content = b"".join(self._read(row, _THUMBNAIL_BYTES) for row in rows.tolist())
        return np.frombuffer(content, np.uint8).reshape(len(rows), SIDE, SIDE)

    def picture(self, row: int) -> Image.Image:
        """Raises a ValueError if its file can no longer be read."""
        if self._stored_bytes(row) > _THUMBNAIL_BYTES:
            return Image.open(io.BytesIO(self._read(row, self._stored_bytes(row))[_THUMBNAIL_BYTES:]))
        return thumbnails.picture(next(open_frames(self.first_entry(row)["source"])), self._value_range)

    def file_size(self, row: int) -> int:
        """0 for a frame or an array."""
        found = self._stored_bytes(row) == _THUMBNAIL_BYTES and stamp(self.first_entry(row)["source"])
        return found.size if found else 0

    def _holds(self, row: int, content: bytes, record: Record) -> bool:
        entry = self.first_entry(row)
        if self._read(row, self._stored_bytes(row)) != content:
            return False
        if len(content) > _THUMBNAIL_BYTES:
            return (entry["width"], entry["height"]) == (record["width"], record["height"])
        try:
            return filecmp.cmp(entry["source"], record["source"], shallow=False)
        except OSError:
            return False

    def _stored_bytes(self, row: int) -> int:
        return self._offsets[row + 1] - self._offsets[row]

    def _read(self, row: int, length: int) -> bytes:
        with self._seeking:
            self._file.seek(self._offsets[row])
            return self._file.read(length)
