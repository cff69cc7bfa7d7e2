"""`open` and `load`, which read arrays from files."""

import importlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, SupportsIndex, TypeAlias, final

import numpy as np

from . import _native, _results
from ._array import as_shape
from ._results import Family, Kind
from ._slicing import Sliceable
from ._types import DeviceLike, DTypeLike

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# A batch cannot be interrupted, so Ctrl-C is heard after each this many bytes.
_BATCH_BYTES = 4 << 30
# Smaller floats mean nothing without their scales, which are other tensors.
_FLOATS = ("float16", "bfloat16", "float32", "float64")


@final
class FileArray(_native.RawFileArray, Sliceable):
    """An array in a file, from `open`. It is read when it is the source of a copy, and only then.

    It slices, transposes and reshapes as an `Array` does, and keeps its file open. `numpy.asarray`
    reads it into a new array.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     numpy.save(f"{folder}/grid.npy", numpy.arange(6, dtype="int16").reshape(2, 3))
    ...     columns = restride.open(f"{folder}/grid.npy")[:, 1:].T
    >>> columns
    <restride.FileArray (2, 2) of int16 in .../grid.npy>
    >>> numpy.asarray(columns).tolist()
    [[1, 4], [2, 5]]
    """

    __slots__ = ("__weakref__",)

    def __repr__(self) -> str:
        return f"<restride.FileArray {self.shape} of {self.dtype} in {self.path}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("an array in a file cannot be used without a copy")
        values = _results.on_host("numpy", self.shape, _results.kind_of(self._dtype))
        _native.copy(values, self)
        return np.asarray(values, dtype)


