"""Decoding a video past damaged packets, and then saying whether anything was missing."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.io import formats

_SLACK_SECONDS = 0.3
"""A stated length may include a little sound after the last frame, or frames that an edit list hides."""

_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF
_MATROSKA_SEGMENT = re.compile(rb"\x1a\x45\xdf\xa3.{0,100}?\x18\x53\x80\x67\x01(?!\xff)(.{7})", re.S)
"""The header, the segment's tag, and its size in the eight bytes that writers leave for it, unless that is unknown."""


class Decoding:
    def __init__(self, container: Any, stream: Any, decoder: Any, errors: type[Exception]) -> None:
        self._container, self._stream, self._decoder, self._errors = container, stream, decoder, errors
        self._packets, self._end = 0, 0.0
        self._refused, self._patched = 0, 0

    @property
    def met_damage(self) -> bool:
        return bool(self._refused or self._patched)

    def packets(self) -> Iterator[Any]:
        """From where the file stands. The last is empty, and draws the frames that a decoder still holds."""
        for packet in self._container.demux(self._stream):
            self._packets += packet.size > 0
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                self._end = max(self._end, float((stamp + (packet.duration or 0)) * packet.time_base))
            yield packet

    def frames(self, packets: Iterable[Any]) -> Iterator[Any]:
        for packet in packets:
            try:
                frames = self._decoder.decode(packet)
            except self._errors:
                self._refused += 1
                continue
            self._patched += max(packet.is_corrupt, sum(frame.is_corrupt for frame in frames))
            yield from frames

    def fault(self, source: str) -> str | None:
        """Once all packets are out."""
        length, file_bytes = self._stated_seconds(), Path(source).stat().st_size
        if length > self._end + 1 / (self._stream.average_rate or 1) + _SLACK_SECONDS:
            return f"the video is cut short: it ends at {self._end:.1f} s of {length:.1f} s"
        if (stated := self._stated_bytes(formats.head(source))) > file_bytes:
            return f"the video is cut short: it has {file_bytes:,} bytes of {stated:,}"
        if self._refused:
            return f"damaged frames were passed over: {self._refused}"
        return f"damaged frames were patched up by the decoder: {self._patched}" if self._patched else None

    def _stated_seconds(self) -> float:
        stream, kind = self._stream, self._container.format.name
        if kind == "avi":  # where FFmpeg's duration is only an estimate from the file's size
            return float(stream.frames * stream.time_base)
        if "mp4" in kind and self._packets < stream.frames:
            return float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base)
        if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska
            return float(np.array(clock.groups(), float) @ (3600, 60, 1))
        return 0

    def _stated_bytes(self, head: bytes) -> int:
        """This shows the loss of a frame or two, which the length in seconds cannot."""
        if head.startswith(b"RIFF") and (size := int.from_bytes(head[4:8], "little")) != _UNKNOWN_RIFF_SIZE:
            return 8 + size
        if segment := _MATROSKA_SEGMENT.match(head):
            return segment.end() + int.from_bytes(segment[1])
        if "mp4" in self._container.format.name and len(entries := self._stream.index_entries):
            return entries[-1].pos + entries[-1].size
        return 0
