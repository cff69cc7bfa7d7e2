"""Time PyTorch on the `halo26` pack of `restride bench`, with one `copy_` for each region."""

import itertools
import statistics
import time

import torch

FIELDS, SIDE, GHOSTS = 8, 262, 3
WARM_UPS, SAMPLES = 5, 101


def pack_seconds(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    """Return the wall time from the first call until the last copy has finished."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for slot, region in pairs:
        slot.copy_(region)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    """Print the median time of a pack, with all views made beforehand."""
    shape = (SIDE, SIDE, SIDE)
    fields = [torch.rand(shape, dtype=torch.float64, device="cuda") for _ in range(FIELDS)]
    inner = slice(GHOSTS, -GHOSTS)
    layers = (slice(GHOSTS, 2 * GHOSTS), inner, slice(-2 * GHOSTS, -GHOSTS))
    boxes = [box for box in itertools.product(layers, repeat=3) if box != (inner,) * 3]
    regions = [field[box] for field in fields for box in boxes]
    sizes = [region.numel() for region in regions]
    message = fields[0].new_empty(sum(sizes))
    slots = message.split(sizes)
    pairs = [(slot.view_as(region), region) for slot, region in zip(slots, regions, strict=True)]
    seconds = [pack_seconds(pairs) for _ in range(WARM_UPS + SAMPLES)][WARM_UPS:]
    print(f"{len(pairs)} regions, {message.nbytes} B: {statistics.median(seconds) * 1e6:.1f} us")


if __name__ == "__main__":
    main()
