"""Features of each channel apart. The back ends see the channels as grey images, and so need no kernels for this."""

import numpy as np

from gpuhog.backends import Array, Backend, Hits, Job, Layer, PixelRule, Templates
from gpuhog.caches import cached_per_owner
from gpuhog.geometry import Plan

_SCORES_AT_ONCE = 1 << 21
"""A back end hands over 20 bytes for each, so this is 40 MB."""


def describe_planned(images: Array, plan: Plan, rule: PixelRule, per_channel: bool, backend: Backend) -> Array:
    """`Backend.describe`, but with `per_channel` a window has one channel's values after another's."""
    if not per_channel:
        return backend.describe(images, plan, rule)
    count, height, width, channels = images.shape
    length = plan.lattice.descriptor.length
    planes = _contiguous(images.transpose(0, 3, 1, 2)).reshape(count * channels, height, width, 1)
    by_channel = backend.describe(planes, plan).reshape(count, channels, plan.window_count, length)
    return _contiguous(by_channel.transpose(0, 2, 1, 3)).reshape(count, plan.window_count, channels * length)


def scan_channels(job: Job, templates: Layer, threshold: float, backend: Backend) -> Hits:
    """A linear score is the sum of the channels' shares, and the back end's own scan gives each share."""
    shares, most = _shares(templates, job.image.shape[2]), max(_SCORES_AT_ONCE // len(templates), 1)
    chunks = job.plan.chunks(most) if job.plan.window_count > most else [(0, job.plan)]
    parts = []
    for first, plan in chunks:
        scores = np.tile(templates.biases, (plan.window_count, 1))
        for channel, share in enumerate(shares):
            [hits] = backend.scan(
                [job._replace(image=job.image[..., channel : channel + 1], plan=plan)], share, -np.inf
            )
            scores += hits.scores.reshape(scores.shape)
        parts.append(Hits.above(threshold, scores, first))
    return Hits.joined(parts)


def with_channels(pixels: Array, count: int | None) -> Array:
    """With `count` channels, if one is given. Grey is repeated, so that it equals the same picture saved in colour."""
    if count is None or pixels.shape[2] == count:
        return pixels
    if pixels.shape[2] != 1:
        raise ValueError(
            f"the image has {pixels.shape[2]} channels, and the model is for images with {count}: "
            "convert it as the training images were converted"
        )
    return np.concatenate([pixels] * count, axis=2)


@cached_per_owner(maxsize=1)  # back ends keep their tables for as long as the templates are the same object
def _shares(templates: Layer, channels: int) -> list[Templates]:
    return [Templates.checked(part, 0.0, part.shape[1]) for part in np.split(templates.weights, channels, axis=1)]


def _contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()
