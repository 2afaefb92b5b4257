"""Follow one object through a video: python docs/examples/tracker.py [clip.mp4 X1 Y1 X2 Y2]

It works as DSST (Danelljan et al., 2014) does. One correlation filter finds where the object has gone, and another how
much it has grown. The box is the object's in the first frame. With no arguments, it follows a face in a made-up clip.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
import skimage.data
from PIL import Image

import gpuhog

CELL, SEARCH_CELLS, CONTEXT = 2, 48, 2.0  # the search covers twice the object's width and height
SCALE_STEP, SCALES = 1.02, 33


class Filter:
    """Learns to answer features shaped (*places, value) with a peak in the middle."""

    def __init__(self, places: tuple[int, ...], peak_width: float) -> None:
        self.axes, self.middle = tuple(range(len(places))), np.array(places) // 2
        distances = np.linalg.norm(np.stack(np.indices(places), axis=-1) - self.middle, axis=-1)
        self.peak = np.fft.fftn(np.exp(-((distances / peak_width) ** 2) / 2))
        self.taper = reduce(np.outer, map(np.hanning, places))[..., None]
        self.numerator = self.denominator = np.zeros(1)

    def learn(self, features: np.ndarray, rate: float) -> None:
        spectrum = np.fft.fftn(features * self.taper, axes=self.axes)
        self.numerator = (1 - rate) * self.numerator + rate * self.peak[..., None] * spectrum.conj()
        self.denominator = (1 - rate) * self.denominator + rate * (abs(spectrum) ** 2).sum(axis=-1)

    def shift(self, features: np.ndarray) -> np.ndarray:
        """How many places the object lies from the middle."""
        spectrum = np.fft.fftn(features * self.taper, axes=self.axes)
        response = np.fft.ifftn((self.numerator * spectrum).sum(axis=-1) / (self.denominator + 0.01)).real
        return np.unravel_index(response.argmax(), response.shape) - self.middle


def patch(frame: Image.Image, centre: np.ndarray, size: np.ndarray, pixels: tuple[int, int]) -> Image.Image:
    box = (*(centre - size / 2), *(centre + size / 2))
    return frame.transform(pixels, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)


def surroundings(frame: Image.Image, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Shaped (row, column, 31)."""
    return gpuhog.fhog(patch(frame, centre, size * CONTEXT, (CELL * SEARCH_CELLS,) * 2), CELL)


def at_all_scales(frame: Image.Image, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Shaped (scale, value)."""
    scales = SCALE_STEP ** (np.arange(SCALES) - SCALES // 2)
    return np.array([gpuhog.fhog(patch(frame, centre, size * scale, (20, 24)), 4).ravel() for scale in scales])


def track(frames: Iterable[np.ndarray], box: Iterable[float]) -> Iterator[np.ndarray]:
    """The object's (x1, y1, x2, y2) in each frame."""
    corners = np.reshape(list(box), (2, 2))
    centre, size = corners.mean(axis=0), corners[1] - corners[0]
    place, scale = Filter((SEARCH_CELLS, SEARCH_CELLS), peak_width=1.5), Filter((SCALES,), peak_width=1.5)
    for number, frame in enumerate(map(Image.fromarray, frames)):
        if number:
            centre = centre + place.shift(surroundings(frame, centre, size))[::-1] * size * CONTEXT / SEARCH_CELLS
            size = size * SCALE_STEP ** scale.shift(at_all_scales(frame, centre, size))
        rate = 0.025 if number else 1.0
        place.learn(surroundings(frame, centre, size), rate)
        scale.learn(at_all_scales(frame, centre, size), rate)
        yield np.concatenate([centre - size / 2, centre + size / 2])


def main() -> tuple[np.ndarray, np.ndarray]:
    """The tracked and the true boxes, while a camera pans and zooms in."""
    photo, face = Image.fromarray(skimage.data.astronaut()), np.array([[175, 70], [275, 180]])
    views = [(np.array([256 + 50 * np.sin(n / 5), 200 - 2 * n]), np.full(2, 400 * 0.985**n)) for n in range(30)]
    frames = [np.asarray(patch(photo, centre, size, (320, 320))) for centre, size in views]
    true = np.array([((face - centre) * 320 / size + 160).ravel() for centre, size in views])
    return np.array(list(track(frames, true[0]))), true


if __name__ == "__main__":
    if sys.argv[1:]:
        for found in track(gpuhog.read_frames(sys.argv[1]), map(float, sys.argv[2:])):
            print(*found.round(1))
    else:
        print(f"The least IoU with the true box is {gpuhog.iou(*main()).diagonal().min():.2f}.")
