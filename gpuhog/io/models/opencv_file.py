"""The files of `cv2.HOGDescriptor.save`: XML, YAML or JSON, each perhaps gzipped."""

import gzip
import re
import reprlib
import textwrap
import zlib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from gpuhog.caches import cached_per_owner
from gpuhog.errors import whole_number, whole_pair
from gpuhog.geometry import DalalTriggs, Size
from gpuhog.io import atomic, documents

MAX_BYTES = 1 << 28
_TYPE = "opencv-object-detector-hog"
_WEIGHTS = "SVMDetector"
_FLAGS = {"true": 1, "false": 0}  # OpenCV 5 spells them out


@dataclass(frozen=True, eq=False)
class Parameters:
    """The state of a `cv2.HOGDescriptor`, with its names, order and defaults. Sizes are (width, height)."""

    winSize: Size = (64, 128)
    blockSize: Size = (16, 16)
    blockStride: Size = (8, 8)
    cellSize: Size = (8, 8)
    nbins: int = 9
    derivAperture: int = 1
    winSigma: float = -1.0
    histogramNormType: int = 0
    L2HysThreshold: float = 0.2
    gammaCorrection: bool = False
    nlevels: int = 64
    signedGradient: bool = False
    svm_detector: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    def __post_init__(self) -> None:
        for name in ("winSize", "blockSize", "blockStride", "cellSize"):
            object.__setattr__(self, name, whole_pair(name, getattr(self, name)))
        whole_number("nlevels", self.nlevels)
        length, given = self.descriptor().length, len(self.svm_detector)
        if given not in (0, length, length + 1):
            raise ValueError(
                f"the detector has {given} values, but this descriptor needs {length}, or {length + 1} with a bias"
            )
        if not np.isfinite(self.svm_detector).all():
            raise ValueError("the detector holds NaN or infinity: train it again")

    @classmethod
    def of(cls, descriptor: DalalTriggs, svm_detector: np.ndarray) -> "Parameters":
        return cls(
            descriptor.window[::-1],
            descriptor.block[::-1],
            descriptor.block_stride[::-1],
            descriptor.cell[::-1],
            descriptor.bins,
            winSigma=descriptor.sigma or -1.0,
            L2HysThreshold=descriptor.clip,
            gammaCorrection=descriptor.gamma,
            signedGradient=descriptor.signed,
            svm_detector=svm_detector,
        )

    @cached_per_owner(maxsize=1)
    def descriptor(self) -> DalalTriggs:
        return DalalTriggs(
            self.winSize[::-1],
            self.cellSize[::-1],
            self.blockSize[::-1],
            self.blockStride[::-1],
            self.nbins,
            self.signedGradient,
            self.gammaCorrection,
            None if self.winSigma <= 0 else self.winSigma,
            self.L2HysThreshold,
        )

    def weights_and_bias(self) -> tuple[np.ndarray, float]:
        weights, bias = np.split(self.svm_detector, [self.descriptor().length])
        return weights, float(bias.sum())


PARAMETER_NAMES = [each.name for each in fields(Parameters)][:-1]


def has_suffix(path: Path) -> bool:
    return _syntax(path) in (".xml", ".yml", ".yaml", ".json")


