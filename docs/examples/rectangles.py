"""Box regression at its simplest: one rectangle, 1 to 3 pixels a side, in an 8x8 image.

python docs/examples/rectangles.py
"""

import numpy as np
from sklearn.neural_network import MLPRegressor

import gpuhog


def rectangles(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    sides = random.integers(1, 4, (count, 2))
    corners = random.integers(0, 9 - sides)
    images, boxes = np.zeros((count, 8, 8)), np.hstack([corners, corners + sides])
    for image, (x1, y1, x2, y2) in zip(images, boxes, strict=True):
        image[y1:y2, x1:x2] = 1
    return images, boxes


def main() -> float:
    network = MLPRegressor(hidden_layer_sizes=200, alpha=0, solver="lbfgs", max_iter=3000, tol=1e-6, random_state=0)
    regressor = gpuhog.BoxRegressor(network).fit(*rectangles(5000, seed=0))
    score = regressor.score(*rectangles(2000, seed=1))
    # There are only 441 such images, so the new ones repeat the old: this shows fitting, not generalising.
    print(f"mean IoU {score:.3f}")
    return score


if __name__ == "__main__":
    main()
