"""PyTorch's tensors, streams and graphs."""

import weakref

import numpy as np
import pytest
from support import DLPACK, Only, fetched, run_python

import restride

DTYPES = [
    "bool",
    "uint8",
    "int64",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "complex64",
    "float64",
]
# About 50 ms.
DELAY_CYCLES = 100_000_000


@pytest.fixture(params=["cpu", "pinned", "cuda"])
def place(request, torch):
    if request.param == "cpu":
        return lambda tensor: tensor
    request.getfixturevalue("cuda_torch")
    return torch.Tensor.cuda if request.param == "cuda" else torch.Tensor.pin_memory


@pytest.fixture
def side_stream(cuda_torch):
    """Makes a stream current that the default one does not wait for."""
    cuda_torch.cuda.synchronize()
    with cuda_torch.cuda.stream(stream := cuda_torch.cuda.Stream()):
        yield stream
    cuda_torch.cuda.synchronize()


def delay(torch):
    torch.cuda._sleep(DELAY_CYCLES)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_goes_there_and_back(torch, place, name):
    dtype = getattr(torch, name)
    src = torch.arange(60).reshape(3, 4, 5).to(dtype)[:, 1:, ::2].permute(2, 0, 1)
    there, own = place(torch.empty(src.shape, dtype=dtype)), restride.empty(src.shape, dtype)
    restride.copy(there, src)
    restride.copy(own, there)
    # An older PyTorch has these dtypes, but does not take them from DLPack.
    is_known = torch.__version__ >= {"bool": "2.2", "float8": "2.11"}.get(name.split("_")[0], "2")
    back = torch.from_dlpack(own) if is_known else torch.from_dlpack(own.view("u1")).view(dtype)
    assert back.dtype == dtype
    assert torch.equal(back.view(torch.uint8), src.contiguous().view(torch.uint8))


def test_parameters_scalars_and_empty_tensors(torch, place):
    weight = torch.nn.Parameter(place(torch.zeros(2, 3)))
    restride.copy(weight[:, 1], torch.tensor(4.0, requires_grad=True))
    restride.copy(weight[:0], torch.empty(0, 3))
    assert fetched(weight * 2).tolist() == [[0, 8, 0]] * 2


def test_conjugate_and_negative_bits_are_never_dropped(torch, place):
    values = place(torch.tensor([1 + 2j, 3 - 4j]))
    for lazy, expected in (values.conj(), [1 - 2j, 3 + 4j]), (values.conj().imag, [-2, 4]):
        out = torch.empty(2, dtype=lazy.dtype)
        restride.copy_async(out, lazy).wait()
        assert out.tolist() == expected
        with pytest.raises(ValueError, match="resolve_conj"):
            restride.copy(lazy, out)
        with pytest.raises(ValueError, match="resolve_conj"):
            restride.plan([(out, lazy)])


def test_tensors_with_no_strided_memory_are_refused(torch):
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(4)[2:]
    freed = torch.ones(5000)[-2:]
    freed.untyped_storage().resize_(0)
    for tensor in torch.ones(2).to_sparse(), torch.ones(4, device="meta")[2:], fake, freed:
        with pytest.raises(TypeError):
            restride.copy(torch.zeros(2), tensor)


def test_the_advice_for_a_distributed_tensor_works(torch):
    pytest.importorskip("torch.distributed.tensor._api")
    output = run_python("""
        import pytest, restride, torch, torch.distributed as dist
        from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
        tensor = distribute_tensor(torch.zeros(3), DeviceMesh("cpu", [0]), [Shard(0)])
        with pytest.raises(TypeError, match=r"tensor.to_local\\(\\)"):
            restride.copy(tensor, 1)
        restride.copy(tensor.to_local(), 1)
        print((tensor * 2).to_local().tolist())
    """)
    assert output == "[2.0, 2.0, 2.0]"


def test_a_plan_keeps_the_storage_that_a_tensor_gives_up(torch, place):
    from torch.multiprocessing.reductions import StorageWeakRef

    weight, out = torch.nn.Parameter(place(torch.ones(1000))), np.zeros(1000, "f4")
    plan, storage = restride.plan([(out, weight)]), StorageWeakRef(weight.untyped_storage())
    weight.data = place(torch.zeros(1000))
    assert not storage.expired()
    plan.run()
    assert out.all()


