"""dlib's .svm files, and the frontal face detector of an installed dlib. See docs/development/formats.md."""

import math
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import MissingDependencyError, Size, install_command
from gpuhog.geometry import Felzenszwalb
from gpuhog.geometry.dlib import Scanner, filter_side
from gpuhog.io import atomic

MAX_BYTES = 16 << 20
"""A hundred times the frontal face detector."""

FRONTAL_VARIABLE = "GPUHOG_DLIB_FRONTAL"
"""Names a saved copy of the frontal face detector, for machines that have no dlib."""

_NEGATIVE, _DECIMAL_TEXT, _LENGTH = 0x80, 0x70, 0x0F
"""Bits of the first byte of a number."""

_MANTISSA_BITS = 53
_INFINITY, _MINUS_INFINITY, _NAN = 32000, 32001, 32002
"""Exponents with a meaning of their own."""

_LARGEST_WEIGHT = 1e30
"""Scores are summed in float32."""


@dataclass(frozen=True, eq=False)
class Stored:
    """All that a file holds. Sizes are (height, width) in pixels."""

    cell: int
    padding: int
    window: Size
    most_levels: int
    smallest_level: Size
    nuclear_norm: float  # only dlib's trainer uses it
    overlaps: tuple[float, float]
    filters: NDArray[np.float64]  # [filter, plane, row, column]
    thresholds: NDArray[np.float64]
    upsampling: int | None  # only a `simple_object_detector` has one

    @property
    def scanner(self) -> Scanner:
        rows, columns = (filter_side(side, self.cell, self.padding) for side in self.window)
        descriptor = Felzenszwalb((rows * self.cell, columns * self.cell), (self.cell, self.cell))
        enclosing, smaller = np.clip(self.overlaps, 0, 1)  # dlib's trainer can put a limit just above 1
        levels = max(self.most_levels, 1), self.smallest_level
        return Scanner(descriptor, self.padding, *levels, (enclosing, smaller), self.upsampling or 0)


def has_suffix(path: Path) -> bool:
    return path.suffix.lower() == ".svm"


def is_meant(path: Path) -> bool:
    """Whether a file is one of dlib's under any name, or is named like one and is not a model of gpuhog's own."""
    with path.open("rb") as file:
        signature, ninth_byte = file.read(8), file.read(1)
    is_safetensors = ninth_byte == b"{"
    return _is_signature(signature) or (has_suffix(path) and not is_safetensors)


def read(path: Path) -> Stored:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        return parse(content)
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as one of dlib's HOG detectors: {error}") from error


def write(path: Path, stored: Stored) -> None:
    atomic.write_bytes(path, serialised(stored))


def frontal() -> Stored:
    """Its weights belong to dlib, and are not part of gpuhog."""
    saved = os.environ.get(FRONTAL_VARIABLE)
    return _saved_frontal(saved) if saved else _installed_frontal()


@cache
def _saved_frontal(path: str) -> Stored:
    if not Path(path).is_file():
        raise FileNotFoundError(f"{FRONTAL_VARIABLE} names {path}, which is not a file: correct it, or unset it")
    return read(Path(path))


@cache
def _installed_frontal() -> Stored:
    try:
        import dlib
    except ImportError as error:
        raise MissingDependencyError(
            f"the weights of dlib's frontal face detector come with dlib ({error}): {install_command('dlib')}, or set "
            f'{FRONTAL_VARIABLE} to a .svm file of that detector. gpuhog\'s own model, "face", needs neither'
        ) from error
    [content] = dlib.get_frontal_face_detector().__getstate__()
    return parse(content)


def parse(content: bytes) -> Stored:
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MB")
    if not _is_signature(content[:8]):
        raise ValueError("it does not begin as they do. Save the detector with dlib's own `save`")
    numbers = _Numbers(content)
    version, *_ = numbers.counts(4)
    cell, padding, width, height, most_levels, smallest_width, smallest_height = numbers.counts(7)
    nuclear_norm, [length] = numbers.real(), numbers.counts(1)
    if not min(cell, width, height):
        raise ValueError(_damaged("its cell or its window is empty"))
    shape = Felzenszwalb.block_length, filter_side(height, cell, padding), filter_side(width, cell, padding)
    if length != math.prod(shape):
        raise ValueError(_damaged(f"its window needs {math.prod(shape):,} weights, and it declares {length:,}"))

    if version == 1:
        rows, overlaps = numbers.filters(1, length), (numbers.real(), numbers.real())
    else:
        overlaps = numbers.real(), numbers.real()
        rows = numbers.filters(numbers.counts(1)[0], length)
    if not np.all(np.abs(rows) < _LARGEST_WEIGHT):
        raise ValueError(_damaged("some weights are NaN, infinite or absurdly large"))
    smallest_level, filters = (smallest_height, smallest_width), rows[:, :-1].reshape(-1, *shape)
    stored = Stored(
        cell, padding, (height, width), most_levels, smallest_level, nuclear_norm, overlaps, filters, rows[:, -1], None
    )
    if not numbers.at_end():
        trailer_version, upsampling = numbers.counts(2)
        if trailer_version != 1 or not numbers.at_end():
            raise ValueError(_damaged("something else follows the detector"))
        stored = replace(stored, upsampling=upsampling)
    _ = stored.scanner  # which checks the limits
    return stored


