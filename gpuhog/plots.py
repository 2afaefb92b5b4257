"""Pictures of results."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_BOX_COLOUR = (0, 230, 90)


def draw_boxes(pixels: np.ndarray, boxes: np.ndarray, captions: Sequence[str]) -> Image.Image:
    """An 8-bit image, shaped (height, width, 1 or 3), with a caption on each box. The first box is drawn on top."""
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    line = max(2, round(max(picture.size) / 500))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(6 * line)
    for (x1, y1, x2, y2), caption in reversed(list(zip(boxes.tolist(), captions, strict=True))):
        draw.rectangle((x1, y1, x2, y2), outline=_BOX_COLOUR, width=line)
        width, height = draw.textlength(caption, font) + 2 * line, 8 * line
        left, top = max(min(x1, picture.width - width), 0), max(y1 - height, 0)
        draw.rectangle((left, top, left + width, top + height), fill=_BOX_COLOUR)
        draw.text((left + line, top + height / 2), caption, fill="black", font=font, anchor="lm")
    return picture
