"""The `cuda` back end: the host side of the kernels in kernels/."""

from gpuhog.backends.cuda.backend import CudaBackend
