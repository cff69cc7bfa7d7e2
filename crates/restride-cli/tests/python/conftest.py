"""Runs the program that RESTRIDE_BIN names, with NumPy as the oracle."""

import os
import subprocess

import numpy as np
import pytest

NEEDS_GPU = pytest.mark.skipif(
    os.environ.get("RESTRIDE_TEST_GPU") != "1", reason="needs a GPU and RESTRIDE_TEST_GPU=1"
)


class Program:
    def __init__(self, folder):
        self.executable = os.path.abspath(os.environ["RESTRIDE_BIN"])
        self.folder = folder
        self.input = folder / "in.npy"
        self.output = folder / "out.npy"

    def command(self, *options):
        return [self.executable, "copy", self.input, self.output, *options]

    def run(self, *options, **popen):
        return subprocess.run(self.command(*options), capture_output=True, text=True, **popen)

    def copies(self, expected, *options, **popen):
        """Checks that copying the input gives the shape, dtype and bytes of `expected`."""
        result = self.run(*options, **popen)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
        actual = np.load(self.output, max_header_size=1 << 24)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.flags.c_contiguous
        # Compared as raw bytes, so that NaN payloads and the padding of records count.
        data = expected.view(f"V{expected.itemsize}").tobytes() if expected.nbytes else b""
        written = self.output.read_bytes()
        header_length = len(written) - len(data)
        assert header_length == written.index(b"\n") + 1
        assert header_length % 64 == 0
        assert written[header_length:] == data

    def refuses(self, message, *options, **popen):
        """Checks that copying fails with `message` and leaves the folder as it was."""
        before = self.files()
        result = self.run(*options, **popen)
        assert result.returncode in (1, 2), result.stderr
        assert message in result.stderr
        assert self.files() == before

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.iterdir()}

    def save(self, array):
        np.save(self.input, array)
        return array

    def save_random(self, shape, dtype="<i4", order="C"):
        """Saves random bytes as the input, and returns them as NumPy reads them."""
        blank = self.save(np.ndarray(shape, dtype, order=order))
        data = np.random.default_rng(0).bytes(blank.nbytes)
        with open(self.input, "r+b") as file:
            file.seek(-len(data), os.SEEK_END)
            file.write(data)
        return np.ndarray(shape, dtype, buffer=data, order=order) if data else blank


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=NEEDS_GPU)])
def device(request):
    """Each GPU run starts the driver, which is slow, so only a few tests take this."""
    return f"--device={request.param}"
