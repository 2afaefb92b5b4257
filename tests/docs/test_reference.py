"""The generated reference is fresh, has every public name, explains each, and its examples run."""

import ast
import doctest
import inspect
import re
import typing

import click
import pytest
from PIL import Image

import gpuhog
from docs import make_reference
from docs.make_reference import INTERNAL, TOPICS, Docstring, is_called_by_users, members, parameters, public
from gpuhog.cli import main
from tests.docs.sample_files import make_the_readers_files

LISTED = dict(public(entry) for entries in TOPICS.values() for entry in entries)
WITH_MEMBERS = LISTED | {
    f"{name}.{key}": each for name, thing in LISTED.items() for key, each in members(thing).items()
}


def test_the_pages_are_fresh():
    for path, text in make_reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale: run python -m docs.make_reference"


@pytest.mark.parametrize("module", [gpuhog, gpuhog.opencv, gpuhog.dlib, gpuhog.sklearn], ids=lambda each: each.__name__)
def test_every_public_name_is_listed(module):
    """A second name for something, or another library's type, is explained in its module's docstring."""
    explained = re.findall(r"`(\w+)`", module.__doc__) if module.__name__ in LISTED else []
    assert not [name for name in module.__all__ if f"{module.__name__}.{name}" not in LISTED and name not in explained]


@pytest.mark.parametrize("name", WITH_MEMBERS)
def test_it_is_documented(name):
    thing = WITH_MEMBERS[name]
    docstring = Docstring.of(thing)
    assert docstring.prose.endswith(".")
    arguments = {key.lstrip("*") for key in docstring.items("Args")}
    if inspect.isclass(thing):
        assert attributes(thing) <= {*arguments, *docstring.items("Attributes"), *members(thing)}
    if is_called_by_users(thing):
        assert (arguments or set(docstring.items("Attributes"))) == {each.name for each in parameters(thing)}
    if inspect.isroutine(thing) and thing.__annotations__["return"] is not None:
        assert "Returns" in docstring.sections or docstring.prose.startswith("Return ")


@pytest.mark.parametrize("name", WITH_MEMBERS)
def test_the_class_of_its_result_is_listed(name):
    function = getattr(WITH_MEMBERS[name], "fget", WITH_MEMBERS[name])
    lazy = {"Image": Image}  # which the package imports only for type checkers
    result = typing.get_type_hints(function, localns=lazy).get("return") if inspect.isroutine(function) else None
    for kind in [result, *typing.get_args(result)]:
        if inspect.isclass(kind) and kind.__module__.startswith("gpuhog"):
            assert kind in LISTED.values()


@pytest.mark.parametrize(
    "name", [name for name, thing in WITH_MEMBERS.items() if "Example" in Docstring.of(thing).sections]
)
def test_its_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_the_readers_files()
    text, report = Docstring.of(WITH_MEMBERS[name]).sections["Example"], []
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted, "it has no line of code"
    assert not results.failed, "".join(report)


def test_every_option_has_help():
    for name, command in main.commands.items():
        for option in command.params:
            if isinstance(option, click.Option):
                assert re.match(r"\S.*\.", option.help or ""), f"gpuhog {name} {option.opts[0]}"


def attributes(kind):
    """The public fields of a class, and whatever its methods set on `self`."""
    nodes = ast.walk(ast.parse(inspect.getsource(kind)))
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    names = [*inspect.get_annotations(kind), *(node.attr for node in stores if ast.unparse(node.value) == "self")]
    return {name for name in names if not name.startswith("_")} - set(INTERNAL.get(kind, ()))
