"""An array in a file is a source like any other, with NumPy as the oracle."""

import os
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Twin, fetched, noise, placed, run_python, views

import restride

RECORD = np.dtype([("id", "u1"), ("point", ">f4", (2,))], align=True)
shapes = st.lists(st.sampled_from([1, 2, 5, 0, 17, 40]), max_size=3).map(tuple)


@pytest.fixture(scope="module", autouse=True)
def _small_portions():
    before = restride.configuration()["blocking_chunk"]
    restride.configure(blocking_chunk=4096)
    yield
    restride.configure(blocking_chunk=before)


def in_file(values):
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/values.npy", values)
        return restride.open(f"{folder}/values.npy")


@st.composite
def subscripts(draw, shape):
    steps = st.sampled_from([1, 1, -1, 2, -3])
    key = tuple(slice(draw(st.sampled_from([None, 1])), None, draw(steps)) for _ in shape)
    return (*key, ...), draw(st.permutations(range(len(shape))))


@settings(max_examples=40)
@given(st.data(), shapes, st.sampled_from(["u1", "f4", ">i2", "c16", "U3", RECORD]), st.booleans())
def test_any_view_of_a_file_goes_to_any_view(memory, data, shape, dtype, is_fortran):
    values = noise(shape[::-1], dtype).T if is_fortran else noise(shape, dtype)
    key, axes = data.draw(subscripts(shape))
    base, view = data.draw(views(values[key].transpose(axes).shape, dtype))
    twin = Twin(base, memory)
    restride.copy(twin.like(view), in_file(values)[key].transpose(axes))
    # NumPy would copy the padding of records, or not, by their layout.
    for name in values.dtype.names or [...]:
        view[name] = values[key].transpose(axes)[name]
    twin.check()


@settings(max_examples=25)
@given(st.data(), shapes, st.sampled_from(["u1", "f4", ">i2"]))
def test_any_view_is_saved(memory, data, shape, dtype):
    base, view = data.draw(views(shape, dtype))
    with tempfile.TemporaryDirectory() as folder:
        restride.save(Twin(base, memory).like(view), f"{folder}/view.npy")
        saved = np.load(f"{folder}/view.npy")
    assert (saved.shape, saved.dtype, saved.tobytes()) == (shape, view.dtype, view.tobytes())


