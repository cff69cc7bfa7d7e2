"""The cases of `peers.py`, and the memory that they run in."""

import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import restride

MEMORIES = {"h": "pageable", "p": "pinned", "d": "device"}
_DTYPES = {f"{kind}{8 * size}": f"{kind}{size}" for kind in "uif" for size in (1, 2, 4, 8)}
del _DTYPES["f8"]
_DTYPES |= {"c64": "c8", "c128": "c16"}
_DTYPES |= {np.dtype(code).name: code for code in _DTYPES.values()}
_DTYPES |= {"bf16": "u2", "bfloat16": "u2", "bool": "u1"}
_KEYS = {"name", "job", "dtype", "shape", "slices", "perm", "take", "routes"}
_SEED = 1
_CLEARED = 0xFF
# Without this bit no float is a NaN, whose bits a peer that computes need not keep.
_FINITE = 0xBF


@dataclass(frozen=True)
class Case:
    """Packs `base[region].transpose(perm)` for each region, or else the rows `base[index]`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    routes: list[str]
    regions: list[tuple[Any, ...]]
    perm: tuple[int, ...] | None = None
    take: int | None = None

    @property
    def base_bytes(self) -> int:
        """The size of the array that it reads from."""
        return math.prod(self.shape) * self.dtype.itemsize

    def index(self) -> np.ndarray[Any, Any] | None:
        """Choose the rows of a gather."""
        if self.take is None:
            return None
        return np.random.default_rng(_SEED).choice(self.shape[0], self.take, replace=False)

    def views(self, base: Any) -> list[Any]:
        """Slice and permute an array of any framework."""
        views = [base[region] for region in self.regions]
        if self.perm is None:
            return views
        return [getattr(view, "permute", view.transpose)(self.perm) for view in views]


def load(path: Path) -> list[Case]:
    """Read a file in the format of `restride bench --workloads`."""
    return [_case(entry) for entry in json.loads(path.read_text())["cases"]]


def _case(entry: dict[str, Any]) -> Case:
    if unknown := entry.keys() - _KEYS:
        raise ValueError(f"case {entry.get('name')} has unknown fields {sorted(unknown)}")
    if "take" in entry and entry.keys() & {"slices", "perm"}:
        raise ValueError(f"case {entry['name']} has `take` beside `slices` or `perm`")
    return Case(
        name=entry["name"],
        dtype=np.dtype(_DTYPES[entry["dtype"]]),
        shape=tuple(entry["shape"]),
        routes=entry["routes"],
        regions=[tuple(slice(*bounds) for bounds in entry.get("slices", []))],
        perm=tuple(entry["perm"]) if "perm" in entry else None,
        take=entry.get("take"),
    )


def halo26(fields: int = 8, side: int = 262, ghosts: int = 3) -> Case:
    """Make the pack of the 26 inner faces, edges and corners of several fields."""
    inner = slice(ghosts, -ghosts)
    layers = (slice(ghosts, 2 * ghosts), inner, slice(-2 * ghosts, -ghosts))
    boxes = [box for box in itertools.product(layers, repeat=3) if box != (inner,) * 3]
    regions = [(field, *box) for field in range(fields) for box in boxes]
    shape = (fields, side, side, side)
    return Case("halo26", np.dtype("f8"), shape, ["dd", "dp", "hh"], regions)


class Arena:
    """The same random bytes in each kind of memory, and room for results, shared by all cases."""

    def __init__(self, size: int) -> None:
        words = np.random.default_rng(_SEED).bit_generator.random_raw(-(-size // 8))
        self.random = words.view(np.uint8)
        self.random &= _FINITE
        self._sources: dict[str, Any] = {"h": self.random}
        self._results: dict[str, Any] = {}
        self._fetched = np.empty_like(self.random)

    def source(self, letter: str) -> Any:
        """Give the random bytes in one kind of memory."""
        if letter not in self._sources:
            self._sources[letter] = self._allocate(letter, self.random.size)
            restride.copy(self._sources[letter], self.random)
        return self._sources[letter]

    def result(self, letter: str, size: int) -> Any:
        """Give `size` bytes for a copy to write."""
        if letter not in self._results or len(self._results[letter]) < size:
            self._results[letter] = self._allocate(letter, size)
        return self._results[letter][:size]

    def clear(self, result: Any) -> None:
        """Fill a result with a byte that no source has."""
        restride.copy(result, np.uint8(_CLEARED))

    def holds(self, result: Any, expected: np.ndarray[Any, Any]) -> bool:
        """Whether a result has exactly these bytes."""
        fetched = self._fetched[: expected.size]
        restride.copy(fetched, result)
        word = f"u{math.gcd(expected.size, 8)}"
        return np.array_equal(fetched.view(word), expected.view(word))

    @staticmethod
    def _allocate(letter: str, size: int) -> Any:
        if letter == "h":
            return np.empty(size, np.uint8)
        return restride.empty(size, "uint8", MEMORIES[letter])


@dataclass(frozen=True)
class Job:
    """One case on one route, in arrays that any framework can adopt by DLPack."""

    case: Case
    route: str
    base: restride.Array
    result: restride.Array
    index: np.ndarray[Any, Any] | None

    def pairs(self, adopt: Callable[[restride.Array], Any]) -> list[tuple[Any, Any]]:
        """Give each dense destination with its view, or with the whole base for a gather."""
        base, result = adopt(self.base), adopt(self.result)
        pairs, start = [], 0
        for view in self.case.views(base):
            shape = tuple(view.shape)
            shape = shape if self.index is None else (len(self.index), *shape[1:])
            stop = start + math.prod(shape)
            pairs.append((result[start:stop].reshape(shape), view))
            start = stop
        return pairs


def expected_bytes(case: Case, arena: Arena, index: Any) -> np.ndarray[Any, Any]:
    """Let NumPy work out a case's result."""
    base = arena.random[: case.base_bytes].view(case.dtype).reshape(case.shape)
    parts = [view.ravel() for view in (case.views(base) if index is None else [base[index]])]
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts)).view("u1")
