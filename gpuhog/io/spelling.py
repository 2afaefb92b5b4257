"""How a path is written in records, notes and indexes, so that every system can read it."""

import os

_VERBATIM = "\\\\?\\"
"""Windows's prefix for a path of any length, which takes only backslashes."""


def with_slashes(windows_path: str) -> str:
    return windows_path if windows_path.startswith(_VERBATIM) else windows_path.replace("\\", "/")


def portable(path: str) -> str:
    """A path of this system, with "/" between its parts."""
    return path if os.sep == "/" else with_slashes(path)


def from_any_system(path: str) -> str:
    """The `portable` form of a stored path, which may have Windows's backslashes.

    Elsewhere a backslash can be a letter of a name. So it stays there, unless only the other reading leads to a file.
    """
    if "\\" not in path or os.sep == "\\":
        return portable(path)
    other = with_slashes(path)
    return other if os.path.lexists(other) and not os.path.lexists(path) else path
