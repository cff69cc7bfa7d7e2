"""The short way for plain arrays, against the general way and NumPy.

An `Array` never takes the short way, so the same copy between `Array`s is the general way's answer.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fetched, keep_busy, noise, run_python, views

import restride
from restride import Array, _native

NUMBERS = ["?", "u1", "i2", "i8", "f2", "f4", "f8", "c8"]
OTHERS = [">i4", "S3", "M8[s]", "u1,i4", np.dtype("u1,i4", align=True)]
ARENA = 1 << 13


@pytest.fixture(scope="module")
def plain_torch(torch):
    if torch.__version__ < "2.11":
        pytest.skip("an older PyTorch's tensors may all take the general way")
    return torch


@pytest.fixture(scope="module", params=["numpy", "torch"])
def framework(request):
    """Gives a plain array over the memory of NumPy's, which is a tensor if one can be."""
    if request.param == "numpy":
        return lambda array: array
    torch = request.getfixturevalue("plain_torch")

    def as_tensor(array):
        is_number = array.dtype.isnative and array.dtype.kind in "biufc"
        steps = [stride / array.itemsize for stride in array.strides]
        fits = is_number and array.flags.aligned and all(it >= 0 and it % 1 == 0 for it in steps)
        return torch.from_numpy(array) if fits and array.flags.writeable else array

    return as_tensor


@st.composite
def layouts(draw, shape, dtype):
    """Strides, which may be negative or name a byte twice."""
    size, strides = np.dtype(dtype).itemsize, [0] * len(shape)
    is_dense = draw(st.booleans())
    axes = range(len(shape))
    for axis in reversed(axes if is_dense else draw(st.permutations(axes))):
        step = 1 if is_dense else draw(st.sampled_from([1, 1, 1, 2, 2, -1, 0]))
        strides[axis] = size * step
        size *= max(shape[axis], 1) * max(abs(step), 1)
    return shape, dtype, tuple(strides)


@st.composite
def batches(draw):
    """Pairs of a few kinds, at places in one arena that are apart, evenly spaced, or anywhere."""
    kinds, options = [], {"cast": draw(st.booleans())}
    if draw(st.integers(0, 2)) == 0:
        options["op"] = draw(st.sampled_from(["sum", "max", "bitwise_xor", "logical_and"]))
    for _ in range(draw(st.integers(1, 3))):
        shape = tuple(draw(st.lists(st.sampled_from([1, 2, 3, 2, 0]), max_size=2)))
        other = draw(st.sampled_from([shape] * 6 + [shape[1:], (1,) * len(shape), (1, *shape)]))
        dtype = draw(st.sampled_from(NUMBERS * 2 + OTHERS))
        held = draw(st.sampled_from([dtype] * 12 + NUMBERS[1:6]))
        kinds.append((draw(layouts(shape, dtype)), draw(layouts(other, held))))
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=6))
    count, way = len(chosen), draw(st.sampled_from(["apart", "apart", "even", "anywhere"]))
    if way == "apart":
        places = [600 * at for at in draw(st.permutations(range(2 * count)))]
    elif way == "even":
        step = draw(st.sampled_from([1, 2, 4, 8, 16, -8, 0]))
        places = [it for at in range(count) for it in (64 + step * at, 1000 + 600 * at)]
    else:
        places = [draw(st.integers(0, 40)) * 8 for _ in range(2 * count)]
    sides = [side for kind in chosen for side in kind]
    return [(*side, 300 + place + 4) for side, place in zip(sides, places, strict=True)], options


def outcome(call, sides, options, adopt):
    """The arena afterwards, and any error."""
    # These bytes are Booleans too, and make no NaN.
    arena = noise((ARENA,), "u1") % 2
    arrays = [adopt(np.ndarray(shape, held, arena, at, steps)) for shape, held, steps, at in sides]
    try:
        call(arrays, **options)
    except (TypeError, ValueError) as error:
        return arena.tobytes(), type(error), str(error)
    return arena.tobytes(), None, None


def copy_first(arrays, **options):
    restride.copy(*arrays[:2], **options)


def copy_all(arrays, **options):
    restride.copy_many(zip(arrays[::2], arrays[1::2], strict=True), **options)


