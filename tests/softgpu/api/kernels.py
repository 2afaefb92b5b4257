"""Loading modules, and launching their kernels."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64
from dataclasses import dataclass
from functools import cache

from tests.softgpu import machine
from tests.softgpu.api.devices import SHARED_BYTES, most_shared_bytes
from tests.softgpu.api.exports import Address, Handle, IntOut, Out, exported, ignored
from tests.softgpu.machine import CudaError, Status, look_up
from tests.softgpu.ptx.kernel import Kernel
from tests.softgpu.ptx.module import Module

_MOST_THREADS, _STATIC_SHARED_BYTES, _MOST_DYNAMIC_BYTES = 0, 1, 8  # a function's attributes

linked_ptx = {}
"""Machine code cannot run here, so each cubin stands for the PTX that it was made from."""

_parsed, _compiled = cache(Module), cache(Kernel)

ignored("cuModuleUnload", "cuLibraryUnload")


class LoadedModule:
    """One that has no `gpu` is a library, which any GPU can run."""

    def __init__(self, image, gpu):
        if ctypes.string_at(image, 4) == b"\x7fELF":
            text = next(ptx for cubin, ptx in reversed(linked_ptx.items()) if _begins_with(image, cubin))
        else:
            text = ctypes.string_at(image).decode()
        self.module, self.gpu, self._variables = _parsed(text), gpu, {}

    def variables_on(self, gpu):
        if gpu not in self._variables:
            content = bytes(self.module.memory)
            self._variables[gpu] = gpu.memory.reserve(len(content))
            ctypes.memmove(self._variables[gpu], content, len(content))
        return self._variables[gpu]


def _begins_with(address, content):
    """The header gives the length, so nothing is read past the end of a shorter image."""
    return ctypes.string_at(address, 64) == content[:64] and ctypes.string_at(address, len(content)) == content


@dataclass
class Function:
    kernel: Kernel
    owner: LoadedModule
    most_dynamic_bytes: int


class LaunchConfig(ctypes.Structure):
    _fields_ = (("grid", c_uint32 * 3), ("block", c_uint32 * 3), ("dynamic_bytes", c_uint32), ("stream", c_uint64))


def _bound_gpu():
    """Unlike the Runtime API, the Driver API opens no context by itself."""
    if not machine.thread.bound:
        raise CudaError(Status.DeviceUninitialized, "the thread has no current context")
    return machine.thread.bound


@exported("cuModuleLoadData")
def load_module(handle: Out, image: Address):
    handle[0] = machine.new_handle(LoadedModule(image, _bound_gpu()))


@exported("cuLibraryLoadData")
def load_library(handle: Out, image: Address):
    handle[0] = machine.new_handle(LoadedModule(image, None))


@exported("cuModuleGetFunction", "cuLibraryGetKernel")
def find_kernel(handle: Out, module: Handle, name: c_char_p):
    owner = look_up(module)
    if name.decode() not in owner.module.functions:
        raise CudaError(Status.SymbolNotFound)
    kernel = _compiled(owner.module, name.decode())
    handle[0] = machine.new_handle(Function(kernel, owner, SHARED_BYTES - kernel.shared_bytes))


@exported("cuKernelGetFunction")
def function_of_kernel(function: Out, kernel: Handle):
    function[0] = kernel


@exported("cuFuncGetAttribute", "cuKernelGetAttribute")
def function_attribute(value: IntOut, attribute: c_int, handle: Handle):
    function = look_up(handle)
    value[0] = {
        _MOST_THREADS: function.kernel.most_threads,
        _STATIC_SHARED_BYTES: function.kernel.shared_bytes,
        _MOST_DYNAMIC_BYTES: function.most_dynamic_bytes,
    }.get(attribute, 0)


@exported("cuFuncSetAttribute")
def set_function_attribute(handle: Handle, attribute: c_int, value: c_int):
    function = look_up(handle)
    if attribute == _MOST_DYNAMIC_BYTES:
        if function.kernel.shared_bytes + value > most_shared_bytes(_bound_gpu()):
            raise CudaError(Status.InvalidValue, f"{function.kernel.name}: this GPU has less shared memory")
        function.most_dynamic_bytes = value


@exported("cuLaunchKernel")
def launch(
    handle: Handle,
    grid_x: c_uint32,
    grid_y: c_uint32,
    grid_z: c_uint32,
    block_x: c_uint32,
    block_y: c_uint32,
    block_z: c_uint32,
    dynamic_bytes: c_uint32,
    stream: Handle,
    pointers: POINTER(Address),
):
    _queue(look_up(handle), (grid_x, grid_y, grid_z), (block_x, block_y, block_z), dynamic_bytes, stream, pointers)


@exported("cuLaunchKernelEx")
def launch_as_configured(config: POINTER(LaunchConfig), handle: Handle, pointers: POINTER(Address)):
    given = config.contents
    _queue(look_up(handle), tuple(given.grid), tuple(given.block), given.dynamic_bytes, given.stream, pointers)


def _queue(function, grid, block, dynamic_bytes, stream_handle, pointers):
    gpu, kernel = _bound_gpu(), function.kernel
    stream = machine.stream_of(stream_handle)
    if stream.gpu is not gpu or function.owner.gpu not in (gpu, None):
        raise CudaError(Status.InvalidResourceHandle, f"{kernel.name}: its module or stream is another GPU's")
    grid_fits = min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16
    if not (grid_fits and 0 < math.prod(block) <= kernel.most_threads and dynamic_bytes <= function.most_dynamic_bytes):
        shared_bytes = kernel.shared_bytes + dynamic_bytes
        raise CudaError(Status.InvalidValue, f"{kernel.name}: {grid} blocks of {block}, with {shared_bytes} bytes")
    arguments = [ctypes.string_at(pointers[n], size) for n, size in enumerate(kernel.parameter_sizes)]
    variables = function.owner.variables_on(gpu)

    def run():
        reachable = gpu.memory.addresses, machine.pinned.addresses
        if fault := kernel.run(grid, block, dynamic_bytes, arguments, variables, reachable):
            raise CudaError(Status.IllegalAddress, f"{kernel.name}: {fault}")

    machine.launches[kernel.name] += 1
    stream.add(run)
