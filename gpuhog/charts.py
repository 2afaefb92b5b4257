"""Charts, drawn by Matplotlib, which is an extra."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from gpuhog.errors import optional


def require() -> Any:
    """Raise now, before any long work, if no chart can be drawn."""
    return optional("matplotlib.figure", "charts")


def precision_recall(curves: Mapping[str, tuple[np.ndarray, np.ndarray, tuple[float, float]]]) -> Image.Image:
    """Each curve is its recalls, its precisions, and a point to mark."""
    figure = require().Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    lines = []
    for recall, precision, point in curves.values():
        lines += axes.plot(recall, precision)
        axes.plot(*point, "o", color=lines[-1].get_color(), clip_on=False)
    axes.set(
        xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision", title="IoU 0.5; a dot marks the threshold"
    )
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(curves), loc="lower left", fontsize="small").get_texts():
        text.set_parse_math(False)
    return _picture(figure)


def _picture(figure: Any) -> Image.Image:
    canvas = optional("matplotlib.backends.backend_agg", "charts").FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
