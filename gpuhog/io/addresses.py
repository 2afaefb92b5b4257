"""Network addresses, which may hold a camera's secrets in their login, their path or their query."""

import os
import re
from itertools import takewhile

# The start of a name, up to what marks it as an address. The scheme may have been forgotten.
_START = re.compile(
    r"""
    [^:]*+ (?<=\w\w) : (?=/)                      # a scheme, also after pathlib has dropped one of its slashes
    | [^:/]++ : (?!/) [^@]*+ @ [^/]*              # user:password@host
    | \d+ (\.\d+){3} (?=[/?])                     # 192.0.2.7/
    | [\w.-]++ : \d+ (?=[/?])                     # host:554/
    | [\w.-]+ \. (com|io|lan|local|net|org) (?=/) # camera.local/
    | [\w-]++ \. [\w.-]++ (?=[/?].*=)             # camera.example/video?token=
    """,
    re.VERBOSE,
)
_PARTS = re.compile(r"(?P<scheme>[a-z][a-z0-9]+://)(?P<authority>[^/?#]*)(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)
_USUAL_STEP = re.compile(
    r"(cam|camera|ch|channel|channels|live|main|media|sub|stream|streaming|video|)\d{0,3}(\.(m3u8|mjpe?g|sdp))?",
    re.IGNORECASE,
)
"""The steps of a path that tell a recorder's channels apart. Any other step could be a password or a token."""


def is_address(name: str) -> bool:
    """Whether it looks like one, and is no path: a folder may well be called after a camera's host."""
    start = _START.match(name.strip().replace("\\", "/"))  # on Windows, pathlib turns the slashes round
    if start is None or os.path.lexists(name):
        return False
    return "://" in name or not os.path.lexists(start[0])


def without_secrets(name: str) -> str:
    """Of an address, only the scheme, the host and the usual steps of the path. A file's name stays as it is."""
    if not is_address(name):
        return name
    if not (parts := _PARTS.fullmatch(name.strip())):
        return "(an address)"
    scheme, host = parts["scheme"].lower(), parts["authority"].rpartition("@")[2]
    # After a "/" or "?", an "@" may end a password or lie within a token, so no part is sure to be the host.
    if "@" in parts["rest"] or not _HOST.fullmatch(host):
        return f"{scheme}..."
    steps = parts["rest"].partition("?")[0].split("/")
    usual = list(takewhile(_USUAL_STEP.fullmatch, steps))
    return scheme + host + "/".join(usual) + ("" if usual == steps else "/...")
