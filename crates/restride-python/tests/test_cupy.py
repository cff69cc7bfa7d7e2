"""CuPy's arrays and streams."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import fetched, noise

import restride

SPIN = """extern "C" __global__ void spin() {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
}"""


@pytest.fixture(scope="module")
def delay(cupy):
    kernel = cupy.RawKernel(SPIN, "spin")
    return lambda: kernel((1,), (1,), ())


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "c16"])
def test_negative_strides_on_either_side(cupy, dtype):
    values = (noise((6, 5, 4), "u1") % 5).astype(dtype)
    src, dst = cupy.asarray(values), cupy.zeros((4, 5, 3), dtype)
    restride.copy(dst[::-1], src[::-2, :, ::-1].T)
    np.testing.assert_array_equal(dst.get()[::-1], values[::-2, :, ::-1].T)


def test_empty_arrays_and_scalars(cupy):
    out = cupy.zeros((), "i4")
    restride.copy(cupy.empty((0, 3)), np.empty((0, 3)))
    restride.copy(out, np.int32(4))
    assert out.item() == 4


@pytest.mark.parametrize("call", [restride.copy, restride.copy_async])
def test_copies_lie_between_the_current_streams_kernels(cupy, delay, call):
    with cupy.cuda.Stream(non_blocking=True):
        src, dst, middle = cupy.zeros((99, 99)), cupy.zeros((99, 99)), np.zeros((99, 99))
        for value in 1, 2:
            delay()
            src.fill(value)
            call(middle, src.T)
            call(dst, middle.T)
            assert (dst.get() == value).all()


def test_a_stream_may_be_given_or_named_by_an_interface_and_then_destroyed(cupy, delay):
    src, out = cupy.zeros(1000), np.zeros(1000)
    cupy.cuda.Device().synchronize()
    for value in range(1, 5):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            delay()
            src.fill(value)
            described = SimpleNamespace(__cuda_array_interface__=src.__cuda_array_interface__)
        if value % 2:
            event = restride.copy_async(out, src, stream=stream)
            del stream
            event.wait()
        else:
            restride.copy(out, described, stream=cupy.cuda.Stream.null)
        assert (out == value).all()


@pytest.mark.parametrize("is_described", [False, True])
def test_a_blocking_stream_follows_the_default_one(cupy, delay, is_described):
    src, out, other = cupy.zeros(1000), np.zeros(1000), cupy.cuda.Stream(non_blocking=True)
    blocking = cupy.cuda.Stream()
    for value in 1, 2:
        delay()
        src.fill(value)
        with blocking:
            if is_described:
                described = SimpleNamespace(__cuda_array_interface__=src.__cuda_array_interface__)
                restride.copy_async(out, described, stream=other).wait()
            else:
                restride.copy(out, src)
        assert (out == value).all()


def test_an_interfaces_stream_waits_for_a_copy_on_another(cupy, delay):
    other, out = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1000)
    with cupy.cuda.Stream(non_blocking=True):
        src = cupy.zeros(1000)
        described = SimpleNamespace(__cuda_array_interface__=src.__cuda_array_interface__)
        for value in 1, 2:
            src.fill(value)
            cupy.cuda.Device().synchronize()
            with other:
                delay()
            event = restride.copy_async(out, described, stream=other)
            src.fill(-1)
            event.wait()
            assert (out.get() == value).all()


def test_the_stream_that_an_own_array_names_lives_as_long_as_it_does(cupy):
    class Stream(cupy.cuda.Stream):
        pass

    own = restride.empty(3, "f4", "device")
    with Stream(non_blocking=True) as stream:
        assert own.__cuda_array_interface__["stream"] == stream.ptr
    stream = weakref.ref(stream)
    assert stream() is not None
    del own
    assert stream() is None


def test_a_copy_between_two_frameworks_joins_both_streams(cupy, cuda_torch, delay):
    with cupy.cuda.Stream(non_blocking=True), cuda_torch.cuda.stream(cuda_torch.cuda.Stream()):
        array, tensor = cupy.zeros(1000, "f4"), cuda_torch.zeros(1000, device="cuda")
        for value in 1, 3:
            delay()
            array.fill(value)
            restride.copy_async(tensor, array)
            assert tensor.min().item() == value
            delay()
            array.fill(-1)
            tensor.fill_(value + 1)
            restride.copy_async(array, tensor)
            assert (array.get() == value + 1).all()


@pytest.mark.parametrize("memory", ["device", "managed"])
@pytest.mark.parametrize("adopt", ["asarray", "from_dlpack"])
def test_cupy_adopts_own_arrays(cupy, memory, adopt):
    own = restride.empty((2, 3), "i4", memory, cupy.cuda.Device())
    restride.copy_async(own, np.int32(0))
    getattr(cupy, adopt)(own.T)[1].fill(5)
    assert fetched(own).tolist() == [[0, 5, 0]] * 2


def test_a_mirrored_array_outlives_the_stream_of_an_access(cupy, delay):
    mirrored = restride.Mirrored(np.zeros(1000))
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.asarray(mirrored.overwrite_on_device())
        delay()
        array.fill(3)
    del array
    assert (np.asarray(mirrored.read_on_host()) == 3).all()
