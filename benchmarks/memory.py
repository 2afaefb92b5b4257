"""The peak memory of long jobs and of a large photo. It runs on Linux."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks import begin
from tests.support import write_video

# Linux starts a child's ru_maxrss at its parent's, so the child reports its own high-water mark.
MEASURED = """
import atexit, pathlib, re, gpuhog.cli
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
gpuhog.cli.main()
"""


def peak_memory(title: str, *arguments: Any) -> None:
    command = [sys.executable, "-c", MEASURED, *map(str, arguments), "--threads=2", "--overwrite"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    print(f"  {title:<28}{int(result.stdout) * 1024 / 1e6:6.0f} MB", flush=True)


if __name__ == "__main__":
    stage = begin()
    print("\nPeak memory")
    with tempfile.TemporaryDirectory() as name:
        folder, frames = Path(name), [stage.photo((240, 320), n) for n in range(50)]
        for count in (1000, 10_000):
            for n in range(count):
                Image.fromarray(frames[n % 50]).save(folder / f"{n}.jpg")
            peak_memory(f"{count:,} images of 320x240", "detect", folder, "-o", folder / "out.jsonl")
        for count in (200, 2000):
            write_video(folder / "clip.mp4", [frames[n % 50] for n in range(count)], 25, "h264")
            peak_memory(f"{count:,} frames of video", "detect", folder / "clip.mp4", "-o", folder / "out.jsonl")
        Image.fromarray(stage.photo((8660, 11550))).save(folder / "large.jpg")
        peak_memory("100 megapixels", "detect", folder / "large.jpg", "-o", folder / "out.jsonl")
