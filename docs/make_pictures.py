"""Draw the manual's pictures from gpuhog's real output: `python -m docs.make_pictures [NAME...]`.

The photos come with scikit-image, and pictures/README.md credits them.
"""

import io
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import skimage.data
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import gpuhog
from gpuhog.opencv import HOGDescriptor

FOLDER = Path(__file__).with_name("pictures")
WIDTH = 900
GREEN, ORANGE, BLUE = "#00e65a", "#ff8c00", "#1e90ff"

HEAD = (145, 35, 305, 195)
"""The square of the astronaut's photo that holds her head, as (x1, y1, x2, y2)."""

SCENE = 300
NEW_SIGNS = [(225, 35, 42), (20, 60, 63), (150, 180, 95)]
"""The side of a photo with signs, and the (x, y, height) of each sign in the one that is not trained on."""


def photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def square(picture: Image.Image, side: int) -> Image.Image:
    return ImageOps.fit(picture, (side, side), Image.Resampling.LANCZOS)


def brightened(picture: Image.Image) -> Image.Image:
    """So that weak edges show."""
    return ImageOps.autocontrast(picture.convert("RGB"), cutoff=(0, 1), preserve_tone=True)


def panels(
    titles: Sequence[str], height: int, shares: Sequence[float] | None = None, width: int = WIDTH
) -> tuple[Figure, list[Axes]]:
    """A figure with a row of titled panels."""
    figure = Figure(figsize=(width / 100, height / 100), layout="constrained")
    row = list(figure.subplots(1, len(titles), width_ratios=shares))
    for axes, title in zip(row, titles, strict=True):
        axes.set_title(title, fontsize=11)
    return figure, row


def show(axes: Axes, picture: Image.Image) -> None:
    """With the corners of pixels at whole coordinates, as boxes have them."""
    axes.imshow(picture.convert("RGB"), extent=(0, picture.width, picture.height, 0))
    axes.set_axis_off()


def outline(axes: Axes, box: Sequence[float], colour: str, width: float = 2) -> None:
    x1, y1, x2, y2 = box
    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, linewidth=width))


def rendered(figure: Figure) -> Image.Image:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100, bbox_inches="tight", pad_inches=0.08)
    return Image.open(file).convert("RGB")


def detection() -> Image.Image:
    """The face that the built-in model finds, and beside it the photo's HOG features."""
    side, gap = 320, 8
    portrait = square(photo("astronaut"), side)
    _, stars = gpuhog.hog(np.asarray(portrait), pixels_per_cell=(10, 10), visualize=True, channel_axis=-1)
    both = Image.new("RGB", (2 * side + gap, side), "white")
    both.paste(gpuhog.Detector.load("face").detect(portrait).draw(portrait))
    both.paste(brightened(Image.fromarray(stars)), (side + gap, 0))
    return both


def gradients() -> Image.Image:
    head = photo("astronaut").crop(HEAD)
    hog = HOGDescriptor()
    shares, bins = hog.computeGradient(np.asarray(head)[..., ::-1])
    magnitude = shares.sum(axis=2)
    strength = (magnitude / np.percentile(magnitude, 97)).clip(0, 1)
    hues = colormaps["hsv"](bins[..., 0] / hog.nbins)[..., :3]

    figure, row = panels(["A photo", "The strength of each gradient", "Its orientation, as a colour"], 325)
    show(row[0], head)
    show(row[1], Image.fromarray(np.uint8(255 * strength)))
    show(row[2], Image.fromarray(np.uint8(255 * hues * strength[..., None])))
    return rendered(figure)


def cells() -> Image.Image:
    side, cell, zoom = 96, 8, 3
    head = square(photo("astronaut").crop(HEAD), side)
    top, left = 9 * cell, 3 * cell  # at her jaw
    hog = gpuhog.HOG.dalal_triggs(window=2 * cell)
    block = hog.windows(head, positions=[(top, left)], feature_vector=False)[0, 0, 0]
    stars = gpuhog.HOG.dalal_triggs(window=side).draw(head)

    figure, row = panels(["A cell, and its block", "That cell's histogram", "Every cell's histogram, as a star"], 325)
    show(row[0], head.resize((zoom * side, zoom * side), Image.Resampling.NEAREST))
    lines = np.arange(0, side + 1, cell) * zoom
    row[0].hlines(lines, 0, zoom * side, "white", linewidth=0.5, alpha=0.6)
    row[0].vlines(lines, 0, zoom * side, "white", linewidth=0.5, alpha=0.6)
    row[1].bar(np.arange(10, 180, 20), block[0, 0], width=17, color=ORANGE)
    row[1].set(xticks=range(0, 181, 45), xlabel="Orientation of the gradient, in degrees")
    row[1].spines[["top", "right"]].set_visible(False)
    show(row[2], brightened(stars))
    for axes, scale in ((row[0], zoom), (row[2], stars.width / side)):
        outline(axes, scale * np.array([left, top, left + 2 * cell, top + 2 * cell]), BLUE, 2.5)
        outline(axes, scale * np.array([left, top, left + cell, top + cell]), ORANGE, 2.5)
    return rendered(figure)


