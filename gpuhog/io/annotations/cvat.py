"""CVAT's own XML: shapes under each <image> or, for a video, under each <track> with the number of their frame."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.catalogue import Part
from gpuhog.io.annotations.finder import Finder
from gpuhog.io.annotations.photo import NOT_A_BOX, Ignored, Omission, Photo
from gpuhog.io.annotations.values import entry, is_set, number


def parts(path: Path, finder: Finder) -> dict[str, Part]:
    """A part for each subset that the file states. Images in no subset come under ""."""
    with entry(path):
        root = documents.parse_xml(path.read_bytes())
    by_subset: dict[str, list[Element]] = defaultdict(list)
    for element in root:
        if element.tag in ("image", "track"):
            by_subset[element.get("subset", "").strip()].append(element)
    return {subset: partial(_read, path, finder, subset, root, elements) for subset, elements in by_subset.items()}


def _read(path: Path, finder: Finder, subset: str, root: Element, elements: list[Element]) -> list[Photo]:
    folders, photos = finder.folders_for_all(path, subset), []
    with entry(path):
        images = [each for each in elements if each.tag == "image"]
        images += _frames([each for each in elements if each.tag == "track"], root)
        for n, image in enumerate(images, 1):
            with entry(f"image {n}"):
                file = finder.locate(image.attrib["name"], folders, path)
                photo = Photo.open(file, path, image.get("height"), image.get("width"))
                for k, shape in enumerate(image, 1):
                    with entry(f"shape {k} of {file.name}"):
                        _add(photo, shape)
            photos.append(photo)
    return photos


def _frames(tracks: list[Element], root: Element) -> list[Element]:
    """An <image> for each frame that a track mentions, named as CVAT names the frames that it exports."""
    if len({track.get("task_id") for track in tracks}) > 1:
        raise ValueError('it has the tracks of several videos: export it as "CVAT for images"')
    size = {side: root.findtext(f"meta//original_size/{side}", "") for side in ("height", "width")}
    frames: dict[int, Element] = {}
    for track in tracks:
        for shape in track:
            frame = int(number(shape.attrib["frame"]))
            image = frames.setdefault(frame, Element("image", size, name=f"frame_{frame:06}"))
            if not is_set(shape.get("outside")):  # which marks the frame at which the object has left
                shape.set("label", track.get("label", ""))
                image.append(shape)
    return [frames[frame] for frame in sorted(frames)]


def _add(photo: Photo, shape: Element) -> None:
    if box := _box(shape):
        attributes = {each.get("name", "").lower(): each.text for each in shape.findall("attribute")}
        photo.add(box, shape.get("label", ""), Ignored.by(attributes))
    else:
        photo.omissions.append(Omission(NOT_A_BOX))


def _box(shape: Element) -> shapes.Box | None:
    def numbers(*names: str) -> list[float]:
        return [number(shape.attrib[name]) for name in names]

    degrees = number(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
            return shapes.round_turned_box((x1, y1, x2, y2), degrees)
        case "ellipse":
            x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
            return shapes.round_ellipse(x, y, radius_x, radius_y, degrees)
        case "mask":
            return shapes.from_corner(*numbers("left", "top", "width", "height"))
        case "polygon":
            points = shape.attrib["points"].strip().strip(";").split(";")
            return shapes.round_points([*map(number, point.split(","))] for point in points)
        case "cuboid":  # the corners of its front and back
            corners = [(side, face) for side in ("tl", "bl", "tr", "br") for face in "12"]
            return shapes.round_points(numbers(f"x{side}{face}", f"y{side}{face}") for side, face in corners)
        case "points" | "polyline" | "skeleton" | "tag":
            return None
    raise ValueError(f"<{shape.tag}> is none of CVAT's shapes")
