"""Which format a file or a folder has, and the catalogue of what it holds."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from gpuhog.io import documents, images
from gpuhog.io.annotations import coco, cvat, dlib, labelme, table, voc, yolo_layout, yolo_pairs, yolo_settings
from gpuhog.io.annotations.catalogue import Catalogue, Part, role
from gpuhog.io.annotations.finder import Finder, folded, walk
from gpuhog.io.annotations.photo import Photo
from gpuhog.io.annotations.values import entry

COCO, CSV, CVAT, DLIB, LABELME, VOC = "COCO", "CSV", "CVAT", "dlib", "LabelMe", "Pascal VOC"
_BY_ROOT_TAG = {"annotation": VOC, "annotations": CVAT, "dataset": DLIB}
_ACCEPTED = "give a COCO .json, a CVAT or dlib .xml, a .csv, a data.yaml, or a Pascal VOC, YOLO or LabelMe folder"


def catalogue(path: Path, finder: Finder, split: str | None) -> Catalogue:
    if path.is_dir():
        return _of_folder(path, finder, split)
    suffix = path.suffix.lower()
    if suffix in yolo_settings.SUFFIXES:
        return yolo_layout.catalogue(path, finder, split)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook: save its sheet as CSV UTF-8")
    if suffix == ".json":
        format = _json_format(path) or COCO  # whose reader says what is missing
    elif suffix == ".xml" and (known := _xml_format(path)):
        format = known
    elif suffix in table.SUFFIXES or (suffix == ".txt" and table.has_header(path)):  # as Excel names "Unicode Text"
        format = CSV
    else:
        raise ValueError(f"{path} is not annotations: {_ACCEPTED}")
    if format in (VOC, LABELME):
        return _of_files_for_one(format, [path], path.parent, finder, with_image_sets=False)
    return Catalogue.by_names(
        format, {part: [name] if name else [] for name, part in _parts(format, path, finder).items()}
    )


def _of_folder(root: Path, finder: Finder, split: str | None) -> Catalogue:
    """Exports come with READMEs and other files, so a format counts only if a file's content shows it."""
    if yolo_settings.find(root):
        return yolo_layout.catalogue(root, finder, split)
    by_suffix: dict[str, list[Path]] = {}
    for path in walk(root):
        by_suffix.setdefault(path.suffix.lower(), []).append(path)
    texts = by_suffix.get(".txt", [])
    has_yolo = any(map(yolo_pairs.holds_boxes, texts))
    if has_yolo and finder.find(root, "labels") and not finder.find(root, "ImageSets"):
        return yolo_layout.catalogue(root, finder, split)
    if found := _of_documents(by_suffix.get(".xml", []), _xml_format, root, finder):
        return found
    if has_yolo:
        return yolo_layout.catalogue(root, finder, split)
    if found := _of_documents(by_suffix.get(".json", []), _json_format, root, finder):
        return found
    tables = [path for suffix in table.SUFFIXES for path in by_suffix.get(suffix, [])]
    if found := _of_documents(tables, lambda path: CSV if table.has_header(path) else None, root, finder):
        return found
    if any(not folded(path.name).startswith(("readme", "licen")) for path in texts):
        return yolo_layout.catalogue(root, finder, split)  # text files with no boxes, or with faults to name
    raise ValueError(f"{root} is not annotations: {_ACCEPTED}")


def _of_documents(
    paths: Sequence[Path], format_of: Callable[[Path], str | None], root: Path, finder: Finder
) -> Catalogue | None:
    formats = {path: format_of(path) for path in paths}
    format = next((each for each in (VOC, CVAT, DLIB, LABELME, COCO, CSV) if each in formats.values()), None)
    if format is None:
        return None
    chosen = [path for path in paths if formats[path] == format]
    if format in (VOC, LABELME):
        result = _of_files_for_one(format, chosen, root, finder, with_image_sets=True)
        result.notes += _unlabelled_images(chosen, root, finder)
    else:
        # COCO's own folder labels the same images again, with keypoints.
        chosen = [path for path in chosen if not path.name.startswith("person_keypoints_")] or chosen
        result = _of_files_for_many(format, chosen, root, finder)
    if others := sorted(set(paths) - set(chosen)):
        result.notes.append(f"Left out files that are not {format} boxes: {len(others):,}, such as {others[0]}.")
    return result


def _of_files_for_one(
    format: str, paths: Sequence[Path], root: Path, finder: Finder, with_image_sets: bool
) -> Catalogue:
    """Formats with a file for each image."""
    read: Callable[..., list[Photo]] = voc.read if format == VOC else labelme.read
    image_folders = cache(partial(finder.folders_for_one, root=root))
    parts: dict[Path, Part] = {path: partial(read, path, finder, image_folders(path.parent)) for path in paths}
    result = Catalogue.by_names(format, {part: path.relative_to(root).parts[:-1] for path, part in parts.items()})
    if format == VOC and with_image_sets:
        voc.add_image_sets(result, parts, root, finder)
    return result


def _unlabelled_images(paths: Sequence[Path], root: Path, finder: Finder) -> list[str]:
    """A note on images without a VOC or LabelMe file. They may just not be labelled yet, so are no backgrounds."""
    label_folders = dict.fromkeys(path.parent for path in paths)
    folders = {each.absolute() for folder in label_folders for each in finder.folders_for_one(folder, root)}
    stems = {folded(path.stem) for folder in folders for path in folder.glob("[!.]*") if images.has_suffix(path.name)}
    count = len(stems) - len({folded(path.stem) for path in paths})
    return [f"Left out images without a file of annotations: {count:,}."] if count > 0 else []


def _of_files_for_many(format: str, paths: Sequence[Path], root: Path, finder: Finder) -> Catalogue:
    """Formats with many images in a file. Its subset is stated in it, or in its own name, or in its folder's."""
    names: dict[Part, list[str]] = {}
    for path in paths:
        folders = path.relative_to(root).parts[:-1]
        for stated, part in _parts(format, path, finder).items():
            names[part] = [stated] if role(stated) else [*folders, path.stem, *filter(None, [stated])]
    return Catalogue.by_names(format, names)


def _parts(format: str, path: Path, finder: Finder) -> dict[str, Part]:
    """A part for each subset that the file states. Images in no subset come under ""."""
    if format in (CVAT, CSV):
        return (cvat if format == CVAT else table).parts(path, finder)
    return {"": partial(coco.read if format == COCO else dlib.read, path, finder)}


def _xml_format(path: Path) -> str | None:
    with entry(path):
        return _BY_ROOT_TAG.get(documents.parse_xml(path.read_bytes()).tag)


def _json_format(path: Path) -> str | None:
    """LabelMe or COCO, by the keys in the text, which spares parsing half a gigabyte twice.

    Any other file is parsed, so that damaged annotations are an error and are not passed over.
    """
    with entry(path):
        content = path.read_bytes()
        text = documents.text(content)
        if '"shapes"' in text and re.search(r'"shapes"\s*:\s*\[', text) and '"file_name"' not in text:
            return LABELME
        if '"images"' in text and '"annotations"' in text and ('"bbox"' in text or '"categories"' in text):
            return COCO
        documents.parse_json(content)
    return None
