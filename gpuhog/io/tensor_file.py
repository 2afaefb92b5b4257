"""gpuhog's own files: safetensors, with one JSON string of metadata. Nothing is unpickled."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from gpuhog.io import atomic, opencv_file

_KEY = "gpuhog"


def write(path: Path, kind: str, version: int, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    if opencv_file.has_suffix(path):
        raise ValueError(f"{path} would pass for an OpenCV file: name it {path.stem}.safetensors")
    metadata = {_KEY: json.dumps({"kind": kind, "format_version": version, **description})}
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}  # safetensors ignores strides
    atomic.write_bytes(path, safetensors.numpy.save(contiguous, metadata))


def read(path: Path, kind: str, newest_version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()[_KEY])
            found, version = description["kind"], int(description["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is not a gpuhog {kind}, or is damaged ({error}): give a file that gpuhog saved, "
            "or one of OpenCV's that ends in .xml, .yml or .json"
        ) from error
    if found != kind:
        raise ValueError(f"{path} is a gpuhog {found}, not a {kind}")
    if version > newest_version:
        raise ValueError(f"{path} has format {version}, and this gpuhog reads up to {newest_version}: upgrade gpuhog")
    return description, arrays
