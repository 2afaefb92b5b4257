"""Mapping a file into memory without keeping others from replacing it."""

import os
import sys
from pathlib import Path

import numpy as np


def mapped_bytes(path: Path) -> np.ndarray:
    """They stay as they are if `atomic.writing` replaces the file meanwhile."""
    with open(path, "rb", opener=_open_movable) as file:
        return np.memmap(file, mode="r").view(np.ndarray)


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.argtypes, _create_file.restype = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE], HANDLE
    _GENERIC_READ, _SHARE_READ_AND_DELETE, _OPEN_EXISTING, _INVALID_HANDLE = 0x80000000, 5, 3, HANDLE(-1).value

    def _open_movable(path: str, flags: int) -> int:
        """Python's own `open` forbids renaming the file, and has no option for that."""
        handle = _create_file(os.fspath(path), _GENERIC_READ, _SHARE_READ_AND_DELETE, None, _OPEN_EXISTING, 0, None)
        if handle == _INVALID_HANDLE:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), os.fspath(path), code)
        return msvcrt.open_osfhandle(handle, flags)

else:
    _open_movable = os.open
