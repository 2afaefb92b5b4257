"""The four formats of labelled images."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpuhog import Example, read_annotations
from tests.support import assert_close

COCO = {
    "images": [{"id": 7, "file_name": "images\\a.jpg", "width": 200, "height": 100}, {"id": 90, "file_name": "b.JPG"}],
    "categories": [{"id": 3, "name": "cat"}, {"id": 8, "name": "dog"}],
    "annotations": [
        {"id": 1, "image_id": 7, "category_id": 3, "bbox": [20, 10, 40, 50]},
        {"id": 5, "image_id": 7, "category_id": 8, "bbox": [0, 0, 100, 20], "iscrowd": 1},
    ],
}
VOC = """<annotation><filename>renamed.jpg</filename><size><width>200</width><height>100</height></size>
<object><name> cat </name><part><name>head</name>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>
</part><bndbox><xmin>21</xmin><ymin>11.0</ymin><xmax>60</xmax><ymax>60</ymax></bndbox></object>
<object><name>dog</name><difficult>1</difficult><bndbox><xmin>0</xmin><ymin>1</ymin><xmax>100</xmax><ymax>20</ymax>
</bndbox></object></annotation>"""
DLIB = """<dataset><images><image file='images/a.jpg'>
<box top='10' left='20' width='40' height='50'><label>cat</label></box>
<box top='0' left='0' width='100' height='20' ignore='1'><label>dog</label></box></image>
<image file='images/b.JPG'/></images></dataset>"""
YOLO = "\ufeff0 0.2 0.35 0.2 0.5\r\n\r\n1\t0 0 .5 0 .5 .2\r\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {
        "coco.json": json.dumps(COCO),
        "dlib.xml": DLIB,
        "labels/a.txt": YOLO,
        "labels/classes.txt": "cat\n\ndog\n",
    }
    texts |= {"voc/a.xml": VOC, "voc/b.XML": "<annotation><size><width>0</width><height>0</height></size></annotation>"}
    for name, text in (texts | {"images/a.jpg": "", "images/b.JPG": ""}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text.encode())
    for name in ("a.jpg", "b.JPG"):
        Image.new("RGB", (200, 100)).save(f"images/{name}")


@pytest.mark.parametrize("path", ["coco.json", "dlib.xml", "voc", "labels"])
def test_every_format_gives_the_same(path):
    first, second = read_annotations(path)
    assert [Path(each.image).name for each in (first, second)] == ["a.jpg", "b.JPG"]
    assert_close(first.boxes, [[20, 10, 60, 60], [0, 0, 100, 20]], 1e-9)
    assert (first.labels.tolist(), first.ignored.tolist()) == (["cat", "dog"], [False, path != "labels"])
    assert second.boxes.shape == (0, 4)


def test_roots_and_splits():
    Path("root/ImageSets/Main").mkdir(parents=True)
    Path("root/ImageSets/Main/val.txt").write_text("b\n")
    Path("voc").rename("root/Annotations")
    Path("images").rename("root/JPEGImages")
    assert [len(each.boxes) for each in read_annotations("root")] == [2, 0]
    assert [len(each.boxes) for each in read_annotations("root", split="val")] == [0]

    for old, new in [
        ("root/JPEGImages/a.jpg", "images/train"),
        ("root/JPEGImages/b.JPG", "images/val"),
        ("labels/a.txt", "labels/train"),
    ]:
        Path("yolo", new).mkdir(parents=True)
        Path(old).rename(Path("yolo", new, Path(old).name))
    Path("yolo/data.yaml").write_text("names:\n  0: ant\n  1: bee\n")
    assert [each.labels.tolist() for each in read_annotations("yolo/data.yaml")] == [["ant", "bee"], []]
    assert [each.labels.tolist() for each in read_annotations("yolo/labels/train")] == [["ant", "bee"]]
    assert len(read_annotations("yolo", split="val")) == 1


def test_letter_case_does_not_split_a_label():
    Path("dlib.xml").write_text(DLIB.replace("dog", "Cat"))
    assert read_annotations("dlib.xml")[0].labels.tolist() == ["cat", "cat"]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("coco.json", "40, 50", "-40, 50", r"coco.json: annotations\[0\]: id 1: .* no area"),
        ("coco.json", "40, 50", "NaN, 50", "no area"),
        ("coco.json", "20, 10, 40", "900, 10, 40", "outside the image"),
        ("coco.json", '"category_id": 8', '"category_id": 9', r"annotations\[1\].* no category"),
        ("coco.json", '"bbox"', '"box"', "'bbox' is missing"),
        ("coco.json", "b.JPG", "c.jpg", r"images\[1\]: the image c.jpg is not in"),
        ("coco.json", '200, "height": 100', '100, "height": 200', "a.jpg is 200 wide.*EXIF"),
        ("coco.json", "]}", "]", "coco.json: Expecting"),
        ("voc/a.xml", "<xmax>100", "<xmax>ten", "a.xml: object 2: .*ten"),
        ("voc/a.xml", "</annotation>", "", "a.xml: no element found"),
        ("dlib.xml", "width='100'", "", "image 1: box 2 of a.jpg: 'width' is missing"),
        ("labels/a.txt", "0.35", "35", "a.txt, line 1: positions must be shares"),
        ("labels/a.txt", "0.2 0.35 0.2 0.5", "0,2 0,35 0,2 0,5", "decimal commas"),
        ("labels/a.txt", "1\t", "2\t", "line 3: there is no class 2"),
    ],
)
def test_faults_name_the_file_and_the_entry(file, right, wrong, message):
    Path(file).write_bytes(Path(file).read_bytes().replace(right.encode(), wrong.encode()))
    with pytest.raises(ValueError, match=message):
        read_annotations(file.split("/")[0])


def test_bad_examples():
    for arguments in [([1, 2, 3],), ([[0, 0, 0, 5]],), ([[0, 0, 5, 5]], ["a", "b"])]:
        with pytest.raises(ValueError, match="box"):
            Example("a.jpg", *arguments)


def test_real_conversions_agree(data):
    coco, *others = (read_annotations(data / "formats/annotations" / name) for name in ("coco.json", "voc", "yolo"))

    def table(examples):
        rows = sorted(
            (Path(e.image).name, *pair) for e in examples for pair in zip(e.labels, e.boxes.tolist(), strict=True)
        )
        return [row[:2] for row in rows], np.array([row[2] for row in rows])

    assert len(table(coco)[0]) == 36
    for other in others:
        assert table(other)[0] == table(coco)[0]
        assert_close(table(other)[1], table(coco)[1], 1.01)


def test_ultralytics_settings_say_which_images_count():
    for name in ("train/images/test.jpg", "valid/images/b.jpg", "test/images/c.jpg", "runs/d.jpg"):
        Path("set", name).parent.mkdir(parents=True)
        Image.new("RGB", (200, 100)).save(Path("set", name))
    for name in ("train/labels/test.txt", "valid/labels/b.txt"):
        Path("set", name).parent.mkdir()
        Path("set", name).write_text("0 0.2 0.35 0.2 0.5 0.9 0.9 0.1 0.1\n")
    subsets = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nkpt_shape: [2, 2]\nnames: [cat]\n"
    Path("set/data.yaml").write_text(subsets)
    Path("set/old.xml").write_text(VOC)
    Path("elsewhere.yaml").write_text(f"path: set\n{subsets}")
    for path in ("set", "set/data.yaml", "elsewhere.yaml"):
        assert_close([each.boxes[0] for each in read_annotations(path)], [[20, 10, 60, 60]] * 2, 1e-9)
    assert [len(read_annotations("set", split=name)) for name in ("val", "valid")] == [1, 1]


def test_an_ignored_box_without_a_label_holds_for_every_label():
    example = Example("", [[0, 0, 1, 1]] * 4, ["cat", "object", "object", "dog"], [False, True, False, True])
    assert example.concerns("cat").tolist() == [True, True, False, False]
