"""The text of the files in kernels/, and the declarations in it that the host must agree with."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PACKAGE = Path(__file__).parents[2]
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
"""Inside the package in a wheel, and beside it in a checkout."""

_KERNEL = r'extern "C" __global__ void __launch_bounds__\(THREADS[^)]*\)\s+(\w+)\(([^)]*)\)'


class Parameter(NamedTuple):
    name: str
    type: str  # as in C++, without const or *
    is_pointer: bool


@cache
def text(file: str) -> str:
    """A file with its includes written out, so that caches of compiled code notice a change in any of them."""
    content = (FOLDER / file).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda include: text(include[1]), content, flags=re.MULTILINE)


def specialised(file: str, macros: Mapping[str, int]) -> str:
    """A file with those macros defined that it mentions. Geometries that agree on them share compiled code."""
    used = [name for name in macros if re.search(rf"\b{name}\b", text(file))]
    return "".join(f"#define {name} {macros[name]}\n" for name in used) + text(file)


@cache
def kernels() -> dict[str, tuple[str, list[Parameter]]]:
    """For each kernel's name, its file and its parameters."""
    return {
        name: (file.name, [_parameter(declaration) for declaration in parameters.split(",")])
        for file in sorted(FOLDER.glob("*.cu"))
        for name, parameters in re.findall(_KERNEL, text(file.name))
    }


def _parameter(declaration: str) -> Parameter:
    *type_words, name = (word for word in re.findall(r"\w+", declaration) if word not in ("const", "__restrict__"))
    return Parameter(name, " ".join(type_words), "*" in declaration)


@cache
def fields(struct: str) -> list[str]:
    """The fields of a struct that is a row of a table. All are `long long`, so it has no padding."""
    declarations = (re.search(rf"struct {struct} {{(.*?)}};", text(file), re.DOTALL) for file, _ in kernels().values())
    return re.findall(r"long long (\w+);", next(filter(None, declarations))[1])


def table(struct: str, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """An array of structs, from a column for each field."""
    return np.stack([columns[name] for name in fields(struct)], axis=1, dtype=np.int64)
