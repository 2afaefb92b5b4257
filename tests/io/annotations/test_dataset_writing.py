"""Data sets made from results, as gpuhog's readers and supervision's load them."""

import errno
import json
import os
import shutil
from contextlib import suppress
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest
import supervision
import yaml
from PIL import ExifTags, Image, PngImagePlugin

import gpuhog
from gpuhog.io.annotations import read_dataset
from tests.support import assert_close, run_cli, write_video

BOX, CUT_BOX, LABELS = [20, 10, 60, 60], [150, 50, 200, 96], ["no: chat é", "yes"]
TARGETS = ["set.json", "out/set.json", "out"]


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """Each picture is dark but for BOX. The second box reaches past it."""
    monkeypatch.chdir(tmp_path)
    pixels = np.zeros((96, 200, 3), np.uint8)
    pixels[10:60, 20:60] = 255
    exif = Image.Exif()
    exif[0x112] = 6
    for folder in ("one", "two"):
        Path(folder).mkdir()
    for name in ("one/a.jpg", "one/a.png", "two/A.JPG", "one/classes.png", "one/empty.png"):
        Image.fromarray(pixels).save(name)
    Image.fromarray(np.rot90(pixels)).save("one/turned.jpg", exif=exif)
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 16).save("one/deep.png")
    write_video("clip.mp4", [pixels] * 3)
    found = {"width": 200, "height": 96, "boxes": [BOX, [150, 50, 210, 99]], "scores": [2, 1], "labels": LABELS}
    stills = ["one/a.jpg", "one/a.png", "two/A.JPG", "one/classes.png", "one/turned.jpg", "one/deep.png", "./one/a.jpg"]
    write_records(
        *({"source": name} | found for name in stills),
        {"source": "gone.jpg", "error": "the file is empty"},
        *({"source": "clip.mp4", "frame": n} | found for n in (0, 2)),
        {"source": "one/empty.png"} | found | {"boxes": [], "scores": [], "labels": []},
    )


def write_records(*records):
    Path("r.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def check(pictures_boxes_and_labels):
    assert sorted(len(boxes) for _, boxes, _ in pictures_boxes_and_labels) == [0] + [2] * 8
    for picture, boxes, labels in pictures_boxes_and_labels:
        assert list(Image.fromarray(np.atleast_3d(picture)[..., 0] > 128).getbbox()) == BOX
        if labels:
            assert_close(boxes, [BOX, CUT_BOX], 1e-3)
            assert labels == LABELS


@pytest.mark.parametrize("target", TARGETS)
def test_both_readers_load_it(target):
    assert run_cli("convert", "r.jsonl", "--annotations", target).stdout == ""
    check([(each.pixels(), each.boxes, each.labels.tolist()) for each in gpuhog.read_annotations(target)])
    if target.endswith(".json"):
        theirs = supervision.DetectionDataset.from_coco(str(Path(target).parent), target)
    else:
        theirs = supervision.DetectionDataset.from_yolo("out/images", "out/labels", "out/data.yaml")
    check([(picture, found.xyxy, [theirs.classes[n] for n in found.class_id]) for _, picture, found in theirs])


@pytest.mark.parametrize("target", TARGETS)
def test_an_earlier_data_set_is_replaced_only_when_asked_and_only_by_a_whole_one(target):
    gpuhog.convert("r.jsonl", annotations=target)
    before = files()
    assert "--overwrite" in run_cli("convert", "r.jsonl", "--annotations", target, status=1).stderr
    Path("one/empty.png").rename("moved.png")
    assert "empty.png" in run_cli("convert", "r.jsonl", "--annotations", target, "--overwrite", status=1).stderr
    Path("moved.png").rename("one/empty.png")
    assert files() == before

    write_records(json.loads(Path("r.jsonl").read_text().splitlines()[0]))
    gpuhog.convert("r.jsonl", annotations=target, threshold=1.5, overwrite=True)
    [example] = gpuhog.read_annotations(target)
    assert_close(example.boxes, [BOX], 1e-3)


@pytest.mark.parametrize("content", ['{"info": {}, "images": [], "annotations": []}', "[]", "notes", None])
def test_annotations_that_gpuhog_did_not_write_are_never_replaced(content):
    gpuhog.convert("r.jsonl", annotations="draft.json")
    Path("mine.json").write_text(content or Path("draft.json").read_text())
    before = files()
    said = run_cli("convert", "r.jsonl", "--annotations", "mine.json", "--overwrite", status=1).stderr
    assert "mine.json exists, and gpuhog did not write it" in said
    assert files() == before


@pytest.mark.parametrize("target", ["out/set.json", "out"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_the_earlier_data_set_stays_whole_whichever_step_fails(target, fault, monkeypatch):
    write_records(*map(json.loads, Path("r.jsonl").read_text().splitlines()[:2]))
    gpuhog.convert("r.jsonl", annotations=target)
    before, steps = files(), [0]

    def failing(function):
        def call(*arguments, **options):
            steps[0] -= 1
            if steps[0] == 0:
                raise fault
            return function(*arguments, **options)

        return call

    for owner, name in [
        (shutil, "move"),
        (os, "fsync"),
        (Path, "replace"),
        (Path, "write_bytes"),
        (Path, "write_text"),
    ]:
        monkeypatch.setattr(owner, name, failing(getattr(owner, name)))
    for failing_step in count(1):
        steps[0] = failing_step
        with suppress(type(fault)):
            gpuhog.convert("r.jsonl", annotations=target, threshold=1.5, overwrite=True)
            break
        assert files() == before, f"step {failing_step} changed the data set"
    assert failing_step > 8
    assert [len(each.boxes) for each in gpuhog.read_annotations(target)] == [1, 1]


@pytest.mark.parametrize("target", ["out/set.json", "out"])
def test_the_next_run_removes_what_a_killed_one_left(target, monkeypatch):
    Path("one/empty.png").rename("moved.png")
    with monkeypatch.context() as killed, pytest.raises(ValueError, match=r"empty\.png"):
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        gpuhog.convert("r.jsonl", annotations=target)
    assert list(Path("out").glob(".gpuhog-*/*"))
    Path("moved.png").rename("one/empty.png")
    gpuhog.convert("r.jsonl", annotations=target)
    assert not list(Path("out").glob(".gpuhog-*/*"))


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("name", ["a.jpg", "progressive.jpg", "a.png", "a.webp", "a.tif"])
def test_no_copy_says_where_a_photo_was_taken(name, orientation):
    exif, texts = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0), ExifTags.GPS.GPSMapDatum: "WHERE"}
    texts.add_itxt("XML:com.adobe.xmp", "<exif:GPSLatitude>WHERE</exif:GPSLatitude>")
    tags = {"exif": exif.tobytes(), "xmp": b"<a>WHERE</a>", "comment": "WHERE", "pnginfo": texts}
    ramps = np.dstack([*np.indices((96, 96), np.uint8) * 2, np.zeros((96, 96), np.uint8)])
    Image.fromarray(ramps).save(name, progressive="progressive" in name, restart_marker_rows=1, **tags)
    with Path(name).open("ab") as file:
        file.write(b"a phone's appended video, with WHERE in it")
    write_records({"source": name, "width": 96, "height": 96, "boxes": [BOX], "scores": [1], "labels": ["a"]})
    gpuhog.convert("r.jsonl", annotations="out/set.json", draw="out/drawn", crops="out/crops")
    gpuhog.convert("r.jsonl", annotations="out/yolo")
    written = {path: content for path, content in files().items() if path.parts[0] == "out"}
    assert [path for path, content in written.items() if b"WHERE" in content] == []
    is_encoded_again = name.endswith(".jpg") and orientation != 1
    for target in ("out/set.json", "out/yolo"):
        [example] = gpuhog.read_annotations(target)
        assert not Image.open(example.image).getexif()
        assert_close(example.pixels(), gpuhog.Example(name).pixels().astype(int), 8 if is_encoded_again else 0)


def test_a_drawn_video_does_not_say_where_it_was_taken():
    with av.open("phone.mov", "w") as container:
        container.metadata["location"] = container.metadata["comment"] = "+48.8583+002.2945/"
        stream = container.add_stream("mpeg4", 10, width=200, height=96)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((96, 200, 3), np.uint8), format="rgb24")))
        container.mux(stream.encode())
    write_records(
        {"source": "phone.mov", "frame": 0, "width": 200, "height": 96, "boxes": [], "scores": [], "labels": []}
    )
    gpuhog.convert("r.jsonl", draw="drawn")
    with av.open("phone.mov") as original, av.open("drawn/phone.mov.mp4") as drawn:
        assert "48.858" in str(original.metadata)
        assert "48.858" not in str(drawn.metadata)


