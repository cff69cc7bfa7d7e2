"""What the package must know of its interpreter, and hear from it."""

import atexit
import os
import sys

from . import _native


def attach() -> None:
    """Call this once, on import."""
    # PyTorch's and CuPy's wheels put NVRTC among this interpreter's packages.
    _native.add_package_folders([folder for folder in sys.path if isinstance(folder, str)])
    atexit.register(_native.finish_copies)
    os.register_at_fork(after_in_child=_native.forget_parent)
