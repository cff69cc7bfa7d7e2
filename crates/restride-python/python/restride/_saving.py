"""`save` and `save_async`, which write arrays to files."""

import atexit
import functools
import operator
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native, _results
from ._array import Array, empty
from ._files import FileArray, PathLike, converted, copy_in_batches, in_native_order
from ._native import Event
from ._results import Kind
from ._types import ArrayLike, DTypeLike

_FORMATS = {".npy": "npy", ".raw": "raw", ".bin": "raw"}
_POLL_SECONDS = 0.005

# The latest `save_async` to each checkpoint or file that may still be writing.
_PENDING: dict[str, Event] = {}
os.register_at_fork(after_in_child=_PENDING.clear)
# The pool unpins what lies idle for some seconds, and pinning takes far longer than a download.
# So the latest snapshot keeps its pinned memory until the next one is about to take it.
_LATEST_SNAPSHOT: list[Array] = []


@dataclass(slots=True)
class _Source:
    name: str
    array: Any
    shape: tuple[int, ...]
    # What it is saved as.
    kind: Kind
    gpu: int | None
    skips: bool


def save(
    arrays: Mapping[str, ArrayLike] | ArrayLike,
    path: PathLike,
    *,
    metadata: Mapping[str, str] | None = None,
    dtype: DTypeLike = None,
    max_shard_bytes: int | None = None,
    flush: bool = False,
) -> None:
    """Write a mapping of arrays as a safetensors checkpoint, or one array as .npy or raw binary.

    The arrays may have any layout and be on any device, and no copy of their size is made. The
    output appears whole or not at all. In a checkpoint, `dtype` applies only to floats of 16 bits
    or more. With `max_shard_bytes` it is split into shards with an index, in the folder `path` or
    beside the file `path`.

    With `flush`, the call returns when the disk has the output. It always does if it replaces one.

    >>> import os, tempfile
    >>> weights = {"a": numpy.ones((4, 8)).T, "b": numpy.ones(100)[::4]}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     restride.save(weights, folder, dtype="float16", max_shard_bytes=100)
    ...     print(*sorted(os.listdir(folder)), sep="\\n")
    model-00001-of-00002.safetensors
    model-00002-of-00002.safetensors
    model.safetensors.index.json
    """
    sources, name = _sources(arrays, dtype), os.fsdecode(path)
    create = _checked(arrays, sources, name, metadata, max_shard_bytes)
    _wait_for_earlier(name)
    with _discarding(create()) as output:
        pairs = zip(output.arrays(), sources, strict=True)
        copy_in_batches((dst, source.array, dst.nbytes) for dst, source in pairs)
        output.commit(flush)


def save_async(
    arrays: Mapping[str, ArrayLike] | ArrayLike,
    path: PathLike,
    *,
    metadata: Mapping[str, str] | None = None,
    dtype: DTypeLike = None,
    max_shard_bytes: int | None = None,
    flush: bool = False,
) -> Event:
    """Take a snapshot of the arrays, and `save` it on a thread. They may change once this returns.

    The snapshot of a GPU's arrays is in the pool of pinned memory, and is kept for the next call
    until `trim_pool`. An array in a file has no snapshot, and is read later. The `Event` ends when
    the output has appeared, and its `wait` raises any error. The interpreter waits for it at exit.

    >>> import tempfile
    >>> weight = numpy.ones(2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     saved = restride.save_async({"weight": weight}, folder)
    ...     weight += 1
    ...     saved.wait()
    ...     restride.load(folder)
    {'weight': array([1., 1.])}
    """
    sources, name = _sources(arrays, dtype), os.fsdecode(path)
    create = _checked(arrays, sources, name, metadata, max_shard_bytes)
    _wait_for_earlier(name)
    release_snapshot()
    snapshots = [_room_for(source) for source in sources]
    for snapshot, source in zip(snapshots, sources, strict=True):
        if source.skips:
            _results.clear(snapshot, snapshot.nbytes)
    pairs = zip(snapshots, (source.array for source in sources), strict=True)
    taken = _native.copy_many_async([(to, of) for to, of in pairs if to is not of], cast=True)
    # The files are made while the snapshot is on its way.
    with _discarding(create()) as output:
        taken.wait()
        event = output.commit_after(list(zip(output.arrays(), snapshots, strict=True)), flush)
    _PENDING[_identity(name)] = event
    _finish_at_exit(os.getpid())
    return event


def release_snapshot() -> None:
    """Give the pinned memory of the latest snapshot back to its pool, once it has been written."""
    _LATEST_SNAPSHOT.clear()


