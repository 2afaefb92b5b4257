"""`gpuhog detect` on one 1080p photo, from start to exit, without and with compiled kernels."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks import begin
from gpuhog.bench.harness import Contender, take_turns, wall_clock

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        Image.fromarray(begin().photo((1080, 1920))).save(photo)
        command, environment = (
            [sys.executable, "-m", "gpuhog", "detect", photo],
            os.environ | {"NUMBA_CACHE_DIR": folder},
        )
        detect = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
        print(f"first run: {wall_clock(detect):.1f} s")
        print(f"later runs: {take_turns([Contender('detect', detect)], 8)['detect']}")
