"""Videos: their bits, their alpha and the shape of their pixels."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import skimage.data
from PIL import Image

from gpuhog import iter_records
from gpuhog.io.frames import open_frames
from tests.paths import STORED
from tests.support import assert_close, iou, json_lines, photo, run_cli, write_video

RGB = photo(size=(48, 64))
DEEP = RGB.astype(np.uint16) * 4 + 3
ALPHA = np.linspace(0, 255, 64).astype(np.uint8) * np.ones((48, 1), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def decoded(name):
    return np.array([frame.decode() for frame in open_frames(name)], float)


@pytest.mark.parametrize(
    ("pixels", "given", "stored"),
    [
        (DEEP[..., 0], "gray16le", "gray16le"),
        (DEEP[..., 0], "gray10le", "gray10le"),
        (DEEP[..., 0], "gray12le", "gray12le"),
        (DEEP, "rgb48le", "gbrp16le"),
        (np.dstack([RGB, ALPHA]), "rgba", "bgra"),
        (np.dstack([DEEP, ALPHA * np.uint16(257)]), "rgba64le", "gbrap16le"),
    ],
    ids=range(6),
)
def test_lossless_video_gives_the_very_values(pixels, given, stored):
    write_video("a.mkv", [pixels.copy()] * 2, codec="ffv1", given=given, stream_settings={"pix_fmt": stored})
    assert_close(decoded("a.mkv"), [pixels] * 2, 0)


def test_deep_yuv_keeps_more_than_8_bits():
    ramp = np.broadcast_to((30_000 + 16 * np.arange(64, dtype=np.uint16))[:, None], (48, 64, 3))
    write_video("a.mkv", [ramp.copy()], codec="ffv1", given="rgb48le", stream_settings={"pix_fmt": "yuv420p12le"})
    assert len(np.unique(decoded("a.mkv"))) > 40  # 8 bits would leave four or five


@pytest.mark.parametrize(
    ("name", "codec", "stored"),
    [("a.webm", "libvpx-vp9", "yuva420p"), ("a.mov", "qtrle", "argb"), ("a.mov", "prores_ks", "yuva444p10le")],
)
def test_alpha_is_passed_on(name, codec, stored):
    write_video(name, [np.dstack([RGB, ALPHA])] * 2, codec=codec, given="rgba", stream_settings={"pix_fmt": stored})
    frames = list(open_frames(name))
    pixels = frames[0].decode()
    assert [frame.time for frame in frames] == [0, 0.1]
    assert_close(pixels[..., 3] * (255 / np.iinfo(pixels.dtype).max), ALPHA, 6)


@pytest.mark.parametrize("aspect", [Fraction(64, 45), Fraction(2), Fraction(1, 2)], ids=str)
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mov", "prores_ks"), ("a.ts", "h264"), ("a.avi", "mpeg4")]
)
def test_unequal_pixels_give_the_boxes_of_square_ones(aspect, name, codec):
    model = STORED / "face-format-1.safetensors"  # which no retraining changes
    scene = Image.fromarray(skimage.data.astronaut()[:240, 100:356])
    size = round(256 / max(aspect, 1)), round(240 * min(aspect, 1))
    settings = {"sample_aspect_ratio": aspect, "pix_fmt": "yuv422p10le" if codec == "prores_ks" else "yuv420p"}
    write_video(name, [np.asarray(scene.resize(size))] * 2, 25, codec, stream_settings=settings)
    scene.save("square.png")
    [square] = iter_records("square.png", model)
    record, _ = json_lines(run_cli("detect", name, "--model", model, "--draw", "drawn", "--crops", "crops").stdout)
    assert (record["width"], record["height"]) == size
    assert len(record["boxes"]) == 1
    assert iou(record["boxes"][0] * np.tile(np.divide(scene.size, size), 2), square["boxes"][0]) > 0.8
    with av.open(f"drawn/{name}.mp4") as drawn:
        assert drawn.streams[0].sample_aspect_ratio == aspect
        assert drawn.streams[0].codec_context.width == size[0]
    x1, y1, x2, y2 = square["boxes"][0]
    assert_close(Image.open(f"crops/{name}_frame0_1.png").size, (x2 - x1, y2 - y1), 15)


def test_a_turned_video_turns_its_pixels_too():
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("h264", 10, width=64, height=48)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(RGB, format="rgb24")), *stream.encode()])
    [frame] = open_frames("a.mp4")
    assert frame.size == (64, 48)
    assert frame.square_pixels().shape == (128, 48, 3)
    assert np.abs(frame.decode().astype(int) - np.rot90(RGB)).mean() < 12
    run_cli("detect", "a.mp4", "--draw", "out")
    with av.open("out/a.mp4.mp4") as drawn:
        assert drawn.streams[0].sample_aspect_ratio == Fraction(1, 2)


@pytest.mark.parametrize("command", ["detect -o r.jsonl --resume", "index -o i --add", "features -o f.npy --overwrite"])
def test_one_bad_video_ends_no_job(command):
    frames = [np.roll(RGB, n, 1) for n in range(30)]
    write_video("odd.avi", frames, codec="mjpeg", stream_settings={"pix_fmt": "yuvj420p"})
    Path("odd.avi").write_bytes(Path("odd.avi").read_bytes().replace(b"MJPG", b"ZZZZ"))
    cut = {"late.mp4": {}, "early.mp4": {"movflags": "faststart"}, "cut.mkv": {}, "cut.avi": {}}
    for name, options in cut.items():
        write_video(name, frames, 25, **options)
        Path(name).write_bytes(Path(name).read_bytes()[:-600])
    Image.fromarray(RGB).save("good.png")
    job = *command.split(), "odd.avi", *cut, "good.png"
    report = run_cli(*job, status=3).stderr
    assert "5 failures" in report
    assert "'odd.avi': the video's codec is not supported" in report
    run_cli(*job, status=3)
