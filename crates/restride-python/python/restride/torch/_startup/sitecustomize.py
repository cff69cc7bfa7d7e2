"""Python runs this at the start of a program that `python -m restride.torch` has launched, and of
every Python process below it. It enables restride if and when the process imports PyTorch.

Importing either any sooner would slow down the processes that need neither, and would come before a
script's own changes to variables such as OMP_NUM_THREADS.
"""

from __future__ import annotations

import os
import sys


def _enable(_torch: object) -> None:
    min_bytes = os.environ.get("_RESTRIDE_TORCH_MIN_BYTES")
    first_process = os.environ.get("_RESTRIDE_TORCH_REPORT")
    try:
        from restride.torch import _statistics, enable

        enable(min_bytes=int(min_bytes) if min_bytes else None)
        if first_process:
            _statistics.report_at_exit(int(first_process))
    except Exception as error:
        # This may be another interpreter, with no restride or an old PyTorch. Its program is sound.
        sys.stderr.write(f"restride.torch is off in process {os.getpid()}: {error}\n")


def _start() -> None:
    from restride_imports import when_imported  # type: ignore[import-not-found]

    when_imported("torch", _enable)

    # This module hides any of the same name that the system or the user has, which must still run.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _start()
