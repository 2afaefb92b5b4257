"""The edges of scikit-image's bins, precisely enough to round an arctangent correctly beside them.

Square roots of whole numbers often give gradients that lie on an edge, such as tan 22.5° = √2 - 1. The last bit of the
arctangent then picks the bin. A processor's is all but correctly rounded, and CUDA's is up to 2 ulp off.
"""

import math
from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np

_DIGITS, _TERMS = 40, 48
"""Twice the digits of a double and some more. The series has converged that far for angles up to pi."""


@cache
def bin_edges(bins: int) -> np.ndarray:
    """[edge from 0 to 180 degrees]: a direction's cosine and sine, its angle, and what that angle lacks as a double."""
    angles = np.linspace(0, math.pi, bins + 1).tolist()
    directions = [(math.cos(angle), math.sin(angle), angle) for angle in angles]
    return np.array([(*direction, _remainder(*direction)) for direction in directions])


@cache
def bin_edges_macro(bins: int) -> str:
    return ", ".join(map(repr, bin_edges(bins).ravel().tolist()))


def _remainder(cosine: float, sine: float, angle: float) -> float:
    """The tiny turn from `angle` to the direction: sine * cos(angle) - cosine * sin(angle), by Taylor's series."""
    derivatives = [Decimal(value) for value in (sine, -cosine, -sine, cosine)]
    with localcontext(Context(prec=_DIGITS)):
        total, power = Decimal(0), Decimal(1)
        for n in range(_TERMS):
            total += derivatives[n % 4] * power
            power *= Decimal(angle) / (n + 1)
    return float(total)
