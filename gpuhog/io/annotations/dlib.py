"""dlib's XML, as imglab writes it: one file, with paths relative to it."""

from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

from gpuhog.errors import Size
from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.finder import Finder
from gpuhog.io.annotations.photo import Ignored, Photo, stated_size
from gpuhog.io.annotations.values import entry, number

# The EXIF orientations that need each step to become upright, in the order of the steps.
_TRANSPOSED, _FLIPPED_ACROSS, _FLIPPED_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def read(path: Path, finder: Finder) -> list[Photo]:
    """dlib takes no notice of EXIF, so its boxes and sizes refer to the pixels as they are stored."""
    folders, photos = finder.folders_for_all(path), []
    with entry(path):
        for n, image in enumerate(documents.parse_xml(path.read_bytes()).iter("image"), 1):
            with entry(f"image {n}"):
                file = finder.locate(image.attrib["file"], folders, path)
                height, width = stated_size(image.get("height"), image.get("width"))
                orientation = _orientation(file, (height, width))
                if orientation in _TRANSPOSED:
                    height, width = width, height
                photo = Photo.open(file, path, height, width)
                for k, item in enumerate(image.findall("box"), 1):
                    with entry(f"box {k} of {file.name}"):
                        box = shapes.from_corner(
                            *(number(item.attrib[key]) for key in ("left", "top", "width", "height"))
                        )
                        label = item.findtext("label", "")
                        photo.add(_upright(box, orientation, photo.size), label, Ignored.by(item.attrib))
            photos.append(photo)
    return photos


def _orientation(file: Path, stated: tuple[float, float]) -> int:
    """How the labelled pixels are turned. A file that states the upright size was written by a tool that turns them."""
    # What is wrong with an image is reported when its size is read.
    with suppress(Exception), Image.open(file, formats=["JPEG", "PNG", "WEBP"]) as image:
        labelled_upright = stated == image.size and image.width != image.height
        return 1 if labelled_upright else image.getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def _upright(box: shapes.Box, orientation: int, upright_size: Size) -> shapes.Box:
    x1, y1, x2, y2 = box
    height, width = upright_size
    if orientation in _TRANSPOSED:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in _FLIPPED_ACROSS:
        x1, x2 = width - x2, width - x1
    if orientation in _FLIPPED_DOWN:
        y1, y2 = height - y2, height - y1
    return x1, y1, x2, y2
