"""Text, JSON, XML and YAML files as plain data. Whatever is wrong with one is a `ValueError`."""

import json
import re
from typing import Any
from xml.etree import ElementTree

import yaml

# Editors save a file in another Unicode form without changing its declaration, and "ANSI" names no encoding at all.
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf|unicode|ansi)([\w.-]+)""", re.IGNORECASE)
_TOO_DEEP = "its entries are nested too deeply"


def text(content: bytes, encoding: str | None = None) -> str:
    """Unless an `encoding` is named, the content is UTF-8, UTF-16 or UTF-32."""
    try:
        return content.decode(encoding or json.detect_encoding(content))
    except UnicodeError as error:
        raise ValueError(f"it is not {encoding or 'UTF-8'} text ({error}): save it as UTF-8") from error
    except LookupError as error:
        raise ValueError(f"it declares the unknown encoding {encoding}: save it as UTF-8, and declare that") from error


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(text(content))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{error} ({_not_valid('JSON', content)})") from error


def parse_xml(content: bytes) -> ElementTree.Element:
    """The root element. Tags lose their namespaces."""
    declared = _DECLARED_ENCODING.match(content)
    try:
        root = ElementTree.fromstring(text(content, declared[1].decode() if declared else None).strip())
    except ElementTree.ParseError as error:
        raise ValueError(f"{error} ({_not_valid('XML', content)})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def parse_yaml(source: str) -> Any:
    """Strings, lists and dicts, whatever the tags say.

    Aliases let a small file hold a vast tree, so check the type of a value before walking or printing it.
    """
    try:
        return yaml.load(source, _UniqueKeyLoader)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (yaml.YAMLError, OverflowError) as error:
        raise ValueError(f"it is not valid YAML: {error}") from error


def _not_valid(syntax: str, content: bytes) -> str:
    return f"it is not valid {syntax}: mend it, or export it again" if content.strip() else "the file is empty"


class _UniqueKeyLoader(yaml.BaseLoader):
    """PyYAML would keep the last value of a repeated key."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}: keep one of them")
            seen.add(key.value)
        return mapping
