"""Back ends under test. "cuda" runs on the emulator always, and through CuPy too if there is a real or software GPU."""

import importlib.util
import os
import re
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpuhog import DeviceError
from gpuhog.backends import choice
from gpuhog.backends.cuda import runtime
from tests.emulator.compiler import COMPILER
from tests.emulator.runtime import EmulatedRuntime

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job begins by ignoring it

EMULATOR_BUILD = os.environ.get("GPUHOG_EMULATOR", "fused")
ON_SOFTWARE_GPU = "tests.softgpu.install" in sys.modules

OPTIONAL = (
    "dask",
    *("av", "cuml", "cv2", "distributed", "dlib", "faiss", "faster_coco_eval", "imagecodecs", "matplotlib", "nvidia"),
    *("orjson", "pandas", "pillow_heif", "psutil", "pycocotools", "simplejpeg", "supervision", "torch", "trackers"),
    "transformers",
)
"""Outside CI, a test that needs one of these is skipped without it. A GPU machine may be lent as it is."""

if importlib.util.find_spec("cv2") and not hasattr(importlib.import_module("cv2"), "HOGDescriptor"):
    sys.modules["cv2"] = None  # the main wheel of OpenCV 5 has nothing to compare with


@cache
def has_gpu():
    try:
        runtime.open_runtime(0)
    except DeviceError:
        return False
    return True


TUNED = ["cpu", "emulator", *([pytest.param("gpu", marks=pytest.mark.gpu)] if has_gpu() else [])]


def pytest_report_header():
    emulator = f"{EMULATOR_BUILD} build" if COMPILER else "SKIPPED, for want of Linux or a C++ compiler"
    return f"CUDA emulator: {emulator}; GPU: {runtime.open_runtime(0).name if has_gpu() else 'none'}"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_a_package_is_absent((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_a_package_is_absent((yield), item.path)


def _skipped_if_a_package_is_absent(report, path):
    if report.failed and not os.environ.get("CI"):
        absent = re.search(rf"^E +ModuleNotFoundError: .*\b({'|'.join(OPTIONAL)})\b", report.longreprtext, re.MULTILINE)
        if absent:
            report.outcome, report.longrepr = "skipped", (str(path), 1, f"{absent[1]} is not installed")
    return report


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def forget_gpus():
    choice._cuda.cache_clear()
    choice._numba_cuda.cache_clear()
    choice._trusted_gpu.cache_clear()


@pytest.fixture
def emulator(monkeypatch):
    """Puts an emulated GPU behind device="cuda"."""
    if sys.platform != "linux":
        pytest.skip("the CUDA emulator needs Linux")
    if not COMPILER:
        skip_outside_ci("the CUDA emulator needs a C++ compiler: install g++, or set CXX")
    emulated = EmulatedRuntime(EMULATOR_BUILD)
    monkeypatch.setattr(runtime, "open_runtime", lambda number: emulated)
    forget_gpus()
    yield emulated
    forget_gpus()


def _device(request):
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    return "cuda" if request.param in ("emulator", "gpu") else request.param


@pytest.fixture(params=["numpy", *TUNED])
def device(request):
    return _device(request)


@pytest.fixture(params=TUNED)
def tuned_device(request):
    return _device(request)


@pytest.fixture(params=TUNED[1:])
def gpu(request):
    """The runtime behind device="cuda", with no earlier test's batches."""
    forget_gpus()
    return choice.choose(_device(request), None).device.runtime


@pytest.fixture
def cupy():
    """CuPy with a real or software GPU. A test that takes this needs the `gpu` mark."""
    if not has_gpu():
        pytest.skip("needs a GPU: see `python -m tests.softgpu` in docs/development/cuda.md")
    return importlib.import_module("cupy")


@pytest.fixture
def softgpu(cupy, monkeypatch):
    """The module `tests.softgpu.machine`. What earlier tests hold, or free later, is in no pool and in no count."""
    if not ON_SOFTWARE_GPU:
        pytest.skip("needs the software GPU")
    from tests.softgpu import machine

    forget_gpus()
    pool, allocator = cupy.cuda.MemoryPool(), cupy.cuda.get_allocator()
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool)
    cupy.cuda.set_allocator(pool.malloc)
    for memory in (machine.pinned, *(gpu.memory for gpu in machine.gpus)):
        memory.count_from_now()
    yield machine
    cupy.cuda.set_allocator(allocator)
    forget_gpus()


@pytest.fixture
def symlinks(tmp_path_factory):
    """For a test that makes symbolic links. Windows allows that only to some users, and Wine only pretends to."""
    link = tmp_path_factory.mktemp("symlinks") / "link"
    with suppress(OSError):
        link.symlink_to("target")
    if not link.is_symlink():
        pytest.skip("symbolic links cannot be made here")


@pytest.fixture
def data():
    if "GPUHOG_DATA" not in os.environ:
        pytest.skip("set GPUHOG_DATA to check against the labelled photos")
    return Path(os.environ["GPUHOG_DATA"])
