"""The built-in person model: python -m recipes.person DATA [--measure]"""

from dataclasses import replace
from pathlib import Path

import gpuhog
from recipes import common
from recipes.common import Split


def everyday_photos(data: Path) -> Split:
    def people(name: str) -> list[gpuhog.Example]:
        photos = gpuhog.read_annotations(data / "objects/voc2007" / name)
        return [
            replace(each, boxes=each.boxes[own], labels="person", ignored=each.ignored[own])
            for each in photos
            for own in [each.labels == "person"]
        ]

    split = Split.of(people("val.json"), test_every=2, validate_every=8)
    return split._replace(train=people("train.json") + split.train)


def without_people(photos: list[gpuhog.Example]) -> list[str]:
    return [each.image for each in photos if not len(each.boxes)]


def recipe(data: Path, everyday: Split, streets: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    detector = gpuhog.train(
        everyday.train + 3 * streets.train,  # the few streets would be drowned
        **common.street_crops(data),
        backgrounds=empty.train,
        validation=everyday.validation,
        hog=gpuhog.HOG.dalal_triggs((78, 48), cell=6),
        min_size=64,
        memory=6,
        threads=threads,
    )
    # At an overlap of 0.65, a person on a plain ground can get a box on either side.
    return detector.replace(min_size=72, scale_step=1.19, overlap=0.5)


if __name__ == "__main__":
    given = common.options()
    everyday, streets = everyday_photos(given.data), common.scenes(given.data, "people")
    empty = common.backgrounds(given.data, common.SHOW_PEOPLE)
    unseen = empty.validation + empty.test + without_people(everyday.validation + everyday.test)
    if given.measure:
        person = common.with_threshold(recipe(given.data, everyday, streets, empty, given.threads), unseen)
        common.measure("everyday photos", person, everyday.test)
        common.measure("streets", person, streets.test)
    else:  # the test photos that show people are learned too
        everyday.train.extend(each for each in everyday.test if len(each.boxes))
        streets.train.extend(streets.test)
        person = common.with_threshold(recipe(given.data, everyday, streets, empty, given.threads), unseen)
        common.ship("person", person)
    common.count_false_boxes("backgrounds", person, empty.validation + empty.test)
