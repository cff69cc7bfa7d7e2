"""The cases of `sweep_peers.py`, from the JSON report of a sweep."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import restride

WORDS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


@dataclass(frozen=True)
class Side:
    """A view of a buffer, in bytes."""

    shape: list[int]
    strides: list[int]
    offset: int
    buffer_bytes: int

    def over(self, buffer: Any, element_size: int) -> restride.Array:
        """Make the view. An element of a size that no dtype has becomes an axis of words."""
        word = math.gcd(element_size, max(WORDS))
        shape, strides = self.shape, self.strides
        if word != element_size:
            shape, strides = [*shape, element_size // word], [*strides, word]
        return restride.view(buffer, WORDS[word], shape, strides, self.offset)

    def ascending(self) -> "Side":
        """Give the same elements with no negative stride, which PyTorch needs."""
        axes = zip(self.shape, self.strides, strict=True)
        lowest = self.offset + sum((length - 1) * min(stride, 0) for length, stride in axes)
        return replace(self, strides=[abs(stride) for stride in self.strides], offset=lowest)


@dataclass(frozen=True)
class Case:
    """One row of the sweep."""

    route: str
    name: str
    description: str
    element_size: int
    source: Side
    destination: Side

    @property
    def size(self) -> int:
        """The bytes that are copied."""
        return math.prod(self.source.shape) * self.element_size

    @property
    def flipped_axes(self) -> list[int]:
        """The axes along which the two sides run in opposite directions."""
        strides = zip(self.source.strides, self.destination.strides, strict=True)
        return [axis for axis, (read, written) in enumerate(strides) if read * written < 0]


def load(path: Path) -> list[Case]:
    """Read the cases of a sweep's report."""
    return [
        Case(
            *(row[key] for key in ("route", "case", "description", "element_size")),
            *(Side(**row[key]) for key in ("source", "destination")),
        )
        for row in json.loads(path.read_bytes())["sweep"]
    ]
