"""Video files, cameras and streams."""

from gpuhog.io.video.files import (
    HOW_TO_NAME,
    Video,
    VideoFrame,
    best_stream,
    has_suffix,
    open_container,
    opened,
    read_frames,
    require,
    writing_like,
)
