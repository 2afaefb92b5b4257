"""The `numba-cuda` back end: through its compiler, and on a real or software GPU if there is one."""

import importlib.util
import re
from types import SimpleNamespace

import numpy as np
import pytest

import gpuhog
from gpuhog import HOG, DeviceError
from gpuhog.backends import choice
from gpuhog.dlib import fhog_object_detector
from gpuhog.dlib.detectors import from_stored
from tests.conftest import forget_gpus, has_gpu, skip_outside_ci
from tests.dlib_support import assert_same_run, random_stored
from tests.support import (
    assert_close,
    assert_edges_fall_as_rounded,
    assert_similar_detections,
    noise,
    random_detector,
    refined_detector,
)

USABLE = np.lib.NumpyVersion(np.__version__) < "2.5.0" and importlib.util.find_spec("numba_cuda")


def compare_with_reference():
    for hog, image in [
        (HOG.dalal_triggs(8, cell=(2, 4), bins=4), noise((10, 13, 3), levels=3)),
        (HOG.dalal_triggs(6, cell=3, signed=True, gamma=False), noise((9, 7))),
        (HOG.felzenszwalb((4, 3), (2, 3)), noise((5, 5, 3), levels=3)),
        (HOG.skimage((6, 7), 8, 3, 2), noise((9, 10, 3), levels=3)),
        (HOG.skimage(6, 4, (2, 3), 1, "L1-sqrt", transform_sqrt=True), noise((7, 9, 2)).astype(np.float32)),
        (HOG.skimage(4, 9, 2, 2, "L2"), noise((5, 5)) / 255),
    ]:
        crops = np.stack([image, image[::-1]])[:, : hog.window[0], : hog.window[1]]
        assert_close(hog.windows(image, (1, 2), "numba-cuda"), hog.windows(image, (1, 2), "numpy"), 1e-5)
        assert_close(hog.describe(crops, "numba-cuda"), hog.describe(crops, "numpy"), 1e-5)
        detectors = (
            random_detector(hog, device=device, scale_step=1.3, padding=0) for device in ("numba-cuda", "numpy")
        )
        assert_close(*(each.detect(image, -np.inf, overlap=1).scores for each in detectors), 1e-4)
    for hog in (HOG.dalal_triggs(4, cell=2, bins=3), HOG.skimage(4, 3, 2, 2)):
        models = (refined_detector(hog, device, least_candidates=3, scale_step=3) for device in ("numba-cuda", "numpy"))
        assert_similar_detections(*(each.detect(noise((7, 9)), -5) for each in models))
    stored, image = random_stored((2, 2), cell=2, most_levels=2, smallest_level=(0, 0)), noise((8, 12, 3), levels=3)
    runs = (
        from_stored(fhog_object_detector, stored, device, None).run(image, 0, -9) for device in ("numba-cuda", "numpy")
    )
    assert_same_run(*runs)


@pytest.fixture
def numba_cuda():
    if not USABLE:
        skip_outside_ci("numba-cuda comes with the dev extra")


@pytest.mark.thorough
def test_every_launch_compiles(numba_cuda, emulator, monkeypatch):
    """With the very types that the back end passes."""
    import numba
    from numba import cuda

    from gpuhog.backends.numba_cuda import backend

    launches = set()

    def record(runtime, kernel, items, *arguments):
        launches.add((kernel.py_func, tuple(numba.typeof(getattr(each, "_memory", each)) for each in arguments)))

    monkeypatch.setattr(backend, "launch", record)
    # Compiling a device function would ask the driver for this.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    for hog, dtype in [(HOG.dalal_triggs(32), np.uint8), (HOG.skimage(32), np.uint8), (HOG.skimage(32), np.float32)]:
        hog.describe(np.zeros((2, 32, 32, 3), dtype), "numba-cuda")
    HOG.felzenszwalb(32).describe(np.zeros((2, 32, 32, 3), np.uint8), "numba-cuda")
    assert len(launches) == 11
    for function, signature in launches:
        ptx, _ = cuda.compile_ptx(function, signature, device=False, cc=(9, 0))
        if not function.__module__.endswith("skimage"):
            assert not re.search(r"(add|mul|fma|div|sqrt)\S*\.f64", ptx), function
        if function.__module__.endswith("dalal_triggs"):
            assert function.__name__ != "gradients" or "mul.rn.f32" in ptx


@pytest.mark.gpu
@pytest.mark.skipif(not (USABLE and has_gpu()), reason="needs numba-cuda and a GPU")
@pytest.mark.filterwarnings("error:.*under-utilization")
def test_on_a_gpu():
    compare_with_reference()
    assert_edges_fall_as_rounded(24, "numba-cuda")


@pytest.mark.parametrize(("version", "message"), [("2.5.0", r"before 2\.5"), ("2.4.0", "not installed")])
def test_a_clear_error_harms_nothing_else(version, message, monkeypatch):
    forget_gpus()
    with monkeypatch.context() as patch:
        patch.setattr(np, "__version__", version)
        patch.setattr(choice.importlib.util, "find_spec", lambda name: None)
        with pytest.raises(DeviceError, match=message):
            gpuhog.hog(noise((30, 30)), device="numba-cuda")
    assert gpuhog.hog(noise((30, 30))).shape == (81,)
