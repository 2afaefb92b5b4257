"""From the images that an `Index` is given, files or arrays, to their features."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import Any

import numpy as np

from gpuhog.backends import Backend
from gpuhog.batch.files import Outcome, process
from gpuhog.features.pixels import one_image
from gpuhog.io.frames import Frame
from gpuhog.io.inputs import Listing, list_inputs
from gpuhog.io.results.records import Record
from gpuhog.retrieval.signature import Signature
from gpuhog.streaming import Hardware


def files_or_arrays(images: Any) -> Listing | Iterator[Any]:
    if isinstance(images, Listing):
        return images
    dimensions = getattr(images, "ndim", 0)
    if dimensions == 2 or (dimensions == 3 and images.shape[2] <= 4):
        raise ValueError("this takes several images: put a single one in a list")
    rest = iter([images] if isinstance(images, str | os.PathLike) else images)
    head = list(islice(rest, 1))
    return list_inputs(chain(head, rest)) if head and isinstance(head[0], str | os.PathLike) else chain(head, rest)


def array_frames(arrays: Iterable[Any], names: Sequence[str] | None, first_number: int) -> Iterator[Frame]:
    for image, name in zip(arrays, count(first_number) if names is None else names, strict=names is not None):
        pixels = np.array(one_image(image))  # a copy, since the caller may reuse its buffer
        yield Frame(str(name), pixels.view, pixels.shape[:2])


def described(frames: Iterable[Frame], signature: Signature, hardware: Hardware) -> Iterator[Outcome]:
    """Records with "features"."""

    def stretched(frame: Frame, backend: Backend) -> np.ndarray:
        return signature.stretched(frame.decode(), backend)

    def describe(_: list[Frame], crops: list[np.ndarray], backend: Backend) -> list[Record]:
        return [{"features": row} for row in signature.describe(crops, backend)]

    return process(frames, stretched, "describing", describe, hardware, crop_pixels=1)


def raise_errors(record: Record) -> Record:
    if "error" in record:
        raise ValueError(f"image {record['source']}: {record['error']}")
    return record
