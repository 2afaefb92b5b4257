"""What a detector finds in one image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array
from gpuhog.boxes import Boxes
from gpuhog.features.pixels import ValueRange, displayable


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image, best first: (N, 4) boxes in its pixels, N scores and N labels."""

    xyxy: Boxes
    scores: NDArray[np.float32]
    labels: list[str]

    def __len__(self) -> int:
        return len(self.scores)

    def draw(self, image: Array, value_range: ValueRange | None = None) -> Image.Image:
        """The image that these were found in, with the boxes drawn on it."""
        captions = [f"{label} {score:.2f}" for label, score in zip(self.labels, self.scores, strict=True)]
        return plots.draw_boxes(displayable(image, value_range), self.xyxy, captions)
