"""Keeping the images of one scene on one side of the kept-out split, and thresholds for new scenes."""

from dataclasses import replace

import numpy as np
import pytest

from gpuhog import Example
from gpuhog.backends import choose
from gpuhog.streaming import silent
from gpuhog.training import advice, holdout, thresholds
from gpuhog.training.context import TrainingContext
from gpuhog.training.scenes import with_scenes
from gpuhog.training.spec import choose_spec
from tests.support import noise, photo

PHOTOS = ("astronaut", "coffee", "chelsea", "rocket")


def video(name, frames, pan=0, label="a"):
    """A camera that moves `pan` pixels a frame, with noise, and an object that crosses the view."""
    scene, examples = photo(name, (280, 400)), []
    for n in range(frames):
        image = scene[:200, n * pan : n * pan + 240] // 2 + noise((200, 240, 3), n) // 16
        image[50:80, 10 * n : 10 * n + 30] = 255
        examples.append(Example(image, [10 * n, 50, 10 * n + 30, 80], label))
    return examples


def context_of(examples, seed=0):
    spec = choose_spec(examples, None, None, [0], True)
    return with_scenes(TrainingContext(examples, spec, choose("numpy", 1), 1, 10**9, seed, silent))


def split(context):
    folds = holdout.choose_folds(context)
    advice.report_scenes(context, folds)
    return [sorted(fold) for fold in folds]


def test_frames_are_grouped_in_any_order_and_through_a_pan():
    still = [frame for name in PHOTOS[1:] for frame in video(name, 3)]
    order = np.random.default_rng(0).permutation(9)
    blank = Example(np.zeros((5, 5), np.uint8))
    scenes = context_of([*(still[n] for n in order), *video("astronaut", 5, pan=40), blank]).scenes
    truth = np.array([*order // 3, *[3] * 5, 4])
    assert np.array_equal(scenes[:, None] == scenes, truth[:, None] == truth)


@pytest.mark.parametrize("seed", range(4))
def test_videos_are_kept_out_whole(seed, caplog):
    lengths = [11, 3, 4, 2]
    examples = [frame for name, frames in zip(PHOTOS, lengths, strict=True) for frame in video(name, frames)]
    videos, folds = np.repeat(range(4), lengths), split(context_of(examples, seed))
    assert folds
    for fold in folds:
        assert set(videos[fold]).isdisjoint(np.delete(videos, fold))
        assert len(fold) <= len(examples) / 2
    assert not caplog.text


def test_one_video_is_cut_into_stretches_with_a_warning(caplog):
    first, second = split(context_of(video("coffee", 12)))
    assert np.diff([first, second]).tolist() == [[1, 1], [1, 1]]
    assert "All the labelled photos are of one scene" in caplog.text


def test_a_label_keeps_its_only_scene(caplog):
    assert split(context_of(video("coffee", 8) + video("rocket", 8, label="b")))
    assert "in scenes that the model also learned from" in caplog.text


def test_crops_are_never_one_scene():
    crops = [replace(each, crop=True) for each in video("coffee", 4)]
    assert len(set(context_of([*crops, Example(photo())]).scenes)) == 5


def hits(objects, background):
    """Twenty objects with one score, and twenty false boxes with another."""
    return thresholds.Hits(np.repeat([objects, background], 20), np.arange(40) < 20, 20)


def test_the_fewer_the_scenes_the_more_room_is_left_below_the_objects():
    one, few, many = (thresholds.from_photos(hits(1.5, -0.5), np.full(scenes, 5)) for scenes in (1, 4, 1000))
    assert -0.5 < one < few < many < 0.6


def test_photos_that_all_differ_need_no_room():
    assert thresholds.from_photos(hits(1.5, -0.5), np.ones(4)) > thresholds.from_photos(hits(1.5, -0.5), np.full(99, 5))


def test_easy_crops_raise_a_threshold_no_further_than_their_background_needs():
    assert -0.5 < thresholds.from_crops(hits(1.0, -0.5), has_network=False) < 0
    assert 0.2 < thresholds.from_crops(hits(1.0, 0.2), has_network=False) < 0.4


def test_a_network_that_sees_no_background_is_set_by_its_crops():
    assert 0.2 < thresholds.from_crops(hits(0.7, -1.0), has_network=True) < 0.5
