"""Detection in a stream of arrays and image files."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

from gpuhog.backends import Backend, Job, choose
from gpuhog.detection import pieces
from gpuhog.detection.model import Model
from gpuhog.detection.results import Detections
from gpuhog.detection.search import Result, Search, raising
from gpuhog.io import video
from gpuhog.io.addresses import without_secrets
from gpuhog.io.frames import Frame, open_frames
from gpuhog.io.rasters import Raster
from gpuhog.streaming import Hardware, Progress, pipeline

_PATHS = (str, os.PathLike)
_COLOUR_CHANNELS = (1, 3, 4)
_AXIS_IN_IMAGE: dict[int | None, int] = {1: 0, 3: 2}
"""For the channel axis of a batch, that of its images."""


class OpenedFile(NamedTuple):
    """A file whose size is known, and which any thread can decode."""

    frame: Frame

    @classmethod
    def opened(cls, path: str | os.PathLike[str]) -> "OpenedFile":
        name = without_secrets(os.fspath(path))
        if video.has_suffix(name):
            raise ValueError(f"{name} is a video: give `detect_many` its frames, from `gpuhog.read_frames`")
        frame = next(open_frames(name))
        if frame.number is not None:
            warnings.warn(f"{name} has several frames, and all but the first are passed over", stacklevel=3)
        return cls(frame)

    def area(self) -> int:
        return self.frame.area

    def job(self, search: Search) -> Job:
        return self._named(search.decoded)

    def detect_in_pieces(self, model: Model, team: pieces.Team) -> Detections:
        return self._named(partial(pieces.detect_in_frame, model, team=team))

    def _named(self, step: Callable[[Frame], Result]) -> Result:
        try:
            return step(self.frame)
        except ValueError as error:
            raise ValueError(f"{self.frame.source}: {error}") from error


def detect_one(
    model: Model, image: Any, channel_axis: int | None, device: str, threads: int | None, progress: Progress
) -> Detections:
    if isinstance(image, _PATHS):
        file = OpenedFile.opened(image)
        if pieces.is_in_pieces(model, file.frame):
            return file.detect_in_pieces(model, pieces.Team(Hardware.of(device, threads), progress))
        search = Search(model, choose(device, threads))
        return search.run([file.job(search)])[0]
    if raster := pieces.raster_of_array(model, image, channel_axis):
        return pieces.detect_in_pieces(model, raster, pieces.Team(Hardware.of(device, threads), progress))
    search = Search(model, choose(device, threads, image))
    return search.run([search.prepare(image, channel_axis=channel_axis)])[0]


def detect_all(
    model: Model, images: Iterable[Any], channel_axis: int | None, device: str, threads: int | None, progress: Progress
) -> Iterator[Detections]:
    """What is wrong with `images` as a whole is raised at once, and what is wrong with one of them in its turn."""
    if isinstance(images, _PATHS):
        raise ValueError(
            "this is one path, not several images: give a file to `detect`, a list of files to `detect_many`, "
            "and a folder, a pattern or a video to `gpuhog.iter_records`"
        )
    channel_axis = _AXIS_IN_IMAGE.get(channel_axis, channel_axis)
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 3 and shape[0 if channel_axis in (0, -3) else 2] in _COLOUR_CHANNELS:
        raise ValueError("this is one colour image, not several: use `detect`, or put it in a list")
    return _each_in_its_way(model, iter(images), may_reuse_buffer(images), channel_axis, device, threads, progress)


def _each_in_its_way(
    model: Model,
    images: Iterator[Any],
    copy: bool,
    channel_axis: int | None,
    device: str,
    threads: int | None,
    progress: Progress,
) -> Iterator[Detections]:
    """Ordinary images share the threads. A large one has them all, in its turn."""

    def opened(image: Any) -> Any:
        if isinstance(image, _PATHS):
            return OpenedFile.opened(image)
        return pieces.raster_of_array(model, image, channel_axis) or image

    def is_large(item: Any) -> bool:
        return pieces.is_in_pieces(model, item.frame) if isinstance(item, OpenedFile) else isinstance(item, Raster)

    for are_large, some in groupby(map(opened, images), is_large):
        if not are_large:
            yield from search_all(model, some, copy, device, threads, Search.outcomes, channel_axis)
            continue
        team = pieces.Team(Hardware.of(device, threads), progress)
        for item in some:
            is_file = isinstance(item, OpenedFile)
            yield item.detect_in_pieces(model, team) if is_file else pieces.detect_in_pieces(model, item, team)


def may_reuse_buffer(images: Iterable[Any]) -> bool:
    """Whether they may be one array that is filled again and again."""
    return not (getattr(images, "shape", ()) or isinstance(images, list | tuple))


def search_all(
    model: Model,
    images: Iterator[Any],
    copy: bool,
    device: str,
    threads: int | None,
    outcomes: Callable[[Search, list[Job]], list[Result | ValueError]],
    channel_axis: int | None = -1,
) -> Iterator[Result]:
    """Each image's outcome, in order. Images are read ahead, so they may need a `copy`."""

    def detect(batch: list[Job | OpenedFile], backend: Backend) -> list[Result | ValueError]:
        """The stream ends at a file that cannot be read, so those after it need no result."""
        search, jobs = Search(model, backend), list[Job]()
        for item in batch:
            try:
                jobs.append(item if isinstance(item, Job) else item.job(search))
            except ValueError as error:
                return [*outcomes(search, jobs), error]
        return outcomes(search, jobs)

    def items(first: Any, search: Search) -> Iterator[Job | OpenedFile]:
        for image in chain([first], images):
            if isinstance(image, OpenedFile):
                yield image
            else:
                yield search.prepare(image, copy=copy, channel_axis=channel_axis)

    for first in images:  # runs once at most: the first image tells where they all live
        hardware = Hardware.of(device, threads, first)
        stream = items(first, Search(model, hardware.backends[0]))
        for outcome in pipeline(detect, stream, lambda item: item.area(), hardware):
            yield raising(outcome)
