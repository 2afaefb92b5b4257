"""The examples in the docs run, and their links lead somewhere."""

import re
import runpy
import shlex

import numpy as np
import pytest

import gpuhog
from docs import make_pictures
from docs.make_reference import anchor
from tests.docs.sample_files import make_the_readers_files
from tests.paths import ROOT
from tests.support import assert_close, run_cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEVELOPERS_PAGES = sorted((ROOT / "docs/development").glob("*.md"))
OTHER_PAGES = [*DEVELOPERS_PAGES, ROOT / "docs/pictures/README.md", ROOT / "CHANGELOG.md"]


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links(page):
    for path, fragment in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not fragment or anchors_of(target).count(fragment) == 1, f"{path}#{fragment}"


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose_of(ROOT / "README.md")]


def test_the_developers_first_page_lists_their_others():
    first_page = prose_of(ROOT / "docs/development.md")
    assert not [page.name for page in DEVELOPERS_PAGES if f"(development/{page.name})" not in first_page]


def test_every_picture_is_made_by_the_script_and_shown():
    manual = "".join(map(prose_of, PAGES))
    assert {path.stem for path in make_pictures.FOLDER.glob("*.jpg")} == set(make_pictures.PICTURES)
    assert not [name for name in make_pictures.PICTURES if f"pictures/{name}.jpg)" not in manual]


@pytest.mark.thorough
@pytest.mark.parametrize("name", make_pictures.PICTURES)
def test_the_picture_can_be_drawn(name):
    assert np.asarray(make_pictures.PICTURES[name]()).std() > 20, "it is nearly blank"


def test_the_readmes_picture_shows_a_box():
    pixels = np.asarray(make_pictures.detection()).astype(int)
    is_green = pixels[..., 1] - pixels[..., 0] > 150
    assert is_green.sum() > 500


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    return [anchor(heading) for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)]


def examples_of(page):
    """Its Python code, and the arguments of its `gpuhog` commands."""
    text = page.read_text(encoding="utf-8")
    code, shell = ("\n".join(re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL)) for kind in ("python", "sh"))
    return code, re.findall(r"^gpuhog (.*)", shell, re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples_of(page))], ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    code, commands = examples_of(page)
    if "from trackers import" in code:
        pytest.importorskip("trackers")
    monkeypatch.chdir(tmp_path)
    make_the_readers_files()
    variables = {}
    exec(compile(code, page.name, "exec"), variables)
    for command in commands:
        run_cli(*shlex.split(command, comments=True), *["--quick"] * command.startswith("bench"))
    if page.name == "counting.md":
        assert (variables["people"].tracker_id >= 0).any(), "the tracker followed nobody"


def example(name):
    return runpy.run_path(str(ROOT / "docs/examples" / name))["main"]


def test_the_short_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert example("similar.py")()[:5] == ["chelsea"] * 5
    assert_close(example("heat.py")(), (225, 118), 15)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["heat.png", "similar.png"]


def test_the_tracker_follows_a_face_that_moves_and_grows():
    tracked, true = example("tracker.py")()
    assert gpuhog.iou(tracked, true).diagonal().min() > 0.8


def test_the_vehicle_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, cars = example("vehicles.py")()
    assert len(found) == len(cars) == 3
    assert (gpuhog.iou(found.xyxy, cars).max(axis=0) > 0.5).all()
    make_the_readers_files()
    assert example("vehicles.py")("crops", "empty", "photo.jpg")[0].xyxy.shape[1] == 4


@pytest.mark.thorough
def test_the_rectangle_example():
    assert example("rectangles.py")() > 0.98
