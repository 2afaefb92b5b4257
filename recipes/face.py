"""The built-in face model: python -m recipes.face DATA [--cross-validate]"""

from pathlib import Path

import gpuhog
from recipes.common import main

HEAD = (11, 11, 85, 93)
"""Where the scenes' kind of box lies in an aligned crop of 96x96."""


def recipe(data: Path, scenes: list[gpuhog.Example], backgrounds: list[Path]) -> gpuhog.Detector:
    crops = [gpuhog.Example(path, HEAD, "face", crop=True) for path in sorted((data / "faces/crops").glob("*.jpg"))]
    hog = gpuhog.HOG.dalal_triggs((44, 40), cell=4, signed=True, grey=True)
    detector = gpuhog.train(scenes + crops, backgrounds=backgrounds, hog=hog, memory=6)
    return detector.replace(min_size=36)


if __name__ == "__main__":
    main("face", "faces", recipe, min_size=28)
