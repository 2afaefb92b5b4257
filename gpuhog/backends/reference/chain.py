"""The levels of a chain, each resized from the one before as dlib does it. Every rounding matters."""

import numpy as np

from gpuhog.geometry import Plan


def levels(image: np.ndarray, plan: Plan) -> list[np.ndarray]:
    assert plan.chain
    made, positions = [image], plan.chain.positions
    for step, (height, width) in zip(plan.chain.steps, plan.level_sizes[1:], strict=True):
        y, x = positions[step["row_positions"] :][:height], positions[step["column_positions"] :][:width]
        source, body = made[-1], step["body"]
        made.append(np.hstack([_body(source, y, x[:body]), _tail(source, y, x[body:])]).astype(np.uint8))
    return made


def _neighbours(source: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    """The upper left, upper right, lower left and lower right pixel, for each place."""
    rows, columns = y.astype(np.int64), x.astype(np.int64)
    lines = [source.take(rows + down, axis=0, mode="clip") for down in (0, 1)]
    return [line.take(columns + across, axis=1, mode="clip") for line in lines for across in (0, 1)]


def _body(source: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """In float32. Grey is rounded, and colour is cut off."""
    a, b, c, d = _neighbours(source, y, x)
    upper, lower = (share.astype(np.float32)[:, None, None] for share in (1 - y % 1, y % 1))
    right = (x % 1).astype(np.float32)[:, None]
    left = 1 - right
    blend = upper * left * a + upper * right * b + lower * left * c + lower * right * d
    return blend.astype(np.float64) + 0.5 if source.shape[2] == 1 else blend


def _tail(source: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Colour is all in float64. For grey, only the blend of the two rows is. Both are cut off."""
    a, b, c, d = _neighbours(source, y, x)
    real = np.float32 if source.shape[2] == 1 else np.float64
    lower, right = (y % 1)[:, None, None], (x % 1).astype(real)[:, None]
    left = 1 - right
    return ((1 - lower) * (left * a + right * b) + lower * (left * c + right * d)).astype(real)
