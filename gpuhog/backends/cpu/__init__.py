"""The `cpu` back end: vector kernels compiled by Numba, on a pool of threads."""

from gpuhog.backends.cpu.backend import CpuBackend
