"""Images, models and comparisons for the tests."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import skimage.data
import skimage.feature
from click.testing import CliRunner
from PIL import Image, ImageDraw

from gpuhog import HOG, Detector, Example
from gpuhog.backends import Layer
from gpuhog.backends.refiners import ANY_FRAME, PLACE_INPUTS, BoxRegression, Convolution, Network, Proposals
from gpuhog.cli import main
from gpuhog.detection import detector_of
from gpuhog.geometry import Grid, Sweep


@cache
def _photo(name):
    return getattr(skimage.data, name)()


def photo(name="astronaut", size=(170, 150)):
    """The middle of a real photo, as (height, width[, 3])."""
    whole = _photo(name)
    top, left = (whole.shape[0] - size[0]) // 2, (whole.shape[1] - size[1]) // 2
    return whole[top : top + size[0], left : left + size[1]].copy()


def noise(shape, seed=0, levels=256):
    """With few levels, ties between channels are everywhere."""
    return (np.random.default_rng(seed).integers(0, levels, shape) * (255 // (levels - 1))).astype(np.uint8)


def street(people=((120, 40, 170),), size=(240, 320)):
    """A drawn scene with a figure for each (middle x, top y, height)."""
    picture = Image.fromarray(170 + noise((*size, 3)) // 64)
    draw = ImageDraw.Draw(picture)
    for x, y, height in people:

        def at(*percents, x=x, y=y, height=height):
            return [(x, y)[n % 2] + percent * height / 100 for n, percent in enumerate(percents)]

        draw.ellipse(at(-5.5, 0, 5.5, 15), fill=(90, 60, 40))
        draw.polygon(at(-4, 14, 4, 14, 13, 20, 16, 50, 11, 54, -11, 54, -16, 50, -13, 20), fill=(40, 50, 110))
        for side in (-1, 1):
            draw.polygon(
                at(11 * side, 52, 9 * side, 95, 12 * side, 100, 3 * side, 100, 0, 60, 0, 52), fill=(30, 30, 35)
            )
    return np.asarray(picture)


def skimage_windows(image, window, stride, **options):
    """The loop that gpuhog replaces."""
    crops = np.lib.stride_tricks.sliding_window_view(image, window, (0, 1))
    down, across = np.broadcast_to(stride, 2)
    options |= {"channel_axis": 0 if image.ndim == 3 else None}
    return np.array([[skimage.feature.hog(crop, **options) for crop in row] for row in crops[::down, ::across]])


def random_weights(length, seed=0):
    weights = np.random.default_rng(seed).normal(0, 2 / np.sqrt(length), length)
    return (weights - weights.mean()).astype(np.float32)


def random_detector(hog=None, **options):
    hog = hog or HOG.dalal_triggs()
    return Detector(hog, random_weights(hog.length), -0.2, **options)


def refined_detector(hog, device, templates=1, units=5, scale_step=1.3, convolutions=(), format_1=False, **fields):
    """Random templates, and a random network or, with no units, box regression.

    A convolution is (side, pools, channels). `fields` are those of the network and of its proposals.
    """
    random, descriptor = np.random.default_rng(1), fields.pop("descriptor", hog.descriptor)
    scan_weight, sees_place = fields.pop("scan_weight", 0.5), fields.pop("sees_place", False)
    frame = fields.pop("usual_frame", ANY_FRAME)
    grid = fields.pop("colour_grid", (0, 0))
    proposals = replace(Proposals(descriptor, -0.3, (1.0, 1.0), 0.0, 512, 128, follows_box=not format_1), **fields)

    def layer(rows, length, size=1.0):
        weights = [size * random_weights(length, random.integers(999)) for _ in range(rows)]
        return Layer.checked(weights, random.normal(0, 0.1, rows), length)

    sweeps = Sweep.chain(Grid.of(descriptor), convolutions)
    length = sweeps[-1].target.length if sweeps else descriptor.length
    refiner = BoxRegression(proposals, layer(4 * templates, descriptor.length, 0.1))
    if units:
        filters = tuple(Convolution(layer(each.channels, each.patch_length, 2.0), each) for each in sweeps)
        hidden = layer(units, length + PLACE_INPUTS * sees_place + 3 * grid[0] * grid[1])
        output = layer(5 * templates, units)
        output = Layer(output.weights * np.float32([0.1, 0.1, 0.1, 0.1, 1] * templates)[:, None], output.biases)
        moves = refiner.moves[:1] if format_1 else ()
        refiner = Network(proposals, filters, hidden, output, scan_weight, sees_place, grid, moves, frame)
    height, width = hog.window
    boxes = [(0, n * height / 8, width, height) for n in range(templates)]
    options = {"box": boxes, "label": list("aab")[:templates], "scale_step": scale_step, "prefer_larger": 0.2}
    plain = Detector(hog, layer(templates, hog.length).weights, threshold=-1, **options)
    return detector_of(replace(plain.model, refiner=refiner), device, None)


def assert_close(actual, expected, tolerance):
    """Same shape, and no NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.all(np.abs(actual - expected) <= tolerance), f"off by up to {np.abs(actual - expected).max()}"


