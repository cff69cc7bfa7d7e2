"""Casts, scales and biases, negative and repeated indices, against NumPy and ml_dtypes."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Twin, fetched, placed, run_python, views

import restride

SHORT_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
NUMBERS = [np.dtype(code) for code in [*"?BHILbhilefdFD", *SHORT_FLOATS]]
PAIRS = [
    (to, source)
    for to, source in itertools.product(NUMBERS, NUMBERS)
    if to.kind == "c" or source.kind != "c"
]
# A GPU compiles several kernels for each pair, which only a real one's machine has the time for.
few = settings(max_examples=max(8, settings.default.max_examples // 8))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def converted(values, dtype):
    """`astype`, with the answers that it leaves open: a float saturates, and NaN gives 0."""
    dtype = np.dtype(dtype)
    if values.dtype in SHORT_FLOATS:
        values = values.astype("f4")
    if values.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        whole = np.clip(np.nan_to_num(values.astype("g")), limits.min, limits.max)
        return whole.astype(dtype)
    return values.astype(dtype)


def samples(dtype):
    """Ends of ranges, ties and others. All are exact in float32, by which ml_dtypes converts."""
    powers = np.exp2(np.arange(-26, 70)) * np.array([[1], [1.0625], [1.1875], [0.99609375]])
    positive = [0, 0.5, 200.7, 255, 448, 464, 465, 57344, 61440, 65519, np.inf, *powers.flat]
    values = np.array([*positive, *np.negative(positive), np.nan], "f4")
    if dtype.kind == "c":
        return values.astype(dtype).view(dtype.type(0).real.dtype).repeat(2)[1:-1].view(dtype)
    return converted(values, dtype)


def assert_same(got, expected):
    """Any NaN will do for another, but a zero's sign counts."""
    wide = "c16" if got.dtype.kind == "c" else "f8" if got.dtype.kind in "fV" else got.dtype
    got, expected = (array.astype(wide) for array in (got, expected))
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(
        np.signbit(got.real)[got == 0], np.signbit(expected.real)[got == 0]
    )


def scaled(values, dtype, scale, bias):
    needs_double = any(
        kind.itemsize >= {"i": 4, "u": 4, "f": 8, "c": 16}.get(kind.kind, 99)
        for kind in (values.dtype, np.dtype(dtype))
    )
    real = "f8" if needs_double else "f4"
    return converted(values.astype(real) * np.asarray(scale, real) + np.asarray(bias, real), dtype)


def test_every_pair_of_types_converts_as_in_numpy(route):
    is_quick = "device" not in route or settings.default.max_examples > 100
    for number, (to, source) in enumerate(PAIRS if is_quick else PAIRS[::23]):
        values = samples(source)
        expected = converted(values, to)
        if number % 3 == 1 and source not in SHORT_FLOATS:
            values = values.astype(source.newbyteorder())
        order = to.newbyteorder() if number % 5 == 1 and to not in SHORT_FLOATS else to
        dst = placed(np.zeros(values.shape, order), route[1])
        restride.copy(dst, placed(values, route[0]), cast=True)
        assert_same(fetched(dst).astype(to), expected)


def test_the_cases_that_people_write(route):
    def result(dtype, values, **options):
        dst = placed(np.zeros(values.shape, dtype), route[1])
        restride.copy(dst, placed(values, route[0]), cast=True, **options)
        return fetched(dst).astype("f8").tolist()

    assert result("u1", np.array([200.7, 300, -1, np.nan], "f4")) == [200, 255, 0, 0]
    assert result("i4", np.array([(1 << 32) + 5, -1])) == [5, -1]
    weights = np.array([1.5], ml_dtypes.float8_e4m3fn)
    assert result(ml_dtypes.bfloat16, weights) == [1.5]
    assert result(weights.dtype, weights.astype(ml_dtypes.bfloat16), scale=2.1) == [3.25]
    assert np.signbit(result("f4", np.array([-0.0], "f4"), scale=2)) == [True]


shapes = st.lists(st.sampled_from([1, 2, 3, 5, 32, 37]), max_size=3).map(tuple)
SCALED = [("f2", "u1"), ("i1", "f4"), (">f8", "i4"), (ml_dtypes.bfloat16, SHORT_FLOATS[1])]


def counted(rng, base, most=200):
    base[...] = rng.integers(0, most, base.shape).astype(base.dtype)


def coefficient(data, rng, shape, route):
    """A number or an array that broadcasts to `shape`: for the oracle, and for restride."""
    if data.draw(st.integers(0, 3)) == 0:
        return (float(rng.integers(1, 9) / 8),) * 2
    kept = shape[data.draw(st.integers(0, len(shape))) :]
    own = tuple(data.draw(st.sampled_from([1, length])) for length in kept)
    base, view = data.draw(views(own, "f4"))
    base[...] = rng.integers(-8, 9, base.shape) / 8
    return view, Twin(base, data.draw(st.sampled_from(route))).like(view)


