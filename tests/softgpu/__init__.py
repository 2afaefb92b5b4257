"""GPUs made of software, under the unmodified wheels of CuPy, numba-cuda and PyNvVideoCodec.

docs/development/cuda.md says what they can show.

`api/` has the C functions that those wheels call, `machine.py` the state that they change, and `ptx/` runs kernels.
"""
