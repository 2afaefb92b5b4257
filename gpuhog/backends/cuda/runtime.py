"""The little that the host code needs from a GPU, and CuPy's way of providing it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from gpuhog.errors import DeviceError, install_command

DeviceArray = Any
"""Has `shape`, `dtype`, `strides`, `flags.c_contiguous`, `data.ptr`, `reshape`, `view`, `copy` and basic slicing."""

Function = Callable[[tuple[int], tuple[int], Sequence[Any]], None]
"""A compiled kernel, called with its grid, its block and its arguments."""


class Runtime(Hashable, Protocol):
    """One GPU. Work is queued in order on the calling thread's stream; only `wait` and `download` wait for it."""

    number: int
    count: int  # of the machine's GPUs
    name: str
    array_type: type

    def active(self, stream: int | None = None) -> AbstractContextManager[Any]:
        """The context in which the other methods are called. Given a stream's address, they use that stream."""

    def stream(self) -> int:
        """The address of the stream in use."""

    def new_stream(self) -> int:
        """The address of a stream that waits for no other."""

    def follow(self, stream: int) -> None:
        """Let later work start only after all that another stream has queued by now. The host does not wait."""

    def pinned(self, size: int) -> np.ndarray:
        """Bytes of main memory that the GPU copies from while the host goes on."""

    def free_bytes(self) -> int: ...

    def empty(self, shape: tuple[int, ...], dtype: type) -> DeviceArray: ...

    def share(self, array: Any) -> DeviceArray:
        """Another library's array on this GPU, through DLPack."""

    def upload(self, array: np.ndarray) -> DeviceArray:
        """A copy of a contiguous array, which must not change until the next wait."""

    def download(self, array: DeviceArray, out: np.ndarray | None = None) -> np.ndarray: ...

    def copy_in(self, target: DeviceArray, source: np.ndarray) -> None:
        """Queue a copy between contiguous arrays. The source must not change until the next wait."""

    def copy_out(self, target: np.ndarray, source: DeviceArray) -> None:
        """Queue a copy between contiguous arrays. The target is complete after the next wait."""

    def wait(self) -> None: ...

    def elapsed(self, work: Callable[[], object]) -> float:
        """The seconds between events before and after some work."""

    def compile(self, source: str, name: str) -> Function: ...


class NoGpuError(DeviceError):
    """CuPy, the driver or the GPU is absent, as opposed to present and failing."""


class CupyRuntime:
    def __init__(self, number: int) -> None:
        try:
            import cupy
        except ImportError as error:
            raise NoGpuError(
                f"CuPy cannot be imported ({error}). With an NVIDIA GPU, {install_command('cu13')}, "
                "or take [cu12] if nvidia-smi shows CUDA 12"
            ) from error
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise NoGpuError(
                f"CUDA finds no GPU ({error}). Install an NVIDIA driver as new as CuPy's CUDA version, and start "
                'worker processes with "spawn": CUDA does not survive a fork'
            ) from error
        if number >= count:
            raise DeviceError(f"there is no cuda:{number}: this machine's GPUs are cuda:0 to cuda:{count - 1}")
        self._cupy, self.number, self.count = cupy, number, count
        self._streams: dict[int, Any] = {0: cupy.cuda.Stream.null}
        self._pool = cupy.get_default_memory_pool()
        self.name = f"cuda:{number} ({cupy.cuda.runtime.getDeviceProperties(number)['name'].decode()})"
        self.array_type: type = cupy.ndarray

    @contextmanager
    def active(self, stream: int | None = None) -> Iterator[None]:
        cuda = self._cupy.cuda
        # Importing cuML makes CuPy call cudaMalloc for every array, in the whole process. We keep to its pool.
        with cuda.Device(self.number), cuda.using_allocator(self._pool.malloc):
            if stream is None or stream == self.stream():
                yield
                return
            foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
            # Leaving `with stream:` would forget a stream that the caller chose with `use()`.
            before = cuda.get_current_stream()
            (self._streams[stream] if stream in self._streams else cuda.Stream.from_external(foreign)).use()
            try:
                yield
            finally:
                before.use()

    def stream(self) -> int:
        return self._cupy.cuda.get_current_stream().ptr

    def new_stream(self) -> int:
        stream = self._cupy.cuda.Stream(non_blocking=True)
        self._streams[stream.ptr] = stream
        return stream.ptr

    def follow(self, stream: int) -> None:
        cuda = self._cupy.cuda
        event = cuda.Event(disable_timing=True)
        cuda.runtime.eventRecord(event.ptr, stream)
        cuda.runtime.streamWaitEvent(self.stream(), event.ptr)

    def pinned(self, size: int) -> np.ndarray:
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def free_bytes(self) -> int:
        return self._cupy.cuda.runtime.memGetInfo()[0] + self._pool.free_bytes()

    def empty(self, shape: tuple[int, ...], dtype: type) -> DeviceArray:
        return self._cupy.empty(shape, dtype)

    def share(self, array: Any) -> DeviceArray:
        return self._cupy.from_dlpack(array)

    def upload(self, array: np.ndarray) -> DeviceArray:
        target = self._cupy.empty(array.shape, array.dtype)
        self.copy_in(target, array)  # `cupy.asarray` would first make a pinned copy of its own
        return target

    def copy_in(self, target: DeviceArray, source: np.ndarray) -> None:
        self._copy(target.data.ptr, source.ctypes.data, source.nbytes, self._cupy.cuda.runtime.memcpyHostToDevice)

    def copy_out(self, target: np.ndarray, source: DeviceArray) -> None:
        self._copy(target.ctypes.data, source.data.ptr, target.nbytes, self._cupy.cuda.runtime.memcpyDeviceToHost)

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        if size:
            self._cupy.cuda.runtime.memcpyAsync(target, source, size, direction, self.stream())

    def download(self, array: DeviceArray, out: np.ndarray | None = None) -> np.ndarray:
        return array.get(out=out)

    def wait(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def elapsed(self, work: Callable[[], object]) -> float:
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        start.record()
        work()
        end.record()
        end.synchronize()
        return self._cupy.cuda.get_elapsed_time(start, end) / 1000

    def compile(self, source: str, name: str) -> Function:
        return self._cupy.RawModule(code=source, options=("--std=c++17",)).get_function(name)


def open_runtime(number: int) -> Runtime:
    return CupyRuntime(number)
