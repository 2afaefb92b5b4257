"""`Index`, and its commands."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from benchmarks import ranking, turntable
from gpuhog import HOG, Index
from gpuhog.backends import choose, distances
from gpuhog.retrieval import diffusion
from tests.paths import STORED
from tests.support import assert_close, json_lines, noise, photo, run_cli

NAMES = ["astronaut", "camera", "chelsea", "coffee"]
VIEWS = [photo(name, (200 + 6 * n, 220 + 4 * n)) for name in NAMES for n in range(4)]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n, view in enumerate(VIEWS):
        Path("photos", NAMES[n // 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(view).save(f"photos/{NAMES[n // 4]}/{n % 4}.png")


class Rows:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def chunks(self):
        return iter(np.array_split(self.rows, 7))

    def take(self, numbers):
        return self.rows[numbers]


@pytest.mark.parametrize("fits", [True, False])
def test_vectors_stay_on_a_gpu_where_they_fit(emulator, monkeypatch, fits):
    monkeypatch.setattr(distances, "_KEPT_BLOCK_ROWS", 1000)
    emulator.capacity = 1 << 30 if fits else 500_000
    values = np.random.default_rng(0).random((3005, 40), np.float32)
    queries, rows = values[:5], Rows(values[5:])
    expected = distances.nearest(choose("numpy", 1), queries, rows, 3, np.inf)
    for _ in range(2):
        emulator.uploads.clear()
        assert_close(distances.nearest(choose("cuda", 1), queries, rows, 3, np.inf), expected, 0)
    assert (sum(emulator.uploads) < values.nbytes / 100) == fits
    del rows
    emulator.drain()
    assert emulator.used < values.nbytes / 100


def nearest(device, queries, rows, k, radius=np.inf):
    found = distances.nearest(choose(device, 1), queries, Rows(rows), k, radius)
    return [each[0].tolist() for each in found], [each[1] for each in found]


@pytest.mark.parametrize("k", [1, 10, 500, 3000])
def test_the_same_neighbours_as_faiss(device, k):
    import faiss

    rows, queries = np.split(np.random.default_rng(k).normal(size=(2020, 48)).astype(np.float32), [2000])
    index = faiss.IndexFlatL2(48)
    index.add(rows)
    squares, expected = index.search(queries, min(k, 2000))
    found, lengths = nearest(device, queries, rows, k)
    assert_close(np.square(lengths), squares, 1e-3)
    assert_close(np.array(found)[:, :10], expected[:, :10], 0)


def test_near_duplicates_keep_their_order(device):
    random = np.random.default_rng(0)
    query, steps = random.uniform(0, 1, (1, 30_000)).astype(np.float32), random.permutation(60)
    rows = query.repeat(60, axis=0)
    rows[:, 0] += steps * 1e-5
    assert nearest(device, query, rows, 5)[0] == [np.argsort(steps)[:5].tolist()]
    assert nearest(device, query, rows, 60, 2.5e-5)[0] == [np.argsort(steps)[:3].tolist()]
    assert_close(distances.all_distances(query, rows)[0], steps * 1e-5, 1e-7)
    assert nearest(device, query, query.repeat(60, axis=0), 20)[0] == [list(range(20))]


@pytest.mark.parametrize("size", [(112, 92), (400, 300), (1, 1), (199, 151), (901, 77), (200, 150)])
def test_the_textbook_descriptor_is_opencvs(device, size):
    import cv2

    grey = photo("camera", size) if max(size) < 512 else noise(size)
    resized = choose(device, 1).preparer.resize_as_opencv(grey, (200, 150))
    assert_close(resized.astype(int), cv2.resize(grey, (150, 200)), 0)
    expected = cv2.HOGDescriptor().compute(cv2.resize(grey, (150, 200)), (64, 64), (42, 56))
    assert expected.size == 34_020
    assert_close(Index("textbook", device).vectors([grey])[0], expected, 1e-4)


@pytest.mark.parametrize("descriptor", ["general", "compact", "textbook", HOG.skimage(32)], ids=range(4))
def test_adding_later_equals_adding_at_once(tmp_path, descriptor):
    whole, index = Index(descriptor), Index(descriptor)
    whole.add(VIEWS)
    index.add(VIEWS[:1], save_to=tmp_path / "index")
    assert index.search(VIEWS[0]).distances.tolist() == [0] != index.search(VIEWS[9]).distances.tolist()
    for view in VIEWS[1:9]:
        index.add([view])
    index.add(iter(VIEWS[9:]), save_to=tmp_path / "index")
    index = Index.load(tmp_path / "index")
    assert index.sources == whole.sources
    assert index.store.signature == whole.store.signature
    assert_close(index.vectors(), whole.vectors(), 1e-6)
    assert len(safetensors.numpy.load_file(tmp_path / "index")["features"]) == 16
    found = index.search(VIEWS[5], 3)
    assert found.sources[0] == "5"
    assert found.distances[0] == 0
    assert set(found.indices // 4) == {1}
    assert_close(np.sort(index.distances(VIEWS[5]))[:3], found.distances, 1e-6)
    assert len(index.search(VIEWS[5], max_distance=found.distances[2] * 1.0001)) == 3


def test_the_general_descriptor_is_the_same_on_every_back_end(device):
    grey = photo("camera")
    found, expected = (Index(device=each).vectors([photo(), grey]) for each in (device, "numpy"))
    assert_close(found, expected, 1e-4)
    assert_close(found[1:], Index(device=device).vectors([np.dstack([grey] * 3)]), 0)
    assert np.isfinite(Index(device=device).vectors([np.zeros((1, 1), np.uint8)])).all()


def test_the_general_descriptors_histograms_ignore_left_and_right():
    upright, mirrored, upside_down = Index().vectors([photo(), photo()[:, ::-1], photo()[::-1]])[:, 192:]
    assert np.linalg.norm(upright - mirrored) < np.linalg.norm(upright - upside_down) / 5


def test_objects_seen_from_many_sides_rank_better_than_by_their_pixels():
    views, objects = turntable.views([photo(name, (300, 300)) for name in ("chelsea", "coffee")], objects=6, seed=2)
    index = Index()
    index.add(views)
    pixels = views.reshape(-1, 8, 8, 8, 8, 3).mean(axis=(2, 4)).reshape(len(views), -1)
    assert index.evaluate(classes=objects).mean_ap > ranking.mean_ap(pixels, objects) + 0.05


def test_a_compact_index_stays_compact(photos):
    run_cli("index", "photos/camera", "-o", "old.index", "--preset", "compact")
    run_cli("index", "photos", "-o", "old.index", "--add")
    run_cli("index", "photos", "-o", "new.index")
    assert [Index.load(name).vectors().shape for name in ("old.index", "new.index")] == [(16, 192), (16, 421)]


def test_format_1_still_opens():
    index = Index.load(STORED / "index-format-1.safetensors")
    found = index.search(photo("coffee"))
    assert index.sources == ["astronaut", "coffee", "camera"]
    assert found.sources[0] == "coffee"
    assert found.distances[0] < 1e-4 < 1 < found.distances[1]


def test_a_failed_update_leaves_the_index_whole(tmp_path, monkeypatch):
    index, path = Index(), tmp_path / "index"
    index.add(VIEWS[:4], save_to=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"image 5: .*NaN"):
        index.add([VIEWS[4], np.full((9, 9), np.nan)], save_to=path)
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="index"):
        index.add(VIEWS[4:], save_to=path)
    assert len(index) == 4
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_diffusion_follows_a_chain():
    """Two parallel lines: the far end of the query's own is further than much of the other."""
    line = np.column_stack([np.arange(1, 21), np.zeros(20)])
    points = np.vstack([line, line + np.array([0, 9])]) + 100
    order = np.argsort(np.linalg.norm(points - 100, axis=1))
    assert set(order[diffusion.reranked(np.array([100, 100]), points[order])][:20]) == set(range(20))


