"""From a stack of images to the descriptors of their windows.

The launches are written down once for the stack's shape and layout, and then run for any stack like it. After the first
run nothing is uploaded, and the host waits only if the pixels' type can hold values that are at fault.
"""

import threading
from functools import partial

import numpy as np

from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.device import Gpu
from gpuhog.backends.cuda.images import Checks, Images, InPlace, Stack, device_bytes
from gpuhog.backends.cuda.kinds import Kind
from gpuhog.backends.cuda.library import Library
from gpuhog.backends.cuda.runtime import PER_THREAD_STREAM, DeviceArray
from gpuhog.backends.cuda.transfers import CHUNK_BYTES, Channel, in_memory_order
from gpuhog.backends.protocol import PixelRule
from gpuhog.geometry import Plan

_MOST_SCRATCH = 1 << 28
"""Launches over this much memory already take far longer than it takes to queue them."""


class Description:
    """The launches for the first `count` images of a stack, which is as many as fit `limit` bytes."""

    def __init__(self, library: Library, array: DeviceArray, plan: Plan, rule: PixelRule, limit: int) -> None:
        self.kind = kind = Kind.of(array, plan, rule)
        commands, engine = Commands(library.runtime), library.engine(kind.lattice, *kind.engine_pixels)
        self.pixels, self.length = commands.given(kind.dtype), kind.lattice.descriptor.length
        self.targets: list[tuple[Buffer, slice]] = []  # and the rows of the features that each stands for
        place = InPlace(self.pixels, len(array), array.strides)

        if whole := engine.describe_whole(commands, plan, place):
            self.count, self.checks = whole.images, Checks(flags=whole.flag)
            self.targets.append((whole.features, slice(0, whole.images)))
        else:
            self.count = min(max(limit // device_bytes(array), 1), len(array))
            images = Images.stacked(commands, Stack(plan, self.count, array.shape[3]), place)
            self.checks, first = kind.read(commands, images), 0
            for piece in engine.pieces(commands, images, limit, place):
                target, rows = commands.given(np.float32), int(piece.table["windows"].sum())
                engine.copy(commands, piece, target)
                self.targets.append((target, slice(first, first + rows)))
                first += rows
        self.program = commands.bind(partial(np.empty, dtype=np.uint8))
        self.nbytes = self.program.nbytes

    def run(self, array: DeviceArray, features: DeviceArray) -> None:
        """Both have `count` images."""
        given = {self.pixels: array, self.targets[0][0]: features}
        if len(self.targets) > 1:
            given |= {target: features.reshape(-1, self.length)[rows] for target, rows in self.targets}
        self.program.start(given)
        if any(self.checks):
            self.program.finish()
            self.kind.check_stack(self.checks, array)


class Describer:
    """Its methods are called with the GPU current."""

    def __init__(self, device: Gpu, library: Library) -> None:
        self.device, self.runtime, self.library = device, device.runtime, library

    def on_device(self, images: DeviceArray, plan: Plan, rule: PixelRule) -> DeviceArray:
        """On the current stream."""
        features = self.runtime.empty(_feature_shape(images, plan), np.float32)
        if 0 not in features.shape:
            self._fill(features, images, plan, rule)
        return features

    def in_main_memory(self, images: np.ndarray, plan: Plan, rule: PixelRule) -> np.ndarray:
        features, ring = np.empty(_feature_shape(images, plan), np.float32), self.device.ring
        if not features.size:
            return features

        def there_and_back(channel: Channel, run: slice) -> None:
            some, restore = in_memory_order(images[run])
            copy = self.runtime.empty(some.shape, some.dtype.type)
            channel.send(copy, some)
            channel.fetch(features[run], self.on_device(restore(copy), plan, rule))

        limit = self._limit()
        if step := min(CHUNK_BYTES, limit // ring.size) // max(images[0].nbytes, features[0].nbytes):
            ring.in_chunks(there_and_back, len(images), step)
        else:
            for image, windows in zip(images, features, strict=True):
                self._large_image(windows, image, plan, rule, limit)
        return features

    def _large_image(self, windows: np.ndarray, image: np.ndarray, plan: Plan, rule: PixelRule, limit: int) -> None:
        """All the channels share its upload, and then the download of each run of windows that fits `limit` bytes."""
        ring, (ordered, restore) = self.device.ring, in_memory_order(image)
        stack, most = restore(ring.upload(ordered))[None], max(limit // windows[0].nbytes, 1)
        for first, part in plan.chunks(most) if len(windows) > most else [(0, plan)]:
            ring.download(self.on_device(stack, part, rule), windows[first : first + part.window_count])

    def _fill(self, features: DeviceArray, images: DeviceArray, plan: Plan, rule: PixelRule) -> None:
        # A run may still be under way when the next is queued, so only those on one stream can share their memory.
        stream = self.runtime.stream()
        queue = threading.current_thread() if stream == PER_THREAD_STREAM else stream
        key = plan, rule, images.shape, images.strides, images.dtype, queue
        description = self.device.shelf.take(key) or Description(self.library, images, plan, rule, self._limit())
        step, count = description.count, len(images)
        if step == count:
            description.run(images, features)
        else:
            for first in range(0, count - step + 1, step):
                description.run(images[first : first + step], features[first : first + step])
        self.device.shelf.put(key, description)
        if left := count % step:
            self._fill(features[-left:], images[-left:], plan, rule)

    def _limit(self) -> int:
        return min(self.device.budget() // 2, _MOST_SCRATCH)


def _feature_shape(images: DeviceArray, plan: Plan) -> tuple[int, int, int]:
    return len(images), plan.window_count, plan.lattice.descriptor.length
