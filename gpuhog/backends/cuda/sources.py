"""The text of the files in kernels/, and the declarations in it that the host must agree with."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_PACKAGE = Path(__file__).parents[2]
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
"""Inside the package in a wheel, and beside it in a checkout."""

_KERNEL = r'extern "C" __global__ void __launch_bounds__\((\w+)[^)]*\)\s+(\w+)\(([^)]*)\)'

BLOCK_SIZES = {"THREADS": 128, "WIDE": 512, "TILE_THREADS": 128}
"""A macro of the same name takes the place of one."""

SCALARS: dict[str, type] = {
    "char": np.int8,
    "unsigned char": np.uint8,
    "int": np.int32,
    "long long": np.int64,
    "unsigned": np.uint32,
    "unsigned long long": np.uint64,
    "float": np.float32,
    "double": np.float64,
}


class Parameter(NamedTuple):
    name: str
    type: str  # as in C++, without const or *
    is_pointer: bool


class Kernel(NamedTuple):
    file: str
    block_size: str  # its name
    parameters: list[Parameter]


@cache
def text(file: str) -> str:
    """A file with its includes written out, so that caches of compiled code notice a change in any of them."""
    included: set[str] = set()

    def expanded(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        content = (FOLDER / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return re.sub(r'^#include "(.+)"$', lambda include: expanded(include[1]), content, flags=re.MULTILINE)

    return expanded(file)


def specialised(file: str, macros: Mapping[str, float | str]) -> str:
    """A file with those macros defined that it mentions. Geometries that agree on them share compiled code."""
    used = [name for name in macros if re.search(rf"\b{name}\b", text(file))]
    return "".join(f"#define {name} {macros[name]}\n" for name in used) + text(file)


@cache
def kernels() -> dict[str, Kernel]:
    return {
        name: Kernel(file.name, block_size, list(map(_parameter, parameters.split(","))))
        for file in sorted(FOLDER.glob("*.cu"))
        for block_size, name, parameters in re.findall(_KERNEL, text(file.name))
    }


def _parameter(declaration: str) -> Parameter:
    *type_words, name = (word for word in re.findall(r"\w+", declaration) if word not in ("const", "__restrict__"))
    return Parameter(name, " ".join(type_words), "*" in declaration)


@cache
def struct(name: str) -> np.dtype:
    """A struct of numbers and arrays of numbers, one to a line, with the padding that C++ gives it."""
    pattern = re.compile(rf"struct (?:alignas\(\d+\) )?{name} {{(.*?)}};", re.DOTALL)
    declaration = next(filter(None, (pattern.search(text(kernel.file)) for kernel in kernels().values())))
    fields = re.findall(r"^  ([a-z ]+) (\w+)(?:\[(\d+)\])?;", declaration[1], re.MULTILINE)
    layout = [(field, SCALARS[c_type], (int(count),) if count else ()) for c_type, field, count in fields]
    return np.dtype(layout, align=True)


def table(name: str, columns: Mapping[str, Any]) -> np.ndarray:
    """An array of structs, from a column or a constant for each field."""
    fields = struct(name).names or ()
    rows = np.empty(max(np.size(columns[field]) for field in fields if np.ndim(columns[field])), struct(name))
    for field in fields:
        rows[field] = columns[field]
    return rows
