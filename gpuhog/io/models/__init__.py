"""The files of models: gpuhog's own, OpenCV's and dlib's."""
