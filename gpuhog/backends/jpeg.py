"""JPEG decoding by nvImageCodec, on a back end's GPU or else in its CPU mode."""

import threading
from typing import Any

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.cuda import CudaBackend
from gpuhog.backends.protocol import Backend
from gpuhog.errors import optional

_CPU_ONLY = -99999
_local = threading.local()


def require() -> Any:
    return optional("nvidia.nvimgcodec", "gpu-jpeg")


def decode(content: bytes, backend: Backend) -> Array | None:
    """Upright RGB pixels where the back end computes, or None if the file is better left to Pillow."""
    if not content.rstrip(b"\0").endswith(b"\xff\xd9"):  # a GPU decodes a truncated file without complaint
        return None
    if not isinstance(backend, CudaBackend):
        image = _decoder(_CPU_ONLY).decode(content)
        return None if image is None else np.array(image)
    with backend.device.runtime.active():
        image = _decoder(backend.device.runtime.number).decode(content)
        return None if image is None else backend.device.runtime.share(image)


def _decoder(gpu: int) -> Any:
    """One for each thread, since a decoder takes one call at a time."""
    decoders, codec = vars(_local).setdefault("decoders", {}), require()
    if gpu not in decoders:
        options = {"backends": [codec.BackendKind.CPU_ONLY]} if gpu == _CPU_ONLY else {}
        decoders[gpu] = codec.Decoder(device_id=gpu, max_num_cpu_threads=1, **options)
    return decoders[gpu]