def test_reranking_returns_as_many_as_asked_for(monkeypatch):
    monkeypatch.setattr(diffusion, "CANDIDATES", 9)
    index = Index()
    index.add(VIEWS)
    for k in (1, 5, 12, 99):
        found = index.search(VIEWS[2], k, rerank=True)
        assert len(set(found.indices)) == min(k, 16)
        assert found.indices[0] == 2
        assert_close(found.distances, index.distances(VIEWS[2])[found.indices], 1e-6)
    assert len(index.search(VIEWS[2], max_distance=1, rerank=True)) == len(index.search(VIEWS[2], max_distance=1))


def test_commands(photos):
    Path("photos/coffee/bad.jpg").touch()
    run_cli("index", "photos/camera", "-o", "i")
    assert "--add" in run_cli("index", "photos", "-o", "i", status=1).stderr
    assert "holds 16 images" in run_cli("index", "./photos", "-o", "i", "--add", status=3).stderr
    first, second = json_lines(
        run_cli("search", "i", "photos/chelsea/1.png", "gone.png", "-k", "4", "--json", status=3).stdout
    )
    assert first["matches"][0] == {"source": "./photos/chelsea/1.png", "distance": 0}
    assert all("chelsea" in match["source"] for match in first["matches"])
    assert list(second) == ["source", "error"]

    shutil.copy("photos/camera/0.png", "q.png")
    table = run_cli("search", "i", "q.png", "--rerank", "--sheet", "sheet.png", "--distances", "all.txt").stdout
    assert table.count("photos/") == 10
    assert "Nine in ten" in table
    assert Image.open("sheet.png").width == 11 * 136
    lines = Path("all.txt").read_text().splitlines()
    assert len(lines) == 16
    assert lines[0] == "0\tphotos/camera/0.png"
    assert (
        "is an input"
        in run_cli("search", "i", "q.png", "--sheet", "photos/camera/1.png", "--overwrite", status=1).stderr
    )

    quality = json.loads(run_cli("search", "i", "--evaluate", "--json").stdout)
    assert quality["mean_ap"] == 1
    assert quality["precision"] == 1
    assert quality["recall"] == 1
    assert quality["classes"] == 4
    assert Index.load("i").evaluate(max_distance=2).precision == 3 / 15