def warning_sign(height: int, random: np.random.Generator) -> Image.Image:
    """A little tilted and dimmed, on a transparent ground."""
    sign = Image.new("RGBA", (230, 200))
    draw = ImageDraw.Draw(sign)
    draw.polygon([(115, 0), (230, 200), (0, 200)], "#d02020")
    draw.polygon([(115, 46), (190, 177), (40, 177)], "#f5f0e0")
    draw.line([(115, 88), (115, 140)], "black", 14)
    draw.ellipse((106, 149, 124, 167), "black")
    sign = sign.rotate(random.uniform(-8, 8), Image.Resampling.BICUBIC, expand=True)
    sign = ImageEnhance.Brightness(sign.crop(sign.getbbox())).enhance(random.uniform(0.7, 1))
    return sign.resize((height * sign.width // sign.height, height), Image.Resampling.LANCZOS)


def with_signs(name: str, places: Sequence[tuple[int, int, int]], random: np.random.Generator) -> gpuhog.Example:
    """A photo with a sign at each (x, y, height)."""
    scene, boxes = square(photo(name), SCENE), []
    for x, y, height in places:
        sign = warning_sign(height, random)
        scene.paste(sign, (x, y), sign)
        boxes.append((x, y, x + sign.width, y + sign.height))
    return gpuhog.Example(np.asarray(scene), boxes, "sign")


@cache
def labelled_photos() -> list[gpuhog.Example]:
    random = np.random.default_rng(0)
    examples = []
    for name in ["rocket", "brick", "chelsea", "camera", "grass", "astronaut"] * 2:
        left, right = (random.integers((x, 10, 40), (x + 50, 210, 80)).tolist() for x in (5, 150))
        examples.append(with_signs(name, [left, right], random))
    return examples


@cache
def sign_detector() -> gpuhog.Detector:
    return gpuhog.train(labelled_photos())


def new_photo() -> Image.Image:
    return Image.fromarray(with_signs("coffee", NEW_SIGNS, np.random.default_rng(1)).pixels())


def training() -> Image.Image:
    examples, detector, scene = labelled_photos(), sign_detector(), new_photo()
    sheet = Image.new("RGB", (2 * SCENE, 2 * SCENE))
    weights = detector.draw_weights()
    titles = [f"Four of {len(examples)} labelled photos", "The template learned", "Found in a new photo"]
    figure, row = panels(titles, 325, [1, weights.width / 2 / weights.height, 1])
    for example, corner in zip(examples, [(0, 0), (SCENE, 0), (0, SCENE), (SCENE, SCENE)], strict=False):
        sheet.paste(Image.fromarray(example.pixels()), corner)
        for box in example.boxes:
            outline(row[0], box + np.tile(corner, 2), BLUE, 1.5)
    show(row[0], sheet)
    show(row[1], brightened(weights.crop((0, 0, weights.width // 2, weights.height))))
    show(row[2], detector.detect(scene).draw(scene))
    return rendered(figure)


def template() -> Image.Image:
    detector, scene = sign_detector(), new_photo()
    height, width = detector.hog.window
    found, in_window = detector.detect(scene).xyxy[0], np.array(detector.box)
    scale = (found[3] - found[1]) / (in_window[3] - in_window[1])
    left, top = found[:2] - scale * in_window[:2]
    window = scene.resize((width, height), box=(left, top, left + scale * width, top + scale * height))

    figure, row = panels(["One window", "Its features", "The template: edges for a sign, and against"], 235, [1, 1, 2])
    show(row[0], window)
    show(row[1], brightened(detector.hog.draw(window)))
    show(row[2], brightened(detector.draw_weights()))
    return rendered(figure)


def pyramid() -> Image.Image:
    """The levels at which the three signs fit the window, and below each the score of the window centred there."""
    detector, scene = sign_detector(), new_photo()
    (height, width), stride = detector.hog.window, 2
    sign_height = detector.box[3] - detector.box[1]
    sides = [round(SCENE * sign_height / each) for *_, each in NEW_SIGNS]
    figure = Figure(figsize=(7.5, 7.7), layout="constrained")
    above, below = figure.subplots(2, len(sides), width_ratios=sides)
    for side, level_axes, score_axes in zip(sides, above, below, strict=True):
        level = square(scene, side)
        features = detector.hog.windows(level, stride, padding=(height // 2, width // 2))
        scores = features @ detector.weights + detector.bias
        y, x = np.multiply(np.unravel_index(scores.argmax(), scores.shape), stride)
        show(level_axes, level)
        outline(level_axes, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), GREEN)
        level_axes.set_title(f"A level of {side} x {side}", fontsize=11)
        colours = score_axes.imshow(scores, cmap="magma", vmin=-1.5, vmax=1)
        score_axes.set_title("Its scores", fontsize=11)
        score_axes.set_axis_off()
        for axes in (level_axes, score_axes):
            axes.set_anchor("N")
    figure.colorbar(colours, cax=below[-1].inset_axes((0, -0.3, 1, 0.1)), orientation="horizontal", label="Score")
    return rendered(figure)


def side_by_side(picture: Image.Image, stages: dict[str, gpuhog.Detections]) -> Image.Image:
    figure, row = panels(list(stages), 335, width=640)
    for axes, found in zip(row, stages.values(), strict=True):
        show(axes, picture)
        for box in found.xyxy:
            outline(axes, box, GREEN, 1.5)
    return rendered(figure)


def suppression() -> Image.Image:
    detector, scene = sign_detector(), new_photo()
    hits = detector.detect(scene, refine=False, overlap=1)
    kept = detector.detect(scene, refine=False)
    return side_by_side(scene, {f"{len(hits)} windows reach the threshold": hits, "After suppression": kept})


def second_stage() -> Image.Image:
    detector, portrait = gpuhog.Detector.load("face"), photo("astronaut")
    candidates = detector.detect(portrait, threshold=-1, refine=False)[:10]
    stages = {"The face template's ten best boxes": candidates, "After the second stage": detector.detect(portrait)}
    return side_by_side(portrait, stages)


def heatmap() -> Image.Image:
    faces = gpuhog.heatmap(skimage.data.astronaut(), "face", tile=48)
    contrast = gpuhog.heatmap(skimage.data.camera(), lambda tiles: tiles.std(axis=(1, 2)), grid=8, threshold=60)
    figure, row = panels(["Scored by the face model", "Scored by a function: each tile's contrast"], 395)
    show(row[0], faces.draw())
    show(row[1], contrast.draw())
    return rendered(figure)


def similar() -> Image.Image:
    """Two queries, each with its matches among three tilted views of each of eight photos."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "retina", "rocket"):
            for degrees in (-12, 0, 12):
                view = square(photo(name), 256).rotate(degrees, Image.Resampling.BICUBIC)
                ImageOps.crop(view, 24).save(Path(folder, f"{name} {degrees}.jpg"))
        index = gpuhog.Index()
        index.add(folder)

        figure = Figure(figsize=(WIDTH / 100, 3.5), layout="constrained")
        for row, name in zip(figure.subplots(2, 6), ("chelsea", "coffee"), strict=True):
            query = ImageEnhance.Brightness(square(photo(name), 256).crop((30, 14, 250, 234))).enhance(0.7)
            matches = index.search(np.asarray(query), k=len(row) - 1)
            show(row[0], query)
            row[0].set_title("Query", fontsize=11, fontweight="bold")
            for axes, source, distance in zip(row[1:], matches.sources, matches.distances, strict=True):
                with Image.open(source) as match:
                    show(axes, match)
                axes.set_title(f"Distance {distance:.2f}", fontsize=11)
    return rendered(figure)


PICTURES = {
    draw.__name__: draw
    for draw in (detection, gradients, cells, template, pyramid, suppression, second_stage, training, heatmap, similar)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PICTURES:
        PICTURES[name]().save(FOLDER / f"{name}.jpg", quality=78, optimize=True)