@few
@given(data=st.data(), shape=shapes, dtypes=st.sampled_from(SCALED), adds=st.booleans())
def test_a_scale_and_a_bias_broadcast_from_either_device(route, data, shape, dtypes, adds):
    rng = np.random.default_rng(0)
    (dst_base, dst), (src_base, src) = (data.draw(views(shape, dtype)) for dtype in dtypes)
    counted(rng, dst_base, 100)
    counted(rng, src_base)
    to, source = Twin(dst_base, route[1]), Twin(src_base, route[0])
    (scale, our_scale), (bias, our_bias) = (coefficient(data, rng, shape, route) for _ in "sb")
    options = {"cast": True, "scale": our_scale, "bias": our_bias, "op": "sum" if adds else None}
    pair = to.like(dst), source.like(src)
    match data.draw(st.integers(0, 2)):
        case 0:
            restride.copy(*pair, **options)
        case 1:
            restride.copy_async(*pair, **options).wait()
        case _:
            restride.plan([pair], **options).run()
    values = scaled(src, dst.dtype, scale, bias)
    dst[...] = dst + values if adds else values
    to.check()


index_shapes = st.lists(st.sampled_from([1, 2, 5]), max_size=3).map(tuple)


@settings(max_examples=settings.default.max_examples // 3)
@given(data=st.data(), index_shape=index_shapes, negative=st.sampled_from(["wrap", "skip"]))
def test_rows_are_gathered_or_added_by_any_index(route, data, index_shape, negative):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    before, after = data.draw(st.sampled_from([(), (3,)])), data.draw(st.sampled_from([(), (40,)]))
    whole, chosen, axis = (*before, 7, *after), (*before, *index_shape, *after), len(before)
    scatters = data.draw(st.booleans())
    dst_base, dst = data.draw(views(whole if scatters else chosen, "f4"))
    src_base, src = data.draw(views(chosen if scatters else whole, "f4"))
    counted(rng, dst_base)
    counted(rng, src_base)
    to, source = Twin(dst_base, route[1]), Twin(src_base, route[0])
    index = rng.integers(-7, 7, index_shape)
    ours = placed(np.asarray(index), data.draw(st.sampled_from(route)))
    scale, our_scale = coefficient(data, rng, chosen, route) if rng.random() < 0.5 else (1, None)

    is_kept = (index >= 0) | (negative == "wrap")
    is_kept = np.reshape(is_kept, (*index_shape, *(1 for _ in after)))
    if scatters:
        rows = restride.indexed(to.like(dst), ours, axis, negative=negative)
        restride.copy(rows, source.like(src), op="sum", scale=our_scale)
        np.add.at(dst, (*(slice(None) for _ in before), index), src * scale * is_kept)
    else:
        rows = restride.indexed(source.like(src), ours, axis, negative=negative)
        restride.copy(to.like(dst), rows, scale=our_scale)
        np.copyto(dst, src.take(index, axis) * np.float32(scale), where=is_kept)
    to.check()


def test_padding_is_skipped_and_repeats_count(route):
    for memory in set(route):
        cache = placed(np.zeros(6, "i4"), route[1])
        slots = restride.indexed(cache, placed(np.array([5, 2, -1, -1]), memory), negative="skip")
        restride.copy(slots, placed(np.array([1, 2, 3, 4], "i4"), route[0]))
        assert fetched(cache).tolist() == [0, 0, 2, 0, 0, 1]

        totals = placed(np.zeros(4, "f4"), route[1])
        rows = restride.indexed(totals, placed(np.array([3, 0, 3]), memory))
        restride.copy(rows, placed(np.ones(3, "f4"), route[0]), op="sum")
        assert fetched(totals).tolist() == [1, 0, 0, 2]


def test_an_index_past_the_start_is_named_as_it_was_given(route):
    dst, src = (
        placed(np.zeros(length, "i4"), memory)
        for length, memory in zip((1, 4), route[::-1], strict=True)
    )
    index = placed(np.array([-5]), route[0])
    with pytest.raises(IndexError, match="index -5"):
        restride.copy(dst, restride.indexed(src, index, negative="wrap"))


def test_blocks_of_one_pool_move_with_padding_on_both_sides(memory):
    values = np.arange(2 * 6 * 8, dtype="i4").reshape(2, 6, 8)
    pool = placed(values, memory)
    lists = [placed(np.array(rows), memory) for rows in ([1, -1, 0, 5], [0, 3, 1, -1])]
    restride.copy_many(
        [restride.indexed(pool[layer], rows, negative="skip") for rows in lists]
        for layer in range(2)
    )
    values[:, [1, 0]] = values[:, [0, 1]]
    np.testing.assert_array_equal(fetched(pool), values)


@pytest.mark.parametrize("row", [(), (3,), (700,)])
def test_the_host_adds_repeated_rows_in_the_lists_order(row):
    rng = np.random.default_rng(1)
    index = rng.integers(0, 50, 3000)
    src, expected = rng.standard_normal((3000, *row), "f4"), np.zeros((50, *row), "f4")
    dst = expected.copy()
    restride.copy(restride.indexed(dst, index), src, op="sum")
    np.add.at(expected, index, src)
    assert dst.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2"])
def test_repeated_rows_keep_subnormals_and_have_one_nan(route, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    src = np.array([tiny, tiny, 1, -np.nan, np.inf, -np.inf], dtype).repeat(8).reshape(6, 8)
    results = []
    for source, memory in ("pageable", "pageable"), route:
        dst = placed(np.zeros((3, 8), dtype), memory)
        restride.copy(restride.indexed(dst, [0, 0, 1, 1, 2, 2]), placed(src, source), op="sum")
        results.append(fetched(dst))
    assert results[0][0, 0] == 2 * tiny
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 1, 2, 3), (2, 1, 0, 3)])
def test_a_large_batch_of_images_is_normalised(route, order):
    rng = np.random.default_rng(2)
    images = rng.integers(0, 256, (9, 130, 150, 3), "u1")
    view = np.s_[:, 3:-4, 5:]
    scale, bias = (rng.random((1, 1, 1, 3)).transpose(order) for _ in "sb")
    expected = scaled(images[view].transpose(order), "f2", scale, bias)
    dst, src = placed(np.zeros(expected.shape, "f2"), route[1]), placed(images, route[0])
    restride.copy(dst, src[view].transpose(order), cast=True, scale=scale, bias=bias)
    assert fetched(dst).tobytes() == expected.tobytes()


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_cast_larger_than_the_cache_is_right(is_transposed):
    src = np.random.default_rng(3).random((3001, 3003), "f4")[:, 1:]
    src = src.T if is_transposed else src
    dst = np.zeros((src.shape[0], src.shape[1] + 1), "f8")
    scale = np.arange(src.shape[1], dtype="f4")
    restride.copy(dst[:, 1:], src, cast=True, scale=scale)
    assert np.array_equal(dst[:, 1:], src * scale.astype("f8"))
    assert not dst[:, 0].any()


