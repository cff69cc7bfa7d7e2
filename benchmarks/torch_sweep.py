"""Time PyTorch's `copy_` with and without `restride.torch`, on random layouts, sizes and routes.

A time is in microseconds, and is the best of several medians. Each call waits for its GPU. The two
must leave the same bytes. Ctrl-C ends the sweep early, with the summary.
"""

import argparse
import contextlib
import json
import math
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

import restride.torch
from restride.torch._hook import unregister

# A timing must never be that of a shipped kernel standing in for the copy's own.
os.environ["RESTRIDE_BACKGROUND_COMPILE"] = "0"

ROUTES = ["hh", "hd", "dh", "pd", "dp", "dd"]
FAMILIES = [
    "dense",
    "crop",
    "swap",
    "transpose",
    "permute",
    "channels",
    "step",
    "broadcast",
    "mixed",
]
DTYPES = ["uint8", "bfloat16", "float16", "float32", "float32", "int64"]
CASTS = [
    ("uint8", "float32"),
    ("uint8", "float16"),
    ("int64", "float32"),
    ("int16", "int32"),
    ("float32", "bfloat16"),
    ("float16", "float32"),
]
# A view spans at most this many times its own bytes.
SPREAD = 4
TOLERANCE = 1.10
TURNS = 3
MOST_TURNS = 15


@dataclass(frozen=True)
class Case:
    """One copy. Strides are in elements. A new destination is allocated by each call."""

    route: str
    family: str
    shape: list[int]
    dst_strides: list[int]
    src_strides: list[int]
    dst_dtype: str
    src_dtype: str
    is_new: bool

    @property
    def size(self) -> int:
        """The bytes that are written."""
        return math.prod(self.shape) * getattr(torch, self.dst_dtype).itemsize

    def span(self, strides: list[int], dtype: str) -> int:
        """Give the bytes from a side's first element to the end of its last."""
        last = sum((length - 1) * step for length, step in zip(self.shape, strides, strict=True))
        return (last + 1) * getattr(torch, dtype).itemsize

    def __str__(self) -> str:
        return (
            f"{self.shape} {self.src_dtype} {self.src_strides} to "
            f"{'new ' * self.is_new}{self.dst_dtype} {self.dst_strides}"
        )


def draw_shape(rng: random.Random, elements: int, rank: int) -> list[int]:
    """Draw lengths with about that product. In half of all shapes, most are powers of two."""
    weights, is_round = [rng.uniform(0.3, 1) for _ in range(rank)], rng.random() < 0.5
    lengths = [max(elements ** (weight / sum(weights)), 2) for weight in weights[1:]]
    shape = [2 ** round(math.log2(it)) if is_round else round(it) for it in lengths]
    return [max(round(elements / math.prod(shape)), 2), *shape]


def strides_of(shape: list[int], order: list[int], step: int = 1, margin: int = 0) -> list[int]:
    """Lay out the axes in that order, the slowest first, with a margin after the two fastest."""
    strides = [0] * len(shape)
    for place, axis in enumerate(reversed(order)):
        strides[axis] = step
        step *= shape[axis] + (margin if place < 2 else 0)
    return strides


