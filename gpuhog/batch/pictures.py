"""Drawn images, drawn videos and crops. They are made from records, so finished results can be drawn too."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from gpuhog.batch.files import Record
from gpuhog.batch.inputs import Input, absolute
from gpuhog.batch.results import starts_a_file
from gpuhog.detection import Detections
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.io import images, video
from gpuhog.io.frames import Frame, open_frames
from gpuhog.streaming import ordered_map

_PART = re.compile(r"(_frame\d+)?(_\d+)?\.png$")
_PIXELS_IN_FLIGHT = 1 << 27


class Folder:
    """Gives each input a name of its own. Before any work, refuses to replace an input or, unasked, anything else."""

    def __init__(self, path: Path, inputs: Sequence[Input], overwrite: bool) -> None:
        self.path, self._names, taken = path, dict[str, Path](), set[str]()
        numbers: dict[Path, Iterator[int]] = {}
        for each in inputs:
            name = wanted = _shortened(each.name)
            source = absolute(each.source)  # a resumed job's records may spell it otherwise
            while source not in self._names and str(name).casefold() in taken:  # some file systems ignore case
                name = wanted.with_stem(f"{wanted.stem}-{next(numbers.setdefault(wanted, count(2)))}")
            taken.add(str(self._names.setdefault(source, name)).casefold())

        ours = [file for file in path.rglob("*") if file.is_file() and not taken.isdisjoint(self._origins(file))]
        refuse_inputs(ours, inputs)
        if ours and not overwrite:
            raise FileExistsError(f"{ours[0]} exists: choose another folder, or add overwrite=True")
        self._earlier = ours

    def remove_earlier_crops(self) -> None:
        """A new run may find fewer objects."""
        for file in self._earlier:
            if re.search(r"\.\w+(_frame\d+)?_\d+\.png$", file.name):
                file.unlink()

    def _origins(self, file: Path) -> list[str]:
        """The names of the inputs that a file could have been made from."""
        name = str(file.relative_to(self.path)).casefold()
        return [name, _PART.sub("", name), name.removesuffix(".mp4")]

    def picture(self, record: Record, crop: int | None = None) -> Path:
        name = self._names[absolute(record["source"])]
        part = (f"_frame{record['frame']}" if "frame" in record else "") + ("" if crop is None else f"_{crop}")
        return self.path / (
            f"{name}{part}.png" if part or name.suffix.lower() not in (".jpg", ".jpeg", ".png") else name
        )

    def video(self, source: str) -> Path:
        return self.path / f"{self._names[absolute(source)]}.mp4"


def _shortened(name: Path) -> Path:
    """With room for a number within a file system's 255 bytes."""
    stem = os.fsencode(name.stem)
    return name if len(stem) <= 200 else name.with_stem(stem[:200].decode(errors="ignore"))


def refuse_inputs(outputs: Sequence[Path], inputs: Sequence[Input]) -> None:
    """Files are compared, not names, so that no link hides an input."""
    existing = {(status.st_dev, status.st_ino): path for path in outputs if path.exists() for status in [path.stat()]}
    for each in inputs if existing else []:
        if os.path.exists(each.source):  # noqa: PTH110 (pathlib raises for a name that is too long)
            status = Path(each.source).stat()
            if path := existing.get((status.st_dev, status.st_ino)):
                raise FileExistsError(f"{path} is an input: write somewhere else")


def illustrated(
    records: Iterable[Record],
    drawings: Folder | None,
    crops: Folder | None,
    frame_step: int,
    value_range: ValueRange | None,
    threads: int,
) -> Iterator[Record]:
    """The same records, each once its pictures are saved. A video is saved before the next file's record comes."""

    def make(item: tuple[Record, Frame | None]) -> tuple[Record, np.ndarray | None]:
        record, frame = item
        if frame is None or not (drawings or record["boxes"]):
            return record, None
        pixels = _pixels(record, frame, value_range)
        found = Detections(np.reshape(record["boxes"], (-1, 4)), np.array(record["scores"]), record["labels"])
        for n, box in enumerate(found.xyxy if crops else [], 1):
            assert crops
            (x1, y1), (x2, y2) = np.floor(box[:2]).astype(int).clip(0), np.ceil(box[2:]).astype(int)
            images.write(
                crops.picture(record, n), Image.fromarray(pixels[y1:y2, x1:x2, 0 if pixels.shape[2] == 1 else ...])
            )
        if drawings and video.has_suffix(frame.source):
            return record, np.asarray(found.draw(pixels))
        if drawings:
            images.write(drawings.picture(record), found.draw(pixels))
        return record, None

    results = ordered_map(
        make, _with_frames(records), threads, lambda item: item[1].area if item[1] else 0, _PIXELS_IN_FLIGHT
    )
    previous, append = None, None
    with ExitStack() as film:
        for record, drawn in results:
            if starts_a_file(record, previous) or "frame" not in record:
                film.close()
                append = None
            if drawings and drawn is not None:
                source = record["source"]
                append = append or film.enter_context(
                    video.writing(drawings.video(source), video.frame_rate(source) / frame_step)
                )
                append(drawn, record.get("time"))
            yield (previous := record)


def _with_frames(records: Iterable[Record]) -> Iterator[tuple[Record, Frame | None]]:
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


def _pixels(record: Record, frame: Frame, value_range: ValueRange | None) -> np.ndarray:
    try:
        pixels = displayable(frame.decode(), value_range)
    except ValueError as error:
        raise ValueError(f"{frame.source} cannot be drawn: {error}") from error
    if pixels.shape[:2] != (record["height"], record["width"]):
        raise ValueError(f"{frame.source} has another size than it had: detect again")
    return pixels