@given(st.lists(batches(), min_size=4, max_size=4))
def test_bytes_and_errors_are_those_of_the_general_way(framework, cases):
    for sides, options in cases:
        for call in copy_first, copy_all:
            assert outcome(call, sides, options, framework) == outcome(call, sides, options, Array)


@st.composite
def records(draw, fields):
    """A dtype with these fields at any offsets, which may leave gaps or overlap."""
    offsets, end = [0] * len(fields), 0
    for at in draw(st.permutations(range(len(fields)))):
        offsets[at] = max(0, end + draw(st.sampled_from([0, 0, 0, 0, 1, 3, -1])))
        end = max(end, offsets[at] + np.dtype(fields[at]).itemsize)
    names, size = [f"f{at}" for at in range(len(fields))], end + draw(st.integers(0, 2))
    return np.dtype({"names": names, "formats": fields, "offsets": offsets, "itemsize": size})


@given(st.data())
def test_records_are_copied_as_by_the_general_way(data):
    field = st.sampled_from(["u1", "i2", "f4", "?"] * 3 + [">i2", "2u1", "S3", "u1,i2"])
    for _ in range(4):
        fields = data.draw(st.lists(field, min_size=1, max_size=3))
        others = [data.draw(st.sampled_from([it] * 4 + ["i4"])) for it in fields]
        dtype = data.draw(records(fields))
        held = data.draw(st.just(dtype) | records(fields) | records(others))
        shape = data.draw(st.sampled_from([(), (3,), (2, 3), (0,)]))
        sides = [
            (*data.draw(layouts(shape, dtype)), 1000),
            (*data.draw(layouts(shape[data.draw(st.integers(0, 1)) :], held)), 3000),
        ]
        options = data.draw(st.sampled_from([{}, {"cast": True}, {"cast": True, "op": "sum"}]))
        short, general = (outcome(copy_first, sides, options, it) for it in (np.asarray, Array))
        assert short == general


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("function", ["stack", "concatenate"])
def test_many_small_arrays_reach_any_memory_and_are_scaled(framework, memory, function, axis):
    values = [noise((3, 4), "u1", seed)[::2] for seed in range(600)]
    expected = getattr(np, "concatenate" if axis is None else function)(values, axis)
    join, arrays = getattr(restride, function), [framework(it) for it in values]
    scale = (noise(expected.shape[-1:], "u1") % 8).astype("f4")
    out = restride.empty(expected.shape, "f4", memory)
    with pytest.raises(TypeError, match="out holds float32, but the result uint8"):
        join(arrays, axis, out=out)
    assert join(arrays, axis, out=out, cast=True) is out
    np.testing.assert_array_equal(fetched(out), expected)
    join(arrays, axis, out=out, cast=True, scale=scale, bias=1)
    np.testing.assert_array_equal(fetched(out), expected * scale + 1)
    result = join(arrays, axis, scale=scale)
    assert type(result) is type(arrays[0])
    np.testing.assert_array_equal(np.asarray(result), expected * scale, strict=True)


def join_small(arrays, axis=0, is_stack=True, out=None, cast=False):
    return _native.join_small(arrays, axis, is_stack, out, cast, restride._joining._new_result)


@given(data=st.data(), is_stack=st.booleans(), has_out=st.booleans())
def test_a_join_of_plain_arrays_is_taken_and_is_numpys(framework, data, is_stack, has_out):
    lengths = st.sampled_from([1, 2, 3, 5, 0])
    shape = data.draw(st.lists(lengths, min_size=1, max_size=3))
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    dtypes = data.draw(st.sampled_from([["f4"], ["c16"], ["u1", "f4"], ["?", "i2"]]))
    values = []
    for _ in range(data.draw(st.integers(1, 6))):
        if not is_stack:
            shape[axis or 0] = data.draw(lengths)
        base, view = data.draw(views(shape, data.draw(st.sampled_from(dtypes))))
        base[...] = noise(base.shape, "u1", len(values)) % 100
        values.append(view.copy() if data.draw(st.booleans()) else view)
    expected = (np.stack if is_stack and axis is not None else np.concatenate)(values, axis)
    arrays = [framework(it) for it in values]
    if not has_out:
        result = join_small(arrays, axis, is_stack)
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)
        return
    base, view = data.draw(views(expected.shape, "c16"))
    base[...] = 7
    out = framework(view)
    assert join_small(arrays, axis, is_stack, out, True) is out
    np.testing.assert_array_equal(view, expected)
    view[...] = 7
    assert (base == 7).all()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("longest", [40, 6000])
