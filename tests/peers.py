"""Where OpenCV and dlib are an exact measure."""

import platform

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
"""Their builds for other processors round otherwise, and gpuhog does not follow them. So there the reference stands
in where the last bits count, and test_x86_answers.py holds that to their numbers on x86."""
