"""Runs MPI programs through an installed shim, on a GPU or the simulated driver.

RESTRIDE_TEST_PREFIX names the installation. MPICC, MPIEXEC and MPIFORT name its MPI's programs.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CRATE = Path(__file__).parents[1]
PREFIX = Path(os.environ["RESTRIDE_TEST_PREFIX"]).absolute()
SHIM = PREFIX / "lib/librestride-mpi.so"
MPICC, MPIEXEC, MPIFORT = (
    os.environ.get(name.upper(), name) for name in ["mpicc", "mpiexec", "mpifort"]
)
IS_SIMULATED = "RESTRIDE_SIMULATED" in os.environ
PAGEABLE, PINNED, DEVICE, MANAGED = range(4)

C_OPTIONS = ["-std=gnu11", "-O1", "-pthread", "-I", CRATE.parents[1] / "xtask/c"]
# GCC takes MPICH's MPI_STATUSES_IGNORE for an empty array.
C_OPTIONS += ["-Wno-stringop-overflow"]
LINKED = [f"-L{SHIM.parent}", f"-Wl,-rpath,{SHIM.parent}", "-Wl,--no-as-needed", "-lrestride-mpi"]
# Open MPI refuses root and more ranks than cores, looks for a network, and spins while it waits.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_btl": "^tcp",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")

    def build(name, *options):
        program = folder / name
        if not program.exists():
            source = CRATE / f"c/{name}.c"
            subprocess.run([MPICC, *C_OPTIONS, source, "-o", program, *options, "-ldl"], check=True)
        return program

    return build


def ranks(count, *command, shim=True, **variables):
    """One part of mpiexec's command line."""
    variables = {"RESTRIDE_MPI_DIRECT": 0, "LD_PRELOAD": SHIM if shim else "", **variables}
    settings = [f"{name}={value}" for name, value in variables.items()]
    return ["-n", str(count), "env", *settings, *map(str, command)]


