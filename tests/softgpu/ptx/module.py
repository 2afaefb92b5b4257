"""Splits the text of a PTX module into its functions and variables."""

import re
from typing import NamedTuple

_IGNORED = re.compile(r"//[^\n]*|/\*(?s:.*?)\*/|^[ \t]*\.(?:version|target|address_size|file|loc)\b.*$", re.MULTILINE)
_HEAD = re.compile(
    r"\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?"
    r"(?P<directives>[^{;]*)(?P<end>[{;])"
)


class Variable(NamedTuple):
    name: str
    size: int  # in bytes, and 0 for shared memory whose size the launch gives
    alignment: int
    content: bytes  # the start of its initial value

    @classmethod
    def declared_by(cls, statement):
        declaration, _, initial = statement.partition("=")
        element = int(re.search(r"\.[usbf](8|16|32|64)\b", declaration)[1]) // 8
        name, count = re.search(r"([\w$%]+)\s*(?:\[(\d*)\])?\s*$", declaration).groups()
        alignment = re.search(r"\.align (\d+)", declaration)
        values = [literal(each) % 256**element for each in re.findall(r"[^{},\s]+", initial)]
        return cls(
            name,
            element * (1 if count is None else int(count or 0)),
            int(alignment[1]) if alignment else element,
            b"".join(value.to_bytes(element, "little") for value in values),
        )


def literal(text):
    """A whole number, or the bits of a float, which PTX writes as 0f3F800000."""
    return int(text[2:], 16) if text[:2].lower() in ("0f", "0d") else int(text.rstrip("U"), 0)


class Function(NamedTuple):
    parameters: list[Variable]  # its results come first
    most_threads: int
    body: str


class Module:
    def __init__(self, text):
        text, self.functions, between = _IGNORED.sub("", text), {}, []
        position = 0
        while head := _HEAD.search(text, position):
            between += text[position : head.start()].split(";")
            position = head.end()
            if head["end"] == "{":
                end = _closing_brace(text, position)
                self.functions[head["name"]] = _function(head, text[position:end])
                position = end + 1
        between += text[position:].split(";")
        self.shared = [Variable.declared_by(each) for each in between if ".shared" in each]

        self.memory, self.offsets = bytearray(), {}  # of the global and constant variables
        for variable in (Variable.declared_by(each) for each in between if re.search(r"\.(global|const)\b", each)):
            self.memory += bytes(-len(self.memory) % variable.alignment)
            self.offsets[variable.name] = len(self.memory)
            self.memory += variable.content.ljust(variable.size, b"\0")

    def reached_from(self, name):
        """That function, and all that it calls."""
        names = [name]
        for caller in names:
            called = re.findall(r"\bcall(?:\.uni)?\s*(?:\([^)]*\)\s*,)?\s*([\w$]+)", self.functions[caller].body)
            names += [each for each in dict.fromkeys(called) if each in self.functions and each not in names]
        return {each: self.functions[each] for each in names}


def _function(head, body):
    declarations = f"{head['results'] or ''},{head['parameters'] or ''}".split(",")
    bound = re.search(r"\.maxntid (\d+)", head["directives"])
    parameters = [Variable.declared_by(each) for each in declarations if each.strip()]
    return Function(parameters, int(bound[1]) if bound else 1024, body)


def _closing_brace(text, start):
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise ValueError("a function of the PTX has no end")
