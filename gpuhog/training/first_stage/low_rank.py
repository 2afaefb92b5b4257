"""Templates of a low rank, which a CPU scores about three times as fast.

A plane is a template's weights for one value of the blocks. Each becomes a sum of a few terms, and a term is a column
of weights times a row. The columns come from the full template's strongest terms, and an SVM fits the rows again.
"""

from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array, svm
from gpuhog.geometry import Grid

_TERMS_OF_A_PLANE = 1.5  # on average


class Columns(NamedTuple):
    """The columns of a template's terms. They are orthonormal, so C means the same for the rows as for the template."""

    weights: np.ndarray  # [term, (block row, plane)], with 0 in all planes but the term's own

    @classmethod
    def strongest(cls, template: svm.Plane, grid: Grid) -> "Columns":
        _, down, planes = grid
        columns, strengths, _ = np.linalg.svd(template.weights.reshape(grid).T, full_matrices=False)
        best = np.argsort(-strengths, axis=None, kind="stable")[: round(_TERMS_OF_A_PLANE * planes)]
        own_planes, ranks = np.unravel_index(best, strengths.shape)
        weights = np.zeros((len(best), down, planes))
        weights[np.arange(len(best)), :, own_planes] = columns[own_planes, :, ranks]
        return cls(weights.reshape(len(best), -1))

    def responses(self, features: Array) -> Array:
        """[window, (block column, term)]: the features that the terms' rows weigh."""
        by_column = features.reshape(-1, self.weights.shape[1])
        return (by_column @ svm.beside(features, self.weights.T)).reshape(len(features), -1)

    def template(self, rows: svm.Plane) -> svm.Plane:
        return svm.Plane((rows.weights.reshape(-1, len(self.weights)) @ self.weights).ravel(), rows.bias)
