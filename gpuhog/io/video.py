"""Video through PyAV, which is an extra."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.errors import Size, optional
from gpuhog.io import atomic
from gpuhog.io.images import UnreadableImageError

_VIDEO_NAME = re.compile(
    r".*\.(3gp|avi|flv|h26[45]|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|mts|ogv|ts|webm|wmv)", re.I | re.S
)


def has_suffix(source: str) -> bool:
    return _VIDEO_NAME.fullmatch(source) is not None


def require() -> Any:
    return optional("av", "video")


@contextmanager
def _opened(source: str) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. FFmpeg gets an open file, so that no name is taken for an address."""
    av = require()
    try:
        with Path(source).open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise UnreadableImageError("the file holds no video")
            yield container, container.streams.best("video")
    except av.FFmpegError as error:
        raise UnreadableImageError(f"the video is damaged, or cannot be decoded ({error.strerror})") from error
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


def read_frames(source: str) -> Iterator[tuple[Callable[[], np.ndarray], Size, int, float | None]]:
    """For each frame: a function that gives its upright RGB pixels, their size, its number and its time."""
    with _opened(source) as (container, stream):
        stream.thread_type, number, end = "AUTO", 0, 0.0
        for frame in container.decode(stream):
            if not number:
                start = frame.time or 0
            turns = round(frame.rotation / 90) % 4
            size = (frame.width, frame.height) if turns % 2 else (frame.height, frame.width)
            time = None if frame.time is None else round(frame.time - start, 6)
            yield partial(_pixels, frame, turns), size, number, time
            number, end = number + 1, max(end, time or 0)
        if not number:
            raise UnreadableImageError("the video has no frames")
        if (length := _stated_length(container, stream)) > end + 2 / (stream.average_rate or 1) + 0.5 and end:
            raise UnreadableImageError(f"the video is cut short: it ends at {end:.1f} s of {length:.1f} s")


def _stated_length(container: Any, stream: Any) -> float:
    """In seconds, or 0 if the file does not say."""
    if container.format.name == "avi":  # where FFmpeg's duration is only an estimate from the file's size
        return float(stream.frames * stream.time_base)
    if clock := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):  # Matroska
        return float(np.array(clock.groups(), float) @ (3600, 60, 1) - (stream.start_time or 0) * stream.time_base)
    return float((stream.duration or 0) * stream.time_base) if stream.average_rate == stream.base_rate else 0


def _pixels(frame: Any, turns: int) -> np.ndarray:
    return np.rot90(frame.to_ndarray(format="rgb24"), turns)


def frame_rate(source: str) -> Fraction:
    with _opened(source) as (_, stream):
        return Fraction(stream.average_rate or stream.guessed_rate or 25)


@contextmanager
def writing(path: Path, rate: Fraction) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that appends an RGB frame to an MP4 file. All frames get the first one's size."""
    av = require()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.writing(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate.limit_denominator(1001), options={"preset": "veryfast"})

        def append(rgb: np.ndarray) -> None:
            if not stream.codec_context.is_open:
                stream.height, stream.width = (side + side % 2 for side in rgb.shape[:2])  # H.264 needs even sides
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))

        yield append
        container.mux(stream.encode())
