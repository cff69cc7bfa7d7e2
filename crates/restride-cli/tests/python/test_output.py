"""The output appears whole or not at all, and is an ordinary file."""

import os
import stat

import pytest


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_input_can_be_the_output(program, device):
    array = program.save_random((300, 200))
    program.output = program.input
    program.copies(array.T, "--permute=1,0", device)
    assert list(program.folder.iterdir()) == [program.input]


def test_the_output_can_be_a_symbolic_link_to_the_input(program):
    array = program.save_random((300, 200))
    program.output.symlink_to(program.input)
    program.copies(array.T, "--permute=1,0")
    assert program.output.is_symlink()


def test_an_input_that_is_a_hard_link_to_the_output_keeps_its_bytes(program):
    array = program.save_random((300, 200))
    before = program.input.read_bytes()
    os.link(program.input, program.output)
    program.copies(array.T, "--permute=1,0")
    assert program.input.read_bytes() == before


def test_names_need_not_be_utf8(program):
    program.input = program.folder / os.fsdecode(b"in\xff.npy")
    program.output = program.folder / os.fsdecode(b"\xfe" * 255)
    program.refuses("in\ufffd.npy: No such file")
    program.copies(program.save_random((3,)))


def test_closed_standard_streams_are_harmless(program):
    program.copies(program.save_random((3,)), preexec_fn=lambda: os.closerange(0, 3))
    assert program.run("--slice=9", preexec_fn=lambda: os.closerange(0, 3)).returncode == 1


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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_existing_output_keeps_its_owner(program):
    array = program.save_random((3,))
    program.output.write_text("old")
    os.chown(program.output, 1234, 5678)
    program.copies(array)
    assert (program.output.stat().st_uid, program.output.stat().st_gid) == (1234, 5678)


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


@pytest.mark.parametrize(("make", "kind"), [(os.mkdir, "folder"), (os.mkfifo, "pipe")])
@pytest.mark.parametrize("side", ["input", "output"])
def test_only_regular_files_are_used(program, make, kind, side):
    if side == "output":
        program.save_random((3,))
    make(getattr(program, side))
    program.refuses(f"it is a {kind}, not a regular file")


def test_a_device_is_refused(program):
    # A terminal of our own, which no rename could replace if this went wrong.
    ends = os.openpty()
    program.save_random((3,))
    program.output.symlink_to(os.ttyname(ends[1]))
    program.refuses("it is a device")
    for end in ends:
        os.close(end)


def test_a_link_to_itself_is_an_error(program):
    program.save_random((3,))
    program.output.symlink_to(program.output.name)
    program.refuses("cannot write")


def test_missing_paths_are_named(program):
    program.refuses(f"cannot read {program.input}")
    program.save_random((3,))
    program.output = program.folder / "missing" / "out.npy"
    program.refuses(f"cannot write {program.output}")


def test_a_missing_gpu_leaves_nothing_behind(program):
    program.save_random((3,))
    program.refuses("GPU", "--device=gpu", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
