"""The numbers, flags and labels in a file of annotations, and errors that say where a fault is."""

import re
import reprlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuhog.io import documents

_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")  # these come along when text is copied from a page
_YES = ("1", "1.0", "true", "yes", "y")
_NO = ("0", "0.0", "false", "no", "n", "", "none", "unspecified")


@contextmanager
def entry(name: object) -> Iterator[None]:
    """Say where a fault is. These nest: file, image, box."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{name}: {error.args[0]!r} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name}: {error}") from error


def lines(path: Path) -> list[str]:
    with entry(path):
        return [trimmed(line) for line in documents.text(path.read_bytes()).splitlines()]


def trimmed(text: str) -> str:
    return (text if text.isascii() else _INVISIBLE.sub("", text)).strip()


def number(value: Any) -> float:
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", trimmed(value)).replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"-?\d+,\d+", value):
            raise ValueError(f"{value!r} has a comma: write numbers as 1234.5")
    try:
        if not isinstance(value, bool):
            return float(value)
    except (ValueError, TypeError):
        pass
    raise ValueError(f"{reprlib.repr(value)} is not a number")


def is_set(flag: Any) -> bool:
    word = trimmed(str(flag)).lower()
    if word not in _YES + _NO:
        raise ValueError(f"a flag must be 0 or 1, not {reprlib.repr(flag)}")
    return word in _YES


def clean_label(label: str) -> str:
    """Without the differences that nobody can see: kinds of space, and how accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", trimmed(label)).split())


def label_key(label: str) -> str:
    """Letter case is a slip of the hand, except where the labels are letters."""
    label = clean_label(label)
    return label.casefold() if len(label) > 1 else label


def find_label(wanted: str, labels: Iterable[str]) -> str | None:
    return next((label for label in labels if label_key(label) == label_key(wanted)), None)


def pair_labels(labels: Collection[str], others: Collection[str]) -> dict[str, str]:
    """For each label, the one of the same name among the others, if any. A lone label pairs with a lone other."""
    if len(labels) == len(others) == 1:
        return dict(zip(labels, others, strict=True))
    return {label: match for label in labels if (match := find_label(label, others)) is not None}
