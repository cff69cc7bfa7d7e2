"""Whole PyTorch programs give identical results with and without `restride.torch`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

torch = pytest.importorskip("torch")

from restride.torch import disable, enable, statistics  # noqa: E402


@pytest.fixture(params=[None, 0], ids=["default", "every copy"])
def compare(request, monkeypatch):
    """Checks that a program gives the same tensors both ways, and that it took these routes."""
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def check(program, routes):
        with disable():
            torch.manual_seed(0)
            theirs = program()
        statistics(reset=True)
        with enable(min_bytes=request.param):
            torch.manual_seed(0)
            ours = program()
        seen = statistics()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
        assert [route for route in routes if not seen.routes[route].copies] == [], seen
        assert "failed" not in seen.passed_on

    return check


@pytest.fixture(scope="module")
def saved_model(cuda_torch, tmp_path_factory):
    """A small language model with random weights, and a function that loads it."""
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    config = transformers.LlamaConfig(
        vocab_size=8000, hidden_size=1024, intermediate_size=2816, num_hidden_layers=2
    )
    folder = tmp_path_factory.mktemp("model")
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    return lambda **options: transformers.AutoModelForCausalLM.from_pretrained(
        folder, local_files_only=True, **options
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_loading_and_running_a_hugging_face_model(compare, saved_model, dtype):
    @torch.no_grad()
    def program():
        model = saved_model(device_map="cuda", dtype=dtype)
        tokens = torch.randint(8000, (2, 256)).cuda()
        generated = model.generate(tokens, max_new_tokens=4, do_sample=False)
        return model(tokens).logits.cpu(), generated, model.cpu().state_dict()

    compare(program, ["hd", "dh"])


def test_accelerates_cpu_offload(compare, saved_model):
    import accelerate

    @torch.no_grad()
    def program():
        model = accelerate.cpu_offload(saved_model(), torch.device("cuda"))
        return [model(torch.randint(8000, (2, 64)).cuda()).logits for _ in range(2)]

    compare(program, ["hd"])


@pytest.mark.parametrize("pin_memory", [False, True])
def test_a_torchvision_training_loop_with_a_data_loader(cuda_torch, compare, pin_memory):
    torchvision = pytest.importorskip("torchvision")
    transforms = torchvision.transforms

    def program():
        steps = [
            transforms.RandomCrop(128),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
        ]
        images = torchvision.datasets.FakeData(96, (3, 144, 144), 10, transforms.Compose(steps))
        loader = torch.utils.data.DataLoader(
            images, 32, shuffle=True, num_workers=2, pin_memory=pin_memory, timeout=60
        )
        model = torchvision.models.resnet18(num_classes=10)
        model = model.to("cuda", memory_format=torch.channels_last)
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
        for batch, labels in loader:
            batch = batch.to("cuda", non_blocking=True, memory_format=torch.channels_last)
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(batch), labels.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model.state_dict()

    compare(program, ["hd"])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_saving_and_resuming_a_checkpoint(request, compare, tmp_path, device):
    if device == "cuda":
        request.getfixturevalue("cuda_torch")
    safetensors = pytest.importorskip("safetensors.torch")

    def start():
        model = torch.nn.Linear(1024, 1024).to(device)
        return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def train(model, optimizer):
        optimizer.zero_grad()
        model(torch.randn(4, 1024).to(device)).square().mean().backward()
        optimizer.step()

    def program():
        model, optimizer = start()
        train(model, optimizer)
        transposed = {"weight": model.weight.detach().T.contiguous()}
        safetensors.save_file(transposed, tmp_path / "weight.safetensors")
        torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "checkpoint.pt")

        model, optimizer = start()
        weights, state = torch.load(tmp_path / "checkpoint.pt", map_location="cpu", mmap=True)
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
        train(model, optimizer)
        read = safetensors.load_file(tmp_path / "weight.safetensors", device)["weight"].clone()
        return model.state_dict(), read, torch.load(tmp_path / "checkpoint.pt")[0]

    compare(program, ["hd", "dh"] if device == "cuda" else ["hh"])


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators_a_fork_before_cuda_and_an_exit_with_work_queued(cuda_torch, allocator):
    program = """
        import os, torch, restride.torch

        restride.torch.enable()
        x = torch.randn(4096, 4096).T.contiguous()
        if (child := os.fork()) == 0:
            os._exit(int((x.cuda().cpu().numpy() != x.numpy()).any()))
        assert os.waitpid(child, 0)[1] == 0
        on_gpu = x.cuda()
        assert torch.equal(on_gpu.T.contiguous().cpu(), x.T)
        seen = restride.torch.statistics()
        print([seen.routes[route].copies for route in ("hd", "dd", "dh")], seen.passed_on)
        torch.cuda._sleep(100_000_000)
        on_gpu.T.contiguous()
    """
    assert run_python(program, PYTORCH_CUDA_ALLOC_CONF=allocator) == "[1, 1, 1] {}"


def benchmark(folder, script, *arguments):
    """Runs one, which checks its results itself, and gives its rows."""
    path = Path(__file__).resolve().parents[3] / "benchmarks" / script
    command = [sys.executable, "-B", path, *arguments, "--json", folder / "rows"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=250)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "rows").read_text())


def test_the_sweep_runs_on_the_host(tmp_path):
    options = ["--route=hh", "--count=40", "--largest=0.3", "--min-bytes=0", "--seconds=0"]
    rows = benchmark(tmp_path, "torch_sweep.py", *options)
    assert len(rows) == 40
    assert all(row["is_taken"] for row in rows if row["case"]["src_dtype"] == "uint8")


def test_the_jobs_run_on_a_small_model(saved_model, tmp_path):
    rows = benchmark(tmp_path, "torch_jobs.py", "--layers=1", "--turns=1")
    assert [row["with_ms"] > 0 for row in rows] == [True] * 7
