"""With `restride.torch.enable`, PyTorch's own copies give what they give without it."""

import contextlib
import doctest
import itertools
import mmap
import os
import random
import signal
import threading
import warnings

import pytest

torch = pytest.importorskip("torch")

import restride.torch  # noqa: E402
from restride.torch import disable, enable, statistics  # noqa: E402

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
EIGHT_BIT_FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
VERBATIM = [*INTEGERS, *FLOATS, *EIGHT_BIT_FLOATS, "complex64", "complex128"]
# About 50 ms on a GPU, in its cycles.
PAUSE = 100_000_000


@pytest.fixture(autouse=True)
def every_copy_offered():
    with enable(min_bytes=0):
        statistics(reset=True)
        yield


@pytest.fixture(params=["hh", "hd", "dh", "pd", "dp", "dd"])
def way(request):
    """The source's kind of memory, then the destination's."""
    if request.param != "hh":
        request.getfixturevalue("cuda_torch")
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda_torch")
    return request.param


def place(tensor, letter):
    with disable():
        return {"h": tensor.clone, "p": tensor.pin_memory, "d": tensor.cuda}[letter]()


def noise(count, name, letter="h", seed=0):
    """Any bits at all, so floats include NaNs, and Booleans are not just 0 and 1."""
    dtype, generator = getattr(torch, name), torch.Generator().manual_seed(seed)
    raw = torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8, generator=generator)
    return place(raw, letter).view(dtype)


def bits(tensor):
    with disable():
        return tensor.view(torch.uint8).cpu().numpy().tobytes()


@contextlib.contextmanager
def counted():
    """Gives a list, to which the statistics of the block are added at its end."""
    seen = []
    statistics(reset=True)
    yield seen
    seen.append(statistics())


def any_view(rng, shape):
    """Gives a buffer's length, and what makes a view of it with any order, steps and margins."""
    strides, size = [0] * len(shape), 1
    for axis in rng.sample(range(len(shape)), len(shape)):
        strides[axis] = size * rng.choice([1, 1, 1, 2])
        size = strides[axis] * (shape[axis] + rng.choice([0, 0, 3]))
    offset = rng.randrange(3)
    return size + offset, lambda buffer: buffer.as_strided(shape, strides, offset)


