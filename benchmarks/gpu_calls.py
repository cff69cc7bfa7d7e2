"""Time small copies and batches of many that reach a GPU, beside PyTorch's own calls.

The two take turns, and each time is the least of its turns, in microseconds for one call. A ratio
is restride's time over the peer's.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from small_calls import Case, arrays_in, least_microseconds

import restride

# A timing must never be that of a shipped kernel standing in for the copy's own.
os.environ["RESTRIDE_BACKGROUND_COMPILE"] = "0"

QUEUED = 20
"""The copies that a queued case submits before it waits."""


def new(place: str, *shape: int) -> torch.Tensor:
    """Give random numbers in device, pinned or pageable memory: `d`, `p` or `h`."""
    numbers = torch.randn(shape, device="cuda")
    return (
        numbers if place == "d" else numbers.cpu().pin_memory() if place == "p" else numbers.cpu()
    )


def then_wait(call: Callable[[], Any], repeats: int = 1) -> Callable[[], Any]:
    wait = torch.cuda.current_stream().synchronize

    def calls() -> Any:
        for _ in range(repeats):
            result = call()
        wait()
        return result

    return calls


def single_copies() -> Iterator[Case]:
    for route in "dd", "pd", "dp", "hd", "dh":
        for size, side in ("16 KiB", 64), ("4 MiB", 1024):
            for layout in "dense", "transposed":
                dst, src = new(route[1], side, side), new(route[0], side, side)
                src, name = src if layout == "dense" else src.T, f"{route} {size}, {layout}"
                theirs = partial(dst.copy_, src)
                # PyTorch's own call waits unless the copy stays within the GPU.
                theirs_to_end = then_wait(theirs) if route == "dd" else theirs
                yield Case(f"copy {name}", partial(restride.copy, dst, src), theirs_to_end, [dst])
                if "h" not in route:
                    ours = then_wait(partial(restride.copy_async, dst, src), QUEUED)
                    queued = then_wait(partial(theirs, non_blocking=True), QUEUED)
                    yield Case(f"{QUEUED} queued {name}", ours, queued, [dst])


def batches(count: int) -> Iterator[Case]:
    pages, places = [it.clone() for it in new("h", count, 4096)], new("d", count, 4096)
    ours = partial(restride.copy_many, list(zip(places, pages, strict=True)))
    theirs = partial(torch._foreach_copy_, list(places), pages)
    yield Case("copy_many hd pages", ours, theirs, [places])
    dense = partial(places.copy_, torch.stack(pages).pin_memory())
    yield Case("copy_many hd pages, beside one pinned copy", ours, dense, [places])
    ours = partial(restride.copy_many, list(zip(places, [it.numpy() for it in pages], strict=True)))
    yield Case("the same from NumPy's pages", ours, dense, [places])
    ours = partial(restride.to, pages, "cuda")
    yield Case("to hd pages", ours, lambda: [it.cuda() for it in pages])
    rows = [it.clone() for it in new("d", count // 2, 24)]
    calls = (then_wait(partial(it.stack, rows)) for it in (restride, torch))
    yield Case("stack dd rows", *calls)
    large = new("d", 75_000_000)
    yield Case("to dh 300 MB", partial(restride.to, large, "cpu"), large.cpu)


def result_of(case: Case, call: Callable[[], Any]) -> torch.Tensor:
    for tensor in case.written or []:
        tensor.zero_()
    result = call()
    return torch.cat([it.view(-1) for it in arrays_in(case.written or result)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", default="", help="only the cases whose names contain this")
    parser.add_argument("--count", type=int, default=20_000, help="the tensors in a batch")
    parser.add_argument("--seconds", type=float, default=0.2, help="the time spent on each case")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available() or options.count < 1:
        parser.error("this needs a PyTorch with a GPU, and a --count of at least 1")
    # A process that has made large copies has worker threads and cached plans, as a real one does.
    restride.copy(new("d", 2048, 2048), new("h", 2048, 2048).T)
    print(f"{'case':44} {'restride':>10} {'peer':>10} {'ratio':>6}")
    rows = []
    for case in [*single_copies(), *batches(options.count)]:
        if options.case not in case.name:
            continue
        if not torch.equal(result_of(case, case.ours), result_of(case, case.theirs)):
            sys.exit(f"{case.name} differs from PyTorch")
        ours, theirs = least_microseconds([case.ours, case.theirs], options.seconds)
        print(f"{case.name:44} {ours:10.1f} {theirs:10.1f} {ours / theirs:6.2f}", flush=True)
        rows.append({"case": case.name, "restride_us": ours, "peer_us": theirs})
    if options.json:
        options.json.write_text(json.dumps({"rows": rows}, indent=1))


if __name__ == "__main__":
    main()
