"""Video through PyAV, which is an extra."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuhog.errors import Size, optional
from gpuhog.io import atomic, formats
from gpuhog.io.formats import UnreadableImageError
from gpuhog.io.images.orientation import Turn
from gpuhog.io.video import conversion
from gpuhog.io.video.damage import Decoding
from gpuhog.io.video.sound import Sound

_VIDEO_NAME = re.compile(
    r".*\.(3g[2p]|asf|avi|dv|f4v|flv|h26[45]|hevc|m2ts|m[24]v|mjpe?g"
    r"|mkv|mov|mp4|mpe?g|mts|mxf|nut|ogv|ts|vob|webm|wmv|y4m)",
    re.I | re.S,
)

HOW_TO_NAME = 'videos are named one by one, or as "FOLDER/*"'

_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""WebM keeps alpha in a second layer, which FFmpeg's own decoders pass over."""

_NO_ADDRESSES = {"protocol_whitelist": "none"}

_TICKS = 10_000
"""In a second of a drawn video."""

_LONGEST_SIDE = 16_384
"""That the H.264 encoder takes. It also needs even sides."""

_LONGEST_GAP = 1 << 27
"""In ticks, nearly four hours. MP4 holds a frame's length, and its shift for reordering, in 31 bits."""


class VideoFrame(NamedTuple):
    decode: Callable[[], np.ndarray]
    size: Size
    number: int
    time: float | None
    decode_square: Callable[[], np.ndarray] | None  # if its pixels are not square
    on_device: bool


class Picture(NamedTuple):
    """A frame that has no number yet."""

    stamp: int | None  # when it is shown, in the stream's ticks
    decode: Callable[[], np.ndarray]
    size: Size
    decode_square: Callable[[], np.ndarray] | None = None
    on_device: bool = False


def has_suffix(source: str) -> bool:
    return _VIDEO_NAME.fullmatch(source) is not None


def require() -> Any:
    return optional("av", "video")


@contextmanager
def _named_faults() -> Iterator[None]:
    av = require()
    try:
        yield
    except UnreadableImageError:
        raise
    except av.FFmpegError as error:  # first, since some are also the system's errors in type, though not in cause
        raise UnreadableImageError(f"the video is damaged, or cannot be decoded ({error.strerror})") from error
    except Exception as error:  # with a damaged header, nearly any property of a stream can be missing
        cause = formats.outside_cause(error) or f"the video is damaged, or cannot be decoded ({error})"
        raise UnreadableImageError(cause) from error


@contextmanager
def _opened(source: str) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. FFmpeg gets an open file, so that no name is taken for an address."""
    with _named_faults(), Path(source).open("rb") as file:
        if not file.peek(1):
            raise UnreadableImageError("the file is empty")
        with open_container(file, options=_NO_ADDRESSES) as container:
            yield container, best_stream(container)


def open_container(source: Any, **options: Any) -> Any:
    """A title in another encoding must not stop a video. PyAV has to be told so before version 19."""
    av = require()
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(source, **options, **lenient)


def _fraction(ratio: Any) -> Fraction:
    """One of PyAV's ratios, which are not always `Fraction`s. An unknown one is 0."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def best_stream(container: Any) -> Any:
    if not container.streams.video:
        raise UnreadableImageError("the file holds no video")
    stream = container.streams.best("video") or container.streams.video[0]
    if stream.codec_context is None:
        raise UnreadableImageError("the video's codec is not supported, or its header is incomplete: save it as H.264")
    return stream