def test_any_layouts_and_dtypes_give_the_same_bytes_and_touch_no_others(way):
    rng = random.Random(way)
    for seed, name in enumerate(VERBATIM * 3):
        shape = [rng.choice([1, 2, 3, 7, 32]) for _ in range(rng.randrange(5))]
        narrower = [rng.choice([length] * 5 + [1]) for length in shape[rng.randrange(5) // 4 :]]
        (dst_count, dst_of), (src_count, src_of) = any_view(rng, shape), any_view(rng, narrower)
        src = src_of(noise(src_count, name, way[0], seed))
        ours, theirs = (noise(dst_count, name, way[1], 1000) for _ in range(2))
        with disable():
            dst_of(theirs).copy_(src)
        with counted() as seen:
            dst_of(ours).copy_(src)
        assert bits(ours) == bits(theirs), (name, shape)
        assert (seen[0].routes[way].copies, seen[0].copies) == (1, 1), (name, shape, seen)
        assert seen[0].bytes == dst_of(ours).nbytes


def hard_values(name, letter):
    """Every value of up to 16 bits. Of longer types, any bits, and the neighbours of ties."""
    dtype = getattr(torch, name)
    with disable():
        if dtype.itemsize <= 2:
            return place(torch.arange(1 << 16).to(torch.int16), letter).view(dtype)
        whole = {4: torch.int32, 8: torch.int64}[dtype.itemsize]
        anything = noise(1 << 15, name).view(whole)
        shifts = torch.arange(len(anything), dtype=whole) % (8 * dtype.itemsize)
        ties = (anything >> shifts << shifts).view(-1, 1) + torch.tensor([-1, 0, 1], dtype=whole)
        return place(torch.cat([anything >> shifts, ties.flatten()]), letter).view(dtype)


@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_a_cast_is_taken_only_if_all_its_bits_are_pytorchs(way, source):
    values, taken = hard_values(source, way[0]), set()
    # PyTorch has other code for dense, strided and transposed tensors, and for the ends of rows.
    sources = [values, values[:-5:3], values.view(-1, 64).T]
    whole = ["bool", *INTEGERS] if way in ("hh", "dd") else ["bool", "int64", "uint8"]
    targets = [name for name in [*FLOATS, *whole] if name != source]
    for target, src, non_blocking in itertools.product(targets, sources, [False, True]):
        empty = torch.zeros(src.shape, dtype=getattr(torch, target))
        ours, theirs = place(empty, way[1]), place(empty, way[1])
        with disable():
            theirs.copy_(src, non_blocking)
        with counted() as seen:
            ours.copy_(src, non_blocking)
        if way != "hh":
            torch.cuda.synchronize()
        assert bits(ours) == bits(theirs), (target, src.stride(), non_blocking)
        taken |= set() if seen[0].passed_on else {target}
    if source in FLOATS:
        shorter = {"float32": {"float16", "bfloat16"}, "bfloat16": {"float16"}}
        expected = (shorter | {"float16": {"float32", "bfloat16"}}).get(source, set())
        if way != "dd":
            expected = set()
        elif torch.cuda.get_device_capability() < (8, 0):
            expected -= {"bfloat16"}
    else:
        expected = set(targets) - ({"bfloat16"} if values.itemsize > 2 else set())
    assert taken == expected


def test_booleans_keep_the_bytes_that_pytorch_gives_them(way):
    values = noise(64 * 64, "bool", way[0]).view(64, 64)
    for src in (values, values.T, values[:, ::2]):
        ours, theirs = (place(torch.zeros(src.shape, dtype=torch.bool), way[1]) for _ in range(2))
        with disable():
            theirs.copy_(src)
        ours.copy_(src)
        assert bits(ours) == bits(theirs)


def assign_slice(x):
    out = torch.zeros(4, 6, 5, 3)
    out[::2, 1:4, :4] = x[..., :3]
    return out


def load_state(x):
    layer = torch.nn.Conv2d(3, 2, (4, 5), bias=False)
    layer.load_state_dict({"weight": x})
    return layer.weight


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.permute(0, 3, 1, 2).contiguous(),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.mT.clone(),
        lambda x: x.mT.reshape(-1),
        lambda x: x.mT.to("cpu", copy=True),
        lambda x: x.view(torch.int32).mT.to(torch.float64),
        lambda x: torch.empty(7, 2, 3, 4, 5).copy_(x),
        assign_slice,
        load_state,
    ],
)
def test_each_way_of_copying_is_taken_with_the_same_strides_and_version(call):
    x = torch.randn(2, 3, 4, 5)
    with disable():
        theirs = call(x)
    with counted() as seen:
        ours = call(x)
    assert seen[0].copies >= 1
    assert torch.equal(ours, theirs)
    assert (ours.stride(), ours._version) == (theirs.stride(), theirs._version)


