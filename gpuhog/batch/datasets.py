"""Finished results as a data set, to correct in a labelling tool and to train on."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from gpuhog.bands import Bands
from gpuhog.batch.pictures import checked_pixels, with_frames
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.io.annotations.writing import Item, is_plain
from gpuhog.io.frames import Frame
from gpuhog.io.inputs import Input
from gpuhog.io.results.records import Record
from gpuhog.plots import as_picture


def dataset_items(
    records: Iterable[Record], inputs: Sequence[Input], value_range: ValueRange | None, bands: Bands | None
) -> Iterator[Item]:
    """One for each image or frame that could be read, however often the results name it."""
    names = {each.source: Path("_".join(each.name.parts)) for each in inputs}  # YOLO's readers look in no subfolder
    seen = set()
    for record, frame in with_frames(records):
        place = Path(record["source"]).resolve(), record.get("frame")
        if frame is not None and place not in seen:
            seen.add(place)
            yield _item(record, frame, names[record["source"]], value_range, bands)


def _item(record: Record, frame: Frame, name: Path, value_range: ValueRange | None, bands: Bands | None) -> Item:
    """A file that another tool might show otherwise is replaced by the picture that was searched."""
    source, size = Path(record["source"]), (record["height"], record["width"])
    boxes = np.array(record["boxes"], np.float64).reshape(-1, 4)
    if value_range is None and bands is None and frame.size == size and is_plain(source):
        return Item(name, size, boxes, record["labels"], source)
    pixels = checked_pixels(record, frame, value_range, bands)
    if frame.decode_square:
        pixels = displayable(frame.bands(bands) if bands else frame.square_pixels(), value_range)
        boxes *= np.tile(np.divide(pixels.shape[1::-1], size[::-1]), 2)
    number = f"_frame{record['frame']:06}" if "frame" in record else ""
    suffix = ".jpg" if frame.jpeg else ".png"  # as a PNG, a phone's photo would be several times as large
    name = Path(f"{name.stem}{number}{suffix}")
    picture = as_picture(pixels)
    return Item(name, pixels.shape[:2], boxes, record["labels"], picture)
