"""The images and subsets of a YOLO data set: those that its data.yaml names, or else those in its folders."""

from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from gpuhog.io import images
from gpuhog.io.annotations import yolo, yolo_pairs, yolo_settings
from gpuhog.io.annotations.catalogue import Catalogue, Part, failing, role
from gpuhog.io.annotations.finder import Finder, folded, is_absolute, parent, written_path
from gpuhog.io.annotations.values import entry, lines
from gpuhog.io.annotations.yolo_pairs import Pairs
from gpuhog.io.annotations.yolo_settings import YoloSettings

FORMAT = "YOLO"


def catalogue(path: Path, finder: Finder, split: str | None) -> Catalogue:
    """`path` is a folder or a YAML file."""
    root = path if path.is_dir() else path.parent
    own_folders = [root, finder.find(root, "labels") or root]
    near = [*own_folders, parent(root), parent(parent(root))]
    file = next(filter(None, map(yolo_settings.find, near)), None) if path.is_dir() else path
    settings = yolo_settings.read(file) if file else YoloSettings()
    # A list in the folder itself comes before settings from further up.
    own_names = yolo_settings.listed_names(own_folders) if path.is_dir() else {}
    names = own_names or settings.names or yolo_settings.listed_names(near)
    settings = replace(settings, names=names)
    if file and file.parent == root and settings.places and not finder.image_folder:
        return _described(file, settings, finder, split)
    return _found(root, settings, finder)


def _described(file: Path, settings: YoloSettings, finder: Finder, split: str | None) -> Catalogue:
    result = Catalogue(FORMAT, [])
    parts: dict[Path, Part] = {}  # an image that two subsets share is one part
    for subset, places in settings.places.items():
        if _is_unused_stock_line(subset, file, settings, finder):
            result.notes.append(f"Left out {subset}: there is no {places[0]}.")
            continue
        try:
            with entry(f"{file}: {subset}"):
                pairs = {place: _pairs_at(place, file.parent, settings.base, finder) for place in dict.fromkeys(places)}
        except ValueError as error:
            # Many data sets name test images that they do not come with.
            if split is None and role(subset) != "test":
                raise
            result.subsets[subset] = [failing(str(error))]
            result.parts += result.subsets[subset]
            result.notes.append(f"Cannot be used: {error}.")
            continue
        if not any(text for each in pairs.values() for text in each.values()):
            fault = f"{file}: {subset}: no image of {', '.join(places)} has a text file, under labels/ or beside it"
            result.subsets[subset] = [failing(fault)]
            result.parts += result.subsets[subset] if role(subset) != "test" else []  # test images are for predicting
            result.notes.append(f"Left out {subset}: its images have no labels.")
            continue
        for place, each in pairs.items():
            own = [parts.setdefault(photo, _part(photo, text, settings)) for photo, text in each.items()]
            result.subsets.setdefault(subset, []).extend(own)
            result.groups.setdefault(_own_name(written_path(place)), []).extend(own)
    result.parts += parts.values()
    return result


def _part(photo: Path, text: Path | None, settings: YoloSettings) -> Part:
    return partial(yolo.read, photo, text, settings)


def _is_unused_stock_line(subset: str, file: Path, settings: YoloSettings, finder: Finder) -> bool:
    """Roboflow names all three subsets, also those that it did not export."""
    folder = {"test": "test", "val": "valid" if settings.from_roboflow else None}.get(subset)
    if folder is None or settings.places[subset] != [f"../{folder}/images"]:
        return False
    return _place(settings.places[subset][0], file.parent, settings.base, finder) is None


def _own_name(place: PurePosixPath) -> str:
    """The name by which `split` can choose a place: "valid" for ../valid/images, and for valid.txt."""
    names = [name.removesuffix(".txt") for name in place.parts if folded(name) != "images"]
    return names[-1] if names else str(place)


