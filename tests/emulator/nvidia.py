"""Stand-ins for NVIDIA's decoders on an emulated GPU. Their pixels arrive only when their stream gets that far."""

import ctypes
import io
from functools import partial
from itertools import count
from types import SimpleNamespace

import av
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
        if self.fails == "to start":
            raise RuntimeError("no nvJPEG\nand more")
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


class VideoCodec:
    """The module `PyNvVideoCodec`. Like NVDEC, it gets bare packets with no container's header, and reuses its frames.

    `alter` may change or drop each frame, given its number in the session.
    """

    cudaVideoCodec = SimpleNamespace(H264="h264", HEVC="hevc", VP9="vp9", AV1="libdav1d")
    OutputColorType = SimpleNamespace(RGB="rgb24")

    def __init__(self, gpu, alter=lambda number, pixels: pixels):
        self.gpu, self.alter, self.sessions, self.frames = gpu, alter, 0, 0

    def PacketData(self):
        return SimpleNamespace(bsl_data=0, bsl=0, pts=0)

    def CreateDecoder(self, *, gpuid, codec, cudacontext, cudastream, usedevicememory, outputColorType):
        assert gpuid == self.gpu.number
        assert cudacontext == 0
        assert usedevicememory
        self.sessions += 1
        decoder, surfaces, numbers = av.CodecContext.create(codec, "r"), {}, count()
        decoder.thread_count = 1

        def decode(data):
            packet, frames = None, []
            if data.bsl:
                packet = av.Packet(data.bsl)
                packet.update(ctypes.string_at(data.bsl_data, data.bsl))
                packet.pts = data.pts
            for slot, frame in enumerate(decoder.decode(packet)):
                pixels = self.alter(next(numbers), frame.to_ndarray(format=outputColorType, threads=1))
                if pixels is not None:
                    if (slot, pixels.shape) not in surfaces:
                        surfaces[slot, pixels.shape] = self.gpu.empty(pixels.shape, np.uint8)
                    frames.append(_queued(self.gpu, cudastream, surfaces[slot, pixels.shape], pixels))
                    frames[-1].getPTS = partial(int, frame.pts)
            self.frames += len(frames)
            return frames

        return SimpleNamespace(Decode=decode)
