"""What a command needs on Windows to behave as it does elsewhere."""

import errno
import io
import os
import re
import sys
from typing import Any, TextIO


def arguments() -> list[str]:
    """With "~" for the home folder, which Windows's shells pass on as it is.

    click would expand patterns and variables too, even in quotes, and so take photo1.jpg for photo[1].jpg. The commands
    expand patterns themselves.
    """
    return [os.path.expanduser(each) if re.match(r"~($|[/\\])", each) else each for each in sys.argv[1:]]  # noqa: PTH111


def mend_streams() -> None:
    """Those that go to a file or a pipe, unless a program has put in its own. A console needs nothing."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            setattr(sys, name, redirected(stream))


def redirected(stream: TextIO) -> TextIO:
    """In UTF-8, since the system's code page lacks most letters."""
    stream.flush()
    encoding = stream.encoding if "PYTHONIOENCODING" in os.environ else "utf-8"
    file = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, encoding, stream.errors, line_buffering=True)


class _Pipe(io.FileIO):
    """Once the reader has gone, Windows says only that an argument is invalid."""

    _is_broken = False

    def write(self, content: Any) -> int:
        if self._is_broken:  # or the last flush would complain as Python ends
            return len(content)
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EPIPE):
                raise
            self._is_broken = True
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
