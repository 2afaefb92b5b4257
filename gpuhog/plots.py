"""Pictures of results."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpuhog.geometry import Descriptor

_BOX_COLOUR = (0, 230, 90)
_TILE = 128
_HEAT = ((0, 0, 40), (70, 20, 130), (200, 50, 90), (250, 150, 20), (255, 255, 150))  # ever lighter


def as_picture(pixels: np.ndarray) -> Image.Image:
    """An 8-bit image, shaped (height, width, 1 or 3), as Pillow's grey or RGB."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def draw_boxes(pixels: np.ndarray, boxes: np.ndarray, captions: Sequence[str]) -> Image.Image:
    """An 8-bit image, shaped (height, width, 1 or 3), with a caption on each box. The first box is drawn on top."""
    picture = as_picture(pixels).convert("RGB")
    line = max(2, round(max(picture.size) / 500))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(6 * line)
    for (x1, y1, x2, y2), caption in reversed(list(zip(boxes.tolist(), captions, strict=True))):
        draw.rectangle((x1, y1, x2, y2), outline=_BOX_COLOUR, width=line)
        width, height = draw.textlength(caption, font) + 2 * line, 8 * line
        left, top = max(min(x1, picture.width - width), 0), max(y1 - height, 0)
        draw.rectangle((left, top, left + width, top + height), fill=_BOX_COLOUR)
        draw.text((left + line, top + height / 2), caption, fill="black", font=font, anchor="lm")
    return picture


def draw_heat(pixels: np.ndarray, heat: np.ndarray, low: float, high: float) -> Image.Image:
    """An 8-bit image in grey, under a map of its size in colour, and beside them the scale from `low` to `high`."""

    def coloured(shares: np.ndarray) -> Image.Image:
        picture = Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))
        levels = [np.interp(np.arange(256), np.linspace(0, 255, len(_HEAT)), part) for part in zip(*_HEAT, strict=True)]
        picture.putpalette(np.column_stack(levels).astype(np.uint8).tobytes())
        return picture.convert("RGB")

    grey = as_picture(pixels).convert("L").convert("RGB")
    overlay = Image.blend(grey, coloured((heat - low) / (high - low or 1)), 0.6)
    unit = max(12, grey.height // 36)
    sheet = Image.new("RGB", (grey.width + 7 * unit, max(grey.height, 10 * unit)), "white")
    sheet.paste(overlay)
    length = sheet.height - 2 * unit
    sheet.paste(coloured(np.linspace(1, 0, length)[:, None].repeat(unit, axis=1)), (grey.width + unit, unit))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(unit)
    digits = 2 - int(np.floor(np.log10(high - low or 1)))
    for share in np.linspace(0, 1, 5):
        place = grey.width + 2.4 * unit, unit + (1 - share) * length
        draw.text(place, f"{round(low + share * (high - low), digits) + 0:g}", fill="black", font=font, anchor="lm")
    return sheet


def thumbnail(pixels: np.ndarray) -> Image.Image:
    """An 8-bit image, shaped (height, width, 1 or 3), made to fit a tile of a contact sheet."""
    picture = as_picture(pixels).convert("RGB")
    return picture.resize(tuple(max(side * _TILE // max(picture.size), 1) for side in picture.size))  # type: ignore[arg-type]


def contact_sheet(tiles: Sequence[tuple[Image.Image, str] | None], columns: int) -> Image.Image:
    """Thumbnails in rows, each above two lines of caption, which lose their start if too long. None leaves a gap."""
    width, height, font = _TILE + 8, _TILE + 40, ImageFont.load_default(12)
    sheet = Image.new("RGB", (columns * width, max(-(-len(tiles) // columns), 1) * height), "white")
    draw = ImageDraw.Draw(sheet)
    for n, tile in enumerate(tiles):
        if tile is None:
            continue
        (picture, caption), middle, top = tile, n % columns * width + width // 2, n // columns * height + 4
        sheet.paste(picture, (middle - picture.width // 2, top + (_TILE - picture.height) // 2))
        for k, line in enumerate(caption.split("\n", 1)):
            line = " ".join(line.split())
            while draw.textlength(line, font) > _TILE:
                line = f"...{line[4:]}"
            draw.text((middle, top + _TILE + 3 + 14 * k), line, fill="black", font=font, anchor="ma")
    return sheet


def draw_features(features: np.ndarray, descriptor: Descriptor) -> Image.Image:
    """One window's descriptor as glyphs, twice the size of the window."""
    cells = _cell_means(features, descriptor)
    return Image.fromarray(_glyphs(cells, descriptor, 2 * descriptor.cell[0], cells.max()))


def draw_weights(templates: np.ndarray, descriptor: Descriptor) -> Image.Image:
    """A row for each template: the edges that speak for the object, and beside them in red those that speak against."""
    rows = []
    for weights in templates:
        cells = _cell_means(weights, descriptor)
        pro, contra = (_glyphs(np.maximum(sign * cells, 0), descriptor, 32, abs(cells).max()) for sign in (1, -1))
        panels = np.dstack([pro] * 3), np.dstack([contra, contra // 2, contra // 2])
        rows.append(np.hstack([np.pad(panel, [(4, 4), (4, 4), (0, 0)], constant_values=90) for panel in panels]))
    return Image.fromarray(np.vstack(rows))


def _cell_means(values: np.ndarray, descriptor: Descriptor) -> np.ndarray:
    """(row, column, bin): each cell's mean over the blocks that hold it, or hold a cell that is nearest to it."""
    y, x = (
        np.rint(np.arange(descriptor.blocks[a]) * descriptor.block_stride[a] / descriptor.cell[a]).astype(int)[:, None]
        + np.arange(descriptor.cells[a])
        for a in (0, 1)
    )
    places, sums = (y[:, None, :, None], x[None, :, None, :]), np.zeros((y.max() + 1, x.max() + 1, descriptor.bins))
    np.add.at(sums, places, descriptor.histograms(values))
    return sums / np.maximum(np.outer(np.bincount(y.ravel()), np.bincount(x.ravel())), 1)[..., None]


def _glyphs(cells: np.ndarray, descriptor: Descriptor, height: int, brightest: float) -> np.ndarray:
    """In each cell, a line along the edge that each bin stands for. A signed bin has half a line."""
    width = max(round(height * descriptor.cell[1] / descriptor.cell[0]), 1)
    y, x = np.ogrid[0.5 - height / 2 : height / 2, 0.5 - width / 2 : width / 2]
    picture = np.zeros((len(cells), height, cells.shape[1], width), np.float32)
    for k in range(descriptor.bins):
        turn = np.pi * (2 if descriptor.signed else 1)
        angle = (k + descriptor.bin_middle) / descriptor.bins * turn  # of the gradient, y downward
        off, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        line = (
            np.clip(1.1 - abs(off), 0, 1)
            * (abs(along) < min(height, width) / 2)
            * (along > 0 if descriptor.signed else 1)
        )
        np.maximum(picture, cells[:, None, :, None, k] * line[:, None], out=picture)
    return np.rint(picture * (255 / max(brightest, 1e-30))).astype(np.uint8).reshape(len(cells) * height, -1)
