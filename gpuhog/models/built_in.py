"""The built-in models. docs/models.md has their cards."""

import os
from pathlib import Path

from gpuhog.io.addresses import without_secrets

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.safetensors"))}


def find(source: str | os.PathLike[str]) -> Path:
    """The file of a built-in model, given its name, or else the file named."""
    if isinstance(source, str) and source in BUILT_IN:
        return BUILT_IN[source]
    if not Path(source).is_file():
        names = ", ".join(BUILT_IN)
        raise FileNotFoundError(
            f"{without_secrets(os.fspath(source))} is neither a model file "
            f"nor a built-in model ({names}, or dlib for dlib's)"
        )
    return Path(source)
