"""Time restride and PyTorch on the cases of a sweep, and list those in which restride is slower.

The cases come from `restride bench --section sweep --json`. A time is in microseconds, and is the
best of three taken as in `peers.py`. The two must leave the same destination buffer.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from peer_cases import Arena
from peer_methods import Call
from peers import median_microseconds
from sweep_cases import Case, load

import restride

NOISE = 1.03
# The best median counts, as a pool of threads can stall for a whole turn after it wakes.
TURNS = 3


@dataclass(frozen=True)
class Result:
    """The two times of a case."""

    route: str
    case: str
    description: str
    bytes: int
    restride_us: float
    torch_us: float

    @property
    def speedup(self) -> float:
        """How many times as fast as PyTorch restride is."""
        return self.torch_us / self.restride_us

    def __str__(self) -> str:
        return (
            f"{self.route:<6}{self.case:<16}{self.bytes / 1e6:>10.3f}{self.restride_us:>12.1f}"
            f"{self.torch_us:>12.1f}{self.speedup:>9.2f}  {self.description}"
        )


HEADING = "route case                    MB    restride       torch  speedup  copy"


def pytorch_ways(case: Case, dst: torch.Tensor, src: torch.Tensor) -> list[Call]:
    """Copy the view as it is or, where that can be faster, let the GPU do the reordering."""
    flipped = case.flipped_axes
    wait = torch.cuda.current_stream().synchronize if "d" in case.route else lambda: None

    def way(source: Callable[[], torch.Tensor]) -> Call:
        def call() -> None:
            # A download into a strided tensor goes through a temporary on the host.
            is_upload = case.route[1] == "d"
            dst.copy_(source().flip(flipped) if flipped else source(), non_blocking=is_upload)
            wait()

        return call

    ways = [way(lambda: src)]
    if case.route in ("hd", "pd"):
        ways.append(way(lambda: src.to("cuda", non_blocking=True)))
    return ways


def measure(case: Case, arena: Arena, seconds: float) -> Result:
    """Time both, each with the best of its ways, and exit if any result differs from restride's."""
    result = arena.result(case.route[1], case.destination.buffer_bytes)
    sides = [(case.destination, result), (case.source, arena.source(case.route[0]))]
    views = [side.over(buffer, case.element_size) for side, buffer in sides]
    tensors = [
        torch.from_dlpack(side.ascending().over(buffer, case.element_size))
        for side, buffer in sides
    ]
    # Where it can, restride gets the very tensors that PyTorch does.
    dst, src = views if case.flipped_axes else tensors

    arena.clear(result)
    restride.copy(dst, src)
    ours = np.empty(case.destination.buffer_bytes, np.uint8)
    restride.copy(ours, result)
    ways = pytorch_ways(case, *tensors)
    for way in ways:
        arena.clear(result)
        way()
        if not arena.holds(result, ours):
            sys.exit(f"restride and PyTorch disagree on {case.route} {case.name}")

    calls = [lambda: restride.copy(dst, src), *ways]
    turns = [[median_microseconds(call, seconds) for call in calls] for _ in range(TURNS)]
    restride_us, *torch_us = map(min, zip(*turns, strict=True))
    return Result(case.route, case.name, case.description, case.size, restride_us, min(torch_us))


def print_summary(results: list[Result]) -> None:
    """Print each route's geometric mean, and then every case that restride loses."""
    slower = [result for result in results if result.speedup < 1 / NOISE]
    print()
    for route in dict.fromkeys(result.route for result in results):
        speedups = [result.speedup for result in results if result.route == route]
        mean = statistics.geometric_mean(speedups)
        losses = sum(result.route == route for result in slower)
        print(f"{route}: {mean:.2f} times PyTorch's speed; slower in {losses} of {len(speedups)}")
    if slower:
        print(f"\nslower than PyTorch by more than {NOISE - 1:.0%}, the worst first")
        print(HEADING, *sorted(slower, key=lambda result: result.speedup), sep="\n")


def main() -> None:
    """Print a row for each case, and the summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the JSON report of the sweep")
    parser.add_argument("--route", help="only these routes, separated by commas")
    parser.add_argument("--case", help="only these cases, separated by commas")
    parser.add_argument("--seconds", type=float, default=0.01, help="for each of three turns")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    try:
        cases = load(options.sweep)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read a sweep from {options.sweep}: {error!r}")
    for field, chosen in (("route", options.route), ("name", options.case)):
        if chosen is not None:
            cases = [case for case in cases if getattr(case, field) in chosen.split(",")]
    if not cases:
        parser.error("the sweep has no such case")
    if any(case.route != "hh" for case in cases) and not torch.cuda.is_available():
        parser.error("this PyTorch has no GPU, so it can run only --route hh")

    sides = [side for case in cases for side in (case.source, case.destination)]
    arena = Arena(max(side.buffer_bytes for side in sides))
    # The largest first, so that each kind of memory is allocated once.
    for case in sorted(cases, key=lambda case: -case.destination.buffer_bytes):
        arena.result(case.route[1], case.destination.buffer_bytes)
    print(HEADING)
    results = []
    for case in cases:
        results.append(measure(case, arena, options.seconds))
        print(results[-1], flush=True)
    print_summary(results)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")


if __name__ == "__main__":
    main()
