"""The built-in person model: python -m recipes.person DATA [--measure | --start MODEL]"""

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


def trained(everyday: Split, streets: Split, empty: Split, threads: int | None) -> gpuhog.Detector:
    """INRIA's crops are left out: they all claim one width, and so taught narrow boxes for people who stride."""
    return gpuhog.train(
        common.with_other_colours(everyday.train + 5 * streets.train),  # the few streets would be drowned
        backgrounds=empty.train,
        validation=everyday.validation,
        hog=gpuhog.HOG.dalal_triggs((78, 48), cell=6),
        min_size=68,
        memory=8,
        threads=threads,
    )


def tuned(detector: gpuhog.Detector) -> gpuhog.Detector:
    # Few candidates are enough if large ones are favoured. The gate bounds how many a crowd can call up.
    detector = common.with_refiner(
        detector, gate=-0.75, size_prior=0.25, least_candidates=44, windows_per_candidate=400
    )
    # At a higher overlap, a person on a plain ground can get a second box at one side.
    return detector.replace(threshold=-0.2, min_size=96, scale_step=1.2, overlap=0.5)


if __name__ == "__main__":
    given = common.options()
    everyday, streets = everyday_photos(given.data), common.scenes(given.data, "people")
    empty = common.backgrounds(given.data, common.SHOW_PEOPLE)
    if given.start:
        common.ship("person", tuned(gpuhog.Detector.load(given.start)))
    elif not given.measure:
        person = tuned(trained(everyday, streets, empty, given.threads))
        common.ship("person", common.calibrated(person, empty.validation + without_people(everyday.validation)))
    person = gpuhog.Detector.load("person", threads=given.threads)
    common.measure("everyday photos", person, everyday.test)
    common.measure("streets", person, streets.test)
    common.measure_in_other_forms("streets", person, streets.test)
    common.count_false_boxes("backgrounds", person, empty.test)
    common.count_false_boxes("everyday photos with no people", person, without_people(everyday.test))
