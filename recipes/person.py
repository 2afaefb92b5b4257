"""The built-in person model: python -m recipes.person DATA [--cross-validate]"""

from pathlib import Path

import gpuhog
from recipes.common import main

SHOW_PEOPLE = (
    "263978",
    "483719",
    "apse_indoor_sun_btyikdiooedkvend",
    "bullring_sun_amoyglwvwppnboht",
    "candy_store_sun_aoqcvifuszwpcvcj",
    "carrousel_sun_aaafspbtffjzbnwo",
    "hanger_indoor_sun_bylwfssbshtjdlug",
    "market_outdoor_sun_bnshngjecrewktzn",
    "subway_platform_sun_bjvfosnqkelfmhwy",
)
"""Backgrounds that are left out. Model-labelled, from the best hit of an early detector in each photo."""


def recipe(data: Path, scenes: list[gpuhog.Example], backgrounds: list[Path]) -> gpuhog.Detector:
    # In a crop 160 high and 96 wide, the person is about 98 high and 38 wide.
    crops = {"positives": data / "people/crops", "margin": (31 / 160, 29 / 96)}
    detector = gpuhog.train(scenes, backgrounds=backgrounds, min_size=66, memory=6, **crops)
    # Training sets a threshold for people from 66 pixels. Searching from 96 meets fewer false boxes.
    return detector.replace(min_size=96, threshold=0.05)


if __name__ == "__main__":
    main("person", "people", recipe, SHOW_PEOPLE)
