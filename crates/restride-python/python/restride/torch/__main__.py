"""Runs an unchanged program with `restride.torch` enabled, in it and the processes that it starts.

It replaces itself with a fresh interpreter, so the program has its usual `__main__`, path, signals
and exit status. The environment makes that interpreter and its descendants run `_startup`.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

_OPTIONS_WITH_VALUES = ["--min-bytes"]


def _byte_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of bytes, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m restride.torch",
        usage="%(prog)s [-h] [--report] [--min-bytes N] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]",
        description="Run a program, and the Python processes that it starts, with PyTorch's copies "
        "going through restride wherever that is faster. SCRIPT may also be a command on PATH, "
        "such as torchrun.",
        allow_abbrev=False,
    )
    parser.add_argument("--report", action="store_true", help="print the statistics at exit")
    parser.add_argument(
        "--min-bytes",
        type=_byte_count,
        metavar="N",
        help="offer restride every copy of N bytes or more, faster or not",
    )
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Give the launcher's own options, and then the program with its arguments."""
    at = 0
    while at < len(arguments) and arguments[at].startswith(("--", "-h")):
        if arguments[at] == "--":
            return arguments[:at], arguments[at + 1 :]
        at += 2 if arguments[at] in _OPTIONS_WITH_VALUES else 1
    return arguments[:at], arguments[at:]


def _interpreter() -> list[str]:
    """Give this interpreter's command, with the options that it had before `-m restride.torch`."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    last = options.pop()
    if not last.startswith("-"):
        last = options.pop()
    # Python lets other letters come before the m, as in `-um`.
    letters = last.partition("m")[0]
    return [sys.executable, *options, *([letters] if letters != "-" else [])]


def main() -> NoReturn:
    parser = _parser()
    own, program = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if program in ([], ["-m"], ["-c"]):
        parser.error("name a script, a module or some code to run")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("Python's options -E, -I and -S would keep restride out of the program")

    startup = str(Path(__file__).resolve().with_name("_startup"))
    paths = [startup, os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "_RESTRIDE_TORCH_MIN_BYTES": "" if options.min_bytes is None else str(options.min_bytes),
        "_RESTRIDE_TORCH_REPORT": str(os.getpid()) if options.report else "",
    }
    is_command = not program[0].startswith("-") and not os.path.exists(program[0])
    command = shutil.which(program[0]) if is_command else None
    line = [command, *program[1:]] if command else [*_interpreter(), *program]
    os.execve(line[0], line, environment)


if __name__ == "__main__":
    main()
