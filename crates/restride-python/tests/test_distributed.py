"""`restride.distributed` on each transport, with its examples, benchmarks and page.

The ranks run `ranks_program.py`. Their messages stay in shared memory or on the loopback device.
"""

import functools
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import require_gpu, run_python

TESTS = Path(__file__).resolve().parent
ROOT, PROGRAM = TESTS.parents[2], TESTS / "ranks_program.py"
SETTINGS = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# What `mpiexec --version` says, and the libraries that mpi4py's wheel can be told to load.
MPIS = {"MPICH": ("HYDRA", ["", "libmpich.so.12"]), "Open MPI": ("open-mpi", ["libmpi.so.40"])}
VENDOR = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor())"
)


def run(*command, **settings):
    """Give what a job prints. If it hangs, end all its processes."""
    # Not the process's own environment, in which an MPI that has started leaves its variables.
    options = {"env": os.environ | SETTINGS | settings, "text": True, "start_new_session": True}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([str(word) for word in command], **options, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=300)
        except BaseException:
            os.killpg(job.pid, signal.SIGTERM)
            raise
    assert job.returncode == 0, output
    return output


@functools.cache
def find_mpi(vendor):
    """Give that MPI's launcher, and the settings under which mpi4py loads it."""
    sign, libraries = MPIS[vendor]
    names = [
        Path(sys.executable).with_name("mpiexec"),
        "mpiexec",
        "mpiexec.mpich",
        "mpiexec.openmpi",
    ]
    launchers = [
        it for it in filter(None, map(shutil.which, names)) if sign in run(it, "--version")
    ]
    for library in libraries if launchers else []:
        settings = {"MPI4PY_LIBMPI": library} if library else {}
        options = {"env": os.environ | settings, "capture_output": True, "text": True}
        if vendor in subprocess.run([sys.executable, "-c", VENDOR], **options).stdout:
            return launchers[0], settings
    return None


def run_mpi(vendors, ranks, *program):
    found = next(filter(None, map(find_mpi, vendors)), None)
    if found is None:
        pytest.skip(f"needs {' or '.join(vendors)}, and an mpi4py that can load it")
    launcher, settings = found
    return run(launcher, "-n", ranks, sys.executable, "-B", "-m", "mpi4py", *program, **settings)


@pytest.fixture(params=["host", "device"])
def side(request):
    if request.param == "device":
        require_gpu()
    return request.param


@pytest.mark.parametrize("vendor", MPIS)
def test_ranks_agree_with_numpy_under_mpi(vendor, side):
    assert "passed random" in run_mpi([vendor], 4, PROGRAM, "mpi", side)


@pytest.mark.parametrize("vendor", MPIS)
def test_ranks_agree_with_numpy_when_mpi_takes_device_memory(vendor, gpu):
    if "passed random" not in run_mpi([vendor], 4, PROGRAM, "cuda-mpi", "device"):
        pytest.skip(f"this {vendor} has no CUDA support")


def test_ranks_agree_with_numpy_under_gloo(side):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    assert "passed random" in run(sys.executable, "-B", PROGRAM, "gloo", side)


def test_ranks_agree_with_numpy_with_no_tags_and_no_eager_sends(side):
    assert "passed random" in run(sys.executable, "-B", PROGRAM, "threads", side)


def test_the_signatures_are_those_on_record_and_no_transport_is_imported():
    program = """
        import inspect, sys, restride

        distributed = restride.distributed
        assert not {"torch", "mpi4py"} & sys.modules.keys()
        assert [name for name in dir(distributed) if name[0] != "_"] == distributed.__all__
        for name in dir(distributed):
            if name[0] != "_":
                item = getattr(distributed, name)
                parameters = inspect.signature(item).parameters.values()
                plain = inspect.Signature([it.replace(annotation=it.empty) for it in parameters])
                assert item.__module__ == "restride.distributed"
                print(f"{name}{plain}", *(it for it in dir(item) if it[0] != "_"))
    """
    common = "buffer_bytes=268435456, via=None) run start wait"
    assert run_python(program).splitlines() == [
        f"Exchange(group, dst, dst_start, src, src_start, *, cast=False, {common}",
        f"Halo(cart, array, width, *, grid=None, periodic=None, {common}",
    ]


