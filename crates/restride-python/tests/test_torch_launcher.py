"""`python -m restride.torch` runs a program as Python would, and reaches its children."""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap

import pytest
from support import TORCHRUN, run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

LAUNCHER = ["-m", "restride.torch"]
ABOUT_ITSELF = """
    import importlib.util, sys
    importlib.util.find_spec("torch")
    print(__name__, sys.argv, sys.path, sys.flags.optimize, {"torch", "numpy"} & set(sys.modules))
    sys.exit(3)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder of its own, after writing the given modules there."""

    def run(*arguments, paths=(), **modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        inherited = map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(":")))
        return subprocess.run(
            [sys.executable, "-B", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": ":".join([*map(str, paths), *inherited])},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def reported(result):
    """The copies and megabytes of each process's table."""
    assert result.returncode == 0, result.stderr
    return sorted(re.findall(r"^  all +(\S+) +(\S+)", result.stderr, re.MULTILINE))


def test_importing_restride_alone_leaves_pytorch_out():
    assert run_python("import restride, sys; print('torch' in sys.modules)") == "False"


@pytest.mark.parametrize(
    ("launcher", "program"),
    [
        (["-O", *LAUNCHER], ["about.py"]),
        (["-Om", "restride.torch", "--min-bytes", "0"], ["-m", "about"]),
        (["-O", "-mrestride.torch", "--report"], ["-c", "import about"]),
    ],
)
def test_a_program_has_its_usual_arguments_path_options_and_status(python, launcher, program):
    arguments = [*program, "--report", "-m", "a b"]
    plain = python("-O", *arguments, about=ABOUT_ITSELF)
    launched = python(*launcher, *arguments)
    assert (launched.returncode, launched.stdout, launched.stderr) == (3, plain.stdout, "")


def test_a_command_on_the_path_runs_and_another_sitecustomize_does_too(python, tmp_path):
    command = ["env", sys.executable, "-c", "import sitecustomize; print(sitecustomize.mark)"]
    result = python(*LAUNCHER, *command, paths=[tmp_path], sitecustomize="mark = 'theirs'")
    assert (result.stdout, result.stderr) == ("theirs\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (LAUNCHER, "name a script"),
        ([*LAUNCHER, "--min-bytes", "1k", "x.py"], "--min-bytes: expected a number"),
        ([*LAUNCHER, "--reprot", "x.py"], "--reprot"),
        ([*LAUNCHER, "missing.py"], "can't open file"),
    ],
)
def test_a_bad_command_line_is_explained(python, arguments, message):
    result = python(*arguments)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_program_with_an_old_pytorch_runs_on_and_is_told(python):
    result = python(*LAUNCHER, "-c", "import torch; print('ran')", torch="__version__ = '2.1.0'")
    assert result.stdout == "ran\n"
    assert "needs PyTorch 2.7 or later, but this is 2.1.0" in result.stderr


def test_spawned_and_forked_children_report_and_copies_work_during_exit(python):
    program = """
        import atexit, multiprocessing, numpy, signal

        def work(rows):
            signal.alarm(60)
            ones = torch.from_numpy(numpy.ones((rows, 250_000), "float32"))
            assert ones.T.contiguous().numpy().all()
            # In the forked child, this would hang if the parent's copy had started OpenMP.
            assert rows == 2 or ones.add_(ones).numpy().min() == 2

        if __name__ == "__main__":
            atexit.register(lambda: (work(2), print("copied at exit")))
            # A program may enable it as well.
            import restride
            restride.torch.enable(min_bytes=1000)
        import torch

        if __name__ == "__main__":
            work(2)
            for rows, method in [(3, "spawn"), (4, "fork")]:
                child = multiprocessing.get_context(method).Process(target=work, args=[rows])
                child.start()
                child.join()
    """
    result = python(*LAUNCHER, "--report", "--min-bytes=1000", "program.py", program=program)
    assert reported(result) == [("1", "2.0"), ("1", "3.0"), ("1", "4.0")]
    assert result.stdout == "copied at exit\n"


def test_torchruns_ranks_use_it_on_their_process_groups_threads_too(python):
    program = """
        import os, signal, torch, torch.distributed as distributed

        signal.alarm(100)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo")
        mine = torch.full((250_000,), float(distributed.get_rank()))
        parts = [torch.empty_like(mine) for _ in range(2)]
        distributed.all_gather(parts, mine)
        assert [part.mean() for part in parts] == [0, 1]
        distributed.destroy_process_group()
    """
    torchrun = [*TORCHRUN, "program.py"]
    result = python(*LAUNCHER, "--report", "--min-bytes=1000", *torchrun, program=program)
    launcher, *ranks = reported(result)
    assert launcher == ("0", "0.0")
    assert [int(copies) >= 2 for copies, _ in ranks] == [True, True]