@final
class Checkpoint(Mapping[str, FileArray]):
    """A read-only mapping of names to the arrays of a checkpoint, in the order of its files.

    Only `open` makes one. A file is closed when the checkpoint and all arrays from it are gone. The
    end of a `with` block lets go of the checkpoint's share.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     restride.save({"bias": numpy.ones(3)}, folder, metadata={"step": "7"})
    ...     with restride.open(folder) as checkpoint:
    ...         list(checkpoint), checkpoint["bias"].shape, checkpoint.metadata["step"]
    (['bias'], (3,), '7')
    """

    __slots__ = ("_arrays", "_metadata", "_path")

    def __init__(self, path: str, arrays: dict[str, FileArray], metadata: dict[str, str]) -> None:
        self._arrays: dict[str, FileArray] | None = arrays
        self._path, self._metadata = path, metadata

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that was saved with it. Where shards disagree, the first counts."""
        return MappingProxyType(self._metadata)

    def __getitem__(self, name: str) -> FileArray:
        return self._open()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._open())

    def __len__(self) -> int:
        return len(self._open())

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        self._arrays = None

    def __repr__(self) -> str:
        state = "closed" if self._arrays is None else f"{len(self._arrays)} arrays"
        return f"<restride.Checkpoint {self._path}, {state}>"

    def _open(self) -> dict[str, FileArray]:
        if self._arrays is None:
            raise ValueError(f"the checkpoint {self._path} was closed by the end of its with block")
        return self._arrays


def open(
    path: PathLike,
    dtype: DTypeLike = None,
    shape: SupportsIndex | Sequence[SupportsIndex] | None = None,
    *,
    order: Literal["C", "F"] = "C",
    offset: int = 0,
) -> Any:
    """Read the headers of a checkpoint, for a `Checkpoint`, or of a .npy file, for a `FileArray`.

    A checkpoint is a .safetensors file, or the index or the folder of one with shards. With a
    `dtype`, the file is raw binary instead: an array of `shape` and `order` that starts at byte
    `offset`. Without a `shape`, that has one axis and ends where the file does.

    >>> import tempfile
    >>> rank = numpy.empty((2, 2), "float16")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     restride.save({"weight": numpy.arange(8.0).reshape(2, 4)}, folder)
    ...     restride.copy(rank, restride.open(folder)["weight"][:, 2:].T, cast=True)
    >>> rank.tolist()
    [[2.0, 6.0], [3.0, 7.0]]
    """
    name = os.fsdecode(path)
    if dtype is not None:
        if offset == 0 and name.lower().endswith((".npy", ".safetensors")):
            raise ValueError(
                f"a dtype would read the header of {name} as raw numbers; to convert its arrays, "
                "give the dtype to load(), or copy them with cast=True"
            )
        return _open_raw(name, dtype, shape, order, offset)
    if shape is not None or order != "C" or offset != 0:
        raise TypeError("shape, order and offset describe raw binary, which needs a dtype too")
    arrays, metadata = _native.open_file(name)
    if metadata is None:
        return FileArray(arrays[0][1])
    return Checkpoint(name, {key: FileArray(array) for key, array in arrays}, metadata)


def _open_raw(path: str, dtype: DTypeLike, shape: Any, order: str, offset: int) -> FileArray:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    if shape is None:
        kind, size = _results.kind_of(dtype), max(os.path.getsize(path) - offset, 0)
        if not kind.size or size % kind.size:
            raise ValueError(
                f"cannot read {path}: its {size} bytes from byte {offset} on are not a whole "
                f"number of {kind.dtype}; give a shape"
            )
        shape = size // kind.size
    return FileArray(_native.open_raw(path, dtype, as_shape(shape), order == "F", offset))


def load(
    path: PathLike,
    device: DeviceLike = "cpu",
    dtype: DTypeLike = None,
    *,
    framework: Literal["numpy", "torch"] | None = None,
) -> Any:
    """Read a whole checkpoint into a dict of new arrays on `device`, or a .npy file into one.

    The arrays are C-contiguous, and are tensors with `framework="torch"`. Otherwise they are as
    from `to`: NumPy's on the host, and CuPy's or `Array`s on a GPU. In a checkpoint, `dtype`
    applies only to floats of 16 bits or more.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     restride.save({"steps": numpy.arange(2), "weight": numpy.ones(2)}, folder)
    ...     restride.load(folder, dtype="float16")
    {'steps': array([0, 1]), 'weight': array([1., 1.], dtype=float16)}
    """
    if framework not in (None, "numpy", "torch"):
        raise ValueError(f"framework must be 'numpy', 'torch' or None, not {framework!r}")
    family: Family = "torch" if framework == "torch" else "numpy"
    if family == "torch":
        importlib.import_module("torch")
    gpu = _native.gpu_named(device)
    if framework == "numpy" and gpu is not None:
        raise ValueError(f"NumPy has no arrays on {device!r}; leave the framework out")
    asked, opened = _results.asked_kind(dtype), open(path)

    def allocate(array: FileArray, is_in_checkpoint: bool) -> Any:
        kind = converted(_results.kind_of(array._dtype), asked, is_in_checkpoint)
        if gpu is not None:
            return _results.on_gpu(family, array.shape, in_native_order(kind), gpu)
        kind = in_native_order(kind) if family == "torch" else kind
        return _results.on_host(family, array.shape, kind)

    if isinstance(opened, FileArray):
        _native.copy(result := allocate(opened, False), opened, cast=True)
        return result
    results = {name: allocate(array, True) for name, array in opened.items()}
    copy_in_batches((results[name], array, array.nbytes) for name, array in opened.items())
    return results


def converted(own: Kind, asked: Kind | None, is_in_checkpoint: bool) -> Kind:
    """Apply a `dtype` argument to an array that holds `own`."""
    return asked if asked and (own.name in _FLOATS or not is_in_checkpoint) else own


def in_native_order(kind: Kind) -> Kind:
    """Give the same dtype in the machine's byte order."""
    if isinstance(kind.dtype, str) or kind.dtype.isnative:
        return kind
    return _results.kind_of(kind.dtype.newbyteorder("="))


def copy_in_batches(copies: Iterable[tuple[Any, Any, int]]) -> None:
    """Run each copy, which is a destination, a source and its size. Dtypes may differ."""
    pairs, total = [], 0
    for dst, src, nbytes in copies:
        pairs.append((dst, src))
        if (total := total + nbytes) >= _BATCH_BYTES:
            _native.copy_many(pairs, cast=True)
            pairs, total = [], 0
    _native.copy_many(pairs, cast=True)