def _pairs_at(place: str, root: Path, base: str, finder: Finder) -> Pairs:
    found = _place(place, root, base, finder)
    if found is None:
        raise ValueError(f"there is no {place} in {root / base}: correct or remove it")
    if found.resolve() in root.resolve().parents:
        raise ValueError(f"{place} holds the whole data set, and more: name the subset's own folder")
    if found.is_dir():
        return yolo_pairs.pairs_in(found, finder)
    folders = [found.parent, root / base, root]
    with entry(found):
        photos = [finder.locate(line, folders, found) for line in lines(found) if line and not line.startswith("#")]
    return {photo: yolo_pairs.text_for(photo, finder) for photo in photos}


def _place(place: str, root: Path, base: str, finder: Finder) -> Path | None:
    path = written_path(place)
    bases = [root] if base == "." else [root / written_path(base), parent(root) / written_path(base), root]
    # Roboflow writes ../train/images for a folder beside the file.
    spellings = [str(path).removeprefix("../"), str(path)]
    candidates = [(folder, spelling) for folder in bases for spelling in spellings]
    if is_absolute(path) or path.parts[:1] in (("..",), (root.absolute().name,)):
        # The data set has moved. What is left of the path must still tell this subset from the others.
        ends = (PurePosixPath(*path.parts[start:]) for start in range(1, len(path.parts)))
        candidates += [(root, str(end)) for end in ends if folded(str(end)) != "images"]
    return next(filter(None, (finder.find(folder, spelling) for folder, spelling in candidates)), None)


def _found(root: Path, settings: YoloSettings, finder: Finder) -> Catalogue:
    folder, photos = _images_for(root, finder)
    pairs = yolo_pairs.pair(photos, yolo_pairs.texts_in(root), folder)
    strays = _strays(pairs, folder)
    parts = {photo: _part(photo, text, settings) for photo, text in pairs.items() if photo not in strays}
    result = Catalogue.by_names(FORMAT, {part: photos[photo][:-1] for photo, part in parts.items()})
    if strays:
        result.notes.append(f"Left out images in folders without labels: {len(strays):,}, such as {min(strays)}.")
    _add_image_lists(result, parts, root, finder)
    return result


def _images_for(root: Path, finder: Finder) -> tuple[Path, dict[Path, yolo_pairs.Key]]:
    usual = [
        finder.find(root, "images"),
        root,
        yolo_pairs.image_folder(root, finder),
        finder.find(parent(root), "images"),
    ]
    for folder in [finder.image_folder] if finder.image_folder else usual:
        if folder and folder.is_dir() and (photos := yolo_pairs.images_in(folder)):
            return folder, photos
    raise ValueError(f"there are no images in or beside {root}: name their folder with images=")


def _strays(pairs: Pairs, folder: Path) -> set[Path]:
    """Photos to predict on, a run's pictures and masks. They have no text files, but are no backgrounds."""

    def holds_strays(name: str) -> bool:
        return folded(name) in ("runs", "masks") or role(name) == "test"

    homes = {photo: [each for each in photo.relative_to(folder).parents if holds_strays(each.name)] for photo in pairs}
    labelled = {home for photo, text in pairs.items() if text for home in homes[photo]}
    return {photo for photo in pairs if not labelled.issuperset(homes[photo])}


def _add_image_lists(result: Catalogue, parts: dict[Path, Part], root: Path, finder: Finder) -> None:
    """Darknet's train.txt and valid.txt, which name each subset's images."""
    by_file = {photo.absolute(): part for photo, part in parts.items()}
    folders = [root, *dict.fromkeys(photo.parent for photo in parts)]
    lists: set[str] = set()
    for listing in sorted(root.glob("[!.]*.txt")):
        names = [line for line in lines(listing) if line] if role(listing.stem) else []
        if not names or not images.has_suffix(names[0]):
            continue
        try:
            with entry(listing):
                listed = [by_file[finder.locate(name, folders, listing).absolute()] for name in names]
        except ValueError as error:
            listed = [failing(str(error))]
        for name in [name for name in result.subsets if role(name) == role(listing.stem) and name not in lists]:
            result.groups[name] = result.subsets.pop(name)  # a list says more than a folder's name
        result.subsets[listing.stem] = listed
        lists.add(listing.stem)
