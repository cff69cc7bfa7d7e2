"""--slice and --permute mean what the same text means to NumPy."""

import numpy as np
import pytest

HUGE = "9" * 45


@pytest.mark.parametrize(
    "subscript",
    [
        "1:-1,:,::2",
        "-1",
        "-3:",
        "::-1,-2::-2,4:0:-3",
        "1,2,3",
        "...,0",
        "0,...,1,2",
        "None,...,np.newaxis,1",
        " 1 : 3 , : , ",
        "None:None:-1",
        "3:1",
        "100:,-100:100",
        "-100::-1",
        "+1:1_0",
        "()",
        "(0, 1)",
        f"-{HUGE}:{HUGE}",
        f"::{HUGE},::-{HUGE},::{2**63 - 1}",
    ],
)
@pytest.mark.parametrize("template", ["{}", "[{}]"])
def test_subscripts(program, subscript, template):
    array = program.save_random((4, 5, 6))
    expected = eval(f"array[{subscript}]", {"array": array, "np": np})
    program.copies(np.asarray(expected), "--slice", template.format(subscript))


@pytest.mark.parametrize(
    ("subscript", "message"),
    [
        ("4", "index 4 is out of bounds for axis 0 of size 4"),
        ("None,:,-6", "index -6 is out of bounds for axis 1 of size 5"),
        (HUGE, "out of bounds"),
        ("0,0,0,0", "too many indices"),
        ("...,...", "only once"),
        ("::0", "step cannot be zero"),
        ("1.5", "not an integer"),
        (f"{HUGE}x:", "not an integer"),
        ("_1", "not an integer"),
        ("1__0:", "not an integer"),
        ("1,,2", "not an integer"),
        ("[[0,1],2]", "not an integer"),
        ("1:2:3:4", "start:stop:step"),
        ("None," * 62, "NumPy allows 64"),
    ],
)
def test_bad_subscripts(program, subscript, message):
    program.save_random((4, 5, 6))
    program.refuses(message, "--slice", subscript)


def test_permute_counts_the_axes_left_by_slice(program, device):
    array = program.save_random((4, 5, 6))
    expected = array[-1, None, ::-2].transpose(-1, 0, -2)
    program.copies(expected, "--permute", "-1,0,-2", "--slice", "-1,None,::-2", device)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("0,1", "names 2 axes, but the array has 3"),
        ("0,1,3", "axis 3 is out of bounds"),
        ("0,1,-4", "axis -4 is out of bounds"),
        ("0,2,-1", "axis 2 twice"),
        ("a,b,c", "invalid value"),
    ],
)
def test_bad_permutations(program, axes, message):
    program.save_random((4, 5, 6))
    program.refuses(message, "--permute", axes)