def test_the_package_may_be_the_last_to_hold_a_tensor_over_its_own_memory(torch, memory):
    if memory in ("device", "managed") and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    own, out = restride.empty(4, "f4", memory), np.zeros(4, "f4")
    own[...] = 1
    assert torch.from_dlpack(own[:0]).shape == (0,)
    plan = restride.plan([(out, torch.from_dlpack(own))])
    event = plan.run_async()
    del own, plan
    event.wait()
    assert out.all()


def test_a_tensor_is_an_index_list(torch, place):
    table, out = place(torch.arange(12.0).reshape(4, 3)), place(torch.zeros(2, 3))
    for index in torch.tensor([3, 1]), torch.tensor([3, 1], dtype=torch.uint8):
        restride.copy(out.zero_(), restride.indexed(table, place(index)))
        assert torch.equal(out, table[[3, 1]])
    restride.copy(out, restride.indexed(table, place(torch.arange(4))[::2]))
    assert torch.equal(out, table[::2])


def test_a_data_loaders_workers_copy(torch, place):
    restride.copy(place(torch.zeros(500, 500)), torch.ones(500, 500).T)

    def transposed(rows):
        batch = torch.empty(2, len(rows))
        restride.copy_async(batch, np.stack(rows).T).wait()
        return batch

    rows = list(np.arange(8, dtype="f4").reshape(4, 2))
    options = {"num_workers": 1, "collate_fn": transposed, "multiprocessing_context": "fork"}
    batches = torch.utils.data.DataLoader(rows, batch_size=2, **options)
    assert [batch.tolist() for batch in batches] == [[[0, 2], [1, 3]], [[4, 6], [5, 7]]]


def test_a_child_may_be_the_first_to_copy_after_pytorch_started_cuda(cuda_torch):
    output = run_python("""
        import os, numpy as np, restride, torch
        on_gpu = torch.ones(3, device="cuda")
        if os.fork() == 0:
            own = restride.empty(3, "f4")
            restride.copy_async(own, torch.ones(3)).wait()
            try:
                restride.copy(own, on_gpu)
            except RuntimeError:
                print(own.memory, np.asarray(own).sum(), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """)
    assert output == "pageable 3.0"


@pytest.mark.parametrize("call", [restride.copy, restride.copy_async])
@pytest.mark.parametrize("host", ["pageable", "pinned", "own"])
def test_copies_lie_between_the_current_streams_kernels(cuda_torch, side_stream, call, host):
    torch = cuda_torch
    src, dst = torch.zeros(512, 512, device="cuda"), torch.zeros(512, 512, device="cuda")
    middle = torch.zeros(512, 512, pin_memory=host == "pinned")
    middle = restride.empty((512, 512), "f4") if host == "own" else middle
    for value in 1, 2:
        delay(torch)
        src.fill_(value)
        call(middle, src.T)
        call(dst, middle.T)
        src.zero_()
        assert dst.min().item() == value


def test_a_host_copy_of_a_pinned_tensor_follows_its_download(cuda_torch, side_stream):
    pinned, out = cuda_torch.zeros(1000).pin_memory(), np.zeros(1000, "f4")
    ones = cuda_torch.ones(1000, device="cuda")
    delay(cuda_torch)
    pinned.copy_(ones, non_blocking=True)
    restride.copy(out, pinned)
    assert out.all()


@pytest.mark.parametrize("way", ["current", "object", "integer"])
def test_a_copy_waits_for_no_other_stream(cuda_torch, way):
    torch = cuda_torch
    own, src = torch.cuda.Stream(), torch.ones(64, 64, device="cuda")
    dst = restride.empty((64, 64), "f4")
    stream = {"current": None, "object": own, "integer": own.cuda_stream}[way]
    for is_warm in False, True:
        torch.cuda.synchronize()
        torch.cuda._sleep(DELAY_CYCLES * 5 * is_warm)
        with torch.cuda.stream(own if stream is None else None):
            restride.copy(dst, src.T, stream=stream)
            restride.copy_async(dst, src.T, stream=stream).wait()
    assert not torch.cuda.default_stream().query()
    assert np.asarray(dst).all()


def test_events_order_streams_and_keep_owners(cuda_torch, side_stream):
    torch = cuda_torch
    other, third = torch.cuda.Stream(), torch.cuda.Stream()
    first, second = torch.zeros(2, 1000, device="cuda")
    for value in 1, 2:
        src = torch.full((1000,), float(value)).pin_memory()
        alive = weakref.ref(src)
        torch.cuda._sleep(DELAY_CYCLES * 4)
        uploaded = restride.copy_async(first, src)
        del src
        moved = restride.copy_async(second, first, stream=other, after=[uploaded])
        moved.wait_on(third)
        if value == 2:
            assert not moved.done()
            assert alive() is not None
        with torch.cuda.stream(third):
            assert second.min().item() == value


