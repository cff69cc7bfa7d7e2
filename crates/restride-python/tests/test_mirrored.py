"""Mirrored arrays, on the host as a device and on a GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fetched, keep_busy, placed, require_gpu

import restride


@pytest.fixture(scope="module", params=["cpu", 0])
def device(request):
    if request.param != "cpu":
        require_gpu()
    return request.param


def along(length):
    bounds = st.integers(0, length)
    return st.builds(slice, bounds, bounds) | st.integers(-length, length - 1)


accesses = st.tuples(
    st.sampled_from(["read", "update", "overwrite"]),
    st.sampled_from(["host", "device"]),
    st.tuples(along(4), along(5)) | along(4) | st.just(...),
)


@given(steps=st.lists(accesses, max_size=8), order=st.sampled_from("CF"))
def test_any_accesses_see_what_one_array_would_hold(device, steps, order):
    model = np.arange(20, dtype="i4").reshape(4, 5)
    mirrored = restride.Mirrored(model.copy(order), device)
    for number, (mode, side, window) in enumerate(steps):
        access = getattr(mirrored, f"{mode}_on_{side}")(window)
        assert access.readonly == (mode == "read")
        if mode == "read":
            np.testing.assert_array_equal(fetched(access), model[window], strict=True)
            continue
        write = restride.copy_async if side == "device" else restride.copy
        write(access, np.int32(number), op="sum" if mode == "update" else None)
        model[window] = number + (model[window] if mode == "update" else 0)
    np.testing.assert_array_equal(mirrored.read_on_host(), model)


def test_only_stale_elements_move_and_the_adopted_array_is_the_hosts_side(device):
    values = np.zeros((4, 5), "f8")
    mirrored = restride.Mirrored(values, device=device)
    mirrored.update_on_device()[...] = 1
    mirrored.read_on_device()
    assert np.shares_memory(mirrored.read_on_host(np.s_[1:3]), values)
    assert values.sum() == 10
    assert mirrored.traffic() == restride.Traffic(
        uploads=1, uploaded_bytes=160, downloads=1, downloaded_bytes=80, prefetches=0
    )


def test_memory_is_not_replaced_under_a_live_array(device):
    mirrored = restride.Mirrored(np.zeros((2, 2), "u2"), device)
    access = mirrored.read_on_device()[0]
    for change in mirrored.release_device, lambda: mirrored.replace_on_host((9, 9)):
        with pytest.raises(BufferError, match="1 earlier"):
            change()
    del access
    mirrored.set_device_order([1, 0])
    access = mirrored.replace_on_device((3, 50))
    assert (mirrored.shape, access.strides) == ((3, 50), (2, 6))
    access[...] = 7
    del access
    mirrored.release_device()
    on_host = mirrored.read_on_host()
    mirrored = None
    assert (np.asarray(on_host) == 7).all()


def test_what_cannot_be_adopted_or_accessed(device):
    with pytest.raises(ValueError, match="contiguous"):
        restride.Mirrored(np.zeros(4)[::2], device)
    with pytest.raises(ValueError, match="read-only"):
        restride.Mirrored(b"ab", device)
    for window in np.s_[::2], 4, (0, 0):
        with pytest.raises(IndexError):
            restride.Mirrored(np.zeros(4), device).read_on_host(window)


def test_device_memory_is_adopted_as_the_only_copy(gpu):
    there = placed(np.arange(3), "device")
    mirrored = restride.Mirrored(there)
    mirrored.update_on_device(1)[...] = 9
    assert (fetched(there).tolist(), mirrored.device) == ([0, 9, 2], 0)


def test_records_with_gaps_other_than_padding_are_refused():
    packed, padded = np.zeros(3, "i4,f8,i2"), np.zeros(3, np.dtype("u1,i4,f8,i2", align=True))
    hiding = [packed[["f0", "f2"]], packed[["f0", "f1"]], packed[["f1", "f2"]]]
    hiding += [restride.Array(hiding[0]), np.zeros(3, [("inner", hiding[0].dtype, (2,))])]
    # This one has the layout of an aligned record.
    hiding += [np.zeros(3, "i4,i4,f8")[["f0", "f2"]]]
    for array in hiding:
        with pytest.raises(ValueError, match="other fields"):
            restride.Mirrored(array, "cpu")
    nested = np.dtype([("a", "u1"), ("b", padded.dtype, (2,)), ("c", packed.dtype)], align=True)
    for array in packed, packed[["f2", "f0", "f1"]], padded, padded[1:], np.zeros(3, nested):
        assert restride.Mirrored(array, "cpu").dtype == array.dtype


@pytest.mark.parametrize("host", ["pageable", "pinned"])
@pytest.mark.parametrize("then", ["wait", "host", "device", "replaced"])
def test_an_asynchronous_copy_into_a_host_access_comes_first(device, host, then):
    ones = np.ones(100)
    mirrored = restride.Mirrored(placed(np.zeros(10 if then == "replaced" else 100), host), device)
    access = mirrored.replace_on_host(100) if then == "replaced" else mirrored.update_on_host()
    access[...] = 0
    values = np.asarray(access)
    keep_busy(access.memory)
    event = restride.copy_async(values, ones)
    if then == "device":
        values = mirrored.read_on_device()
    elif then == "wait":
        mirrored.wait()
    else:
        values = mirrored.read_on_host()
    assert event.done()
    assert fetched(values).all()


def test_a_host_write_waits_for_an_asynchronous_copy_out_of_an_earlier_access(device):
    mirrored, out = restride.Mirrored(np.ones(100), device), np.zeros(100)
    keep_busy()
    event = restride.copy_async(out, mirrored.read_on_host())
    np.asarray(mirrored.overwrite_on_host())[...] = 0
    event.wait()
    assert out.all()
