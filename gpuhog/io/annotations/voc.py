"""Pascal VOC: an XML file for each image, with corners that count from 1 and include both ends."""

from pathlib import Path
from xml.etree import ElementTree

from gpuhog.errors import Size
from gpuhog.io import images
from gpuhog.io.annotations import example as common
from gpuhog.io.annotations.example import Example, Mark, entry


def read(root: Path, image_folder: Path | None, split: str | None) -> list[Example]:
    folder = next((each for each in root.iterdir() if each.name.lower() == "annotations"), root)
    paths, above = common.files(folder, ".xml"), folder.absolute().parent
    if split is not None and (folder / split).is_dir():
        paths = common.files(folder / split, ".xml")
    elif split is not None:
        if not (listing := above / "ImageSets" / "Main" / f"{split}.txt").is_file():
            raise ValueError(f"{root} has neither a subfolder {split} nor ImageSets/Main/{split}.txt")
        with entry(listing):
            wanted = {line.strip() for line in listing.read_text(encoding="utf-8-sig").splitlines()} - {""}
            if missing := wanted - {path.stem for path in paths}:
                raise ValueError(f"there is no {min(missing)}.xml in {folder}")
        paths = [path for path in paths if path.stem in wanted]
    folders = [image_folder] if image_folder else [folder, above / "JPEGImages", above / "images"]
    by_name = {
        Path(source).relative_to(each).with_suffix(""): Path(source)
        for each in reversed(folders)
        if each.is_dir()
        for source in images.find(str(each))
    }

    examples = []
    for path in paths:
        with entry(path):
            tree = ElementTree.parse(path).getroot()
            common.refuse_cvat(tree)
            if tree.tag != "annotation":
                raise ValueError(f"VOC's files start with <annotation>, not <{tree.tag}>. For dlib's, give the file")
            # <filename> goes stale when a pair of files is renamed, so the file's own name comes first.
            file = by_name.get(path.relative_to(folder).with_suffix(""))
            file = file or common.locate(tree.findtext("filename") or path.stem, [*folders, above])
            size = common.checked_size(
                file, *(tree.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
            )
            marks = [_mark(item, n, size) for n, item in enumerate(tree.findall("object"), 1)]
        examples.append(common.example(file, marks))
    return examples


def _mark(item: ElementTree.Element, number: int, size: Size) -> Mark:
    with entry(f"object {number}"):
        corners = {corner.tag: corner.text or "" for corner in item.findall("bndbox/*")}
        x1, y1, x2, y2 = (float(corners[name]) for name in ("xmin", "ymin", "xmax", "ymax"))
        common.check_box(box := (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2), size)
        return box, item.findtext("name", ""), common.is_set(item.findtext("difficult"))
