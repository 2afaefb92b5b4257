"""Errors, versions, GPUs and contexts. Each GPU has only its primary context."""

import ctypes
from ctypes import c_int
from functools import cache
from importlib.metadata import version

from tests.softgpu import machine
from tests.softgpu.api.exports import Address, Handle, IntOut, Out, exported, ignored
from tests.softgpu.machine import CudaError, Status, thread

NAME = b"Software GPU"
MULTIPROCESSORS, SHARED_BYTES = 4, 48 << 10

ignored("cudaGetLastError", "cuInit", "cuDevicePrimaryCtxRelease")


def most_shared_bytes(gpu):
    """What a kernel may ask for, past the usual limit."""
    return {70: 96, 75: 64, 80: 163, 90: 227}.get(gpu.architecture, 99 if gpu.architecture > 80 else 48) << 10


@cache
def _text(text):
    return ctypes.create_string_buffer(text.encode())


@exported("cudaGetErrorName")
def error_name(status: c_int):
    return ctypes.addressof(_text(f"cudaError{Status(status).name}" if status else "cudaSuccess"))


@exported("cudaGetErrorString")
def error_description(status: c_int):
    return ctypes.addressof(_text("out of memory")) if status == Status.MemoryAllocation else error_name(status)


@exported("cuGetErrorName", "cuGetErrorString")
def driver_error_name(status: c_int, name: Out):
    name[0] = error_name(status)


@exported("cudaDriverGetVersion", "cudaRuntimeGetVersion", "cuDriverGetVersion")
def cuda_version(number: IntOut):
    major, minor = map(int, version("cuda-bindings").split(".")[:2])
    number[0] = 1000 * major + 10 * minor


@exported("cudaGetDeviceCount", "cuDeviceGetCount")
def count_gpus(count: IntOut):
    count[0] = len(machine.gpus)
    return 0 if machine.gpus else Status.NoDevice


@exported("cuDeviceGet")
def device_handle(handle: IntOut, number: c_int):
    handle[0] = machine.gpu_numbered(number).number


@exported("cuDeviceGetName")
def device_name(name: Address):
    ctypes.memmove(name, NAME + b"\0", len(NAME) + 1)


@exported("cuDeviceGetUuid")
def device_uuid(uuid: Address, number: c_int):
    ctypes.memset(uuid, number + 1, 16)


@exported("cudaDeviceGetAttribute", "cuDeviceGetAttribute")
def device_attribute(value: IntOut, attribute: c_int, number: c_int):
    from cuda.bindings.driver import CUdevice_attribute

    gpu = machine.gpu_numbered(number)
    values = {
        "MAX_THREADS_PER_BLOCK": 1024,
        "MAX_BLOCK_DIM_X": 1024,
        "MAX_BLOCK_DIM_Y": 1024,
        "MAX_BLOCK_DIM_Z": 64,
        "MAX_GRID_DIM_X": 2**31 - 1,
        "MAX_GRID_DIM_Y": 65535,
        "MAX_GRID_DIM_Z": 65535,
        "MAX_SHARED_MEMORY_PER_BLOCK": SHARED_BYTES,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": most_shared_bytes(gpu),
        "MAX_THREADS_PER_MULTIPROCESSOR": 1024,
        "WARP_SIZE": 32,
        "MULTIPROCESSOR_COUNT": MULTIPROCESSORS,
        "UNIFIED_ADDRESSING": 1,
        "COMPUTE_CAPABILITY_MAJOR": gpu.architecture // 10,
        "COMPUTE_CAPABILITY_MINOR": gpu.architecture % 10,
    }
    numbered = {int(getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")): values[name] for name in values}
    value[0] = numbered.get(attribute, 0)


@exported("cudaGetDeviceProperties")
def device_properties(address: Address, number: c_int):
    from cuda.bindings.runtime import cudaDeviceProp

    gpu, properties = machine.gpu_numbered(number), cudaDeviceProp(address)
    ctypes.memset(address, 0, 768)  # all that any version of the struct begins with
    device_name(address)
    properties.totalGlobalMem, properties.sharedMemPerBlock = gpu.memory.capacity, SHARED_BYTES
    properties.major, properties.minor = divmod(gpu.architecture, 10)
    properties.warpSize, properties.multiProcessorCount = 32, MULTIPROCESSORS


@exported("cudaDeviceCanAccessPeer")
def can_access_peer(can: IntOut):
    can[0] = False


@exported("cudaGetDevice")
def chosen_gpu(number: IntOut):
    number[0] = thread.bound.number if thread.bound else 0


@exported("cudaSetDevice")
def choose_gpu(number: c_int):
    """Since CUDA 12, this opens the GPU's context."""
    machine.bind(machine.gpu_numbered(number))


@exported("cuDevicePrimaryCtxRetain")
def open_context(context: Out, number: c_int):
    gpu = machine.gpu_numbered(number)
    context[0], gpu.has_context = gpu.context, True


@exported("cuDevicePrimaryCtxGetState")
def context_state(number: c_int, flags: IntOut, is_active: IntOut):
    flags[0], is_active[0] = 0, machine.gpu_numbered(number).has_context


@exported("cuCtxGetCurrent")
def current_context(context: Out):
    context[0] = thread.bound.context if thread.bound else 0


@exported("cuCtxGetDevice")
def gpu_of_context(number: IntOut):
    if not thread.bound:
        raise CudaError(Status.DeviceUninitialized)
    number[0] = thread.bound.number


@exported("cuCtxSetCurrent")
def set_context(context: Handle):
    thread.bound = machine.look_up(context) if context else None


@exported("cuCtxPushCurrent")
def push_context(context: Handle):
    thread.pushed.append(thread.bound)
    set_context(context)


@exported("cuCtxPopCurrent")
def pop_context(context: Out):
    if context:
        current_context(context)
    thread.bound = thread.pushed.pop() if thread.pushed else None


@exported("cuGetExportTable")
def private_functions():
    """NVIDIA's compilers and its own runtime ask for these undocumented tables. Without them they find no GPU."""
    raise CudaError(Status.NotSupported)
