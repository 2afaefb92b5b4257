"""Drawn images, drawn videos and crops. They are made from records, so finished results can be drawn too."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpuhog.bands import Bands, chosen_bands
from gpuhog.detection import Detections, pieces
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.geometry import Size
from gpuhog.io import images, video
from gpuhog.io.frames import Frame, open_frames
from gpuhog.io.results.picture_folder import PictureFolder
from gpuhog.io.results.records import Record, starts_a_file
from gpuhog.plots import as_picture
from gpuhog.streaming import Hardware, ordered_map

_PIXELS_IN_FLIGHT = 1 << 27
"""400 MB of RGB."""


@dataclass(frozen=True)
class Illustrator:
    drawings: PictureFolder | None
    crops: PictureFolder | None
    frame_step: int
    value_range: ValueRange | None
    bands: Bands | None
    threads: int

    def illustrated(self, records: Iterable[Record]) -> Iterator[Record]:
        """The same records, each once its pictures are saved. A video is saved before the next file's record comes."""
        if not (self.drawings or self.crops):
            yield from records
            return
        results = ordered_map(self._pictures, with_frames(records), self.threads, _area, _PIXELS_IN_FLIGHT)
        previous, append = None, None
        with closing(results), ExitStack() as film:  # no thread may go on saving after an error
            for record, drawn in results:
                if starts_a_file(record, previous) or "frame" not in record:
                    film.close()
                    append = None
                if self.drawings and drawn is not None:
                    source = record["source"]
                    append = append or film.enter_context(
                        video.writing_like(source, self.drawings.video(source), self.frame_step)
                    )
                    append(drawn, record.get("time"))
                yield (previous := record)

    def _pictures(self, item: tuple[Record, Frame | None]) -> tuple[Record, np.ndarray | None]:
        """Saves them, but for a video's drawn frame: that is handed back, to be encoded in its turn."""
        record, frame = item
        if frame is None or not (self.drawings or record["boxes"]):
            return record, None
        found = Detections(np.reshape(record["boxes"], (-1, 4)), np.array(record["scores"]), record["labels"])
        if frame.is_large:
            self._save_from_parts(record, frame, found)
            return record, None
        pixels = checked_pixels(record, frame, self.value_range, self.bands)
        if self.crops:
            square = pixels
            if frame.decode_square:
                square = displayable(frame.bands(self.bands) if self.bands else frame.square_pixels(), self.value_range)
            stretch = np.tile(np.divide(square.shape[1::-1], pixels.shape[1::-1]), 2)
            for n, box in enumerate(found.xyxy * stretch, 1):
                images.write(self.crops.picture(record, n), as_picture(square[_touched(box, square.shape[:2])]))
        if self.drawings and video.has_suffix(frame.source):
            return record, np.asarray(found.draw(pixels))
        if self.drawings:
            images.write(self.drawings.picture(record), found.draw(pixels))
        return record, None

    def _save_from_parts(self, record: Record, frame: Frame, found: Detections) -> None:
        """The crops have all their pixels, and the drawing is reduced."""
        assert frame.raster
        _check_size(record, frame, frame.size)
        with _drawing(frame):
            team = pieces.Team(Hardware.of("auto", self.threads, pixels=0))
            overview = pieces.Overview.of(frame.raster(self.bands), self.value_range, team)
            if self.crops:
                for n, box in enumerate(found.xyxy, 1):
                    images.write(self.crops.picture(record, n), as_picture(overview.crop(*_touched(box, frame.size))))
            if self.drawings:
                drawn = replace(found, xyxy=found.xyxy / overview.reduction).draw(overview.picture)
                images.write(self.drawings.picture(record), drawn)


def _area(item: tuple[Record, Frame | None]) -> int:
    return item[1].area if item[1] else 0


def _touched(box: np.ndarray, image: Size) -> tuple[slice, slice]:
    """The rows and columns of all the pixels that the box touches, and of one at least."""
    extent = np.array(image[::-1])
    x1, y1 = first = np.floor(box[:2]).clip(0, extent - 1).astype(int)
    x2, y2 = np.ceil(box[2:]).clip(first + 1, extent).astype(int)
    return slice(y1, y2), slice(x1, x2)


def with_frames(records: Iterable[Record]) -> Iterator[tuple[Record, Frame | None]]:
    previous, frames = None, iter(list[Frame]())
    try:
        for record in records:
            if starts_a_file(record, previous):
                frames = open_frames(record["source"])
            previous, frame = record, None
            if "error" not in record:
                frame = next((each for each in frames if each.number in (None, record.get("frame"))), None)
                if frame is None:
                    raise ValueError(f"{record['source']} has fewer frames than it had: detect again")
            yield record, frame
    finally:
        frames = iter([])  # or the traceback of any damaged file would keep the last video open, with its threads


def checked_pixels(record: Record, frame: Frame, value_range: ValueRange | None, bands: Bands | None) -> np.ndarray:
    with _drawing(frame):
        if bands and frame.decode_square:
            pixels = displayable(chosen_bands(np.atleast_3d(frame.decode()), bands), value_range)
        else:
            pixels = displayable(frame.bands(bands) if bands else frame.decode(), value_range)
    _check_size(record, frame, pixels.shape[:2])
    return pixels


@contextmanager
def _drawing(frame: Frame) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{frame.source} cannot be drawn: {error}") from error


def _check_size(record: Record, frame: Frame, size: Size) -> None:
    if size != (record["height"], record["width"]):
        raise ValueError(f"{frame.source} has another size than it had: detect again")
