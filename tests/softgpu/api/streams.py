"""Streams and events."""

import time
from ctypes import POINTER, c_float, c_int

from tests.softgpu import machine
from tests.softgpu.api.exports import Handle, IntOut, Out, exported
from tests.softgpu.machine import CudaError, Status, look_up, stream_of

_NON_BLOCKING = 1
_MOST_QUERIES = 1000
"""Asking whether an event has happened does not make it happen, unless the caller is clearly waiting that way."""


class Event:
    def __init__(self, gpu):
        self.gpu, self.time, self.queries = gpu, None, 0
        self.mark = machine.Mark(gpu.default_stream, 0)  # until it is recorded, there is nothing to wait for


@exported("cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority", "cuStreamCreate")
def create_stream(handle: Out, flags: c_int):
    handle[0] = machine.new_handle(machine.Stream(machine.current_gpu(), is_blocking=not flags & _NON_BLOCKING))


@exported("cudaEventCreate", "cudaEventCreateWithFlags", "cuEventCreate")
def create_event(handle: Out):
    handle[0] = machine.new_handle(Event(machine.current_gpu()))


@exported("cudaStreamDestroy", "cuStreamDestroy", "cudaEventDestroy", "cuEventDestroy")
def destroy(handle: Handle):
    """Work that is queued still happens."""
    look_up(handle)
    del machine.objects[handle]


@exported("cudaStreamGetFlags")
def stream_flags(handle: Handle, flags: IntOut):
    flags[0] = _NON_BLOCKING if handle > 2 and not stream_of(handle).is_blocking else 0


@exported("cuStreamGetCtx")
def context_of_stream(handle: Handle, context: Out):
    context[0] = stream_of(handle).gpu.context


@exported("cudaStreamIsCapturing")
def is_capturing(handle: Handle, status: IntOut):
    status[0] = False


@exported("cudaStreamSynchronize", "cuStreamSynchronize", "cudaStreamQuery")
def wait_for_stream(handle: Handle):
    stream_of(handle).finish()


@exported("cudaDeviceSynchronize", "cuCtxSynchronize")
def wait_for_gpu():
    machine.current_gpu().finish()


@exported("cudaEventRecord", "cuEventRecord")
def record(event_handle: Handle, stream_handle: Handle):
    event, stream = look_up(event_handle), stream_of(stream_handle)
    if event.gpu is not stream.gpu:
        raise CudaError(Status.InvalidResourceHandle, "an event and its stream are on different GPUs")
    stream.add(lambda: setattr(event, "time", time.perf_counter()))
    event.mark, event.queries = stream.mark(), 0
    if stream.queued == stream.started + 1:  # with nothing before it, it happens now
        event.mark.reach()


@exported("cudaStreamWaitEvent", "cuStreamWaitEvent")
def follow(stream: Handle, event: Handle):
    stream_of(stream).add(look_up(event).mark.reach)


@exported("cudaEventSynchronize", "cuEventSynchronize")
def wait_for_event(event: Handle):
    look_up(event).mark.reach()


@exported("cudaEventQuery")
def query(handle: Handle):
    event = look_up(handle)
    event.queries += 1
    if event.queries > _MOST_QUERIES:
        event.mark.reach()
    return 0 if event.mark.is_reached else Status.NotReady


@exported("cudaEventElapsedTime")
def elapsed(milliseconds: POINTER(c_float), start: Handle, end: Handle):
    if not (look_up(start).mark.is_reached and look_up(end).mark.is_reached):
        raise CudaError(Status.NotReady)
    milliseconds[0] = 1000 * (look_up(end).time - look_up(start).time)
