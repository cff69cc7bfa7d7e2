"""Random arrays, subscripts and permutations, from a fixed seed."""

import numpy as np
import pytest

# A GPU host may have NumPy and pytest alone.
pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings  # noqa: E402
from hypothesis import strategies as st  # noqa: E402
from hypothesis.extra import numpy as arrays  # noqa: E402

BOUNDS = st.none() | st.integers(-9, 9)
SLICES = st.builds(slice, BOUNDS, BOUNDS, BOUNDS.filter(lambda step: step != 0))


def spell(term):
    if isinstance(term, slice):
        parts = (term.start, term.stop, term.step)
        return ":".join("" if part is None else str(part) for part in parts)
    return "..." if term is Ellipsis else str(term)


def test_any_view_matches_numpy(program, device):
    @settings(
        max_examples=300 if device.endswith("cpu") else 10,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(
        data=st.data(),
        shape=arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=7),
        dtype=arrays.nested_dtypes(max_leaves=4),
        order=st.sampled_from("CF"),
    )
    def check(data, shape, dtype, order):
        array = program.save_random(shape, dtype, order)
        terms = data.draw(
            arrays.basic_indices(shape, allow_newaxis=True).map(lambda index: np.index_exp[index])
            | st.tuples(*[SLICES] * len(shape))
        )
        # An ellipsis makes NumPy return a 0-d array where it would return a scalar.
        view = array[terms if Ellipsis in terms else (*terms, ...)]
        axes = data.draw(st.permutations(range(view.ndim)))
        subscript = ",".join(map(spell, terms))
        program.copies(view.transpose(axes), f"--slice={subscript}", f"--permute={axes}", device)

    check()
