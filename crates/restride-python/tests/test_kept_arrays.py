"""Arrays whose frameworks change their memory while a view, a plan or a mirror keeps them."""

import mmap

import numpy as np
import pytest
from support import run_python

import restride
from restride import Array, copy

LEN = 1 << 16
ONES = np.ones(LEN, "f4")

# Each keeps an array of `LEN` floats in some way, and gives a call that uses its memory.
KEEPERS = {
    "destination": lambda x: (Array(x), lambda it: copy(it, ONES)),
    "source": lambda x: (Array(x)[1:], lambda it: restride.copy_async(ONES[1:].copy(), it)),
    "indexed": lambda x: (restride.indexed(x, [LEN - 1]), lambda it: copy(it, 1)),
    "typed": lambda x: (restride.typed(x, "f4", LEN), lambda it: copy(it, ONES)),
    "index list": lambda x: (restride.view(x, "i4", LEN), lambda it: restride.indexed(ONES, it)),
    "plan": lambda x: (restride.plan([(x, ONES)]), lambda it: it.run()),
    "plan of a slice": lambda x: (restride.plan([(x[9:], 1)]), lambda it: it.run_async()),
    "new lists": lambda x: (
        restride.plan([(restride.indexed(x, [0]), 1)]),
        lambda it: it.run(indices=[LEN - 1]),
    ),
    "to NumPy": lambda x: (Array(x), np.asarray),
    "to DLPack": lambda x: (Array(x), np.from_dlpack),
    "mirror": lambda x: (restride.Mirrored(x, "cpu"), lambda it: it.read_on_device()),
    "mirror's access": lambda x: (
        restride.Mirrored(x, "cpu").update_on_host(),
        lambda it: copy(it, ONES),
    ),
}


@pytest.mark.parametrize("name", KEEPERS)
@pytest.mark.parametrize("change", ["grown", "shrunk", "freed", "shared"])
def test_a_tensors_moved_storage_is_not_used(torch, name, change):
    x = torch.zeros(LEN)
    kept, use = KEEPERS[name](x)
    {
        "grown": lambda: x.resize_(2 * LEN),
        "shrunk": lambda: x.untyped_storage().resize_(8),
        "freed": lambda: x.untyped_storage().resize_(0),
        "shared": x.share_memory_,
    }[change]()
    with pytest.raises(ValueError, match="resized or moved"):
        use(kept)


@pytest.mark.parametrize("name", KEEPERS)
def test_a_numpy_array_that_was_resized_in_place_is_not_used(name):
    x = np.zeros(LEN, "f4")
    kept, use = KEEPERS[name](x)
    x.resize(2, refcheck=False)
    with pytest.raises(ValueError, match="resized or moved"):
        use(kept)


def test_an_iterator_may_resize_the_arrays_of_its_earlier_pairs():
    def pairs():
        yield np.zeros(1), 1
        yield (x := np.zeros(LEN, "f4")), ONES
        x.resize(2, refcheck=False)

    with pytest.raises(ValueError, match="pair 1: .*resized"):
        restride.copy_many(pairs())


def test_what_keeps_a_numpy_array_is_like_a_view_of_it():
    x = np.zeros(4, "f4")
    plan = restride.plan([(x, 1)])
    x.resize((2, 2), refcheck=False)
    x.flags.writeable = False
    plan.run()
    assert x.all()


def test_a_tensor_that_is_given_another_storage_leaves_the_plan_its_old_one(torch):
    x = torch.zeros(4)
    old, plan = x[:], restride.plan([(x, 1)])
    x.set_(torch.zeros(9))
    plan.run()
    assert (old.sum(), x.sum()) == (4, 0)


def test_a_mirror_forgets_the_array_that_it_has_outgrown(torch):
    mirror = restride.Mirrored(x := torch.zeros(4), "cpu")
    mirror.replace_on_host(LEN)[...] = 1
    x.untyped_storage().resize_(0)
    assert mirror.read_on_host().numpy().all()
    assert x._version == 0


def test_a_tensor_that_reaches_past_its_storage_is_refused(torch):
    output = run_python("""
        import pytest, restride, torch
        x, other = torch.ones(1 << 22), torch.zeros(1 << 22)
        head, tail = x[:2], x[-2:]
        x.untyped_storage().resize_(8)
        for dst, src in (x, other), (other, x), (other[:2], tail):
            with pytest.raises(ValueError, match="shrunk to 8"):
                restride.copy(dst, src)
        restride.copy(other[:2], head)
        print(other.sum().item())
    """)
    assert output == "2.0"


def test_an_expanded_tensor_is_a_source_only(torch):
    x, out = torch.ones(1), torch.zeros(3)
    copy(out, x.expand(3))
    with pytest.raises(ValueError, match="twice"):
        copy(x.expand(3), out * 2)
    assert (out.tolist(), x.item()) == ([1, 1, 1], 1)


def test_pytorch_is_never_given_a_negative_stride(torch):
    output = run_python("""
        import numpy as np, pytest, restride, torch

        class Wrapper:
            def __dlpack__(self, **options):
                return flipped.__dlpack__(**options)

            def __dlpack_device__(self):
                return 1, 0

        values = np.arange(6).reshape(2, 3)
        flipped = restride.Array(values)[::-1]
        for array in flipped, Wrapper():
            with pytest.raises(BufferError, match="negative strides"):
                torch.from_dlpack(array)
        assert np.shares_memory(np.from_dlpack(flipped), values)
        print(torch.from_dlpack(flipped[:1]).tolist(), torch.from_dlpack(flipped[:, :0]).tolist())
    """)
    assert output == "[[3, 4, 5]] [[], []]"


def test_a_mapping_that_a_large_copy_has_filled_can_still_grow():
    src = np.arange((16 << 20) + 4096).astype("u1")
    mapping = mmap.mmap(-1, len(src), flags=mmap.MAP_PRIVATE)
    restride.copy(np.frombuffer(mapping, "u1"), src)
    mapping.resize(2 * len(src))
    assert mapping[: len(src)] == src.tobytes()
