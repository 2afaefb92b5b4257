"""A long video in parts that start at keyframes, so that each can have a decoder of its own.

Parts are planned from the packets alone, on the guess that each gives one frame. Reading a part checks that guess.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.io.formats import UnreadableImageError
from gpuhog.io.video.files import Decode, Video, VideoFrame, opened

OVERLAP = 4
"""A part runs on for so many frames into the next, for the two to be compared. That reaches past the keyframe and the
usual three B-frames, to a frame that could refer to earlier ones."""

_FEWEST_FRAMES = 120
"""Opening the file again, seeking and the overlap cost about as much as decoding ten frames."""

_MOST_FRAMES = 2000
"""A part's results wait in memory until all are there."""

_SEEK_WITHOUT_INDEX = ("mpegts", "mpeg")
"""FFmpeg bisects these. In other files it would read from the start for every seek past the index."""


class Keyframe(NamedTuple):
    stamp: int
    size: int  # of its packet
    seek_to: int


class VideoPart(NamedTuple):
    first: int  # the number of its first frame
    stop: int  # and of the next part's
    stamps: list[int]  # of its frames and of the overlap, in the order in which they are shown
    origin: int  # the stamp of the video's frame 0
    key: Keyframe | None  # None at the video's start

    @property
    def is_last(self) -> bool:
        return len(self.stamps) == self.stop - self.first


@dataclass
class _Run:
    """The stamps of the packets from one cut to the next."""

    key: Keyframe | None
    leading: list[int] = field(default_factory=list)  # shown before the keyframe, in an open GOP
    rest: list[int] = field(default_factory=list)


def plan(path: str, fewest: int) -> Iterator[VideoPart] | None:
    """The parts, found as they are asked for. They end early where the file is damaged or has too few keyframes.

    None if there are not `fewest`, which is 2 or more, or if the first two do not begin as planned.
    """
    if not Path(path).is_file():  # a pipe can be read only once
        return None
    parts = _parts(path, fewest)
    head = list(islice(parts, fewest))
    if len(head) < fewest:
        return None
    try:
        for part in head[:2]:
            list(islice(read(path, part), OVERLAP))
    except UnreadableImageError:
        return None
    return chain(head, parts)


def read(path: str, part: VideoPart, decode: Decode = Video.pictures) -> Iterator[VideoFrame]:
    """The part's frames and the overlap. If it raises, as it does at any surprise, none of them can be trusted."""
    with opened(path, threads=1) as video:
        if key := part.key:
            video.container.seek(key.seek_to, stream=video.stream)
            packets = dropwhile(lambda packet: (packet.pts, packet.size) != key[:2], video.decoding.packets())
            pictures: Iterator[Any] = dropwhile(lambda each: each.stamp < key.stamp, decode(video, packets))
        else:
            pictures = decode(video, video.decoding.packets())
        aspects = set()  # a decoder reports a new one some frames early, by a number that depends on its threads
        for number, stamp in enumerate(part.stamps, part.first):
            picture = next(pictures, None)
            aspects.add(video.aspect)
            if picture is None or picture.stamp != stamp or video.decoding.met_damage or len(aspects) > 1:
                raise UnreadableImageError(f"frame {number} is not as planned")
            yield video.frame(picture, number, part.origin)
        if part.is_last and (next(pictures, None) or video.decoding.met_damage):
            raise UnreadableImageError("the video does not end as planned")


def _parts(path: str, fewest: int) -> Iterator[VideoPart]:
    with suppress(UnreadableImageError), opened(path, threads=1) as video:
        if 0 < video.stream.frames <= (fewest - 1) * _FEWEST_FRAMES:
            return
        first, origin = 0, 0
        for run, following in pairwise(chain(_runs(video, path), [_Run(None)])):
            stamps = sorted(run.rest + following.leading)
            origin = origin if first else stamps[0]
            yield VideoPart(first, first + len(stamps), stamps + sorted(following.rest)[:OVERLAP], origin, run.key)
            first += len(stamps)


def _runs(video: Video, path: str) -> Iterator[_Run]:
    run, reach = _Run(None), _seekable_until(path)
    for packet in video.decoding.packets():
        if not packet.size or packet.is_discard:  # the end, or a frame that an edit list hides
            continue
        if packet.pts is None or packet.is_corrupt or len(run.rest) + len(run.leading) > _MOST_FRAMES:
            raise UnreadableImageError("the rest needs one decoder")
        if packet.is_keyframe and len(run.rest) >= _FEWEST_FRAMES:
            seek_to = packet.pts if packet.dts is None else min(packet.pts, packet.dts)
            if seek_to <= reach:
                yield run
                run = _Run(Keyframe(packet.pts, packet.size, seek_to))
        is_leading = run.key and packet.pts < run.key.stamp
        (run.leading if is_leading else run.rest).append(packet.pts)
    if fault := video.decoding.fault(path):
        raise UnreadableImageError(fault)
    yield run


def _seekable_until(path: str) -> float:
    """The last stamp that a seek finds quickly."""
    with opened(path, threads=1) as video:
        if video.container.format.name in _SEEK_WITHOUT_INDEX:
            return float("inf")
        video.container.seek(0, stream=video.stream)  # Matroska's index is read only now
        return video.stream.index_entries[-1].timestamp
