"""Image files. `files.py` opens them, and gives each to the reader for its format."""

from gpuhog.io.images.files import (
    ImageFile,
    find,
    has_suffix,
    in_a_plain_mode,
    open_image,
    read,
    read_declined,
    read_reduced_jpeg,
    upright_size,
    write,
)