def test_photos_may_lie_in_the_folder_already_but_other_files_may_not():
    Path("out/images").mkdir(parents=True)
    shutil.copy("one/a.jpg", "out/images")
    write_records(json.loads(Path("r.jsonl").read_text().splitlines()[0]) | {"source": "out/images/a.jpg"})
    for _ in range(2):
        gpuhog.convert("r.jsonl", annotations="out", overwrite=True)
        assert [path.name for path in Path("out/images").iterdir()] == ["a.jpg"]
    Path("out/labels/mine.txt").write_text("0 .5 .5 .1 .1")
    before = files()
    with pytest.raises(FileExistsError, match=r"mine\.txt exists, and gpuhog did not write it"):
        gpuhog.convert("r.jsonl", annotations="out", overwrite=True)
    assert files() == before


@pytest.mark.parametrize("arguments", [["a.json", "-o", "a.json"], ["r.jsonl", "--overwrite"], ["data.yaml"]])
def test_wrong_names_change_nothing(arguments):
    before = files()
    run_cli("convert", "r.jsonl", "--annotations", *arguments, status=1)
    assert files() == before


def test_frames_get_square_pixels():
    with av.open("wide.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=100, height=96)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((96, 100, 3), np.uint8), format="rgb24")))
        container.mux(stream.encode())
    found = {"width": 100, "height": 96, "boxes": [[10, 10, 30, 60]], "scores": [1], "labels": ["a"]}
    write_records({"source": "wide.mp4", "frame": 0} | found)
    gpuhog.convert("r.jsonl", annotations="set.json")
    [example] = gpuhog.read_annotations("set.json")
    assert example.pixels().shape[:2] == (96, 200)
    assert example.boxes.tolist() == [BOX]


def test_a_yolo_draft_validates_only_on_what_is_set_aside():
    gpuhog.convert("r.jsonl", annotations="out")
    settings, count = Path("out/data.yaml"), len(gpuhog.read_annotations("out"))
    assert "val" not in yaml.safe_load(settings.read_text(encoding="utf-8"))
    with pytest.warns(UserWarning, match="training images"):
        read_dataset("out", purpose="evaluate")

    stem = min(Path("out/images").iterdir()).stem
    for file in list(Path("out").glob(f"*/{stem}.*")):
        os.renames(file, "out/val" / file.relative_to("out"))
    settings.write_text(settings.read_text(encoding="utf-8").replace("# val:", "val:"), encoding="utf-8")
    assert len(gpuhog.read_annotations("out", split="val")) == 1
    assert len(gpuhog.read_annotations("out", split="train")) == count - 1
