"""Video on a GPU's decoding engines, through PyNvVideoCodec."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any

from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.lending import borrowed
from gpuhog.backends.protocol import Backend
from gpuhog.errors import optional
from gpuhog.io.formats import UnreadableImageError
from gpuhog.io.video.gpu_decoding import Decoder


def decoder(backend: Backend) -> Decoder | None:
    """None if the back end has no GPU."""
    gpu = backend.device.runtime
    return None if gpu is None else Decoder(partial(_frames, gpu), backend.device.to_host)


@cache
def _library() -> Any:
    try:
        return optional("PyNvVideoCodec", "gpu-video")
    except (ImportError, RuntimeError) as error:  # the second, if the driver lacks its video libraries
        _warn(error)
        return None


def _warn(error: Exception) -> None:
    cause = str(error).partition("\n")[0]
    warnings.warn(f"video is decoded on the CPU: {cause}", RuntimeWarning, stacklevel=1)


def _frames(gpu: Runtime, codec: str, packets: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, DeviceArray]]:
    """The pixels are complete, so any stream may read them. Keep them until it has."""
    if (library := _library()) is None:
        return
    with borrowed((_new_stream, gpu), partial(_new_stream, gpu)) as stream:
        try:
            yield from _session(library, gpu, stream, codec, packets)
        except UnreadableImageError:
            raise
        except Exception as error:  # its errors share no other base class
            _warn(error)
            raise UnreadableImageError(str(error)) from error


def _new_stream(gpu: Runtime) -> int:
    with gpu.active():
        return gpu.new_stream()


def _session(
    library: Any, gpu: Runtime, stream: int, codec: str, packets: Iterable[tuple[int, Any]]
) -> Iterator[tuple[int, DeviceArray]]:
    def described(stamp: int, packet: Any) -> Any:
        data = library.PacketData()
        data.bsl_data, data.bsl, data.pts = packet.buffer_ptr, packet.size, stamp
        return data

    with gpu.active(stream):
        session = library.CreateDecoder(
            gpuid=gpu.number,
            codec=getattr(library.cudaVideoCodec, codec.upper()),
            cudacontext=0,  # the GPU's primary context, which is CuPy's too
            cudastream=stream,
            usedevicememory=True,
            outputColorType=library.OutputColorType.RGB,
        )
    # A description holds only an address, and the generator holds the packet meanwhile. An empty one ends the video.
    descriptions = (described(stamp, packet) for stamp, packet in packets)
    for description in chain(descriptions, [library.PacketData()]):
        with gpu.active(stream):
            # The next call writes over these frames.
            frames = [(frame.getPTS(), gpu.share(frame).copy()) for frame in session.Decode(description)]
            gpu.wait()
        yield from frames
