"""Small videos whose frames all differ, in the ways that encoders and containers really lay them out."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np

from tests.support import photo

X264 = "keyint=10:min-keyint=10:scenecut=0:bframes=3:b-adapt=0"
X265 = {"x265-params": f"{X264}:log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"}

KINDS = {
    "b-frames.mp4": ("h264", {"x264-params": X264}),
    "open-gop.mp4": ("h264", {"x264-params": f"{X264}:open-gop=1"}),
    "open-gop.mkv": ("h264", {"x264-params": f"{X264}:open-gop=1"}),
    "b-frames.ts": ("h264", {"x264-params": X264}),
    "hevc.mp4": ("hevc", X265),
    "vp9.webm": ("libvpx-vp9", {"g": "10", "deadline": "realtime", "cpu-used": "8"}),
    "av1.mp4": ("libsvtav1", {"g": "10", "preset": "12", "svtav1-params": "lp=1"}),
    "mpeg2.ts": ("mpeg2video", {"g": "10", "bf": "2"}),
    "mpeg4.avi": ("mpeg4", {"g": "10"}),
}


def write_film(*arguments, **options):
    """On a thread of its own. Run by root, some versions of SVT-AV1 give the caller real-time priority for good.

    That thread, and all that it starts, then starve the others, and matrix products all but hang.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_write_film, *arguments, **options).result()


def _write_film(path, codec="h264", options=None, count=45, start=0, uneven=True, rotation=0, muxing=None, **settings):
    """Frames before time 0 are hidden by an MP4's edit list. `settings` are the encoder's."""
    gaps = np.random.default_rng(0).integers(1, 4 if uneven and not path.endswith(".avi") else 2, count)
    scene = photo(size=(64, 80 + count))
    with av.open(path, "w", options=muxing or {}) as container:
        stream = container.add_stream(codec, 25, options or {"x264-params": X264}, width=80, height=64)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for n, stamp in enumerate(start + np.cumsum(gaps) - gaps[0]):
            frame = av.VideoFrame.from_ndarray(scene[:, n : n + 80].copy(), format="rgb24")
            frame.pts, frame.time_base = int(stamp), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
