"""Write reference.md from the docstrings, and commands.md from the commands' help: `python -m docs.make_reference`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

import gpuhog
import gpuhog.dlib
import gpuhog.sklearn
from gpuhog.batch.summary import Summary
from gpuhog.cli import main as command_line
from gpuhog.detection.model import KeptOut
from gpuhog.detection.results import Detection
from gpuhog.detection.settings import Settings
from gpuhog.evaluation.backgrounds import FalseBoxes
from gpuhog.evaluation.scoring import Evaluation, Figures
from gpuhog.retrieval.matches import Matches
from gpuhog.retrieval.quality import Quality

DOCS = Path(__file__).parent

TOPICS: dict[str, list[str | type]] = {
    "Detection": ["Detector", "Detections", Detection, Settings, "iou"],
    "Features": ["HOG", "hog", "fhog", "sample_patches", "sklearn.HOGTransformer"],
    "Files and video": ["detect_files", "iter_records", "convert", Summary, "read_frames", "Camera", "Stream"],
    "Training": ["train", KeptOut, "read_annotations", "Example", "BoxRegressor"],
    "Measuring a detector": ["evaluate", Evaluation, Figures, FalseBoxes],
    "Similar images": ["Index", Matches, Quality, "find_duplicates", "Duplicates"],
    "Heat maps": ["heatmap", "Heatmap", "ImageNetScorer"],
    "In place of OpenCV": ["opencv", "opencv.HOGDescriptor"],
    "In place of dlib": [
        "dlib",
        "dlib.get_frontal_face_detector",
        "dlib.fhog_object_detector",
        "dlib.simple_object_detector",
        "dlib.face_locations",
        "dlib.batch_face_locations",
    ],
    "Errors": ["DeviceError", "MissingDependencyError"],
}
"""A string is a name inside `gpuhog`. A class is one that users get as a result, and never import."""

INTERNAL = {
    gpuhog.Detector: ["model"],
    gpuhog.Index: ["store"],
    gpuhog.Camera: ["frames"],
    gpuhog.Stream: ["frames"],
    gpuhog.dlib.simple_object_detector: ["stored"],
}
"""The members of public classes that are there for the library's other modules, and not for users."""

NOTICE = "<!-- Written by `python -m docs.make_reference`. Change the docstrings and the help texts, not this file. -->"

API_INTRODUCTION = """\
This page lists everything that is public in `gpuhog`, `gpuhog.opencv`, `gpuhog.dlib` and `gpuhog.sklearn`. **All other
subpackages and modules, such as `gpuhog.backends` and `gpuhog.io`, are internal,** as is every member that is not
listed here. They may change in any release. A class that is listed without `gpuhog.` is one that you get as a result,
and need not import. [Commands](commands.md) is the reference for the command line.

Sizes are (height, width), colour is RGB and boxes are (x1, y1, x2, y2), except in the stand-ins for OpenCV and dlib.
[Conventions](descriptor.md#conventions) says which pixels are accepted, and [Devices](devices.md) explains `device` and
`threads`. Besides the errors that are listed, a bad value raises a `ValueError`, a file that cannot be read or written
may raise an `OSError`, and a device that cannot be used raises a [`DeviceError`](#class-gpuhogdeviceerror). In the
examples, names such as `photo.jpg` and `train.json` stand for files of your own."""

COMMANDS_INTRODUCTION = """\
This page has the help of every command, which `gpuhog COMMAND --help` also prints. Results go to standard output or to
the files that you name, and messages go to standard error. The exit status is 0 on success, 1 on failure, 2 for wrong
usage, and 3 if the job finished but some inputs could not be read. Ctrl-C gives 130, and SIGTERM 143. An option that
takes one value is refused if it is given two. [The Python reference](reference.md) covers the library."""

_SECTION_TITLES = {
    "Args": "Arguments",
    "Attributes": "Attributes",
    "Returns": "Returns",
    "Raises": "Raises",
    "Example": "Example",
}
_WIDTH = 100


class Docstring(NamedTuple):
    """A docstring in Google's style: its opening paragraphs, and the text of each section such as "Args"."""

    prose: str
    sections: dict[str, str]

    @classmethod
    def of(cls, thing: Any) -> "Docstring":
        """A class's docstring is joined with that of its constructor."""
        texts = [inspect.cleandoc(thing.__doc__ or "")]
        if inspect.isclass(thing) and inspect.isfunction(thing.__init__):
            texts.append(inspect.cleandoc(thing.__init__.__doc__ or ""))
        paragraphs, sections = [], {}
        for text in texts:
            prose, *rest = re.split(rf"^({'|'.join(_SECTION_TITLES)}):\n", text, flags=re.MULTILINE)
            paragraphs.append(prose.strip())
            sections |= {
                title: textwrap.dedent(body).strip() for title, body in zip(rest[::2], rest[1::2], strict=True)
            }
        return cls("\n\n".join(filter(None, paragraphs)), sections)

    def items(self, title: str) -> dict[str, str]:
        """The "name: meaning" items of a section, each of which may go on over indented lines."""
        found = re.findall(r"^(\S+): (.*(?:\n .*)*)", self.sections.get(title, ""), re.MULTILINE)
        return {name: _one_line(meaning) for name, meaning in found}


