"""Training for objects at any angle."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import gpuhog
from gpuhog import Detector, Example
from gpuhog.boxes import paired_iou
from gpuhog.training.first_stage import templates
from gpuhog.training.orientation import Outline, moments
from gpuhog.training.sampling.turning import turned_object, turned_photo
from tests.support import assert_close, noise, run_cli


def seeds(seed, angles, width=14):
    """Bright ellipses, 40 pixels long, each at its angle, among dark lines."""
    random, size = np.random.default_rng(seed), (110, 150)
    picture, boxes = Image.fromarray(noise(size, seed) // 16 + 60), []
    draw = ImageDraw.Draw(picture)
    for _ in range(6):
        draw.line(random.uniform(0, 150, 4).tolist(), int(random.integers(0, 120)), 2)
    round_it = np.linspace(0, 2 * np.pi, 40)
    for n, angle in enumerate(angles):
        points = (20 * np.cos(round_it) + 0.5j * width * np.sin(round_it)) * np.exp(-1j * np.radians(angle))
        points += complex(50 + 50 * n, random.uniform(45, 65))
        draw.polygon([(point.real - 0.5, point.imag - 0.5) for point in points], 240)
        boxes.append((points.real.min(), points.imag.min(), points.real.max(), points.imag.max()))
    return Example(np.array(picture)[..., None], boxes, "seed")


def outline_of(examples):
    boxes = np.vstack([each.boxes for each in examples])
    measured = np.array([moments(each.image, box) for each in examples for box in each.boxes])
    return Outline.of(boxes).fitted(boxes, measured)


def bright_box(pixels):
    rows, columns = np.nonzero(pixels[..., 0] > 170)
    return np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], float)


@pytest.mark.parametrize("width", [10, 24, 40])
@pytest.mark.parametrize("learned", [(0, 90), range(0, 180, 13)], ids=["upright", "any"])
def test_a_box_still_fits_when_its_photo_is_turned(width, learned):
    """Whichever way the object leaned before, which its box does not tell."""
    random = np.random.default_rng(width)
    outlines = {"seed": outline_of([seeds(n, [angle], width) for n, angle in enumerate(list(learned) * 2)])}
    for own, degrees in random.uniform(0, 360, (8, 2)):
        before = seeds(99, [own], width)
        pixels, after, turn = turned_photo(outlines, before.image, before, degrees)
        assert paired_iou(after.boxes, bright_box(pixels))[0] > 0.75, (own, degrees)
        assert_close(turn.reversed().moved(turn.moved(before.boxes)), before.boxes, 1e-9)


def test_an_object_is_turned_to_the_wanted_angle():
    outline = outline_of([seeds(n, [0, 90]) for n in range(3)])
    for own in (0, 40, 90, 140):
        example = seeds(9, [own])
        patch, box = turned_object(outline, example.image, example.boxes[0], 30)
        assert_close(outline.measure(patch, box)[1], 30, 6)


def test_objects_along_the_axes_teach_every_angle(monkeypatch, tmp_path):
    monkeypatch.setattr(templates, "_MOST_POSITIVES", 800)
    monkeypatch.setattr(templates, "_LEAST_POSITIVES_OF_A_POSE", 100)
    upright = [seeds(n, [0, 90]) for n in range(8)]
    gpuhog.train(upright[:6], validation=upright[6:], rotate=True, device="cpu").save(tmp_path / "model")
    turned = [seeds(100 + n, [n, n + 100]) for n in range(5, 90, 10)]
    result = gpuhog.evaluate(turned, Detector.load(tmp_path / "model", "cpu"))
    assert min(result.ap50, result.precision, result.recall) > 0.9
    assert result.iou > 0.8


def test_rotate_takes_no_tilts(tmp_path):
    Image.fromarray(seeds(0, [0]).image[..., 0]).save(tmp_path / "a.png")
    folders = "--positives", tmp_path, "--backgrounds", tmp_path
    stderr = run_cli("train", *folders, "-o", tmp_path / "model", "--rotate", "--tilts", "0,20", status=1).stderr
    assert "--rotate makes a template for every angle" in stderr