def run(*parts, seconds=300):
    command = [MPIEXEC, *[word for part in parts for word in [":", *part]][1:]]
    # Unlike Python's timeout, this one lets mpiexec end its ranks.
    result = subprocess.run(
        ["timeout", str(seconds), *command],
        env=os.environ | OPEN_MPI,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    # MPICH counts the datatypes that are left at the end.
    assert "leaked" not in result.stdout + result.stderr
    return result


def report(result, rank=0):
    return re.findall(rf"^restride-mpi: rank {rank}: (.*)", result.stderr, re.MULTILINE)


# The same calls on host memory are the reference. With many more cases than the simulator has time
# for, MPICH 4.0 gets some of those wrong.
def test_random_messages_match_those_on_host_memory(build):
    run(ranks(3, build("point_to_point"), 25 if IS_SIMULATED else 500))


def test_random_collectives_match_those_on_host_memory(build):
    run(ranks(3, build("collectives"), 6 if IS_SIMULATED else 100))


def test_requests_progress_and_threads_follow_the_rules(build):
    run(ranks(2, build("rules"), RESTRIDE_SIMULATOR_ALLOCATIONS_TOUCH=1))


def test_threads_under_load_move_no_wrong_byte(build):
    seconds = int(os.environ.get("RESTRIDE_TEST_SECONDS", "3"))
    output = run(ranks(2, build("load"), seconds), seconds=300 + seconds).stdout
    assert len(re.findall(r"^thread \d: [1-9]\d* rounds", output, re.MULTILINE)) == 4


def test_errors_reach_the_handler_and_name_the_call(build, tmp_path):
    result = run(ranks(2, build("errors", *LINKED), tmp_path / "file", shim=False))
    for text in [
        "MPI_Send: the buffer starts in a GPU's memory, and runs out of it",
        "MPI_Send: the datatype is nested over 128 deep",
        "MPI_Pack: the data takes 8 bytes, and the packed buffer has 4 left",
        "MPI_Put: a buffer is in device memory",
        "MPI_File_write_at_all: a buffer is in device memory",
    ]:
        assert f"restride-mpi: {text}" in result.stderr


@pytest.mark.skipif(not IS_SIMULATED, reason="needs a driver that fails on request")
def test_the_drivers_failures_reach_the_handler(build):
    result = run(ranks(2, build("faults")))
    assert re.search("restride-mpi: MPI_Waitall: .*cuLaunchKernel", result.stderr)


def test_nothing_is_kept_from_one_session_for_the_next(build):
    result = run(ranks(2, build("sessions"), RESTRIDE_MPI_REPORT=1))
    if "no sessions" in result.stdout:
        pytest.skip("this MPI has no sessions")
    assert (
        report(result, rank=1)[0]
        == "MPI_Sendrecv: 1 staged, 0 passed on, 8 bytes packed, 8 unpacked"
    )


def test_the_report_counts_calls_and_a_type_is_built_once(build):
    result = run(ranks(2, build("steps"), DEVICE, RESTRIDE_MPI_REPORT=1))
    assert report(result, rank=1) == [
        "MPI_Allreduce: 1 staged, 0 passed on, 8 bytes packed, 8 unpacked",
        "MPI_Bcast: 3 staged, 0 passed on, 0 bytes packed, 200 unpacked",
        "MPI_Sendrecv: 10 staged, 0 passed on, 1920 bytes packed, 1920 unpacked",
        "11 derived datatypes read, 2 layouts built",
    ]


def test_nothing_is_printed_unless_asked_for(build):
    assert "restride" not in run(ranks(2, build("steps"), DEVICE, RESTRIDE_MPI_OVERLAP=1)).stderr


def test_a_rank_without_the_shim_can_be_the_other_end(build):
    steps = build("steps")
    run(ranks(1, steps, DEVICE), ranks(1, steps, PAGEABLE, shim=False))
    run(ranks(1, steps, PAGEABLE, shim=False), ranks(1, steps, MANAGED))


def test_the_shims_own_yes_is_not_taken_for_mpis(build):
    # An MPI without CUDA crashes on the contiguous buffer if it gets it.
    run(ranks(2, build("steps"), DEVICE, RESTRIDE_MPI_DIRECT=""))


def test_an_mpi_that_takes_gpu_memory_gets_contiguous_buffers(build):
    # Any MPI can take managed memory.
    result = run(ranks(2, build("steps"), MANAGED, RESTRIDE_MPI_REPORT=1, RESTRIDE_MPI_DIRECT=1))
    assert report(result)[:2] == [
        "MPI_Allreduce: 1 staged, 0 passed on, 8 bytes packed, 8 unpacked",
        "MPI_Bcast: 2 staged, 1 passed on, 196 bytes packed, 0 unpacked",
    ]


@pytest.mark.parametrize("kind", [PAGEABLE, PINNED])
def test_host_buffers_pass_straight_through(build, kind):
    result = run(ranks(2, build("steps"), kind, RESTRIDE_MPI_REPORT=1))
    assert report(result) == ["no call had a GPU buffer"]


@pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator's log")
@pytest.mark.parametrize("kind", [PAGEABLE, DEVICE])
def test_a_program_on_the_host_gets_no_context(build, tmp_path, kind):
    log = tmp_path / "log"
    log.touch()
    run(ranks(2, build("steps"), kind, RESTRIDE_SIMULATOR_LOG=log))
    assert ("context" in log.read_text()) == (kind == DEVICE)


@pytest.mark.skipif(not (shutil.which(MPIFORT) and shutil.which("gfortran")), reason="no Fortran")
@pytest.mark.parametrize(("binding", "is_linked"), [(77, False), (90, True), (8, False)])
def test_each_fortran_binding(build, tmp_path, binding, is_linked):
    helper, program = build("for_fortran", "-c"), tmp_path / "halo"
    options = [f"-DBINDING={binding}", "-fallow-argument-mismatch", "-w", *LINKED * is_linked]
    source = CRATE / "tests/halo.F90"
    subprocess.run([MPIFORT, source, helper, "-o", program, *options, "-ldl"], check=True)
    result = run(ranks(2, program, shim=not is_linked, RESTRIDE_MPI_REPORT=1))
    assert "MPI_Recv_init: 1 staged, 0 passed on, 0 bytes packed, 32 unpacked" in report(result)


def test_mpi4py(tmp_path):
    pytest.importorskip("mpi4py")
    libraries = subprocess.check_output(["ldd", SHIM], text=True)
    library = re.search(r"libmpi(?:ch)?\.so\.\d+ => (\S+)", libraries)[1]
    # mpi4py's wheel asks for MPICH by a name that Debian's does not have. A link to pip's would
    # hide the libraries beside that one.
    if Path(library).name.startswith("libmpich"):
        (tmp_path / "libmpi.so.12").symlink_to(library)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    program = CRATE / "tests/with_mpi4py.py"
    run(ranks(3, sys.executable, program, MPI4PY_LIBMPI=library, LD_LIBRARY_PATH=path))


def test_the_benchmark_checks_its_results(build):
    program = build("benchmark", f"-I{PREFIX}/include", *LINKED, "-lrestride", "-DHOST_CALLS=10")
    output = run(ranks(2, program, "--side", 12, shim=False)).stdout
    assert len(re.findall(r"(subarray type|by hand, pinned) +[\d.]+ ms", output)) == 6


def test_only_mpis_names_are_exported_and_all_of_every_release():
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", SHIM], text=True)
    names = {line.split()[-1] for line in symbols.splitlines()}
    released = {name for it in (CRATE / "released").iterdir() for name in it.read_text().split()}
    assert "MPI_Send" in released
    assert {*released, "PMPI_Send"} - names == set()
    assert [name for name in names if not re.match("P?MPIX?_", name)] == []
