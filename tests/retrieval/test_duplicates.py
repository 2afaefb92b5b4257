"""Groups of near-duplicates."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import skimage.data
from PIL import Image, ImageDraw, ImageEnhance
from threadpoolctl import threadpool_info, threadpool_limits

import gpuhog
from benchmarks import lookalikes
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
            expected.append([original.as_posix(), copy.as_posix()])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options in ([], ["--turned"]):
        groups = json_lines(run_cli("duplicates", tmp_path, "--json", *options).stdout)
        assert sorted(group["sources"] for group in groups) == expected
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


@pytest.mark.parametrize("kind", lookalikes.KINDS)
def test_lookalikes_stay_apart_and_their_copies_are_found(kind):
    photos = [Image.fromarray(photo(name, (300, 300))) for name in ("astronaut", "chelsea", "coffee", "rocket")]
    pictures = [kind(photos, 7, own) for own in range(4)]
    copies = [lookalikes.COPIERS[n](pictures[n]) for n in range(2)]
    assert groups_of(map(np.asarray, pictures + copies)) == [[0, 4], [1, 5]]


def test_a_recompressed_folder_of_receipts_is_paired_with_its_originals():
    receipts = [lookalikes.receipt([], 7, 13 * own) for own in range(14)]
    arrays = [np.asarray(each) for each in receipts + [lookalikes.Copier(50)(each) for each in receipts]]
    for threads in (1, 3):
        assert groups_of(arrays, threads=threads) == [[n, n + 14] for n in range(14)]


def test_files_with_equal_thumbnails_are_not_taken_for_equal(tmp_path):
    for n in range(2):
        page = Image.new("L", (960, 960), 255)
        page.paste(0, (500 + 2 * n, 500, 501 + 2 * n, 503))
        page.save(tmp_path / f"{n}.png")
    assert list(gpuhog.find_duplicates(tmp_path)) == []


def test_a_grey_version_never_replaces_the_colours(tmp_path):
    picture = Image.fromarray(photo(size=(300, 400)))
    picture.convert("L").save(grey := tmp_path / "a.png")
    picture.save(coloured := tmp_path / "b.jpg", quality=95)
    assert list(gpuhog.find_duplicates(tmp_path)) == [[coloured.as_posix(), grey.as_posix()]]
    picture.reduce(2).save(coloured, quality=95)
    assert list(gpuhog.find_duplicates(tmp_path)) == []


def test_another_colour_is_no_copy():
    icons = [Image.new("RGB", (200, 200), "white") for _ in range(3)]
    for icon, colour in zip(icons, [(200, 30, 30), (30, 90, 170), "black"], strict=True):
        ImageDraw.Draw(icon).ellipse((40, 40, 160, 160), colour)
    assert groups_of(map(np.asarray, icons)) == []


def test_a_slight_movement_is_no_compression():
    still = photo("camera", (240, 240))
    y, x = np.indices(still.shape)
    moved = scipy.ndimage.map_coordinates(still, [y + 1.2 * np.sin(x / 25), x + 1.2 * np.sin(y / 25)], mode="nearest")
    assert groups_of([still, moved]) == []


def test_no_chain_links_images_that_differ():
    whole = photo("astronaut", (300, 500))
    pan = [whole[:, left : left + 300] for left in range(0, 200, 15)]
    assert groups_of(pan) == []
    fade = [whole.copy() for _ in range(30)]
    for n, image in enumerate(fade):
        image[100:130, 100:130] = 3 * n
    groups = groups_of(fade)
    assert groups, "neighbours in the fade are copies"
    assert max(group[-1] - group[0] for group in groups) < 8, groups


def test_the_first_of_a_group_shows_all_that_the_others_do():
    picture = Image.fromarray(photo(size=(400, 400)))
    zoomed = picture.resize(picture.size, box=(20, 10, 390, 380))
    assert list(gpuhog.find_duplicates(map(np.asarray, [zoomed, picture]))) == [["1", "0"]]
    captioned = [Image.new("RGB", (400, 430), "white") for _ in range(2)]
    for meme, caption in zip(captioned, ["one caption", "and another"], strict=True):
        meme.paste(picture)
        ImageDraw.Draw(meme).text((100, 405), caption, "black", font_size=18)
    assert groups_of(map(np.asarray, [picture.resize((800, 800)), *captioned])) == []


def test_of_equal_sizes_the_better_file_comes_first(folder):
    Image.open("in/coffee.png").save("in/a.jpg", quality=30)
    ImageEnhance.Brightness(Image.open("in/coffee.png")).enhance(1.2).save("in/b.jpg", quality=60)
    [[first, *others]] = gpuhog.find_duplicates("in")
    assert first == "in/coffee.png"
    assert sorted(others) == ["in/a.jpg", "in/b.jpg"]


def test_a_frame_is_never_taken_for_its_file(folder):
    blank, coffee = Image.new("RGB", (300, 300), "white"), Image.open("in/coffee.png")
    coffee.save("in/lone.gif", save_all=True, append_images=[blank, coffee])
    for name in ("chelsea", "rocket"):
        blank.save(f"in/{name}.tif", save_all=True, append_images=[Image.fromarray(photo(name, (300, 300)))])
    found = gpuhog.find_duplicates("in")
    assert list(found) == []
    assert len(found) == 0
    assert {"in/chelsea.tif", "in/rocket.tif"} <= {entry["source"] for group in found.groups for entry in group}
    for group in json_lines(run_cli("duplicates", "in", "--json").stdout):
        assert not any(Path(source).exists() for source in group["sources"][1:]), group
    shutil.copy("in/rocket.tif", "copy.tif")
    assert list(gpuhog.find_duplicates(["in", "copy.tif"])) == [["in/rocket.tif", "copy.tif"]]


def test_a_file_that_goes_meanwhile_is_no_original(folder):
    Image.open("in/coffee.png").reduce(2).save("in/small.png")

    def remove(step, *_):
        if step == "searching":
            Path("in/coffee.png").unlink(missing_ok=True)

    assert gpuhog.find_duplicates("in", progress=remove).groups == []


def test_the_threads_of_blas_are_left_alone():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    def work(_):
        arrays = [photo(), photo()[::2, ::2], photo("coffee"), photo("coffee")]
        gpuhog.find_duplicates(arrays, threads=1, progress=lambda *_: seen.update(counts()))

    seen = set()
    work(0)  # loads any library that it needs
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before, seen = counts(), set()
        list(pool.map(work, range(3)))
        assert seen | counts() == before


def test_blank_and_tiny_images():
    arrays = [
        np.full(size, level, np.uint8) for level, size in [(0, (9, 9)), (255, (1, 1)), (128, (5, 70)), (254, (99, 9))]
    ]
    assert groups_of(arrays) == [[1, 3]]
    assert groups_of(arrays[:1]) == groups_of([]) == []
    assert gpuhog.find_duplicates([]).draw().size


def test_a_file_is_no_copy_of_itself(folder, symlinks):
    Path("link.png").symlink_to("in/coffee.png")
    Path("same.png").hardlink_to("in/coffee.png")  # as another letter case is, on macOS
    assert list(gpuhog.find_duplicates(["in", "./in/astronaut.png", "link.png", "same.png"])) == []
    shutil.copy("in/coffee.png", "copy.png")
    assert list(gpuhog.find_duplicates(["link.png", "in", "copy.png"])) == [["in/coffee.png", "copy.png"]]


def test_the_command(folder):
    Image.open("in/coffee.png").resize((900, 900)).save("in/large.jpg")
    write_video("clip.mp4", [photo("chelsea", (300, 300)), photo("astronaut", (300, 300))])
    Path("in/empty.jpg").touch()
    result = run_cli("duplicates", "in", "clip.mp4", "--json", "--sheet", "sheet.png", status=3)
    groups = json_lines(result.stdout)
    for first, second in (group.pop("distances") for group in groups):
        assert first == 0 < second < 0.1
    assert groups == [
        {"sources": ["in/astronaut.png", "clip.mp4#1"], "frames": [None, 1]},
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
    table = alignment.align(small[first], small[second], 2)[0].reshape(4, 4)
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
    assert first.tolist() == list(range(3000))
    assert second.tolist() == [*range(1500, 3000), *range(1500)]
    assert_close(squares, np.square(vectors[first].astype(int) - vectors[second]).sum(axis=1), 0)
