"""The arithmetic, on one of several devices. Numba and CuPy are imported only when their back end is chosen."""

from gpuhog.backends.arrays import gpu_of, host_array, like, to_numpy
from gpuhog.backends.choice import DEVICES, check_device, choose, choose_all, usable_threads, worker_device
from gpuhog.backends.protocol import Array, Backend, Hits, Job, Templates

__all__ = [
    "DEVICES",
    "Array",
    "Backend",
    "Hits",
    "Job",
    "Templates",
    "check_device",
    "choose",
    "choose_all",
    "gpu_of",
    "host_array",
    "like",
    "to_numpy",
    "usable_threads",
    "worker_device",
]