@pytest.mark.parametrize("names", [DLPACK, ["__cuda_array_interface__"]])
def test_a_bare_protocol_on_the_current_stream_is_followed(cuda_torch, side_stream, names):
    src = cuda_torch.zeros(1000, device="cuda")
    delay(cuda_torch)
    src.fill_(1)
    assert fetched(Only(src, *names)).all()


def test_own_memory_is_not_reused_under_a_running_kernel(cuda_torch, side_stream):
    staged = cuda_torch.from_dlpack(restride.empty(1 << 20, "f4")).fill_(1)
    there = cuda_torch.empty(1 << 20, device="cuda")
    assert staged.is_pinned()
    delay(cuda_torch)
    there.copy_(staged, non_blocking=True)
    del staged
    np.asarray(restride.empty(1 << 20, "f4"))[...] = 0
    assert there.min().item() == 1


def test_own_memory_outlasts_the_default_stream_while_another_is_current(cuda_torch):
    torch, other = cuda_torch, cuda_torch.cuda.Stream()
    staged = torch.from_dlpack(restride.empty(1 << 20, "f4")).fill_(1)
    there = torch.empty(1 << 20, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY_CYCLES * 4)
    there.copy_(staged, non_blocking=True)
    with torch.cuda.stream(other):
        del staged
    np.asarray(restride.empty(1 << 20, "f4"))[...] = 0
    assert there.min().item() == 1


def test_a_mirrored_arrays_host_waits_for_kernels(cuda_torch, side_stream):
    mirrored = restride.Mirrored(np.ones(1000, "f4"))
    tensor = cuda_torch.from_dlpack(mirrored.update_on_device())
    delay(cuda_torch)
    tensor += 1
    assert (np.asarray(mirrored.read_on_host()) == 2).all()


def test_a_warmed_copy_is_captured_in_a_graph(cuda_torch):
    torch = cuda_torch
    src, dst = torch.zeros(300, 200, device="cuda"), torch.zeros(200, 300, device="cuda")
    rows, index = torch.zeros(2, 2, 300).pin_memory(), torch.tensor([0, 1], device="cuda")
    plan = restride.plan([(rows[1], restride.indexed(dst, [7, 5]))])

    def step():
        event = restride.copy_async(dst, (src + 1).T)
        plan.run_async(after=event)
        return restride.copy_async(rows[0], restride.indexed(dst, index))

    step().wait()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
        with pytest.raises(RuntimeError, match="capturing"):
            restride.copy(dst, src.T)
        with pytest.raises(RuntimeError, match="cannot be captured"):
            restride.copy_async(dst, np.zeros((200, 300), "f4"))
    plan = None
    for chosen in [3, 9], [199, 0]:
        src.normal_()
        index.copy_(torch.tensor(chosen))
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(rows.view(4, 300), (src + 1).T[[*chosen, 7, 5]].cpu())
    index[0] = 200
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="200"):
        captured.check_replays()


def test_the_current_gpu_is_the_default_device(cuda_torch):
    last = cuda_torch.cuda.device_count() - 1
    with cuda_torch.cuda.device(last):
        cuda_torch.zeros(1, device="cuda")
        assert restride.empty(1, "u1", "device").device == last
        assert restride.Mirrored(np.zeros(1)).device == last
    assert restride.empty(1, "u1", "device", cuda_torch.device("cuda", last)).device == last


@pytest.mark.parametrize("policy", ["active", "passive"])
def test_a_copy_straight_after_an_operation_is_right_on_either_pools_threads(
    torch, monkeypatch, policy
):
    monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    run_python("""
        import os, torch, restride
        restride.configure(threads=2)
        torch.set_num_threads(2)
        src, dst = torch.randn(1500, 1500), torch.empty(1500, 1500)
        for _ in range(20):
            restride.copy(dst, src.add_(1).T)
            assert torch.equal(dst, src.T)
            restride.copy_many(list(zip(dst.view(-1, 500), src.add_(1).view(-1, 500))))
            assert torch.equal(dst, src)
        # A child has none of those threads, and must not wait for them.
        if (child := os.fork()) == 0:
            restride.copy(dst, src.T)
            os._exit(int((dst.numpy() != src.numpy().T).any()))
        assert os.waitpid(child, 0)[1] == 0
    """)
