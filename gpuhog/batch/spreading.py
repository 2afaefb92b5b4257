"""Spreading files over threads, and a long video's parts over decoders, with the outcomes that one decoder gives."""

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, groupby
from typing import NamedTuple

import numpy as np

from gpuhog import stopping
from gpuhog.backends import Backend, nvdec, shared
from gpuhog.batch.files import Outcome, Reading, SourceFile, all_frames
from gpuhog.io import video
from gpuhog.io.formats import UnreadableImageError
from gpuhog.io.frames import Frame, located
from gpuhog.io.video import gpu_decoding, splitting
from gpuhog.io.video.splitting import OVERLAP, VideoPart
from gpuhog.streaming import Hardware, ordered_map

Work = Callable[[Iterable[Frame], Hardware], Iterator[Outcome]]

_PARTS_PER_THREAD = 2
"""With fewer, too many threads would idle at the end, and one decoder with FFmpeg's own threads does better."""


class PartDone(NamedTuple):
    outcomes: list[Outcome]
    head: list[int]  # the checksums of its first frames
    overlap: list[int]  # and of the next part's first frames, as its own decoder gave them


@dataclass(frozen=True)
class FileWork:
    """Some work on the frames of files, whose relative names are taken from `folder`."""

    work: Work
    reading: Reading
    folder: str = ""

    def spread(self, sources: Iterable[SourceFile], hardware: Hardware) -> Iterator[Outcome]:
        """For work so light that one decoder could not keep up with it."""

        def planned(source: SourceFile) -> tuple[SourceFile, Iterator[VideoPart] | None]:
            may_split = hardware.threads > 1 and video.has_suffix(source.name)
            fewest = _PARTS_PER_THREAD * hardware.threads
            return source, splitting.plan(located(source.name, self.folder), fewest) if may_split else None

        for parts, group in groupby(map(planned, sources), key=lambda pair: pair[1]):
            some = (source for source, _ in group)
            yield from self._in_parts(next(some), parts, hardware) if parts else self.whole(some, hardware)

    def whole(self, sources: Iterable[SourceFile], hardware: Hardware) -> Iterator[Outcome]:
        """With one decoder for each video."""
        if not (gpu := self._video_decoder(hardware.backends[0])):
            yield from self.work(all_frames(sources, self.reading.frame_step, hardware.threads, self.folder), hardware)
            return
        for are_videos, some in groupby(sources, key=lambda source: video.has_suffix(source.name)):
            frames = all_frames(some, self.reading.frame_step, hardware.threads, self.folder, gpu)
            # Frames stay on the GPU that decoded them.
            yield from self.work(frames, hardware._replace(backends=hardware.backends[:1]) if are_videos else hardware)

    def part(self, source: SourceFile, part: VideoPart, hardware: Hardware) -> PartDone | None:
        """None if it cannot be trusted. Frames that a resumed job has done are still decoded, to find any damage."""
        backend, head, overlap = hardware.backends[0], list[int](), list[int]()
        gpu = self._video_decoder(backend)
        decode = partial(gpu_decoding.pictures, gpu) if gpu else video.Video.pictures

        def wanted() -> Iterator[Frame]:
            for decoded in splitting.read(located(source.name, self.folder), part, decode):
                stopping.check()
                frame, number = Frame(source.name, *decoded), decoded.number
                if number >= part.stop:
                    overlap.append(_checksum(frame, backend))
                    continue
                if number < part.first + OVERLAP and part.key:
                    head.append(_checksum(frame, backend))
                if number >= source.first_frame and number % self.reading.frame_step == 0:
                    yield frame

        try:
            return PartDone(list(self.work(wanted(), hardware)), head, overlap)
        except UnreadableImageError:
            return None

    def _in_parts(self, source: SourceFile, parts: Iterator[VideoPart], hardware: Hardware) -> Iterator[Outcome]:
        """Each thread takes a part all the way, so that only results wait for their turn, and no pixels."""
        shares = cycle(Hardware([shared(backend, hardware.threads)], 1) for backend in hardware.backends)

        def run(task: tuple[VideoPart, Hardware]) -> tuple[VideoPart, PartDone | None]:
            part, share = task
            return part, self.part(source, part, share)

        tasks = zip(parts, shares, strict=False)
        if rest := (yield from joined(source, ordered_map(run, tasks, hardware.threads))):
            yield from self.whole([rest], hardware)

    def _video_decoder(self, backend: Backend) -> gpu_decoding.Decoder | None:
        return nvdec.decoder(backend) if self.reading.gpu_decode else None


def joined(
    source: SourceFile, parts: Iterable[tuple[VideoPart, PartDone | None]]
) -> Generator[Outcome, None, SourceFile | None]:
    """The outcomes, while each part begins with the pixels that the one before ran into. Returns what is left."""
    reached, overlap = 0, list[int]()
    for part, done in parts:
        if done is None or done.head != overlap:
            break
        yield from done.outcomes
        if part.is_last:
            return None
        reached, overlap = part.stop, done.overlap
    return SourceFile(source.name, max(reached, source.first_frame))


def _checksum(frame: Frame, backend: Backend) -> int:
    return zlib.crc32(np.ascontiguousarray(backend.device.to_host(frame.square_pixels())).data)
