"""One small data set, as each labelling tool writes it."""

import json
from pathlib import Path

from PIL import Image

from gpuhog import read_annotations

# a.jpg is 200 wide and 100 high, with a cat and an ignored dog. b.JPG is background.
CAT, DOG = [20, 10, 60, 60], [0, 0, 100, 20]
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
CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version><meta><task><name>pets</name></task></meta>
<image id="0" name="a.jpg" width="200" height="100">
<box label="cat" occluded="1" xtl="20.00" ytl="10.00" xbr="60.00" ybr="60.00" z_order="0"></box>
<polygon label="dog" points="0.00,0.00;100.00,0.00;50.00,20.00"><attribute name="difficult">true</attribute></polygon>
</image><image id="1" name="b.JPG" width="200" height="100"></image></annotations>"""
LABELME = {
    "version": "5.4.1",
    "flags": {},
    "shapes": [
        {"label": "cat", "points": [[60.0, 60.0], [20.0, 10.0]], "group_id": None, "shape_type": "rectangle"},
        {"label": "dog", "points": [[0, 0], [100, 0], [50, 20]], "shape_type": "polygon", "flags": {"difficult": True}},
    ],
    "imagePath": "..\\images\\a.jpg",
    "imageData": None,
    "imageHeight": 100,
    "imageWidth": 200,
}
CSV = """filename,width,height,class,xmin,ymin,xmax,ymax,difficult
a.jpg,200,100,cat,20,10,60,60,0
a.jpg,200,100,dog,0,0,100,20,1
b.JPG,200,100,,,,,,
"""
YOLO = "\ufeff0 0.2 0.35 0.2 0.5\r\n\r\n1\t0 0 .5 0 .5 .2\r\n"
FILES = {
    "images/a.jpg": None,
    "images/b.JPG": None,
    "coco.json": COCO,
    "dlib.xml": DLIB,
    "cvat.xml": CVAT,
    "table.csv": CSV,
    "labels/a.txt": YOLO,
    "labels/classes.txt": "cat\n\ndog\n",
    "voc/a.xml": VOC,
    "voc/b.XML": "<annotation><size><width>0</width><height>0</height></size></annotation>",
    "labelme/a.json": LABELME,
    "labelme/b.json": {"shapes": [], "imagePath": "b.JPG"},
}


def write(files):
    """None stands for an image, and a dict for JSON."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(name)
        else:
            text = json.dumps(content) if isinstance(content, dict) else content
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def coco(boxes, **fields):
    """From each image's name and its boxes, as (x, y, width, height)."""
    return {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(boxes)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": box} | fields
            for n, each in enumerate(boxes.values())
            for box in each
        ],
    }


def voc(filename):
    return VOC.replace("renamed.jpg", filename)


def rows(*arguments, **options):
    """Each image's path from the current folder, with its labels and boxes."""
    return [
        (
            Path(each.image).resolve().relative_to(Path.cwd()).as_posix(),
            each.labels.tolist(),
            each.boxes.round(6).tolist(),
        )
        for each in read_annotations(*arguments, **options)
    ]
