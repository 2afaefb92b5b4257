"""Objects seen from all sides: rounded boxes with pictures on them, rendered as if they stood on a turntable."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIDE, VIEWS = 96, 24
_POINTS = 30_000
"""On the surface of an object's body. Each is drawn as a small square, so that they leave no holes."""

_ELEVATION = np.radians(20)
_LIGHT = np.array([0.3, 0.5, 0.81])


def views(photos: Sequence[np.ndarray], objects: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """RGB images on black, and the number of the object in each. The objects' colours come from the RGB photos."""
    random, images = np.random.default_rng(seed), []
    for _ in range(objects):
        parts = [_part(photos[random.integers(len(photos))], random, n) for n in range(random.integers(1, 4))]
        points, normals, colours = map(np.concatenate, zip(*parts, strict=True))
        points -= (points.min(axis=0) + points.max(axis=0)) / 2
        images += [_rendered(points, normals, colours, 2 * np.pi * n / VIEWS) for n in range(VIEWS)]
    return np.array(images), np.repeat(np.arange(objects), VIEWS)


def _part(photo: np.ndarray, random: np.random.Generator, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points of a superellipsoid, with their normals and colours. An object's first part is its body."""
    directions = random.normal(size=(_POINTS // (2 if number else 1), 3)).astype(np.float32)
    power, radii = random.choice([2, 3, 10]), random.uniform(0.35, 1, 3) * (0.6 if number else 1)
    unit = directions / np.linalg.norm(directions, power, axis=1, keepdims=True)
    normals = np.sign(unit) * abs(unit) ** (power - 1) / radii
    extent = random.uniform(0.05, 0.6)  # of the photo that is wrapped round it
    shares = np.column_stack([(1 - unit[:, 1]) / 2, np.arctan2(unit[:, 0], unit[:, 2]) / (2 * np.pi) + 0.5])
    rows, columns = ((random.uniform(0, 1 - extent, 2) + extent * shares) * np.subtract(photo.shape[:2], 1)).T
    colours = 50 + 0.8 * photo[rows.astype(int), columns.astype(int)]
    offset = random.uniform(-0.6, 0.6, 3) * bool(number)
    return unit * radii + offset, normals / np.linalg.norm(normals, axis=1, keepdims=True), colours


def _rendered(points: np.ndarray, normals: np.ndarray, colours: np.ndarray, angle: float) -> np.ndarray:
    """The object fills the image along its longer side, as in the usual data sets."""
    turn = np.array([[np.cos(angle), 0, np.sin(angle)], [0, 1, 0], [-np.sin(angle), 0, np.cos(angle)]])
    up, level = np.sin(_ELEVATION), np.cos(_ELEVATION)
    camera = np.array([[1, 0, 0], [0, level, -up], [0, up, level]]) @ turn
    facing = np.flatnonzero(normals @ camera[2] > 0)
    facing = facing[np.argsort(points[facing] @ camera[2])]  # nearer points are drawn later
    places = points[facing] @ camera[:2].T
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    x, y = np.rint((places / abs(places).max() * (1, -1) * 0.97 + 1) * (SIDE - 1) / 2).astype(int).T
    image = np.zeros((SIDE, SIDE, 3), np.uint8)
    shaded = colours[facing] * (0.4 + 0.6 * np.maximum(normals[facing] @ camera.T @ _LIGHT, 0))[:, None]
    down, across = np.indices((3, 3)).reshape(2, 1, 9) - 1
    image[y[:, None] + down, x[:, None] + across] = shaded[:, None]
    return np.asarray(Image.fromarray(image).resize((64, 64)))
