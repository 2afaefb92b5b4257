"""Cameras and streams. Each has a class of its own, so that no file's name is ever taken for one."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from gpuhog.errors import real_number
from gpuhog.io import video
from gpuhog.io.formats import UnreadableImageError

_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
_PROTOCOLS = ",".join([*_SCHEMES, "crypto", "httpproxy", "tls"])
"""What FFmpeg may open for a stream. Files are left out, so that a server's playlist cannot name one of the user's."""

_DECODER_THREADS = 2
"""Each further one would hold a frame back."""

_CAMERA_DRIVERS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}


class Live(ABC):
    """A source of frames that can be read only once, and may never end."""

    name: str  # for records and messages

    def _frames(self) -> Iterator[video.VideoFrame]:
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
            cause = "it did not answer in time" if isinstance(error, av.ExitError) else error.strerror
            raise UnreadableImageError(f"it {'broke off' if count else 'cannot be opened'} ({cause})") from None
        if not count:
            raise UnreadableImageError("it ended before its first frame")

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
        ValueError: The system has no driver, or needs the camera's name.
    """

    def __init__(self, device: int | str = 0, **options: Any) -> None:
        is_number = str(device).isdecimal()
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

    Records and messages name it without the user, password and query of its address.

    Args:
        source: An address such as "rtsp://host/path" or "http://host/video.mjpg", the path of a named pipe, or an open
            binary file such as another program's output.
        timeout: How many seconds to wait for a server to answer, and for each later frame.
        **options: FFmpeg's options for the protocol, such as `rtsp_transport="tcp"`.

    Attributes:
        name: What records and messages call it.

    Raises:
        ValueError: The address is of a kind that carries no video stream, such as "ftp://".
    """

    def __init__(self, source: str | os.PathLike[str] | BinaryIO, timeout: float = 20.0, **options: Any) -> None:
        self._source, self._timeout = source, real_number("timeout", timeout, above=0)
        self._options = {name: str(value) for name, value in options.items()}
        self._address = ""
        if isinstance(source, str) and "://" in source:
            scheme, rest = source.strip().split("://", 1)
            if scheme.lower() not in _SCHEMES:
                raise ValueError(f"a stream's address begins with {'://, '.join(_SCHEMES)}://, not {scheme}://")
            self._address, self.name = f"{scheme.lower()}://{rest}", f"{scheme.lower()}://{_without_secrets(rest)}"
        else:
            self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else "pipe"

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        options = self._options | {"protocol_whitelist": _PROTOCOLS if self._address else "none"}
        open_container = partial(video.open_container, options=options)
        with ExitStack() as stack:
            if self._address:
                yield stack.enter_context(open_container(self._address, timeout=self._timeout))
                return
            file = self._source
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).open("rb"))
            pipe = _Pipe(file)
            try:
                yield stack.enter_context(open_container(pipe))
            finally:
                if pipe.interrupted:
                    raise KeyboardInterrupt


class _Pipe:
    """A file for PyAV, which would swallow a Ctrl-C that comes while it waits to read. Here that ends the data."""

    def __init__(self, file: Any) -> None:
        self._file, self.interrupted = file, False
        self._read_some = getattr(file, "read1", file.read)  # `read` of a buffered pipe waits until it has all

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.interrupted else self._read_some(size)
        except KeyboardInterrupt:
            self.interrupted = True
            return b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _without_secrets(address: str) -> str:
    """What follows "://", without a user, a password or a query. Passwords are often typed with "/", "?" or "@"."""
    before_query, _, query = address.partition("?")
    if "@" in query and "=" in query.rpartition("@")[0]:  # as in ?user=a@b&token=c
        address = before_query
    return address.rpartition("@")[2].partition("?")[0]
