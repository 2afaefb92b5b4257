"""The kernels under AddressSanitizer, UBSan and ThreadSanitizer, and proof that those see planted defects."""

import os
import subprocess
import sys

import pytest

from tests.emulator.compiler import sanitizer_environment
from tests.paths import ROOT

pytestmark = pytest.mark.thorough

PLANT = """
import sys
from gpuhog.backends.cuda.backend import CudaBackend
from gpuhog.backends.selftest import compare_with_reference
from tests.emulator.runtime import EmulatedRuntime

build, right, wrong = sys.argv[1:]
runtime = EmulatedRuntime(build)
compile_source = runtime.compile
runtime.compile = lambda source, name: compile_source(source.replace(right, wrong), name)
compare_with_reference(CudaBackend(runtime))
"""


def run(build, *arguments):
    environment = os.environ | {"GPUHOG_EMULATOR": build}
    environment |= {} if build == "plain" else sanitizer_environment(build)
    environment.pop("GPUHOG_DATA", None)
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("build", ["plain", "address", "thread"])
def test_kernels_are_clean(build, emulator):
    files = [
        "tests/opencv/test_opencv_parity.py",
        "tests/backends/test_backends.py",
        "tests/backends/cuda/test_cuda.py",
        "tests/backends/cuda/test_cuda_features.py",
        "tests/backends/test_search.py",
        "tests/dlib/test_dlib_parity.py",
        "tests/backends/test_felzenszwalb.py",
        "tests/backends/test_levels.py",
        "tests/backends/test_skimage_parity.py",
    ]
    slow = "whole_photo or another_clip or auto or on_the_device or test_photos or every_8_bit or crops_on or face_scan"
    slow += " or hundred_thousand or real_scenes or cameras or comparing_slopes"
    if build == "thread":  # each barrier of a 512-thread block is costly, and shorter tests reach the same kernels
        slow += " or full_list or large_regions or suppression_equals or do_not_depend or built_in_model"
    chosen = f"(emulator or test_cuda) and not (gpu] or {slow})"
    result = run(build, "-m", "pytest", *files, "-k", chosen, "-x", "-q", "-s", "-p", "no:cacheprovider")
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]


@pytest.mark.parametrize(
    ("build", "right", "wrong", "report"),
    [
        ("address", "if (top < rows) {", "if (top < rows + 99) {", "AddressSanitizer"),
        ("address", "level < 256", "level <= 256", "out of bounds"),
        ("thread", "atomicAdd(hit_counts + image, __popc(taken))", "hit_counts[image]++", "data race"),
        ("thread", "__syncthreads();\n    if (band >= OPEN", "\n    if (band >= OPEN", "data race"),
        ("plain", "const bool works =", "if (t >= width) return; const bool works =", "misses the __syncthreads"),
        ("plain", "if (!wanted[image])", "if (!wanted[image] || threadIdx.x == 5)", "misses the shuffle"),
        ("plain", "shared.brightness[level] = brightness(level)", "", "off the reference"),
    ],
)
def test_planted_defects_are_caught(build, right, wrong, report, emulator):
    result = run(build, "-c", PLANT, build, right, wrong)
    assert result.returncode != 0
    assert report in result.stderr