def test_casts_scales_and_ops_apply(memory):
    weights, scales = noise((70, 90), "i1"), np.linspace(1, 3, 90, dtype="f4").reshape(90, 1)
    out = placed(np.ones((90, 70), "f4"), memory)
    restride.copy(out, in_file(weights).T, op="sum", cast=True, scale=in_file(scales), bias=2)
    np.testing.assert_allclose(fetched(out), 1 + weights.T * scales + 2, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_index_lists_choose_from_a_file(memory, axis):
    table, index = noise((300, 200), "i4"), np.array([[199, 3, 3], [-1, 0, 77]])
    out = restride.empty(np.take(table, index, axis).shape, "i4", memory)
    restride.copy(
        out, restride.indexed(in_file(table), placed(index, memory), axis, negative="wrap")
    )
    np.testing.assert_array_equal(fetched(out), np.take(table, index, axis))
    with pytest.raises(IndexError):
        restride.copy(out, restride.indexed(in_file(table), placed(index + 300, memory), axis))


def test_a_datatype_reads_a_file(memory):
    matrix, out = noise((900, 7), "i8"), restride.empty(900, "i8", memory)
    column = restride.Layout.vector(900, 1, 7, "i8")
    restride.copy(out, restride.typed(in_file(matrix), column, offset=16))
    np.testing.assert_array_equal(fetched(out), matrix[:, 2])
    with pytest.raises(ValueError, match="but its buffer has"):
        restride.typed(in_file(matrix)[:-1], column)


def test_every_call_takes_it(memory):
    values = noise((30, 50), "i2")
    source, device = in_file(values), "cuda:0" if memory == "device" else "cpu"
    outs = [placed(np.zeros_like(values), memory) for _ in range(4)]
    restride.copy_async(outs[0], source).wait()
    restride.copy_many_async([(outs[1], source), (outs[2], values)], groups=1).wait(group=0)
    plan = restride.plan([(outs[3], restride.indexed(source, np.zeros(30, int)))])
    plan.run_async(indices=np.arange(30)).wait()
    outs += [restride.to({"x": source}, device)["x"], np.asarray(source)]
    outs += [restride.concatenate([source[:9], values[9:]]), restride.stack(list(source))]
    for out in outs:
        np.testing.assert_array_equal(fetched(out), values)
    facts = restride.explain(outs[0], source)
    assert (facts.route, facts.bytes) == ("file", values.nbytes)


def test_a_batch_reads_its_other_sources_before_a_file_overwrites_them():
    a, b = np.arange(5), np.zeros(5, int)
    restride.copy_many([(a, in_file(np.full(5, 9))), (b, a)])
    assert (a.tolist(), b.tolist()) == ([9] * 5, [0, 1, 2, 3, 4])


def test_it_is_read_only():
    source = in_file(np.zeros(3))
    with pytest.raises(ValueError, match="read-only"):
        restride.copy(source, np.ones(3))
    with pytest.raises(ValueError, match="without a copy"):
        source.__array__(copy=False)
    assert np.asarray(source).tolist() == [0, 0, 0]


def test_a_tensor_is_filled_in_the_order_of_its_stream(cuda_torch):
    torch, values = cuda_torch, np.arange(1 << 16, dtype="f4")
    with torch.cuda.stream(torch.cuda.Stream()):
        out = torch.empty(1 << 16, device="cuda")
        torch.cuda._sleep(20_000_000)
        out.fill_(-1)
        restride.copy_async(out, in_file(values))
        np.testing.assert_array_equal((out + 1).cpu().numpy(), values + 1)


def test_a_graph_refuses_it(cuda_torch):
    out, source = cuda_torch.zeros(3, device="cuda"), in_file(np.ones(3, "f4"))
    with cuda_torch.cuda.graph(cuda_torch.cuda.CUDAGraph()):
        out += 1
        with pytest.raises(RuntimeError, match="is a file"):
            restride.copy_async(out, source)


COUNTING = """
    import numpy as np, restride
    def counted(action):
        def counts():
            lines = open("/proc/self/io").read().split()
            names = "rchar:", "syscr:", "syscw:"
            return np.array([int(lines[lines.index(it) + 1]) for it in names])
        before = counts()
        action()
        return counts() - before
"""
needs_counts = pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs /proc/self/io")


@needs_counts
def test_a_shard_reads_little_more_than_its_own_bytes(tmp_path):
    restride.save({"w": np.zeros((512, 8192), "f4")}, tmp_path)
    run_python(f"""{COUNTING}
    weight = restride.open({str(tmp_path)!r})["w"]
    for shard in weight[64:128], weight[64:128].T, weight[:, 1024:2048], weight[:, 1024:2048].T:
        out = np.empty(shard.shape, "f2")
        read, calls, _ = counted(lambda: restride.copy(out, shard, cast=True))
        assert read < 1.2 * shard.nbytes and calls < 600, (shard, read, calls)
    # Here a call for each number would cost more than reading the gaps.
    out = np.empty((512, 4096), "f4")
    assert counted(lambda: restride.copy(out, weight[:, ::2]))[1] < 100
    """)


@needs_counts
def test_small_tensors_share_their_calls(tmp_path):
    run_python(f"""{COUNTING}
    path = {str(tmp_path)!r}
    small = {{f"t{{n}}": np.full(n % 50 + 1, n, "i2" if n % 3 else "f4") for n in range(5000)}}
    assert counted(lambda: restride.save(small, path))[2] < 50
    loaded = {{}}
    assert counted(lambda: loaded.update(restride.load(path)))[1] < 50
    assert all(np.array_equal(loaded[name], small[name]) for name in small)
    """)


def test_slots_leave_room_for_staging_under_any_cap(gpu, tmp_path):
    program = f"""
        import numpy as np, restride
        restride.configure(threads=4)
        rows = np.random.default_rng(0).integers(0, 255, (128, 1 << 14), "u1")
        there = restride.to({{f"t{{at}}": restride.Array(it) for at, it in enumerate(rows)}}, 0)
        for kibibytes in [1024, 2100, 4200, 5200] + [2100] * 10:
            restride.trim_pool("pinned")
            restride.set_pool_cap("pinned", kibibytes << 10)
            restride.save(there, path := "{tmp_path}/rows.safetensors")
            there = {{name: restride.empty(1 << 14, "u1", "device") for name in there}}
            file = restride.open(path)
            restride.copy_many((it, file[name]) for name, it in there.items())
        restride.set_pool_cap("pinned", None)
        restride.stack(there.values(), out=(found := np.zeros_like(rows)))
        print(np.array_equal(found, rows))
    """
    assert run_python(program) == "True"