def public(entry: str | type) -> tuple[str, Any]:
    """The name to show for an entry of TOPICS, and the thing itself."""
    if inspect.isclass(entry):
        return entry.__name__, entry
    thing = gpuhog
    for part in entry.split("."):
        thing = getattr(thing, part)
    return f"gpuhog.{entry}", thing


def members(thing: Any) -> dict[str, Any]:
    """The public methods and properties that gpuhog gives a class, in the order of its source."""
    found = {}
    for owner in getattr(thing, "__mro__", ()):
        for name, member in vars(owner).items() if owner.__module__.startswith("gpuhog") else ():
            is_public = name == "__call__" or not (name.startswith("_") or name in INTERNAL.get(thing, ()))
            if is_public and (isinstance(member, property | classmethod | staticmethod) or inspect.isfunction(member)):
                found.setdefault(name, getattr(thing, name))
    return found


def parameters(function: Any) -> list[inspect.Parameter]:
    """Without `self`, and without annotations, since the docstrings say more than they do."""
    everything = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in everything if each.name != "self"]


def is_called_by_users(thing: Any) -> bool:
    """Of the classes, those are the ones whose docstrings tell how: the others are results or errors."""
    if inspect.isclass(thing):
        return "Args" in Docstring.of(thing).sections or thing is gpuhog.Example
    return callable(thing)


def api_page() -> str:
    contents = []
    for topic, entries in TOPICS.items():
        links = [
            _link(f"`{name.removeprefix('gpuhog.')}`", _heading(name, thing)) for name, thing in map(public, entries)
        ]
        contents.append((_link(topic, topic), ", ".join(links)))
    blocks = ["# Python reference", NOTICE, API_INTRODUCTION, _table(("Topic", "Names"), contents)]
    for topic, entries in TOPICS.items():
        blocks.append(f"## {topic}")
        for name, thing in map(public, entries):
            blocks += [f"### {_heading(name, thing)}", *_described(name, thing)]
            for member_name, member in members(thing).items():
                if not isinstance(member, property):
                    short_name = f"{thing.__name__}.{member_name}"
                    blocks += [f"#### `{short_name}`", *_described(short_name, member)]
    return "\n\n".join(blocks) + "\n"


def commands_page() -> str:
    commands = command_line.commands
    contents = [(_link(f"`{name}`", f"gpuhog {name}"), each.get_short_help_str(200)) for name, each in commands.items()]
    blocks = ["# Commands", NOTICE, COMMANDS_INTRODUCTION, _table(("Command", "What it does"), contents)]
    for name, command in commands.items():
        context = click.Context(command)
        usage = " ".join(["gpuhog", name, *command.collect_usage_pieces(context)])
        records = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
        options = [(f"`{flags}`", _one_line(meaning)) for flags, meaning in records]
        blocks += [f"## `gpuhog {name}`", _code(usage), inspect.cleandoc(command.help)]
        blocks.append(_table(("Option", "Meaning"), options))
    return "\n\n".join(blocks) + "\n"


def pages() -> dict[Path, str]:
    return {DOCS / "reference.md": api_page(), DOCS / "commands.md": commands_page()}


def anchor(heading: str) -> str:
    """What follows the # in a link to a heading, by GitHub's rule."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _described(name: str, thing: Any) -> Iterator[str]:
    docstring = Docstring.of(thing)
    if is_called_by_users(thing):
        yield _code(_call(name, thing))
    yield docstring.prose
    for section, title in _SECTION_TITLES.items():
        items = docstring.items(section)
        if section == "Attributes":
            items |= {key: _summary(member) for key, member in members(thing).items() if isinstance(member, property)}
        if section == "Returns" and section in docstring.sections:
            yield f"**{title}:** {_one_line(docstring.sections[section])}"
        elif section == "Example" and section in docstring.sections:
            yield f"**{title}:**"
            yield _code(docstring.sections[section], "pycon")
        elif items:
            yield f"**{title}:**"
            yield "\n".join(f"- `{key}`: {meaning}" for key, meaning in items.items())


def _summary(attribute: property) -> str:
    docstring = Docstring.of(attribute)
    errors = [f"Raises `{error}`: {cause}" for error, cause in docstring.items("Raises").items()]
    return " ".join([_one_line(docstring.prose), *errors])


def _call(name: str, function: Any) -> str:
    signature = f"{name}{inspect.Signature(parameters(function))}"
    unbreakable = re.sub(r"(?<=\d), (?=\d)", ",\N{NO-BREAK SPACE}", signature)  # keeps (8, 8) on one line
    return textwrap.fill(unbreakable, _WIDTH, subsequent_indent="    ").replace("\N{NO-BREAK SPACE}", " ")


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, ("---", "---"), *rows])
    return "\n".join(f"| {line} |" for line in lines)


def _heading(name: str, thing: Any) -> str:
    """With its kind, or `HOG` and `hog` would share an anchor."""
    kind = "Class" if inspect.isclass(thing) else "Module" if inspect.ismodule(thing) else "Function"
    return f"{kind} `{name}`"


def _link(text: str, heading: str) -> str:
    return f"[{text}](#{anchor(heading)})"


def _code(text: str, language: str = "text") -> str:
    return f"```{language}\n{text}\n```"


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
