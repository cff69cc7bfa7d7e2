"""Plans, groups and explanations."""

import numpy as np
import pytest
from support import fetched, noise, placed

import restride
from restride import indexed


def test_a_plan_copies_the_present_values_each_time(memory):
    src, dst = np.zeros((2, 3), "i4"), placed(np.ones((3, 2), "i4"), memory)
    plan = restride.plan([(dst, src.T)], op="sum")
    assert (fetched(dst) == 1).all()
    src[...] = 2
    plan.run()
    src[0] = 10
    plan.run_async().wait()
    assert fetched(dst).tolist() == [[13, 5]] * 3


@pytest.mark.parametrize("is_async", [False, True])
def test_indices_replace_a_plans_lists_for_one_run(route, is_async):
    tables = [noise((6, 4), "u2", seed) for seed in range(2)]
    pools = [placed(np.zeros((5, 4), "u2"), route[1]) for _ in tables]
    pairs = zip(pools, [placed(table, route[0]) for table in tables], strict=True)
    plan = restride.plan((indexed(pool, [0, 1]), indexed(table, [0, 1])) for pool, table in pairs)
    on_source = placed(np.array([5, 2], "i4"), route[0])
    for indices, lists in [
        ([4, 2], [[4, 2]] * 4),
        (np.array([3, 0, 1]), [[3, 0, 1]] * 4),
        (([1, 3], on_source), [[1, 3], [5, 2]] * 2),
        ([None, [2, 2], [4, 0], None], [[0, 1], [2, 2], [4, 0], [0, 1]]),
        (None, [[0, 1]] * 4),
        ([], [[]] * 4),
    ]:
        expected = [fetched(pool) for pool in pools]
        plan.run_async(indices=indices).wait() if is_async else plan.run(indices=indices)
        for at, pool in enumerate(pools):
            expected[at][lists[2 * at]] = tables[at][lists[2 * at + 1]]
            np.testing.assert_array_equal(fetched(pool), expected[at])
    with pytest.raises(IndexError, match="index 6"):
        plan.run(indices=([0], [6]))
    with pytest.raises(ValueError, match="4 indexed views.* 3 lists"):
        plan.run(indices=[[0]] * 3)


def test_a_host_list_is_taken_as_it_was():
    index, out = np.array([2, 0]), np.zeros(2, int)
    rows = indexed(np.arange(3), index)
    index[...] = 99
    restride.copy(out, rows)
    assert (out.tolist(), rows.nbytes) == ([2, 0], out.nbytes)


@pytest.mark.parametrize(("groups", "ends"), [(2, [2, 4, 5]), ([1, 0, 4], [1, 1, 5]), (None, [5])])
def test_each_group_can_be_waited_for(memory, groups, ends):
    src, dst = noise((5, 1000), "u1"), np.zeros((5, 1000), "u1")
    event = restride.plan(zip(dst, placed(src, memory), strict=True), groups=groups).run_async()
    for group, end in enumerate(ends):
        event.wait(group=group)
        assert event.done(group=group)
        np.testing.assert_array_equal(dst[:end], src[:end])
    assert event.done()


def test_a_batch_of_nothing_is_done():
    restride.copy_many([])
    event = restride.copy_many_async([])
    event.wait()
    assert event.done()


def test_explain_copies_nothing_and_gives_the_facts():
    x = np.arange(8).reshape(2, 4)
    shifted = restride.explain(x[:, 1:], x[:, :-1])
    interleaved = restride.plan([(x[:, ::2], x[:, 1::2])]).explain()
    assert (shifted.bytes, shifted.scratch_bytes, interleaved.scratch_bytes) == (48, 48, 0)
    assert shifted.route in shifted
    assert x.ravel().tolist() == list(range(8))


def test_configure_sets_threads_and_sizes():
    before = restride.configuration()
    big = np.empty((2, 1 << 24), "u1")
    try:
        for threads in 1, 3:
            restride.configure(threads=threads, link_blocks=7)
            assert restride.explain(big[0], big[1]).threads == threads
        assert restride.configuration() == before | {"threads": 3, "link_blocks": 7}
    finally:
        restride.configure(**before)