def serialised(stored: Stored) -> bytes:
    """The bytes that dlib would write."""
    length, sizes = stored.filters[0].size, (*stored.window[::-1], stored.most_levels, *stored.smallest_level[::-1])
    parts = [_integers(2, 1, 0, 0, stored.cell, stored.padding, *sizes), _real(stored.nuclear_norm), _integers(length)]
    parts += [*map(_real, stored.overlaps), _integers(len(stored.filters))]
    for weights, threshold in zip(stored.filters, stored.thresholds.tolist(), strict=True):
        parts += [_integers(-(length + 1), -1), *map(_real, weights.ravel().tolist()), _real(threshold)]
    if stored.upsampling is not None:
        parts.append(_integers(1, stored.upsampling))
    return b"".join(parts)


def _is_signature(start: bytes) -> bool:
    return start in (_integers(version, 1, 0, 0) for version in (1, 2))


def _damaged(cause: str) -> str:
    return f"{cause}. Copy or save it again"


class _Numbers:
    """Reads one after the other."""

    def __init__(self, content: bytes) -> None:
        self._content, self._place = content, 0

    def at_end(self) -> bool:
        return self._place == len(self._content)

    def integer(self) -> int:
        head, start = self._next_byte(), self._place + 1
        self._place = start + (head & _LENGTH)
        if not 1 <= head & ~_NEGATIVE <= 8:
            raise ValueError(_damaged(f"byte {start - 1:,} begins no number"))
        if self._place > len(self._content):
            raise ValueError(_damaged("it is cut short"))
        magnitude = int.from_bytes(self._content[start : self._place], "little")
        return -magnitude if head & _NEGATIVE else magnitude

    def counts(self, count: int) -> list[int]:
        values = [self.integer() for _ in range(count)]
        if min(values) < 0:
            raise ValueError(_damaged(f"a size before byte {self._place:,} is negative"))
        return values

    def real(self) -> float:
        if self._next_byte() & _DECIMAL_TEXT:
            return self._decimal()
        mantissa, exponent = self.integer(), self.integer()
        try:
            return math.ldexp(mantissa, exponent) if exponent < _INFINITY else math.nan
        except OverflowError:
            return math.nan

    def filters(self, count: int, length: int) -> NDArray[np.float64]:
        """[filter]: its weights, and then its threshold."""
        if not count:
            raise ValueError("it holds no filter. Train the detector before you save it")
        if 2 * count * length > len(self._content):
            raise ValueError(_damaged(f"it is too short for {count:,} filters of {length:,} weights"))
        rows = np.empty((count, length + 1))
        for row in rows:
            if (abs(self.integer()), abs(self.integer())) != (length + 1, 1):
                raise ValueError(_damaged(f"a filter does not have the {length:,} weights that its window needs"))
            row[:] = [self.real() for _ in range(length + 1)]
        return rows

    def _decimal(self) -> float:
        """As early releases of dlib wrote reals."""
        text, space, _ = self._content[self._place : self._place + 64].partition(b" ")
        try:
            value = float(text if space else b"")
        except ValueError:
            raise ValueError(_damaged(f"byte {self._place:,} begins no number")) from None
        self._place += len(text) + 1
        return value

    def _next_byte(self) -> int:
        if self.at_end():
            raise ValueError(_damaged("it is cut short"))
        return self._content[self._place]


def _integers(*values: int) -> bytes:
    parts = []
    for value in values:
        length = max(math.ceil(value.bit_length() / 8), 1)
        parts += [bytes([length | _NEGATIVE * (value < 0)]), abs(value).to_bytes(length, "little")]
    return b"".join(parts)


def _real(value: float) -> bytes:
    """A mantissa without its trailing zero bytes, and an exponent."""
    if not math.isfinite(value):
        return _integers(0, _NAN if math.isnan(value) else _INFINITY if value > 0 else _MINUS_INFINITY)
    fraction, exponent = math.frexp(value)
    mantissa, exponent = int(math.ldexp(fraction, _MANTISSA_BITS)), exponent - _MANTISSA_BITS
    for _ in range(8):
        if mantissa & 255:
            break
        mantissa, exponent = mantissa >> 8, exponent + 8
    return _integers(mantissa, exponent)
