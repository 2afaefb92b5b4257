"""A video's packets handed to a GPU's decoder. PyAV still reads the file, and decodes all that the GPU cannot."""

import heapq
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, tee
from typing import Any, NamedTuple

import numpy as np

from gpuhog.io import video
from gpuhog.io.formats import UnreadableImageError
from gpuhog.io.images.orientation import Turn
from gpuhog.io.video.files import Picture, Video, VideoFrame

_FILTERS = {"h264": "h264_mp4toannexb,dump_extra", "hevc": "hevc_mp4toannexb", "vp9": "null", "av1": "null"}
"""The codecs that a GPU is given, and FFmpeg's filters that put their packets in the form that it takes."""

_FULL_RANGE = 2
"""FFmpeg's number for it. Not all of NVIDIA's conversions to RGB heed it."""

_MOST_DIFFERENCE = 4
"""In levels, on average, between the GPU's first frame and PyAV's. They round and enlarge colours differently."""


class Decoder(NamedTuple):
    """`frames` takes FFmpeg's name of a codec and stamped packets, and gives stamped RGB arrays on the device."""

    frames: Callable[[str, Iterable[tuple[int, Any]]], Iterator[tuple[int, Any]]]
    to_host: Callable[[Any], np.ndarray]


def read_frames(source: str, gpu: Decoder) -> Iterator[VideoFrame]:
    """At any fault PyAV takes over where the GPU left off, and says what is wrong if the file is to blame."""
    done = 0
    with suppress(UnreadableImageError):
        for frame in video.read_frames(source, partial(pictures, gpu)):
            yield frame
            done += 1
        return
    yield from islice(video.read_frames(source), done, None)


def pictures(gpu: Decoder, opened: Video, packets: Iterator[Any]) -> Iterator[Picture]:
    """Both decode the first frame. The GPU goes on if they agree, and otherwise PyAV."""
    for_cpu, for_gpu = tee(packets)
    on_cpu = opened.decoding.frames(for_cpu)
    if (first := next(on_cpu, None)) is None:
        return
    on_gpu = _decoded(gpu, opened, for_gpu, first)
    del for_cpu, for_gpu  # or they would keep every packet
    head = next(on_gpu, None) if _suits_a_gpu(opened, first) else None
    if head and _difference(gpu.to_host(head.decode()), opened.picture(first).decode()) <= _MOST_DIFFERENCE:
        del on_cpu
        yield from chain([head], on_gpu)
    else:
        on_gpu.close()
        yield from map(opened.picture, chain([first], on_cpu))


def _suits_a_gpu(opened: Video, frame: Any) -> bool:
    """A GPU's decoder gives RGB of 8 bits with no alpha, and would merge the fields of an interlaced frame."""
    is_ordinary = frame.format.name == "yuv420p" and frame.color_range != _FULL_RANGE and not frame.interlaced_frame
    return is_ordinary and _codec(opened) in _FILTERS and opened.aspect == 1 and frame.pts is not None


def _codec(opened: Video) -> str:
    return opened.stream.codec_context.codec.canonical_name


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(np.subtract(first, second, dtype=np.int16)).mean())


def _decoded(gpu: Decoder, opened: Video, packets: Iterator[Any], first: Any) -> Generator[Picture, None, None]:
    """Each packet must give one frame, in the order of the stamps. If not even the first does, nothing comes."""
    av, turn, shape = video.require(), Turn.of_frame(first), (first.height, first.width, 3)
    awaited: list[int] = []  # a heap of stamps
    hidden: set[int] = set()

    def stamped() -> Iterator[tuple[int, Any]]:
        bitstream = av.BitStreamFilterContext(_FILTERS[_codec(opened)], opened.stream)
        for number, packet in enumerate(each for each in packets if each.size):
            if packet.pts is None or packet.is_corrupt:
                raise UnreadableImageError("a packet is damaged")
            if packet.is_discard or packet.pts < first.pts:  # behind an edit list, or of the GOP before a seek
                hidden.add(packet.pts)
            else:
                heapq.heappush(awaited, packet.pts)
            copy = av.Packet(packet.size)  # the filter empties its packet, which PyAV may yet need
            copy.update(packet)
            copy.is_keyframe = number == 0  # for dump_extra: an open GOP of H.264 may start with no parameter sets
            yield from ((packet.pts, filtered) for filtered in bitstream.filter(copy))

    has_begun = False
    try:
        for stamp, rgb in gpu.frames(_codec(opened), stamped()):
            if stamp in hidden:
                continue
            if not awaited or stamp != heapq.heappop(awaited) or rgb.shape != shape:
                raise UnreadableImageError("the GPU's frames are not those of the packets")
            has_begun = True
            yield Picture(stamp, partial(turn.upright, rgb), turn.size(*shape[:2]), on_device=True)
        if awaited:
            raise UnreadableImageError("the GPU left frames out")
    except (UnreadableImageError, av.FFmpegError):
        if has_begun:
            raise