def test_the_examples_in_the_docstrings():
    program = """
import doctest, numpy
from restride import distributed
for item in distributed.Exchange, distributed.Halo:
    names = vars(distributed) | {"numpy": numpy}
    test = doctest.DocTestParser().get_doctest(item.__doc__, names, "", None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
"""
    run_mpi(MPIS, 2, "-c", program)


@pytest.mark.parametrize("vendor", MPIS)
def test_exchanges_may_run_or_be_in_flight_as_the_program_exits(vendor):
    program = """
import atexit
atexit.register(lambda: print(exchange.run(), dst.tolist()))
import numpy
from mpi4py import MPI
from restride.distributed import Exchange
dst, rank = numpy.zeros(2, int), MPI.COMM_WORLD.rank
exchange = Exchange(MPI.COMM_WORLD, dst, 0, numpy.full(1, rank + 1), rank)
Exchange(MPI.COMM_WORLD, numpy.zeros(2 << 20), 0, numpy.ones(1 << 20), rank << 20).start()
"""
    assert run_mpi([vendor], 2, "-c", program).count("[1, 2]") == 2


def page_example(launcher):
    if not (page := ROOT / "docs/distributed.md").exists():
        pytest.skip("needs the manual")
    [example] = re.findall(rf"^```python\n(# {launcher} .*?)^```", page.read_text(), re.M | re.S)
    return example


def test_the_pages_example_for_mpi():
    run_mpi(MPIS, 4, "-c", page_example("mpiexec"))


def test_the_pages_example_for_pytorch(tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    # Two forked ranks meet through a file, where torchrun's would listen on every interface.
    program = f"""
import functools, os, torch.distributed as dist
child = os.fork()
place = {{"init_method": "file://{tmp_path}/store", "rank": int(child == 0), "world_size": 2}}
dist.init_process_group = functools.partial(dist.init_process_group, **place)
{page_example("torchrun")}
assert not child or os.wait()[1] == 0
"""
    run(sys.executable, "-B", "-c", program)


def test_the_halo_example_matches_one_rank():
    example = TESTS.parent / "examples/halo_exchange.py"
    assert "4 ranks with" in run_mpi(MPIS, 4, example, "--size", 11, "--steps", 3)


@pytest.mark.parametrize(("ranks", "shape"), [(4, [6, 7, 9]), (3, [2, 5, 4])])
def test_the_fft_example_matches_numpy(ranks, shape):
    example = TESTS.parent / "examples/fft3d.py"
    assert f"{ranks} ranks with" in run_mpi(MPIS, ranks, example, "--shape", *shape)


def test_the_benchmark_checks_every_method(tmp_path, side):
    options = ["--size", 0, "--seconds", 0, "--memory", side, "--json", tmp_path / "out"]
    output = run_mpi(MPIS, 2, ROOT / "benchmarks/exchanges.py", *options)
    rows = json.loads((tmp_path / "out").read_text())["rows"]
    timed = {column for row in rows for column in row["microseconds"]}
    assert len(rows) == 8
    assert timed >= {"restride", "plans"} | ({"types", "numpy"} if side == "host" else set())
    assert side == "device" or "mpi4py-fft" in timed or "skipped mpi4py-fft" in output


def test_the_benchmark_of_setting_up_finds_each_peer():
    output = run(sys.executable, "-B", ROOT / "benchmarks/exchange_setup.py", "--ranks", 64)
    messages = dict(re.findall(r"^([a-z ]*[a-z]) +(\d+) ", output, re.MULTILINE))
    assert [messages[case] for case in ("slabs", "pencils", "halo")] == ["126", "14", "52"]
