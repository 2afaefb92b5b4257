"""`gpuhog detect` on one photo, from start to exit, with and without compiled kernels: python -m benchmarks.startup"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks import harness

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        Image.fromarray(harness.photo(1080, 1920)).save(photo)
        command = [sys.executable, "-m", "gpuhog", "detect", photo]
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        detect = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
        start = time.perf_counter()
        detect()
        print(f"{harness.machine()}\nfirst run: {time.perf_counter() - start:.1f} s")
        print(f"later runs: {harness.race({'detect': detect}, rounds=9)['detect']}")
