"""A video's sound, for its drawn copy. It is encoded again as AAC, since MP4's players take few other codecs."""

import logging
import math
from fractions import Fraction
from typing import Any

from gpuhog.errors import optional

_log = logging.getLogger(__name__)

_USUAL_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
_LAYOUTS = {1: "mono", 6: "5.1", 8: "7.1"}
"""By the number of channels. Any other number is mixed to stereo."""

_BITS_PER_SAMPLE = 2
"""96 kbit/s for each channel at 48 kHz."""

_SLACK, _LONGEST_GAP = 0.03, 3600
"""In seconds. A smaller gap is the rounding of a container's times, and a larger one is damage."""


class Sound:
    """Copies all the tracks of one open container to another, in step with the pictures."""

    def __init__(self, source: Any, target: Any, origin: float) -> None:
        """`origin` is the time of the source's first picture, in seconds."""
        self._source, self._origin, self._has_warned = source, origin, False
        known = [stream for stream in source.streams.audio if stream.codec_context and stream.codec_context.sample_rate]
        if len(known) < len(source.streams.audio):
            self._warn()
        self._tracks = {stream.index: _Track(stream, target) for stream in known}
        self._packets = source.demux(known) if known else iter(())
        self._reached = -math.inf

    def copy_until(self, seconds: float) -> None:
        """What cannot be decoded is left out, and what follows keeps its time."""
        while self._reached < seconds and (frames := self._next_frames()) is not None:
            for track, frame in frames:
                start = track.end if frame.time is None else frame.time - self._origin
                track.append(frame, start)
                self._reached = start

    def finish(self, seconds: float) -> None:
        self.copy_until(seconds)
        for track in self._tracks.values():
            track.flush()

    def _next_frames(self) -> list[tuple["_Track", Any]] | None:
        try:
            packet = next(self._packets, None)
            return None if packet is None else [(self._tracks[packet.stream.index], each) for each in packet.decode()]
        except Exception:  # decoders raise nearly every type on damaged data
            self._warn()
            return []

    def _warn(self) -> None:
        if not self._has_warned:
            _log.warning("Some of the sound of %s cannot be decoded, and its drawn copy lacks that.", self._source.name)
        self._has_warned = True


class _Track:
    def __init__(self, source: Any, target: Any) -> None:
        given = source.codec_context
        rate = given.sample_rate if given.sample_rate in _USUAL_RATES else 48000
        layout = _LAYOUTS.get(given.channels, "stereo")
        self._target, self._stream = target, target.add_stream("aac", rate, layout=layout)
        self._encoder = self._stream.codec_context
        self._encoder.bit_rate = _BITS_PER_SAMPLE * rate * self._encoder.layout.nb_channels
        self._stream.metadata["language"] = source.language or "und"
        self._form: Any = None
        self._resampler: Any = None
        self._samples = 0

    @property
    def end(self) -> float:
        return self._samples / self._encoder.sample_rate

    def append(self, frame: Any, start: float) -> None:
        """A frame that lies before the end of the track is dropped, and a gap before one stays a gap."""
        encoder = self._encoder
        if start < self.end - _SLACK:
            return
        if _SLACK < start - self.end < _LONGEST_GAP:
            self._samples = round(start * encoder.sample_rate)
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if form != self._form:  # a broadcast's can change
            self._form = form
            self._resampler = optional("av", "video").AudioResampler(
                encoder.format, encoder.layout, encoder.sample_rate
            )
        frame.pts = None
        for converted in self._resampler.resample(frame):
            converted.pts, converted.time_base = self._samples, Fraction(1, encoder.sample_rate)
            self._samples += converted.samples
            self._target.mux(self._stream.encode(converted))

    def flush(self) -> None:
        self._target.mux(self._stream.encode())
