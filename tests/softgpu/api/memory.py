"""Allocating and copying."""

import ctypes
from ctypes import POINTER, c_int, c_uint64

from tests.softgpu import machine
from tests.softgpu.api.exports import Address, Handle, IntOut, Out, Size, exported
from tests.softgpu.machine import CudaError, Status

_INFERRED_DIRECTION = 4
_UNREGISTERED, _PINNED, _ON_DEVICE = range(3)


class PointerAttributes(ctypes.Structure):
    _fields_ = (("type", c_int), ("device", c_int), ("device_pointer", c_uint64), ("host_pointer", c_uint64))


@exported("cudaMemGetInfo", "cuMemGetInfo")
def memory_info(free: Out, total: Out):
    memory = machine.current_gpu().memory
    free[0], total[0] = max(memory.capacity - memory.used, 0), memory.capacity


@exported("cudaMalloc", "cuMemAlloc", "cuMemAllocAsync")
def allocate(address: Out, size: Size):
    address[0] = machine.current_gpu().memory.allocate(size)


@exported("cuMemAllocPitch")
def allocate_rows(address: Out, pitch: Out, width: Size, height: Size):
    pitch[0] = width
    allocate(address, width * height)


@exported("cudaHostAlloc", "cuMemHostAlloc")
def allocate_pinned(address: Out, size: Size):
    machine.current_gpu()
    address[0] = machine.pinned.allocate(size)


@exported("cudaFree", "cudaFreeHost", "cuMemFree", "cuMemFreeAsync", "cuMemFreeHost")
def free(address: Address):
    """It first waits for all the work that could be using the memory."""
    machine.current_gpu()
    if address:
        owner = machine.gpu_holding(address)
        for gpu in [owner] if owner else machine.gpus:
            gpu.finish()
        machine.memory_holding(address, 0).free(address)


@exported("cudaPointerGetAttributes")
def pointer_attributes(attributes: POINTER(PointerAttributes), address: Address):
    if gpu := machine.gpu_holding(address):
        attributes[0] = PointerAttributes(_ON_DEVICE, gpu.number, address, 0)
    elif address in machine.pinned:
        attributes[0] = PointerAttributes(_PINNED, 0, address, address)
    else:
        attributes[0] = PointerAttributes(_UNREGISTERED, -2, 0, address)


@exported("cuPointerGetAttribute")
def pointer_attribute(value: Out, attribute: c_int, address: Address):
    if not (gpu := machine.gpu_holding(address)):
        raise CudaError(Status.InvalidValue)
    context, memory_type, device_pointer, is_managed, device_number = 1, 2, 3, 8, 9
    if attribute in (context, device_pointer):
        value[0] = gpu.context if attribute == context else address
    else:
        ctypes.cast(value, IntOut)[0] = {memory_type: _ON_DEVICE, is_managed: 0, device_number: gpu.number}[attribute]


@exported("cudaMemcpyAsync")
def queue_copy(target: Address, source: Address, size: Size, direction: c_int, handle: Handle):
    """From memory that is not pinned the bytes are taken at once, and a copy to it is complete on return."""
    if not size:
        return
    stream = machine.stream_of(handle)
    true_direction = 2 * bool(machine.gpu_holding(source)) + bool(machine.gpu_holding(target))
    if direction not in (true_direction, _INFERRED_DIRECTION):
        raise CudaError(Status.InvalidValue, "a copy's direction does not fit its addresses")
    is_complete_on_return = not machine.memory_holding(target, size)
    content = source if machine.memory_holding(source, size) else ctypes.string_at(source, size)
    stream.add(lambda: ctypes.memmove(target, content, size))
    if is_complete_on_return:
        stream.finish()


@exported("cudaMemcpy")
def copy(target: Address, source: Address, size: Size, direction: c_int):
    queue_copy(target, source, size, direction, 0)
    machine.stream_of(0).finish()


@exported("cudaMemcpyPeerAsync")
def queue_peer_copy(target: Address, to_gpu: c_int, source: Address, from_gpu: c_int, size: Size, handle: Handle):
    queue_copy(target, source, size, _INFERRED_DIRECTION, handle)


@exported("cudaMemsetAsync")
def queue_fill(target: Address, value: c_int, size: Size, handle: Handle):
    machine.memory_holding(target, size)
    machine.stream_of(handle).add(lambda: ctypes.memset(target, value, size))


@exported("cudaMemset")
def fill(target: Address, value: c_int, size: Size):
    queue_fill(target, value, size, 0)
