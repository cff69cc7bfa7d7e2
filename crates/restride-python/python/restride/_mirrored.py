"""Arrays with a copy on the host and a copy on a device."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, fields
from types import EllipsisType
from typing import Any, TypeAlias, final

import numpy as np

from . import _dtypes, _native
from ._array import Array, as_shape
from ._types import ArrayLike, DeviceLike, StreamLike

Window: TypeAlias = EllipsisType | int | slice | tuple[EllipsisType | int | slice, ...]
"""Integers and slices with a step of 1, as `numpy.s_` writes them."""


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """What a `Mirrored` array has moved between its sides.

    uploads, uploaded_bytes: the copies to the device, and their bytes.
    downloads, downloaded_bytes: the copies to the host, and their bytes.
    prefetches: the migrations of managed memory.

    >>> field = restride.Mirrored(numpy.zeros(100, "float32"))
    >>> _ = field.read_on_device()
    >>> field.traffic().uploaded_bytes
    400
    """

    uploads: int
    uploaded_bytes: int
    downloads: int
    downloaded_bytes: int
    prefetches: int


@final
class Mirrored:
    """Adopts a contiguous array as the host's side of one that a device also has.

    An access says which window it wants and what it will do there, and only stale elements move.
    It gives an `Array`, which is good until the next access unless both only read. Use the adopted
    array only through accesses. `device=None` is the current GPU or, with no GPU, the host.

    >>> field = restride.Mirrored(numpy.zeros((2, 3), "int32"))
    >>> field.update_on_device(numpy.s_[:, 1:])[...] = 7
    >>> field.read_on_host(0).numpy().tolist()
    [0, 7, 7]
    """

    def __init__(self, array: ArrayLike, device: DeviceLike = None) -> None:
        adopted = Array(array)
        if not isinstance(dtype := adopted.dtype, str) and _dtypes.may_hide_fields(array, dtype):
            raise ValueError(
                f"whole records are mirrored, but {dtype} has gaps that may hold other fields"
            )
        self._raw = _native.RawMirrored(adopted, device)
        self._shape, self._dtype = adopted.shape, adopted.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of positions along each axis."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """The type of its elements, as for `Array`."""
        return self._dtype

    @property
    def device(self) -> int | None:
        """The number of its GPU, or None if its device is the host."""
        return self._raw.device

    def read_on_host(self, window: Window = ...) -> Array:
        """Wait for the array's work, download what is stale, and give a read-only window."""
        return self._access(False, "read", window, None)

    def update_on_host(self, window: Window = ...) -> Array:
        """As `read_on_host`, but the window may be written, so it goes stale on the device."""
        return self._access(False, "update", window, None)

    def overwrite_on_host(self, window: Window = ...) -> Array:
        """As `update_on_host` with no download. What is not written has unspecified values."""
        return self._access(False, "overwrite", window, None)

    def replace_on_host(self, shape: int | Sequence[int]) -> Array:
        """Overwrite it all, at a new shape of the same rank. No earlier access may be alive."""
        return self._replace(False, shape, None)

    def read_on_device(self, window: Window = ..., *, stream: StreamLike = None) -> Array:
        """Queue uploads of what is stale, and give a read-only window for work on `stream`."""
        return self._access(True, "read", window, stream)

    def update_on_device(self, window: Window = ..., *, stream: StreamLike = None) -> Array:
        """As `read_on_device`, but the window may be written, so it goes stale on the host."""
        return self._access(True, "update", window, stream)

    def overwrite_on_device(self, window: Window = ..., *, stream: StreamLike = None) -> Array:
        """As `update_on_device` with no upload. What is not written has unspecified values."""
        return self._access(True, "overwrite", window, stream)

    def replace_on_device(self, shape: int | Sequence[int], *, stream: StreamLike = None) -> Array:
        """Overwrite it all, at a new shape of the same rank. No earlier access may be alive."""
        return self._replace(True, shape, stream)

    def set_device_order(self, order: Sequence[int]) -> None:
        """Lay out the device's side with its axes in `order`, from the slowest to the fastest."""
        if len(order) != len(self.shape) or sorted(order) != list(range(len(order))):
            raise ValueError(f"{order} does not name each of {len(self.shape)} axes exactly once")
        self._raw.release_device(order)

    def release_device(self) -> None:
        """Free the device's side, after saving what only it has. No access may be alive."""
        self._raw.release_device(None)

    def wait(self) -> None:
        """Wait for all work on the array, which ends every access."""
        self._raw.wait()

    def traffic(self) -> Traffic:
        """Count all that has been moved so far."""
        counts = zip(fields(Traffic), self._raw.traffic(), strict=True)
        return Traffic(**{field.name: count for field, count in counts})

    def __repr__(self) -> str:
        device = "the host" if self.device is None else f"GPU {self.device}"
        return f"<restride.Mirrored {self.shape} of {self.dtype} on {device}>"

    def _replace(self, is_on_device: bool, shape: int | Sequence[int], stream: StreamLike) -> Array:
        if len(given := as_shape(shape)) != len(self.shape):
            raise ValueError(f"shape {given} has another rank than shape {self.shape}")
        lens = tuple(map(operator.index, given))
        self._raw.resize(is_on_device, lens, stream)
        self._shape = lens
        return self._access(is_on_device, "overwrite", ..., stream)

    def _access(self, is_on_device: bool, mode: str, window: Window, stream: StreamLike) -> Array:
        parts = _one_for_each_axis(window, len(self.shape))
        ranges = [_range(part, length) for part, length in zip(parts, self.shape, strict=True)]
        array = Array(self._raw.access(is_on_device, mode, ranges, stream))
        kept = tuple(slice(None) if isinstance(part, slice) else 0 for part in parts)
        return array[kept] if 0 in kept else array


def _one_for_each_axis(window: Window, rank: int) -> list[Any]:
    parts = list(window) if isinstance(window, tuple) else [window]
    ellipses = [at for at, part in enumerate(parts) if part is ...]
    missing = rank - (len(parts) - len(ellipses))
    if missing < 0 or len(ellipses) > 1:
        raise IndexError(f"the window {window} does not fit an array of {rank} axes")
    at = ellipses[0] if ellipses else len(parts)
    return parts[:at] + [slice(None)] * missing + parts[at + 1 :]


def _range(part: Any, length: int) -> tuple[int, int]:
    if isinstance(part, slice):
        start, stop, step = part.indices(length)
        if step != 1:
            raise IndexError(f"a window's slices have a step of 1, not {step}")
        return start, max(start, stop)
    position = operator.index(part)
    if not -length <= position < length:
        raise IndexError(f"index {position} is outside an axis of {length} positions")
    return position % length, position % length + 1
