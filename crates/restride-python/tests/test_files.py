"""`open`, `load` and `save`, beside the safetensors package and NumPy."""

import errno
import json
import math
import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import fetched, noise, placed, run_python

import restride

safetensors = pytest.importorskip("safetensors")
safetensors_numpy = pytest.importorskip("safetensors.numpy")

# The bits of each dtype of a checkpoint, and the name that it gets here.
DTYPES = {
    "BOOL": (8, "bool"),
    **{f"U{bits}": (bits, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": (bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (bits, f"float{bits}") for bits in (16, 32, 64)},
    "BF16": (16, "bfloat16"),
    "C64": (64, "complex64"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F4": (4, "float4_e2m1fn_x2"),
    "F6_E2M3": (6, "float6_e2m3fn_x4"),
    "F6_E3M2": (6, "float6_e3m2fn_x4"),
}


def weights():
    return {
        "matrix": noise((40, 30), "f4"),
        "höhe/😀": noise((7,), "i2"),
        "scalar": noise((), "f8"),
        "empty": noise((0, 4), "u1"),
        "flags": np.array([True, False, True]),
        "half": noise((3, 5, 7), "f2"),
    }


def assert_same(got, expected):
    def facts(arrays):
        on_host = {name: fetched(array) for name, array in arrays.items()}
        return {name: (it.shape, it.dtype, it.tobytes()) for name, it in on_host.items()}

    assert facts(got) == facts(expected)


def entry(start, stop, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": [stop - start] if shape is None else shape} | {
        "data_offsets": [start, stop]
    }


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def device_of(memory):
    return "cuda:0" if memory in ("device", "managed") else "cpu"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(params=["save", "save_async"])
def save(request):
    if request.param == "save":
        return restride.save
    return lambda *arguments, **options: restride.save_async(*arguments, **options).wait()


def test_a_file_of_the_package_opens_and_loads(path, memory):
    safetensors_numpy.save_file(weights(), path, {"step": "7"})
    checkpoint = restride.open(path)
    assert (dict(checkpoint.metadata), len(checkpoint)) == ({"step": "7"}, 6)
    assert checkpoint["matrix"].path == path
    assert_same(restride.load(path, device_of(memory)), weights())
    assert_same(restride.to(checkpoint, device_of(memory)), weights())
    with pytest.raises(TypeError):
        checkpoint["matrix"] = None


def test_saving_gives_the_bytes_that_the_package_does(path, memory, save):
    arrays = {name: placed(it.T.copy(), memory).T for name, it in weights().items()}
    save(arrays, path, metadata={"step": '"7"\n'})
    assert path.read_bytes() == safetensors_numpy.save(weights(), {"step": '"7"\n'})


@pytest.mark.parametrize("tag", DTYPES)
def test_every_dtype_makes_the_round_trip(path, tmp_path, tag):
    bits, name = DTYPES[tag]
    data = noise((3 * bits,), "u1").tobytes()
    path.write_bytes(file_of({"x": entry(0, len(data), tag, [3, 8])}, data))
    assert str(restride.open(path)["x"].dtype) == name
    for number, arrays in enumerate([restride.load(path), restride.open(path)]):
        restride.save(arrays, again := tmp_path / f"{number}.safetensors")
        assert safetensors.deserialize(again.read_bytes()) == safetensors.deserialize(
            path.read_bytes()
        )


@pytest.mark.parametrize(
    ("header", "data", "shapes"),
    [
        ({}, b"", {}),
        ({"__metadata__": None}, b"", {}),
        (b' \n{"x": {"data_offsets": [0, 1], "shape": [], "dtype": "U8"}}\t ', b"1", {"x": ()}),
        ({"x": entry(0, 1) | {"note": [1]}, "": entry(1, 1)}, b"1", {"x": (1,), "": (0,)}),
        ({"b": entry(1, 5, "F32", [1]), "a": entry(0, 1)}, b"12345", {"a": (1,), "b": (1,)}),
        ({"x": entry(0, 3, "F4", [2, 3])}, b"123", {"x": (3,)}),
        ({"x": entry(0, 2, "U8", [2] + [1] * 200)}, b"12", {"x": (2,)}),
        ({"x": entry(0, 0, "I8", [0, 2**40])}, b"", {"x": (0, 2**40)}),
    ],
)
def test_odd_files_that_the_package_accepts_open(path, header, data, shapes):
    path.write_bytes(file_of(header, data))
    theirs = {name: bytes(it["data"]) for name, it in safetensors.deserialize(path.read_bytes())}
    loaded = restride.load(path)
    assert {name: it.shape for name, it in loaded.items()} == shapes
    views = {name: restride.view(it, "u1", it.nbytes) for name, it in loaded.items()}
    assert {name: it.numpy().tobytes() for name, it in views.items()} == theirs


def test_tensors_make_the_round_trip(path, torch):
    package = pytest.importorskip("safetensors.torch")
    matrix = torch.arange(12.0).reshape(3, 4).bfloat16()
    tensors = {"a": matrix.T, "tied": matrix.T, "b": torch.ones(2, requires_grad=True)}
    tensors["c"] = torch.ones(3).to(torch.float8_e4m3fn)
    restride.save(tensors, path)
    dense = {name: it.detach().contiguous().clone() for name, it in tensors.items()}
    assert path.read_bytes() == package.save(dense)
    loaded = restride.load(path, framework="torch")
    assert package.save(loaded) == path.read_bytes()
    halves = restride.load(path, dtype=torch.float16, framework="torch")
    assert [halves[name].dtype for name in "abc"] == [torch.float16] * 2 + [torch.float8_e4m3fn]
    assert torch.equal(halves["a"], matrix.T.half())


def test_tensors_load_onto_a_gpu(path, cuda_torch):
    restride.save(weights(), path)
    loaded = restride.load(path, "cuda", framework="torch")
    assert all(it.is_cuda for it in loaded.values())
    assert_same({name: it.cpu().numpy() for name, it in loaded.items()}, weights())


def test_dtype_converts_only_floats(path, memory, save):
    arrays = {"w": np.linspace(-3, 3, 50), "n": np.arange(3), "big": np.arange(3, dtype=">f4")}
    save({name: placed(it, memory) for name, it in arrays.items()}, path, dtype="float16")
    halves = {name: it if name == "n" else it.astype("f2") for name, it in arrays.items()}
    assert_same(safetensors_numpy.load_file(path), halves)
    singles = {name: it if name == "n" else it.astype("f4") for name, it in halves.items()}
    assert_same(restride.load(path, device_of(memory), "float32"), singles)


def test_shards_are_as_hugging_face_writes_them(tmp_path, save):
    folder = tmp_path / "new" / "checkpoint-1.5"
    save(weights(), folder, metadata={"format": "pt"}, max_shard_bytes=100)
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    assert sorted(os.listdir(folder)) == [*shards, "model.safetensors.index.json"]
    assert index["metadata"] == {"total_size": sum(it.nbytes for it in weights().values())}
    for shard in shards:
        own = {name: it for name, it in weights().items() if index["weight_map"][name] == shard}
        assert (folder / shard).read_bytes() == safetensors_numpy.save(own, {"format": "pt"})
    for name in "", "model.safetensors", "model.safetensors.index.json":
        assert_same(restride.load(folder / name), weights())
    assert restride.open(folder).metadata == {"format": "pt"}


def test_a_checkpoint_replaces_all_of_an_older_one(tmp_path, save):
    (tmp_path / "config.json").write_text("{}")
    for number, (most, files) in enumerate([(8, 5), (8, 5), (16, 3), (None, 1), (16, 3)]):
        arrays = {name: np.full(1, number) for name in "abcd"}
        save(arrays, tmp_path, max_shard_bytes=most)
        assert len(os.listdir(tmp_path)) == 1 + files
        assert_same(restride.load(tmp_path), arrays)


def test_shards_with_the_longest_names_are_replaced(tmp_path, save):
    path = tmp_path / f"{'m' * (255 - len('-00001-of-00002.safetensors'))}.safetensors"
    for number in range(2):
        save(arrays := {name: np.full(1, number) for name in "ab"}, path, max_shard_bytes=8)
    assert len(os.listdir(tmp_path)) == 3
    assert_same(restride.load(tmp_path), arrays)


def test_a_checkpoint_can_be_saved_over_itself(tmp_path, save):
    restride.save(weights(), tmp_path, max_shard_bytes=100)
    save(
        {name: it.T for name, it in restride.open(tmp_path).items()}, tmp_path, max_shard_bytes=100
    )
    assert_same(restride.load(tmp_path), {name: it.T for name, it in weights().items()})


@pytest.mark.parametrize(
    "dtype", ["?", ">f8", "c16", "U3", "M8[ns]", [("größe", "<f4"), ("b", "u1", (2,))], "bfloat16"]
)
def test_npy_files_are_numpys(tmp_path, dtype, save):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    values = noise((4, 3), dtype)
    save(values.T, tmp_path / "ours.npy")
    assert_same({"x": np.load(tmp_path / "ours.npy")}, {"x": values.T})
    assert_same({"x": restride.load(tmp_path / "ours.npy")}, {"x": values.T})


def test_raw_binary(tmp_path):
    raw, values = tmp_path / "x.bin", np.arange(7, dtype=">i2")
    restride.save(values, raw)
    assert raw.read_bytes() == values.tobytes()
    assert np.asarray(restride.open(raw, ">i2", offset=10)).tolist() == [5, 6]
    columns = restride.open(os.fsencode(raw), ">i2", (2, 3), order="F", offset=2)
    assert np.asarray(columns).tolist() == [[1, 3, 5], [2, 4, 6]]
    assert np.asarray(columns.T.reshape(-1)[1::2]).tolist() == [2, 4, 6]
    for options, message in [({"shape": 4}, "truncated"), ({}, "not a whole number")]:
        with pytest.raises(ValueError, match=message):
            restride.open(raw, "i4", **options)
    with pytest.raises(ValueError, match="give its dtype and shape"):
        restride.open(raw)


def test_files_close_with_their_last_array(path):
    restride.save(weights(), path)
    before = len(os.listdir("/proc/self/fd"))
    with restride.open(path) as checkpoint:
        matrix = checkpoint["matrix"]
    with pytest.raises(ValueError, match="closed"):
        checkpoint["matrix"]
    assert np.asarray(matrix).tobytes() == weights()["matrix"].tobytes()
    del matrix
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "truncated inside its header"),
        (file_of({"x": entry(0, 4)})[:20], "truncated inside its header"),
        (file_of({"x": entry(0, 4)}, b"123"), "tensors take 4 bytes, but 3 are there"),
        (file_of({"x": entry(0, 4)}, b"123456"), "2 bytes follow its last tensor"),
        (file_of({"x": entry(0, 4), "y": entry(3, 5)}, b"12345"), '"x" and "y" overlap'),
        (file_of({"x": entry(0, 2), "y": entry(0, 2)}, b"12"), '"x" and "y" overlap'),
        (file_of({"x": entry(1, 2)}, b"12"), 'before the tensor "x"'),
        (file_of({"x": entry(2, 0, shape=[])}, b"12"), "ends before it starts"),
        (file_of({"x": entry(0, 4, "F32", [2])}, b"1234"), "not the size of [2] of F32"),
        (file_of({"x": entry(0, 0, "F32", [2**32, 2**32])}), "not the size of"),
        (file_of({"x": entry(0, 1, "F9")}, b"1"), "F9"),
        (file_of({"__metadata__": {"step": 7}}), "bad header"),
        (file_of(b'{"x": '), "bad header"),
        (file_of(b'{"\xff": 1}'), "bad header"),
        (file_of(b"[" * 100_000), "bad header"),
        ((100_000_001).to_bytes(8, "little") + b"{}", "the limit is 100000000"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(contents)
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}: .*{re.escape(cause)}"):
        restride.open(path)


@pytest.mark.parametrize(
    ("shard", "error", "cause"),
    [
        ("absent.safetensors", FileNotFoundError, "absent.safetensors"),
        ("../outside.safetensors", ValueError, "index.json: .* leaves the index's folder"),
        ("{outside}", ValueError, "index.json: .* leaves the index's folder"),
        ("other.safetensors", ValueError, 'index.json: .*"x" in "other.safetensors"'),
        ("short.safetensors", ValueError, "short.safetensors: the file is truncated"),
        (3, ValueError, "index.json: bad index"),
    ],
)
def test_a_bad_index_is_named_with_its_fault(tmp_path, shard, error, cause):
    (folder := tmp_path / "inner").mkdir()
    restride.save({"x": np.ones(2)}, outside := tmp_path / "outside.safetensors")
    restride.save({"y": np.ones(2)}, folder / "other.safetensors")
    (folder / "short.safetensors").write_bytes(outside.read_bytes()[:-1])
    shard = str(outside) if shard == "{outside}" else shard
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": shard}}))
    with pytest.raises(error, match=cause):
        restride.open(folder)


def test_a_folder_must_hold_one_whole_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="no .safetensors file"):
        restride.open(tmp_path)
    restride.save({"x": np.ones(2)}, first := tmp_path / "model-00001-of-00002.safetensors")
    with pytest.raises(ValueError, match="but no index"):
        restride.open(tmp_path)
    first.rename(tmp_path / "adapter.safetensors")
    assert list(restride.open(tmp_path)) == ["x"]
    restride.save({"y": np.ones(2)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="name the file to open"):
        restride.open(tmp_path)


def test_a_variant_is_opened_only_if_the_folder_has_nothing_else(tmp_path):
    arrays = {"x": np.ones(2), "y": np.ones(2)}
    restride.save(arrays, whole := tmp_path / "model.fp16.safetensors", max_shard_bytes=1)
    os.rename(f"{whole}.index.json", tmp_path / "model.safetensors.index.fp16.json")
    assert list(restride.open(tmp_path)) == ["x", "y"]
    with pytest.raises(ValueError, match="another index in its folder names the shard"):
        restride.save(arrays, whole, max_shard_bytes=1)
    restride.save({"z": np.ones(2)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="name the file to open"):
        restride.open(tmp_path)


def test_a_file_that_is_cut_short_after_opening_is_an_error(path, tmp_path, memory, save):
    restride.save({"x": np.ones(1 << 20, "f4")}, path)
    source, out = restride.open(path)["x"], restride.empty(1 << 20, "f4", memory)
    os.truncate(path, 3 << 20)
    for action in lambda: restride.copy(out, source), lambda: save(source, tmp_path / "x.npy"):
        with pytest.raises(OSError, match=f"{re.escape(str(path))}: the file was truncated"):
            action()
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("call", ["save", "save_async"])
@pytest.mark.parametrize("moment", ["before", "while writing"])
def test_a_disk_with_no_room_leaves_the_old_checkpoint(tmp_path, call, moment):
    restride.save({"a": np.ones(9), "b": np.ones(9)}, tmp_path, max_shard_bytes=80)
    before = files_in(tmp_path)
    said = run_python(f"""
        import resource, numpy as np, restride
        def fill_disk():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        if {moment == "before"}:
            fill_disk()
        else:
            create = restride._native.RawOutput
            restride._native.RawOutput = lambda *given: (create(*given), fill_disk())[0]
        arrays = {{"a": np.zeros(9), "b": np.zeros(1 << 20)}}
        try:
            restride.{call}(arrays, {str(tmp_path)!r}, max_shard_bytes=80).wait()
        except OSError as error:
            print(error.errno, error.filename)
    """)
    assert said == f"{errno.EFBIG} {tmp_path}/model-00002-of-00002.safetensors"
    assert files_in(tmp_path) == before


def test_a_commit_that_fails_midway_is_taken_back(tmp_path, monkeypatch):
    restride.save({name: np.ones(9) for name in "abc"}, tmp_path, max_shard_bytes=80)
    before, create = files_in(tmp_path), restride._native.RawOutput

    def create_and_lose_the_index(*given):
        output = create(*given)
        next(it for it in tmp_path.glob(".restride-*") if b"weight_map" in it.read_bytes()).unlink()
        return output

    monkeypatch.setattr(restride._native, "RawOutput", create_and_lose_the_index)
    with pytest.raises(FileNotFoundError, match="index.json"):
        restride.save({name: np.zeros(9) for name in "abc"}, tmp_path, max_shard_bytes=80)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("arrays", "name", "options", "error", "message"),
    [
        ({"x": object()}, "new/", {}, TypeError, r"arrays\['x'\]"),
        ({1: np.ones(1)}, "new/", {}, TypeError, "names"),
        ({"__metadata__": np.ones(1)}, "new/", {}, ValueError, "__metadata__"),
        ({"x": np.ones(1, "c16")}, "new/", {}, ValueError, '"x" holds complex128'),
        ({"x": np.ones(1)}, "new/", {"metadata": {"step": 7}}, TypeError, "metadata"),
        ({"x": np.ones(1)}, "new/", {"max_shard_bytes": 0}, ValueError, "max_shard_bytes"),
        ({"x": np.ones(1)}, "x.npy", {}, ValueError, "saved as safetensors"),
        ({"x": np.ones(1)}, "absent/x.safetensors", {}, FileNotFoundError, "x.safetensors"),
        (np.ones(1), "x.safetensors", {}, ValueError, "give a mapping"),
        (np.ones(1, "c8"), "x.npy", {"dtype": "f4"}, TypeError, "cannot convert"),
    ],
)
def test_a_refused_save_leaves_nothing(tmp_path, save, arrays, name, options, error, message):
    with pytest.raises(error, match=message) as caught:
        save(arrays, f"{tmp_path}/{name}", **options)
    assert (os.listdir(tmp_path), caught.type) == ([], error)


def test_arrays_may_change_once_save_async_returns(tmp_path, memory):
    array, events = placed(np.zeros((600, 500), "i4"), memory), []
    for step in range(4):
        restride.copy(array, step)
        events += [restride.save_async({"x": array.T}, tmp_path / f"{step % 3}.safetensors")]
    restride.copy(array, -1)
    for event in events:
        event.wait()
    saved = [restride.load(tmp_path / f"{number}.safetensors")["x"] for number in range(3)]
    assert [np.unique(it).tolist() for it in saved] == [[3], [1], [2]]


def test_a_snapshot_reuses_the_pinned_memory_of_the_last(gpu, tmp_path):
    arrays = {"x": placed(np.ones(1 << 20, "f4"), "device")}
    reserved = []
    for number in range(3):
        restride.save_async(arrays, tmp_path / f"{number}.safetensors").wait()
        reserved.append(restride.pool_statistics("pinned").reserved)
    assert reserved[1] == reserved[2]
    live = restride.pool_statistics("pinned").live
    restride.trim_pool("pinned")
    assert restride.pool_statistics("pinned").live <= live - (4 << 20)


def test_the_exit_waits_for_saves_and_mentions_a_failure(tmp_path):
    program = """
        import os, numpy as np, restride
        restride.save_async({"x": np.ones(1 << 22)}, "good.safetensors")
        np.save("input.npy", np.ones(9))
        source = restride.open("input.npy")
        os.truncate("input.npy", 0)
        restride.save_async(source, "bad.npy")
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "input.npy: the file was truncated" in result.stderr
    assert sorted(os.listdir(tmp_path)) == ["good.safetensors", "input.npy"]
    assert restride.load(tmp_path)["x"].sum() == 1 << 22


def test_saving_takes_no_memory_of_the_arrays_size(tmp_path):
    shape = (8192, 4096)
    grown = run_python(
        f"""
        import numpy as np, restride
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        rows = np.broadcast_to(np.arange({shape[1]}, dtype="f8"), {shape})
        before = peak()
        restride.save({{"x": rows.T}}, {str(tmp_path)!r}, dtype="float32")
        print(peak() - before)
        """,
        RESTRIDE_THREADS="2",
    )
    assert int(grown) < math.prod(shape) * 4 // 4
    assert np.asarray(restride.open(tmp_path)["x"][::1000, -1]).tolist() == [
        0,
        1000,
        2000,
        3000,
        4000,
    ]
    (tmp_path / "model.safetensors").unlink()


def test_skipped_rows_are_saved_as_zeros(tmp_path, memory):
    table = placed(np.arange(1.0, 5), memory)
    path = tmp_path / "rows.npy"
    for index in [1] * 40, [1] + [-1] * 39:
        rows = restride.indexed(table, index, negative="skip")
        expected = [2 * (entry > 0) for entry in index]
        restride.save(rows, path)
        assert np.load(path).tolist() == expected
        restride.save_async(rows, path).wait()
        assert np.load(path).tolist() == expected


def three_from(first):
    return {f"t{at}": np.full(100, first + at, "f4") for at in range(3)}


def first_of(path):
    return restride.load(path)["t0"][0]


def test_a_child_of_multiprocessing_finishes_its_save(tmp_path):
    run_python(f"""
import multiprocessing, numpy, restride
arrays = {{"t0": numpy.ones(10_000_000, "f4")}}
child = multiprocessing.get_context("fork").Process(
    target=restride.save_async, args=(arrays, {str(tmp_path)!r})
)
child.start()
child.join()
""")
    assert first_of(tmp_path) == 1


@pytest.mark.parametrize(("old", "new"), [(400, 400), (400, 800), (None, None)])
def test_a_save_does_not_write_through_the_links_of_a_cache(tmp_path, old, new):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    restride.save(three_from(0), f"{blobs}/", max_shard_bytes=old)
    snapshot.mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(blob)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match="is a symbolic link"):
        restride.save(three_from(5), snapshot, max_shard_bytes=new)
    assert (sorted(tmp_path.rglob("*")), first_of(blobs), first_of(snapshot)) == (before, 0, 0)


def test_shards_that_another_index_names_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    restride.save(three_from(0), "model.safetensors", max_shard_bytes=400)
    with pytest.raises(ValueError, match="another index in its folder names the shard"):
        restride.save(three_from(5), "model.index.json", max_shard_bytes=400)
    best = tmp_path / "best.safetensors.index.json"
    best.write_bytes((tmp_path / "model.safetensors.index.json").read_bytes())
    restride.save(three_from(5), tmp_path)
    assert (first_of(best), first_of(tmp_path)) == (0, 5)


def test_a_file_is_not_taken_for_a_folder_of_shards(tmp_path):
    (notes := tmp_path / "notes").write_text("keep")
    with pytest.raises(OSError, match="notes"):
        restride.save(three_from(0), notes, max_shard_bytes=400)
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "keep")


def test_a_dtype_does_not_read_a_header_as_numbers(tmp_path):
    np.save(path := tmp_path / "four.npy", np.arange(4, dtype="f4"))
    with pytest.raises(ValueError, match="give the dtype to load"):
        restride.open(path, "float32")
    assert np.asarray(restride.open(path, "float32", offset=128)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["model.pt", "model.PTH", "pytorch_model.bin", "a.raw", "a.npz"])
def test_a_checkpoint_does_not_take_the_name_of_another_format(tmp_path, name):
    with pytest.raises(ValueError, match="saved as safetensors"):
        restride.save({"weight": np.ones(2)}, tmp_path / name)
    assert list(tmp_path.iterdir()) == []