class Video:
    """An open video and its decoder, which has `threads` of its own, or with 0 as many as FFmpeg sees fit."""

    def __init__(self, container: Any, stream: Any, threads: int) -> None:
        self.container, self.stream, decoder = container, stream, _decoder(stream)
        # When FFmpeg 8 decodes several FFV1 frames at once, a damaged one can corrupt the heap and end the process.
        decoder.thread_type, decoder.thread_count = "SLICE" if decoder.name == "ffv1" else "AUTO", threads
        self.decoding, self._decoder = Decoding(container, stream, decoder, require().FFmpegError), decoder
        is_avi = container.format.name == "avi"
        # AVI has no times of its own, and FFmpeg's guesses are out of order where frames refer to later ones.
        self._fixed_rate = _fraction(stream.average_rate) if is_avi else None
        # The fourth byte of an AVI's uncompressed pixels is padding, which FFmpeg calls alpha.
        self._with_alpha = not (is_avi and decoder.name == "rawvideo" and not decoder.codec_tag.strip("\0"))
        # A container's ratio overrides the codec's. Only the codec's can change on the way, as in a broadcast.
        overrides = stream.sample_aspect_ratio != decoder.sample_aspect_ratio
        self._stated_aspect = stream.sample_aspect_ratio if overrides else None

    @property
    def aspect(self) -> Fraction:
        """Of the pixels that were decoded last: their width over their height."""
        return _fraction(self._stated_aspect or self._decoder.sample_aspect_ratio or 1)

    def pictures(self, packets: Iterator[Any]) -> Iterator[Picture]:
        return map(self.picture, self.decoding.frames(packets))

    def picture(self, frame: Any) -> Picture:
        turn, aspect = Turn.of_frame(frame), self.aspect
        decode = partial(_pixels, frame, turn, self._with_alpha)
        decode_square = None if aspect == 1 else partial(decode, aspect)
        return Picture(frame.pts, decode, turn.size(frame.height, frame.width), decode_square)

    def frame(self, picture: Picture, number: int, origin: int) -> VideoFrame:
        """`origin` is the stamp of frame 0."""
        if self._fixed_rate:
            time = round(float(number / self._fixed_rate), 6)
        elif picture.stamp is None:
            time = None
        else:
            ticks, second = self.stream.time_base.numerator, self.stream.time_base.denominator
            time = round(picture.stamp * ticks / second - origin * ticks / second, 6)
        return VideoFrame(picture.decode, picture.size, number, time, picture.decode_square, picture.on_device)


Decode = Callable[[Video, Iterator[Any]], Iterator[Picture]]
"""From some of a video's packets to their pictures, in the order in which they are shown."""


@contextmanager
def opened(source: str, threads: int = 0) -> Iterator[Video]:
    """Whatever goes wrong inside becomes an `UnreadableImageError`."""
    with _opened(source) as (container, stream):
        yield Video(container, stream, threads)


def read_frames(source: str, decode: Decode = Video.pictures) -> Iterator[VideoFrame]:
    with opened(source) as video:
        number, origin = -1, 0
        for number, picture in enumerate(decode(video, video.decoding.packets())):
            if not number:
                origin = picture.stamp or 0
            yield video.frame(picture, number, origin)
        if fault := video.decoding.fault(source):
            raise UnreadableImageError(fault)
        if number < 0:
            raise UnreadableImageError("the video has no frames")


def _decoder(stream: Any) -> Any:
    decoder, tags = stream.codec_context, {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS:
        return require().CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
    return decoder


def _pixels(*arguments: Any) -> np.ndarray:
    with _named_faults():
        return conversion.pixels(*arguments)


def _rate_aspect_and_origin(source: str) -> tuple[Fraction, Fraction, float]:
    """The aspect is that of the upright frames' pixels, and the origin is the first frame's time in seconds."""
    with opened(source, threads=1) as video:
        stream, decoding = video.stream, video.decoding
        aspect, first = _fraction(stream.sample_aspect_ratio or 1), next(decoding.frames(decoding.packets()))
        rate = _fraction(stream.average_rate or stream.guessed_rate or 25)
        return rate, 1 / aspect if Turn.of_frame(first).swap else aspect, first.time or 0


@contextmanager
def writing_like(source: str, path: Path, frame_step: int) -> Iterator[Callable[..., None]]:
    """Gives a function that appends an RGB frame, and perhaps its time, to an MP4 file.

    The file has the pace, the shape of pixels and the sound of the video `source`. All frames get the first one's size.
    """
    av, (rate, aspect, origin) = require(), _rate_aspect_and_origin(source)
    rate = min(max(rate / frame_step, Fraction(1, 1001)), Fraction(_TICKS)).limit_denominator(1001)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        Path(source).open("rb") as source_file,
        open_container(source_file, options=_NO_ADDRESSES) as original,
        atomic.writing(path) as file,
        av.open(file, "w", format="mp4") as container,
    ):
        stream = container.add_stream("h264", rate, options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.time_base, codec.sample_aspect_ratio, last = Fraction(1, _TICKS), aspect, -1
        sound = Sound(original, container, origin)

        def append(rgb: np.ndarray, time: float | None = None) -> None:
            nonlocal last
            if not codec.is_open:
                codec.height, codec.width = (min(side + side % 2, _LONGEST_SIDE) for side in rgb.shape[:2])
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            next_in_step = 0 if last < 0 else last + round(_TICKS / rate)
            stamp = next_in_step if time is None else round(time * _TICKS)
            frame.pts = last = min(max(stamp, last + 1), last + _LONGEST_GAP)
            frame.time_base = codec.time_base
            container.mux(stream.encode(frame))
            sound.copy_until(last / _TICKS)

        yield append
        container.mux(stream.encode())
        sound.finish(last / _TICKS + 1 / rate)
