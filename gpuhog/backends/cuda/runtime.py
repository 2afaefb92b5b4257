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

Mark = Hashable
"""A point in a stream's work. Unlike the stream's address, it means the same in any thread, and outlasts the stream."""

PER_THREAD_STREAM = 2
"""The address that stands for another stream in each thread."""

_DEFAULT_STREAM = 0

_OLDEST_CUPY = 14
_OLDEST_GPU = 50
"""The least compute capability that CUDA 12 compiles for."""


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

    def mark(self) -> Mark:
        """The end of all that the stream in use has queued by now."""

    def follow(self, mark: Mark) -> None:
        """Let later work start only after a mark has been reached. The host does not wait."""

    def pinned(self, size: int) -> np.ndarray:
        """Bytes of main memory that the GPU copies from while the host goes on, or ordinary ones if none are left.

        Making and freeing them is slow.
        """

    def free_bytes(self) -> int: ...

    def return_memory(self) -> None:
        """Hand the memory of freed arrays to the driver, for other libraries. This waits for the whole GPU."""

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


class _Event:
    """A mark. Its event is used again, since making and destroying one for each frame would cost more than its use."""

    def __init__(self, event: Any, spare: list[Any]) -> None:
        self.event, self._spare = event, spare

    def __del__(self) -> None:
        self._spare.append(self.event)


class CupyRuntime:
    def __init__(self, number: int) -> None:
        try:
            import cupy
        except ImportError as error:
            raise NoGpuError(
                f"CuPy cannot be imported ({error}). With an NVIDIA GPU, {install_command('cu13')}, "
                "or take [cu12] if nvidia-smi shows CUDA 12 or the GPU is older than a T4"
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
        self._streams: dict[int, Any] = {_DEFAULT_STREAM: cupy.cuda.Stream.null}
        self._pool = cupy.get_default_memory_pool()
        properties = cupy.cuda.runtime.getDeviceProperties(number)  # `Device.compute_capability` would open the GPU
        self.name = f"cuda:{number} ({properties['name'].decode()})"
        self.array_type: type = cupy.ndarray
        self._spare_events: list[Any] = []
        self._check_versions(10 * properties["major"] + properties["minor"])

    def _check_versions(self, capability: int) -> None:
        cupy = self._cupy
        if int(cupy.__version__.split(".")[0]) < _OLDEST_CUPY:
            raise DeviceError(
                f"CuPy {cupy.__version__} is installed, and gpuhog needs CuPy {_OLDEST_CUPY} or later: "
                f"{install_command('cu13')}"
            )
        try:
            oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
        except RuntimeError as error:
            raise DeviceError(f"CUDA's compiler cannot be loaded ({error}): {install_command('cu13')}") from error
        if capability < oldest:
            remedy = f"uninstall cupy-cuda13x, and {install_command('cu12')}"
            raise DeviceError(
                f"{self.name} has compute capability {capability / 10}, and the installed CUDA compiles only for "
                f"{oldest / 10} and later: {remedy if capability >= _OLDEST_GPU else 'use the CPU'}"
            )

    @contextmanager
    def active(self, stream: int | None = None) -> Iterator[None]:
        cuda = self._cupy.cuda
        context, before = cuda.driver.ctxGetCurrent(), None
        cuda.runtime.setDevice(self.number)
        try:
            if stream is not None and stream != self.stream():
                # Leaving `with stream:` would forget a stream that the caller chose with `use()`.
                before = cuda.get_current_stream()
                self._stream_at(stream).use()
            # Importing cuML makes CuPy call cudaMalloc for every array, in the whole process. We keep to its pool.
            with cuda.using_allocator(self._pool.malloc):
                yield
        finally:
            if before is not None:
                before.use()
            self._restore(context)

    def _stream_at(self, address: int) -> Any:
        if address in self._streams:
            return self._streams[address]
        return self._cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, address)))

    def _restore(self, context: int) -> None:
        """Going back by the GPU's number would open GPU 0, with hundreds of MB, for a thread that had no context."""
        cuda = self._cupy.cuda
        cuda.driver.ctxSetCurrent(context)
        if not context and cuda.runtime.getDevice() == self.number:
            cuda.runtime.setDevice(self.number)  # CuPy gives a thread the context of its current GPU only once

    def stream(self) -> int:
        return self._cupy.cuda.get_current_stream().ptr

    def new_stream(self) -> int:
        stream = self._cupy.cuda.Stream(non_blocking=True)
        self._streams[stream.ptr] = stream
        return stream.ptr

    def mark(self) -> Mark:
        """All threads share the default stream, and it lasts. So one later event serves all of a batch's frames."""
        stream = self._cupy.cuda.get_current_stream()
        return self._recorded(stream) if stream.ptr else _DEFAULT_STREAM

    def follow(self, mark: Any) -> None:
        recorded = self._recorded(self._streams[_DEFAULT_STREAM]) if mark == _DEFAULT_STREAM else mark
        self._cupy.cuda.get_current_stream().wait_event(recorded.event)

    def _recorded(self, stream: Any) -> _Event:
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = self._cupy.cuda.Event(disable_timing=True)
        event.record(stream)
        return _Event(event, self._spare_events)

    def pinned(self, size: int) -> np.ndarray:
        cuda = self._cupy.cuda
        try:  # CuPy's pool would never give it back
            memory = cuda.PinnedMemory(size, cuda.runtime.hostAllocPortable)
        except cuda.runtime.CUDARuntimeError:
            return np.empty(size, np.uint8)
        return np.frombuffer(cuda.PinnedMemoryPointer(memory, 0), np.uint8, size)

    def free_bytes(self) -> int:
        return self._cupy.cuda.runtime.memGetInfo()[0] + self._pool.free_bytes()

    def return_memory(self) -> None:
        self._pool.free_all_blocks()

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
