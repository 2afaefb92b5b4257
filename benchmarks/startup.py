"""Short programs from start to exit, without and with compiled kernels. It needs POSIX, for their processor time."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks import begin

ONE_CALL = "import numpy; from {} import hog; hog(numpy.arange(128 * 64, dtype='u1').reshape(128, 64))"
LATER_RUNS = 5


def processor_seconds(arguments: list[str], kernels: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"NUMBA_CACHE_DIR": kernels}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime - before.ru_utime + after.ru_stime - before.ru_stime


def report(title: str, arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as kernels:
        first, *later = (processor_seconds(arguments, kernels) for _ in range(1 + LATER_RUNS))
    print(f"{title:<24}first run {first:5.1f} s, later runs {statistics.median(later):.2f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        Image.fromarray(begin().photo((1080, 1920))).save(photo)
        report("skimage.feature.hog", ["-c", ONE_CALL.format("skimage.feature")])
        report("gpuhog.hog", ["-c", ONE_CALL.format("gpuhog")])
        report("gpuhog detect", ["-m", "gpuhog", "detect", str(photo)])
        print(f"{'gpuhog compile':<24}{processor_seconds(['-m', 'gpuhog', 'compile'], folder):.0f} s, on all cores")
