"""The `numba-cuda` back end: the `cuda` one, with gradients, histograms and block norms as kernels in Python."""

from gpuhog.backends.numba_cuda.backend import NumbaCudaBackend
