"""Copying images to the GPU while it computes."""

from dataclasses import dataclass

import numpy as np

from gpuhog.backends.cuda.runtime import DeviceArray, Runtime

_MOST_PINNED = 1 << 26


@dataclass
class _Lane:
    stream: int
    buffer: np.ndarray  # pinned bytes


class Uploader:
    """Each upload borrows a lane: a stream that does not wait for kernels, and a pinned buffer to copy from."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._idle: list[_Lane] = []

    def upload(self, image: np.ndarray) -> DeviceArray:
        """Returns when the copy is complete, so any stream may read it, and the lane's buffer is free again.

        The copy's memory goes back to the lane when it is dropped, whatever other streams have queued for it.
        """
        runtime = self.runtime
        with runtime.active():
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = _Lane(runtime.new_stream(), np.empty(0, np.uint8))
            if image.nbytes > _MOST_PINNED:
                staged = np.ascontiguousarray(image)
            else:
                if image.nbytes > len(lane.buffer):
                    lane.buffer = runtime.pinned(1 << image.nbytes.bit_length())
                staged = lane.buffer[: image.nbytes].view(image.dtype).reshape(image.shape)
                staged[...] = image
        try:
            with runtime.active(lane.stream):
                copy = runtime.upload(staged)
                runtime.wait()
        finally:
            self._idle.append(lane)
        return copy
