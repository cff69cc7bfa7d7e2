"""The output appears whole or not at all, and is an ordinary file."""

import os
import resource
import signal
import stat
import subprocess

import numpy as np
import pytest


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_input_can_be_the_output(program, device):
    array = program.save_random((300, 200))
    program.output = program.input
    program.copies(array.T, "--permute=1,0", device)
    assert list(program.folder.iterdir()) == [program.input]


def test_a_new_output_follows_the_umask(program):
    program.save_random((3,))
    assert program.run(umask=0o027).returncode == 0
    assert mode(program.output) == 0o640


def test_an_existing_output_keeps_its_mode(program):
    program.save_random((3,))
    program.output.write_text("old")
    program.output.chmod(0o664)
    assert program.run(umask=0o077).returncode == 0
    assert mode(program.output) == 0o664


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_linked_output_is_followed(program, target_exists):
    array = program.save_random((3,))
    target = program.folder / "elsewhere" / "target.npy"
    target.parent.mkdir()
    if target_exists:
        target.write_text("old")
    program.output.symlink_to("elsewhere/target.npy")
    program.copies(array)
    assert program.output.is_symlink()
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
@pytest.mark.parametrize("side", ["input", "output"])
def test_only_regular_files_are_used(program, make, side):
    if side == "output":
        program.save_random((3,))
    make(getattr(program, side))
    program.refuses("not a regular file")


def test_a_link_to_itself_is_an_error(program):
    program.save_random((3,))
    program.output.symlink_to(program.output.name)
    program.refuses("cannot write")


def test_missing_paths_are_named(program):
    program.refuses(f"cannot read {program.input}")
    program.save_random((3,))
    program.output = program.folder / "missing" / "out.npy"
    program.refuses(f"cannot write {program.output}")


def test_lack_of_space_keeps_the_old_output(program):
    program.save_random((10_000,))
    program.output.write_text("old")
    program.refuses(
        "cannot reserve",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )


def test_a_missing_gpu_leaves_nothing_behind(program):
    program.save_random((3,))
    program.refuses("GPU", "--device=gpu", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(program, number):
    np.lib.format.open_memmap(program.input, "w+", "u1", (16384, 16384))
    process = subprocess.Popen(
        program.command("--permute=1,0"),
        # The test runner may itself be ignoring the signal.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    while process.poll() is None and not any(program.folder.glob(".restride-*")):
        pass
    process.send_signal(number)
    status = process.wait()
    if program.output.exists():
        pytest.skip("the copy ended before the signal arrived")
    assert status == -number
    assert list(program.folder.iterdir()) == [program.input]