def assert_same_detections(actual, expected, tolerance=0.0):
    assert_close(actual.xyxy, expected.xyxy, 0)
    assert_close(actual.scores, expected.scores, tolerance)
    assert actual.labels == expected.labels


def assert_similar_detections(actual, expected, pixels=0.1):
    """Within what the docs allow between back ends after a second stage, and not for want of boxes."""
    assert len(expected)
    assert_close(actual.xyxy, expected.xyxy, pixels)
    assert_close(actual.scores, expected.scores, 0.01)
    assert actual.labels == expected.labels


def iou(a, b):
    shared = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return shared / (np.prod(np.subtract(a[2:], a[:2])) + np.prod(np.subtract(b[2:], b[:2])) - shared)


STALL = "[__import__('time').sleep(0.05) for _ in range(10**4)]"
"""Code that waits for a signal. One long sleep would miss a signal that came just before it."""


def run_cli(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def shapes_scene(seed, kinds=("ring",), count=2, size=(120, 160), heights=(30, 50)):
    """Clutter, and in it an `Example`'s bright shapes: "ring", "cross" or the lopsided "flag"."""
    random = np.random.default_rng(seed)
    picture = Image.fromarray(noise(size, seed) // 16 + 60)
    draw, boxes, labels = ImageDraw.Draw(picture), [], []
    for _ in range(8):
        draw.line(random.uniform(0, max(size), 4).tolist(), int(random.integers(0, 160)), 2)
    for n in range(count):
        side, kind = random.integers(*heights), kinds[(seed + n) % len(kinds)]
        x, y = n * size[1] // count + random.integers(size[1] // count - side), random.integers(size[0] - side)
        box, width = (x, y, x + side, y + side), max(side // 8, 2)
        if kind == "ring":
            draw.ellipse(box, outline=240, width=width)
        elif kind == "cross":
            draw.line(box, 240, width)
            draw.line((x + side, y, x, y + side), 240, width)
        else:
            draw.polygon(
                (x, y, x + side, y + side // 4, x + width, y + side // 2, x + width, y + side, x, y + side), 240
            )
        boxes.append(box)
        labels.append(kind)
    return Example(np.asarray(picture), boxes, labels)


def write_video(path, frames, rate=10, codec="mpeg4", given="rgb24", stream_settings=(), **options):
    """`given` is FFmpeg's name for the frames' layout. `options` are the container's."""
    import av

    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate, bit_rate=2_000_000)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for name, value in dict(stream_settings).items():
            setattr(stream.codec_context, name, value)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=given)))
        container.mux(stream.encode())


def upload(gpu, array):
    with gpu.active():
        return gpu.upload(array)


def assert_edges_fall_as_rounded(bins, device):
    """Gradients of square roots, on the edges of bins, vote as a correctly rounded arctangent has them.

    NumPy's own differs in a few of them on processors with AVX-512.
    """
    if np.finfo(np.longdouble).eps == np.finfo(float).eps:
        pytest.skip("this machine has no longer type than a double")
    before, after = np.indices((50, 50)).reshape(2, -1)
    steps = np.sqrt(after) - np.sqrt(before)
    angles = np.arctan2(steps[:, None], steps) * bins / np.pi
    is_plain = np.abs(steps[:, None]) == np.abs(steps)
    on_edge = (np.abs(angles - np.round(angles)) < 1e-12) & (steps[:, None] * steps != 0) & ~is_plain
    down, across = np.nonzero(on_edge)
    assert len(down) > 500
    tiles = np.zeros((len(down), 3, 3), np.uint8)
    tiles[:, 0, 1], tiles[:, 2, 1] = before[down], after[down]
    tiles[:, 1, 0], tiles[:, 1, 2] = before[across], after[across]
    degrees = np.rad2deg(np.arctan2(steps[down], steps[across], dtype=np.longdouble).astype(float)) % 180
    expected = np.searchsorted(180 / bins * np.arange(bins + 1), degrees, side="right") - 1
    found = HOG.skimage(3, bins, 3, 1, "L2", transform_sqrt=True).describe(tiles, device).argmax(axis=1)
    np.testing.assert_array_equal(found, expected)
