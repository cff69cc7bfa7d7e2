"""The public names and signatures, which programs rely on. `surface.txt` may only gain."""

import builtins
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import run_python

import restride
from restride import Layout

PROTOCOLS = ["__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__"]
PROTOCOLS += ["__dlpack_device__", "__getitem__", "__setitem__", "__len__", "__enter__"]
NAMES = sorted([*restride.__all__, "open"])


def public(item):
    return [name for name in dir(item) if not name.startswith("_")]


def spelt(name, item):
    if not inspect.isroutine(item) and item not in (restride.Array, restride.Mirrored):
        return name
    parameters = inspect.signature(item).parameters.values()
    plain = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def surface():
    for name in NAMES:
        yield spelt(name, item := getattr(restride, name))
        if inspect.isclass(item):
            names = {*dir(item), *getattr(item, "__annotations__", ())}
            names -= set(dir(str) if issubclass(item, str) else ())
            for member in sorted(it for it in names if it[0] != "_" or it in PROTOCOLS):
                yield spelt(f"{name}.{member}", getattr(item, member, None))


def test_the_names_and_signatures_are_those_on_record():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_nothing_else_is_public_and_all_belongs_to_the_package():
    assert [name for name in public(restride) if name not in ("distributed", "torch")] == NAMES
    assert {getattr(restride, name).__module__ for name in NAMES} == {"restride"}


def test_importing_all_names_hides_none_of_pythons_own():
    assert set(restride.__all__).isdisjoint(dir(builtins))


def test_the_stub_matches_the_native_module():
    pytest.importorskip("mypy")
    run_python("""
        import sys, mypy.stubtest as stubtest
        sys.stdout = sys.stderr
        sys.exit(stubtest.test_stubs(stubtest.parse_options(["restride._native"])))
    """)


def test_pickles_name_nothing_private():
    values = np.zeros(2)
    facts = [restride.explain(values, 1.0), restride.pool_statistics("pageable")]
    facts += [restride.Mirrored(values, "cpu").traffic(), Layout.byte(), restride.copy]
    assert pickle.loads(pickle.dumps(facts)) == facts
    assert b"restride._" not in pickle.dumps(facts)
