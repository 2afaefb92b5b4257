"""Writing a file so that a failure never damages an earlier one."""

import os
import uuid
from pathlib import Path


def write_bytes(path: Path, content: bytes) -> None:
    target = path.resolve()  # a link is written through, not replaced
    unfinished = target.with_name(f".gpuhog-{uuid.uuid4().hex}")
    try:
        with unfinished.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            unfinished.chmod(target.stat().st_mode)
        unfinished.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        unfinished.unlink(missing_ok=True)
