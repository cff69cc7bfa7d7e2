"""Puts NumPy's views into any kind of memory, and hides all of an array's protocols but one."""

import math
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import strategies as st

import restride

# Python's arguments for starting two ranks that meet on this host.
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def require_gpu():
    if not restride.gpu_count():
        stop = pytest.fail if os.environ.get("RESTRIDE_TEST_GPU") == "1" else pytest.skip
        stop("needs a GPU")


def noise(shape, dtype, seed=0):
    """Random bytes, in the gaps of records too."""
    dtype = np.dtype(dtype)
    data = np.random.default_rng(seed).bytes(math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, bytearray(data))


def bytes_of(array):
    """Of a dense array, as they lie."""
    return np.ndarray(array.nbytes, np.uint8, array.view(f"V{array.itemsize}"))


def placed(values, memory):
    array = restride.empty(values.shape, values.dtype, memory)
    restride.copy(restride.view(array, "uint8", array.nbytes), bytes_of(values))
    return array


def fetched(array):
    array = restride.Array(array)
    values = np.zeros(array.shape, array.dtype)
    restride.copy(values, array)
    return values


def keep_busy(memory="pageable"):
    """Queue some tens of milliseconds of work where a copy into `memory` would run."""
    dst, src = restride.empty((4000, 4000), "u1", memory), np.ones((4000, 4000), "u1").T
    for _ in range(4):
        restride.copy_async(dst, src)


class Twin:
    """A dense NumPy array for the oracle, and the same bytes in `memory` for restride."""

    def __init__(self, base, memory):
        self.base = base
        self.memory = bytes_of(base).copy()
        if memory != "pageable":
            self.memory = placed(self.memory, memory)

    def like(self, view):
        offset = view.ctypes.data - self.base.ctypes.data if view.size else 0
        if isinstance(self.memory, np.ndarray) and view.size:
            return np.ndarray(view.shape, view.dtype, self.memory, offset, view.strides)
        return restride.view(self.memory, view.dtype, view.shape, view.strides, offset)

    def check(self):
        np.testing.assert_array_equal(fetched(self.memory), bytes_of(self.base))


@st.composite
def views(draw, shape, dtype):
    """A dense array, and a view of `shape` with any order, steps and margins."""
    order = draw(st.permutations(range(len(shape))))
    lens, slices = [], []
    for axis in order:
        step, margin = draw(st.sampled_from([1, 1, -1, 2, -3])), draw(st.integers(0, 2))
        lens.append(shape[axis] * abs(step) + 2 * margin)
        slices.append((slice(margin, lens[-1] - margin), slice(None, None, step)))
    base = noise(lens, dtype, draw(st.integers(0, 2**32)))
    view = base[(*(inner for inner, _ in slices), ...)][(*(step for _, step in slices), ...)]
    return base, view.transpose(np.argsort(order))


shapes = st.lists(st.sampled_from([1, 2, 3, 5, 0, 17]), max_size=4).map(tuple)


class Only:
    """Shows just the named attributes of an array."""

    def __init__(self, array, *names):
        self.array, self.names = array, names

    def __getattr__(self, name):
        if name not in self.names:
            raise AttributeError(name)
        return getattr(self.array, name)


DLPACK = ("__dlpack__", "__dlpack_device__")


def run_python(program, **environment):
    """Run a program in a fresh interpreter, and give what it prints."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
