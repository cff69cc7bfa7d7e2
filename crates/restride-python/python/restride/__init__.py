"""Copies arrays of any layout between host and GPU memory at the speed of a dense copy.

>>> import numpy, restride
>>> matrix, out = numpy.arange(6).reshape(2, 3), numpy.empty((3, 2), int)
>>> restride.copy(out, matrix.T)
>>> out.tolist()
[[0, 3], [1, 4], [2, 5]]
"""

import typing as _typing

from . import _native, _process
from ._array import Array, empty, view
from ._explanation import Explanation
from ._files import Checkpoint, FileArray, load
from ._files import open as open
from ._joining import concatenate, stack
from ._mirrored import Mirrored, Traffic
from ._moving import to
from ._native import (
    Event,
    Layout,
    Pin,
    Plan,
    View,
    compiler_version,
    configuration,
    configure,
    copy,
    copy_async,
    copy_many,
    copy_many_async,
    explain,
    gpu_count,
    indexed,
    pin,
    plan,
    typed,
)
from ._pools import PoolStatistics, pool_statistics, set_pool_cap, trim_pool
from ._saving import save, save_async

__version__: str = _native.__version__
# `open` is left out, or `from restride import *` would replace Python's own.
__all__ = [
    "Array",
    "Checkpoint",
    "Event",
    "Explanation",
    "FileArray",
    "Layout",
    "Mirrored",
    "Pin",
    "Plan",
    "PoolStatistics",
    "Traffic",
    "View",
    "compiler_version",
    "concatenate",
    "configuration",
    "configure",
    "copy",
    "copy_async",
    "copy_many",
    "copy_many_async",
    "empty",
    "explain",
    "gpu_count",
    "indexed",
    "load",
    "pin",
    "plan",
    "pool_statistics",
    "save",
    "save_async",
    "set_pool_cap",
    "stack",
    "to",
    "trim_pool",
    "typed",
    "view",
]

# Reprs and pickles then name the package, and none of its private modules.
for _name in [*__all__, "open"]:
    if globals()[_name].__module__ != __name__:
        globals()[_name].__module__ = __name__
del _name

_process.attach()

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a subpackage, and with `restride.torch` PyTorch, only when a program names it."""
        if name in ("distributed", "torch"):
            return __import__(f"restride.{name}", fromlist=["__all__"])
        raise AttributeError(f"module 'restride' has no attribute {name!r}")
