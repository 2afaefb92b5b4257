"""`gpuhog bench`, at tiny sizes. Nothing here depends on how long anything takes."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from gpuhog.backends.cpu import CpuBackend
from gpuhog.bench.harness import Contender, race
from tests.conftest import has_gpu
from tests.support import run_cli, street


def names(report):
    return {each["name"] for race in report["races"] for each in race["contenders"]}


def test_contenders_take_turns_after_their_results_are_compared():
    calls = []

    def contender(name, value, seconds):
        return Contender(name, lambda: calls.append(name) or [value], clock=lambda run: run() and seconds)

    result = race(
        "",
        8,
        [contender("a", 1, 4), contender("nan", np.nan, 1), contender("b", 1.01, 2), contender("far", 2, 1)],
        0.1,
        0,
    )
    assert calls == ["a", "nan", "b", "far", *["a", "b"] * 3]
    assert result.ratios() == {"a": 1, "b": 2}
    assert str(result).count("DIFFER") == 2
    assert result.to_dict()["contenders"][2]["per_second"] == 4


def test_report_and_chart(tmp_path):
    result = run_cli("bench", "--quick", "--json", "--chart", tmp_path / "chart.png")
    report = json.loads(result.stdout)
    assert {"scikit-image", "OpenCV, 1 thread", "gpuhog cpu, 1 thread", "gpuhog numpy"} <= names(report)
    assert ("dlib" in names(report)) == ("dlib" in report["versions"])
    assert any("cuda" in name for name in names(report)) == has_gpu() == ("No GPU" not in result.stderr)
    assert len(report["races"]) == 6 + has_gpu() + ("dlib" in names(report))
    assert report["versions"]["numpy"] == np.__version__
    assert Image.open(tmp_path / "chart.png").width == 900


def test_the_users_images_and_no_peers(tmp_path, monkeypatch):
    for module in ("cv2", "skimage.feature", "dlib"):
        monkeypatch.setitem(sys.modules, module, None)
    Image.fromarray(street()).save(tmp_path / "a.png")
    (tmp_path / "b.jpg").touch()
    table = run_cli("bench", tmp_path, "--quick", "--device", "cpu").stdout
    assert "From 1 files" in table
    assert "at most" in table
    assert "OpenCV," not in table


def test_a_gpu_is_timed_with_and_without_copies(emulator):
    report = json.loads(run_cli("bench", "--quick", "--json", "--device", "cuda").stdout)
    assert {"gpuhog cuda, with copies", "gpuhog cuda, on the device", "gpuhog cuda, 2 on the device"} <= names(report)
    assert list(report["stage_seconds"]["cuda"])[:4] == ["pack_pixels", "fused_blocks", "score_windows", "clear_grades"]
    assert list(report["stage_seconds"]["cuda"])[-1] == "gather_boxes"
    assert list(report["gpu_overtakes_at_batch"]) == ["cuda"]


@pytest.mark.parametrize("fault", [np.nan, 1.01])
def test_wrong_results_are_not_timed(monkeypatch, fault):
    describe = CpuBackend.describe
    monkeypatch.setattr(CpuBackend, "describe", lambda *arguments: describe(*arguments) * fault)
    assert run_cli("bench", "--quick", "--device", "cpu", status=1).stdout.count("RESULTS DIFFER") == 4
