"""Cut and altered copies of every kind of file that gpuhog reads. GPUHOG_MUTATIONS sets how many of each."""

import json
import os
import random
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

import gpuhog
from gpuhog import HOG, Detector, Index
from gpuhog.io import video
from gpuhog.io.inputs import parse_list
from gpuhog.io.results import records
from tests.paths import STORED
from tests.support import assert_close, photo, random_detector, run_cli, write_video

COUNT = int(os.environ.get("GPUHOG_MUTATIONS", 40))
RGB = photo(size=(32, 48))
DEEP = RGB.astype(np.uint16) * 16
FRAMES = [np.roll(RGB, n, 1) for n in range(4)]
TINY = random_detector(HOG.dalal_triggs(16), scale_step=2, threshold=-1, device="cpu", threads=1)

JSON_VALUE = re.compile(rb'"[^"]*"|-?\d[\d.e]*|\[[^\[\]]*\]|true|false|null')
ODD_VALUES = [None, True, 0, -1, 1.5, 10**400, 1e300, np.nan, "", "x", "\0", [], [[]], [None], ["x"], {}, {"a": 1}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mutations(content, count=COUNT, typed=False):
    """With `typed`, half of them put another JSON value in the place of one."""
    dice, values = random.Random(0), list(JSON_VALUE.finditer(content)) if typed else []
    for _ in range(count):
        # Headers lie at either end, and decide the most.
        near_an_end = dice.randrange(min(len(content), 400))
        start = dice.choice([dice.randrange(len(content)), near_an_end, len(content) - 1 - near_an_end])
        length = dice.choice([1, 1, 2, 4, 64])
        end, new = dice.choice(
            [
                (len(content), b""),
                (start + length, b""),
                (start, dice.randbytes(length)),
                (start + length, dice.randbytes(length)),
                (start + length, bytes(length)),
                (start + length, b"\xff" * length),
                (start + 1, bytes([content[start] ^ 1 << dice.randrange(8)])),
            ]
        )
        if typed and dice.random() < 0.5:
            (start, end), new = dice.choice(values).span(), json.dumps(dice.choice(ODD_VALUES)).encode()
        yield content[:start] + new + content[end:]


def by_pillow(mode="RGB", **options):
    first, *rest = (Image.fromarray(frame).convert(mode) for frame in FRAMES)
    return lambda name: first.save(name, **options, **{"append_images": rest} if "save_all" in options else {})


def as_video(codec, pix_fmt="yuv420p", frames=FRAMES, **options):
    return lambda name: write_video(name, frames, 25, codec, stream_settings={"pix_fmt": pix_fmt}, **options)


def encoded(encode, pixels=DEEP):
    return lambda name: Path(name).write_bytes(encode(pixels))


MEDIA = {
    "a.jpg": by_pillow(exif=b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"),
    "progressive.jpg": by_pillow("CMYK", progressive=True),
    "a.mpo": by_pillow(save_all=True),
    "a.png": by_pillow("P", transparency=3),
    "moving.png": by_pillow(save_all=True),
    "deep.png": encoded(imagecodecs.png_encode),
    "a.gif": by_pillow(save_all=True),
    "a.bmp": by_pillow(),
    "a.webp": by_pillow("RGBA"),
    "moving.webp": by_pillow(save_all=True),
    "a.avif": by_pillow(speed=10),
    "deep.avif": encoded(lambda pixels: imagecodecs.avif_encode(pixels, bitspersample=12, speed=10)),
    "a.heic": lambda name: pillow_heif.from_pillow(Image.fromarray(RGB)).save(name),
    "a.jp2": by_pillow(),
    "deep.jp2": encoded(imagecodecs.jpeg2k_encode),
    "a.ppm": by_pillow(),
    "deep.ppm": encoded(lambda pixels: b"P6 48 32 65535 " + pixels.astype(">u2").tobytes()),
    "a.tif": by_pillow(compression="tiff_lzw", save_all=True),
    "deep.tif": lambda name: tifffile.imwrite(name, np.stack([DEEP] * 2), compression="zlib", tile=(16, 16)),
    "imagej.tif": lambda name: tifffile.imwrite(name, np.stack([DEEP[..., 0]] * 2), imagej=True, truncate=True),
    "a.mp4": as_video("h264"),
    "early.mp4": as_video("mpeg4", movflags="faststart"),
    "hevc.mov": as_video("libx265", "yuv420p10le", [photo(size=(64, 64))] * 4),  # x265 crashes on smaller frames
    "prores.mov": as_video("prores_ks", "yuva444p10le"),
    "a.3gp": as_video("mpeg4"),
    "a.avi": as_video("mjpeg", "yuvj420p"),
    "mpeg4.avi": as_video("mpeg4"),
    "a.mkv": as_video("ffv1", "gray16le"),
    "a.webm": as_video("libvpx-vp9", "yuva420p"),
    "vp8.webm": as_video("libvpx"),
    "a.ogv": as_video("libvpx"),
    "a.flv": as_video("flv"),
    "a.wmv": as_video("wmv2"),
    "a.mpg": as_video("mpeg1video"),
    "a.ts": as_video("mpeg2video"),
    "a.m2ts": as_video("h264"),
    "a.mxf": as_video("mpeg2video"),
    "a.nut": as_video("ffv1"),
    "a.y4m": as_video("rawvideo"),
    "a.h264": as_video("h264"),
    "a.mjpeg": as_video("mjpeg", "yuvj420p"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MEDIA)
def test_whatever_a_decoder_meets_is_that_files_record(name):
    MEDIA[name](name)
    assert gpuhog.detect_files(name, model=TINY).failures == 0
    copies = [f"{n}{name}" for n in range(COUNT // 4)]
    for copy, content in zip(copies, mutations(Path(name).read_bytes(), len(copies)), strict=True):
        Path(copy).write_bytes(content)
    # Sizes from a damaged header can be huge, so objects of only one size are sought.
    gpuhog.detect_files([*copies, name], "r.jsonl", TINY, min_size=16, max_size=16, threshold=9, draw="drawn")
    assert list(dict.fromkeys(record["source"] for record in records.read(Path("r.jsonl")))) == [*copies, name]


@pytest.mark.filterwarnings("ignore")
def test_a_flipped_bit_in_a_header_ends_no_job():
    by_pillow()("whole.tif")
    copies = [f"{place}.tif" for place in range(10, 130, 2)]  # byte 14 makes the width three numbers
    for copy in copies:
        content = bytearray(Path("whole.tif").read_bytes())
        content[int(Path(copy).stem)] ^= 2
        Path(copy).write_bytes(content)
    for command in ("features -o f.npy --size 24", "index -o i", "duplicates"):
        assert "'14.tif': the image cannot be" in run_cli(*command.split(), "14.tif", "whole.tif", status=3).stderr
    for resume in (False, True):
        gpuhog.detect_files(copies, "r.jsonl", TINY, min_size=16, max_size=16, resume=resume)
        assert sorted(record["source"] for record in records.read(Path("r.jsonl"))) == sorted(copies)
    damaged = [gpuhog.Example("14.tif", [[0, 0, 16, 16]])]
    for call in (
        partial(gpuhog.train, damaged),
        partial(gpuhog.evaluate, damaged, TINY),
        partial(TINY.detect, "14.tif"),
    ):
        with pytest.raises(ValueError, match=r"14\.tif: the image cannot be decoded"):
            call()


@pytest.mark.parametrize(("name", "threading"), [("a.mkv", "SLICE"), ("a.mp4", "AUTO")])
def test_ffv1_is_decoded_one_frame_at_a_time(name, threading):
    """The crash that this avoids is a race, which takes thousands of damaged files to show."""
    MEDIA[name](name)
    with video.opened(name) as clip:
        assert clip.stream.codec_context.thread_type.name == threading


@pytest.fixture
def job():
    Path("in").mkdir()
    Image.fromarray(RGB).save("in/a.png")
    by_pillow(save_all=True)("in/b.gif")
    Path("in/c.jpg").touch()
    assert gpuhog.detect_files("in", "r.jsonl", TINY, counts="n.csv").boxes


@pytest.mark.parametrize("name", ["r.jsonl", "r.jsonl.job"])
def test_results_and_their_note_work_or_are_refused(job, name):
    originals, refusals = {each: Path(each).read_bytes() for each in ("r.jsonl", "r.jsonl.job")}, 0
    for n, content in enumerate(mutations(originals[name], typed=True)):
        for each, original in originals.items():
            Path(each).write_bytes(content if each == name else original)
        pictures = {"draw": "drawn", "crops": "crops"} if n % 8 == 0 else {}
        with suppress(ValueError):
            gpuhog.convert("r.jsonl", "o.csv" if n % 2 else "o.json", threshold=-0.5, overwrite=True, **pictures)
        try:
            gpuhog.detect_files("in", "r.jsonl", TINY, resume=True)
        except ValueError:
            refusals += 1
            assert Path(name).read_bytes() == content
        else:
            done = {Path(record["source"]) for record in records.read(Path("r.jsonl"))}
            assert done >= set(Path("in").iterdir())
    assert refusals > COUNT / 3


def test_a_list_of_files_loses_no_whole_line():
    names = [f"photos/é {n}.jpg" for n in range(9)]
    for content in mutations("".join(f"{name}\r\n" for name in names).encode()):
        with suppress(ValueError):
            listed = parse_list(content)
            whole = [name for name in names if f"\n{name}\r".encode() in content]
            assert set(whole) <= set(listed) or b"\0" in content  # NUL bytes part names that may hold line ends


def use_model(path):
    detector = Detector.load(path, "numpy")
    description = detector.hog, detector.settings, detector.label, detector.box
    return repr(description), np.append(detector.weights, detector.bias)


def use_index(path):
    index = Index.load(path, "numpy")
    return repr(
        (index.store.signature, index.search_vectors(np.ones((1, index.store.signature.length)))[0].entries)
    ), index.vectors()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize(("kind", "use"), [("model", use_model), ("index", use_index)])
def test_a_stored_file_is_whole_or_refused(kind, use, has_checksum):
    shutil.copy(STORED / f"{kind}-format-1.safetensors", "stored")
    if has_checksum:
        (Detector if kind == "model" else Index).load("stored").save("stored")
    description, values = use("stored")
    for n, content in enumerate(mutations(Path("stored").read_bytes())):
        (path := Path(f"copy{n}")).write_bytes(content)
        with suppress(ValueError):
            result = use(path)
            if has_checksum:
                assert result[0] == description
                assert_close(result[1], values, 0)
        path.unlink()
