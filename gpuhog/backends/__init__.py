"""The arithmetic, on one of several devices. Numba and CuPy are imported only when their back end is chosen."""

from gpuhog.backends.arrays import Array, gpu_of, like, outside_graphs, to_numpy
from gpuhog.backends.choice import (
    DEVICES,
    SMALL_JOB,
    check_device,
    choose,
    choose_all,
    shared,
    usable_threads,
    worker_device,
)
from gpuhog.backends.device import HOST, Device
from gpuhog.backends.fetching import fetched
from gpuhog.backends.layers import Layer, Templates
from gpuhog.backends.protocol import Backend, Hits, Job, PixelRule
from gpuhog.backends.query import Candidates, Found, Query
