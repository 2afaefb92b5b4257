"""A video that is decoded in parts must give just what one decoder gives."""

import zlib
from pathlib import Path

import av
import numpy as np
import pytest

import gpuhog
from gpuhog.batch.files import Outcome, Reading, SourceFile
from gpuhog.batch.spreading import FileWork
from gpuhog.io.video import splitting
from gpuhog.streaming import Hardware
from tests.films import KINDS, X264, write_film
from tests.support import random_detector, run_cli


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(splitting, "_FEWEST_FRAMES", 6)


@pytest.fixture
def whole(monkeypatch):
    """The sources that one decoder was given."""
    given, whole = [], FileWork.whole

    def noting(work, sources, hardware):
        given.extend(sources := list(sources))
        return whole(work, sources, hardware)

    monkeypatch.setattr(FileWork, "whole", noting)
    return given


def checksums(frames, hardware):
    for frame in frames:
        try:
            yield Outcome(frame.place() | {"pixels": zlib.crc32(frame.square_pixels().tobytes())}, {})
        except ValueError as error:
            yield Outcome(frame.place() | {"error": str(error)}, {})


def left_to_one_decoder(whole, name, step=1, start=0):
    """The frame from which it was, if any."""
    work, hardware = FileWork(checksums, Reading(step)), Hardware.of("numpy", 2)
    expected = list(work.whole([SourceFile(name, start)], hardware))
    whole.clear()
    assert list(work.spread([SourceFile(name, start)], hardware)) == expected != []
    return whole[0].first_frame if whole else None


@pytest.mark.parametrize("name", KINDS)
def test_parts_give_the_frames_of_one_decoder(whole, name):
    write_film(name, *KINDS[name])
    for step, start in [(1, 0), (3, 0), (4, 21), (25, 0)]:
        assert left_to_one_decoder(whole, name, step, start) is None


@pytest.mark.parametrize(
    "options",
    [
        {"start": -7},
        {"start": 900},
        {"rotation": 90},
        {"sample_aspect_ratio": 2},
        {"pix_fmt": "yuv420p10le"},
        {"count": 41},
        {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    ],
    ids=str,
)
def test_trimmed_turned_deep_and_fragmented_videos_are_split_too(whole, options):
    assert left_to_one_decoder(whole, write_film("a.mp4", **options)) is None


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("no-stamps.h264", {}),
        ("guessed-stamps.avi", {}),
        ("no-index.mkv", {"muxing": {"live": "1"}, "count": 200}),
        ("one-keyframe.mp4", {"options": {"g": "99"}}),
        ("intra-refresh.mp4", {"options": {"x264-params": f"{X264}:intra-refresh=1:bframes=0"}}),
    ],
)
def test_what_cannot_be_trusted_gets_one_decoder(whole, name, options):
    assert left_to_one_decoder(whole, write_film(name, **options)) == 0


def test_a_false_keyframe_is_found_by_its_pixels(whole):
    write_film("true.avi", "msmpeg4", {"g": "10"})  # for which FFmpeg believes the container
    with av.open("true.avi") as true, av.open("false.avi", "w") as false:
        stream = false.add_stream_from_template(true.streams[0])
        for packet in [each for each in true.demux() if each.size]:
            packet.stream, packet.is_keyframe = stream, packet.is_keyframe or packet.pts == 27
            false.mux(packet)
    assert left_to_one_decoder(whole, "false.avi") == 27
    [part] = [part for part in splitting.plan("false.avi", 2) if part.first == 27]
    assert len(list(splitting.read("false.avi", part))) == len(part.stamps)  # the decoder itself saw no fault


@pytest.mark.parametrize("name", ["b-frames.ts", "open-gop.mkv", "mpeg4.avi"])
def test_damage_gives_the_same_records(whole, name):
    content = Path(write_film(name, *KINDS[name], count=90)).read_bytes()
    Path(name).write_bytes(content[: len(content) * 9 // 10])
    left_to_one_decoder(whole, name)
    Path(name).write_bytes(content * 2 if name.endswith(".ts") else content)  # two recordings, joined
    left_to_one_decoder(whole, name)


def test_damage_before_the_place_of_resuming_is_still_reported(whole):
    with av.open(write_film("a.mp4", count=90)) as container:
        place = [packet.pos for packet in container.demux()][35]
    content = bytearray(Path("a.mp4").read_bytes())
    content[place : place + 4] = b"\xff" * 4  # the length of its first unit
    Path("a.mp4").write_bytes(content)
    assert left_to_one_decoder(whole, "a.mp4", start=70) == 70


def test_every_command_splits_a_video(whole):
    inputs = [write_film("a.mp4"), write_film("short.mp4", count=3), "missing.mp4", "a.mp4", "a.mp4"]
    detector = random_detector(gpuhog.HOG.dalal_triggs((32, 32)), device="cpu", threshold=-9)
    results = []
    for threads in (1, 2):
        whole.clear()
        options = "--threads", threads, "--device", "cpu", "--overwrite"
        run_cli("features", *inputs, "-o", "f.npy", "--size", "32x32", *options, status=3)
        run_cli("index", *inputs, "-o", "i", *options, status=3)
        records = list(gpuhog.iter_records(inputs, detector, threads=threads, frame_step=16))
        index = gpuhog.Index.load("i")
        results.append([records, np.load("f.npy").tobytes(), index.sources, index.vectors().tobytes()])
    assert results[0] == results[1]
    assert {Path(source.name).name for source in whole} == {"short.mp4", "missing.mp4"}