@functools.cache
def _finish_at_exit(_process: int) -> None:
    """Nobody may ever wait for an event, and a lost checkpoint must not go unmentioned."""
    atexit.unregister(_native.finish_saves)
    atexit.register(_native.finish_saves)
    # A child of `multiprocessing` leaves without running the functions of `atexit`.
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        util.Finalize(None, _native.finish_saves, exitpriority=0)


def _room_for(source: _Source) -> Array | FileArray:
    """Allocate for the snapshot of a source. One that is in a file needs none."""
    if isinstance(source.array, FileArray):
        return source.array
    if source.gpu is not None:
        # Past the pool's cap, pageable memory is only slower.
        with suppress(MemoryError):
            _LATEST_SNAPSHOT.append(
                room := empty(source.shape, source.kind.dtype, "pinned", source.gpu)
            )
            return room
    return empty(source.shape, source.kind.dtype, "pageable")


def _sources(arrays: Any, dtype: DTypeLike) -> list[_Source]:
    asked = _results.asked_kind(dtype)
    is_checkpoint = isinstance(arrays, Mapping)
    sources = []
    for name, array in arrays.items() if is_checkpoint else [("", arrays)]:
        if not isinstance(name, str):
            raise TypeError(f"the names of arrays must be str, and {name!r} is not")
        try:
            pieces = _native.Pieces([array], 0, True)
        except (TypeError, ValueError) as error:
            label = f"arrays[{name!r}]" if is_checkpoint else "arrays"
            raise type(error)(str(error).replace("arrays[0]", label, 1)) from None
        kind = converted(_results.kind_of(pieces.dtypes[0]), asked, is_checkpoint)
        kind = in_native_order(kind) if is_checkpoint else kind
        sources.append(_Source(name, array, pieces.shape[1:], kind, pieces.gpu, pieces.skips))
    return sources


def _checked(
    arrays: Any, sources: list[_Source], path: str, metadata: Any, max_shard_bytes: Any
) -> Callable[[], _native.RawOutput]:
    """Check the arguments, and give the function that makes the files."""
    suffix = os.path.splitext(path)[1].lower()
    if not isinstance(arrays, Mapping):
        if suffix not in _FORMATS:
            raise ValueError(
                f"one array is saved as .npy, .raw or .bin, and not as {path}; for a checkpoint, "
                "give a mapping of names to arrays"
            )
        if metadata is not None or max_shard_bytes is not None:
            raise ValueError("only a checkpoint has metadata and shards; give a mapping of arrays")
        format = _FORMATS[suffix]
    elif suffix in (*_FORMATS, ".npz", ".pt", ".pth"):
        raise ValueError(f"a mapping is saved as safetensors, which {path} is not the name for")
    else:
        format = "safetensors"
    if max_shard_bytes is not None:
        if operator.index(max_shard_bytes) < 1:
            raise ValueError(f"max_shard_bytes must be at least 1, not {max_shard_bytes}")
        if not path.endswith((".safetensors", ".index.json")):
            path = os.path.join(path, "")
    entries = [(source.name, _spelt(source.kind), source.shape) for source in sources]
    text = _checked_metadata(metadata)
    return lambda: _native.RawOutput(path, format, entries, text, max_shard_bytes)


@contextmanager
def _discarding(output: _native.RawOutput) -> Iterator[_native.RawOutput]:
    """Delete the files again, unless the block commits them."""
    try:
        yield output
    finally:
        output.discard()


def _checked_metadata(metadata: Any) -> dict[str, str]:
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
    for key, value in (metadata or {}).items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"metadata must map str to str, and not {key!r} to {value!r}")
    return dict(metadata or {})


def _spelt(kind: Kind) -> str:
    """Name a dtype as files do."""
    dtype = kind.dtype
    if isinstance(dtype, str) or dtype.isbuiltin == 2:
        return kind.name
    descr: object = np.lib.format.dtype_to_descr(dtype)
    return descr if isinstance(descr, str) else repr(descr)


def _identity(path: str) -> str:
    """Give the same text for a checkpoint's folder, its file and its index."""
    whole = os.path.realpath(path).removesuffix(".index.json")
    return whole.removesuffix(os.sep + "model.safetensors")


def _wait_for_earlier(path: str) -> None:
    """Keep an earlier `save_async` to the same place from overtaking. Its event keeps its error."""
    earlier = _PENDING.get(_identity(path))
    while earlier is not None and not earlier.done():
        time.sleep(_POLL_SECONDS)
    for key, event in list(_PENDING.items()):
        if event.done():
            _PENDING.pop(key, None)
