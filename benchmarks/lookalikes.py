"""Sets of pictures that look alike and are no copies: each kind shares a border or a template, and differs inside it.

A kind is a function of some photos, a seed for what the set shares, and a seed for what is each picture's own.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

from numpy.random import Generator, default_rng
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

Photos = Sequence[Image.Image]
_WORDS = "the order will arrive on monday please call me when you are home thanks see report total price new plan"


def _words(random: Generator, count: int) -> str:
    return " ".join(random.choice(_WORDS.split(), count))


def _amount(random: Generator) -> str:
    return f"{random.uniform(100, 999):.2f}"


def _write(picture: Image.Image, place: tuple[float, float], text: str, size: int, **style: object) -> None:
    ImageDraw.Draw(picture).text(place, text, font=ImageFont.load_default(int(size)), **{"fill": "black"} | style)


def white_page(photos: Photos, shared: int, own: int) -> Image.Image:
    page, side = Image.new("RGB", (850, 1100), "white"), int(default_rng(shared).integers(150, 450))
    page.paste(photos[own % len(photos)].resize((side, side)), (425 - side // 2, 550 - side // 2))
    return page


def letterbox(photos: Photos, shared: int, own: int) -> Image.Image:
    screen, height = Image.new("RGB", (540, 1170)), int(default_rng(shared).integers(220, 400))
    screen.paste(photos[own % len(photos)].resize((540, height)), (0, 585 - height // 2))
    _write(screen, (20, 10), "9:41", 20, fill="white")
    return screen


def framed(photos: Photos, shared: int, own: int) -> Image.Image:
    """The frame is another photo."""
    frame = photos[shared % len(photos)].resize((640, 480))
    frame.paste(ImageOps.expand(photos[own % len(photos)].resize((160, 120)), 8, "gold"), (232, 172))
    return frame


def slide(_: Photos, shared: int, own: int) -> Image.Image:
    """One bullet differs."""
    template, picture = default_rng(shared), Image.new("RGB", (1280, 720), "ivory")
    picture.paste(tuple(template.integers(0, 140, 3).tolist()), (0, 0, 1280, 130))
    _write(picture, (60, 35), _words(template, 4), 52, fill="white")
    for line in range(5):
        _write(picture, (90, 190 + 90 * line), "- " + _words(default_rng(own) if line == 3 else template, 5), 32)
    return picture


def chat(_: Photos, shared: int, own: int) -> Image.Image:
    """The text in the last bubble differs."""
    template, picture = default_rng(shared), Image.new("RGB", (720, 1480), (236, 229, 221))
    picture.paste((7, 94, 84), (0, 0, 720, 130))
    for line in range(10):
        left, top = template.choice([20, 220]), 160 + 125 * line
        ImageDraw.Draw(picture).rounded_rectangle((left, top, left + 480, top + 90), 18, "white")
        _write(picture, (left + 20, top + 28), _words(default_rng(own) if line == 9 else template, 4), 26)
    return picture


def dark_app(_: Photos, shared: int, own: int) -> Image.Image:
    """One cell of a table differs, in small grey letters."""
    template, picture = default_rng(shared), Image.new("RGB", (1366, 768), (30, 30, 34))
    picture.paste((55, 58, 70), (0, 0, 220, 768))
    for row in range(16):
        _write(picture, (20, 40 + 44 * row), _words(template, 2), 14, fill="white")
        for column in range(4):
            text = _amount(default_rng(own) if (row, column) == (5, 2) else template)
            _write(picture, (300 + 260 * column, 40 + 44 * row), text, 14, fill=(170, 170, 170))
    return picture


def form(_: Photos, shared: int, own: int) -> Image.Image:
    """All entries differ."""
    template, entries, page = default_rng(shared), default_rng(own), Image.new("RGB", (850, 1100), "white")
    _write(page, (70, 50), _words(template, 3).upper(), 34)
    for top in range(140, 1000, 72):
        _write(page, (70, top + 12), _words(template, 2), 18)
        ImageDraw.Draw(page).rectangle((280, top, 780, top + 46), outline="black", width=2)
        _write(page, (295, top + 14), _words(entries, 2), 16, fill="navy")
    return page


def invoice(_: Photos, shared: int, own: int) -> Image.Image:
    """The number and one amount differ."""
    template, entries, page = default_rng(shared), default_rng(own), Image.new("RGB", (1240, 1754), "white")
    page.paste((40, 70, 140), (100, 90, 400, 190))
    _write(page, (850, 130), f"Invoice {entries.integers(1000, 9999)}", 22)
    for line in range(18):
        top = 350 + 60 * line
        _write(page, (110, top), _words(template, 6), 21)
        _write(page, (1030, top), _amount(entries if line == 17 else template), 21)
        ImageDraw.Draw(page).line((100, top + 42, 1140, top + 42), "grey")
    return page


def receipt(_: Photos, shared: int, own: int) -> Image.Image:
    """Only the last digits of its number differ."""
    template, paper = default_rng(shared), Image.new("RGB", (400, 800), (246, 244, 238))
    for line in range(14):
        _write(paper, (30, 60 + 44 * line), _words(template, 3), 18)
        _write(paper, (310, 60 + 44 * line), _amount(template), 18)
    _write(paper, (30, 720), f"No. 58{own % 100:02}", 18)
    return paper


def meme(photos: Photos, shared: int, own: int) -> Image.Image:
    picture = photos[shared % len(photos)].resize((600, 450))
    caption = _words(default_rng(own), 3).upper()
    _write(picture, (300, 410), caption, 30, fill="white", anchor="mm", stroke_width=2, stroke_fill="black")
    return picture


KINDS = [white_page, letterbox, framed, slide, chat, dark_app, form, invoice, receipt, meme]


class Copier(NamedTuple):
    quality: int | None = None  # of a JPEG, or None for a PNG
    scale: float = 1
    resampling: Image.Resampling = Image.Resampling.BICUBIC
    brightness: float = 1

    def saved(self, picture: Image.Image) -> bytes:
        size = round(picture.width * self.scale), round(picture.height * self.scale)
        copy = ImageEnhance.Brightness(picture.resize(size, self.resampling)).enhance(self.brightness)
        copy.save(file := io.BytesIO(), "JPEG" if self.quality else "PNG", quality=self.quality, compress_level=1)
        return file.getvalue()

    def __call__(self, picture: Image.Image) -> Image.Image:
        return Image.open(io.BytesIO(self.saved(picture)))


COPIERS = [
    Copier(40),
    Copier(75, 0.5, Image.Resampling.LANCZOS),
    Copier(None, 0.7, Image.Resampling.BILINEAR),
    Copier(60, 1.3),
    Copier(85, 0.8, brightness=1.15),
]
