"""Stand-ins for NVIDIA's decoders on an emulated GPU. Their pixels arrive only when their stream gets that far."""

import io
from functools import partial
from types import SimpleNamespace

import numpy as np
from PIL import Image


def _queued(gpu, stream, target, pixels):
    """Only DLPack gets at the result, and it does nothing for the order of streams."""
    with gpu.active(stream):
        gpu.copy_in(target, np.ascontiguousarray(pixels))
    return SimpleNamespace(__dlpack__=lambda: target)


class ImageCodec:
    """The module `nvidia.nvimgcodec`."""

    DecodeParams = SimpleNamespace

    def __init__(self, gpu, fails=False):
        self.gpu, self.fails, self.decoders, self.batches = gpu, fails, 0, []

    def Decoder(self, device_id, max_num_cpu_threads):
        assert device_id == self.gpu.number
        self.decoders += 1
        return SimpleNamespace(decode=self._decode)

    def _decode(self, files, *, params, cuda_stream):
        assert not params.apply_exif_orientation
        self.gpu.check_current()
        if self.fails:
            raise RuntimeError("out of memory")
        self.batches.append(len(files))
        return list(map(partial(self._image, cuda_stream), files))

    def _image(self, stream, content):
        pixels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
        with self.gpu.active(stream):
            return _queued(self.gpu, stream, self.gpu.empty(pixels.shape, np.uint8), pixels)
