"""Switches the native kernel for `aten::copy_` on and off."""

import operator
import sys
import threading
import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .. import _native

OLDEST = (2, 7)

_lock = threading.Lock()
_is_registered = False


@dataclass(frozen=True)
class _Setting:
    is_on: bool
    min_bytes: int | None = None


_setting = _Setting(is_on=False)


class _Switch(AbstractContextManager[None]):
    """Applies a setting at once. As a context manager, it then puts the one before back."""

    def __init__(self, setting: _Setting) -> None:
        self._before = _apply(setting)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _apply(self._before)

    def __repr__(self) -> str:
        return f"<restride.torch is {'enabled' if _setting.is_on else 'disabled'}>"


def _apply(setting: _Setting) -> _Setting:
    global _setting
    before, _setting = _setting, setting
    _native.set_torch_hook(setting.is_on, setting.min_bytes)
    return before


def is_supported() -> bool:
    import torch

    major, minor = str(torch.__version__).split(".")[:2]
    return (int(major), int(minor)) >= OLDEST


def _register() -> None:
    """Add the kernel, for good: PyTorch cannot remove one while other threads may be calling it."""
    import torch

    global _is_registered
    if not is_supported():
        raise RuntimeError(
            f"restride.torch needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, "
            f"but this is {torch.__version__}"
        )
    if _is_registered:
        return
    with _lock:
        if _is_registered:
            return
        keys = torch._C.DispatchKey.__members__
        # A build for ROCm calls its GPUs CUDA too, but has no version of it.
        for key in ["CPU", "CUDA"] if torch.version.cuda else ["CPU"]:
            if torch._C._dispatch_has_kernel_for_dispatch_key("aten::copy_", key):
                message = f"another library has replaced PyTorch's {key} copies, and keeps them"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            else:
                _native.add_torch_hook(key, int(keys[key]), int(keys["CompositeExplicitAutograd"]))
        _is_registered = True


def unregister() -> None:
    """Leave PyTorch as it was, for a benchmark. No other thread may be using PyTorch."""
    global _is_registered
    disable()
    _native.remove_torch_hooks()
    _is_registered = False


def enable(*, min_bytes: int | None = None) -> AbstractContextManager[None]:
    """From now on, run PyTorch's own copies in restride wherever that is faster, on every thread.

    That covers `.to`, `.cuda`, `.cpu`, `copy_`, `.contiguous`, `clone`, `load_state_dict` and slice
    assignment. `min_bytes` replaces the measured thresholds: restride is then offered every copy
    that writes at least so many bytes, faster or not. In a `with` statement, the earlier setting
    comes back at the end of the block.

    >>> with restride.torch.enable(min_bytes=0):
    ...     torch.arange(4).reshape(2, 2).T.contiguous().tolist()
    [[0, 2], [1, 3]]
    """
    if min_bytes is not None:
        if isinstance(min_bytes, bool) or not hasattr(min_bytes, "__index__"):
            raise TypeError(f"min_bytes must be an integer or None, not {type(min_bytes).__name__}")
        if (min_bytes := operator.index(min_bytes)) < 0:
            raise ValueError(f"min_bytes must not be negative, but is {min_bytes}")
        min_bytes = min(min_bytes, sys.maxsize)
    _register()
    return _Switch(_Setting(is_on=True, min_bytes=min_bytes))


def disable() -> AbstractContextManager[None]:
    """From now on, leave all copies to PyTorch; or, in a `with` statement, until the block ends.

    >>> with restride.torch.disable():
    ...     torch.ones(2).clone().tolist()
    [1.0, 1.0]
    """
    return _Switch(_Setting(is_on=False))
