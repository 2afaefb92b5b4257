"""A drawn video keeps its sound, in step with its pictures."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import gpuhog
from tests.support import assert_close, photo, random_detector

DETECTOR = random_detector(gpuhog.HOG.dalal_triggs(16), scale_step=4, threshold=9, device="numpy", threads=1)
BEEP = (1.0, 1.4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_talkie(name, video, audio, rate=48000, layout="stereo", tracks=1, start=0, silent=(0, 0)):
    """Two seconds with a beep. Its clock begins at `start`, and there are no packets of sound during `silent`."""
    with av.open(name, "w") as container:
        pictures = container.add_stream(video, 25, width=32, height=32)
        sounds = [container.add_stream(audio, rate, {"strict": "-2"}, layout=layout) for _ in range(tracks)]
        for n in range(50):
            frame = av.VideoFrame.from_ndarray(photo(size=(32, 32)), format="rgb24")
            frame.pts, frame.time_base = 25 * start + n, Fraction(1, 25)
            container.mux(pictures.encode(frame))
            times = n / 25 + np.arange(rate // 25) / rate
            wave = np.float32(np.sin(2 * np.pi * 440 * times) * (times > BEEP[0]) * (times < BEEP[1]) / 2)
            for sound in [] if silent[0] <= n / 25 < silent[1] else sounds:
                frame = av.AudioFrame.from_ndarray(
                    np.tile(wave, (sound.codec_context.layout.nb_channels, 1)), "fltp", layout
                )
                frame.sample_rate, frame.pts, frame.time_base = rate, start * rate + n * len(wave), Fraction(1, rate)
                container.mux(sound.encode(frame))
        for stream in [pictures, *sounds]:
            container.mux(stream.encode())


def beep(name, track=0):
    """When it begins and ends, from the first picture on."""
    with av.open(name) as container:
        origin = next(container.decode(video=0)).time
    with av.open(name) as container:
        frames = container.decode(audio=track)
        loud = [each.time + np.flatnonzero(abs(each.to_ndarray()[0]) > 0.15) / each.sample_rate for each in frames]
    return np.concatenate(loud)[[0, -1]] - origin


@pytest.mark.parametrize(
    ("name", "video", "audio", "options"),
    [
        ("a.mp4", "h264", "aac", {"rate": 44100}),
        ("a.mov", "mpeg4", "pcm_s16le", {"rate": 96000, "layout": "mono"}),
        ("a.avi", "mpeg4", "pcm_s16le", {"rate": 11025}),
        ("a.webm", "libvpx", "libopus", {}),
        ("a.ts", "mpeg2video", "ac3", {"layout": "5.1(side)", "start": 10}),
        ("a.mkv", "h264", "flac", {"tracks": 2}),
        ("late.mkv", "h264", "pcm_s16le", {"silent": (0, 0.6)}),
        ("gap.mkv", "h264", "pcm_s16le", {"silent": (0.2, 0.8)}),
    ],
)
@pytest.mark.parametrize("frame_step", [1, 20])
def test_the_sound_is_kept(name, video, audio, options, frame_step):
    write_talkie(name, video, audio, **options)
    gpuhog.detect_files(name, None, DETECTOR, draw="drawn", frame_step=frame_step)
    for track in range(options.get("tracks", 1)):
        assert_close(beep(f"drawn/{name}.mp4", track), BEEP, 0.045)


def test_damaged_sound_is_reported_and_ends_no_job(caplog):
    write_talkie("a.mp4", "mpeg4", "aac")
    with av.open("a.mp4") as container:
        packet = next(each for each in container.demux(audio=0) if each.pts * each.time_base > 1.1)
        content = Path("a.mp4").read_bytes().replace(bytes(packet), b"\x55" * packet.size)
    Path("a.mp4").write_bytes(content)
    assert gpuhog.detect_files("a.mp4", None, DETECTOR, draw="drawn").images == 50
    assert "sound of a.mp4 cannot be decoded" in caplog.text
    assert_close(beep("drawn/a.mp4.mp4"), BEEP, 0.045)
