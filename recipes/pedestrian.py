"""The built-in pedestrian model: python -m recipes.pedestrian DATA [--measure | --start MODEL]"""

from dataclasses import replace
from pathlib import Path

import gpuhog
from recipes import common
from recipes.common import Split
from recipes.person import everyday_photos, without_people


def upright(photos: list[gpuhog.Example]) -> list[gpuhog.Example]:
    """Those with a person whose box is as narrow as a pedestrian's. Everyone else in them is ignored."""
    chosen = []
    for photo in photos:
        widths, heights = (photo.boxes[:, 2:] - photo.boxes[:, :2]).T
        ignored = photo.ignored | (widths > 0.45 * heights) | (heights < 66)
        if not ignored.all():
            chosen.append(replace(photo, ignored=ignored))
    return chosen


def trained(data: Path, everyday: Split, streets: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    return gpuhog.train(
        common.with_other_colours(upright(everyday.train) + 5 * streets.train),  # the few streets would be drowned
        positives=data / "people/crops",
        margin=(31 / 160, 29 / 96),  # in a crop 160 high and 96 wide, the person is about 98 high and 38 wide
        backgrounds=empty.train + without_people(everyday.train)[::2],
        validation=upright(everyday.validation),
        hog=gpuhog.HOG.dalal_triggs((84, 42), cell=6),
        shapes=1,
        min_size=66,
        memory=4,
        threads=threads,
    )


def tuned(detector: gpuhog.Detector) -> gpuhog.Detector:
    detector = common.for_any_frame(detector)
    detector = common.with_refiner(detector, gate=-0.85, least_candidates=40, windows_per_candidate=512)
    return detector.replace(threshold=-0.05, min_size=96, scale_step=1.13)


if __name__ == "__main__":
    given = common.options()
    streets, empty = common.scenes(given.data, "people"), common.backgrounds(given.data, common.SHOW_PEOPLE)
    everyday = everyday_photos(given.data)
    if given.start:
        common.ship("pedestrian", tuned(gpuhog.Detector.load(given.start)))
    elif not given.measure:
        pedestrian = tuned(trained(given.data, everyday, streets, empty, given.threads))
        common.ship("pedestrian", common.calibrated(pedestrian, empty.validation + without_people(everyday.validation)))
    pedestrian = gpuhog.Detector.load("pedestrian", threads=given.threads)
    common.measure("streets", pedestrian, streets.test)
    common.measure_in_other_forms("streets", pedestrian, streets.test)
    common.count_false_boxes("backgrounds", pedestrian, empty.test)
    common.count_false_boxes("everyday photos with no people", pedestrian, without_people(everyday.test))
