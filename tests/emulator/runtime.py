"""A stand-in for a GPU, as strict as one: its arrays are not NumPy's, and work happens only when someone waits."""

import contextlib
import ctypes
import itertools
import threading
import time
import weakref
from collections import defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np

from gpuhog.backends.cuda.runtime import PER_THREAD_STREAM
from tests.emulator.compiler import library


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """What the host may know of an array on a device. As in CuPy, NumPy's functions of it give device arrays."""

    def __init__(self, memory, runtime):
        self._memory, self._runtime = memory, runtime
        self.shape, self.ndim, self.dtype = memory.shape, memory.ndim, memory.dtype
        self.strides, self.flags, self.nbytes = memory.strides, memory.flags, memory.nbytes
        self.data = SimpleNamespace(ptr=memory.ctypes.data)

    def __getitem__(self, index):
        if isinstance(index, np.ndarray | list):  # a copy
            return self._apply(lambda memory: memory[index], (self,), {})
        return DeviceArray(self._memory[index], self._runtime)

    def __iter__(self):
        return (self[n] for n in range(len(self)))

    def __len__(self):
        return self.shape[0]

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array does not turn into a NumPy array by itself")

    def __dlpack_device__(self):
        return 2, self._runtime.number

    def reshape(self, *shape):
        view = self._memory.reshape(shape)
        if view.size and not np.may_share_memory(view, self._memory):  # NumPy 2.0 has no `copy=False` for this
            raise ValueError("this shape would need a copy")
        return DeviceArray(view, self._runtime)

    def transpose(self, *axes):
        return DeviceArray(self._memory.transpose(*axes), self._runtime)

    def copy(self):
        """Queued, as a copy on the device is."""
        self._runtime.check_current()
        with self._runtime.active():
            target = self._runtime.empty(self.shape, self.dtype)
        self._runtime._stream.append(partial(np.copyto, target._memory, self._memory))
        return target

    def view(self, dtype):
        return DeviceArray(self._memory.view(dtype), self._runtime)

    def astype(self, dtype, copy=True):
        return self if dtype == self.dtype and not copy else self._apply(np.astype, (self, dtype), {})

    def item(self):
        return self.tolist()

    def tolist(self):
        with self._runtime.active():
            return self._runtime.download(self).tolist()

    def min(self, **options):
        return np.min(self, **options)

    def max(self, **options):
        return np.max(self, **options)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return self._apply(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return self._apply(function, args, kwargs)

    def _apply(self, function, args, kwargs):
        def values(argument):
            if isinstance(argument, list | tuple):
                return type(argument)(map(values, argument))
            assert not isinstance(argument, np.ndarray), "CuPy does not mix its arrays with NumPy's"
            return argument._memory if isinstance(argument, DeviceArray) else argument

        self._runtime.check_current()
        self._runtime.wait()
        result = function(*values(args), **{name: values(value) for name, value in kwargs.items()})
        if not isinstance(result, np.ndarray):
            return result
        with self._runtime.active():
            target = self._runtime.empty(result.shape, result.dtype)
        target._memory[...] = result
        return target


class _Thread(threading.local):
    """As in CUDA, each thread has a current GPU, which is 0 at first, and on each GPU a current stream."""

    gpu = 0
    depth = 0

    def __init__(self):
        self.streams = {}


_thread = _Thread()


class EmulatedRuntime:
    """`order` is 0 to run blocks, warps and lanes forward, 1 for backward, and more for a scrambled order."""

    array_type = DeviceArray
    _lock = threading.RLock()  # one for all, since they share the compiled kernels and their static memory

    def __init__(self, build="fused", order=2, capacity=1 << 32, number=0, count=1):
        self.number, self.count, self.name = number, count, f"cuda:{number} (emulator)"
        self.build, self.order, self.capacity = build, order, capacity
        self.used = self.peak = 0
        self.launches, self.uploads, self.downloads, self.waits = [], [], 0, 0
        self._streams = defaultdict(deque, {0: deque()})
        self._addresses = itertools.count(PER_THREAD_STREAM + 1)
        self.pinned_bytes = 0

    @contextlib.contextmanager
    def active(self, stream=None):
        before = _thread.gpu, self.stream()
        _thread.gpu, _thread.streams[self] = self.number, self.stream() if stream is None else stream
        _thread.depth += 1
        try:
            yield
        finally:
            _thread.depth -= 1
            _thread.gpu, _thread.streams[self] = before

    def check_current(self):
        assert _thread.gpu == self.number, f"GPU {_thread.gpu} is current, and this is for GPU {self.number}"

    def _check_active(self):
        assert _thread.depth, "the device is not active"
        self.check_current()

    def stream(self):
        return _thread.streams.get(self, 0)

    def new_stream(self):
        """Each has a queue of its own, which runs only when that stream is waited for."""
        self._check_active()
        return next(self._addresses)

    def mark(self):
        self._check_active()
        queue, reached = self._stream, []
        queue.append(lambda: reached.append(True))

        def catch_up():
            while not reached:
                queue.popleft()()

        return catch_up

    def follow(self, mark):
        self._stream.append(mark)

    @property
    def _stream(self):
        return self._streams[threading.current_thread() if self.stream() == PER_THREAD_STREAM else self.stream()]

    def pinned(self, size):
        self._check_active()
        memory = np.empty(size, np.uint8)
        self.pinned_bytes += size
        weakref.finalize(memory, lambda: setattr(self, "pinned_bytes", self.pinned_bytes - size))
        return memory

    def return_memory(self):
        self._check_active()

    def free_bytes(self):
        return self.capacity - self.used

    def empty(self, shape, dtype):
        self._check_active()
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size > self.capacity - self.used:
            raise MemoryError(f"{size} bytes are wanted and {self.free_bytes()} are free")
        storage = bytearray(b"\xff" * size)  # NaN, or -1
        memory = np.frombuffer(storage, dtype)
        weakref.finalize(memory, self._free, storage, self._stream)
        self.used += size
        self.peak = max(self.peak, self.used)
        return DeviceArray(memory.reshape(shape), self)

    def _free(self, storage, stream):
        """As in CuPy's pool, work already queued may still use freed memory, and later work may not."""
        self.used -= len(storage)
        stream.append(lambda: np.frombuffer(storage, np.uint8).fill(255))

    def share(self, array):
        return array.__dlpack__()

    def upload(self, array):
        target = self.empty(array.shape, array.dtype)
        self.copy_in(target, array)
        return target

    def download(self, array, out=None):
        out = np.empty(array.shape, array.dtype) if out is None else out
        assert out.shape == array.shape
        assert out.dtype == array.dtype
        assert out.flags.c_contiguous
        self.copy_out(out, array)
        self.wait()
        return out

    def copy_in(self, target, source):
        self._check_active()
        assert target._memory.nbytes == source.nbytes
        assert source.flags.c_contiguous
        self.uploads.append(source.nbytes)
        address = target.data.ptr
        self._stream.append(lambda: ctypes.memmove(address, source.ctypes.data, source.nbytes))

    def copy_out(self, target, source):
        self.downloads += 1
        self._stream.append(lambda: np.copyto(target, source._memory))

    def wait(self):
        self.waits += 1
        self.drain()

    def drain(self):
        with self._lock:
            while self._stream:
                self._stream.popleft()()

    def elapsed(self, work):
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def compile(self, source, name):
        launch = library(source, self.build)[f"launch_{name}"]
        launch.restype = ctypes.c_char_p

        def function(grid, block, arguments):
            self._check_active()
            values = [np.array(np.uintp(a.data.ptr) if isinstance(a, DeviceArray) else a) for a in arguments]

            def run():
                pointers = (ctypes.c_void_p * len(values))(*[value.ctypes.data for value in values])
                if error := launch(*grid, *block, self.order, pointers):
                    raise RuntimeError(f"{name}: {error.decode()}")

            self.launches.append(name)
            self._stream.append(run)

        return function