@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_a_batch_of_all_sizes_is_shared_among_threads(framework, threads, longest, dtype):
    rng, before = np.random.default_rng(longest), restride.configuration()
    sources = [noise((length,), "i4", length) for length in rng.integers(0, longest, 3000)]
    sources += [noise((rows, 5), "i4", rows)[:, 1:4] for rows in rng.integers(1, 40, 500)]
    sources += [noise((500, 400), "i4").T, noise((200_000,), "i4")]
    sources = [sources[at] for at in rng.permutation(len(sources))]
    results = [np.zeros(it.shape, dtype) for it in sources]
    restride.configure(threads=threads)
    try:
        pairs = zip(map(framework, results), map(framework, sources), strict=True)
        restride.copy_many(list(pairs), cast=True)
    finally:
        restride.configure(threads=before["threads"])
    assert all(map(np.array_equal, results, sources))


def test_a_batch_of_many_layouts_or_dtypes():
    crops = [noise((rows, 3), "u1", rows)[:, :2] for rows in range(2, 100)]
    for sources in crops, [noise((3,), f"S{size}", size) for size in range(1, 100)]:
        results = [np.zeros_like(it) for it in sources]
        restride.copy_many(zip(results, sources, strict=True))
        assert all(map(np.array_equal, results, sources))


def test_a_bad_last_pair_is_named_and_nothing_is_written(framework):
    dst = np.zeros((100, 4))
    pairs = [(framework(row), framework(np.ones(4))) for row in dst]
    for bad, message in [
        ((np.broadcast_to(0.0, 4), np.ones(4)), "pair 100: .*read-only"),
        ((np.zeros(4), np.ones(3)), "pair 100: .*broadcast"),
        ((dst[7, 3:], np.ones(1)), "copies 7 and 100"),
    ]:
        with pytest.raises(ValueError, match=message):
            restride.copy_many([*pairs, tuple(map(framework, bad))])
    assert not dst.any()
    assert not any(getattr(row, "_version", 0) for row, _ in pairs)


def test_an_array_that_numpy_means_to_make_read_only_is_refused():
    dst, _ = np.broadcast_arrays(np.zeros(3), np.zeros((1, 3)))
    with pytest.raises(ValueError, match="read-only"):
        restride.copy(dst, np.ones((1, 3)))


@pytest.mark.parametrize("count", [1, 20])
def test_queued_copies_come_first(framework, count):
    rows, seen = np.zeros((count, 4)), np.zeros((count, 4))
    keep_busy()
    restride.copy_async(rows, np.ones((count, 4)))
    restride.copy_many([(framework(to), framework(of)) for to, of in zip(seen, rows, strict=True)])
    assert seen.all()
    keep_busy()
    event = restride.copy_async(seen, rows)
    restride.stack([framework(np.full(4, 2.0))] * count, out=framework(rows))
    event.wait()
    assert (seen == 1).all()


def test_pinned_memory_follows_its_stream(gpu):
    pinned, there = restride.empty(4, "f4").numpy(), restride.empty(4, "f4", "device")
    pinned[...], there[...] = 0, 1
    assert join_small([pinned]) is None
    keep_busy("device")
    restride.copy_async(pinned, there)
    restride.copy(seen := np.zeros(4, "f4"), pinned)
    assert seen.tolist() == fetched(there).tolist()


@pytest.mark.parametrize("route", ["cpu-cuda", "cuda-cpu", "cuda-cuda", "numpy-cuda"])
@pytest.mark.parametrize("lengths", [[4096] * 600, [at * at % 3001 for at in range(300)]])
def test_many_tensors_reach_a_gpu_in_its_streams_order(cuda_torch, plain_torch, route, lengths):
    torch, (origin, target) = cuda_torch, route.split("-")
    values = [noise((length,), "i4", seed) for seed, length in enumerate(lengths)]
    with torch.cuda.stream(torch.cuda.Stream()):
        src = values if origin == "numpy" else [torch.tensor(it, device=origin) for it in values]
        dst = [torch.empty(length, dtype=torch.int32, device=target) for length in lengths]
        torch.cuda._sleep(20_000_000)
        for tensor in dst if target == "cuda" else src:
            tensor.add_(1)
        before = [it._version for it in dst]
        # Whole segments of PyTorch's allocator may touch, and the batch is then declined.
        if not _native.copy_small(dst, src):
            assert len(set(lengths)) == 1
            restride.copy_many(zip(dst, src, strict=True))
        found = torch.cat(dst).cpu().numpy()
    np.testing.assert_array_equal(found, np.concatenate(values) + (target == "cpu"))
    assert [it._version - 1 for it in dst] == before


