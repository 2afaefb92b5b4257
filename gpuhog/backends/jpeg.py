"""Batches of JPEG files through nvImageCodec, on a back end's GPU or else in its CPU mode."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.lending import borrowed
from gpuhog.backends.protocol import Backend
from gpuhog.errors import optional

_CPU_ONLY = -99999
"""nvImageCodec's number for no GPU."""

_END_OF_IMAGE = b"\xff\xd9"


def require() -> Any:
    return optional("nvidia.nvimgcodec", "gpu-jpeg")


def decode(files: Sequence[bytes], backend: Backend) -> list[Array | None]:
    """Each file's RGB pixels as they are stored, where the back end computes. None if it is better left to the CPU.

    The pixels are complete, so any stream may read them. Keep them until it has.
    """
    # A GPU decodes a truncated file without complaint.
    whole = {n: content for n, content in enumerate(files) if content.rstrip(b"\0").endswith(_END_OF_IMAGE)}
    if not whole:
        return [None] * len(files)
    gpu = backend.device.runtime
    with borrowed((_Decoder, gpu), partial(_new_decoder, gpu)) as decoder:
        try:
            decoded = dict(zip(whole, decoder.decode([*whole.values()]), strict=True)) if decoder else {}
        except (RuntimeError, MemoryError):  # no room on the GPU, or a header that nvImageCodec cannot parse
            decoded = {}
    return [decoded.get(n) for n in range(len(files))]


def _new_decoder(gpu: Runtime | None) -> "_Decoder | None":
    """None is kept and lent as a decoder is, so that a failure is not repeated for every batch."""
    try:
        return _Decoder(gpu)
    except (RuntimeError, MemoryError) as error:
        cause = str(error).partition("\n")[0]
        warnings.warn(f"JPEG files are decoded on the CPU: {cause}", RuntimeWarning, stacklevel=1)
        return None


class _Decoder:
    """It takes one batch at a time, on a stream of its own. The callers are many, so it has one thread."""

    def __init__(self, gpu: Runtime | None) -> None:
        codec, self._gpu = require(), gpu
        self._as_stored = codec.DecodeParams(apply_exif_orientation=False)
        if gpu is None:
            self._codec = codec.Decoder(_CPU_ONLY, max_num_cpu_threads=1, backends=[codec.BackendKind.CPU_ONLY])
        else:
            with gpu.active():
                self._codec, self._stream = codec.Decoder(gpu.number, max_num_cpu_threads=1), gpu.new_stream()

    def decode(self, files: list[bytes]) -> list[Array | None]:
        if self._gpu is None:
            images = self._codec.decode(files, params=self._as_stored)
            return [None if image is None else np.asarray(image) for image in images]
        with self._gpu.active(self._stream):
            images = self._codec.decode(files, params=self._as_stored, cuda_stream=self._stream)
            self._gpu.wait()  # only this thread waits, while the others' batches keep the GPU busy
            return [None if image is None else self._gpu.share(image) for image in images]
