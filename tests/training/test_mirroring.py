"""Labels that are mirror images of each other."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import gpuhog
from gpuhog.training.mirroring import mirror_twins

CORNERS = {
    "left": [(0, 24), (48, 0), (48, 48)],
    "right": [(48, 24), (0, 0), (0, 48)],
    "up": [(24, 0), (0, 48), (48, 48)],
}


def arrows(seed, labels):
    random = np.random.default_rng(seed)
    picture, boxes = Image.fromarray(random.integers(90, 130, (100, 90 * len(labels)), np.uint8)), []
    for n, label in enumerate(labels):
        x, y = 10 + 90 * n + random.integers(20), random.integers(10, 40)
        ImageDraw.Draw(picture).polygon([(x + across, y + down) for across, down in CORNERS[label]], 255)
        boxes.append([x, y, x + 48, y + 48])
    return gpuhog.Example(np.asarray(picture), boxes, labels)


@pytest.mark.parametrize(("labels", "twins"), [(["left", "up", "right"], {"left", "right"}), (["left", "up"], set())])
def test_which_labels_are_twins(labels, twins):
    assert mirror_twins([arrows(seed, labels) for seed in range(4)], None) == twins


@pytest.mark.parametrize("label", [None, "left"])
def test_left_and_right_are_told_apart_by_default(label):
    examples = [arrows(seed, ["left", "right"]) for seed in range(8)]
    detector = gpuhog.train(examples[:5], validation=examples[5:6], label=label, C=0.02, regression=False, threads=1)
    result = gpuhog.evaluate(examples[6:], detector)
    assert result.recall == 1
    assert result.precision == 1
