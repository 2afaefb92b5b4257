"""cuBLAS is machine code, so NumPy stands in for the one product that gpuhog asks of it."""

import ctypes
from ctypes import POINTER, c_float, c_int
from types import SimpleNamespace

import numpy as np

from tests.softgpu import machine
from tests.softgpu.api.exports import Address, Handle, Out, exported, ignored
from tests.softgpu.machine import CudaError, Status

_FLOAT32 = 0

ignored("cublasDestroy", "cublasSetMathMode")


@exported("cublasCreate")
def create(handle: Out):
    handle[0] = machine.new_handle(SimpleNamespace(stream=0))


@exported("cublasSetStream")
def set_stream(handle: Handle, stream: Handle):
    machine.look_up(handle).stream = stream


@exported("cublasGemmEx")
def multiply(
    handle: Handle,
    transposes_a: c_int,
    transposes_b: c_int,
    rows: c_int,
    columns: c_int,
    depth: c_int,
    alpha: POINTER(c_float),
    a: Address,
    a_type: c_int,
    a_step: c_int,
    b: Address,
    b_type: c_int,
    b_step: c_int,
    beta: POINTER(c_float),
    product: Address,
    product_type: c_int,
    product_step: c_int,
):
    if {a_type, b_type, product_type} != {_FLOAT32} or (alpha[0], beta[0]) != (1, 0):
        raise CudaError(Status.NotSupported, "only plain products of float32 are written")
    left = _matrix(a, depth, rows, a_step).T if transposes_a else _matrix(a, rows, depth, a_step)
    right = _matrix(b, columns, depth, b_step).T if transposes_b else _matrix(b, depth, columns, b_step)
    target = _matrix(product, rows, columns, product_step)
    machine.stream_of(machine.look_up(handle).stream).add(lambda: np.copyto(target, left @ right))


def _matrix(address, rows, columns, step):
    """It is stored column by column, and `step` values apart."""
    size = 4 * ((columns - 1) * step + rows)
    machine.memory_holding(address, size)
    return np.ndarray((rows, columns), np.float32, (ctypes.c_char * size).from_address(address), strides=(4, 4 * step))
