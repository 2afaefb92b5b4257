"""gpuhog's own files: safetensors, with one JSON string of metadata. Nothing is unpickled."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from gpuhog.io import atomic, opencv_file

_KEY = "gpuhog"
_TYPES = {"F32": "<f4", "I64": "<i8", "U8": "u1"}
_TABLE_BYTES = 2048
"""Room in the header for the names, shapes and places of a dozen arrays."""


def write(path: Path, kind: str, version: int, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    with writing(path, kind, version, description) as append:
        for name, array in arrays.items():
            append(name, array)


@contextmanager
def writing(
    path: Path, kind: str, version: int, description: dict[str, Any]
) -> Iterator[Callable[[str, np.ndarray], None]]:
    """Gives a function that adds an array, or more rows to the last one. The library can only write from memory."""
    if opencv_file.has_suffix(path):
        raise ValueError(f"{path} would pass for an OpenCV file: name it {path.stem}.safetensors")
    header: dict[str, Any] = {
        "__metadata__": {_KEY: json.dumps({"kind": kind, "format_version": version, **description})}
    }
    start = (len(json.dumps(header)) + _TABLE_BYTES) // 64 * 64
    with atomic.writing(path) as file:
        file.seek(start)

        def append(name: str, rows: np.ndarray) -> None:
            offset, dtype = file.tell() - start, {np.dtype(value): key for key, value in _TYPES.items()}[rows.dtype]
            entry = header.setdefault(
                name, {"dtype": dtype, "shape": [0, *rows.shape[1:]], "data_offsets": [offset] * 2}
            )
            entry["shape"][0] += len(rows)
            entry["data_offsets"][1] += file.write(np.ascontiguousarray(rows).ravel().data)

        yield append
        file.seek(0)
        file.write((start - 8).to_bytes(8, "little") + json.dumps(header).encode().ljust(start - 8))


def read(path: Path, kind: str, newest_version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The arrays are mapped into memory, and read-only."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:  # checks that the arrays fill the file exactly
            description = json.loads(file.metadata()[_KEY])
            found, version = description["kind"], int(description["format_version"])
        content = np.memmap(path, mode="r").view(np.ndarray)
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        arrays = {
            name: content[start:][slice(*entry["data_offsets"])].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
            for name, entry in json.loads(content[8:start].tobytes()).items()
            if name != "__metadata__" and entry["dtype"] in _TYPES
        }
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is not a gpuhog {kind}, or is damaged ({error}): give a file that gpuhog saved"
        ) from error
    if found != kind:
        raise ValueError(f"{path} is a gpuhog {found}, not a{'n' * (kind == 'index')} {kind}")
    if version > newest_version:
        raise ValueError(f"{path} has format {version}, and this gpuhog reads up to {newest_version}: upgrade gpuhog")
    return description, arrays
