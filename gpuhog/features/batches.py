"""The features of images that each have the window's size."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from gpuhog.backends import Array, Backend, gpu_of
from gpuhog.features.channels import describe_planned
from gpuhog.features.pixels import one_image
from gpuhog.features.preprocessing import Preprocessor
from gpuhog.geometry import Size, plan_pyramid


def describe_batch(preprocessor: Preprocessor, images: Array, channels_first: bool, backend: Backend) -> Array:
    if images.ndim not in (3, 4):
        raise ValueError(
            f"`describe` takes a batch shaped (N, height, width[, channels]), not {images.shape}: "
            "put a single image in a list"
        )
    if images.ndim == 3:
        images = images[..., None]
    elif channels_first:
        images = images.transpose(0, 2, 3, 1)
    descriptor, window = preprocessor.descriptor, preprocessor.descriptor.window
    if images.shape[1:3] != window and images.shape[2:] == window and not channels_first:
        raise ValueError(f"a batch shaped {images.shape} has its channels before its pixels: give channel_axis=1")
    if images.shape[1:3] != window:
        raise ValueError(
            f"`describe` takes a batch of images of the window's size, {window} as (height, width), not "
            f"{images.shape[1:3]}: resize them, put a single image in a list, or scan a larger one with `windows`"
        )
    plan = plan_pyramid(descriptor, window, descriptor.block_stride)
    pixels = preprocessor.accept_values(images, backend.device)
    features = describe_planned(pixels, plan, preprocessor.rule, bool(preprocessor.channels), backend)
    return features.reshape(len(images), features.shape[-1])


def describe_list(preprocessor: Preprocessor, images: list[Any], channels_first: bool, backend: Backend) -> Array:
    """Images of one type and shape are stacked, some megabytes at a time."""
    arrays, kinds = [one_image(image, backend.device) for image in images], defaultdict(list)
    for n, array in enumerate(arrays):
        kinds[array.shape, array.dtype].append(n)
    if len({gpu_of(array) for array in arrays}) > 1:
        raise ValueError("the images must all be in main memory, or all on one GPU")
    window, length = preprocessor.descriptor.window, preprocessor.descriptor.length * (preprocessor.channels or 1)
    _check_sizes(arrays, [members[0] for members in kinds.values()], channels_first, window)
    step = max(max(backend.device.batch_pixels, 1 << 20) // math.prod(window), 1)
    groups = [members[first : first + step] for members in kinds.values() for first in range(0, len(members), step)]
    stacks = (np.stack([arrays[n] for n in group]) for group in groups)
    parts = [describe_batch(preprocessor, stack, channels_first, backend) for stack in stacks]
    if len({part.shape[1] for part in parts}) > 1:
        raise ValueError("with per_channel=True, the images must all have the same number of channels")
    if len(parts) == 1:
        return parts[0]
    features = np.concatenate(parts) if parts else np.empty((0, length), np.float32)
    return features[np.argsort(np.concatenate([*kinds.values()])).tolist()] if len(kinds) > 1 else features


def _check_sizes(images: list[Array], samples: list[int], channels_first: bool, window: Size) -> None:
    """Names the odd one out. `samples` are the first image of each shape."""
    sizes = {n: images[n].shape[-2:] if channels_first else images[n].shape[:2] for n in samples}
    right = [n for n in samples if sizes[n] == window]
    if right and (wrong := [n for n in samples if n not in right]):
        raise ValueError(
            f"image {wrong[0]} is {sizes[wrong[0]]} as (height, width), and image {right[0]} is {window}, "
            "the window's size: give all the images one size"
        )
