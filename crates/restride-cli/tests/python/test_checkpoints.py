"""Checkpoints, raw binary and conversions, with the safetensors package and NumPy as oracles."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

safetensors = pytest.importorskip("safetensors.numpy")

TENSORS = {
    "layer.0.weight": np.linspace(-9, 9, 24, dtype="f4").reshape(4, 6),
    "layer.1.weight": np.linspace(0, 1, 30, dtype="f8").reshape(5, 6),
    "steps": np.arange(3),
    "scale": np.array(1.5, "f4"),
}
METADATA = {"format": "pt"}


@pytest.fixture
def model(program):
    program.input = program.folder / "in.safetensors"
    program.output = program.folder / "out.safetensors"
    safetensors.save_file(TENSORS, program.input, METADATA)
    return program


def succeeds(program, *options):
    result = program.run(*options)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def info(program, path, *options):
    command = [program.executable, "info", path, *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_checkpoint_is_copied_bit_for_bit(model, device):
    succeeds(model, device)
    assert model.output.read_bytes() == model.input.read_bytes()


def test_dtype_converts_only_the_floats(model, device):
    succeeds(model, "--dtype=f16", device)
    halves = {name: it if name == "steps" else it.astype("f2") for name, it in TENSORS.items()}
    assert model.output.read_bytes() == safetensors.save(halves, METADATA)


def test_the_view_applies_to_each_chosen_tensor(model):
    succeeds(model, "--tensor=*.0.*", "--tensor=layer.?.weight", "--slice=:,2:4", "--permute=1,0")
    shards = {name: it[:, 2:4].T.copy() for name, it in TENSORS.items() if it.ndim == 2}
    assert model.output.read_bytes() == safetensors.save(shards, METADATA)


def test_shards_are_split_and_joined(model):
    whole, model.output = model.input, model.folder / "shards"
    succeeds(model, "--max-shard-bytes=150")
    assert len(list(model.output.glob("model-0000?-of-00003.safetensors"))) == 3
    model.input, model.output = model.output, model.folder / "joined.safetensors"
    succeeds(model)
    assert model.output.read_bytes() == whole.read_bytes()


def test_packed_numbers_keep_a_shape_whose_rows_split_a_byte(model):
    header = b'{"x":{"dtype":"F4","shape":[2,3],"data_offsets":[0,3]}} '
    model.input.write_bytes(len(header).to_bytes(8, "little") + header + b"abc")
    succeeds(model)
    assert model.output.read_bytes() == model.input.read_bytes()


def test_one_tensor_goes_to_npy_and_back(model):
    model.output = model.folder / "steps.npy"
    model.copies(TENSORS["steps"].astype("u1"), "--tensor=steps", "--dtype=uint8")
    model.input, model.output = model.output, model.folder / "back.safetensors"
    np.save(model.input, TENSORS["steps"].astype(">i4"))
    for name, options in ("steps", []), ("other", ["--tensor=other"]):
        succeeds(model, *options)
        assert model.output.read_bytes() == safetensors.save({name: np.arange(3, dtype="<i4")})


@pytest.mark.parametrize(("dtype", "name"), [("<f4", "float32"), (">i4", ">i4"), ("u1", "u8")])
@pytest.mark.parametrize("order", "CF")
def test_dtype_and_order_of_an_npy_output(program, device, dtype, name, order):
    array = program.save_random((30, 20, 3), ">i2")
    succeeds(program, f"--dtype={name}", f"--order={order}", "--permute=1,2,0", device)
    got, expected = np.load(program.output), array.transpose(1, 2, 0).astype(dtype, order=order)
    assert (got.dtype, got.strides, got.tolist()) == (dtype, expected.strides, expected.tolist())


def test_raw_binary_is_read_and_written(program):
    values = np.arange(24, dtype=">u2").reshape((2, 3, 4), order="F")
    program.input = program.folder / "in.dat"
    program.input.write_bytes(b"head:" + values.tobytes("F"))
    raw = ["--raw-dtype=>u2", "--raw-shape=2,3,4", "--raw-order=F", "--raw-offset=5"]
    program.copies(values[1], *raw, "--slice=1")
    for name, options in ("out.raw", []), ("out.bin", []), ("out.dat", ["--format=raw"]):
        program.output = program.folder / name
        succeeds(program, *raw, "--dtype=f32", *options)
        assert program.output.read_bytes() == values.astype("f4").tobytes("C")
    program.refuses("in.dat: the file is truncated", "--raw-dtype=f64", "--raw-shape=7")
    program.refuses("--raw-shape", "--raw-dtype=f64")
    program.refuses("write float64 or '<f8'", "--raw-dtype=f8", "--raw-shape=1")
    program.refuses("give its dtype and shape")
    program.output = program.input
    program.refuses("has bytes before its array", *raw)


@pytest.mark.parametrize("name", ["out.raw", "out.bin"])
def test_npy_becomes_raw_only_if_that_is_asked_for(program, name):
    values = np.arange(6, dtype="u2")
    np.save(program.input, values)
    program.output = program.folder / name
    assert "see --format" in program.run().stderr
    assert np.load(program.output).tolist() == values.tolist()
    succeeds(program, "--format=raw")
    assert program.output.read_bytes() == values.tobytes()


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("x.npy", [], "choose one with --tensor"),
        ("x.safetensors", ["--tensor=steps", "--tensor=bias"], "no tensor matches 'bias'"),
        ("x.safetensors", ["--permute=1,0"], 'the tensor "steps": --permute'),
        ("x.safetensors", ["--order=F"], "only C order"),
        ("x.safetensors", ["--dtype=int8"], "not to int8"),
        ("x.npy", ["--tensor=steps", "--dtype=U3"], "cannot convert int64 to U3"),
        ("x.npy", ["--tensor=steps", "--dtype=float17"], "unknown dtype"),
        ("x.npy", ["--tensor=steps", "--max-shard-bytes=9"], "only a checkpoint has shards"),
    ],
)
def test_what_cannot_be_done_is_refused(model, output, options, message):
    model.output = model.folder / output
    model.refuses(message, *options)


def test_a_damaged_checkpoint_is_named(model):
    model.input.write_bytes(model.input.read_bytes()[:-1])
    model.refuses(f"cannot read {model.input}: the file is truncated")


def test_info_lists_what_a_file_holds(model):
    text, listing = info(model, model.input), json.loads(info(model, model.input, "--json"))
    assert "layer.0.weight float32 [4, 6] 96 B" in " ".join(text.split())
    assert "format = pt" in text
    assert (listing["format"], listing["metadata"], listing["bytes"]) == (
        "safetensors",
        METADATA,
        364,
    )
    contents = model.input.read_bytes()
    for row in listing["arrays"]:
        array = np.ndarray(row["shape"], row["dtype"], contents, row["offset"])
        assert np.array_equal(array, TENSORS[row["name"]])
    np.save(npy := model.folder / "x.npy", np.ones((2, 3), ">f2", order="F"))
    [row] = json.loads(info(model, npy, "--json"))["arrays"]
    assert (row["name"], row["dtype"], row["shape"], row["order"]) == (None, ">f2", [2, 3], "F")


def test_a_large_copy_takes_little_memory_and_shows_a_bar_on_a_terminal(program):
    np.lib.format.open_memmap(program.input, "w+", "u1", (16384, 16384))
    ours, terminal = os.openpty()
    # A child's peak starts at its parent's size, so the parent must be a small one.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    process = subprocess.Popen(
        [sys.executable, "-S", "-c", measure, *program.command("--permute=1,0")],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"RESTRIDE_THREADS": "1", "TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    # Reading fails once nobody has the terminal open.
    with suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while more := screen.read(4096):
            shown += more
    assert int(process.communicate()[0]) << 10 < 64 << 20
    assert b"/268.44 MB" in shown
    program.input.unlink()
    program.output.unlink()