def draw_case(rng: random.Random, route: str, smallest: int, largest: int) -> Case:
    """Draw a copy that writes between so many bytes, and whose views fit the buffers."""
    family = rng.choice(["dense", *FAMILIES])
    src_dtype, dst_dtype = rng.choice(CASTS) if rng.random() < 0.2 else [rng.choice(DTYPES)] * 2
    size = math.exp(rng.uniform(math.log(smallest), math.log(largest)))
    elements = int(size / getattr(torch, dst_dtype).itemsize)
    rank = {"transpose": 2, "swap": 4}.get(family, rng.randint(2, 5))
    shape = draw_shape(rng, elements, rank)
    if family == "channels":
        channels = rng.choice([2, 3, 3, 4, 8])
        shape, rank = [*draw_shape(rng, elements // channels, 2), channels], 3
    plain = list(range(rank))

    def any_strides() -> list[int]:
        return strides_of(shape, rng.sample(plain, rank), rng.choice([1, 1, 2]), rng.choice([0, 1]))

    src, dst = strides_of(shape, plain), strides_of(shape, plain)
    if family == "crop":
        src = strides_of(shape, plain, margin=rng.choice([1, 2, 8, 32]))
    elif family in ("swap", "transpose", "channels"):
        orders = {"swap": [0, 2, 1, 3], "transpose": [1, 0], "channels": [0, 2, 1]}
        src = strides_of(shape, orders[family])
    elif family == "permute":
        src = strides_of(shape, rng.sample(plain, rank))
    elif family == "step":
        src = strides_of(shape, plain, step=rng.randint(2, 4))
    elif family == "broadcast":
        repeated = rng.choice(plain)
        src = strides_of(shape, [axis for axis in plain if axis != repeated])
    elif family == "mixed":
        src, dst = any_strides(), any_strides()
    is_swapped = family not in ("dense", "broadcast", "mixed") and rng.random() < 0.3
    src, dst = (dst, src) if is_swapped else (src, dst)
    is_new = route[1] == "h" and dst == strides_of(shape, plain) and rng.random() < 0.4
    case = Case(route, family, shape, dst, src, dst_dtype, src_dtype, is_new)
    if max(case.span(dst, dst_dtype), case.span(src, src_dtype)) > SPREAD * largest:
        return draw_case(rng, route, smallest, largest)
    return case


class Buffers:
    """A source of random bytes and a destination, in each kind of memory."""

    def __init__(self, size: int, routes: list[str]) -> None:
        def empty(letter: str) -> torch.Tensor:
            device = "cuda" if letter == "d" else "cpu"
            return torch.empty(size, dtype=torch.uint8, device=device, pin_memory=letter == "p")

        size += -size % 8
        noise = empty("h" if routes == ["hh"] else "d")
        noise.view(torch.int64).random_(-(2**63), None)
        self.sources = {letter: empty(letter).copy_(noise) for letter in {it[0] for it in routes}}
        self.results = {letter: empty(letter).zero_() for letter in {it[1] for it in routes}}

    def copy_of(self, case: Case) -> Callable[[], torch.Tensor]:
        """Give a call that makes the copy, waits for it, and gives its destination."""

        def view(buffer: torch.Tensor, strides: list[int], dtype: str) -> torch.Tensor:
            return buffer.view(getattr(torch, dtype)).as_strided(case.shape, strides)

        src = view(self.sources[case.route[0]], case.src_strides, case.src_dtype)
        dst = view(self.results[case.route[1]], case.dst_strides, case.dst_dtype)
        if case.route == "hh" and not case.is_new:
            return lambda: dst.copy_(src)
        wait = torch.cuda.current_stream().synchronize if "d" in case.route else lambda: None

        def copy() -> torch.Tensor:
            result = (torch.empty_like(dst) if case.is_new else dst).copy_(src)
            wait()
            return result

        return copy

    def outcome(self, case: Case, copy: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Give all bytes that the copy's destination spans, once it has run over zeros."""
        if case.is_new:
            return copy().view(-1).view(torch.uint8)
        span = self.results[case.route[1]][: case.span(case.dst_strides, case.dst_dtype)].zero_()
        copy()
        return span


@contextlib.contextmanager
def hook(min_bytes: int | None = None) -> Iterator[None]:
    """Enable restride, and then leave no trace of it in PyTorch, as `disable` would."""
    restride.torch.enable(min_bytes=min_bytes)
    try:
        yield
    finally:
        unregister()


def median_microseconds(call: Callable[[], object], seconds: float) -> float:
    """Time calls for so long, and at least one."""
    times, end = [], time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        times.append((now := time.perf_counter()) - start)
        if now > end:
            return statistics.median(times) * 1e6


@dataclass(frozen=True)
class Result:
    """The two times of a case, and whether restride took the copy or a part of it."""

    case: Case
    without_us: float
    with_us: float
    is_taken: bool

    @property
    def gain(self) -> float:
        """How many times as fast the copy has become."""
        return self.without_us / self.with_us

    def __str__(self) -> str:
        return (
            f"{self.case.route:<6}{self.case.family:<10}{self.case.size / 1e6:>9.3f}"
            f"{self.without_us:>11.1f}{self.with_us:>11.1f}{self.gain:>7.2f}  "
            f"{'taken' if self.is_taken else 'left':<6}{self.case}"
        )


HEADING = "route family           MB    without       with   gain"


def measure(case: Case, buffers: Buffers, min_bytes: int | None, seconds: float) -> Result:
    """Check the copy and time it both ways in turn. What seems to lose gets further turns."""
    copy = buffers.copy_of(case)
    theirs = buffers.outcome(case, copy).clone()
    restride.torch.statistics(reset=True)
    with hook(min_bytes):
        ours = buffers.outcome(case, copy)
    is_taken = restride.torch.statistics().copies > 0
    if not torch.equal(ours, theirs):
        sys.exit(f"the results differ for {case.route} {case}")
    del ours, theirs
    stock: list[float] = []
    ratios: list[float] = []
    for turn in range(MOST_TURNS):
        if turn >= TURNS and statistics.median(ratios) <= TOLERANCE:
            break
        stock.append(median_microseconds(copy, seconds))
        with hook(min_bytes):
            ratios.append(median_microseconds(copy, seconds) / stock[-1])
    # A machine's speed drifts, so only the two halves of one turn are compared.
    without_us = statistics.median(stock)
    return Result(case, without_us, without_us * statistics.median(ratios), is_taken)


def print_summary(results: list[Result]) -> None:
    """Print each route's gains, and then every case that loses."""
    slower = [result for result in results if result.gain < 1 / TOLERANCE]
    print("\nroute  cases  taken  their geometric mean  least gain of all  over 10% slower")
    for route in ROUTES:
        if cases := [result for result in results if result.case.route == route]:
            gains = [result.gain for result in cases if result.is_taken]
            print(
                f"{route:<5}{len(cases):>7}{len(gains):>7}"
                f"{statistics.geometric_mean(gains or [1]):>22.2f}"
                f"{min(result.gain for result in cases):>19.2f}"
                f"{sum(result.case.route == route for result in slower):>17}"
            )
    if slower:
        print("\nover 10% slower, the worst first")
        print(HEADING, *sorted(slower, key=lambda result: result.gain), sep="\n")


def main() -> None:
    """Print a row for each case, and the summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--route", help="only these routes, separated by commas")
    parser.add_argument("--count", type=int, default=100, help="cases for each route")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--smallest", type=float, default=0.004, metavar="MB")
    parser.add_argument("--largest", type=float, default=128, metavar="MB")
    parser.add_argument("--min-bytes", type=int, help="as for enable; 0 shows where to start")
    parser.add_argument("--seconds", type=float, default=0.003, help="for each turn")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    possible = ROUTES if torch.cuda.is_available() else ["hh"]
    routes = options.route.split(",") if options.route else possible
    if not set(routes) <= set(possible):
        parser.error(f"this machine has the routes {','.join(possible)}")
    if not 0.001 <= options.smallest <= options.largest:
        parser.error("--smallest must be at least 0.001, and at most --largest")

    smallest, largest = int(options.smallest * 1e6), int(options.largest * 1e6)
    rng, buffers, results = random.Random(options.seed), Buffers(SPREAD * largest, routes), []
    print(HEADING)
    with contextlib.suppress(KeyboardInterrupt):
        for route in routes * options.count:
            case = draw_case(rng, route, smallest, largest)
            results.append(measure(case, buffers, options.min_bytes, options.seconds))
            print(results[-1], flush=True)
    print_summary(results)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results]) + "\n")


if __name__ == "__main__":
    main()
