"""Groups of near-duplicates."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

import gpuhog
from gpuhog.retrieval import alignment, neighbours, thumbnails
from tests.support import assert_close, json_lines, noise, photo, run_cli, write_video

NAMES = """astronaut brick camera cell chelsea clock coffee coins colorwheel grass gravel horse hubble_deep_field
immunohistochemistry logo microaneurysms moon page retina rocket text"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name in ("astronaut", "coffee"):
        Image.fromarray(photo(name, (300, 300))).save(f"in/{name}.png")


def groups_of(arrays, **options):
    return sorted(sorted(map(int, group)) for group in gpuhog.find_duplicates(arrays, **options))


def test_exactly_the_pairs_are_found(tmp_path):
    random, expected = np.random.default_rng(0), []
    for n, name in enumerate(NAMES.split()):
        picture = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
        picture.save(original := tmp_path / f"{name}.bmp")
        if n % 3 != 2:
            cuts = random.uniform(0, 0.06, 4) * np.tile(picture.size, 2)
            cropped = picture.crop((*cuts[:2], *(picture.size - cuts[2:])))
            cropped.reduce(2).save(copy := tmp_path / f"copy of {name}.jpg", quality=20)
            expected.append({"sources": [str(original), str(copy)]})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options in ([], ["--turned"]):
        assert sorted(json_lines(run_cli("duplicates", tmp_path, "--json", *options).stdout), key=str) == expected
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_mirrored_and_turned_copies(device):
    image = photo(size=(300, 400))
    for turn in range(1, 8):
        copy = np.moveaxis(thumbnails.turned(np.moveaxis(image[8:, 12:-5], 2, 0), turn), 0, 2)
        assert groups_of([image, photo("coffee"), copy], device=device) == []
        assert groups_of([image, photo("coffee"), copy], turned=True, device=device) == [[0, 2]]


def test_crowds_of_copies_make_one_group():
    """Each crowd is larger than the list of an image's candidates."""
    views = [photo("camera", (300 + 20 * (n // 12), 300)) for n in range(24)]
    arrays = [view // 2 + noise(view.shape, n) // 8 for n, view in enumerate(views)] + [photo("coffee")] * 300
    assert groups_of(arrays) == [list(range(24)), list(range(24, 324))]


def test_blank_and_tiny_images():
    arrays = [
        np.full(size, level, np.uint8) for level, size in [(0, (9, 9)), (255, (1, 1)), (128, (5, 70)), (254, (99, 9))]
    ]
    assert groups_of(arrays) == [[1, 3]]
    assert groups_of(arrays[:1]) == groups_of([]) == []
    assert gpuhog.find_duplicates([]).draw().size


def test_a_file_is_no_copy_of_itself(folder):
    Path("link.png").symlink_to("in/coffee.png")
    assert list(gpuhog.find_duplicates(["in", "./in/astronaut.png", "link.png"])) == []
    shutil.copy("in/coffee.png", "copy.png")
    assert list(gpuhog.find_duplicates(["link.png", "in", "copy.png"])) == [["in/coffee.png", "copy.png"]]


def test_the_command(folder):
    Image.open("in/coffee.png").resize((900, 900)).convert("L").save("in/large.jpg")
    write_video("clip.mp4", [photo("chelsea", (300, 300)), photo("astronaut", (300, 300))])
    Path("in/empty.jpg").touch()
    result = run_cli("duplicates", "in", "clip.mp4", "--json", "--sheet", "sheet.png", status=3)
    assert json_lines(result.stdout) == [
        {"sources": ["in/astronaut.png", "clip.mp4"], "frames": [None, 1]},
        {"sources": ["in/large.jpg", "in/coffee.png"]},
    ]
    assert "empty.jpg" in result.stderr
    assert Image.open("sheet.png").size == (2 * 136, 2 * 168)
    assert "900 x 900    in/large.jpg" in run_cli("duplicates", "in", status=3).stdout
    assert "exists" in run_cli("duplicates", "in", "--sheet", "sheet.png", status=1).output
    assert "is an input" in run_cli("duplicates", "in", "--sheet", "in/coffee.png", "--overwrite", status=1).output
    with pytest.raises(ValueError, match=r"empty\.jpg"):
        gpuhog.find_duplicates("in")
    with pytest.raises(ValueError, match=r"0\.\.1"):
        gpuhog.find_duplicates("in", 16)


def test_distances_are_symmetric_and_see_through_a_crop():
    picture = Image.fromarray(skimage.data.camera())
    boxes = [(0, 0, 512, 512), (40, 0, 512, 470), (0, 30, 480, 512), (256, 256, 512, 512)]
    small = np.array([picture.resize((48, 48), Image.Resampling.BILINEAR, box) for box in boxes])
    first, second = (each.ravel() for each in np.indices((4, 4)))
    table = alignment.distances(small[first], small[second], 2).reshape(4, 4)
    assert_close(table, table.T, 1e-4)
    assert table[:3, :3].max() < 0.02 < 0.5 < table[3, :3].min()


def test_clusters_find_close_neighbours_without_comparing_all(monkeypatch):
    monkeypatch.setattr(neighbours, "_QUERIES_AT_ONCE", 1000)
    monkeypatch.setattr(neighbours, "_LEAST_CLUSTER", 16)
    originals = noise((1500, 48)) // 2
    vectors = np.vstack([originals, originals + noise(originals.shape, 1) // 16])
    clusters = neighbours.Clusters(vectors)
    first, second, squares = map(np.concatenate, zip(*clusters.neighbours(vectors, 2, 100), strict=True))
    assert len(clusters._centres) > 100
    assert (first.tolist(), second.tolist()) == (list(range(3000)), [*range(1500, 3000), *range(1500)])
    assert_close(squares, np.square(vectors[first].astype(int) - vectors[second]).sum(axis=1), 0)
