"""GPUs made of software, under the unmodified wheels of CuPy, numba-cuda and PyNvVideoCodec. See docs/development.md.

`api/` has the C functions that those wheels call, `machine.py` the state that they change, and `ptx/` runs kernels.
"""