@pytest.mark.parametrize("route", ["dd", "pd", "dp", "hd", "dh"])
@pytest.mark.parametrize("is_queued", [False, True])
def test_a_repeated_copy_on_a_gpu_keeps_its_order_at_any_address(cuda_torch, route, is_queued):
    torch, values = cuda_torch, cuda_torch.from_numpy(noise((9000,), "i2", 1))
    place = {"d": torch.Tensor.cuda, "p": torch.Tensor.pin_memory, "h": torch.clone}
    forms = [
        lambda it: it,
        lambda it: it.T,
        lambda it: it[::2, 3:],
        lambda it: it[:1].expand(9, 64),
    ]
    side = torch.cuda.Stream()
    for number, form in enumerate(forms * 2):
        # The first copy of each alignment leaves a plan, by which the next ones go the short way.
        for start in 0, 8, 1, 17, 64, 3, 3:
            with torch.cuda.stream(side):
                there, here = place[route[0]](values), place[route[1]](torch.zeros_like(values))
                src = form(there[start : start + 4096].view(64, 64))
                dst = here[2 * start :][: src.numel()].view(src.shape)
                torch.cuda._sleep(200_000)
                (there if route[0] == "d" else here).add_(1)
            version, is_named = dst._version, number >= len(forms)
            with torch.cuda.stream(None if is_named else side):
                call = restride.copy_async if is_queued else restride.copy
                event = call(dst, src, stream=side if is_named else None)
            if event is not None:
                event.wait(group=0)
            assert dst._version == version + 1
            expected = torch.full_like(values, route[0] != "d")
            moved = form(values[start : start + 4096].view(64, 64)) + (route[0] == "d")
            expected[2 * start :][: src.numel()] = moved.reshape(-1)
            assert torch.equal(here.cpu(), expected)


@pytest.mark.parametrize("route", ["dd", "pd", "dp", "hd", "dh"])
@pytest.mark.parametrize("is_queued", [False, True])
def test_a_repeated_cast_on_a_gpu_is_not_taken_for_another(cuda_torch, route, is_queued):
    torch, values = cuda_torch, cuda_torch.arange(4096).view(64, 64) % 101
    place = {"d": torch.Tensor.cuda, "p": torch.Tensor.pin_memory, "h": torch.clone}
    # All of one size, so that only their dtypes tell the plans apart.
    dtypes = [torch.float16, torch.bfloat16, torch.int16]
    for step, (to, of) in enumerate([(to, of) for to in dtypes for of in dtypes] * 3):
        src = place[route[0]]((values + step).to(of)).T
        dst = place[route[1]](torch.zeros(64, 64, dtype=to))
        call = restride.copy_async if is_queued else restride.copy
        if (event := call(dst, src, cast=True)) is not None:
            event.wait()
        assert torch.equal(dst.cpu(), (values + step).T.to(to))
        if to != of:
            with pytest.raises(TypeError, match="cast=True"):
                call(dst, src)


