"""DLPack as its header and its Python specification give it, with a producer of C structs."""

import ctypes as c
import weakref

import numpy as np
import pytest
from support import fetched, run_python

import restride

READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4
CPU, CUDA_HOST, OPENCL = 1, 3, 4
# Calls through these release the interpreter lock.
Deleter = c.CFUNCTYPE(None, c.c_void_p)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
name_of = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
pointer_in = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
rename = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


class Legacy(c.Structure):
    _fields_ = [("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter)]


class Versioned(c.Structure):
    _fields_ = [
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    ]


def axes(*values):
    return (c.c_int64 * len(values))(*values)


class Producer:
    """Exports int16 numbers from 0 up, by default 2 by 3, in a capsule with no destructor."""

    def __init__(self, version=(1, 0), flags=0, **fields):
        self.values, self.deletions = np.arange(12, dtype="i2"), []
        usual = {"data": self.values.ctypes.data, "device_type": CPU, "bits": 16, "lanes": 1}
        self.tensor = Tensor(**usual | {"ndim": 2, "shape": axes(2, 3)} | fields)
        deleter = Deleter(self.deletions.append)
        if version:
            self.managed = Versioned(*version, None, deleter, flags, self.tensor)
        else:
            self.managed = Legacy(self.tensor, None, deleter)
        self.name = b"dltensor_versioned" if version else b"dltensor"
        self.capsule = new_capsule(c.addressof(self.managed), self.name, None)

    def __dlpack_device__(self):
        return self.tensor.device_type, 0

    def __dlpack__(self, *, max_version):
        return self.capsule


@pytest.mark.parametrize("version", [None, (1, 0), (1, 99)])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [[0, 1, 2], [3, 4, 5]]),
        ({"device_type": CUDA_HOST, "byte_offset": 4}, [[2, 3, 4], [5, 6, 7]]),
        ({"strides": axes(-1, 4), "byte_offset": 2}, [[1, 5, 9], [0, 4, 8]]),
        ({"ndim": 0, "shape": None, "byte_offset": 6}, 3),
        ({"data": None, "shape": axes(2, 0)}, [[], []]),
    ],
)
def test_a_tensor_is_taken_from_its_capsule_and_deleted_once(version, fields, expected):
    producer = Producer(version, **fields)
    array = restride.Array(producer)
    assert (fetched(array).tolist(), array.readonly) == (expected, False)
    assert (name_of(producer.capsule), producer.deletions) == (b"used_" + producer.name, [])
    with pytest.raises(ValueError, match="consumed"):
        restride.Array(producer)
    del array
    assert producer.deletions == [c.addressof(producer.managed)]


@pytest.mark.parametrize(
    ("error", "words", "fields"),
    [
        (BufferError, "DLPack 2", {"version": (2, 0)}),
        (TypeError, "16 bits in 4 lanes", {"lanes": 4}),
        (TypeError, "4 bits in 1 lanes", {"code": 17, "bits": 4}),
        (TypeError, "padded", {"code": 17, "bits": 4, "lanes": 2, "flags": IS_PADDED}),
        (ValueError, "-1 axes", {"ndim": -1}),
        (ValueError, r"2 axes.*\(\)", {"shape": None}),
        (ValueError, r"\(0, -3\)", {"shape": axes(0, -3)}),
        (ValueError, "no memory", {"data": None}),
        (ValueError, "too large", {"strides": axes(2**62, 1)}),
        (ValueError, "read-only", {"flags": READ_ONLY}),
        (ValueError, "read-only", {"flags": IS_COPIED}),
    ],
)
def test_a_refused_tensor_is_deleted_too(error, words, fields):
    producer = Producer(**fields)
    with pytest.raises(error, match=words):
        restride.copy(producer, np.int16(-1))
    assert (len(producer.deletions), producer.values.min()) == (1, 0)


def test_a_foreign_device_is_refused_before_it_exports():
    producer = Producer(device_type=OPENCL)
    with pytest.raises(TypeError, match="device type 4"):
        restride.Array(producer)
    assert name_of(producer.capsule) == producer.name


def test_an_exception_survives_a_deleter_that_runs_while_it_is_raised():
    producer = Producer()
    with pytest.raises(ZeroDivisionError):
        (restride.Array(producer), 1 // 0)
    assert len(producer.deletions) == 1


def consume(array, **options):
    capsule = array.__dlpack__(max_version=(1, 0), **options)
    managed = Versioned.from_address(pointer_in(capsule, b"dltensor_versioned"))
    rename(capsule, b"used_dltensor_versioned")
    return managed


@pytest.mark.parametrize(("copy", "flags"), [(None, READ_ONLY), (True, IS_COPIED)])
def test_an_export_has_its_flags_and_strides_and_no_address_if_empty(copy, flags):
    array = restride.view(bytes(12), "int16", (2, 3))
    whole, empty = consume(array, copy=copy), consume(array[:0], copy=copy)
    assert (whole.major, whole.flags, whole.tensor.strides[:2]) == (1, flags, [3, 1])
    assert (whole.tensor.data is not None, empty.tensor.data) == (True, None)
    for managed in whole, empty:
        managed.deleter(c.addressof(managed))


def delete_without_the_lock_within_a_call():
    values, released = np.zeros(3), []
    weakref.finalize(values, released.append, True)
    managed = consume(restride.Array(values))
    del values

    def pairs():
        managed.deleter(c.addressof(managed))
        yield from ()

    restride.copy_many(pairs())
    return released


def test_a_deleter_takes_the_interpreter_lock_even_within_a_call_of_ours():
    program = f"""
        import os, sys
        sys.path.append(os.path.dirname({__file__!r}))
        import test_dlpack
        print(test_dlpack.delete_without_the_lock_within_a_call())
    """
    assert run_python(program) == "[True]"
