"""Draw the picture at the top of the README: `python -m docs.make_picture`.

The photo is NASA's portrait of Eileen Collins, which is in the public domain and comes with scikit-image.
"""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps

import gpuhog

SIDE = 320
GAP = 8


def picture() -> Image.Image:
    """The face that the built-in model finds, and beside it the photo's HOG features."""
    photo = Image.fromarray(skimage.data.astronaut()).resize((SIDE, SIDE), Image.Resampling.LANCZOS)
    detection = gpuhog.Detector.load("face").detect(photo).draw(photo)
    _, stars = gpuhog.hog(np.asarray(photo), pixels_per_cell=(10, 10), visualize=True, channel_axis=-1)
    features = ImageOps.autocontrast(Image.fromarray(stars).convert("L"), cutoff=(0, 2))  # so that weak edges show
    both = Image.new("RGB", (2 * SIDE + GAP, SIDE), "white")
    both.paste(detection)
    both.paste(features, (SIDE + GAP, 0))
    return both


if __name__ == "__main__":
    picture().save(Path(__file__).with_name("detection.jpg"), quality=85, optimize=True)
