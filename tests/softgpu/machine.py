"""The GPUs, their memory and their streams. Tests may read all of it, and may lower a `Memory`'s capacity.

SOFTGPU_COUNT sets the number of GPUs, SOFTGPU_ARCH their compute capabilities in turn, and SOFTGPU_BYTES their memory.
"""

import bisect
import collections
import ctypes
import enum
import itertools
import mmap
import os
import sys
import threading


class Status(enum.IntEnum):
    """The Runtime and the Driver API give these the same numbers."""

    InvalidValue = 1
    MemoryAllocation = 2
    InitializationError = 3
    NoDevice = 100
    InvalidDevice = 101
    DeviceUninitialized = 201
    InvalidResourceHandle = 400
    SymbolNotFound = 500
    NotReady = 600
    IllegalAddress = 700
    NotSupported = 801
    Unknown = 999


class CudaError(Exception):
    """Makes the API call return a status. A reason marks it as the caller's mistake, and is printed."""

    def __init__(self, status, reason=None):
        self.status = status
        if reason:
            print(f"software GPU: {reason}", file=sys.stderr)


class Memory:
    """A range of addresses, none of which is given out twice."""

    _SPAN, _PAGE, _MAP_NORESERVE, _MOST_POISONED = 1 << 38, 4096, 0x4000, 64 << 20

    def __init__(self, capacity):
        self.capacity, self._first_counted = capacity, 0
        self._map = mmap.mmap(-1, self._SPAN, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | self._MAP_NORESERVE)
        self._base = self._top = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self._starts, self._sizes = [], {}

    def __contains__(self, address):
        return self._base <= address < self._base + self._SPAN

    @property
    def addresses(self):
        return range(self._base, self._top)

    @property
    def used(self):
        return sum(size for address, size in list(self._sizes.items()) if address >= self._first_counted)

    def count_from_now(self):
        self._first_counted = self._top

    def reserve(self, size):
        """Room that does not count as used, with a gap before it."""
        address = self._top + self._PAGE
        self._top = address + size + -size % self._PAGE
        return address

    def allocate(self, size):
        if self.used + size > self.capacity:
            raise CudaError(Status.MemoryAllocation)
        address = self.reserve(size)
        ctypes.memset(address, 255, min(size, self._MOST_POISONED))  # NaN
        self._starts.append(address)
        self._sizes[address] = size
        return address

    def free(self, address):
        size = self._sizes.pop(address)
        self._starts.remove(address)
        self._map.madvise(mmap.MADV_DONTNEED, address - self._base, size)

    def check(self, address, size):
        later = bisect.bisect_right(self._starts, address)
        if not later or address + size > (start := self._starts[later - 1]) + self._sizes[start]:
            raise CudaError(Status.InvalidValue, f"{size} bytes at {address:#x} are outside any allocation")


class Stream:
    """Its work happens only when something waits for it, so a missing wait gives a wrong result."""

    def __init__(self, gpu, is_blocking):
        self.gpu, self.is_blocking = gpu, is_blocking
        self.queued = self.started = 0
        self._work = collections.deque()

    def add(self, work):
        """The GPU's default stream and its blocking streams wait for each other."""
        default = self.gpu.default_stream
        for other in list(self.gpu.busy_streams):
            if (self is default and other.is_blocking) or (other is default and self.is_blocking):
                self._append(other.mark().reach)
        self._append(work)

    def _append(self, work):
        self._work.append(work)
        self.queued += 1
        self.gpu.busy_streams[self] = None

    def mark(self):
        return Mark(self, self.queued)

    def run(self, until):
        while self.started < until:
            self.started += 1
            work = self._work.popleft()
            if not self._work:
                del self.gpu.busy_streams[self]
            work()

    def finish(self):
        self.add(lambda: None)
        self.run(self.queued)


class Mark(collections.namedtuple("Mark", "stream position")):
    """All that a stream had queued at some moment."""

    def reach(self):
        self.stream.run(self.position)

    @property
    def is_reached(self):
        return self.stream.started >= self.position


class Gpu:
    def __init__(self, number, architecture, capacity):
        self.number, self.architecture, self.memory = number, architecture, Memory(capacity)
        self.has_context = False  # on a real GPU, one takes some hundreds of MB until the process ends
        self.default_stream, self.busy_streams = Stream(self, is_blocking=False), {}
        self.context = new_handle(self)

    def finish(self):
        for stream in list(self.busy_streams):
            stream.mark().reach()


class _Thread(threading.local):
    def __init__(self):
        self.bound = None  # the GPU whose context is current
        self.pushed, self.default_streams = [], {}


def new_handle(thing):
    handle = next(_handles)
    objects[handle] = thing
    return handle


def look_up(handle):
    if handle not in objects:
        raise CudaError(Status.InvalidResourceHandle, f"{handle:#x} is no handle, or has been destroyed")
    return objects[handle]


def gpu_numbered(number):
    if not 0 <= number < len(gpus):
        raise CudaError(Status.InvalidDevice)
    return gpus[number]


def bind(gpu):
    thread.bound, gpu.has_context = gpu, True
    return gpu


def current_gpu():
    """As in the Runtime API, a thread that has chosen none opens the first GPU's context."""
    return thread.bound or bind(gpus[0])


def stream_of(handle):
    """0 and 1 mean the current GPU's default stream, and 2 means that of the calling thread."""
    if handle > 2:
        return look_up(handle)
    gpu = current_gpu()
    return thread.default_streams.setdefault(gpu, Stream(gpu, is_blocking=True)) if handle == 2 else gpu.default_stream


def gpu_holding(address):
    return next((gpu for gpu in gpus if address in gpu.memory), None)


def memory_holding(address, size):
    """None for ordinary main memory."""
    memory = next((each for each in (pinned, *(gpu.memory for gpu in gpus)) if address in each), None)
    if memory:
        memory.check(address, size)
    return memory


def _configured_gpus():
    architectures = itertools.cycle(map(int, os.environ.get("SOFTGPU_ARCH", "90,75").split(",")))
    capacity = int(os.environ.get("SOFTGPU_BYTES", 8 << 30))
    return [Gpu(number, next(architectures), capacity) for number in range(int(os.environ.get("SOFTGPU_COUNT", 2)))]


_handles, objects = itertools.count(0x10000, 0x100), {}
thread, gpus, pinned = _Thread(), _configured_gpus(), Memory(1 << 36)
launches = collections.Counter()
"""By the kernel's name."""
