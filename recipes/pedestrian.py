"""The built-in pedestrian model: python -m recipes.pedestrian DATA [--measure]"""

from pathlib import Path

import gpuhog
from recipes import common
from recipes.common import Split
from recipes.person import everyday_photos, without_people


def recipe(data: Path, streets: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    detector = gpuhog.train(
        streets.train,
        positives=data / "people/crops",
        margin=(31 / 160, 29 / 96),  # in a crop 160 high and 96 wide, the person is about 98 high and 38 wide
        backgrounds=empty.train,
        validation=streets.train[::8],  # only so that nothing is kept out: the threshold comes from backgrounds
        hog=gpuhog.HOG.dalal_triggs((84, 42), cell=6),
        shapes=1,
        min_size=66,
        threads=threads,
    )
    detector = common.with_refiner(detector, gate=-0.85, least_candidates=48, windows_per_candidate=256)
    return detector.replace(threshold=0.05, min_size=96, scale_step=1.13)


if __name__ == "__main__":
    given = common.options()
    streets, empty = common.scenes(given.data, "people"), common.backgrounds(given.data, common.SHOW_PEOPLE)
    if not given.measure:
        pedestrian = recipe(given.data, streets, empty, given.threads)
        common.ship("pedestrian", common.calibrated(pedestrian, empty.validation))
    pedestrian = gpuhog.Detector.load("pedestrian", threads=given.threads)
    common.measure("streets", pedestrian, streets.test)
    common.measure_in_other_forms("streets", pedestrian, streets.test)
    common.count_false_boxes("backgrounds", pedestrian, empty.test)
    everyday = everyday_photos(given.data)
    common.count_false_boxes("everyday photos with no people", pedestrian, without_people(everyday.test))
