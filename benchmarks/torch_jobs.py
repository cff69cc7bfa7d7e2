"""Time the jobs of unchanged PyTorch programs on a GPU, with and without `restride.torch`.

The model is a bfloat16 Llama of 1.5 GB with random weights, which needs transformers and accelerate
but no network. Each way has its own process, since the huge pages that restride asks for would
otherwise speed up PyTorch's turns too. They take turns, and must give the same tensors. A time is
the median of its turns.
"""

import argparse
import ctypes
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import accelerate
import torch
import transformers

import restride.torch

SMALL_COPIES = 5000
TRAINING_STEPS = 3
NAMES = {
    "cuda": "model.cuda(), of a new model",
    "cpu": "model.cpu()",
    "back": "model.cuda(), after model.cpu()",
    "load": 'from_pretrained(device_map="cuda")',
    "offload": "a forward pass under cpu_offload",
    "small": "a 16 KiB copy_ on the GPU",
    "train": "a training step on the GPU",
}


@dataclass(frozen=True)
class Job:
    """`prepare` runs untimed, and gives `run` its argument. `run` does the job
    `repeats` times, and `result` picks from what it returns a tensor that must not differ."""

    prepare: Callable[[], Any]
    run: Callable[[Any], Any]
    result: Callable[[Any], torch.Tensor]
    repeats: int = 1


JOBS: dict[str, Job] = {}
"""Those of this process, once it has been started."""


def checksums(model: torch.nn.Module) -> torch.Tensor:
    """Sum the bits of each row of each parameter."""
    words = [it.detach().view(torch.int32) for it in model.parameters()]
    return torch.cat([it.sum(-1, dtype=torch.int32).view(-1) for it in words])


def jobs(folder: str, layers: int) -> dict[str, Job]:
    """Make the model, and save it in `folder`."""
    config = transformers.LlamaConfig(
        vocab_size=32000,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=4,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    tokens = torch.randint(config.vocab_size, (8, 512), device="cuda")
    small = torch.randn(2, 4096, device="cuda").unbind()

    def load(**options: Any) -> Any:
        return type(model).from_pretrained(folder, local_files_only=True, **options)

    offloaded = accelerate.cpu_offload(load(), torch.device("cuda"))
    # A rate of 0 leaves every turn the same model, with the same work to do.
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def copy_small(_: None) -> torch.Tensor:
        src, dst = small
        for _ in range(SMALL_COPIES):
            dst.copy_(src)
        return dst

    def train(model: Any) -> torch.Tensor:
        for _ in range(TRAINING_STEPS):
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    def as_new() -> Any:
        """Give the model ordinary pages on the host, as its constructor would."""
        with restride.torch.disable():
            return model.cpu()

    def nothing() -> None:
        pass

    forward = torch.no_grad()(lambda _: offloaded(tokens[:1, :128]).logits)
    return {
        "cuda": Job(as_new, lambda it: it.cuda(), checksums),
        "cpu": Job(model.cuda, lambda it: it.cpu(), checksums),
        "back": Job(model.cpu, lambda it: it.cuda(), checksums),
        "load": Job(nothing, lambda _: load(device_map="cuda"), checksums),
        "offload": Job(nothing, forward, torch.clone),
        "small": Job(nothing, copy_small, torch.clone, SMALL_COPIES),
        "train": Job(model.cuda, train, torch.clone, TRAINING_STEPS),
    }


def start(folder: str, layers: int, is_enabled: bool) -> None:
    """Make this process one of the two ways."""
    transformers.utils.logging.disable_progress_bar()
    if is_enabled:
        restride.torch.enable()
    JOBS.update(jobs(f"{folder}/{is_enabled}", layers))


def run_once(key: str) -> tuple[float, bytes]:
    """Give the seconds and the result of one turn."""
    job = JOBS[key]
    argument = job.prepare()
    # Otherwise a new tensor would get pages that an earlier turn has already paid to fault in.
    ctypes.CDLL(None).malloc_trim(0)
    torch.cuda.synchronize()
    started = time.perf_counter()
    made = job.run(argument)
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - started) / job.repeats
    return seconds, job.result(made).view(-1).view(torch.uint8).cpu().numpy().tobytes()


def measure(ways: list[ProcessPoolExecutor], key: str, turns: int) -> list[float]:
    """Give the median seconds without restride and with it, after a turn that warms both up."""
    times = []
    for _ in range(turns + 1):
        (stock, theirs), (hooked, ours) = (way.submit(run_once, key).result() for way in ways)
        if ours != theirs:
            sys.exit(f"the results differ for {NAMES[key]}")
        times.append((stock, hooked))
    return [statistics.median(way) for way in zip(*times[1:], strict=True)]


def main() -> None:
    """Print a row for each job."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=NAMES, help="only this job; repeatable")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--layers", type=int, default=14, help="of the model; each has 88 MB")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this PyTorch has no GPU")
    if min(options.turns, options.layers) < 1:
        parser.error("--turns and --layers must be at least 1")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'job':<36}{'without, ms':>12}{'with, ms':>12}{'gain':>7}")
    rows = []
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn) as without,
        ProcessPoolExecutor(1, spawn) as hooked,
    ):
        ways = [without, hooked]
        for started in [way.submit(start, folder, options.layers, way is hooked) for way in ways]:
            started.result()
        for key in filter((options.job or NAMES).__contains__, NAMES):
            stock, ours = (1000 * it for it in measure(ways, key, options.turns))
            print(f"{NAMES[key]:<36}{stock:>12.4g}{ours:>12.4g}{stock / ours:>7.2f}", flush=True)
            rows.append({"job": NAMES[key], "without_ms": stock, "with_ms": ours})
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
