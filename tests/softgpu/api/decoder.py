"""The parser and decoder of the Video Codec SDK, with PyAV behind them. The structs are those of nvcuvid.h.

PyNvVideoCodec makes RGB with a kernel of machine code, which cannot run here. So frames have true counts, stamps,
shapes and GPUs, but no true pixels.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_int, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

from tests.softgpu import machine
from tests.softgpu.api.exports import Handle, IntOut, Out, exported, ignored, unwritten
from tests.softgpu.machine import CudaError, Status

can_be_created = True
"""Tests may clear this, for a GPU whose decoding engines are absent or all in use."""

_CODECS = {4: "h264", 8: "hevc", 10: "vp9", 11: "libdav1d"}
_END_OF_STREAM, _DECODED, _CHROMA_420, _NV12, _SDK_VERSION = 1, 2, 1, 1, 13 << 4
_LARGEST_SIDE = 4096
_Callback = CFUNCTYPE(c_int, c_void_p, c_void_p)


class Capabilities(Structure):
    _fields_ = (
        ("question", c_uint32 * 6),
        ("is_supported", c_uint8),
        ("engines", c_uint8),
        ("output_formats", c_uint16),
        ("largest_size", c_uint32 * 2),
        ("most_macroblocks", c_uint32),
        ("smallest_size", c_uint16 * 2),
    )


class ParserSettings(Structure):
    _fields_ = (
        ("codec", c_uint32),
        ("unused", c_uint32 * 9),
        ("user", c_void_p),
        ("on_sequence", _Callback),
        ("on_decode", _Callback),
        ("on_display", _Callback),
    )


class Packet(Structure):
    _fields_ = (("flags", c_uint64), ("size", c_uint64), ("payload", c_void_p), ("stamp", c_int64))


class VideoFormat(Structure):
    _fields_ = (
        ("codec", c_uint32),
        ("frame_rate", c_uint32 * 2),
        ("is_progressive", c_uint8),
        ("extra_bits", c_uint8 * 2),
        ("surfaces", c_uint8),
        ("coded_size", c_uint32 * 2),
        ("display_area", c_int * 4),
        ("chroma_format", c_uint32),
        ("bit_rate", c_uint32),
        ("aspect_ratio", c_int * 2),
        ("signal", c_uint8 * 3),
        ("colour_matrix", c_uint8),
        ("sequence_header", c_uint8 * 1028),
    )


class DisplayInfo(Structure):
    _fields_ = (("picture", c_int), ("is_progressive", c_int), ("fields", c_int * 2), ("stamp", c_int64))


class Parser:
    def __init__(self, settings):
        import av

        self._settings, self._size = ParserSettings.from_buffer_copy(settings), None
        self._context = av.CodecContext.create(_CODECS[settings.codec], "r")
        self._context.thread_count = 1

    def parse(self, packet):
        settings = self._settings
        for frame in self._context.decode(packet):
            if self._size != (frame.width, frame.height):
                self._size = frame.width, frame.height
                settings.on_sequence(settings.user, ctypes.byref(self._format(frame)))
            settings.on_decode(settings.user, ctypes.create_string_buffer(4400))  # a picture's parameters, all 0
            settings.on_display(settings.user, ctypes.byref(DisplayInfo(is_progressive=1, stamp=frame.pts)))

    def _format(self, frame):
        return VideoFormat(
            codec=self._settings.codec,
            frame_rate=(25, 1),
            is_progressive=1,
            surfaces=8,
            coded_size=tuple(side + -side % 16 for side in self._size),
            display_area=(0, 0, *self._size),
            chroma_format=_CHROMA_420,
            aspect_ratio=self._size,
            colour_matrix=int(frame.colorspace),
        )


ignored("cuvidCtxLock", "cuvidCtxUnlock", "cuvidCtxLockDestroy", "cuvidDestroyDecoder", "cuvidDestroyVideoParser")
ignored("cuvidDecodePicture", "cuvidReconfigureDecoder", "cuvidUnmapVideoFrame64", "cuMemcpy2D", "cuMemcpy2DAsync")
unwritten("cuvidCreateVideoSource", "cuvidCreateVideoSourceW", "cuvidDestroyVideoSource", "NvEncodeAPICreateInstance")
unwritten("cuvidGetSourceAudioFormat", "cuvidGetSourceVideoFormat", "cuvidGetVideoSourceState")
unwritten("cuvidSetVideoSourceState", "cuCtxCreate", "cuCtxDestroy", "cuCtxGetApiVersion", "cuMemGetAddressRange")
unwritten("cuMemcpyDtoD", "cuMemcpyDtoDAsync", "cuMemcpyDtoH", "cuMemcpyDtoHAsync", "cuMemcpyHtoD")


@exported("NvEncodeAPIGetMaxSupportedVersion")
def sdk_version(version: IntOut):
    version[0] = _SDK_VERSION


@exported("cuvidGetDecoderCaps")
def describe_decoder(capabilities: POINTER(Capabilities)):
    answer = capabilities.contents
    answer.is_supported, answer.engines, answer.output_formats = True, 1, _NV12
    answer.smallest_size, answer.largest_size = (48, 16), (_LARGEST_SIDE, _LARGEST_SIDE)
    answer.most_macroblocks = (_LARGEST_SIDE // 16) ** 2


@exported("cuvidCtxLockCreate")
def create_lock(handle: Out):
    handle[0] = machine.new_handle(None)


@exported("cuvidCreateDecoder")
def create_decoder(handle: Out):
    if not can_be_created:
        raise CudaError(Status.NotSupported)
    handle[0] = machine.new_handle(None)


@exported("cuvidCreateVideoParser")
def create_parser(handle: Out, settings: POINTER(ParserSettings)):
    handle[0] = machine.new_handle(Parser(settings.contents))


@exported("cuvidParseVideoData")
def parse(parser: Handle, data: POINTER(Packet)):
    import av

    given, packet = data.contents, None
    if given.size:
        packet = av.Packet(ctypes.string_at(given.payload, given.size))
        packet.pts = given.stamp
    elif not given.flags & _END_OF_STREAM:
        raise CudaError(Status.InvalidValue, "an empty packet does not end the stream")
    machine.look_up(parser).parse(packet)


@exported("cuvidGetDecodeStatus")
def decode_status(decoder: Handle, picture: c_int, status: IntOut):
    status[0] = _DECODED


@exported("cuvidMapVideoFrame64")
def map_frame(decoder: Handle, picture: c_int, address: Out, pitch: IntOut):
    address[0], pitch[0] = machine.current_gpu().memory.addresses.start, _LARGEST_SIDE