def test_bad_input(tmp_path):
    index = Index()
    assert len(index.search(VIEWS[0])) == 0
    for call, message in [
        (lambda: index.add(VIEWS[0]), "in a list"),
        (lambda: index.search(VIEWS[0], 0), "k must"),
        (lambda: index.search(VIEWS[0], max_distance=np.nan), "max_distance"),
        (lambda: Index("tiny"), "textbook"),
        (lambda: index.save(tmp_path / "i"), "no image"),
        (lambda: Index.load(STORED / "model-format-1.safetensors"), "model, not an index"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_faces(data):
    index, textbook = Index(), Index("textbook")
    for each in (index, textbook):
        each.add(data / "retrieval")
    assert index.evaluate().mean_ap >= 0.68
    assert index.evaluate(rerank=True).mean_ap >= 0.79
    assert_close(textbook.evaluate().mean_ap, 0.59, 0.01)


@pytest.mark.parametrize("save_to", [None, "i"])
def test_a_file_that_has_changed_is_described_again(photos, save_to):
    index, fresh = Index(), Index()
    index.add(["photos/astronaut", "photos/camera"], save_to="i")
    index.add("photos/chelsea")
    for name in ("astronaut/1", "camera/3", "chelsea/0"):
        Image.fromarray(photo("rocket")).save(f"photos/{name}.png")
    summary = index.add("photos", save_to=save_to)
    fresh.add(index.sources)
    assert summary.images == 7
    assert summary.skipped_files == 9
    assert len(index) == 16
    assert_close(index.vectors(), fresh.vectors(), 1e-6)


def test_a_file_that_has_moved_replaces_its_entry(photos):
    index = Index()
    index.add(["photos/camera", "photos/coffee"])
    Path("photos/camera").rename("moved")
    shutil.copytree("photos/coffee", "copied")
    index.add(["moved", "copied"])
    assert [Path(source).parent.name for source in index.sources] == ["coffee"] * 4 + ["moved"] * 4 + ["copied"] * 4


def test_a_value_range_is_saved_with_the_index(photos):
    grey = photo("camera")
    for n, pixels in enumerate([grey, grey.T, grey[::-1]]):
        Image.fromarray(pixels.astype(np.float32) - 300).save(f"{n}.tif")
    Image.fromarray(grey).save("bytes.png")
    run_cli("index", "0.tif", "1.tif", "-o", "i", "--value-range", "-300", "-45")
    run_cli("index", "2.tif", "-o", "i", "--add", "--preset", "general")
    for query in (["0.tif"], ["bytes.png", "--value-range", "0", "255"]):
        [answer] = json_lines(run_cli("search", "i", *query, "--json", "--sheet", "s.png", "--overwrite").stdout)
        assert answer["matches"][0] == {"source": "0.tif", "distance": 0}


@pytest.mark.parametrize("other", ["photos/camera/0.png", "other.index"])
def test_adding_replaces_no_unrelated_file(photos, other):
    Index().add(VIEWS[:2], save_to="other.index")
    before, index = Path(other).read_bytes(), Index()
    with pytest.raises(FileExistsError, match="not this index's file"):
        index.add("photos/astronaut", save_to=other)
    assert len(index) == 0
    for options in ([], ["--add", "--preset", "compact"]):
        run_cli("index", "photos/astronaut", "-o", other, *options, status=1)
    assert Path(other).read_bytes() == before
    run_cli("index", "photos/astronaut", "-o", other, "--overwrite")
    assert len(Index.load(other)) == 4


def test_adding_fills_an_empty_file(tmp_path):
    (tmp_path / "index").touch()
    Index().add(VIEWS[:2], save_to=tmp_path / "index")
    assert len(Index.load(tmp_path / "index")) == 2
