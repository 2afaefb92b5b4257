"""gpuhog's own files: safetensors, with one JSON string of metadata. Nothing is unpickled."""

import json
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from gpuhog.io import atomic
from gpuhog.io.mapping import mapped_bytes
from gpuhog.io.models import opencv_file

_KEY = "gpuhog"
_TYPES = {"F32": "<f4", "F16": "<f2", "I64": "<i8", "U8": "u1"}
_TYPE_NAMES = {np.dtype(dtype): name for name, dtype in _TYPES.items()}
_TABLE_BYTES = 2048
"""Room in the header for the checksum, and for the names, shapes and places of a dozen arrays."""


def write(path: Path, kind: str, version: int, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    with writing(path, kind, version, description) as append:
        for name, array in arrays.items():
            append(name, array)


@contextmanager
def writing(
    path: Path,
    kind: str,
    version: int,
    description: dict[str, Any],
    renaming: AbstractContextManager[object] | None = None,
) -> Iterator[Callable[[str, np.ndarray], None]]:
    """Gives a function that adds an array, or more rows to the last one. The library can only write from memory.

    `renaming` is as in `atomic.writing`.
    """
    if opencv_file.has_suffix(path):
        raise ValueError(f"{path} would pass for an OpenCV file: name it {path.stem}.safetensors")
    description = {"kind": kind, "format_version": version, **description}
    start = (len(_header(description, {})) + _TABLE_BYTES) // 64 * 64
    table: dict[str, Any] = {}
    array_sums: dict[str, int] = {}
    with atomic.writing(path, renaming) as file:
        file.seek(start)

        def append(name: str, rows: np.ndarray) -> None:
            offset, content = file.tell() - start, np.ascontiguousarray(rows).ravel().data
            empty = {"dtype": _TYPE_NAMES[rows.dtype], "shape": [0, *rows.shape[1:]], "data_offsets": [offset] * 2}
            entry = table.setdefault(name, empty)
            entry["shape"][0] += len(rows)
            entry["data_offsets"][1] += file.write(content)
            array_sums[name] = zlib.crc32(content, array_sums.get(name, 0))

        yield append
        header = _header(description | {"checksum": _checksum(description, table, array_sums)}, table)
        file.seek(0)
        file.write((start - 8).to_bytes(8, "little") + header.ljust(start - 8))


def _header(description: dict[str, Any], table: dict[str, Any]) -> bytes:
    return json.dumps({"__metadata__": {_KEY: json.dumps(description)}, **table}).encode()


def _checksum(description: dict[str, Any], table: dict[str, Any], array_sums: dict[str, int]) -> int:
    """The CRC-32 of all that the file says, whatever the order in which it says it."""
    arrays = {name: [entry["dtype"], entry["shape"], array_sums[name]] for name, entry in table.items()}
    return zlib.crc32(json.dumps([description, arrays], sort_keys=True).encode())


def read(
    path: Path, kind: str, newest_version: int, mapped: Collection[str] = (), verify: bool = True
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The arrays are read-only. Those that are `mapped` stay on disk, and keep the file open while they live."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:  # checks that the arrays fill the file exactly
            description = json.loads(file.metadata()[_KEY])
        found, version = description["kind"], description["format_version"]
        if not isinstance(found, str) or type(version) is not int:
            raise TypeError("its kind must be text, and its format a whole number")
        content = mapped_bytes(path)
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        table = json.loads(content[8:start].tobytes())
        del table["__metadata__"]
        blocks = {name: content[start:][slice(*entry["data_offsets"])] for name, entry in table.items()}
        arrays = {
            name: np.frombuffer(blocks[name] if name in mapped else blocks[name].tobytes(), dtype).reshape(
                entry["shape"]
            )
            for name, entry in table.items()
            if (dtype := _TYPES.get(entry["dtype"]))
        }
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a gpuhog {kind}, or is damaged ({error}): give a file that gpuhog saved"
        ) from error
    if version > newest_version and found == kind:
        raise ValueError(f"{path} has format {version}, and this gpuhog reads up to {newest_version}: upgrade gpuhog")
    if version <= newest_version and verify and "checksum" in description:  # files of gpuhog 0.1.0 have none
        stated = description.pop("checksum")
        if stated != _checksum(description, table, {name: zlib.crc32(block.data) for name, block in blocks.items()}):
            raise ValueError(f"{path} is damaged (its checksum does not match): copy it again, or make it anew")
    if found != kind:
        article = "an" if kind == "index" else "a"
        raise ValueError(f"{path} is a gpuhog {found}, not {article} {kind}")
    return description, arrays
