"""The limit on the threads of matrix products."""

import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpuhog
from gpuhog import HOG, blas
from tests.support import shapes_scene


def blas_threads():
    """Those of NumPy and SciPy. OpenCV's wheel, which the measures may import, has a BLAS that training never calls."""
    libraries = [each for each in threadpool_info() if each["user_api"] == "blas" and "opencv" not in each["filepath"]]
    return {library["num_threads"] for library in libraries}


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no setting for its threads")
        yield


def test_training_on_one_thread_holds_blas_to_one(two_blas_threads):
    seen = set()
    scenes = [shapes_scene(seed) for seed in range(3)]
    gpuhog.train(
        scenes,
        hog=HOG.dalal_triggs(32),
        C=0.1,
        regression=False,
        threads=1,
        progress=lambda *_: seen.update(blas_threads()),
    )
    assert seen == {1}
    assert blas_threads() == {2}


def test_limits_that_overlap_leave_blas_as_it_was(two_blas_threads):
    entered, may_leave = threading.Event(), threading.Event()

    def outlast():
        with blas.limited(1):
            entered.set()
            may_leave.wait()

    other = threading.Thread(target=outlast)
    with blas.limited(1):
        other.start()
        entered.wait()
    may_leave.set()
    other.join()
    assert blas_threads() == {2}
