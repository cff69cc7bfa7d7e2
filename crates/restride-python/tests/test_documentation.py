"""Every public name is documented, and the examples run."""

import doctest
import importlib.metadata
import inspect
import re
from pathlib import Path

import numpy
import pytest
from test_surface import NAMES

import restride

GUIDE = (Path(__file__).parents[3] / "docs/python.md").read_text()


def blocks(language, page=GUIDE):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def run_examples(text, name, **names):
    test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert attempted > 0
    assert failed == 0


def test_the_packages_own_example():
    run_examples(restride.__doc__, "restride")


@pytest.mark.parametrize("name", NAMES)
def test_a_name_has_an_example_and_its_members_have_docstrings(name):
    item = getattr(restride, name)
    run_examples(item.__doc__, name, numpy=numpy, restride=restride)
    members = inspect.getmembers(item) if inspect.isclass(item) else []
    assert [key for key, member in members if key[0] != "_" and not member.__doc__] == []
    for field in getattr(item, "__annotations__", ()) if inspect.isclass(item) else ():
        assert field.startswith("_") or field in item.__doc__


def test_the_wheels_readme_stands_alone():
    readme = importlib.metadata.metadata("restride").json["description"]
    assert re.findall(r"\]\((?!https://).*?\)", readme) == []
    run_examples("\n".join(blocks("pycon", readme)), "the readme")


def test_the_guides_examples_for_the_host():
    run_examples("\n".join(blocks("pycon")), "the guide")


def test_the_guides_examples_for_pytorch_and_a_gpu(cuda_torch):
    assert blocks("python")
    exec("\n".join(blocks("python")), {})
