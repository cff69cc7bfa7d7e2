"""Checkpoints from the Hugging Face Hub. With HF_HUB_OFFLINE=1, only those that are cached."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TORCHRUN, fetched

import restride

hub = pytest.importorskip("huggingface_hub")
safetensors_numpy = pytest.importorskip("safetensors.numpy")

BERT, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/tensor_parallel.py"
# How alike the example's first sentence is to each, by the BertModel of transformers.
LIKENESS = [1.0, 0.656139, -0.014346]


def downloaded(model):
    try:
        return Path(hub.hf_hub_download(model, "model.safetensors"))
    except hub.errors.LocalEntryNotFoundError:
        if not hub.constants.HF_HUB_OFFLINE:
            raise
        pytest.skip(f"needs {model} from the Hugging Face Hub")


@pytest.fixture(scope="module", params=[BERT, RESNET])
def checkpoint(request):
    path = downloaded(request.param)
    return path, safetensors_numpy.load_file(path)


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        own = fetched(got[name])
        assert (own.shape, own.dtype) == (array.shape, array.dtype), name
        assert own.tobytes() == array.tobytes(), name


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_loads_and_saves_bit_for_bit(checkpoint, tmp_path, device, request):
    if device == "cuda":
        request.getfixturevalue("gpu")
    path, expected = checkpoint
    loaded, metadata = restride.load(path.parent, device), dict(restride.open(path).metadata)
    assert_same(loaded, expected)
    restride.save(loaded, saved := tmp_path / "model.safetensors", metadata=metadata)
    assert saved.read_bytes() == safetensors_numpy.save(expected, metadata or None)
    saved.unlink()


def test_it_shards_bit_for_bit(checkpoint, tmp_path):
    path, expected = checkpoint
    restride.save(restride.open(path), tmp_path, max_shard_bytes=20 << 20)
    weight_map = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    shards = {it: safetensors_numpy.load_file(tmp_path / it) for it in set(weight_map.values())}
    assert len(shards) > 2
    assert_same({name: shards[shard][name] for name, shard in weight_map.items()}, expected)

    def part(array):
        return array[:, array.shape[1] // 4 : array.shape[1] // 2].T if array.ndim > 1 else array

    sources = {name: part(it) for name, it in restride.open(tmp_path).items()}
    halves = {name: np.empty(it.shape, "f2") for name, it in sources.items()}
    restride.copy_many(((halves[name], it) for name, it in sources.items()), cast=True)
    with np.errstate(over="ignore"):
        assert_same(halves, {name: part(it).astype("f2") for name, it in expected.items()})
    for shard in shards:
        (tmp_path / shard).unlink()


@pytest.mark.parametrize(
    "start", [[EXAMPLE, "--ranks=4"], [*TORCHRUN, EXAMPLE]], ids=["alone", "torchrun"]
)
def test_tensor_parallel_ranks_give_the_models_output(torch, monkeypatch, start):
    downloaded(BERT)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, *start]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    likeness = [float(line.split()[0]) for line in result.stdout.splitlines()]
    assert likeness == pytest.approx(LIKENESS, abs=1e-5)