def test_a_repeated_copy_on_a_gpu_still_sees_what_is_unusual(cuda_torch):
    torch, numbers = cuda_torch, cuda_torch.arange(8192.0, device="cuda")
    out = torch.empty(4096, device="cuda")
    for _ in range(2):
        restride.copy(out, numbers[:4096])
    with pytest.raises(TypeError, match="cast=True"):
        restride.copy(out, numbers[:4096].view(torch.int32))
    restride.copy(out, numbers[:4096], op="sum")
    assert torch.equal(out, 2 * numbers[:4096])
    restride.copy(numbers[4:4100], numbers[:4096])
    assert numbers[4:4100].tolist() == list(range(4096))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        restride.copy_async(out, numbers[4:4100])
    out.zero_()
    graph.replay()
    assert out.tolist() == list(range(4096))
    # A queued copy keeps the memory that a tensor had, which PyTorch would otherwise reuse.
    src, side = numbers[4:4100].clone(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        event = restride.copy_async(out.zero_(), src)
    address, src.data = src.data_ptr(), torch.empty(0, device="cuda")
    assert address not in [it.data_ptr() for it in [torch.zeros_like(out) for _ in range(64)]]
    event.wait()
    assert out.tolist() == list(range(4096))


def test_joins_and_odd_batches_on_a_gpu_are_pytorchs(cuda_torch, plain_torch):
    torch = cuda_torch
    rows = [torch.randn(2, at % 5 + 1, device="cuda") for at in range(40)]
    alike, flat = rows[::5] * 3, [it.view(-1) for it in rows]
    assert torch.equal(join_small(alike), torch.stack(alike))
    assert torch.equal(join_small(flat, 0, False), torch.cat(flat))
    assert torch.equal(restride.concatenate(rows, 1), torch.cat(rows, 1))
    assert torch.equal(restride.stack(alike, scale=2), torch.stack(alike) * 2)
    assert torch.equal(restride.stack([*alike, alike[0].cpu()])[:-1], torch.stack(alike))
    whole = torch.arange(41, device="cuda")
    restride.copy_many(list(zip(whole[1:].split(1), whole[:-1].split(1), strict=True)))
    assert whole.tolist() == [0, *range(40)]
    with pytest.raises(ValueError, match="copies 0 and 40"):
        restride.copy_many([(it, it.clone()) for it in [*flat, flat[0]]])


@pytest.mark.parametrize("length", [4, 1 << 16])
def test_each_written_tensor_has_its_version_raised_once(torch, length):
    dst, src = [torch.nn.Parameter(torch.zeros(length)) for _ in range(3)], torch.ones(length)
    restride.copy(dst[0], src)
    restride.copy_many([(dst[1], src), (dst[2], src)])
    assert [it._version for it in [*dst, src]] == [1, 1, 1, 0]
    with torch.inference_mode():
        uncounted = torch.zeros(length)
    restride.copy(uncounted, src)
    assert all(it.all() for it in [*dst, uncounted])


def test_plain_tensors_are_read_without_their_methods(plain_torch):
    torch, called = plain_torch, []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            called.append(function.__name__)
            return function(*arguments, **options or {})

    dst, src = torch.zeros(3, 4), torch.ones(4, 3, dtype=torch.float64)
    columns = list(zip(dst.T, src, strict=True))
    restride.copy(dst, src.T, cast=True)
    with Watch():
        restride.copy(dst, columns[0][1][:1], cast=True, op="sum")
        restride.copy_many(columns, cast=True, op="sum")
        assert "untyped_storage" not in called
        restride.copy(dst, dst)
        assert "untyped_storage" in called
    assert (dst == 3).all()


def test_a_storage_is_held_while_other_threads_may_run(torch):
    output = run_python("""
        import threading, time, restride, torch
        dst, src, end = torch.zeros(1 << 24), torch.ones(1 << 24), time.monotonic() + 0.5

        def replace():
            while time.monotonic() < end:
                src.data = torch.ones(1 << 24)

        (thread := threading.Thread(target=replace)).start()
        while thread.is_alive():
            restride.copy(dst, src)
        print(bool(dst.all()))
    """)
    assert output == "True"


def test_tensors_that_only_look_plain_are_declined_without_a_word(plain_torch, capfd):
    torch = plain_torch

    def check(tensor):
        assert type(tensor) is torch.Tensor
        assert join_small([tensor]) is None
        assert len(_native.sort_alike([tensor, tensor])) == 2
        return tensor.sum() if tensor.layout is torch.strided and tensor.is_cpu else None

    assert join_small([torch.ones(2)]) is not None
    values, shrunk, freed = torch.tensor([1 + 2j]), torch.ones(9), torch.ones(9)
    shrunk.untyped_storage().resize_(35)
    freed.untyped_storage().resize_(0)
    for tensor in shrunk, freed:
        assert join_small([tensor]) is None
    for tensor in values.conj(), values.conj().imag, torch._efficientzerotensor(2):
        check(tensor)
    for tensor in torch.ones(2).to_sparse(), torch.ones(2, device="meta"):
        check(tensor)
    check(torch.ones(2).to_mkldnn())
    torch.vmap(check)(torch.ones(2, 2))
    torch.func.grad(check)(torch.ones(2))
    torch.func.functionalize(check)(torch.ones(2))
    assert capfd.readouterr().err == ""


def test_tensors_that_need_gradients_are_taken_only_without_them(plain_torch):
    torch = plain_torch
    rows = [torch.ones(2), torch.nn.Parameter(torch.ones(2))]
    assert join_small(rows) is None
    with torch.no_grad():
        assert join_small(rows).tolist() == [[1, 1], [1, 1]]


@given(data=st.data(), dtype=st.sampled_from([None, "f2", "f8"]))
def test_a_nest_is_moved_as_each_of_its_leaves_would_be(framework, data, dtype):
    def leaf():
        shape = data.draw(st.sampled_from([(), (3,), (2, 3), (0, 2)]))
        base, view = data.draw(views(shape, data.draw(st.sampled_from(["f4", "f8", "i2", ">f4"]))))
        base[...] = noise(base.shape, "u1") % 100
        array = framework(view.copy() if data.draw(st.booleans()) else view)
        if hasattr(array, "requires_grad") and array.is_floating_point():
            array.requires_grad = data.draw(st.booleans())
        return array

    leaves = [leaf() for _ in range(6)]
    nest = data.draw(st.lists(st.sampled_from([*leaves, "text", None]), min_size=8, max_size=12))
    moved = restride.to({"all": nest, "again": nest[0]}, "cpu", dtype)
    assert moved["again"] is moved["all"][0]
    for old, new in zip(nest, moved["all"], strict=True):
        [alone] = restride.to([old], "cpu", dtype)
        assert (type(new), new is old) == (type(alone), alone is old)
        if alone is not old:
            assert getattr(new, "requires_grad", None) == getattr(alone, "requires_grad", None)
            assert Array(new).strides == Array(alone).strides
            np.testing.assert_array_equal(fetched(new), fetched(alone), strict=True)


def test_a_nest_may_be_deep_but_not_endless():
    class Endless(list):
        def __iter__(self):
            return iter([Endless()])

    nest = np.ones(2)
    for _ in range(2000):
        nest = [{"in": nest}]
    moved = restride.to(nest, "cpu", "f4")
    for _ in range(2000):
        moved = moved[0]["in"]
    assert (moved.dtype, moved.tolist()) == ("f4", [1, 1])
    with pytest.raises(RecursionError):
        restride.to(Endless(), "cpu")


def while_a_dtype_is_read(monkeypatch, action):
    """Runs `action` once, in the Python that the next glance at an array calls."""
    read = restride._dtypes.element_of

    def read_after_action(dtype):
        monkeypatch.undo()
        action()
        return read(dtype)

    restride.trim_pool("pageable")
    monkeypatch.setattr(restride._dtypes, "element_of", read_after_action)


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize(
    "call",
    [
        restride.copy,
        lambda dst, src: restride.copy_many([(dst, src)]),
        lambda dst, src: restride.concatenate([src], out=dst),
        lambda dst, src: restride.to([dst, src], "cpu"),
    ],
)
def test_what_a_signals_handler_raises_is_not_lost(monkeypatch, call, error):
    def handler():
        raise error

    dst = np.zeros(3)
    while_a_dtype_is_read(monkeypatch, handler)
    with pytest.raises(error):
        call(dst, np.ones(3))
    assert not dst.any()


@pytest.mark.parametrize("join", [restride.stack, restride.concatenate])
def test_a_list_that_is_emptied_during_a_join_is_refused(monkeypatch, join):
    arrays = [np.ones(3), np.ones(3)]
    while_a_dtype_is_read(monkeypatch, arrays.clear)
    with pytest.raises(ValueError, match="at least one array"):
        join(arrays)


def test_a_lazily_imported_pytorch_stays_unloaded():
    output = run_python("""
        import sys, types, numpy, restride

        class Lazy(types.ModuleType):
            def __getattr__(self, name):
                print("loaded for", name)
                raise AttributeError(name)

        sys.modules["torch"] = Lazy("torch")
        restride.copy(dst := numpy.zeros(2), [1, 2])
        print(dst.tolist())
    """)
    assert output == "[1.0, 2.0]"
