"""Every name and call that a release accepted must still be accepted.

Each `released-*.txt` is what this file printed, when run as a script, at that release.
"""

import importlib
import inspect
from inspect import Parameter
from pathlib import Path

import pytest
from test_surface import spelt, surface

import restride

RELEASES = sorted(Path(__file__).parent.glob("released-*.txt"))
SPECIAL = ["__eq__", "__exit__", "__hash__", "__iter__", "__reduce__"]
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
BY_NAME = (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def listing():
    yield from surface()
    for name in restride.__all__:
        if inspect.isclass(item := getattr(restride, name)):
            for member in SPECIAL:
                if getattr(item, member, None) not in (None, getattr(object, member, None)):
                    yield f"{name}.{member}"
            if issubclass(item, str):
                yield f"{name}.__str__"
    yield from listing_of("distributed")


def listing_of(module):
    for name in (package := importlib.import_module(f"restride.{module}")).__all__:
        item = getattr(package, name)
        yield spelt(f"{module}.{name}", item.__init__ if module == "distributed" else item)
        members = (
            {*dir(item), *getattr(item, "__annotations__", ())} if inspect.isclass(item) else ()
        )
        for member in sorted(it for it in members if it[0] != "_"):
            yield spelt(f"{module}.{name}.{member}", getattr(item, member, None))


def released_lines(is_of_torch):
    """The lines of each release that are about `restride.torch`, or else the others."""
    for release in RELEASES:
        lines = release.read_text().splitlines()
        yield release.name, [it for it in lines if it.startswith("torch.") == is_of_torch]


def parsed(lines):
    """Each name with its parameters, or with None if the listing gives none."""
    found = {}
    for line in lines:
        name, bracket, rest = line.partition("(")
        found[name] = None
        if bracket:
            exec(f"def function({rest}: pass", scope := {})
            found[name] = list(inspect.signature(scope["function"]).parameters.values())
    return found


def takes_every_call(old, new):
    """Whether any call that fits the parameters `old` fits `new`, and means the same."""
    unmatched = list(new)
    for position, before in enumerate(old):
        if before.kind in VARIADIC:
            matches = [it for it in new if it.kind == before.kind]
            # A new parameter before *args would take the first of them.
            if before.kind == Parameter.VAR_POSITIONAL and matches != new[position : position + 1]:
                return False
        else:
            matches = new
            if before.kind in BY_POSITION:
                matches = [it for it in new[position : position + 1] if it.kind in BY_POSITION]
            if before.kind in BY_NAME:
                matches = [it for it in matches if it.name == before.name and it.kind in BY_NAME]
            if before.default is not Parameter.empty:
                matches = [it for it in matches if repr(it.default) == repr(before.default)]
        if not matches:
            return False
        unmatched.remove(matches[0])
    return all(it.kind in VARIADIC or it.default is not Parameter.empty for it in unmatched)


def broken(released, current):
    """The names of the listing `released` whose use would fail with the listing `current`."""
    now = parsed(current)

    def remains(name, old):
        if name not in now:
            return False
        if old is None:
            # A class may gain a constructor, but an attribute cannot become a method.
            return now[name] is None or "." not in name or name.endswith("__")
        return now[name] is not None and takes_every_call(old, now[name])

    return [name for name, old in parsed(released).items() if not remains(name, old)]


def test_the_surface_of_every_release_remains():
    assert RELEASES
    assert isinstance(restride.__version__, str)
    for name, lines in released_lines(is_of_torch=False):
        assert broken(lines, listing()) == [], name


def test_the_surface_under_pytorch_remains_with_the_operators_that_exported_programs_hold():
    torch = pytest.importorskip("torch")
    importlib.import_module("restride.torch")
    for name, lines in released_lines(is_of_torch=True):
        assert broken(lines, listing_of("torch")) == [], name
    copy = "dst src op cast scale bias scale_number bias_number"
    for name, released in {"copy": copy, "fill": "dst src op cast"}.items():
        arguments = getattr(torch.ops.restride, name).default._schema.arguments
        assert " ".join(it.name for it in arguments).startswith(released)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a)", "g(a)"),
        ("f(a)", "f"),
        ("A.size", "A.size()"),
        ("f(a)", "f(b)"),
        ("f(a, b)", "f(b, a)"),
        ("f(a, b=1)", "f(a)"),
        ("f(a)", "f(a, b)"),
        ("f(a)", "f(a, *, b)"),
        ("f(a)", "f(a, /)"),
        ("f(a)", "f(*, a)"),
        ("f(a=0)", "f(a)"),
        ("f(*, a=False)", "f(*, a=0)"),
        ("f(a, b=1)", "f(a, c=2, b=1)"),
        ("f(*axes)", "f(a=None, *axes)"),
        ("f(**sizes)", "f()"),
    ],
)
def test_a_change_that_breaks_a_call_is_found(old, new):
    assert broken([old], [new]) == [old.partition("(")[0]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("A", "A(a)"),
        ("f(a)", "f(a=1, b=2, *, c=3, **more)"),
        ("f(a, /)", "f(b)"),
        ("f(*, a=1, b=2)", "f(b=2, *, c=None, a=1)"),
        ("f(*axes)", "f(*order, copy=False)"),
    ],
)
def test_an_addition_is_allowed(old, new):
    assert broken([old], [new, "g()"]) == []


if __name__ == "__main__":
    print(*listing(), *listing_of("torch"), sep="\n")
