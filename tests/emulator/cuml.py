"""A stand-in for cuML's `LinearSVC`, written from cuML's loss and solver. It undoes nothing that gpuhog does.

cuML documents a squared hinge loss, an L2 penalty of strength 1 / C, and an intercept with no penalty. Its source, in
cpp/src/glm/qn, adds two things that change the result. The slope of the squared hinge lacks its factor of 2. And the
loss is divided by the sum of the sample weights, while its gradient and the penalty are divided by their number.
"""

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from gpuhog.backends import gpu_of

MEMORY, HALVINGS, ARMIJO, PAST = 5, 100, 1e-4, 10


class LinearSVC:
    def __init__(self, *, C=1.0, tol=1e-4, max_iter=1000, output_type=None, verbose=False):
        assert output_type == "numpy", "this stand-in answers only in NumPy"
        assert verbose in (1, 2), "at other levels, cuML prints warnings to standard output"
        self.C, self.tol, self.max_iter = C, tol, max_iter

    def fit(self, X, y, sample_weight):
        assert gpu_of(X) is not None, "the features left the GPU"
        objective = squared_hinge(X.get(), 2 * y - 1, sample_weight, self.C)
        parameters = minimise(objective, np.zeros(X.shape[1] + 1), self.tol, self.max_iter)
        self.coef_, self.intercept_ = parameters[None, :-1], parameters[-1:]
        return self


def squared_hinge(features, signs, weights, c):
    features, penalty = np.float64(features), 1 / (c * len(signs))

    def loss_and_gradient(parameters):
        coefficients, intercept = parameters[:-1], parameters[-1]
        shortfalls = np.maximum(1 - signs * (features @ coefficients + intercept), 0)
        loss = np.average(shortfalls**2, weights=weights) + penalty * (coefficients @ coefficients) / 2
        slopes = -signs * shortfalls * weights / len(signs)
        return loss, np.append(slopes @ features + penalty * coefficients, slopes.sum())

    return loss_and_gradient


def minimise(objective, point, tolerance, most_steps):
    """L-BFGS with backtracking. SciPy's own would give up sooner on a gradient that disagrees with the loss."""
    loss, gradient = objective(point)
    direction, moves, changes, losses = -gradient / np.linalg.norm(gradient), [], [], [loss]
    for _ in range(most_steps):
        for move in (direction / 2**n for n in range(HALVINGS)):
            loss, next_gradient = objective(point + move)
            if loss <= losses[-1] + ARMIJO * (gradient @ move):
                break
        change, point, gradient = next_gradient - gradient, point + move, next_gradient
        losses.append(loss)
        has_stalled = len(losses) > PAST and losses[-PAST - 1] - loss <= 0.1 * tolerance * loss
        if gradient @ gradient / 2 <= tolerance * loss or has_stalled or move @ change <= 0:
            break
        moves, changes = [*moves, move][-MEMORY:], [*changes, change][-MEMORY:]
        scale = (move @ change) / (change @ change)
        direction = -scale * LbfgsInvHessProduct(np.array(moves), scale * np.array(changes)).matvec(gradient)
    return point
