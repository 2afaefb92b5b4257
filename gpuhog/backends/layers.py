"""Weights, as the back ends take them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear map: output n of a vector is `weights[n] @ vector + biases[n]`."""

    weights: NDArray[np.float32]
    biases: NDArray[np.float32]

    @classmethod
    def checked(cls, weights: Any, biases: Any, length: int) -> Self:
        """A private, read-only copy of one row of weights or several, for vectors of `length` values."""
        count = len(weights) if np.ndim(weights) == 2 and np.shape(weights)[1] == length else 1
        if not count or np.size(weights) != count * length or np.size(biases) not in (1, count):
            raise ValueError(
                f"the descriptor needs {length} weights and one bias for each template, not {np.size(weights)} and "
                f"{np.size(biases)}: use the window, cells and bins that the model was trained with"
            )
        with np.errstate(over="ignore"):
            arrays = (
                np.array(weights, np.float32, order="C").reshape(count, length),
                np.resize(np.float32(biases), count),
            )
        for array in arrays:
            if not np.isfinite(array).all():
                raise ValueError("the model's weights hold NaN or infinity: train it again")
            array.flags.writeable = False
        return cls(*arrays)

    def rows(self, index: Any) -> Self:
        return type(self)(self.weights[index], self.biases[index])

    def __len__(self) -> int:
        return len(self.biases)


class Templates(Layer):
    """Linear models of a window's descriptor. Each row gives the window one score."""
