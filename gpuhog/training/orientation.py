"""How a long object lies in its upright box, so that the box can follow when the object is turned.

An object is taken to be an ellipse. Its box then has the same diagonal at every angle, and does not swell. Its
*elongation* is a complex number whose size is (a² - b²) / (a² + b²) for the axes a and b, and whose phase is twice
the angle of its length, anticlockwise. The box gives the real part: (w² - h²) / (w² + h²). The imaginary part tells
an object that leans to the left from one that leans to the right, or from a round one, and must come from the pixels.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuhog.boxes import Boxes, centres, sides
from gpuhog.features.patches import resize

_MOST_ELONGATION = 0.985  # axes of about 12 to 1
_ROUND = 0.15
"""With a smaller elongation, or axes of less than 7 to 6, boxes say nothing of angles. Objects count as upright."""

_SIDE = 32  # of the patch whose moments are taken
_RING_RADII, _RING_WIDTH = (0.15, 0.4, 0.65), 0.2  # in half diagonals of the box
_PENALTY = 0.05  # of the ridge regression, as a share of the moments' mean square


class Outline(NamedTuple):
    """What the objects of one label have in common."""

    elongation: float
    weights: np.ndarray | None = None  # from an object's `moments` to its elongation

    @classmethod
    def of(cls, boxes: Boxes) -> "Outline":
        """At any spread of angles, the longest tenth of the boxes are those of objects that lie along an axis."""
        return cls(min(float(np.percentile(np.abs(box_elongations(boxes)), 90)), _MOST_ELONGATION))

    def fitted(self, boxes: Boxes, object_moments: np.ndarray) -> "Outline":
        """Moments turn as elongations do. So the weights that give the real parts give the imaginary parts too."""
        known = object_moments.real
        penalty = _PENALTY * np.square(np.abs(object_moments)).sum(axis=0) + 1e-12
        return self._replace(
            weights=np.linalg.solve(known.T @ known + np.diag(penalty), known.T @ box_elongations(boxes))
        )

    def measure(self, pixels: np.ndarray, box: Boxes) -> tuple[complex, float]:
        """One object's elongation, and the angle of its length in degrees."""
        real = float(box_elongations(box))
        if self.weights is None or self.elongation < _ROUND:
            return real, 0.0
        phase = np.arctan2(moments(pixels, box).imag @ self.weights, real)
        most = max(self.elongation**2 - real**2, 0) ** 0.5
        return complex(real, np.clip(self.elongation * np.sin(phase), -most, most)), float(np.degrees(phase) / 2)


def diagonals(boxes: Boxes) -> np.ndarray:
    return np.linalg.norm(sides(boxes), axis=-1)


def turned_sides(diagonal: Any, elongation: Any, degrees: float) -> np.ndarray:
    """The (width, height) of an ellipse's upright box, once the ellipse has been turned anticlockwise."""
    real = (elongation * np.exp(2j * np.radians(degrees))).real
    return diagonal * np.sqrt(np.array([1 + real, 1 - real]) / 2)


def moments(pixels: np.ndarray, box: Boxes) -> np.ndarray:
    """Complex numbers that turn by twice the angle of the picture. Each ring round the box's centre gives three.

    They say which way its edges run, where its edges are, and where it differs from the centre.
    """
    (x, y), reach = centres(box), max(diagonals(box) / 2, 2)
    rows = np.arange(round(y - reach), round(y + reach)).clip(0, pixels.shape[0] - 1)
    columns = np.arange(round(x - reach), round(x + reach)).clip(0, pixels.shape[1] - 1)
    patch = resize(pixels[np.ix_(rows, columns)], (_SIDE, _SIDE)).astype(np.float32)

    steps = np.linspace(-1, 1, _SIDE)
    places = steps - 1j * steps[:, None]  # y runs upwards here
    rings = np.exp(-np.square((np.abs(places) - np.reshape(_RING_RADII, (-1, 1, 1))) / _RING_WIDTH))
    bearings = np.square(places / np.abs(places))

    down, across = np.gradient(patch, axis=(0, 1))
    edges = np.square(across - 1j * down).sum(axis=2)
    edges /= np.sqrt(np.abs(edges)) + 1e-12  # so that a few strong edges do not drown the rest
    contrast = np.abs(patch - patch[np.abs(places) < _RING_WIDTH].mean(axis=0)).sum(axis=2)
    fields = np.stack([edges, np.abs(edges) * bearings, contrast * bearings])
    sums, totals = (np.einsum("fyx,ryx->fr", each, rings) for each in (fields, np.abs(fields)))
    return (sums / (totals + 1e-12)).ravel()


def box_elongations(boxes: Boxes) -> np.ndarray:
    """The real parts."""
    widths, heights = np.square(sides(boxes)).T
    return (widths - heights) / (widths + heights)