def _syntax(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read(path: Path, name: str = "") -> Parameters:
    """The entry `name`, or else the first."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        try:
            content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MB")
            return _parameters(_entries(content), name)
        except (ValueError, OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} cannot be read as a file of cv2.HOGDescriptor.save: {error}") from error


def _entries(content: bytes) -> Any:
    """OpenCV tells the syntax by the first character, whatever the file is called."""
    first = re.search(rb"[!-~]", content)
    if first and first[0] == b"<":
        return {entry.tag: _xml_fields(entry) for entry in documents.parse_xml(content)}
    if first and first[0] == b"{":
        return documents.parse_json(content)
    # OpenCV's "%YAML:1.0" is no valid directive.
    return documents.parse_yaml(re.sub(r"%YAML[^\r\n]*", "", documents.text(content), count=1))


def _xml_fields(entry: Element) -> dict[str, str]:
    fields = {item.tag: " ".join(item.itertext()) for item in entry}
    if len(fields) < len(entry) and "support_vectors" not in fields:
        raise ValueError(f"<{entry.tag}> has a field twice: keep one of them")
    return fields


def _parameters(entries: Any, name: str) -> Parameters:
    if not isinstance(entries, dict) or not entries:
        raise ValueError("it has no entries")
    if name and name not in entries:
        raise ValueError(f"it has no entry {name!r}, only {', '.join(entries)}")
    entry = entries[name or next(iter(entries))]
    if isinstance(entry, dict) and "support_vectors" in entry:
        raise ValueError(
            "it holds a cv2.ml.SVM, which does not record the descriptor. Give cv2.ml.SVM_load(path) to the "
            "setSVMDetector of a gpuhog.opencv.HOGDescriptor, and save that"
        )
    if not isinstance(entry, dict):
        raise ValueError("its entry has no fields")
    entry = {"signedGradient": 0, _WEIGHTS: []} | entry  # older files lack the first, untrained ones the second
    if unknown := [key for key in entry if key not in (*PARAMETER_NAMES, _WEIGHTS, "type_id")]:
        raise ValueError(
            f"it has the unknown field {unknown[0]!r}; the fields are {', '.join(PARAMETER_NAMES)}, {_WEIGHTS}"
        )
    values = {key: _value(key, entry, getattr(Parameters, key)) for key in PARAMETER_NAMES}
    with np.errstate(over="ignore"):
        return Parameters(**values, svm_detector=np.array(_numbers(_WEIGHTS, entry), np.float32))


def _numbers(key: str, entry: dict[str, Any]) -> list[float]:
    if key not in entry:
        raise ValueError(f"it has no {key}")
    items = entry[key] if isinstance(entry[key], list) else [entry[key]]
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError(f"{key} holds something other than numbers (a nested entry)")
    words = items if isinstance(entry[key], list) else str(entry[key]).split()
    try:
        return [float(_FLAGS.get(str(word).strip().lower(), word)) for word in words]
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{key} holds something other than numbers ({error})") from error


def _value(key: str, entry: dict[str, Any], default: Any) -> Any:
    """A field, as the type of its default."""
    numbers, whole = _numbers(key, entry), not isinstance(default, float)
    if len(numbers) != np.size(default) or (whole and not all(number.is_integer() for number in numbers)):
        raise ValueError(f"{key} is {reprlib.repr(entry[key])}, where a value such as {default} is needed")
    if isinstance(default, bool) and numbers[0] not in (0, 1):
        raise ValueError(f"{key} is {reprlib.repr(entry[key])}, where 0 or 1 is needed")
    return tuple(map(int, numbers)) if isinstance(default, tuple) else type(default)(numbers[0])


def write(path: Path, parameters: Parameters, name: str = "") -> None:
    """YAML, unless the file's name says XML or JSON. The entry is called `name`, or after the file."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name or Path(path.name.removesuffix(".gz")).stem)
    name = name if re.match("[A-Za-z_]", name) else f"_{name}"
    values = {key: getattr(parameters, key) for key in PARAMETER_NAMES}
    values["winSigma"] = parameters.descriptor().sigma
    if len(parameters.svm_detector):
        values[_WEIGHTS] = parameters.svm_detector
    # Flags are written as 0 and 1, because OpenCV 4 reads "false" as true.
    words = {key: [_word(number) for number in np.ravel(value)] for key, value in values.items()}

    if _syntax(path) == ".xml":
        items = "".join(f"  <{key}>{_wrap(' '.join(value))}</{key}>\n" for key, value in words.items())
        entry = f'<{name} type_id="{_TYPE}">\n{items}</{name}>'
        text = f'<?xml version="1.0"?>\n<opencv_storage>\n{entry}\n</opencv_storage>\n'
    else:
        flow = {key: f"[ {_wrap(', '.join(words[key]))} ]" if np.ndim(values[key]) else words[key][0] for key in words}
        if _syntax(path) == ".json":
            items = "".join(f',\n    "{key}": {value}' for key, value in flow.items())
            text = f'{{\n  "{name}": {{\n    "type_id": "{_TYPE}"{items}\n  }}\n}}\n'
        else:
            text = f"%YAML:1.0\n---\n{name}: !!{_TYPE}\n" + "".join(
                f"   {key}: {value}\n" for key, value in flow.items()
            )
    atomic.write_bytes(path, gzip.compress(text.encode()) if path.suffix.lower() == ".gz" else text.encode())


def _word(number: np.generic) -> str:
    """The shortest text that reads back as the same number."""
    return str(number) if isinstance(number, np.floating) else str(number.astype(np.int64))


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100, subsequent_indent=" " * 7, break_on_hyphens=False)
