"""dlib's XML, as imglab writes it: one file, with paths relative to it."""

from pathlib import Path
from xml.etree import ElementTree

from gpuhog.io.annotations.example import Example, check_box, checked_size, entry, example, is_set, locate, refuse_cvat


def read(path: Path, image_folder: Path | None) -> list[Example]:
    examples = []
    with entry(path):
        root = ElementTree.parse(path).getroot()
        refuse_cvat(root)
        if root.tag != "dataset":
            raise ValueError(f"dlib's files start with <dataset>, not <{root.tag}>. For Pascal VOC, give the folder")
        for n, image in enumerate(root.iter("image"), 1):
            with entry(f"image {n}"):
                file, marks = locate(image.attrib["file"], [image_folder or path.parent]), []
                size = checked_size(file, image.get("height"), image.get("width"))
                for k, item in enumerate(image.findall("box"), 1):
                    with entry(f"box {k} of {file.name}"):
                        x, y, width, height = (float(item.attrib[name]) for name in ("left", "top", "width", "height"))
                        check_box(box := (x, y, x + width, y + height), size)
                        marks.append((box, item.findtext("label", ""), is_set(item.get("ignore"))))
            examples.append(example(file, marks))
    return examples