def test_the_narrower_numbers_cross_the_link(gpu):
    for host, device in ("f4", "f2"), ("u1", "f4"):
        sides = np.zeros(1 << 20, host), restride.empty(1 << 20, device, "device")
        for pair in sides, sides[::-1]:
            explanation = restride.explain(*pair, cast=True, scale=2)
            assert explanation.link_bytes == min(side.nbytes for side in sides)


def test_a_plan_takes_a_hosts_scale_once_and_a_gpus_at_each_run(memory):
    dst, scale = placed(np.zeros(3, "f4"), memory), placed(np.ones(3, "f4"), memory)
    plan = restride.plan([(dst, 2)], scale=scale)
    restride.copy(scale, [1, 2, 3])
    plan.run()
    assert fetched(dst).tolist() == ([2, 4, 6] if memory in ("device", "managed") else [2, 2, 2])


def test_each_pair_of_a_batch_may_have_its_own(route):
    dsts = [placed(np.zeros(2, "f4"), route[1]) for _ in range(3)]
    pairs = [(dst, placed(np.array([1, 2], "u1"), route[0])) for dst in dsts]
    for scale, bias, expected in [
        ([1, 2, 2], None, [[1, 2], [2, 4], [2, 4]]),
        ([1, 2, 3], 1, [[2, 3], [3, 5], [4, 7]]),
        ([10, 20], [None, np.array([1, 2]), 5], [[10, 40], [11, 42], [15, 45]]),
    ]:
        restride.copy_many(pairs, cast=True, scale=scale, bias=bias)
        assert [fetched(dst).tolist() for dst in dsts] == expected
    with pytest.raises(ValueError, match="scale could mean one number for each pair"):
        restride.copy_many(pairs[:2], cast=True, scale=[10, 20])


