"""Cameras and streams. Each has a class of its own, so that no file's name is ever taken for one."""

import errno
import io
import os
import ssl
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gpuhog import stopping
from gpuhog.errors import real_number
from gpuhog.io import video
from gpuhog.io.addresses import is_address, without_secrets
from gpuhog.io.formats import UnreadableImageError

_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
_PROTOCOLS = ",".join([*_SCHEMES, "crypto", "httpproxy", "tls"])
"""What FFmpeg may open for a stream. Files are left out, so that a server's playlist cannot name one of the user's."""

_PLAYLISTS = {"concat", "dash", "hls", "imf"}
"""FFmpeg fetches the parts of these formats without its TLS options, and so checks no certificate."""

_DECODER_THREADS = 2
"""Each further one would hold a frame back."""

_CAMERA_DRIVERS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}


class Live(ABC):
    """A source of frames that can be read only once, and may never end."""

    name: str  # for records and messages

    def frames(self) -> Iterator[video.VideoFrame]:
        """Damaged frames are passed over without a word, since a stream is often joined between two key frames."""
        av, count, origin = video.require(), 0, 0
        try:
            with self._opened() as container:
                opened = video.Video(container, video.best_stream(container), _DECODER_THREADS)
                for picture in opened.pictures(opened.decoding.packets()):
                    if not count:
                        origin = picture.stamp or 0
                    yield opened.frame(picture, count, origin)
                    count += 1
        except (av.FFmpegError, OSError) as error:
            # Without FFmpeg's own error, whose text has the whole address.
            cause = "it did not answer in time" if isinstance(error, av.ExitError) else self._cause(error)
            raise UnreadableImageError(f"it {'broke off' if count else 'cannot be opened'} ({cause})") from None
        if not count:
            raise UnreadableImageError("it ended before its first frame")

    def _cause(self, error: OSError) -> str | None:
        return error.strerror

    @abstractmethod
    def _opened(self) -> AbstractContextManager[Any]:
        """PyAV's container."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Camera(Live):
    """A camera on this machine, for `read_frames`, `iter_records` and `detect_files`. It is opened when it is read.

    Args:
        device: On Linux, its number from 0 or its path, such as "/dev/video2". On macOS, its number or its name.
            On Windows, its name.
        **options: FFmpeg's options for the system's driver, such as `video_size="1280x720"` and `framerate=30`.

    Attributes:
        name: What records and messages call it.

    Raises:
        ValueError: The system has no driver, or needs the camera's name, or `device` is a network address.
    """

    def __init__(self, device: int | str = 0, **options: Any) -> None:
        is_number = str(device).isdecimal()
        if is_address(str(device)):
            raise ValueError(f"{without_secrets(str(device))} is no camera of this machine: read it as a `stream`")
        if sys.platform not in _CAMERA_DRIVERS:
            raise ValueError(f"cameras cannot be opened on {sys.platform}: send the camera's frames as a stream")
        if sys.platform == "win32" and is_number:
            raise ValueError('on Windows, give the camera\'s name, such as "Integrated Camera", and not a number')
        self.name, self._driver = f"camera {device}", _CAMERA_DRIVERS[sys.platform]
        self._options = {name: str(value) for name, value in options.items()}
        prefix = {"v4l2": "/dev/video" if is_number else "", "dshow": "video="}.get(self._driver, "")
        self._device = f"{prefix}{device}"

    def _opened(self) -> AbstractContextManager[Any]:
        return video.require().open(self._device, format=self._driver, options=self._options)


class Stream(Live):
    """Video from a network or a pipe, for `read_frames`, `iter_records` and `detect_files`. It is opened when read.

    Records and messages name it by its scheme and host. Of its path they show only usual steps, such as "/main" or
    "/Streaming/Channels/101", since any other may be a secret.

    Frames that arrive damaged are skipped without an error, since a stream is often joined between two keyframes.

    Args:
        source: An address such as "rtsp://host/path" or "http://host/video.mjpg", the path of a named pipe, or an open
            binary file such as another program's output. An address may begin with rtsp, rtsps, http, https, rtmp,
            rtmps, rtp, srt, tcp or udp. An HLS playlist's segments are looked for beside it, so give the final address
            of one that redirects to another path.
        timeout: How many seconds to wait for a server to answer, and for each later frame.
        insecure: Do not check the server's certificate and name. Anyone on the way can then read the login. Otherwise
            they are checked before anything is sent, also for a playlist's segments.
        **options: FFmpeg's options for the protocol, such as `rtsp_transport="tcp"`, or `ca_file="camera.pem"` to
            trust a camera's own certificate.

    Attributes:
        name: What records and messages call it.

    Raises:
        ValueError: The address is of a kind that carries no video stream, such as "ftp://".
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | BinaryIO,
        timeout: float = 20.0,
        *,
        insecure: bool = False,
        **options: Any,
    ) -> None:
        self._source, self._timeout = source, real_number("timeout", timeout, above=0)
        self._options = {name: str(value) for name, value in options.items()}
        self._insecure, self._address = insecure, ""
        given = os.fsdecode(source) if isinstance(source, str | bytes | os.PathLike) else "pipe"
        self.name = without_secrets(given)
        if is_address(given):
            scheme, _, rest = given.strip().partition("://")
            if scheme.lower() not in _SCHEMES:
                raise ValueError(f"a stream's address is a string that begins with {'://, '.join(_SCHEMES)}://")
            self._address = f"{scheme.lower()}://{rest}"

    def frames(self) -> Iterator[video.VideoFrame]:
        """FFmpeg waits for a server without heeding Ctrl-C, and PyAV loses one that arrives in a callback."""
        frames = super().frames()
        return iter(lambda: stopping.aside(lambda: next(frames, None)), None) if self._address else frames

    def _cause(self, error: OSError) -> str | None:
        """FFmpeg reports a certificate that it refuses as it does any failed handshake."""
        if error.errno != errno.EIO or self._insecure or not self._address.startswith(("https", "rtmps", "rtsps")):
            return error.strerror
        return (
            f"{error.strerror}; if its certificate is self-signed or for another name, "
            "name a file that vouches for it in SSL_CERT_FILE, or turn the check off with insecure=True"
        )

    def _connect(self, address: str, options: dict[str, str], **arguments: Any) -> Any:
        # The FFmpeg in PyAV's wheels looks for trusted certificates only where Red Hat keeps them.
        trusted = ssl.get_default_verify_paths().cafile
        checks = {"tls_verify": "0" if self._insecure else "1"} | ({"ca_file": trusted} if trusted else {})
        options = checks | self._options | options | {"protocol_whitelist": _PROTOCOLS}
        return video.open_container(address, options=options, timeout=self._timeout, **arguments)

    def _open_address(self) -> Any:
        if self._insecure:
            return self._connect(self._address, {})
        av = video.require()
        try:
            return self._connect(self._address, {"format_whitelist": ",".join(av.formats_available - _PLAYLISTS)})
        except av.ArgumentError:  # the format is not on the list
            return self._connect(self._address, {"http_persistent": "0"}, format="hls", io_open=self._fetch)

    def _fetch(self, address: str, _flags: int, options: dict[str, str]) -> BinaryIO:
        """A playlist or one of its segments, over a connection that is checked. One that fails is passed over."""
        with suppress(video.require().FFmpegError), self._connect(address, options, format="data") as raw:
            return io.BytesIO(b"".join(map(bytes, raw.demux())))
        return io.BytesIO()

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with ExitStack() as stack:
            if self._address:
                yield stack.enter_context(self._open_address())
                return
            file = self._source
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).open("rb"))
            pipe, options = _Pipe(file), self._options | {"protocol_whitelist": "none"}
            try:
                yield stack.enter_context(video.open_container(pipe, options=options))
            finally:
                if pipe.faults and not isinstance(sys.exception(), GeneratorExit):  # or no one would catch it
                    raise pipe.faults.pop()


class _Pipe:
    """A file for PyAV, which would print and swallow a Ctrl-C in one of its reads. Here a fault ends the data."""

    def __init__(self, file: Any) -> None:
        self._file, self.faults = file, list[BaseException]()
        read_some = getattr(file, "read1", file.read)  # `read` of a buffered pipe waits until it has all
        reads = _guarded_reads(read_some, self.faults)
        next(reads)
        self.read = reads.send

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _guarded_reads(read: Callable[[int], bytes], faults: list[BaseException]) -> Generator[bytes, int, None]:
    """Is sent a size, and gives the bytes.

    A signal that came while FFmpeg worked is raised at Python's next step. A function would take that step before its
    `try`, but a generator resumes inside it.
    """
    try:
        size = yield b""
        while True:
            size = yield read(size)
    except (Exception, KeyboardInterrupt, SystemExit) as fault:
        faults.append(fault)
    while True:
        yield b""