def test_gradients_are_the_same_and_an_overwritten_tensor_is_noticed(device):
    def gradient():
        x = torch.linspace(0, 1, 24).view(2, 3, 4).requires_grad_()
        y = torch.zeros(4, 3, 2, device=device)
        y[1:] = x.to(device).permute(2, 1, 0)[1:].contiguous().sin()
        y.cpu().square().sum().backward()
        return x.grad

    ours = gradient()
    assert statistics().copies >= 3
    with disable():
        assert torch.equal(ours, gradient())
    weight, x = torch.ones(2, device=device, requires_grad=True), torch.ones(2, device=device)
    product = (weight * x).sum()
    x.copy_(torch.zeros(2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def named(*names):
    if not hasattr(torch.Tensor, "refine_names"):
        pytest.skip("needs a PyTorch with named tensors")
    return torch.ones(2, 2, names=names)


def inference_tensor():
    with torch.inference_mode():
        return torch.ones(4)


def shifted(x):
    return x[1:].copy_(x[:-1])


def transposed_in_place(x):
    return x[:, :3].copy_(x[:, :3].T)


ODD_COPIES = {
    "shapes differ": lambda: torch.zeros(3, 4).copy_(torch.ones(4, 3)),
    "the source has more axes": lambda: torch.zeros(4).copy_(torch.ones(1, 4)),
    "the source is empty": lambda: torch.zeros(4).copy_(torch.ones(0)),
    "both are empty": lambda: torch.zeros(0, 3).copy_(torch.ones(3)),
    "an expanded destination": lambda: torch.zeros(1).expand(4).copy_(torch.ones(4)),
    "overlapping windows": lambda: torch.zeros(5).unfold(0, 2, 1).copy_(torch.arange(2.0)),
    "a partial overlap": lambda: shifted(torch.arange(8.0)),
    "an unchecked overlap": lambda: transposed_in_place(torch.arange(12.0).view(3, 4)),
    "itself": lambda: (x := torch.arange(4.0)).copy_(x),
    "a leaf": lambda: torch.zeros(4, requires_grad=True).copy_(torch.ones(4)),
    "an inference tensor": lambda: inference_tensor().copy_(torch.ones(4)),
    "a conjugate source": lambda: torch.full((4,), 1j).conj().clone(),
    "a conjugate destination": lambda: torch.full((4,), 2j).conj().copy_(torch.full((4,), 1j)),
    "a negative source": lambda: torch.full((4,), 1j).conj().imag.clone(),
    "complex to real": lambda: torch.zeros(4).copy_(torch.full((4,), 1 + 1j)).add(0),
    "lazy zeros": lambda: torch.ones(3).copy_(torch._efficientzerotensor(4)[1:]),
    "a number": lambda: torch.zeros(4).copy_(2.5),
    "names that spread": lambda: torch.zeros(2, 2).copy_(named("a", "b")),
    "names that clash": lambda: named("b", "a").copy_(named("a", "b")),
    "sparse": lambda: torch.zeros(4).copy_(torch.ones(4).to_sparse()),
    "meta": lambda: torch.zeros(4).copy_(torch.ones(4, device="meta")),
    "copy on write": lambda: ((x := torch.ones(4))._lazy_clone().copy_(torch.zeros(4)), x),
    "a transposed bit field": lambda: noise(4, "bits8").view(2, 2).T.contiguous().view(torch.uint8),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ODD_COPIES)
def test_an_odd_copy_has_pytorchs_result_or_error_and_prints_nothing(name, capfd):
    def outcome():
        try:
            return repr(ODD_COPIES[name]())
        except (RuntimeError, TypeError) as error:
            return type(error), str(error)

    with disable():
        theirs = outcome()
    capfd.readouterr()
    assert outcome() == theirs
    assert capfd.readouterr() == ("", "")


def test_no_tensor_is_kept_alive_by_a_copy_that_is_taken_passed_on_or_refused():
    dst, sources = torch.zeros(4), [torch.ones(4), torch.ones(4).double(), torch.ones(5)]
    for src in sources:
        with contextlib.suppress(RuntimeError):
            dst.copy_(src)
    assert [tensor._use_count() for tensor in (dst, *sources)] == [1] * 4


def test_subclasses_and_modes_see_the_same_calls():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Marked(torch.Tensor):
        pass

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, call, types, arguments=(), options=None):
            calls.append(call)
            return call(*arguments, **options or {})

    x, calls = torch.arange(6.0).view(2, 3).as_subclass(Marked).T, []
    with Listing():
        ours = x.contiguous()
    assert (type(ours), ours.tolist(), statistics().copies) == (Marked, x.tolist(), 1)
    our_calls, calls = calls, []
    with disable(), Listing():
        x.contiguous()
    assert our_calls == calls


def test_autocast_vmap_and_inference_mode_give_the_same(device):
    def results():
        with torch.autocast(device, torch.bfloat16):
            mixed = x.mT.contiguous() @ x
        with torch.inference_mode():
            inferred = x.mT.contiguous()
        return mixed, inferred, torch.vmap(lambda it: it.T.contiguous())(x)

    x = torch.randn(3, 8, 8, device=device)
    ours = results()
    assert statistics().copies >= 3
    with disable():
        assert all(map(torch.equal, ours, results()))


def test_other_threads_copy_through_it_at_the_same_time(way):
    def work(number):
        src = place(torch.arange(number, number + (1 << 19)), way[0]).view(512, -1).T
        ready.wait()
        ready.wait()
        results[number] = [place_empty(src.shape).copy_(src) for _ in range(4)], src

    def place_empty(shape):
        device = "cuda" if way[1] == "d" else "cpu"
        return torch.empty(shape, dtype=torch.int64, device=device, pin_memory=way[1] == "p")

    results, ready = {}, threading.Barrier(4)
    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    with disable():
        for thread in threads:
            thread.start()
        ready.wait()
    enable(min_bytes=0)
    statistics(reset=True)
    ready.wait()
    for thread in threads:
        thread.join()
    assert statistics().routes[way].copies == 12
    assert all(torch.equal(it.cpu(), src.cpu()) for made, src in results.values() for it in made)


class Planes(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, number):
        planes = torch.full((512, 512, 3), number).permute(2, 0, 1).contiguous()
        return planes.sum(), statistics().copies, len(os.listdir("/proc/self/task"))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_data_loaders_worker_counts_its_own_copies_and_starts_no_threads():
    torch.ones(1024, 1024).T.contiguous()
    loader = torch.utils.data.DataLoader(
        Planes(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    sums, copies, threads = zip(*loader, strict=True)
    assert (sums, copies, threads) == ((0, 3 << 18), (1, 1), (1, 1))


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    x = torch.ones(2, 1024, 1024).add_(1)
    x.mT.contiguous()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(int((x.mT.contiguous().numpy() != 2).any() or statistics().copies != 1))
    assert os.waitpid(child, 0)[1] == 0


def test_a_copy_into_untouched_memory_keeps_the_bytes_around_it():
    memory = torch.frombuffer(mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE), dtype=torch.uint8)
    memory[0] = memory[-1] = 7
    memory[1:-1] = (src := noise(len(memory) - 2, "uint8"))
    assert (memory[0], memory[-1], torch.equal(memory[1:-1], src)) == (7, 7, True)
    assert statistics().bytes >= src.nbytes


def test_a_setting_lasts_until_the_next_or_the_end_of_its_block():
    def is_taken(count):
        with counted() as seen:
            torch.empty(count, dtype=torch.uint8).clone()
        return seen[0].copies == 1

    enable(min_bytes=100)
    assert (is_taken(99), is_taken(100)) == (False, True)
    with disable():
        assert not is_taken(100)
        with contextlib.suppress(KeyError), enable(min_bytes=0):
            assert is_taken(1)
            raise KeyError
        assert not is_taken(100)
    assert (is_taken(99), is_taken(100)) == (False, True)
    disable()
    assert not is_taken(100)


@pytest.mark.parametrize(
    ("value", "error"), [(-1, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_a_bad_threshold_is_named(value, error):
    with pytest.raises(error, match="min_bytes"):
        enable(min_bytes=value)


def test_an_old_pytorch_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.6.0+cu124")
    with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.7 or later, but this is 2\.6\.0"):
        enable()


def test_another_librarys_kernel_is_left_in_place():
    restride.torch._hook.unregister()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("copy_", lambda dst, src, non_blocking=False: dst.fill_(7), "CPU")
        with pytest.warns(RuntimeWarning, match="another library"):
            enable(min_bytes=0)
        assert torch.zeros(2).clone().tolist() == [7, 7]
    restride.torch._hook.unregister()


def test_pytorch_can_call_the_kernel_with_its_arguments_boxed_or_not():
    kernels = torch._C._dispatch_dump("aten::copy_").splitlines()
    assert [it for it in kernels if it.startswith("CPU:")][0].endswith("[ boxed unboxed ]")
    # With no layer of autograd between, the second call stays boxed all the way down.
    with torch.inference_mode():
        src, direct, boxed = torch.arange(6).reshape(2, 3).T, *torch.zeros(2, 3, 2, dtype=int)
        assert direct.copy_(src) is direct
        assert torch.ops.aten.copy_.default(boxed, src) is boxed
    assert statistics().copies == 2
    assert direct.tolist() == boxed.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_by_default_it_takes_what_gains_and_counts_the_large_copies_that_it_leaves():
    large = torch.zeros(2048, 2048)
    enable()
    large[:8, :8].T.contiguous()
    assert (statistics().copies, statistics().passed_on) == (0, {})
    large.T.contiguous()
    large[:256].clone()
    large.bfloat16()
    large.view(torch.complex64).conj().clone()
    large[:, :512].copy_(large[:, 512:1024])
    seen = statistics(reset=True)
    assert (seen.copies, seen.bytes, seen.routes["hh"].bytes) == (1, large.nbytes, large.nbytes)
    assert seen.seconds == seen.routes["hh"].seconds > 0
    reasons = ["no faster", "different bits", "unusual tensor", "overlap"]
    assert seen.passed_on == dict.fromkeys(reasons, 1)
    assert str(seen).splitlines()[1].split()[:6] == ["hh:", "host", "to", "host", "1", "16.8"]
    assert (statistics().copies, statistics().passed_on) == (0, {})


def test_a_glance_at_small_rows_leaves_only_what_would_not_gain():
    rows = torch.zeros(1 << 16, 16, dtype=torch.uint8)
    enable()
    rows.clone()
    rows[:, :8].contiguous()
    assert (statistics().copies, statistics().passed_on) == (0, {"no faster": 2})
    rows[:, :8].half()
    rows.view(torch.int16)[:, :7].contiguous()
    assert statistics().copies == 2


@pytest.mark.skipif(torch.__version__ < (2, 9), reason="needs PyTorch 2.9")
@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_profiler_shows_the_copy_inside_pytorchs():
    x = torch.ones(8, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        x.T.contiguous()
    [event] = [it for it in profile.events() if it.name.startswith("restride")]
    assert (event.name, event.cpu_parent.name) == ("restride::copy hh", "aten::copy_")


def test_the_public_names_have_examples_that_run():
    names = [name for name in dir(restride.torch) if not name.startswith("_")]
    assert names == restride.torch.__all__
    for item in [restride.torch, *(getattr(restride.torch, name) for name in names)]:
        known = {"torch": torch, "restride": restride}
        test = doctest.DocTestParser().get_doctest(item.__doc__, known, item.__name__, None, None)
        failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
        assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("is_default_stream", [False, True])
def test_copies_keep_the_order_of_the_current_stream(cuda_torch, is_default_stream, non_blocking):
    expected = torch.arange(1 << 22, dtype=torch.int32).view(2048, -1)
    stream = torch.cuda.default_stream() if is_default_stream else torch.cuda.Stream()
    # The first round loads kernels, which may wait for the GPU and so hide a missing wait.
    for _ in range(2):
        with torch.cuda.stream(stream):
            source, result = place(expected, "h"), torch.zeros_like(expected)
            first, second = torch.zeros(2, 2048, 2048, dtype=torch.int32, device="cuda")
            statistics(reset=True)
            torch.cuda._sleep(PAUSE)
            before = first.add(5)
            first.copy_(source, non_blocking)
            source.zero_()
            torch.cuda._sleep(PAUSE)
            first.add_(1)
            second.copy_(first.T, non_blocking)
            second.add_(1)
            result.copy_(second.T, non_blocking)
            assert torch.equal(result, expected + 2)
            assert [statistics().routes[it].copies for it in ("hd", "dd", "dh")] == [1, 1, 1]
            assert before.eq(5).all()


def test_a_copy_within_a_gpu_does_not_wait(cuda_torch):
    src, dst = torch.randn(2, 1024, 1024, device="cuda")
    dst.copy_(src.T)
    torch.cuda._sleep(10 * PAUSE)
    dst.copy_(src.T)
    assert not torch.cuda.current_stream().query()
    assert statistics().routes["dd"].copies == 2


def test_a_small_non_blocking_upload_runs_ahead_of_a_busy_stream_as_in_pytorch(cuda_torch):
    src, dst = torch.ones(1 << 18), torch.zeros(1 << 18, device="cuda")
    torch.cuda._sleep(10 * PAUSE)
    dst.copy_(src, non_blocking=True)
    src.zero_()
    assert not torch.cuda.current_stream().query()
    assert statistics().passed_on == {"asynchronous": 1}
    assert dst.all()


def test_pinned_memory_of_a_queued_copy_is_not_reused_before_it_has_run(cuda_torch):
    dst = torch.zeros(8, 1 << 20, device="cuda")
    torch.ones(1 << 20).pin_memory()
    torch.cuda._sleep(10 * PAUSE)
    for number, row in enumerate(dst):
        row.copy_(torch.full((1 << 20,), float(number)).pin_memory(), non_blocking=True)
    assert statistics().passed_on == {"asynchronous": 8}
    assert dst.mean(1).tolist() == list(range(8))


def test_a_graph_captures_copies_and_refuses_those_that_wait(cuda_torch):
    src, on_host = torch.zeros(512, 512, device="cuda"), torch.ones(512, 512)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dst = src.T.contiguous()
        on_host.T.contiguous()
    assert (statistics().passed_on, statistics().copies) == ({"graph capture": 1}, 1)
    src.normal_()
    graph.replay()
    assert torch.equal(dst, src.T)


def test_sync_debug_mode_still_reports_a_transfer(cuda_torch):
    x = torch.ones(4, device="cuda")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchronizing"):
            x.cpu()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_pytorch_runs_a_copy_for_which_restride_has_no_memory(cuda_torch):
    x = torch.randn(1 << 22)
    restride.set_pool_cap("pinned", 0)
    try:
        restride.trim_pool("pinned")
        result = x.cuda().cpu()
    finally:
        restride.set_pool_cap("pinned", None)
    assert statistics().passed_on == {"failed": 2}
    assert torch.equal(result, x)
