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


def ratios(cases: Mapping[str, Mapping[str, float]], title: str) -> Image.Image:
    """A bar for each contender in each case, on a scale of logarithms."""
    rows = sum(len(bars) + 1 for bars in cases.values())
    figure = require().Figure(figsize=(9, 0.9 + 0.21 * rows), layout="constrained")
    axes, y, places, names = figure.subplots(), 0, [], []
    for case, bars in cases.items():
        axes.text(0.005, y, case, weight="bold", va="center", size="small", transform=axes.get_yaxis_transform())
        for name, ratio in bars.items():
            y += 1
            colour = "#76b900" if "cuda" in name else "#1f6fb4" if name.startswith("gpuhog") else "#999999"
            axes.bar_label(axes.barh(y, ratio, color=colour), [f"{ratio:.3g}"], padding=3, size="small")
            places.append(y)
            names.append(name)
        y += 1
    values = [ratio for bars in cases.values() for ratio in bars.values()]
    axes.set(xscale="log", xlim=(min(values) / 2, max(values) * 2), ylim=(y - 0.4, -0.7))
    axes.set_xlabel("Speed, as a multiple of the first in each group")
    axes.set_title(title, size="medium", parse_math=False)
    axes.set_yticks(places, names, size="small")
    axes.xaxis.set_major_formatter("{x:g}")
    return _picture(figure)


def _picture(figure: Any) -> Image.Image:
    canvas = optional("matplotlib.backends.backend_agg", "charts").FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
