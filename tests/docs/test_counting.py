"""The example that counts people, with the real tracker. Skipped without it."""

import runpy

import numpy as np
import pytest
from PIL import Image

import gpuhog
from tests.paths import ROOT
from tests.support import street, write_video

pytest.importorskip("trackers")
EXAMPLE = runpy.run_path(ROOT / "docs/examples/counting.py")


@pytest.mark.parametrize("step", [1, 2])
def test_one_figure_crosses_and_one_stands(step, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_video("clip.mp4", [street([(60 + 5 * n, 40, 170), (270, 30, 170)]) for n in range(20)], rate=25)
    Image.fromarray(np.indices((240, 320))[0] > 60).save("mask.png")
    EXAMPLE["main"](f"clip.mp4 110 0 110 240 --heights 150 190 --frame-step {step} --mask mask.png".split())
    assert capsys.readouterr().out == "In: 1. Out: 0.\n"
    assert len(list(gpuhog.read_frames("counted.mp4"))) == 20 // step


def test_the_count_in_a_real_clip_does_not_depend_on_the_frame_step(data, tmp_path):
    """Four people cross this line from right to left."""
    clip, line, output = str(data / "people/walking.avi"), (620, 0, 620, 576), str(tmp_path / "counted.mp4")
    counts = [EXAMPLE["count_crossings"](clip, line, step, output=output) for step in (1, 2)]
    assert counts == [(0, 4), (0, 4)]