def test_a_datatype_takes_numbers(route):
    dst = placed(np.ones(3, "f4"), route[1])
    layout = restride.Layout.indexed([2, 1], [3, 0], "int16")
    src = restride.typed(placed(np.arange(5, dtype="i2"), route[0]), layout)
    restride.copy(dst, src, cast=True, scale=0.5, bias=1, op="sum")
    assert fetched(dst).tolist() == [3.5, 4, 2]
    totals = restride.indexed(dst, [0, 0, -1], negative="skip")
    restride.copy(totals, src, cast=True, op="sum")
    assert fetched(dst).tolist() == [10.5, 4, 2]


def test_pythons_numbers_are_scaled_before_they_are_converted():
    dst = np.zeros(2, "u1")
    restride.copy(dst, [0.5, 2], cast=True, scale=255)
    assert dst.tolist() == [127, 255]
    restride.copy(dst, [1.9, -3], cast=True)
    assert dst.tolist() == [1, 0]


def test_a_complex_number_gets_the_bias_in_its_real_part():
    dst = np.zeros(1, "c8")
    restride.copy(dst, np.array([1 + 2j]), cast=True, scale=2, bias=1)
    assert dst.tolist() == [3 + 4j]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scale": np.ones(2)}, ValueError, r"the scale from shape \(2,\) into shape \(2, 3\)"),
        ({"bias": np.ones((2, 2, 3))}, ValueError, "broadcast the bias"),
        ({"scale": 1j}, TypeError, "scale must hold real numbers"),
        ({"bias": np.ones(3, "c8")}, TypeError, "bias must hold real numbers"),
        ({"bias": "1"}, TypeError, "bias"),
        ({"scale": [1, [2]]}, ValueError, "scale"),
        ({"scale": 10**400}, OverflowError, "scale"),
        ({"scale": 2, "cast": False}, TypeError, "cast=True converts"),
    ],
)
def test_a_bad_coefficient_is_named_and_nothing_is_written(options, error, message):
    dst = np.zeros((2, 3), "f4")
    with pytest.raises(error, match=message):
        restride.copy(dst, np.ones((2, 3), "u1"), **{"cast": True} | options)
    assert not dst.any()


def test_what_is_no_real_number_cannot_become_one():
    with pytest.raises(TypeError, match="complex64 to float32"):
        restride.copy(np.zeros(1, "f4"), np.zeros(1, "c8"), cast=True)
    with pytest.raises(TypeError, match="cannot compute with"):
        restride.copy(np.zeros(1, "S2"), np.zeros(1, "S2"), scale=2)


def test_a_gpus_scale_may_not_be_written_by_its_copy(gpu):
    matrix = placed(np.ones((2, 2), "f4"), "device")
    with pytest.raises(ValueError, match="may share bytes with a destination"):
        restride.copy(matrix, matrix, scale=matrix[0])


def test_many_images_are_stacked_and_normalised(route):
    images = np.random.default_rng(4).integers(0, 256, (6, 5, 8, 3), "u1")
    scale, out = [[[1.0]], [[0.5]], [[0.25]]], placed(np.zeros((6, 3, 5, 8), "f2"), route[1])
    planes = [placed(image, route[0]).transpose(2, 0, 1) for image in images]
    restride.stack(planes, out=out, cast=True, scale=scale, bias=-1)
    assert_same(fetched(out), scaled(images.transpose(0, 3, 1, 2), "f2", scale, -1))


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16])
def test_short_floats_are_stored_at_odd_addresses(route, dtype):
    values, memory = np.linspace(-300, 300, 101, dtype="f4"), placed(np.zeros(203, "u1"), route[1])
    src, expected = placed(values, route[0]), bytes(1) + values.astype(dtype).tobytes()
    dst = restride.view(memory, dtype, 101, offset=1)
    # A lone copy and a batch have kernels of their own.
    for pairs in [(dst, src)], [(dst[:50], src[:50]), (dst[50:], src[50:])]:
        restride.copy(memory, np.uint8(0))
        restride.copy_many(pairs, cast=True)
        assert fetched(memory).tobytes() == expected


def test_subnormals_are_kept_though_the_threads_flush_them(torch):
    run_python("""
        import numpy as np, torch, restride
        tiny = np.full(1 << 21, 1e-40)
        expected, busy = tiny.astype("f4").view("u4"), torch.ones(1 << 20)
        torch.set_flush_denormal(True)
        for length in [10, 5000, *[len(tiny)] * 10]:
            for make in torch.from_numpy, restride.Array:
                out = np.zeros(length, "f4")
                busy.add_(1)
                restride.copy(make(out), make(tiny[:length]), cast=True)
                restride.copy(make(out), make(np.zeros(length, "f4")), op="sum")
                assert (out.view("u4") == expected[:length]).all()
        assert tiny[:1].astype("f4").view("u4") == 0 or not torch.set_flush_denormal(True)
    """)
