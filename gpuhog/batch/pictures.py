"""Drawn images, drawn videos and crops. They are made from records, so finished results can be drawn too."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
from PIL import Image

from gpuhog.detection import Detections
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.io import images, video
from gpuhog.io.frames import Frame, open_frames
from gpuhog.io.results.picture_folder import PictureFolder
from gpuhog.io.results.records import Record, starts_a_file
from gpuhog.streaming import ordered_map

_PIXELS_IN_FLIGHT = 1 << 27
"""400 MB of RGB."""


@dataclass(frozen=True)
class Illustrator:
    drawings: PictureFolder | None
    crops: PictureFolder | None
    frame_step: int
    value_range: ValueRange | None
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
        pixels = checked_pixels(record, frame, self.value_range)
        found = Detections(np.reshape(record["boxes"], (-1, 4)), np.array(record["scores"]), record["labels"])
        if self.crops:
            square = displayable(frame.square_pixels(), self.value_range) if frame.decode_square else pixels
            stretch = np.tile(np.divide(square.shape[1::-1], pixels.shape[1::-1]), 2)
            for n, box in enumerate(found.xyxy * stretch, 1):
                images.write(self.crops.picture(record, n), _crop(square, box))
        if self.drawings and video.has_suffix(frame.source):
            return record, np.asarray(found.draw(pixels))
        if self.drawings:
            images.write(self.drawings.picture(record), found.draw(pixels))
        return record, None


def _area(item: tuple[Record, Frame | None]) -> int:
    return item[1].area if item[1] else 0


def _crop(pixels: np.ndarray, box: np.ndarray) -> Image.Image:
    """All the pixels that the box touches, and one at least."""
    last = np.array(pixels.shape[1::-1]) - 1
    x1, y1 = first = np.floor(box[:2]).clip(0, last).astype(int)
    x2, y2 = np.ceil(box[2:]).clip(first + 1, None).astype(int)
    crop = pixels[y1:y2, x1:x2]
    return Image.fromarray(crop[..., 0] if crop.shape[2] == 1 else crop)


def with_frames(records: Iterable[Record]) -> Iterator[tuple[Record, Frame | None]]:
    previous, frames = None, iter(list[Frame]())
    for record in records:
        if starts_a_file(record, previous):
            frames = open_frames(record["source"])
        previous, frame = record, None
        if "error" not in record:
            frame = next((each for each in frames if each.number in (None, record.get("frame"))), None)
            if frame is None:
                raise ValueError(f"{record['source']} has fewer frames than it had: detect again")
        yield record, frame


def checked_pixels(record: Record, frame: Frame, value_range: ValueRange | None) -> np.ndarray:
    try:
        pixels = displayable(frame.decode(), value_range)
    except ValueError as error:
        raise ValueError(f"{frame.source} cannot be drawn: {error}") from error
    if pixels.shape[:2] != (record["height"], record["width"]):
        raise ValueError(f"{frame.source} has another size than it had: detect again")
    return pixels
