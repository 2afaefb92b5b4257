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
    except (OSError, ValueError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def read_frames(source: str) -> Iterator[tuple[Callable[[], np.ndarray], Size, int, float | None]]:
    """For each frame: a function that gives its upright RGB pixels, their size, its number and its time."""
    with _opened(source) as (container, stream):
        stream.codec_context.thread_type, reading, number = "AUTO", _Reading(container, stream), -1
        for number, frame in enumerate(reading.frames()):
            # AVI has no times of its own, and FFmpeg's guesses are out of order where frames refer to later ones.
            time = float(number / stream.average_rate) if container.format.name == "avi" else frame.time
            if not number:
                start = time or 0
            turn = _turn(frame)
            size = (frame.width, frame.height) if turn[0] else (frame.height, frame.width)
            yield partial(_pixels, frame, *turn), size, number, None if time is None else round(time - start, 6)
        if fault := reading.fault() or (number < 0 and "the video has no frames"):
            raise UnreadableImageError(fault)


class _Reading:
    """Decodes past damaged packets, and then says whether anything was missing."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.container, self.stream = container, stream
        self.packets, self.damaged, self.end = 0, 0, 0.0

    def frames(self) -> Iterator[Any]:
        for packet in self.container.demux(self.stream):
            self.packets += packet.size > 0
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                self.end = max(self.end, float((stamp + (packet.duration or 0)) * packet.time_base))
            try:
                yield from packet.decode()
            except require().InvalidDataError:
                self.damaged += 1

    def fault(self) -> str | None:
        stream, kind, length = self.stream, self.container.format.name, 0.0
        if kind == "avi":  # where FFmpeg's duration is only an estimate from the file's size
            length = float(stream.frames * stream.time_base)
        elif "mp4" in kind and self.packets < stream.frames:
            length = float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base)
        elif clock := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):  # Matroska
            length = float(np.array(clock.groups(), float) @ (3600, 60, 1))
        if length > self.end + 1 / (stream.average_rate or 1) + 0.3:
            return f"the video is cut short: it ends at {self.end:.1f} s of {length:.1f} s"
        return f"damaged frames were passed over: {self.damaged}" if self.damaged else None


def _turn(frame: Any) -> tuple[bool, int, int]:
    """From the display matrix: whether to swap the axes, and then the directions of rows and columns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    (a, b), (c, d) = np.eye(2) if matrix is None else np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]
    swap = bool(abs(b) > abs(a))
    return swap, -1 if (b if swap else d) < 0 else 1, -1 if (c if swap else a) < 0 else 1


def _pixels(frame: Any, swap: bool, down: int, across: int) -> np.ndarray:
    # PyAV would keep a pool for each of our threads, and a forked child would wait for those pools for ever.
    pixels = frame.to_ndarray(format="rgb24", threads=1)
    return (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across]


def frame_rate(source: str) -> Fraction:
    with _opened(source) as (_, stream):
        return Fraction(stream.average_rate or stream.guessed_rate or 25)


@contextmanager
def writing(path: Path, rate: Fraction) -> Iterator[Callable[..., None]]:
    """Gives a function that appends an RGB frame, and perhaps its time, to an MP4 file. All get the first's size."""
    av = require()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.writing(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate.limit_denominator(1001), options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.time_base, last = Fraction(1, 10_000), -1

        def append(rgb: np.ndarray, time: float | None = None) -> None:
            nonlocal last
            if not codec.is_open:
                codec.height, codec.width = (side + side % 2 for side in rgb.shape[:2])  # H.264 needs even sides
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            stamp = (last >= 0) * (last + round(10_000 / rate)) if time is None else round(time * 10_000)
            frame.pts = last = max(stamp, last + 1)
            frame.time_base = codec.time_base
            container.mux(stream.encode(frame))

        yield append
        container.mux(stream.encode())
